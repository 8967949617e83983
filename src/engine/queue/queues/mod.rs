//! The messages in all of a node's queues, from their arrival to their deadlines. It owns the leases
//! and every timer on a message, and touches only the ledger. Rights are checked before it is asked.

mod back_offs;
mod counts;
mod doubts;
mod leases;
mod roster;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::counts::UnverifiedCounts;
use self::doubts::{UNRECORDED, Unrecorded};
use super::fifo::{Doubt, ENTRIES, Holder, PARKED, Place, Queue};
use super::{Configured, Entry, Maker};
use crate::engine::room;
use crate::ledger::{
    AnyTable, Durability, Expiring, ExpiringTable, Key, Ledger, Span, StoreError, StoredMessage,
    Table, TimerTable, Timers,
};
use crate::model::{
    Declaration, Header, Lease, MessageId, Name, NodeName, QueueKind, Refusal, Timestamp, Token,
};

pub use doubts::Waiters;
pub use leases::{InHand, ReceiveLimits, Return};
pub use runs::{Reservation, Reserved, RunTerms};

pub(super) const QUEUES: Table<Name, Queue> = Table::new("queues");
const PAUSED: Table<Name, ()> = Table::new("paused_queues");
const DEADLINES: TimerTable<(Name, Place)> = Table::new("queue_deadlines").not_salvaged();
const INDEX: Table<(MessageId, Name, Place), ()> = Table::of_messages("queue_index").not_salvaged();

/// When the latest message of a kind leaves its delay.
const DELAYS: ExpiringTable<DelayKind, Timestamp> =
    ExpiringTable::new("queue_delays", "queue_delay_deadlines");

/// A queue, an origin, and a priority's rank with a delay in milliseconds.
type DelayKind = (Name, NodeName, (u8, u64));

pub const TABLES: &[&dyn AnyTable] = &[
    &QUEUES,
    &PAUSED,
    &DEADLINES,
    &INDEX,
    &DELAYS.rows,
    &DELAYS.deadlines,
    &runs::RESERVATIONS,
    &UNRECORDED,
];
/// A message is not taken from its consumer when its life ends, but looked at again this often.
const OVERDUE_RECHECK: Duration = Duration::from_secs(1);

pub struct Queues {
    queues: BTreeMap<Name, Queue>,
    timers: Timers<(Name, Place)>,
    delays: Expiring<DelayKind, Timestamp>,
    lapses: BTreeSet<(Timestamp, Lease)>,
    /// The leases that back off, by when that ends.
    back_offs: BTreeMap<(Timestamp, Name, Place), Token>,
    /// The reservations whose leases have ended in this round.
    unreserved: Vec<(Name, Place)>,
    idlers: BTreeSet<(Timestamp, Name)>,
    paused: BTreeSet<Name>,
    /// The queues whose backlog is being indexed by key.
    indexing: BTreeSet<Name>,
    unverified: UnverifiedCounts,
    changed: BTreeSet<Name>,
    stirred: BTreeSet<Name>,
    /// The last serial of an entry whose hand-overs may not have been stored.
    unrecorded: u64,
    /// The queues that had messages at the start, and who must wait for those.
    backlogged: BTreeSet<Name>,
    waiters: Waiters,
    rng: fastrand::Rng,
}

impl Queues {
    pub fn load(
        ledger: &mut Ledger,
        configured: BTreeMap<Name, Configured>,
        rng: fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        let queues = BTreeMap::from_iter(
            ledger.all(&QUEUES).into_iter().map(|(name, queue)| (name, queue.restarted())),
        );
        let names: Vec<_> = queues.keys().cloned().collect();
        let backlogged = queues.iter().filter(|(name, it)| it.depth() > 0 && !name.is_reserved());
        let backlogged = backlogged.map(|(name, _)| name.clone()).collect();
        let Unrecorded(unrecorded) = ledger.get(&UNRECORDED, &()).unwrap_or_else(|| {
            let unrecorded = Unrecorded(ledger.serial());
            ledger.with(Durability::Deferred, |ledger| ledger.put(&UNRECORDED, &(), &unrecorded));
            unrecorded
        });
        let mut queues = Self {
            unverified: UnverifiedCounts::of(&queues),
            queues,
            timers: Timers::load(ledger, DEADLINES),
            delays: Expiring::load(ledger, DELAYS),
            lapses: BTreeSet::new(),
            back_offs: BTreeMap::new(),
            unreserved: Vec::new(),
            idlers: BTreeSet::new(),
            indexing: BTreeSet::new(),
            paused: ledger.all(&PAUSED).into_iter().map(|(name, ())| name).collect(),
            changed: BTreeSet::new(),
            stirred: BTreeSet::new(),
            unrecorded,
            backlogged,
            waiters: Waiters::Nobody,
            rng,
        };
        names.iter().for_each(|name| queues.keep_alive(name, now));
        queues.configure(ledger, configured);
        queues.lease_reserved(ledger);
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

    /// The places of a queue's messages, in the order in which they would be taken.
    pub fn places_after(
        &self,
        ledger: &mut Ledger,
        name: &Name,
        after: Option<Place>,
        limit: usize,
    ) -> Vec<(Name, Place)> {
        let span = match after {
            Some(place) => Span::prefix(name).after(&(name.clone(), place).to_bytes()),
            None => Span::prefix(name),
        };
        ledger.scan(&ENTRIES, span, limit).into_iter().map(|(at, _)| at).collect()
    }

    /// Where a message's copies wait.
    pub fn places_of(&self, ledger: &mut Ledger, id: MessageId) -> Vec<(Name, Place)> {
        let rows = ledger.scan(&INDEX, Span::prefix(&id), usize::MAX);
        rows.into_iter().map(|((_, name, place), ())| (name, place)).collect()
    }

    pub fn entry(&self, ledger: &mut Ledger, place: &(Name, Place)) -> Option<Entry> {
        ledger.get(&ENTRIES, place)
    }

    /// How many messages come before this one, up to `limit`.
    pub fn ahead_of(&self, ledger: &mut Ledger, place: &(Name, Place), limit: usize) -> usize {
        ledger.count(&ENTRIES, Span::prefix(&place.0).before(place), limit)
    }

    /// The queues that have gained or lost a message in this round, or have gone.
    pub fn changed(&self) -> impl Iterator<Item = &Name> {
        self.changed.iter()
    }

    /// Removes the replies that were admitted under a reply policy, leased ones too. Any other
    /// message keeps its lease, since a consumer or a service may be working on it.
    pub fn evict_replies(&mut self, ledger: &mut Ledger, name: &Name) -> Vec<StoredMessage> {
        let depth = self.queues.get(name).map_or(0, Queue::depth);
        let mut replies = ledger.scan(&ENTRIES, Span::prefix(name), depth as usize);
        replies.retain(|(_, entry)| entry.stored.reply_policy.is_some());
        let places = BTreeSet::from_iter(replies.iter().map(|((_, place), _)| *place));
        self.end_loans(name, |loan| places.contains(&loan.place));
        self.stirred.insert(name.clone());
        let remove = |((_, place), entry)| self.remove(ledger, name, place, entry).stored;
        replies.into_iter().map(remove).collect()
    }

    /// Removes up to `limit` messages that nobody holds.
    pub fn purge(&mut self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<StoredMessage> {
        let waiting = self.waiting(ledger, name, limit);
        waiting
            .into_iter()
            .map(|(place, entry)| self.remove(ledger, name, place, entry).stored)
            .collect()
    }

    /// The first messages that nobody holds; delayed ones come last.
    pub fn waiting(&self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<(Place, Entry)> {
        let Some(queue) = self.queues.get(name) else { return Vec::new() };
        let rows = ledger.scan(&ENTRIES, Span::prefix(name), limit + queue.leases.len());
        let entries = rows.into_iter().map(|((_, place), entry)| (place, entry));
        entries.filter(|(place, _)| !queue.is_leased(*place)).take(limit).collect()
    }

    /// Whether `more` messages can be put.
    pub fn check_room(&self, name: &Name, more: u64) -> Result<(), Refusal> {
        let queue = self.queue(name)?;
        match queue.declaration.max_length {
            Some(limit) if queue.depth() + more > limit.get() => Err(Refusal::Full(format!(
                "the queue `{name}` is at its limit of {limit} messages"
            ))),
            _ => Ok(()),
        }
    }

    pub fn check_memory(&self, ledger: &Ledger, name: &Name, bytes: u64) -> Result<(), Refusal> {
        match self.kind(name) {
            Some(QueueKind::InMemory) => room::check_memory(ledger, bytes),
            _ => Ok(()),
        }
    }

    /// Call `check_room` first.
    pub fn put(&mut self, ledger: &mut Ledger, name: &Name, stored: StoredMessage, now: Timestamp) {
        let parked_until = self.end_of_delay(ledger, name, &stored, now);
        let entry = Entry {
            due: stored.expires(),
            stored,
            deliveries: 0,
            failures: 0,
            turned_away: 0,
            failing_since: None,
        };
        self.insert(ledger, name, entry, parked_until);
    }

    /// Ages leave out time on the wire, so by itself a message could seem older than the one before it.
    fn end_of_delay(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        stored: &StoredMessage,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Header { sender, priority, delay, .. } = &*stored.message.header;
        if delay.is_zero() {
            return None;
        }
        let kind = (name.clone(), sender.node.clone(), (priority.rank(), delay.as_millis() as u64));
        let end = self
            .delays
            .get(ledger, &kind)
            .into_iter()
            .fold((stored.born + *delay).max(now), Timestamp::max);
        if end > now {
            let durability = self.queues.get(name)?.durability(Durability::Synced);
            // A deleted durable queue of this name may have left the row, and a change that is
            // only for memory would not remove it from the disk.
            ledger.with(Durability::Deferred, |ledger| self.delays.take(ledger, &kind));
            ledger.with(durability, |ledger| self.delays.put(ledger, kind, end, end));
        }
        // Timers that are due may be left from this round, and go first.
        (end > now || self.timers.next().is_some_and(|due| due <= now)).then_some(end)
    }

    fn insert(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        mut entry: Entry,
        parked_until: Option<Timestamp>,
    ) {
        let queue = self.queues.get_mut(name).expect("a message is put into a queue that exists");
        let durability = queue.durability(Durability::Synced);
        let rank = if parked_until.is_some() {
            PARKED
        } else {
            entry.stored.message.header.priority.rank()
        };
        let key = (name.clone(), (rank, ledger.next_serial()));
        entry.due = parked_until.into_iter().fold(entry.stored.expires(), Timestamp::min);
        entry.stored = ledger.rehome(entry.stored, durability);
        queue.count_in(key.1);
        ledger.with(durability, |ledger| {
            ledger.insert(&ENTRIES, &key, &entry);
            ledger.insert(&INDEX, &(entry.stored.message.id, name.clone(), key.1), &());
            queue.index(ledger, name, key.1, &entry);
            self.timers.add(ledger, entry.due, key);
        });
        self.changed.insert(name.clone());
        self.stirred.insert(name.clone());
    }

    /// Stores the messages of an in-memory queue that is to become durable. They keep their places
    /// and their leases.
    fn move_to_disk(&mut self, ledger: &mut Ledger, name: &Name) {
        for (key, mut entry) in ledger.scan(&ENTRIES, Span::prefix(name), usize::MAX) {
            let indexed = (entry.stored.message.id, name.clone(), key.1);
            // A row stays in memory until it is deleted.
            ledger.delete(&ENTRIES, &key);
            ledger.delete(&INDEX, &indexed);
            self.timers.cancel(ledger, entry.due, key.clone());
            entry.stored = ledger.rehome(entry.stored, Durability::Synced);
            ledger.insert(&ENTRIES, &key, &entry);
            ledger.insert(&INDEX, &indexed, &());
            self.timers.add(ledger, entry.due, key);
        }
        self.changed.insert(name.clone());
    }

    fn remove(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        place: Place,
        mut entry: Entry,
    ) -> Entry {
        let is_in_doubt = self.queues.get(name).is_some_and(|queue| queue.doubts(place));
        entry.stored.was_handed_over |= entry.deliveries > 0 || is_in_doubt;
        ledger.delete(&ENTRIES, &(name.clone(), place));
        ledger.delete(&INDEX, &(entry.stored.message.id, name.clone(), place));
        self.timers.cancel(ledger, entry.due, (name.clone(), place));
        if let Some(queue) = self.queues.get_mut(name) {
            queue.count_out(place);
            if queue.unindex(ledger, name, place, &entry) {
                self.stirred.insert(name.clone());
            }
        }
        self.changed.insert(name.clone());
        entry
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let lapse = self.lapses.first().map(|(at, _)| *at);
        let back_off = self.back_offs.keys().next().map(|(at, ..)| *at);
        let idle = self.idlers.first().map(|(at, _)| *at);
        let has_work = !self.indexing.is_empty() || self.unverified.is_due();
        let at_once = has_work.then(Timestamp::default);
        [self.timers.next(), self.delays.next_deadline(), lapse, back_off, idle, at_once]
            .into_iter()
            .flatten()
            .min()
    }

    /// Ends lapsed leases and delays, and gives up the messages whose lifetime has ended.
    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<Entry> {
        while self.lapses.first().is_some_and(|(until, _)| *until <= now)
            && let Some((_, lease)) = self.lapses.pop_first()
        {
            let _ = self.unlease(&lease);
            self.stirred.insert(lease.queue);
        }
        self.delays.take_due(ledger, now);
        self.index_more(ledger);
        let mut expired = Vec::new();
        for key in self.timers.take_due(ledger, now) {
            let (Some(queue), Some(mut entry)) =
                (self.queues.get(&key.0), ledger.get(&ENTRIES, &key))
            else {
                continue;
            };
            if queue.is_leased(key.1) {
                entry.due = now + OVERDUE_RECHECK;
                ledger.with(queue.durability(Durability::Deferred), |ledger| {
                    ledger.put(&ENTRIES, &key, &entry);
                    self.timers.add(ledger, entry.due, key);
                });
                continue;
            }
            let is_held = queue.doubts(key.1) && self.unreleased_doubts(&key.0) > 0;
            let entry = self.remove(ledger, &key.0, key.1, entry);
            if entry.stored.expires() <= now {
                expired.push(entry);
            } else {
                self.insert(ledger, &key.0, entry, None);
                // Its new place must not take it out of doubt.
                if let Some(queue) = self.queues.get_mut(&key.0).filter(|_| is_held) {
                    let through = ledger.serial();
                    queue.doubt = Some(Doubt { through, messages: queue.depth(), is_held });
                }
            }
        }
        expired
    }

    fn index_more(&mut self, ledger: &mut Ledger) {
        let Some(name) = self.indexing.pop_first() else { return };
        let Some(queue) = self.queues.get_mut(&name) else { return };
        queue.index_more(ledger, &name);
        self.indexing.extend(queue.is_indexing().then(|| name.clone()));
        self.changed.insert(name.clone());
        self.stirred.insert(name);
    }

    /// Writes down the changed counts, and returns the queues whose readers should look again.
    pub fn finish_round(&mut self, ledger: &mut Ledger) -> BTreeSet<Name> {
        for (name, place) in ledger.take_set_aside(&ENTRIES) {
            self.end_loans(&name, |loan| {
                loan.place == place && !matches!(loan.holder, Holder::Consumer | Holder::Nobody)
            });
            if let Some(queue) = self.queues.get_mut(&name) {
                queue.count_out(place);
                queue.unindex_lost(ledger, &name, place);
            }
            self.changed.insert(name.clone());
            self.stirred.insert(name);
        }
        self.delete_unreserved(ledger);
        self.changed.extend(self.unverified.verify_next(ledger, &mut self.queues));
        for name in std::mem::take(&mut self.changed) {
            let Some(queue) = self.queues.get_mut(&name) else { continue };
            self.unverified.note_depth(&name, queue.depth());
            queue.drop_unused_index();
            if !queue.has_policy && queue.depth() == 0 {
                queue.receivers = None;
            }
            if queue.declaration.kind != QueueKind::InMemory {
                ledger.with(Durability::Deferred, |ledger| ledger.put(&QUEUES, &name, queue));
            }
        }
        std::mem::take(&mut self.stirred)
    }
}

/// Makes the indexes and timers anew after a salvage. It gives each queue's depth as it was
/// last written down, and as it is.
pub fn recount(ledger: &mut Ledger) -> Result<BTreeMap<Name, (u64, u64)>, StoreError> {
    let stored = ledger.all(&QUEUES).into_iter().map(|(name, queue)| (name, queue.restarted()));
    let mut queues =
        BTreeMap::from_iter(stored.map(|(name, queue)| (name, (queue.depth(), queue.uncounted()))));
    let mut timers = Timers::load(ledger, DEADLINES);
    ledger.visit_all(&ENTRIES, |ledger, (name, place), entry| {
        let unknown = || (0, Queue::new(Declaration::new(QueueKind::Durable), Maker::Application));
        queues.entry(name.clone()).or_insert_with(unknown).1.count_in(place);
        ledger.insert(&INDEX, &(entry.stored.message.id, name.clone(), place), &());
        timers.add(ledger, entry.due, (name, place));
    })?;
    queues.iter().for_each(|(name, (_, queue))| ledger.put(&QUEUES, name, queue));
    Ok(queues.into_iter().map(|(name, (was, queue))| (name, (was, queue.depth()))).collect())
}
