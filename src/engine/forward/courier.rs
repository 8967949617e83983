//! Custody over an offline link. An item stays until a bundle brings its receipt back, and every
//! export has all that has none yet. So the next bundle makes up for one that was lost.

use std::collections::VecDeque;
use std::time::Duration;

use super::custody::Offered;
use super::{Custody, Links, Supplier};
use crate::ledger::{AnyTable, Expiring, ExpiringTable, Ledger, Table};
use crate::model::{Batch, NodeName, Receipt, Timestamp, Token};

/// The receipts for each neighbour's latest pages. Every export carries them.
const RECEIPTS: Table<NodeName, VecDeque<Receipt>> = Table::new("bundle_receipts");
const PAGES: ExpiringTable<(NodeName, u64), Vec<Offered>> =
    ExpiringTable::new("bundle_pages", "bundle_page_deadlines").not_salvaged();

pub const TABLES: &[&dyn AnyTable] = &[&RECEIPTS, &PAGES.rows, &PAGES.deadlines];
const MAX_RECEIPTS: usize = 10_000;
const PAGE_BYTES: u64 = 4 << 20;
const LONGEST_JOURNEY: Duration = Duration::from_hours(90 * 24);

pub struct Courier {
    pages: Expiring<(NodeName, u64), Vec<Offered>>,
}

impl Courier {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self { pages: Expiring::load(ledger, PAGES) }
    }

    pub fn begin_export(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        links: &Links,
        neighbour: &NodeName,
        now: Timestamp,
    ) -> Vec<Receipt> {
        self.pages.take_due(ledger, now);
        custody.take_back_all(|track| {
            links.map.next_hop(&track.destination, track.stream) == Some(neighbour)
        });
        ledger.get(&RECEIPTS, neighbour).unwrap_or_default().into()
    }

    /// Gives the next page of a bundle, or `None` when all has been exported.
    pub fn page(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        links: &mut Links,
        neighbour: &NodeName,
        now: Timestamp,
        supplier: &mut impl Supplier,
    ) -> Option<Batch> {
        let offer = custody.offer(
            ledger,
            |track| links.map.next_hop(&track.destination, track.stream) == Some(neighbour),
            PAGE_BYTES,
            now,
        );
        let (offered, items) = Some(offer)
            .filter(|offer| !offer.is_empty())
            .map(|offer| custody.fill(ledger, offer, supplier))?;
        let id = Token::random(&mut links.rng);
        self.pages.put(ledger, (neighbour.clone(), id.0), offered, now + LONGEST_JOURNEY);
        Some(Batch::of(id, items))
    }

    pub fn keep_receipt(&mut self, ledger: &mut Ledger, neighbour: &NodeName, receipt: Receipt) {
        let mut receipts = ledger.get(&RECEIPTS, neighbour).unwrap_or_default();
        receipts.retain(|earlier| earlier.batch != receipt.batch);
        receipts.push_front(receipt);
        receipts.truncate(MAX_RECEIPTS);
        ledger.put(&RECEIPTS, neighbour, &receipts);
    }

    /// A receipt counts once, so an old one cannot release a later resend.
    pub fn settle(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        neighbour: &NodeName,
        receipt: Receipt,
        now: Timestamp,
    ) {
        if let Some(items) = self.pages.take(ledger, &(neighbour.clone(), receipt.batch.0)) {
            custody.settle(ledger, items, receipt, now);
        }
    }
}
