//! What has gone wrong lately. A trouble is logged once however often it recurs, and is shown in the
//! node's status for a while.

use std::time::Duration;

use hashlink::LinkedHashMap;

use crate::model::Timestamp;

const MEMORY: Duration = Duration::from_mins(15);
const MAX_SHOWN: usize = 100;
/// A trouble that has been forgotten is logged again if it recurs.
const MAX_REMEMBERED: usize = 10_000;

/// Each has the time when it last happened, and the oldest comes first.
#[derive(Default)]
pub struct Troubles(LinkedHashMap<String, Timestamp>);

impl Troubles {
    pub fn note(&mut self, trouble: String, now: Timestamp) {
        if !self.0.contains_key(&trouble) {
            tracing::warn!("{trouble}");
        }
        self.0.insert(trouble, now);
        if self.0.len() > MAX_REMEMBERED {
            self.0.pop_front();
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.0.front().map(|(_, at)| *at + MEMORY)
    }

    pub fn tick(&mut self, now: Timestamp) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.0.pop_front();
        }
    }

    /// Gives the latest troubles, and says how many more there are.
    pub fn shown(&self) -> Vec<String> {
        let mut shown = Vec::from_iter(self.0.keys().rev().take(MAX_SHOWN).cloned());
        shown.sort();
        let more = self.0.len() - shown.len();
        if more > 0 {
            shown.push(format!("{more} earlier warnings are only in the node's log"));
        }
        shown
    }
}

#[test]
fn a_new_trouble_is_shown_however_many_came_before() {
    let mut troubles = Troubles::default();
    (0..150).for_each(|number| troubles.note(format!("old {number}"), Timestamp(number)));
    troubles.note("new".into(), Timestamp(200));
    let shown = troubles.shown();
    assert!(shown.contains(&"new".into()) && !shown.contains(&"old 0".into()));
    assert_eq!(shown.last().unwrap(), "51 earlier warnings are only in the node's log");
}
