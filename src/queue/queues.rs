//! All of a node's queues, and the deadlines of their messages and leases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::line::{ENTRIES, Hold, Line, PARKED, Place};
use super::{Declaration, Entry, Lease, Maker, QueueStatus};
use crate::ledger::{Agenda, Durability, Kept, Ledger, Span, Table};
use crate::model::{MessageId, Name, QueueKind, Refusal, Timestamp, Token, nearest};

const LINES: Table<Name, Line> = Table::new("queues");

const PAUSED: Table<Name, ()> = Table::new("paused_queues");
const MAX_QUEUES: usize = 100_000;
const MAX_LEASES_PER_QUEUE: usize = 100_000;
/// A message is not taken from its consumer when its life ends, but looked at again this often.
const OVERDUE_RECHECK: Duration = Duration::from_secs(1);

/// How much a consumer takes at once, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub messages: usize,
    /// The first message is taken whatever its size.
    pub bytes: u64,
    /// `None` for a push, which the node itself sees through.
    pub lease: Option<Duration>,
}

/// How a leased message goes back.
#[derive(Clone, Copy, Debug)]
pub enum Return {
    ToItsPlace,
    /// To its place, as if it had not been taken: no service has seen it.
    Unseen,
    /// To its place, with one of its attempts used up.
    Failed,
    /// To the back of the queue, after this long.
    Delayed(Duration),
}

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

    /// A queue that has left the topology stays, as if declared, if it has messages.
    pub fn configure(
        &mut self,
        ledger: &mut Ledger,
        configured: BTreeMap<Name, (Declaration, Option<Name>)>,
    ) {
        self.lines.retain(|name, line| {
            let has_left = line.maker == Maker::Topology && !configured.contains_key(name);
            if has_left && line.depth() == 0 {
                ledger.delete(&LINES, name);
                return false;
            }
            line.maker = Maker::Application;
            true
        });
        for (name, (declaration, owner)) in configured {
            let line = self
                .lines
                .entry(name.clone())
                .or_insert_with(|| Line::new(declaration, Maker::Topology));
            line.idle_at.take().map(|at| self.idlers.remove(&(at, name)));
            (line.declaration, line.maker, line.owner) = (declaration, Maker::Topology, owner);
        }
    }

    pub fn is_paused(&self, name: &Name) -> bool {
        self.paused.contains(name)
    }

    pub fn pause(&mut self, ledger: &mut Ledger, name: &Name) {
        ledger.put(&PAUSED, name, &());
        self.paused.insert(name.clone());
    }

    pub fn resume(&mut self, ledger: &mut Ledger, name: &Name) {
        ledger.delete(&PAUSED, name);
        self.paused.remove(name);
        self.stirred.insert(name.clone());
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

    pub fn end_pushes(&mut self, name: &Name) {
        let pushes = self
            .lines
            .get(name)
            .into_iter()
            .flat_map(|line| &line.leases)
            .filter(|(_, hold)| hold.until.is_none());
        for token in Vec::from_iter(pushes.map(|(token, _)| *token)) {
            let _ = self.unlease(&Lease { queue: name.clone(), token });
        }
        self.stirred.insert(name.clone());
    }

    fn line(&self, name: &Name) -> Result<&Line, Refusal> {
        self.lines.get(name).ok_or_else(|| {
            let known = self
                .lines
                .iter()
                .filter(|(name, line)| line.maker == Maker::Topology && !name.is_reserved());
            let hint = nearest(name.as_str(), known.map(|(name, _)| name.as_str()));
            Refusal::UnknownAddress(format!("unknown queue `{name}`{hint}"))
        })
    }

    pub fn status(&self, name: &Name) -> Result<QueueStatus, Refusal> {
        let line = self.line(name)?;
        let Declaration { kind, max_length, .. } = line.declaration;
        Ok(QueueStatus {
            name: name.clone(),
            kind,
            max_length,
            depth: line.depth(),
            leased: line.leases.len() as u64,
        })
    }

    pub fn has(&self, name: &Name) -> bool {
        self.lines.contains_key(name)
    }

    pub fn owner(&self, name: &Name) -> Option<&Name> {
        self.lines.get(name)?.owner.as_ref()
    }

    /// The queues that have gained or lost a message in this round, or have gone.
    pub fn changed(&self) -> impl Iterator<Item = &Name> {
        self.changed.iter()
    }

    pub fn statuses(&self) -> impl Iterator<Item = QueueStatus> {
        self.lines.keys().filter_map(|name| self.status(name).ok())
    }

    /// Declaring a queue again, as it is, changes nothing.
    pub fn declare(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        declaration: Declaration,
        owner: &Name,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        match self.lines.get(name) {
            Some(line) if line.declaration == declaration => {}
            Some(_) => {
                return Err(Refusal::Conflict(format!(
                    "the queue `{name}` exists with other settings"
                )));
            }
            None if self.lines.len() >= MAX_QUEUES => {
                return Err(Refusal::Full(format!(
                    "this node has its limit of {MAX_QUEUES} queues"
                )));
            }
            None => {
                let mut line = Line::new(declaration, Maker::Application);
                line.owner = Some(owner.clone());
                ledger.put(&LINES, name, &line);
                self.lines.insert(name.clone(), line);
            }
        }
        self.keep_alive(name, now);
        Ok(())
    }

    pub fn check_deletable(&self, name: &Name) -> Result<(), Refusal> {
        match self.line(name)?.maker {
            Maker::Application => Ok(()),
            Maker::Topology => Err(Refusal::Conflict(format!(
                "the queue `{name}` is in the topology; remove it there"
            ))),
        }
    }

    /// Removes up to `limit` messages, leased ones too, and then the queue if that emptied it.
    pub fn delete(&mut self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<Kept> {
        self.end_leases(name);
        let removed = self.purge(ledger, name, limit);
        if removed.len() < limit
            && let Some(line) = self.lines.remove(name)
        {
            ledger.delete(&LINES, name);
            line.idle_at.map(|at| self.idlers.remove(&(at, name.clone())));
            self.changed.insert(name.clone());
            self.stirred.insert(name.clone());
        }
        removed
    }

    pub fn end_leases(&mut self, name: &Name) {
        let tokens: Vec<_> =
            self.lines.get(name).iter().flat_map(|line| line.leases.keys().copied()).collect();
        for token in tokens {
            let _ = self.unlease(&Lease { queue: name.clone(), token });
        }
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

    pub fn take(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        appetite: Appetite,
        now: Timestamp,
    ) -> Result<Vec<(Lease, Entry)>, Refusal> {
        let room = MAX_LEASES_PER_QUEUE.saturating_sub(self.line(name)?.leases.len());
        self.keep_alive(name, now);
        let wanted = if self.is_paused(name) { 0 } else { appetite.messages.min(room) };
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while let Some(line) = self.lines.get_mut(name).filter(|_| taken.len() < wanted) {
            let page = line.front(ledger, name, wanted - taken.len());
            if page.is_empty() {
                break;
            }
            for (place, mut entry) in page {
                bytes += entry.kept.size();
                if bytes > appetite.bytes && !taken.is_empty() {
                    return Ok(taken);
                }
                line.pass(place);
                // The agenda is about to take it.
                if entry.kept.expires() <= now {
                    continue;
                }
                entry.deliveries = entry.deliveries.saturating_add(1);
                ledger.with(Durability::Deferred, |ledger| {
                    ledger.put(&ENTRIES, &(name.clone(), place), &entry)
                });
                let lease = Lease { queue: name.clone(), token: Token::random(&mut self.rng) };
                let until = appetite.lease.map(|duration| now + duration);
                line.lease(lease.token, Hold { place, until });
                self.lapses.extend(until.map(|until| (until, lease.clone())));
                taken.push((lease, entry));
            }
        }
        Ok(taken)
    }

    pub fn check_lease(&self, lease: &Lease) -> Result<Place, Refusal> {
        let hold = self.lines.get(&lease.queue).and_then(|line| line.leases.get(&lease.token));
        hold.map(|hold| hold.place).ok_or(Refusal::StaleLease)
    }

    /// The message that a lease holds.
    pub fn leased(&self, ledger: &mut Ledger, lease: &Lease) -> Result<Entry, Refusal> {
        ledger
            .get(&ENTRIES, &(lease.queue.clone(), self.check_lease(lease)?))
            .ok_or(Refusal::StaleLease)
    }

    fn unlease(&mut self, lease: &Lease) -> Result<Place, Refusal> {
        let hold = self.lines.get_mut(&lease.queue).and_then(|line| line.unlease(lease.token));
        let Hold { place, until } = hold.ok_or(Refusal::StaleLease)?;
        until.map(|until| self.lapses.remove(&(until, lease.clone())));
        Ok(place)
    }

    /// Takes a leased message out of its queue for good.
    pub fn settle(&mut self, ledger: &mut Ledger, lease: &Lease) -> Result<Kept, Refusal> {
        let entry = self.leased(ledger, lease)?;
        let place = self.unlease(lease)?;
        Ok(self.remove(ledger, &lease.queue, place, entry).kept)
    }

    pub fn release(
        &mut self,
        ledger: &mut Ledger,
        lease: &Lease,
        how: Return,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let mut entry = self.leased(ledger, lease)?;
        let (name, place) = (&lease.queue, self.unlease(lease)?);
        match how {
            Return::ToItsPlace => {}
            Return::Unseen => {
                entry.deliveries -= 1;
                ledger.with(Durability::Deferred, |ledger| {
                    ledger.put(&ENTRIES, &(name.clone(), place), &entry)
                });
            }
            Return::Failed => {
                entry.failures += 1;
                ledger.put(&ENTRIES, &(name.clone(), place), &entry);
            }
            Return::Delayed(delay) => {
                let entry = self.remove(ledger, name, place, entry);
                self.insert(ledger, name, entry, Some(now + delay));
            }
        }
        self.stirred.insert(name.clone());
        Ok(())
    }

    pub fn renew(&mut self, lease: &Lease, until: Timestamp) -> Result<(), Refusal> {
        let place = self.unlease(lease)?;
        if let Some(line) = self.lines.get_mut(&lease.queue) {
            line.pass(place);
            line.lease(lease.token, Hold { place, until: Some(until) });
            self.lapses.insert((until, lease.clone()));
        }
        self.keep_alive(&lease.queue, until);
        Ok(())
    }

    /// A temporary queue's idle time starts no sooner than `read_until`.
    pub fn keep_alive(&mut self, name: &Name, read_until: Timestamp) {
        let Some(line) =
            self.lines.get_mut(name).filter(|line| line.declaration.kind == QueueKind::Temporary)
        else {
            return;
        };
        let at = line.idle_at.into_iter().fold(read_until + line.declaration.idle, Timestamp::max);
        line.idle_at.replace(at).map(|old| self.idlers.remove(&(old, name.clone())));
        self.idlers.insert((at, name.clone()));
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let (lapse, idle) =
            (self.lapses.first().map(|(at, _)| *at), self.idlers.first().map(|(at, _)| *at));
        [self.agenda.next(), lapse, idle].into_iter().flatten().min()
    }

    /// A temporary queue that is due to be deleted.
    pub fn idler(&self, now: Timestamp) -> Option<Name> {
        self.idlers.first().filter(|(at, _)| *at <= now).map(|(_, name)| name.clone())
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
