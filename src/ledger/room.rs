//! Whether the store has room for more, with what is promised to large messages counted as taken.

use super::{Ledger, Space};

impl Ledger {
    /// Why it should be given no new messages, if that is so.
    pub fn shortage(&self) -> Option<&'static str> {
        let is_promised = self
            .storage
            .space()
            .is_some_and(|space| space.free.saturating_add(self.spare_bytes) < self.reserved_bytes);
        self.storage.shortage().or(is_promised
            .then_some("the rest of this node's room is kept for large messages that are arriving"))
    }

    pub fn is_nearly_full(&self) -> bool {
        self.storage.is_nearly_full()
    }

    /// Spare copies may take as much as is still free, so they shrink as anything else grows.
    pub fn has_too_many_spares(&self) -> bool {
        let is_short =
            |space: Space| space.free.saturating_sub(self.reserved_bytes) < self.spare_bytes;
        self.storage.space().is_some_and(is_short)
    }

    /// The most that it could take in one message, even when it is empty.
    pub fn largest_message(&self) -> u64 {
        self.storage.space().map_or(u64::MAX, |space| space.capacity - space.capacity / 16)
    }

    /// Whether there is room for so many bytes, beside all that is reserved already.
    pub fn can_reserve(&mut self, bytes: u64) -> bool {
        let uncommitted: usize =
            self.changes.bodies.values().filter_map(|body| Some(body.value()?.len())).sum();
        let wanted = bytes.saturating_add(self.reserved_bytes).saturating_add(uncommitted as u64);
        // Rows and pages take a little more than their bytes.
        self.storage
            .has_room_for(wanted.saturating_add(wanted / 64).saturating_sub(self.spare_bytes))
    }
}
