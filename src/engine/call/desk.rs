//! What requesters and responders may ask, and which replies are still wanted.

use std::time::Duration;

use super::{CallResult, Calls, OpenCall, Unanswered};
use crate::engine::access::actions::{CollectReply, OwnAffairs, Receive, Settle};
use crate::engine::access::{Caller, Gate, Names, Registry};
use crate::engine::own_queues::is_call_queue;
use crate::engine::queue::Broker;
use crate::engine::round::Round;
use crate::engine::transfer::{Outbox, check_sender};
use crate::ledger::StoredMessage;
use crate::model::{
    Draft, Invalid, Lease, Message, MessageId, Name, NodeName, Refusal, ReplyPolicy, Role,
};

/// How many open calls an operator is shown.
const SHOWN: usize = 100;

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

pub struct CallDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) calls: &'a mut Calls,
    pub(in crate::engine) broker: &'a Broker,
    pub(in crate::engine) exchanges: &'a dyn Registry,
    pub(in crate::engine) outbox: &'a Outbox,
}

impl CallDesk<'_> {
    fn gate(&self) -> Gate<'_> {
        self.round.gate(Names {
            queues: self.broker.queues(),
            reply_queues: &self.calls.reply_queues,
            exchanges: self.exchanges,
        })
    }

    /// `None` while it has not ended.
    pub fn call_result(
        &mut self,
        caller: &Caller,
        id: MessageId,
    ) -> Result<Option<CallResult>, Refusal> {
        check_sender(&self.gate(), self.outbox, caller, id)?;
        let result = self.calls.call_result(self.round, id);
        if let Some(CallResult::Replied(reply)) = &result
            && let Some(policy) = &reply.reply_policy
        {
            self.gate().authorise(caller, CollectReply(policy))?;
        }
        Ok(result)
    }

    pub fn asked(&mut self, caller: &Caller, answering: &Answering) -> Result<Asked, Refusal> {
        let (Unanswered { request, born, policy, .. }, _) = self.find_request(caller, answering)?;
        Ok(Asked { request, age: self.round.now.since(born), policy })
    }

    /// With its lease, if that still holds.
    pub(in crate::engine) fn find_request(
        &mut self,
        caller: &Caller,
        answering: &Answering,
    ) -> Result<(Unanswered, Option<Lease>), Refusal> {
        let found = match answering {
            Answering::Lease(lease) => {
                let permit = self.gate().authorise(caller, Settle(lease))?;
                if let Ok(stored) = self.broker.leased(self.round, &permit) {
                    return Ok((self.unanswered(&stored, lease), Some(lease.clone())));
                }
                self.calls
                    .unanswered
                    .by_lease(&mut self.round.ledger, lease)
                    .ok_or(Refusal::StaleLease)?
            }
            &Answering::Acknowledged(id) => {
                self.gate().authorise(caller, OwnAffairs)?;
                let copies = self.calls.unanswered.copies(&mut self.round.ledger, id);
                let gate = self.gate();
                let check = |copy: &Unanswered| {
                    gate.authorise(caller, Receive(&copy.request.header.to.name)).map(drop)
                };
                let copy = copies
                    .iter()
                    .find(|copy| check(copy).is_ok())
                    .or(copies.first())
                    .ok_or_else(|| not_awaited(id))?;
                check(copy).map(|()| copy.clone())?
            }
        };
        Ok((found, None))
    }

    fn unanswered(&self, stored: &StoredMessage, lease: &Lease) -> Unanswered {
        let policy = self.round.rights.reply_policy(&stored.message.header);
        Unanswered::new(stored.without_body(), stored.born, policy, lease)
    }

    /// For a message that is being acknowledged.
    pub(in crate::engine) fn await_late_reply(&mut self, stored: &StoredMessage, lease: &Lease) {
        if matches!(stored.message.header.role, Role::Request { .. }) && !lease.queue.is_reserved()
        {
            let unanswered = self.unanswered(stored, lease);
            self.calls.unanswered.add(&mut self.round.ledger, unanswered);
        }
    }

    pub(in crate::engine) fn hear_abandoned(&mut self, id: MessageId, by: NodeName) {
        let until = self.round.now + self.round.topology().limits.ttl;
        self.calls.unanswered.note_abandoned(&mut self.round.ledger, id, by, until);
    }

    /// Whether a reply's requester may still want it, as far as this node knows.
    pub(in crate::engine) fn is_awaited(
        &mut self,
        request: &Message<()>,
        reply: &Draft,
    ) -> Result<bool, Refusal> {
        let Role::Reply { relates_to, .. } = reply.header.role else {
            return Err(Invalid::new("it is no reply").into());
        };
        Ok(if reply.header.to.node == self.round.me {
            self.calls.policy(self.round, relates_to).is_some()
        } else {
            !self.calls.unanswered.is_abandoned(&mut self.round.ledger, request)
        })
    }

    /// Gives the acknowledged requests whose lifetime has ended, and whose reply queues would else
    /// be tied up in silence. A caller on a connection has had its timeout.
    pub(in crate::engine) fn take_never_answered(&mut self) -> Vec<Message<()>> {
        let ended = self.calls.unanswered.tick(&mut self.round.ledger, self.round.now);
        let has_a_reply_queue = |request: &Message<()>| matches!(&request.header.role, Role::Request { reply_to, .. } if !is_call_queue(&reply_to.name));
        ended.into_iter().map(|unanswered| unanswered.request).filter(has_a_reply_queue).collect()
    }

    pub(in crate::engine) fn check_tenant(
        &self,
        caller: &Caller,
        queue: &Name,
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        let caller = permit.holder();
        if self.calls.reply_queues.owner(queue) != Some(&caller.name) {
            return Err(Refusal::NotFound(format!("{caller} has no open reply queue `{queue}`")));
        }
        Ok(())
    }

    pub fn hand_over_reply(&mut self, id: MessageId) {
        self.calls.hand_over_reply(self.round, id);
    }

    pub fn note_collected(&mut self, id: MessageId) {
        self.calls.note_collected(self.round, id);
    }

    pub fn forget(&mut self, id: MessageId) {
        self.calls.forget(self.round, id);
    }

    pub fn soonest(&mut self) -> Vec<OpenCall> {
        self.calls.soonest(self.round, SHOWN)
    }
}

fn not_awaited(id: MessageId) -> Refusal {
    Refusal::NotFound(format!(
        "no acknowledged request {id} awaits a reply here: it is still leased, has its reply, or is past its lifetime"
    ))
}
