//! The one gate. Every right is decided in this folder, and what needs one demands a [`Permit`].

pub mod actions;
mod caller;
mod diversion;
pub mod letters;
mod rights;

use std::marker::PhantomData;
use std::ops::Deref;

use self::rights::Right;
use crate::engine::call::ReplyQueues;
use crate::engine::exchange::{Catalogue, DeclaredRoute};
use crate::engine::own_queues::{describe_queue, is_callback_queue, outcome_queue};
use crate::engine::queue::Queues;
use crate::ledger::StoredMessage;
use crate::model::{Address, Header, Name, NodeName, QueueKind, Refusal};

pub use self::caller::{Caller, Proof};
pub use self::rights::{ChannelRight, Rights};

/// A view of what rights depend on: the rules in force, and who owns what.
pub struct Gate<'a> {
    pub me: &'a NodeName,
    pub rights: &'a Rights,
    pub queues: &'a Queues,
    pub reply_queues: &'a ReplyQueues,
    pub exchanges: &'a Catalogue,
}

/// Something that a caller may or may not do.
pub trait Action {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal>;
}

/// Proof that the gate has allowed an action. It is not `Send`, so it cannot outlive the writer's
/// command that asked for it, nor therefore the rules that gave it.
pub struct Permit<'a, A> {
    caller: &'a Caller,
    action: A,
    stays_in_the_writer: PhantomData<*const ()>,
}

impl<A> Permit<'_, A> {
    pub fn holder(&self) -> &Address {
        &self.caller.address
    }
}

impl<A> Deref for Permit<'_, A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.action
    }
}

impl Gate<'_> {
    pub fn authorise<'a, A: Action>(
        &self,
        caller: &'a Caller,
        action: A,
    ) -> Result<Permit<'a, A>, Refusal> {
        if !caller.is_above_the_rules() {
            self.rights.verify(caller)?;
            action.judge(self, caller)?;
        }
        Ok(Permit { caller, action, stays_in_the_writer: PhantomData })
    }

    pub fn authorise_all<'a, 'h>(
        &self,
        caller: &'a Caller,
        headers: impl IntoIterator<Item = &'h Header>,
    ) -> Result<Permit<'a, actions::Accept>, Refusal> {
        headers
            .into_iter()
            .try_for_each(|header| self.authorise(caller, actions::Put(header)).map(drop))?;
        Ok(Permit { caller, action: actions::Accept, stays_in_the_writer: PhantomData })
    }

    pub fn allows(&self, caller: &Caller, action: impl Action) -> bool {
        self.authorise(caller, action).is_ok()
    }

    /// Whether one of its declarers could declare it now.
    pub fn upholds(&self, DeclaredRoute { exchange, to, binding, by }: &DeclaredRoute) -> bool {
        by.iter().map(|declarer| declarer.seen_from(self.me)).any(|declarer| {
            let has = |right| self.check_use(&declarer, right, exchange).is_ok();
            has(Right::Declare)
                && (binding.is_none() || has(Right::Receive))
                && self.check_may_feed(&declarer, to).is_ok()
        })
    }

    /// The application that has a queue to itself.
    fn sole_user(&self, queue: &Name) -> Option<&Name> {
        let is_temporary =
            || self.queues.status(queue).is_ok_and(|status| status.kind == QueueKind::Temporary);
        let tenant = self.reply_queues.get(queue).map(|tenancy| &tenancy.requester);
        tenant.or_else(|| self.queues.owner(queue).filter(|_| is_temporary()))
    }

    /// The application that alone may read a queue and its dead letters, unless a rule says more.
    fn keeper(&self, queue: &Name) -> Option<&Name> {
        let is_shared = || {
            !self.rights.checks_callers()
                || self.rights.policy(&Address::new(queue, self.me)).is_some()
        };
        self.sole_user(queue).or_else(|| self.queues.owner(queue).filter(|_| !is_shared()))
    }

    /// Whether the application owns the queue or exchange, or is a receiver in the policy that the
    /// queue had. A name that nothing has holds no messages, and its caller is to be told so.
    fn is_meant_for(&self, application: &Address, queue: &Name) -> bool {
        !(self.queues.has(queue) || self.exchanges.router.has(queue))
            || self.keeper(queue) == Some(&application.name)
            || self
                .exchanges
                .owner(queue)
                .is_some_and(|owner| owner.seen_from(self.me) == *application)
            || self.queues.receivers(queue).is_some_and(|receivers| receivers.contains(application))
    }

    fn check_use(&self, caller: &Address, right: Right, queue: &Name) -> Result<(), Refusal> {
        // It owns nothing here.
        if caller.node != *self.me {
            return self.rights.check_at(caller, right, &Address::new(queue, self.me));
        }
        let forbidden =
            |whose| Err(Refusal::Forbidden(format!("the queue `{queue}` belongs to {whose}")));
        match self.sole_user(queue) {
            Some(user) if *user != caller.name => forbidden("another application"),
            Some(_) if right == Right::Receive || !queue.is_reserved() => Ok(()),
            _ if queue.is_reserved() => forbidden("the node itself"),
            _ if self.is_channel(&Address::new(queue, self.me)) => {
                Err(Refusal::Conflict(format!("`{queue}` is a channel")))
            }
            _ if right == Right::Receive && self.is_meant_for(caller, queue) => {
                self.rights.check_entitled(caller, queue)
            }
            _ if right == Right::Receive
                && self.keeper(queue).is_some()
                && !self.rights.has_receive_rule(caller) =>
            {
                forbidden("another application")
            }
            _ => self.rights.check(caller, right, queue),
        }?;
        match self.queues.receivers(queue) {
            Some(receivers) if right == Right::Receive && !receivers.contains(caller) => {
                Err(Refusal::Forbidden(format!(
                    "until it is empty, the queue `{queue}` is for the receivers in the policy that it had"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether a message may enter the queue that it is addressed to.
    pub fn check_entry(
        &self,
        StoredMessage { message, reply_policy, .. }: &StoredMessage,
    ) -> Result<(), Refusal> {
        let Header { to, sender, .. } = &*message.header;
        match (reply_policy, self.reply_queues.get(&to.name)) {
            (Some(policy), Some(tenancy)) if policy.requester.name == tenancy.requester => Ok(()),
            (_, Some(_)) => {
                Err(Refusal::Forbidden(format!("{to} takes only the replies to its requester")))
            }
            (None, None) if to.name == describe_queue() && sender.name.is_reserved() => Ok(()),
            (None, None)
                if to.name == outcome_queue()
                    && sender.node == *self.me
                    && message.header.trail.is_none() =>
            {
                Ok(())
            }
            (Some(_), None) if is_callback_queue(&to.name) => Ok(()),
            (_, None) if to.name.is_reserved() => {
                Err(Refusal::Forbidden(format!("{to} belongs to the node itself")))
            }
            (Some(_), None) => Ok(()),
            (None, None) => self.rights.check_message(&message.header),
        }
    }

    /// A queue or an exchange of the same name comes first.
    pub fn is_channel(&self, to: &Address) -> bool {
        self.rights.topology.channel(to).is_some()
            && (to.node != *self.me
                || !(self.exchanges.router.has(&to.name) || self.queues.has(&to.name)))
    }

    /// It could send there itself, or the queue is its own to read.
    fn check_may_feed(&self, caller: &Address, to: &Address) -> Result<(), Refusal> {
        if to.name.is_reserved() {
            return Err(Refusal::Forbidden(format!("{to} belongs to the node itself")));
        }
        if caller.node != *self.me {
            // Its own node has judged which of the queues there it may feed.
            let elsewhere = || {
                Refusal::Forbidden(format!(
                    "from afar, {caller} can bind only what is on `{}`",
                    caller.node
                ))
            };
            return (to.node == caller.node).then_some(()).ok_or_else(elsewhere);
        }
        let is_its_own = || self.queues.owner(&to.name) == Some(&caller.name);
        let is_its_receiver =
            || self.rights.policy(to).is_some_and(|policy| policy.receivers.contains(caller));
        if to.node == *self.me && (is_its_own() || is_its_receiver()) {
            return Ok(());
        }
        self.rights.check_send(caller, to).map(drop)
    }
}
