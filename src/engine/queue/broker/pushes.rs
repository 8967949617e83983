//! Carries out what `queue/retry.rs` decides about pushed messages.

use crate::engine::access::Permit;
use crate::engine::access::actions::Settle;
use crate::engine::queue::{Attempt, Broker, Decision, Ending, Holds, Place, PushedMessage};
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
    /// Takes a worker's word on a push, and says how the message has left, unless it backs off.
    pub fn report(
        &mut self,
        round: &mut Round,
        permit: &Permit<Settle>,
        attempt: Attempt,
    ) -> Result<Option<Pushed>, Refusal> {
        let lease = permit.0;
        let entry = self.queues.leased(&mut round.ledger, lease)?;
        let callbacks = QueueSettings::default();
        let message = PushedMessage {
            entry: &entry,
            place: self.queues.check_lease(lease)?,
            queue: &lease.queue,
            settings: round.topology().queue(&round.here(&lease.queue)).unwrap_or(&callbacks),
            troubles: self.queues.troubles(&lease.queue)?,
        };
        Ok(match self.retries.decide(&message, attempt, round.now) {
            Decision::Delivered => {
                Some(Pushed::Delivered(self.queues.settle(&mut round.ledger, lease)?))
            }
            Decision::DeadLetter(Ending { reason, answer }) => {
                let stored = self.queues.settle(&mut round.ledger, lease)?;
                Some(Pushed::Dead(stored, reason.in_queue(), answer))
            }
            Decision::BackOff { how, back_off, failing } => {
                self.queues.count_return(&mut round.ledger, lease, how)?;
                self.queues.back_off(&mut round.ledger, lease, back_off, failing)?;
                round.wake_queue(lease.queue.clone());
                None
            }
        })
    }

    pub fn note_taken(&mut self, queue: &Name) {
        self.queues.note_taken(queue);
    }

    /// Whether a consumer has it, or a service.
    pub fn is_in_hand(&self, at: &(Name, Place)) -> bool {
        self.queues.is_with_a_reader(at)
    }

    pub fn holds_its_worker(&self, lease: &Lease) -> bool {
        self.queues.holds(lease) == Some(Holds::ItsWorker)
    }

    /// Gives up the messages whose life has ended while they backed off.
    pub fn end_due_back_offs(
        &mut self,
        round: &mut Round,
    ) -> Vec<(StoredMessage, Reason, Option<Answer>)> {
        let mut ended = Vec::new();
        while let Some((lease, ending)) = self.queues.pop_due_back_off(round.now) {
            if let Some(Ending { reason, answer }) = ending
                && let Ok(stored) = self.queues.settle(&mut round.ledger, &lease)
            {
                ended.push((stored, reason.in_queue(), answer));
            }
            round.wake_queue(lease.queue);
        }
        ended
    }

    pub fn end_all_back_offs(&mut self) {
        self.queues.end_all_back_offs();
    }

    /// Takes back what a queue's workers held, once they have stopped.
    pub fn end_pushes(&mut self, queue: &Name) {
        self.queues.end_pushes(queue);
    }
}
