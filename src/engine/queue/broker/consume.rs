//! Lends queued messages to consumers and services, and takes them back.

use std::time::Duration;

use super::Broker;
use crate::engine::access::Permit;
use crate::engine::access::actions::{Receive, Repair, Settle};
use crate::engine::delivery::Delivery;
use crate::engine::queue::{Entry, Place, ReceiveLimits, Return};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{Lease, Name, Refusal, Switch};

impl Broker {
    /// Its reader will wait for more this long, so a temporary queue is not idle until then.
    pub fn take(
        &mut self,
        round: &mut Round,
        permit: &Permit<Receive>,
        limits: ReceiveLimits,
        wait: Duration,
    ) -> Result<Vec<(Lease, Delivery)>, Refusal> {
        let taken = self.queues.take(&mut round.ledger, permit.0, limits, round.now)?;
        self.queues.keep_alive(permit.0, round.now + wait);
        Ok(taken
            .into_iter()
            .map(|(lease, entry)| (lease, Delivery::of_entry(round, entry)))
            .collect())
    }

    pub fn peek(
        &self,
        round: &mut Round,
        permit: &Permit<Receive>,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        let queue = permit.0;
        self.queues.status(queue)?;
        let waiting = self.queues.waiting(&mut round.ledger, queue, limits.messages);
        Ok(deliveries(round, waiting.into_iter().map(|(_, entry)| entry), limits))
    }

    /// Like `peek`, with the messages that are held too.
    pub fn front(
        &self,
        round: &mut Round,
        permit: &Permit<Receive>,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        let queue = permit.0;
        self.queues.status(queue)?;
        let front = self.queues.front(&mut round.ledger, queue, limits.messages);
        Ok(deliveries(round, front.into_iter(), limits))
    }

    /// The message that a lease holds.
    pub fn leased(
        &self,
        round: &mut Round,
        permit: &Permit<Settle>,
    ) -> Result<StoredMessage, Refusal> {
        Ok(self.queues.leased(&mut round.ledger, permit.0)?.stored)
    }

    pub fn release(
        &mut self,
        round: &mut Round,
        permit: &Permit<Settle>,
        how: Return,
    ) -> Result<(), Refusal> {
        self.queues.release(&mut round.ledger, permit.0, how, round.now)
    }

    pub fn renew(
        &mut self,
        round: &Round,
        permit: &Permit<Settle>,
        duration: Duration,
    ) -> Result<(), Refusal> {
        self.queues.renew(permit.0, round.now + duration)
    }

    /// Takes a leased message out of its queue for good.
    pub fn settle(
        &mut self,
        round: &mut Round,
        permit: &Permit<Settle>,
    ) -> Result<StoredMessage, Refusal> {
        self.queues.settle(&mut round.ledger, permit.0)
    }

    pub fn extract(
        &mut self,
        round: &mut Round,
        _: &Permit<Repair>,
        at: &(Name, Place),
    ) -> Option<StoredMessage> {
        assert!(!self.is_in_hand(at), "a message is taken from under its reader");
        round.wake_queue(at.0.clone());
        self.queues.extract(&mut round.ledger, at)
    }

    pub fn switch_queue(
        &mut self,
        round: &mut Round,
        queue: &Name,
        switch: Switch,
    ) -> Result<(), Refusal> {
        self.queues.status(queue)?;
        match switch {
            Switch::Pause => self.queues.pause(&mut round.ledger, queue),
            Switch::Resume => self.queues.resume(&mut round.ledger, queue),
        }
        Ok(())
    }
}

fn deliveries(
    round: &mut Round,
    entries: impl Iterator<Item = Entry>,
    limits: ReceiveLimits,
) -> Vec<Delivery> {
    let (mut seen, mut bytes) = (Vec::new(), 0);
    for entry in entries {
        bytes += entry.stored.size();
        if bytes > limits.bytes && !seen.is_empty() {
            break;
        }
        seen.push(Delivery::of_entry(round, entry));
    }
    seen
}
