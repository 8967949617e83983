//! What this node has yet to tell other nodes' archives of their messages.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{Ledger, Span, Table};
use crate::model::{CopyId, MessageId, Milestone, NodeName, Priority, Timestamp, Update};

pub const UNSENT: Table<u64, UnsentUpdates> = Table::of_messages("archive_unsent_updates");

const MAX_IDS_PER_NOTICE: usize = 1000;
/// A notice costs a commit on every hop, so on a busy node several rounds share one.
const BETWEEN_NOTICES: Duration = Duration::from_millis(25);

/// The updates that are gathered for one notice. It travels at its messages' priority, and so stays in order.
#[derive(Serialize, Encode, Decode)]
pub struct UnsentUpdates {
    #[n(0)]
    pub origin: NodeName,
    #[n(1)]
    pub priority: Priority,
    /// When the first of them happened.
    #[n(2)]
    pub since: Timestamp,
    #[n(3)]
    pub updates: Vec<Update>,
}

impl UnsentUpdates {
    fn ids(&self) -> usize {
        self.updates.iter().map(|update| update.ids.len()).sum()
    }

    /// An origin may act on a failure at once, so nothing else may arrive late.
    fn may_wait(&self) -> bool {
        self.updates.iter().all(|update| matches!(update.what, Milestone::Processed(..)))
    }
}

type CopyNews = (CopyId, Milestone);

pub struct Updates {
    /// This round's.
    noted: BTreeMap<(NodeName, Priority), Vec<(MessageId, CopyNews)>>,
    has_rows: bool,
    next_notice: Timestamp,
}

impl Updates {
    pub fn load(ledger: &mut Ledger) -> Self {
        let has_rows = ledger.count(&UNSENT, Span::all(), 1) > 0;
        Self { noted: BTreeMap::new(), has_rows, next_notice: Timestamp::default() }
    }

    pub fn note(&mut self, origin: (NodeName, Priority), id: MessageId, what: CopyNews) {
        self.noted.entry(origin).or_default().push((id, what));
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.has_rows.then_some(self.next_notice)
    }

    /// What it does not give waits in the ledger.
    pub fn take_due(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<UnsentUpdates> {
        let noted = self.take_noted(now);
        if now < self.next_notice && noted.iter().all(UnsentUpdates::may_wait) {
            for unsent in noted {
                let number = ledger.next_serial();
                ledger.insert(&UNSENT, &number, &unsent);
                self.has_rows = true;
            }
            return Vec::new();
        }
        let rows = if std::mem::take(&mut self.has_rows) { ledger.all(&UNSENT) } else { vec![] };
        rows.iter().for_each(|(number, _)| ledger.delete(&UNSENT, number));
        let due = merged(rows.into_iter().map(|(_, unsent)| unsent).chain(noted).collect());
        if !due.is_empty() {
            self.next_notice = now + BETWEEN_NOTICES;
        }
        due
    }

    fn take_noted(&mut self, now: Timestamp) -> Vec<UnsentUpdates> {
        let mut unsent = Vec::new();
        for ((origin, priority), all) in std::mem::take(&mut self.noted) {
            for some in all.chunks(MAX_IDS_PER_NOTICE) {
                let updates = some.chunk_by(|a, b| a.1 == b.1).map(|alike| {
                    let (copy, what) = alike[0].1.clone();
                    Update { what, copy, ids: alike.iter().map(|(id, _)| *id).collect() }
                });
                let origin = origin.clone();
                let updates = updates.collect();
                unsent.push(UnsentUpdates { origin, priority, since: now, updates });
            }
        }
        unsent
    }
}

/// One time stands for all in a notice, so it joins only what is close in time.
fn merged(mut all: Vec<UnsentUpdates>) -> Vec<UnsentUpdates> {
    all.sort_by_key(|unsent| (unsent.origin.clone(), unsent.priority));
    all.dedup_by(|later, earlier| {
        let fits = (&later.origin, later.priority) == (&earlier.origin, earlier.priority)
            && later.since <= earlier.since + BETWEEN_NOTICES
            && later.ids() + earlier.ids() <= MAX_IDS_PER_NOTICE;
        if fits {
            earlier.updates.append(&mut later.updates);
        }
        fits
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::memory::MemoryStorage;
    use crate::model::{Position, Sending, StreamId};

    fn processed() -> Milestone {
        Milestone::Processed("work".parse().unwrap(), "app@shore".parse().unwrap())
    }

    /// Gives each notice's time and numbers.
    fn round(
        updates: &mut Updates,
        ledger: &mut Ledger,
        millis: u64,
        noted: impl IntoIterator<Item = (u64, Milestone)>,
    ) -> Vec<(u64, Vec<u64>)> {
        for (number, what) in noted {
            let id = MessageId { position: Position { stream: StreamId(1), number }, tag: 0 };
            let copy = CopyId {
                sending: Sending::ORIGINAL,
                to: "work@shore".parse().unwrap(),
                repeat: None,
            };
            updates.note(("ship".parse().unwrap(), Priority::default()), id, (copy, what));
        }
        let due = updates.take_due(ledger, Timestamp(millis));
        ledger.commit().unwrap();
        Vec::from_iter(due.into_iter().map(|unsent| {
            let ids = unsent.updates.into_iter().flat_map(|update| update.ids);
            (unsent.since.0, ids.map(|id| id.position.number).collect())
        }))
    }

    #[test]
    fn rounds_share_a_notice_which_outlives_a_crash_and_holds_up_no_other_news() {
        let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
        let mut updates = Updates::load(&mut ledger);
        let mut at = |millis, noted| round(&mut updates, &mut ledger, millis, noted);
        assert_eq!(at(100, Some((1, processed()))), [(100, vec![1])]);
        assert_eq!(at(105, Some((2, processed()))), []);
        assert_eq!(at(110, Some((3, processed()))), []);
        assert_eq!(at(125, None), [(105, vec![2, 3])]);
        assert_eq!(at(130, Some((4, processed()))), []);
        assert_eq!(at(135, Some((5, Milestone::Redriven))), [(130, vec![4, 5])]);
        assert_eq!(at(140, Some((6, processed()))), []);
        assert_eq!(updates.next_deadline(), Some(Timestamp(160)));

        let mut ledger = Ledger::open(ledger.into_storage());
        let mut updates = Updates::load(&mut ledger);
        assert!(updates.next_deadline().is_some());
        let sent = round(&mut updates, &mut ledger, 9000, [(7, processed())]);
        assert_eq!(sent, [(140, vec![6]), (9000, vec![7])]);
        assert_eq!(Updates::load(&mut ledger).next_deadline(), None);
    }
}
