//! Messages that have reached an exchange, and wait for a round that has time to make their copies.

use std::collections::BTreeMap;
use std::ops::Bound;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, Ledger, Span, StoreError, StoredMessage, Table};
use crate::model::Address;

/// They are sorted by the exchange that their senders addressed, which keeps the order along each way; then by the
/// rank of their priority, and their arrival.
const WAITING: Table<(Address, u8, u64), (StoredMessage, Arrival)> =
    Table::of_messages("routing_backlog");
const COUNTS: Table<Address, u64> = Table::new("routing_backlog_counts").not_salvaged();

pub const TABLES: &[&dyn AnyTable] = &[&WAITING, &COUNTS];

/// One message's copies are made together, so a round can go over it by that many. The simulation's
/// few messages must meet it too.
const COPIES_A_ROUND: usize = if cfg!(test) { 2 } else { 1000 };

/// How a message came to its node.
#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub enum Arrival {
    #[n(0)]
    FromAfar,
    #[n(1)]
    FromHere,
    #[n(2)]
    Redriven,
}

pub struct Backlog {
    counts: BTreeMap<Address, u64>,
    /// Exchanges take turns, so that a wide one holds up no other.
    last_served: Option<Address>,
    copies_left: usize,
}

impl Backlog {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self {
            counts: ledger.all(&COUNTS).into_iter().collect(),
            last_served: None,
            copies_left: COPIES_A_ROUND,
        }
    }

    /// For a salvage, which has left out the counts.
    pub fn recount(ledger: &mut Ledger) -> Result<(), StoreError> {
        let mut backlog = Self::load(ledger);
        ledger.visit_all(&WAITING, |ledger, (exchange, ..), _| {
            backlog.set_count(ledger, &exchange, backlog.count(&exchange) + 1)
        })
    }

    pub fn begin_round(&mut self) {
        self.copies_left = COPIES_A_ROUND;
    }

    pub fn charge(&mut self, copies: usize) {
        self.copies_left = self.copies_left.saturating_sub(copies.max(1));
    }

    pub fn total(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn count(&self, exchange: &Address) -> u64 {
        self.counts.get(exchange).copied().unwrap_or(0)
    }

    pub fn must_wait(&self, exchange: &Address) -> bool {
        self.copies_left == 0 || self.count(exchange) > 0
    }

    pub fn push(&mut self, ledger: &mut Ledger, stored: StoredMessage, arrival: Arrival) {
        let header = &stored.message.header;
        let key = (header.addressed().clone(), header.priority.rank(), ledger.next_serial());
        ledger.insert(&WAITING, &key, &(stored, arrival));
        self.set_count(ledger, &key.0, self.count(&key.0) + 1);
    }

    /// `None` once this round has done its share.
    pub fn pop(&mut self, ledger: &mut Ledger) -> Option<(StoredMessage, Arrival)> {
        while self.copies_left > 0 {
            let after = self.last_served.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let exchange =
                self.counts.range((after, Bound::Unbounded)).chain(&self.counts).next()?.0.clone();
            // A damaged row is set aside as it is read, and is counted out like any other.
            let first = ledger.scan(&WAITING, Span::prefix(&exchange), 1).pop();
            self.set_count(ledger, &exchange, self.count(&exchange) - 1);
            self.last_served = Some(exchange);
            if let Some((key, waiting)) = first {
                ledger.delete(&WAITING, &key);
                return Some(waiting);
            }
        }
        None
    }

    fn set_count(&mut self, ledger: &mut Ledger, exchange: &Address, count: u64) {
        if count == 0 {
            self.counts.remove(exchange);
            ledger.delete(&COUNTS, exchange);
        } else {
            self.counts.insert(exchange.clone(), count);
            ledger.put(&COUNTS, exchange, &count);
        }
    }
}
