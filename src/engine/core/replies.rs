//! Takes consumers' replies, at once or long after the acknowledgement, and ends reply queues.

use std::time::Duration;

use super::Core;
use super::consume::Settlement;
use crate::engine::access::Caller;
use crate::engine::access::actions::{OwnAffairs, Receive, Settle};
use crate::engine::call::Unanswered;
use crate::engine::own_queues::is_call_queue;
use crate::envelope::fault::Problem;
use crate::ledger::StoredMessage;
use crate::model::{
    Draft, Invalid, Lease, Message, MessageId, Name, News, NodeName, Priority, Refusal,
    ReplyPolicy, Role,
};

/// How a consumer names the request that it answers.
#[derive(Clone)]
pub enum Answering {
    /// It holds it still, or has acknowledged it.
    Lease(Lease),
    Acknowledged(MessageId),
}

/// What a reply is made from.
pub struct Asked {
    pub request: Message<()>,
    pub age: Duration,
    pub policy: ReplyPolicy,
}

impl Core {
    pub fn asked(&mut self, caller: &Caller, answering: &Answering) -> Result<Asked, Refusal> {
        let (Unanswered { request, born, policy, .. }, _) = self.find_request(caller, answering)?;
        Ok(Asked { request, age: self.round.now.since(born), policy })
    }

    /// With its lease, if that still holds.
    fn find_request(
        &mut self,
        caller: &Caller,
        answering: &Answering,
    ) -> Result<(Unanswered, Option<Lease>), Refusal> {
        let found = match answering {
            Answering::Lease(lease) => {
                let permit = self.gate().authorise(caller, Settle(lease))?;
                if let Ok(stored) = self.broker.leased(&mut self.round, &permit) {
                    return Ok((self.unanswered(&stored, lease), Some(lease.clone())));
                }
                self.calls
                    .unanswered
                    .by_lease(&mut self.round.ledger, lease)
                    .ok_or(Refusal::StaleLease)?
            }
            &Answering::Acknowledged(id) => {
                self.gate().authorise(caller, OwnAffairs)?;
                let (copies, gate) =
                    (self.calls.unanswered.copies(&mut self.round.ledger, id), self.gate());
                let check = |copy: &Unanswered| {
                    gate.authorise(caller, Receive(&copy.request.header.to.name)).map(drop)
                };
                let copy = copies.iter().find(|copy| check(copy).is_ok()).or(copies.first()).ok_or_else(|| {
Refusal::NotFound(format!("no acknowledged request {id} awaits a reply here: it is still leased, has its reply, or is past its lifetime"))
})?;
                check(copy).map(|()| copy.clone())?
            }
        };
        Ok((found, None))
    }

    fn unanswered(&self, stored: &StoredMessage, lease: &Lease) -> Unanswered {
        let policy = self.round.rights.reply_policy(&stored.message.header);
        Unanswered::new(stored.message.clone().with_body(()), stored.born, policy, lease)
    }

    /// For a message that is being acknowledged.
    pub(super) fn await_late_reply(&mut self, stored: &StoredMessage, lease: &Lease) {
        if matches!(stored.message.header.role, Role::Request { .. }) && !lease.queue.is_reserved()
        {
            let unanswered = self.unanswered(stored, lease);
            self.calls.unanswered.add(&mut self.round.ledger, unanswered);
        }
    }

    pub fn reply(
        &mut self,
        caller: &Caller,
        answering: &Answering,
        reply: Draft,
    ) -> Result<(), Refusal> {
        let chunks = reply.header.chunks();
        let sent = self.send_reply(caller, answering, reply);
        if sent.is_err() && chunks.parts > 0 {
            self.abandon(chunks);
        }
        sent
    }

    fn send_reply(
        &mut self,
        caller: &Caller,
        answering: &Answering,
        reply: Draft,
    ) -> Result<(), Refusal> {
        let (unanswered, lease) = self.find_request(caller, answering)?;
        let Message { id, header, .. } = &unanswered.request;
        // Of an exchange's copies only the first reply is used, and its other responders have done no wrong.
        let may_be_late = header.trail.is_some() && lease.is_some();
        if !may_be_late && !self.is_awaited(&unanswered.request, &reply)? {
            // Or else it would come back to be run again, for ever.
            lease
                .into_iter()
                .try_for_each(|lease| self.settle(caller, vec![lease], &Settlement::Acknowledge))?;
            self.calls.unanswered.remove(&mut self.round.ledger, &unanswered);
            return Err(Refusal::Conflict(format!(
                "the request {id} is settled, but its reply is refused: its requester no longer awaits it"
            )));
        }
        if let Some(lease) = lease {
            return self.settle(caller, vec![lease], &Settlement::Reply(reply.into()));
        }
        self.intake.check_upload(reply.header.chunks())?;
        self.check_disk()?;
        self.calls.unanswered.remove(&mut self.round.ledger, &unanswered);
        self.originate(reply);
        Ok(())
    }

    /// It fails if there is no room for the reply.
    fn is_awaited(&mut self, request: &Message<()>, reply: &Draft) -> Result<bool, Refusal> {
        let (to, Role::Reply { relates_to, .. }) = (&reply.header.to, &reply.header.role) else {
            return Err(Invalid::new("it is no reply").into());
        };
        let is_open = match to.node == self.round.me {
            true => self.calls.policy(&mut self.round, *relates_to).is_some(),
            false => !self.calls.unanswered.is_abandoned(&mut self.round.ledger, request),
        };
        match self.check_room(to, 1, reply.stored_bytes()) {
            Err(full @ Refusal::Full(_)) if is_open => Err(full),
            room => Ok(is_open && (room.is_ok() || is_call_queue(&to.name))),
        }
    }

    /// A reply queue would else be tied up in silence. A caller on a connection has had its timeout.
    pub(super) fn end_unanswered_requests(&mut self) {
        for Unanswered { request: Message { id, header, .. }, .. } in
            self.calls.unanswered.tick(&mut self.round.ledger, self.round.now)
        {
            if matches!(&header.role, Role::Request { reply_to, .. } if !is_call_queue(&reply_to.name))
            {
                self.notify(
                    &header.sender.node,
                    header.priority,
                    header.mends().unwrap_or(id),
                    News::Unanswered,
                );
            }
        }
    }

    pub(super) fn hear_unanswered(&mut self, id: MessageId, at: &NodeName) {
        let fault = self.calls.fail(&mut self.round, id, &Problem::unanswered(id, at));
        fault.into_iter().for_each(|fault| self.enqueue(fault));
    }

    pub(super) fn hear_abandoned(&mut self, id: MessageId, by: NodeName) {
        let until = self.round.now + self.round.topology().limits.ttl;
        self.calls.unanswered.note_abandoned(&mut self.round.ledger, id, by, until);
    }

    pub fn close_reply_queue(&mut self, caller: &Caller, queue: &Name) -> Result<(), Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        let caller = &caller.address;
        if self
            .calls
            .reply_queues()
            .get(queue)
            .is_none_or(|tenancy| tenancy.requester != caller.name)
        {
            return Err(Refusal::NotFound(format!("{caller} has no open reply queue `{queue}`")));
        }
        for unread in self.end_tenancy(queue) {
            self.discard(unread, "its reply queue was closed");
        }
        Ok(())
    }

    /// Gives the replies that were never settled.
    pub(super) fn end_tenancy(&mut self, queue: &Name) -> Vec<StoredMessage> {
        let Some((source, open)) = self.calls.end_tenancy(&mut self.round, queue) else {
            return Vec::new();
        };
        for (id, asked) in open {
            if asked.node != self.round.me {
                self.notify(&asked.node, Priority::HIGHEST, id, News::Abandoned);
            }
        }
        self.broker.clear_reply_queue(&mut self.round, queue, source)
    }
}
