//! Lends queued messages to consumers and services, and takes them back.

use std::time::Duration;

use crate::engine::access::Permit;
use crate::engine::access::actions::{Repair, Settle};
use crate::engine::queue::{Broker, Place, Return};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{Name, Refusal};

impl Broker {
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
}
