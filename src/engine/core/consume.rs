//! Hands messages and replies to applications, and takes their word on each.

use std::time::Duration;

use bytes::Bytes;

use super::Core;
use crate::engine::access::actions::{CollectReply, OwnAffairs, Receive, Settle};
use crate::engine::access::{Caller, Permit};
use crate::engine::call::{CallResult, State};
use crate::engine::delivery::Delivery;
use crate::engine::event::Step;
use crate::engine::queue::{Attempt, Pushed, ReceiveLimits, Return};
use crate::ledger::StoredMessage;
use crate::model::{
    Cause, Chunks, Draft, Lease, MessageId, Name, QUOTATION, Reason, Refusal, ReplyKind, Role,
};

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
    /// `wait` is how long the caller will go on waiting if there is nothing.
    pub fn take(
        &mut self,
        caller: &Caller,
        queue: &Name,
        limits: ReceiveLimits,
        wait: Duration,
    ) -> Result<Vec<(Lease, Delivery)>, Refusal> {
        let permit = self.gate().authorise(caller, Receive(queue))?;
        self.broker.take(&mut self.round, &permit, limits, wait)
    }

    pub fn peek(
        &mut self,
        caller: &Caller,
        queue: &Name,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        let permit = self.gate().authorise(caller, Receive(queue))?;
        self.broker.peek(&mut self.round, &permit, limits)
    }

    /// Like `peek`, with the messages that are held too.
    pub fn front(
        &mut self,
        caller: &Caller,
        queue: &Name,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        let permit = self.gate().authorise(caller, Receive(queue))?;
        self.broker.front(&mut self.round, &permit, limits)
    }

    /// More of a large body whose start the caller was given.
    pub fn parts(
        &mut self,
        caller: &Caller,
        chunks: Chunks,
        first: u32,
        count: u32,
    ) -> Result<Vec<Bytes>, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        Ok(self.round.ledger.parts(chunks, first..first + count)?)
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

    fn settle_one(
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
                self.await_late_reply(&stored, permit.0);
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

    fn finish(&mut self, queue: &Name, stored: StoredMessage, step: Step) {
        // In the same commit, or a crash between the two would have it pushed under a new number.
        self.outbound.settle(&mut self.round.ledger, queue, stored.message.id, self.round.now);
        if let Step::Processed(..) = &step {
            self.broker.note_taken(queue);
        }
        self.round.emit(&stored, step);
        self.round.ledger.release_body(stored.body());
    }

    pub fn end_pushes(&mut self, queue: &Name) {
        self.broker.end_pushes(queue);
    }

    /// Takes a worker's word on one push.
    pub fn report(
        &mut self,
        caller: &Caller,
        lease: &Lease,
        attempt: Attempt,
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, Settle(lease))?;
        match self.broker.report(&mut self.round, &permit, attempt)? {
            Some(Pushed::Delivered(stored)) => self.finish(
                &lease.queue,
                stored,
                Step::Processed(lease.queue.clone(), caller.address.clone()),
            ),
            Some(Pushed::Dead(stored, reason, answer)) => self.dead_letter(stored, reason, answer),
            None => {}
        }
        Ok(())
    }

    pub fn holds_its_worker(&self, lease: &Lease) -> bool {
        self.broker.holds_its_worker(lease)
    }

    pub fn is_paused(&self, queue: &Name) -> bool {
        self.broker.queues().is_paused(queue)
    }

    pub fn state(&mut self, caller: &Caller, id: MessageId) -> Result<State, Refusal> {
        self.check_sender(caller, id)?;
        Ok(self.calls.state(&mut self.round, self.transport.outbox(), id))
    }

    /// `None` while it has not ended.
    pub fn call_result(
        &mut self,
        caller: &Caller,
        id: MessageId,
    ) -> Result<Option<CallResult>, Refusal> {
        self.check_sender(caller, id)?;
        let result = self.calls.call_result(&mut self.round, id);
        if let Some(CallResult::Replied(reply)) = &result
            && let Some(policy) = &reply.reply_policy
        {
            self.gate().authorise(caller, CollectReply(policy))?;
        }
        Ok(result)
    }

    pub(super) fn check_sender(&self, caller: &Caller, id: MessageId) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        let unknown = || {
            Refusal::NotFound(format!(
                "this node knows of no message {id} from {}",
                permit.holder()
            ))
        };
        self.transport.outbox().issued(id, permit.holder()).then_some(()).ok_or_else(unknown)
    }

    pub fn hand_over_reply(&mut self, id: MessageId) {
        self.calls.hand_over_reply(&mut self.round, id);
    }

    pub fn forget_call(&mut self, id: MessageId) {
        self.calls.forget(&mut self.round, id);
    }
}
