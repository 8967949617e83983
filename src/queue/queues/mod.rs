//! The messages in all of a node's queues, from their arrival to their deadlines.

mod leases;
mod roster;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use leases::{Appetite, Return};

use super::line::{ENTRIES, Line, PARKED, Place};
use super::{Declaration, Entry, Lease};
use crate::ledger::{Agenda, Durability, Kept, Ledger, Span, Table};
use crate::model::{MessageId, Name, QueueKind, Refusal, Timestamp};

const LINES: Table<Name, Line> = Table::new("queues");
const PAUSED: Table<Name, ()> = Table::new("paused_queues");
/// A message is not taken from its consumer when its life ends, but looked at again this often.
const OVERDUE_RECHECK: Duration = Duration::from_secs(1);

pub struct Queues {
    lines: BTreeMap<Name, Line>,
    agenda: Agenda<(Name, Place)>,
    lapses: BTreeSet<(Timestamp, Lease)>,
    idlers: BTreeSet<(Timestamp, Name)>,
    paused: BTreeSet<Name>,
    changed: BTreeSet<Name>,
    stirred: BTreeSet<Name>,
    rng: fastrand::Rng,
}

impl Queues {
    pub fn load(
        ledger: &mut Ledger,
        configured: BTreeMap<Name, (Declaration, Option<Name>)>,
        rng: fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        let lines = BTreeMap::from_iter(
            ledger.all(&LINES).into_iter().map(|(name, line)| (name, line.restarted())),
        );
        let names: Vec<_> = lines.keys().cloned().collect();
        let mut queues = Self {
            lines,
            agenda: Agenda::load(ledger, "queue_deadlines"),
            lapses: BTreeSet::new(),
            idlers: BTreeSet::new(),
            paused: ledger.all(&PAUSED).into_iter().map(|(name, ())| name).collect(),
            changed: BTreeSet::new(),
            stirred: BTreeSet::new(),
            rng,
        };
        names.iter().for_each(|name| queues.keep_alive(name, now));
        queues.configure(ledger, configured);
        queues
    }

    /// The first messages, held or not.
    pub fn front(&self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<Entry> {
        ledger
            .scan(&ENTRIES, Span::prefix(name), limit)
            .into_iter()
            .map(|(_, entry)| entry)
            .collect()
    }

    /// A message's copies among the first `limit` of all queues, each with how many are ahead of it.
    pub fn search(
        &self,
        ledger: &mut Ledger,
        id: MessageId,
        limit: usize,
    ) -> Vec<(Name, usize, Kept)> {
        let filled = Vec::from_iter(
            self.lines.iter().filter(|(_, line)| line.depth() > 0).map(|(name, _)| name),
        );
        let copy = |name: &&Name| {
            let front =
                self.front(ledger, name, limit.div_ceil(filled.len())).into_iter().enumerate();
            front
                .filter(|(_, entry)| entry.kept.message.id == id)
                .map(|(ahead, entry)| ((*name).clone(), ahead, entry.kept))
                .next()
        };
        filled.iter().filter_map(copy).collect()
    }

    /// The queues that have gained or lost a message in this round, or have gone.
    pub fn changed(&self) -> impl Iterator<Item = &Name> {
        self.changed.iter()
    }

    /// Removes the replies that were admitted under a reply policy, leased ones too.
    pub fn evict_replies(&mut self, ledger: &mut Ledger, name: &Name) -> Vec<Kept> {
        let depth = self.lines.get(name).map_or(0, Line::depth);
        if depth > 0 {
            self.end_leases(name);
        }
        let replies = self
            .waiting(ledger, name, depth as usize)
            .into_iter()
            .filter(|(_, entry)| entry.kept.reply_policy.is_some());
        self.stirred.insert(name.clone());
        replies.map(|(place, entry)| self.remove(ledger, name, place, entry).kept).collect()
    }

    /// Removes up to `limit` messages that nobody holds.
    pub fn purge(&mut self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<Kept> {
        let waiting = self.waiting(ledger, name, limit);
        waiting
            .into_iter()
            .map(|(place, entry)| self.remove(ledger, name, place, entry).kept)
            .collect()
    }

    /// The first messages that nobody holds; delayed ones come last.
    pub fn waiting(&self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<(Place, Entry)> {
        let Some(line) = self.lines.get(name) else { return Vec::new() };
        let rows = ledger.scan(&ENTRIES, Span::prefix(name), limit + line.leases.len());
        let entries = rows.into_iter().map(|((_, place), entry)| (place, entry));
        entries.filter(|(place, _)| !line.is_leased(*place)).take(limit).collect()
    }

    /// Whether `more` messages can be put.
    pub fn check_room(&self, name: &Name, more: u64) -> Result<(), Refusal> {
        let line = self.line(name)?;
        match line.declaration.max_length {
            Some(limit) if line.depth() + more > limit.get() => Err(Refusal::Full(format!(
                "the queue `{name}` is at its limit of {limit} messages"
            ))),
            _ => Ok(()),
        }
    }

    /// Call `check_room` first.
    pub fn put(&mut self, ledger: &mut Ledger, name: &Name, kept: Kept, now: Timestamp) {
        let ready_at = kept.born + kept.message.header.delay;
        let entry = Entry { due: kept.expires(), kept, deliveries: 0, failures: 0 };
        self.insert(ledger, name, entry, Some(ready_at).filter(|at| *at > now));
    }

    fn insert(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        mut entry: Entry,
        parked_until: Option<Timestamp>,
    ) {
        let Some(line) = self.lines.get_mut(name) else { return };
        let durability = line.durability(Durability::Synced);
        let rank =
            if parked_until.is_some() { PARKED } else { entry.kept.message.header.priority.rank() };
        let key = (name.clone(), (rank, ledger.next_serial()));
        entry.due = parked_until.into_iter().fold(entry.kept.expires(), Timestamp::min);
        entry.kept = ledger.rehome(entry.kept, durability);
        line.count_in(key.1);
        ledger.with(durability, |ledger| {
            ledger.insert(&ENTRIES, &key, &entry);
            self.agenda.add(ledger, entry.due, key);
        });
        self.changed.insert(name.clone());
        self.stirred.insert(name.clone());
    }

    fn remove(&mut self, ledger: &mut Ledger, name: &Name, place: Place, entry: Entry) -> Entry {
        ledger.delete(&ENTRIES, &(name.clone(), place));
        self.agenda.cancel(ledger, entry.due, (name.clone(), place));
        if let Some(line) = self.lines.get_mut(name) {
            line.count_out(place);
        }
        self.changed.insert(name.clone());
        entry
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let (lapse, idle) =
            (self.lapses.first().map(|(at, _)| *at), self.idlers.first().map(|(at, _)| *at));
        [self.agenda.next(), lapse, idle].into_iter().flatten().min()
    }

    /// Ends lapsed leases and delays, and gives up the messages whose lifetime has ended.
    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<Entry> {
        while self.lapses.first().is_some_and(|(until, _)| *until <= now)
            && let Some((_, lease)) = self.lapses.pop_first()
        {
            let _ = self.unlease(&lease);
            self.stirred.insert(lease.queue);
        }
        let mut expired = Vec::new();
        for key in self.agenda.take_due(ledger, now) {
            let (Some(line), Some(mut entry)) =
                (self.lines.get(&key.0), ledger.get(&ENTRIES, &key))
            else {
                continue;
            };
            if line.is_leased(key.1) {
                entry.due = now + OVERDUE_RECHECK;
                ledger.with(line.durability(Durability::Deferred), |ledger| {
                    ledger.put(&ENTRIES, &key, &entry);
                    self.agenda.add(ledger, entry.due, key);
                });
                continue;
            }
            let entry = self.remove(ledger, &key.0, key.1, entry);
            if entry.kept.expires() <= now {
                expired.push(entry);
            } else {
                self.insert(ledger, &key.0, entry, None);
            }
        }
        expired
    }

    /// Writes down the changed counts, and returns the queues whose readers should look again.
    pub fn finish_round(&mut self, ledger: &mut Ledger) -> BTreeSet<Name> {
        for (name, place) in ledger.take_set_aside(&ENTRIES) {
            self.lines.entry(name.clone()).and_modify(|line| line.count_out(place));
            self.changed.insert(name.clone());
            self.stirred.insert(name);
        }
        for name in std::mem::take(&mut self.changed) {
            if let Some(line) =
                self.lines.get(&name).filter(|line| line.declaration.kind != QueueKind::InMemory)
            {
                ledger.with(Durability::Deferred, |ledger| ledger.put(&LINES, &name, line));
            }
        }
        std::mem::take(&mut self.stirred)
    }
}
