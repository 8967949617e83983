//! Lending messages to consumers, and taking them back.

use std::time::Duration;

use super::{Queues, Waiters};
use crate::engine::queue::Entry;
use crate::engine::queue::fifo::{ENTRIES, Holder, Loan, Place};
use crate::ledger::{Durability, Ledger, StoredMessage};
use crate::model::{Lease, Name, Refusal, Timestamp, Token};
use crate::topology::Order;

const MAX_LEASES_PER_QUEUE: usize = 100_000;

/// How much a consumer takes at once, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveLimits {
    pub messages: usize,
    /// The first message is taken whatever its size.
    pub bytes: u64,
    /// How long the lease lasts. The node's own have no end, since it sees them through itself.
    pub lease: Option<Duration>,
}

/// How a leased message goes back.
#[derive(Clone, Copy, Debug)]
pub enum Return {
    ToItsPlace,
    /// It goes to its place, as if it had not been taken: no service has seen it.
    Unseen,
    /// It goes to its place: the service has answered, but cannot have run it.
    TurnedAway,
    /// It goes to its place, with one of its attempts used up.
    Failed,
    /// It goes to the back of the queue, after this long.
    Delayed(Duration),
}

/// Who has a message, and until when.
pub enum InHand {
    Worker,
    Consumer(Option<Timestamp>),
    /// Its consumer has given it back with a delay.
    Delayed(Timestamp),
}

impl Queues {
    pub fn take(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        limits: ReceiveLimits,
        now: Timestamp,
    ) -> Result<Vec<(Lease, Entry)>, Refusal> {
        let messages = if self.must_wait(name, Waiters::Everybody) { 0 } else { limits.messages };
        self.lend(ledger, name, ReceiveLimits { messages, ..limits }, None, |_| true, now)
    }

    /// Lends to the worker of a `run`, or else to a consumer. It stops at the first that is not wanted.
    pub(super) fn lend(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        limits: ReceiveLimits,
        run: Option<u64>,
        mut is_wanted: impl FnMut(&Entry) -> bool,
        now: Timestamp,
    ) -> Result<Vec<(Lease, Entry)>, Refusal> {
        let room = MAX_LEASES_PER_QUEUE.saturating_sub(self.queue(name)?.leases.len());
        self.keep_alive(name, now);
        let wanted = if self.is_paused(name) { 0 } else { limits.messages.min(room) };
        let mut taken = Vec::new();
        let mut bytes = 0;
        while let Some(queue) = self.queues.get_mut(name).filter(|_| taken.len() < wanted) {
            let page = queue.front(ledger, name, wanted - taken.len());
            if page.is_empty() {
                break;
            }
            for (place, mut entry) in page {
                if queue.is_leased(place) {
                    queue.pass(place);
                    continue;
                }
                bytes += entry.stored.size();
                if bytes > limits.bytes && !taken.is_empty() {
                    return Ok(taken);
                }
                // Its timer is about to take it.
                if entry.stored.expires() <= now {
                    queue.pass(place);
                    continue;
                }
                if !is_wanted(&entry) {
                    return Ok(taken);
                }
                queue.pass(place);
                entry.deliveries = entry.deliveries.saturating_add(1);
                // It is on disk before anyone has the message, so that "never ran" is always true.
                ledger.put(&ENTRIES, &(name.clone(), place), &entry);
                let lease = Lease { queue: name.clone(), token: Token::random(&mut self.rng) };
                let until = limits.lease.map(|duration| now + duration);
                let holder = run.map_or(Holder::Consumer, Holder::Worker);
                queue.lease(lease.token, Loan { place, until, holder });
                self.lapses.extend(until.map(|until| (until, lease.clone())));
                taken.push((lease, entry));
            }
        }
        Ok(taken)
    }

    pub fn check_lease(&self, lease: &Lease) -> Result<Place, Refusal> {
        self.loan(lease).map(|loan| loan.place).ok_or(Refusal::StaleLease)
    }

    /// The message that a lease holds.
    pub fn leased(&self, ledger: &mut Ledger, lease: &Lease) -> Result<Entry, Refusal> {
        ledger
            .get(&ENTRIES, &(lease.queue.clone(), self.check_lease(lease)?))
            .ok_or(Refusal::StaleLease)
    }

    pub(super) fn loan(&self, lease: &Lease) -> Option<&Loan> {
        self.queues.get(&lease.queue)?.leases.get(&lease.token)
    }

    /// Every lease ends here, and its deadline and its back-off end with it.
    pub(super) fn unlease(&mut self, lease: &Lease) -> Result<Loan, Refusal> {
        let queue = self.queues.get_mut(&lease.queue).ok_or(Refusal::StaleLease)?;
        let busy_workers = queue.busy_workers();
        let loan = queue.unlease(lease.token).ok_or(Refusal::StaleLease)?;
        if queue.busy_workers() < busy_workers {
            self.stirred.insert(lease.queue.clone());
        }
        if let Holder::Worker(_) = loan.holder {
            self.unreserved.push((lease.queue.clone(), loan.place));
        }
        if let Some(until) = loan.until {
            self.lapses.remove(&(until, lease.clone()));
        }
        if let Some(back_off) = loan.back_off() {
            self.back_offs.remove(&(back_off.until, lease.queue.clone(), loan.place));
        }
        Ok(loan)
    }

    /// Takes a leased message out of its queue for good.
    pub fn settle(&mut self, ledger: &mut Ledger, lease: &Lease) -> Result<StoredMessage, Refusal> {
        let entry = self.leased(ledger, lease)?;
        let place = self.unlease(lease)?.place;
        Ok(self.remove(ledger, &lease.queue, place, entry).stored)
    }

    pub fn release(
        &mut self,
        ledger: &mut Ledger,
        lease: &Lease,
        how: Return,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let entry = self.count_return(ledger, lease, how, now)?;
        if let Return::Delayed(delay) = how
            && self.queue(&lease.queue)?.order == Order::Key
        {
            let nobodys = Token::random(&mut self.rng);
            let until = (now + delay).min(entry.stored.expires());
            return self.pass_lease(lease, nobodys, Holder::Nobody, Some(until));
        }
        let name = &lease.queue;
        let place = self.unlease(lease)?.place;
        if let Return::Delayed(delay) = how {
            let entry = self.remove(ledger, name, place, entry);
            self.insert(ledger, name, entry, Some(now + delay));
        }
        self.stirred.insert(name.clone());
        Ok(())
    }

    /// Counts a delivery as `how` says, and leaves the message leased.
    pub fn count_return(
        &mut self,
        ledger: &mut Ledger,
        lease: &Lease,
        how: Return,
        now: Timestamp,
    ) -> Result<Entry, Refusal> {
        let mut entry = self.leased(ledger, lease)?;
        let key = (lease.queue.clone(), self.check_lease(lease)?);
        match how {
            // The end of its reservation must be on disk before its worker forgets it.
            Return::ToItsPlace if self.is_with_a_worker(lease) => {
                ledger.put(&ENTRIES, &key, &entry)
            }
            Return::ToItsPlace | Return::Delayed(_) => {}
            Return::Unseen | Return::TurnedAway => {
                entry.deliveries -= 1;
                entry.turned_away =
                    entry.turned_away.saturating_add(matches!(how, Return::TurnedAway).into());
                ledger.with(Durability::Deferred, |ledger| ledger.put(&ENTRIES, &key, &entry));
            }
            Return::Failed => {
                entry.failures += 1;
                entry.failing_since.get_or_insert(now);
                ledger.put(&ENTRIES, &key, &entry);
            }
        }
        Ok(entry)
    }

    pub fn renew(&mut self, lease: &Lease, until: Timestamp) -> Result<(), Refusal> {
        self.pass_lease(lease, lease.token, Holder::Consumer, Some(until))?;
        self.keep_alive(&lease.queue, until);
        Ok(())
    }

    /// Gives a leased message to another holder, without anyone else getting it in between.
    pub(super) fn pass_lease(
        &mut self,
        old: &Lease,
        token: Token,
        holder: Holder,
        until: Option<Timestamp>,
    ) -> Result<(), Refusal> {
        let place = self.unlease(old)?.place;
        let queue = self.queues.get_mut(&old.queue).ok_or(Refusal::StaleLease)?;
        if let Some(until) = until {
            self.lapses.insert((until, Lease { queue: old.queue.clone(), token }));
        }
        if let Holder::BackOff(back_off) = &holder {
            self.back_offs.insert((back_off.until, old.queue.clone(), place), token);
        }
        queue.pass(place);
        queue.lease(token, Loan { place, until, holder });
        Ok(())
    }

    /// Whether a consumer or a worker has it. One that backs off is leased, but with neither.
    pub fn is_with_a_reader(&self, at: &(Name, Place)) -> bool {
        self.loan_on(at)
            .is_some_and(|(_, loan)| matches!(loan.holder, Holder::Consumer | Holder::Worker(_)))
    }

    pub fn holder_of(&self, at: &(Name, Place)) -> Option<InHand> {
        let (_, loan) = self.loan_on(at)?;
        match loan.holder {
            Holder::Worker(_) => Some(InHand::Worker),
            Holder::Consumer => Some(InHand::Consumer(loan.until)),
            Holder::Nobody => loan.until.map(InHand::Delayed),
            Holder::BackOff(_) => None,
        }
    }

    fn is_with_a_worker(&self, lease: &Lease) -> bool {
        self.loan(lease).is_some_and(|loan| matches!(loan.holder, Holder::Worker(_)))
    }

    /// Takes one message out of its queue, and ends any lease on it.
    pub fn extract(&mut self, ledger: &mut Ledger, at: &(Name, Place)) -> Option<StoredMessage> {
        let entry = ledger.get(&ENTRIES, at)?;
        if let Some((token, _)) = self.loan_on(at) {
            self.unlease(&Lease { queue: at.0.clone(), token }).ok()?;
        }
        Some(self.remove(ledger, &at.0, at.1, entry).stored)
    }

    fn loan_on(&self, (name, place): &(Name, Place)) -> Option<(Token, &Loan)> {
        let queue = self.queues.get(name).filter(|queue| queue.is_leased(*place))?;
        let (token, loan) = queue.leases.iter().find(|(_, loan)| loan.place == *place)?;
        Some((*token, loan))
    }

    pub fn end_leases(&mut self, name: &Name) {
        self.end_loans(name, |_| true);
    }

    pub(super) fn end_loans(&mut self, name: &Name, is_ended: impl Fn(&Loan) -> bool) {
        let leases = self.queues.get(name).into_iter().flat_map(|queue| &queue.leases);
        let ended = leases.filter(|(_, loan)| is_ended(loan));
        for token in Vec::from_iter(ended.map(|(token, _)| *token)) {
            let _ = self.unlease(&Lease { queue: name.clone(), token });
        }
    }
}
