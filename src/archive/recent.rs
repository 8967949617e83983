//! What an archive remembers so that a message which flows through it costs no reads.

use std::collections::BTreeMap;

use super::{Entry, IDS};
use crate::ledger::{Ledger, Span};
use crate::model::{MessageId, Position, StreamId};

/// Of entries, and of streams. The simulation's few messages must meet it too.
const MOST: usize = if cfg!(test) { 2 } else { 2000 };
/// Of an entry, without its body.
const MOST_BYTES: u64 = 2000;

#[derive(Default)]
pub struct Recent {
    /// With their numbers, just as the ledger has them. They await their next event.
    open: BTreeMap<MessageId, Box<(u64, Entry)>>,
    /// The ledger has no id above this number.
    highest: BTreeMap<StreamId, u64>,
}

impl Recent {
    pub fn note_written(&mut self, written: Box<(u64, Entry)>) {
        let (entry, id) = (&written.1, written.1.id());
        if let Some(highest) = self.highest.get_mut(&id.position.stream) {
            *highest = (*highest).max(id.position.number);
        }
        if !entry.has_ended() && entry.bytes() - entry.stored.body().bytes <= MOST_BYTES {
            insert_bounded(&mut self.open, id, written);
        }
    }

    pub fn take(&mut self, id: MessageId) -> Option<Box<(u64, Entry)>> {
        self.open.remove(&id)
    }

    /// A stream's ids mostly come in order, so one look serves for all that follow.
    pub fn may_be_written(&mut self, ledger: &mut Ledger, id: MessageId) -> bool {
        let Position { stream, number } = id.position;
        if let Some(highest) = self.highest.get(&stream) {
            return number <= *highest;
        }
        let is_used = ledger.count(&IDS, Span::prefix(&stream).from(&id.position), 1) > 0;
        if !is_used {
            insert_bounded(&mut self.highest, stream, number.saturating_sub(1));
        }
        is_used
    }
}

fn insert_bounded<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: V) {
    if map.len() == MOST {
        map.pop_first();
    }
    map.insert(key, value);
}
