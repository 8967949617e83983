//! Carries messages out of their queues, on the word of a consumer or a service.

use std::time::Duration;

use super::Core;
use crate::engine::access::actions::Settle;
use crate::engine::access::{Caller, Permit};
use crate::engine::event::Step;
use crate::engine::queue::{REMOVED_AT_ONCE, Return};
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{Cause, Draft, End, Lease, Name, QUOTATION, Reason, Refusal, ReplyKind, Role};

#[derive(Clone, Debug)]
pub enum Settlement {
    Acknowledge,
    /// Acknowledges a request and sends its reply, in one commit.
    Reply(Box<Draft>),
    Release(Return),
    Reject(Reason),
    Renew(Duration),
}

impl Core {
    /// Ends every back-off.
    pub fn retry_now(&mut self) {
        self.broker.end_all_back_offs();
        self.transport.probe_now(&self.round);
    }

    pub fn purge(&mut self, caller: &Caller, queue: &Name) -> Result<Sweep<u64>, Refusal> {
        let removed = self.queues().purge(caller, queue)?;
        Ok(self.discard_page(removed, "its queue was purged"))
    }

    pub fn delete(&mut self, caller: &Caller, queue: &Name) -> Result<Sweep<u64>, Refusal> {
        let removed = self.queues().delete(caller, queue)?;
        Ok(self.discard_page(removed, "its queue was deleted"))
    }

    fn discard_page(&mut self, removed: Vec<StoredMessage>, detail: &'static str) -> Sweep<u64> {
        let count = removed.len();
        removed.into_iter().for_each(|stored| self.discard(stored, detail));
        Sweep { found: count as u64, resume: (count == REMOVED_AT_ONCE).then_some(0) }
    }

    /// Settles all of the leases, or none if one is stale.
    pub fn settle(
        &mut self,
        caller: &Caller,
        mut leases: Vec<Lease>,
        settlement: &Settlement,
    ) -> Result<(), Refusal> {
        leases.sort();
        leases.dedup();
        let permits = leases.iter().map(|lease| self.gate().authorise(caller, Settle(lease)));
        let permits = permits.collect::<Result<Vec<_>, _>>()?;
        let mut placed = permits
            .into_iter()
            .map(|permit| Ok((self.broker.queues().check_lease(permit.0)?, permit)))
            .collect::<Result<Vec<_>, Refusal>>()?;
        // Tokens are random, and what is delayed or dead-lettered together must keep its order.
        placed.sort_by_key(|(place, _)| *place);
        placed.iter().try_for_each(|(_, permit)| self.settle_one(permit, settlement))
    }

    pub(super) fn settle_one(
        &mut self,
        permit: &Permit<Settle>,
        settlement: &Settlement,
    ) -> Result<(), Refusal> {
        let by = permit.holder();
        let processed = || Step::Processed(permit.0.queue.clone(), by.clone());
        match settlement.clone() {
            Settlement::Release(how) => self.broker.release(&mut self.round, permit, how)?,
            Settlement::Renew(duration) => self.broker.renew(&self.round, permit, duration)?,
            Settlement::Acknowledge => {
                let stored = self.broker.settle(&mut self.round, permit)?;
                self.calls().await_late_reply(&stored, permit.0);
                self.finish(&permit.0.queue, stored, processed());
            }
            Settlement::Reject(reason) => {
                let stored = self.broker.settle(&mut self.round, permit)?;
                // A consumer's words may quote the message, as a service's may.
                let reason = match (reason.cause, stored.message.header.seal) {
                    (Cause::Rejected, Some(_)) => Reason::new(
                        reason.cause,
                        format_args!("{by} rejected it{QUOTATION}{}", reason.detail),
                    ),
                    _ => reason,
                };
                self.dead_letter(stored, reason.in_queue(), None);
            }
            Settlement::Reply(reply) => {
                self.intake.check_upload(reply.header.chunks())?;
                let step = match reply.header.role {
                    Role::Reply { kind: ReplyKind::Fault, .. } => Step::Lost(
                        Reason::new(Cause::Rejected, format_args!("{by} answered with a fault"))
                            .in_queue(),
                    ),
                    _ => processed(),
                };
                let stored = self.broker.settle(&mut self.round, permit)?;
                self.finish(&permit.0.queue, stored, step);
                self.originate(*reply);
            }
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, queue: &Name, stored: StoredMessage, step: Step) {
        // In the same commit, or a crash between the two would have it pushed under a new number.
        self.outbound.settle(&mut self.round.ledger, queue, stored.message.id, self.round.now);
        let end = if let Step::Processed(..) = &step { End::Processed } else { End::Faulted };
        if end == End::Processed {
            self.broker.note_taken(queue);
        }
        self.round.emit(&stored, step);
        if end == End::Faulted {
            self.round.emit(&stored, Step::Discarded("it was answered with a fault"));
        }
        self.round.end(stored, end);
    }
}
