//! Carries out what `queue/retry.rs` decides about pushed messages.

use crate::engine::access::Permit;
use crate::engine::access::actions::Settle;
use crate::engine::queue::{Attempt, Broker, Decision, Holds, Place, Retries, Return};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{Answer, Lease, Name, Reason, Refusal};
use crate::topology::QueueSettings;

/// How a message has left a pushed queue.
pub enum Pushed {
    Delivered(StoredMessage),
    Dead(StoredMessage, Reason, Option<Answer>),
}

impl Broker {
    /// `None` while the message backs off.
    pub fn report(
        &mut self,
        round: &mut Round,
        permit: &Permit<Settle>,
        attempt: Attempt,
    ) -> Result<Option<Pushed>, Refusal> {
        let lease = permit.0;
        let entry = self.queues.leased(&mut round.ledger, lease)?;
        let (callbacks, settings) =
            (QueueSettings::default(), round.topology().queue(&round.here(&lease.queue)));
        let pushed = (lease, self.queues.check_lease(lease)?, &entry);
        Ok(match self.retries.decide(pushed, settings.unwrap_or(&callbacks), attempt, round.now) {
            Decision::Delivered => Some(Pushed::Delivered(self.remove(round, lease)?)),
            Decision::DeadLetter((reason, answer)) => {
                Some(Pushed::Dead(self.remove(round, lease)?, reason.in_queue(), answer))
            }
            Decision::BackOff(how, holds) => {
                self.queues.count_return(&mut round.ledger, lease, how)?;
                if holds == Holds::Nothing {
                    self.queues.let_pass(&mut round.ledger, lease);
                }
                round.wake_queue(lease.queue.clone());
                None
            }
        })
    }

    pub fn note_taken(&mut self, round: &mut Round, queue: &Name) {
        self.retries.note_taken(queue).iter().for_each(|lease| self.end_back_off(round, lease));
    }

    /// Whether a consumer has it, or a service. One that backs off is leased, but with neither.
    pub fn is_in_hand(&self, at: &(Name, Place)) -> bool {
        self.queues.is_with_a_reader(at) && self.retries.holds(&at.0, at.1).is_none()
    }

    pub fn holds_its_worker(&self, lease: &Lease) -> bool {
        let place = self.queues.check_lease(lease);
        place.is_ok_and(|place| self.retries.holds(&lease.queue, place) == Some(Holds::ItsWorker))
    }

    /// Gives up the messages whose life has ended while they backed off.
    pub fn end_due_back_offs(
        &mut self,
        round: &mut Round,
    ) -> Vec<(StoredMessage, Reason, Option<Answer>)> {
        let mut ended = Vec::new();
        while let Some((lease, ending)) = self.retries.pop_due(round.now) {
            match ending {
                Some((reason, answer)) => ended.extend(
                    self.remove(round, &lease).map(|stored| (stored, reason.in_queue(), answer)),
                ),
                None => self.end_back_off(round, &lease),
            }
            round.wake_queue(lease.queue);
        }
        ended
    }

    pub fn end_all_back_offs(&mut self, round: &mut Round) {
        self.retries.end_all().iter().for_each(|lease| self.end_back_off(round, lease));
    }

    fn end_back_off(&mut self, round: &mut Round, lease: &Lease) {
        // It fails only if the message has gone meanwhile.
        let _ = self.queues.release(&mut round.ledger, lease, Return::ToItsPlace, round.now);
    }

    pub fn retries(&self) -> &Retries {
        &self.retries
    }

    /// For when a queue's workers have stopped.
    pub fn end_pushes(&mut self, queue: &Name) {
        self.retries.forget_queue(queue);
        self.queues.end_pushes(queue);
    }
}
