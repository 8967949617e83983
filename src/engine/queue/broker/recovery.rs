//! Keeps a store from an earlier time from running its messages again.
//!
//! After each start the queues wait a moment for their origins' records. What has ended by those is
//! dropped. If the store turns out to have gone back, the rest is in doubt, and waits for an operator.

use std::time::Duration;

use super::Broker;
use crate::engine::event::{Removal, Step};
use crate::engine::queue::{Place, Waiters};
use crate::engine::round::Round;
use crate::engine::transfer::{Evidence, Inbox};
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{End, Milestone, Name, Timestamp};

/// After an ordinary start, pushes wait at most this long for origins that can be reached.
const AFTER_A_START: Duration = Duration::from_secs(5);
/// After a restore, consumers wait too. Pushes then wait for as long as anything is in doubt.
const AFTER_A_RESTORE: Duration = Duration::from_secs(10);
/// The simulation's few messages must meet it too.
const PAGE: usize = if cfg!(test) { 3 } else { 1000 };

#[derive(Default)]
pub struct Recovery {
    wait: Option<Wait>,
    search: Option<Search>,
}

struct Wait {
    until: Timestamp,
    waiters: Waiters,
}

/// How far the search for ended copies has come.
enum Search {
    Queues(Option<(Name, Place)>),
    Letters(u64),
}

/// A copy that was dropped, and how its message had ended.
pub struct EndedBefore {
    pub stored: StoredMessage,
    pub end: End,
}

impl EndedBefore {
    /// Gives what an archive here has missed of it.
    pub fn milestone(&self) -> Option<Milestone> {
        let to = &self.stored.message.header.to;
        (self.end == End::Processed).then(|| Milestone::Processed(to.name.clone(), to.clone()))
    }
}

impl Recovery {
    pub fn next_deadline(&self) -> Timestamp {
        self.wait
            .as_ref()
            .filter(|_| self.search.is_none())
            .map_or(Timestamp::default(), |it| it.until)
    }
}

impl Broker {
    pub fn begin_recovery(&mut self, round: &mut Round, was_restored: bool) {
        let (time, waiters) = match was_restored {
            true => (AFTER_A_RESTORE, Waiters::Everybody),
            false => (AFTER_A_START, Waiters::Services),
        };
        self.queues.make_wait(waiters);
        let wait = Some(Wait { until: round.now + time, waiters });
        // A stop may have cut the last search short.
        let search = self.queues.doubted().next().map(|_| Search::Queues(None));
        self.recovery = Some(Recovery { wait, search });
        if was_restored {
            self.doubt_backlog(round);
        }
    }

    /// Puts in doubt whatever was queued before this start.
    pub fn doubt_backlog(&mut self, round: &mut Round) {
        self.queues.doubt(&mut round.ledger, self.loaded_at);
    }

    /// The copies that an exchange has just made are of messages from before the start.
    pub fn extend_backlog(&mut self, round: &mut Round, was_restored: bool) {
        self.loaded_at = round.ledger.serial();
        if was_restored {
            self.doubt_backlog(round);
        }
    }

    /// Takes one step, and gives the copies that it has taken out.
    pub fn recover(
        &mut self,
        round: &mut Round,
        inbox: &Inbox,
        evidence: Evidence,
    ) -> Vec<EndedBefore> {
        if evidence.has_ended_copies {
            self.recovery.get_or_insert_default().search = Some(Search::Queues(None));
        }
        let Some(Recovery { mut wait, search }) = self.recovery.take() else { return Vec::new() };
        let mut dropped = Vec::new();
        let search = search.and_then(|search| self.search(round, inbox, search, &mut dropped));
        wait.take_if(|wait| wait.until <= round.now || inbox.unanswered().is_empty());
        self.queues.make_wait(match search {
            Some(_) => Waiters::Everybody,
            None => wait.as_ref().map_or(Waiters::Nobody, |wait| wait.waiters),
        });
        self.recovery = (wait.is_some() || search.is_some()).then_some(Recovery { wait, search });
        dropped.iter().for_each(|it| round.emit(&it.stored, Step::Removed(Removal::EndedBefore)));
        dropped
    }

    fn search(
        &mut self,
        round: &mut Round,
        inbox: &Inbox,
        search: Search,
        dropped: &mut Vec<EndedBefore>,
    ) -> Option<Search> {
        let ledger = &mut round.ledger;
        let end_of = |ledger: &mut Ledger, stored: &StoredMessage| {
            inbox.end_of(ledger, stored.ticket.as_ref()?)
        };
        match search {
            Search::Queues(after) => {
                let page = self.queues.entries_after(ledger, after.as_ref(), PAGE);
                let last = page.last().map(|(at, _)| at.clone());
                for (at, entry) in page {
                    if let Some(end) = end_of(ledger, &entry.stored)
                        && !self.queues.is_with_a_reader(&at)
                    {
                        dropped.extend(
                            self.queues
                                .extract(ledger, &at)
                                .map(|stored| EndedBefore { stored, end }),
                        );
                    }
                }
                Some(last.map_or(Search::Letters(0), |last| Search::Queues(Some(last))))
            }
            Search::Letters(after) => {
                let page = self.dead_letters.page(ledger, None, after);
                let last = page.last().map(|(number, _)| *number);
                for (number, letter) in page {
                    if let Some(end) = end_of(ledger, &letter.stored) {
                        dropped.push(EndedBefore {
                            stored: self.dead_letters.remove(ledger, number, letter),
                            end,
                        });
                    }
                }
                last.map(Search::Letters)
            }
        }
    }
}
