//! The parts of large bodies. They are written, read and freed a few at a time.

use bytes::Bytes;

use super::{BodyRef, Damaged, Durability, Kept, Ledger, Span, Table};
use crate::model::Spool;

const PARTS: Table<(u64, u32), BodyRef> = Table::of_messages("parts");
/// The spools that no message holds. An upload is among them until it is accepted, so a crash frees it.
const GARBAGE: Table<u64, ()> = Table::new("unclaimed_spools");
const FREED_AT_ONCE: usize = 64;

impl Ledger {
    pub(super) fn find_garbage(&mut self) {
        self.garbage = self.all(&GARBAGE).into_iter().map(|(spool, ())| spool).collect();
    }

    pub fn new_spool(&mut self) -> Spool {
        Spool { id: self.next_serial(), ..Spool::default() }
    }

    pub fn new_upload(&mut self) -> Spool {
        let spool = self.new_spool();
        self.insert(&GARBAGE, &spool.id, &());
        spool
    }

    pub fn claim_upload(&mut self, spool: Spool) {
        self.delete(&GARBAGE, &spool.id);
    }

    pub fn append(&mut self, spool: &mut Spool, part: BodyRef) {
        self.insert(&PARTS, &(spool.id, spool.parts), &part);
        spool.parts += 1;
        spool.bytes += part.bytes;
    }

    pub fn part(&mut self, spool: u64, index: u32) -> Result<Bytes, Damaged> {
        let part = self.get(&PARTS, &(spool, index)).ok_or(Damaged)?;
        self.body(part)
    }

    /// From now on the message's body holds the spool, and is shared and released with it.
    pub fn attach(&mut self, kept: &mut Kept, spool: Spool) {
        kept.message.header.packing.iter_mut().for_each(|packing| packing.spool = spool);
        kept.message.payload.body.hold(spool);
    }

    pub fn discard(&mut self, spool: u64) {
        self.put(&GARBAGE, &spool, &());
        self.garbage.push(spool);
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    pub fn collect_garbage(&mut self) {
        let Some(&spool) = self.garbage.last() else { return };
        let parts = self.scan(&PARTS, Span::prefix(&spool), FREED_AT_ONCE);
        self.with(Durability::Deferred, |ledger| {
            if parts.is_empty() {
                ledger.delete(&GARBAGE, &spool);
                ledger.garbage.pop();
            }
            for (key, part) in parts {
                ledger.delete(&PARTS, &key);
                ledger.release_body(part);
            }
        });
    }
}
