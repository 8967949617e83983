//! Carries pushed messages out of their queues, on the word of a worker or of its notes.

use super::{Core, Settlement};
use crate::engine::access::actions::Settle;
use crate::engine::access::{Caller, Permit, Proof};
use crate::engine::event::Step;
use crate::engine::queue::{Attempt, Fate, Orphan, Pushed, Return};
use crate::model::{Lease, Name, Refusal};

impl Core {
    /// Takes a worker's word on a push that did not deliver.
    pub fn report(
        &mut self,
        caller: &Caller,
        lease: &Lease,
        mut attempt: Attempt,
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, Settle(lease))?;
        let judgement = attempt.judgement.clone();
        let pushed = match attempt.reply.take() {
            Some(reply) => self.settle_one(&permit, &Settlement::Reply(reply)).map(|()| None)?,
            None => self.broker.report(&mut self.round, &permit, attempt)?,
        };
        self.broker.learn(&self.round, &lease.queue, &judgement, pushed.as_ref());
        self.see_off(&permit, pushed);
        Ok(())
    }

    fn see_off(&mut self, permit: &Permit<Settle>, pushed: Option<Pushed>) {
        let queue = &permit.0.queue;
        match pushed {
            Some(Pushed::Delivered(stored)) => {
                self.finish(queue, stored, Step::Processed(queue.clone(), permit.holder().clone()))
            }
            Some(Pushed::Dead(stored, reason, answer)) => self.dead_letter(stored, reason, answer),
            None => {}
        }
    }

    /// Takes back what a queue's workers still had, once they have stopped.
    pub fn end_pushes(&mut self, queue: &Name) {
        for orphan in self.broker.orphans(&mut self.round, Some(queue)) {
            self.settle_orphan(&orphan);
        }
        self.broker.note_workers_gone(&self.round, queue);
    }

    /// Settles what was reserved when the node stopped, or when a commit failed.
    pub(super) fn recover_pushes(&mut self) {
        for orphan in self.broker.orphans(&mut self.round, None) {
            if orphan.fate != Fate::UnderWay {
                self.settle_orphan(&orphan);
            }
        }
    }

    fn settle_orphan(&mut self, orphan: &Orphan) {
        let queue = &orphan.lease.queue;
        let settings = self.round.topology().queue(&self.round.here(queue));
        let application = settings.and_then(|it| it.deliver_as.as_ref()).unwrap_or(queue);
        let worker = Caller { address: self.round.here(application), proof: Proof::Node };
        let Ok(permit) = self.gate().authorise(&worker, Settle(&orphan.lease)) else { return };
        // It is refused only if the message's row is damaged, and that is set aside by itself.
        let _ = match orphan.fate {
            Fate::Unrun => self.settle_one(&permit, &Settlement::Release(Return::Unseen)),
            Fate::Taken => self.settle_one(&permit, &Settlement::Acknowledge),
            Fate::UnderWay | Fate::InDoubt => {
                let attempt = orphan.judgement(&self.round).into();
                let pushed = self.broker.report(&mut self.round, &permit, attempt);
                pushed.map(|pushed| self.see_off(&permit, pushed))
            }
        };
    }
}
