//! One queue's messages, first in first out per priority. Only what is leased is in memory.

mod company;
mod keys;
mod trouble;

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use serde::Serialize;

use self::company::RunInHand;
use self::keys::KeyIndex;
use super::wariness::Wariness;
use super::{Entry, Maker};
use crate::ledger::{AnyTable, Durability, Ledger, Record, Span, Table};
use crate::model::{Address, Declaration, Name, QueueKind, Timestamp, Token};
use crate::topology::Order;

pub use self::trouble::{BackOff, Ending, Failing, Holds, Stall, Troubles};

pub const ENTRIES: Table<(Name, Place), Entry> = Table::of_messages("queue_entries");

pub const TABLES: &[&dyn AnyTable] = &[&ENTRIES, &keys::KEYS, &keys::BY_KEY, &keys::HEADS];

/// A priority's rank, and a serial that rises with arrival.
pub type Place = (u8, u64);
/// The rank under which delayed messages wait.
pub const PARKED: u8 = u8::MAX;

#[derive(Serialize, Encode, Decode)]
pub struct Queue {
    #[n(0)]
    pub declaration: Declaration,
    #[n(1)]
    pub maker: Maker,
    /// The application that declared it, or that the topology names.
    #[n(2)]
    pub owner: Option<Name>,
    /// The number of entries of each rank that has any.
    #[n(3)]
    counts: BTreeMap<u8, u64>,
    /// The receivers of its policy, or of its last one while messages of that time may be left.
    #[n(4)]
    pub receivers: Option<Vec<Address>>,
    #[serde(skip)]
    #[cbor(skip)]
    pub has_policy: bool,
    #[cbor(n(5), default)]
    pub order: Order,
    /// It outlasts the order until the queue is empty, which spares it a sweep.
    #[n(6)]
    key_index: Option<KeyIndex>,
    #[cbor(n(7), default)]
    pub wariness: Wariness,
    #[n(8)]
    pub doubt: Option<Doubt>,
    /// The last topology that named it had it pushed to a service.
    #[cbor(n(9), default)]
    pub was_pushed: bool,
    /// The runs that workers have, by their ids.
    #[serde(skip)]
    #[cbor(skip)]
    runs: BTreeMap<u64, RunInHand>,
    /// The number of back-offs that hold a worker.
    #[serde(skip)]
    #[cbor(skip)]
    held_workers: usize,
    /// Entries that have come back, and may be due before their keys' heads.
    #[serde(skip)]
    #[cbor(skip)]
    unplaced: BTreeSet<Place>,
    /// Every head is leased, so idle readers need not look.
    #[serde(skip)]
    #[cbor(skip)]
    is_drained: bool,
    #[serde(skip)]
    #[cbor(skip)]
    pub leases: BTreeMap<Token, Loan>,
    #[serde(skip)]
    #[cbor(skip)]
    leased: BTreeSet<Place>,
    /// Each rank has a cursor. Entries below it are leased, expired, or in `returned`.
    #[serde(skip)]
    #[cbor(skip)]
    cursors: BTreeMap<u8, u64>,
    #[serde(skip)]
    #[cbor(skip)]
    returned: BTreeSet<Place>,
    /// When a temporary queue is deleted, unless it is read first.
    #[serde(skip)]
    #[cbor(skip)]
    pub idle_at: Option<Timestamp>,
    #[serde(skip)]
    #[cbor(skip)]
    pub troubles: Troubles,
}

/// The messages of a queue that a restore has brought back.
#[derive(Serialize, Encode, Decode)]
pub struct Doubt {
    /// They have serials up to this one.
    #[n(0)]
    pub through: u64,
    #[n(1)]
    pub messages: u64,
    /// No operator has let them go yet.
    #[n(2)]
    pub is_held: bool,
}

/// A lease, as its queue knows it.
pub struct Loan {
    pub place: Place,
    /// When the lease lapses. That of a push never does, since the node itself sees it through.
    pub until: Option<Timestamp>,
    pub holder: Holder,
}

pub enum Holder {
    Consumer,
    /// A push worker has it, as a part of this run.
    Worker(u64),
    /// It was released with a delay, and the rest of its key waits with it.
    Nobody,
    /// Its push has failed, and it waits in its place for the next.
    BackOff(Box<BackOff>),
}

impl Loan {
    pub fn back_off(&self) -> Option<&BackOff> {
        if let Holder::BackOff(back_off) = &self.holder { Some(back_off) } else { None }
    }
}

impl Queue {
    pub fn new(declaration: Declaration, maker: Maker) -> Self {
        Self {
            declaration,
            maker,
            was_pushed: false,
            owner: None,
            counts: BTreeMap::new(),
            receivers: None,
            has_policy: false,
            order: Order::default(),
            key_index: None,
            wariness: Wariness::default(),
            doubt: None,
            runs: BTreeMap::new(),
            held_workers: 0,
            unplaced: BTreeSet::new(),
            is_drained: false,
            leases: BTreeMap::new(),
            leased: BTreeSet::new(),
            cursors: BTreeMap::new(),
            returned: BTreeSet::new(),
            idle_at: None,
            troubles: Troubles::default(),
        }
    }

    /// Brings a stored queue up to date with the restart that emptied it.
    pub fn restarted(mut self) -> Self {
        if self.declaration.kind == QueueKind::InMemory {
            self.counts.clear();
        }
        self
    }

    /// The same queue with no entries counted or indexed.
    pub fn uncounted(self) -> Self {
        Self {
            owner: self.owner,
            receivers: self.receivers,
            ..Self::new(self.declaration, self.maker)
        }
    }

    /// The durability of its entries, given what they would have in a queue on disk.
    pub fn durability(&self, on_disk: Durability) -> Durability {
        if self.declaration.kind == QueueKind::InMemory { Durability::Volatile } else { on_disk }
    }

    pub fn depth(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn counts(&self) -> &BTreeMap<u8, u64> {
        &self.counts
    }

    pub fn set_counts(&mut self, counts: BTreeMap<u8, u64>) {
        self.counts = counts;
    }

    /// The workers that have a run, or that a message holds while it backs off.
    pub fn busy_workers(&self) -> usize {
        self.runs.len() + self.held_workers
    }

    pub fn is_leased(&self, place: Place) -> bool {
        self.leased.contains(&place)
    }

    pub fn count_in(&mut self, (rank, _): Place) {
        *self.counts.entry(rank).or_default() += 1;
    }

    pub fn doubts(&self, (_, serial): Place) -> bool {
        self.doubt.as_ref().is_some_and(|doubt| serial <= doubt.through)
    }

    pub fn count_out(&mut self, place: Place) {
        if let Some(doubt) = self.doubt.as_mut().filter(|doubt| place.1 <= doubt.through) {
            doubt.messages = doubt.messages.saturating_sub(1);
        }
        self.doubt.take_if(|doubt| doubt.messages == 0);
        self.returned.remove(&place);
        self.unplaced.remove(&place);
        self.troubles.failing.remove(&place);
        self.counts.entry(place.0).and_modify(|count| *count -= 1);
        self.counts.retain(|_, count| *count > 0);
    }

    /// Gives up to `limit` due entries, all of the most urgent rank that has any. After a change
    /// of order, some may be leased already.
    pub fn front(&mut self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<(Place, Entry)> {
        if self.depth() == self.leased.len() as u64 {
            return Vec::new();
        }
        if self.order == Order::Key {
            return self.front_by_key(ledger, name, limit);
        }
        self.next_rows(ledger, &ENTRIES, name, limit)
    }

    fn next_rows<V: Record>(
        &self,
        ledger: &mut Ledger,
        table: &Table<(Name, Place), V>,
        name: &Name,
        limit: usize,
    ) -> Vec<(Place, V)> {
        for &rank in self.counts.keys().filter(|rank| **rank != PARKED) {
            let returned = self.returned.range((rank, 0)..=(rank, u64::MAX)).take(limit);
            let read = |place: &Place| Some((*place, ledger.get(table, &(name.clone(), *place))?));
            let mut page: Vec<_> = returned.filter_map(read).collect();
            if page.is_empty() {
                let span = Span::prefix(&(name.clone(), rank)).from(&(
                    name.clone(),
                    rank,
                    self.cursor(rank),
                ));
                page.extend(
                    ledger
                        .scan(table, span, limit)
                        .into_iter()
                        .map(|((_, place), row)| (place, row)),
                );
            }
            if !page.is_empty() {
                return page;
            }
        }
        Vec::new()
    }

    fn cursor(&self, rank: u8) -> u64 {
        self.cursors.get(&rank).copied().unwrap_or(0)
    }

    /// Moves the front past an entry that it gave.
    pub fn pass(&mut self, place: Place) {
        if !self.returned.remove(&place) {
            self.cursors.insert(place.0, place.1 + 1);
        }
    }

    pub fn lease(&mut self, token: Token, loan: Loan) {
        assert!(self.leased.insert(loan.place), "a message is leased twice");
        self.unplaced.remove(&loan.place);
        if loan.back_off().is_some_and(|it| it.holds == Holds::Nothing && it.ending.is_none()) {
            self.troubles.overtaken.insert(loan.place, token);
        }
        match &loan.holder {
            Holder::Worker(run) => self.runs.entry(*run).or_default().leased += 1,
            Holder::BackOff(it) if it.holds == Holds::ItsWorker => self.held_workers += 1,
            _ => {}
        }
        self.leases.insert(token, loan);
        assert_eq!(self.leases.len(), self.leased.len(), "a lease is given twice");
    }

    /// Ends a lease. Its entry is at the front again, in its old place.
    pub fn unlease(&mut self, token: Token) -> Option<Loan> {
        let loan = self.leases.remove(&token)?;
        match &loan.holder {
            Holder::Worker(run) => {
                self.runs.entry(*run).and_modify(|run| run.leased -= 1);
                if self.runs[run].leased == 0 {
                    self.runs.remove(run);
                }
            }
            Holder::BackOff(it) if it.holds == Holds::ItsWorker => self.held_workers -= 1,
            _ => {}
        }
        self.leased.remove(&loan.place);
        self.troubles.overtaken.remove(&loan.place);
        self.returned.insert(loan.place);
        self.unplaced.extend((self.order == Order::Key).then_some(loan.place));
        Some(loan)
    }
}
