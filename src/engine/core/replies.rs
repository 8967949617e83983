//! Takes consumers' replies, at once or long after the acknowledgement, and ends reply queues.

use super::Core;
use super::consume::Settlement;
use crate::engine::access::Caller;
use crate::engine::call::Answering;
use crate::engine::own_queues::is_call_queue;
use crate::engine::room::Claim;
use crate::envelope::fault::Problem;
use crate::ledger::StoredMessage;
use crate::model::{Draft, Message, MessageId, Name, News, NodeName, Priority, Refusal};

impl Core {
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
        let (unanswered, lease) = self.calls().find_request(caller, answering)?;
        let Message { id, header, .. } = &unanswered.request;
        // Of an exchange's copies only the first reply is used, and its other responders have done no wrong.
        let may_be_late = header.trail.is_some() && lease.is_some();
        if !may_be_late && !self.has_a_taker(&unanswered.request, &reply)? {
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
        self.round.check_room(Claim::Settling, 0)?;
        self.calls.unanswered.remove(&mut self.round.ledger, &unanswered);
        self.originate(reply);
        Ok(())
    }

    /// It fails if the reply is awaited, and there is no room for it.
    fn has_a_taker(&mut self, request: &Message<()>, reply: &Draft) -> Result<bool, Refusal> {
        let is_awaited = self.calls().is_awaited(request, reply)?;
        let to = &reply.header.to;
        if to.node != self.round.me {
            // No quota for its requester's node stops it, since the request waits for it.
            return Ok(is_awaited && self.round.topology().node(&to.node).is_ok());
        }
        match self.space().check(to, 1, reply.stored_bytes()) {
            Err(full @ Refusal::Full(_)) if is_awaited => Err(full),
            room => Ok(is_awaited && (room.is_ok() || is_call_queue(&to.name))),
        }
    }

    pub(super) fn end_unanswered_requests(&mut self) {
        for Message { id, header, .. } in self.calls().take_never_answered() {
            let about = header.mends().unwrap_or(id);
            self.notify(&header.sender.node, header.priority, about, News::Unanswered);
        }
    }

    pub fn close_reply_queue(&mut self, caller: &Caller, queue: &Name) -> Result<(), Refusal> {
        self.calls().check_tenant(caller, queue)?;
        for unread in self.end_tenancy(queue) {
            self.discard(unread, "its reply queue was closed");
        }
        Ok(())
    }

    pub(super) fn hear_unanswered(&mut self, id: MessageId, at: &NodeName) {
        let fault = self.calls.fail(&mut self.round, id, &Problem::unanswered(id, at));
        fault.into_iter().for_each(|fault| self.enqueue(fault));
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
