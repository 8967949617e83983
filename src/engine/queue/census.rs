//! Compares each queue's stored counts with its stored entries, for `store check`.

use std::collections::{BTreeMap, BTreeSet};

use super::fifo::{ENTRIES, Place, Queue};
use super::queues::QUEUES;
use crate::ledger::{Key, read_row};
use crate::model::Name;

/// Both maps go by a queue's name and a priority's rank.
#[derive(Default)]
pub struct Census {
    counted: BTreeMap<(Name, u8), u64>,
    found: BTreeMap<(Name, u8), u64>,
}

impl Census {
    /// Takes a row of any table, and ignores those that do not concern it or cannot be read.
    pub fn note(&mut self, table: &str, key: &[u8], row: &[u8]) {
        if table == ENTRIES.name
            && let Some((name, (rank, _))) = <(Name, Place)>::read(&mut &key[..])
        {
            *self.found.entry((name, rank)).or_default() += 1;
        } else if table == QUEUES.name
            && let Some(name) = Name::read(&mut &key[..])
            && let Ok(queue) = read_row::<Queue>(key, row)
        {
            for (rank, count) in queue.restarted().counts() {
                self.counted.insert((name.clone(), *rank), *count);
            }
        }
    }

    /// Gives a sentence for each queue whose counts are wrong.
    pub fn differences(&self) -> Vec<String> {
        let places = self.counted.keys().chain(self.found.keys());
        let wrong = places.filter(|place| self.counted.get(place) != self.found.get(place));
        let describe = |name: &Name| {
            let total = |counts: &BTreeMap<(Name, u8), u64>| -> u64 {
                counts.range((name.clone(), 0)..=(name.clone(), u8::MAX)).map(|(_, n)| n).sum()
            };
            format!(
                "the queue `{name}` counts {} messages, but has {}; a node corrects that when it runs on this store",
                total(&self.counted),
                total(&self.found)
            )
        };
        BTreeSet::from_iter(wrong.map(|(name, _)| name)).into_iter().map(describe).collect()
    }
}
