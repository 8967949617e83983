//! Makes room on a node that is nearly full, at the cost of the one kind of dead letter that comes
//! in the normal course of things: an expired message that matched no binding.

use std::time::Duration;

use crate::engine::event::{Removal, Step};
use crate::engine::queue::Broker;
use crate::engine::round::Round;
use crate::model::{End, Timestamp};

/// Between two passes over the dead letters, and more for each page that the last one had.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_A_PAGE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Eviction {
    due: Timestamp,
    /// The last letter that this pass has seen, and its pages so far.
    after: u64,
    pages: u32,
}

impl Broker {
    pub fn eviction_due(&self, round: &Round) -> Option<Timestamp> {
        (self.dead_letters.count() > 0 && round.is_nearly_full()).then_some(self.eviction.due)
    }

    /// A letter gives up its body first, and the rest only if the node is full even so.
    pub fn evict_unmatched(&mut self, round: &mut Round) {
        if self.eviction_due(round).is_none_or(|due| due > round.now) {
            return;
        }
        let page = self.dead_letters.page(&mut round.ledger, None, self.eviction.after);
        self.eviction = match page.last() {
            Some((last, _)) => {
                Eviction { due: round.now, after: *last, pages: self.eviction.pages + 1 }
            }
            None => Eviction {
                due: round.now + PAUSE + PAUSE_A_PAGE * self.eviction.pages,
                after: 0,
                pages: 0,
            },
        };
        let mut bodies = 0;
        let mut bytes = 0;
        let mut removed = 0;
        let now = round.now;
        for (number, letter) in
            page.into_iter().filter(|(_, it)| it.is_unmatched() && it.stored.expires() <= now)
        {
            if !letter.has_lost_its_body() {
                (bodies, bytes) = (bodies + 1, bytes + letter.stored.body().bytes);
                round.emit(&letter.stored, Step::Removed(Removal::Evicted));
                self.dead_letters.give_up_body(&mut round.ledger, number, letter);
            } else if round.is_full() {
                removed += 1;
                let stored = self.dead_letters.remove(&mut round.ledger, number, letter);
                round.end(stored, End::Removed);
            }
        }
        if bodies + removed > 0 {
            tracing::warn!(
                bodies,
                bytes,
                removed,
                "expired dead letters that matched no binding were given up for room"
            );
        }
    }
}
