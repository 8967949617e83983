//! Corrects the counts that a store brings with it, since a wrong one would else stay for good.
//!
//! A start must not read a whole backlog. So only the front of a long queue is counted, and that
//! is done again whenever so many messages have left that the queue could be empty.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::queue::fifo::{ENTRIES, Queue};
use crate::ledger::{Ledger, Span};
use crate::model::Name;

const COUNTED_AT_ONCE: usize = 10_000;

/// The queues whose counts have not yet been compared with all of their entries.
pub struct UnverifiedCounts {
    due: BTreeSet<Name>,
    /// Each of these long queues is due again when its depth has fallen to this.
    long: BTreeMap<Name, u64>,
}

impl UnverifiedCounts {
    pub fn of(queues: &BTreeMap<Name, Queue>) -> Self {
        let filled = queues.iter().filter(|(_, queue)| queue.depth() > 0);
        Self { due: filled.map(|(name, _)| name.clone()).collect(), long: BTreeMap::new() }
    }

    pub fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn note_depth(&mut self, name: &Name, depth: u64) {
        if self.long.get(name).is_some_and(|lowest| depth <= *lowest) {
            self.long.remove(name);
            self.due.insert(name.clone());
        }
    }

    /// Counts one queue, and gives its name if that has changed it.
    pub fn verify_next(
        &mut self,
        ledger: &mut Ledger,
        queues: &mut BTreeMap<Name, Queue>,
    ) -> Option<Name> {
        let name = self.due.pop_first()?;
        let queue = queues.get_mut(&name)?;
        let mut found = BTreeMap::new();
        let mut room = COUNTED_AT_ONCE;
        for &rank in queue.counts().keys() {
            let count = ledger.count(&ENTRIES, Span::prefix(&(name.clone(), rank)), room);
            found.extend((count > 0).then_some((rank, count as u64)));
            room -= count;
        }
        if room == 0 {
            self.long.insert(name, queue.depth().saturating_sub(COUNTED_AT_ONCE as u64));
            return None;
        }
        if found == *queue.counts() {
            return None;
        }
        let was = queue.depth();
        queue.set_counts(found);
        tracing::warn!(queue = %name, was, now = queue.depth(), "corrected a queue's count");
        Some(name)
    }
}
