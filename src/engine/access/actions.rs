//! All that an application can ask for, and what each needs.

use super::rights::Right;
use super::{Action, Caller, Gate};
use crate::model::{Address, Header, Lease, Name, Refusal, ReplyPolicy, Role};

/// What concerns only the caller, such as its own messages. Its credentials are enough.
pub struct OwnAffairs;

/// Sending a message, or a part of one.
pub struct Put<'a>(pub &'a Header);

/// What `Put` has allowed for each of a caller's messages.
pub struct Accept;

/// Having the node send outcomes there, in the caller's name.
pub struct SendOutcomes<'a>(pub &'a Address);

/// Having a request's reply put into a queue.
pub struct TakeReplies<'a> {
    pub queue: &'a Name,
    /// The requester is to have the queue to itself.
    pub is_exclusive: bool,
}

/// Being handed the reply to a call, which needs the right to have made that call now.
pub struct CollectReply<'a>(pub &'a ReplyPolicy);

/// Taking from a queue, peeking at it, or listing an exchange's bindings.
pub struct Receive<'a>(pub &'a Name);

pub struct Settle<'a>(pub &'a Lease);

/// Declaring a queue or an exchange.
pub struct Declare<'a>(pub &'a Name);

/// Anyone may have a temporary queue whose name the node picks: it can harm nobody else.
pub struct DeclareTemporary;

/// Deleting or purging a queue or an exchange.
pub struct Delete<'a>(pub &'a Name);

/// Leading an exchange's messages somewhere, by a binding or as its alternate.
pub struct Feed<'a>(pub &'a Address);

/// Whoever binds can read what passes, so it needs that right too.
pub struct Bind<'a>(pub &'a Name);

pub struct DefineCondition<'a>(pub &'a Name);

pub struct DeleteCondition<'a>(pub &'a Name);

/// Taking one message out of a queue or a stream, or sending another in its place.
pub struct Repair;

impl Action for Repair {
    fn judge(&self, _: &Gate, _: &Caller) -> Result<(), Refusal> {
        Err(Refusal::Forbidden("only an operator repairs messages".into()))
    }
}

impl Action for OwnAffairs {
    fn judge(&self, _: &Gate, _: &Caller) -> Result<(), Refusal> {
        Ok(())
    }
}

impl Action for Put<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        let Header { sender, to, role, seal, .. } = self.0;
        assert_eq!(*sender, caller.address, "a message is put in another's name");
        // The right to answer is that to settle the request.
        if matches!(role, Role::Reply { .. }) {
            return Ok(());
        }
        if to.node == *gate.me && gate.names.reply_queues.has(&to.name) {
            return Err(Refusal::Forbidden(format!(
                "{to} takes only the replies to its requester"
            )));
        }
        match gate.rights.check_put(caller, to)? {
            Some(policy) if !seal.is_some_and(|seal| seal.meets(policy.seal)) => {
                Err(Refusal::Unavailable(format!(
                    "the policy of {to} changed while the message came in"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Action for SendOutcomes<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        if self.0.name.is_reserved() {
            return Err(Refusal::Forbidden(format!("{} belongs to the node itself", self.0)));
        }
        let allowed = gate.rights.check_send(&caller.address, self.0);
        allowed.map(drop).map_err(|refusal| refusal.within("the outcome's address"))
    }
}

impl Action for TakeReplies<'_> {
    fn judge(
        &self,
        gate: &Gate,
        Caller { address: requester, .. }: &Caller,
    ) -> Result<(), Refusal> {
        let queue = self.queue;
        let tenant = gate.names.reply_queues.owner(queue);
        match tenant.or(gate.names.queues.owner(queue)) {
            Some(owner) if *owner == requester.name => {
                gate.check_use(requester, Right::Receive, queue)
            }
            // It is made for this requester's replies alone, and goes with them, so it can harm nobody.
            None if !gate.names.queues.has(queue)
                && !gate.is_channel(&Address::new(queue, gate.me)) =>
            {
                Ok(())
            }
            None if !self.is_exclusive && !queue.is_reserved() => {
                gate.rights.check_send(requester, &Address::new(queue, gate.me)).map(drop)
            }
            _ => Err(Refusal::Forbidden(format!(
                "the reply queue `{queue}` does not belong to {requester}"
            ))),
        }
    }
}

impl Action for CollectReply<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        self.0.asked.iter().try_for_each(|asked| gate.rights.check_put(caller, asked).map(drop))
    }
}

impl Action for Receive<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        gate.check_use(&caller.address, Right::Receive, self.0)
    }
}

impl Action for Settle<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        Receive(&self.0.queue).judge(gate, caller)
    }
}

impl Action for Declare<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        gate.check_use(&caller.address, Right::Declare, self.0)
    }
}

impl Action for DeclareTemporary {
    fn judge(&self, _: &Gate, _: &Caller) -> Result<(), Refusal> {
        Ok(())
    }
}

impl Action for Delete<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        gate.check_use(&caller.address, Right::Delete, self.0)
    }
}

impl Action for Feed<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        gate.check_may_feed(&caller.address, self.0)
    }
}

impl Action for Bind<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        Declare(self.0).judge(gate, caller)?;
        Receive(self.0).judge(gate, caller)
    }
}

impl Action for DefineCondition<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        gate.rights.check(&caller.address, Right::Declare, self.0)
    }
}

impl Action for DeleteCondition<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        gate.rights.check(&caller.address, Right::Delete, self.0)
    }
}
