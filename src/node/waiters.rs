//! Long polls. They cost no task in the writer and no CPU until their key has news.

use std::collections::{BTreeMap, BTreeSet};

use super::command::Job;
use crate::engine::Core;
use crate::engine::WakeKey;
use crate::model::Timestamp;

/// A job, and when it stops waiting.
type Waiter = (Timestamp, Box<dyn Job>);

#[derive(Default)]
pub struct Waiters {
    /// Longest-waiting first, which shares a queue fairly among its consumers.
    by_key: BTreeMap<WakeKey, BTreeMap<u64, Waiter>>,
    deadlines: BTreeMap<(Timestamp, u64), WakeKey>,
    /// Keys with a waiter that has not tried yet.
    fresh: BTreeSet<WakeKey>,
    tickets: u64,
    /// With this many waiters, it looks for those who have gone from behind others.
    sweep_at: usize,
}

impl Waiters {
    pub fn add(&mut self, job: Box<dyn Job>, key: WakeKey, until: Timestamp) {
        self.tickets += 1;
        self.by_key.entry(key.clone()).or_default().insert(self.tickets, (until, job));
        self.deadlines.insert((until, self.tickets), key.clone());
        self.fresh.insert(key);
        if self.deadlines.len() > self.sweep_at {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.by_key.retain(|_, waiting| {
            for (ticket, (until, _)) in waiting.extract_if(.., |_, (_, job)| job.is_abandoned()) {
                self.deadlines.remove(&(until, ticket));
            }
            !waiting.is_empty()
        });
        self.sweep_at = 2 * self.deadlines.len() + 1000;
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first_key_value().map(|((until, _), _)| *until)
    }

    /// Moves to `done` the waiters that have an answer, have gone, or have run out of time.
    pub fn serve(&mut self, core: &mut Core, now: Timestamp, done: &mut Vec<Box<dyn Job>>) {
        let mut keys = std::mem::take(&mut self.fresh);
        keys.extend(core.finish_round());
        while !keys.is_empty() {
            let is_for_all = keys.contains(&WakeKey::Everything);
            if is_for_all {
                keys = self.by_key.keys().cloned().collect();
            }
            for key in keys {
                let Some(waiting) = self.by_key.get_mut(&key) else { continue };
                let mut is_over = |job: &mut Box<dyn Job>| job.is_abandoned() || job.attempt(core);
                let ended: Vec<_> = if matches!(key, WakeKey::Messages(_)) && !is_for_all {
                    let next = || {
                        let mut first = waiting.first_entry()?;
                        is_over(&mut first.get_mut().1).then(|| first.remove_entry())
                    };
                    std::iter::from_fn(next).collect()
                } else {
                    waiting.extract_if(.., |_, (_, job)| is_over(job)).collect()
                };
                for (ticket, (until, job)) in ended {
                    self.deadlines.remove(&(until, ticket));
                    done.push(job);
                }
                self.tidy(&key);
            }
            keys = core.finish_round();
        }
        while let Some(due) = self.deadlines.first_entry().filter(|due| due.key().0 <= now) {
            let ((_, ticket), key) = due.remove_entry();
            done.extend(
                self.by_key
                    .get_mut(&key)
                    .and_then(|waiting| waiting.remove(&ticket))
                    .map(|(_, job)| job),
            );
            self.tidy(&key);
        }
    }

    /// Every waiter tries again.
    pub fn wake_all(&mut self) {
        self.fresh.insert(WakeKey::Everything);
    }

    fn tidy(&mut self, key: &WakeKey) {
        if self.by_key.get(key).is_some_and(BTreeMap::is_empty) {
            self.by_key.remove(key);
        }
    }
}
