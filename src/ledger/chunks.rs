//! The parts of large bodies. They are written, read and freed a few at a time.

use std::ops::Range;

use bytes::Bytes;

use super::{Damaged, Durability, Hold, Ledger, Span, StoredMessage, Table};
use crate::model::Chunks;

pub const PARTS: Table<(u64, u32), Hold> = Table::of_messages("parts");
/// The chunks that no message holds. An upload is among them until it is accepted, so a crash frees it.
pub const GARBAGE: Table<u64, ()> = Table::new("unclaimed_spools");
const FREED_AT_ONCE: usize = 64;

impl Ledger {
    pub(super) fn find_garbage(&mut self) {
        self.garbage = self.all(&GARBAGE).into_iter().map(|(chunks, ())| chunks).collect();
    }

    pub fn new_chunks(&mut self) -> Chunks {
        Chunks { id: self.next_serial(), ..Chunks::default() }
    }

    pub fn new_upload(&mut self) -> Chunks {
        let chunks = self.new_chunks();
        self.insert(&GARBAGE, &chunks.id, &());
        chunks
    }

    pub fn claim_upload(&mut self, chunks: Chunks) {
        self.delete(&GARBAGE, &chunks.id);
    }

    pub fn append(&mut self, chunks: &mut Chunks, part: Hold) {
        self.insert(&PARTS, &(chunks.id, chunks.parts), &part);
        chunks.parts += 1;
        chunks.bytes += part.body().bytes;
    }

    pub fn part(&mut self, chunks: u64, index: u32) -> Result<Bytes, Damaged> {
        let part = self.get(&PARTS, &(chunks, index)).ok_or(Damaged)?;
        self.body(part.body())
    }

    pub fn parts(&mut self, chunks: Chunks, indexes: Range<u32>) -> Result<Vec<Bytes>, Damaged> {
        (indexes.start..indexes.end.min(chunks.parts))
            .map(|index| self.part(chunks.id, index))
            .collect()
    }

    /// From now on the message's body holds the chunks, and is shared and released with it.
    pub fn attach(&mut self, stored: &mut StoredMessage, chunks: Chunks) {
        stored.message.header.packing.iter_mut().for_each(|packing| packing.chunks = chunks);
        stored.message.payload.body.add_parts(chunks);
    }

    pub fn discard(&mut self, chunks: u64) {
        self.put(&GARBAGE, &chunks, &());
        self.garbage.push(chunks);
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    pub fn collect_garbage(&mut self) {
        let Some(&chunks) = self.garbage.last() else { return };
        let parts = self.scan(&PARTS, Span::prefix(&chunks), FREED_AT_ONCE);
        self.with(Durability::Deferred, |ledger| {
            if parts.is_empty() {
                ledger.delete(&GARBAGE, &chunks);
                ledger.garbage.pop();
            }
            for (key, part) in parts {
                ledger.delete(&PARTS, &key);
                ledger.release_body(part);
            }
        });
    }
}
