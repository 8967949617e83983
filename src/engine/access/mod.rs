//! The one gate. It judges every action by the rules in force and by who owns what, and whatever
//! needs a right demands its [`Permit`]. It reads the other subjects only through [`Registry`].

pub mod actions;
mod caller;
mod diversion;
mod rights;

use std::marker::PhantomData;
use std::ops::Deref;

use crate::engine::own_queues::{describe_queue, is_callback_queue, outcome_queue};
use crate::ledger::StoredMessage;
use crate::model::{Address, Header, Name, NodeName, Refusal};

pub use self::caller::{Caller, Proof};
pub use self::rights::{ChannelRight, Right, Rights};

/// A view of what rights depend on: the rules in force, and who owns what.
pub struct Gate<'a> {
    pub me: &'a NodeName,
    pub rights: &'a Rights,
    pub names: Names<'a>,
}

/// The names that are in use on this node.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub queues: &'a dyn Registry,
    /// The queues that are set aside for one requester's replies, each with that one as its owner.
    pub reply_queues: &'a dyn Registry,
    pub exchanges: &'a dyn Registry,
}

/// A subject that gives out names, and knows whose each is.
pub trait Registry {
    fn holding(&self, name: &Name) -> Option<Holding<'_>>;

    fn has(&self, name: &Name) -> bool {
        self.holding(name).is_some()
    }

    fn owner(&self, name: &Name) -> Option<&Name> {
        self.holding(name)?.owner
    }
}

#[derive(Default)]
pub struct Holding<'a> {
    pub owner: Option<&'a Name>,
    pub is_temporary: bool,
    /// The receivers in the policy that it has, or had while its messages came.
    pub receivers: Option<&'a [Address]>,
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

    pub fn into_action(self) -> A {
        self.action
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

    /// Whether an application could lead an exchange's messages there now. A binding takes the
    /// right to `Receive` as well as that to `Declare`.
    pub fn may_route(
        &self,
        declarer: &Address,
        rights: &[Right],
        exchange: &Name,
        to: &Address,
    ) -> bool {
        rights.iter().all(|right| self.check_use(declarer, *right, exchange).is_ok())
            && self.check_may_feed(declarer, to).is_ok()
    }

    pub fn receivers(&self, queue: &Name) -> Option<&[Address]> {
        self.names.queues.holding(queue)?.receivers
    }

    /// The application that has a queue to itself.
    fn sole_user(&self, queue: &Name) -> Option<&Name> {
        let temporary = || self.names.queues.holding(queue).filter(|holding| holding.is_temporary);
        self.names.reply_queues.owner(queue).or_else(|| temporary()?.owner)
    }

    /// The application that alone may read a queue and its dead letters, unless a rule says more.
    pub fn keeper(&self, queue: &Name) -> Option<&Name> {
        let is_shared = || {
            !self.rights.checks_callers()
                || self.rights.policy(&Address::new(queue, self.me)).is_some()
        };
        self.sole_user(queue).or_else(|| self.names.queues.owner(queue).filter(|_| !is_shared()))
    }

    /// Whether the application owns the queue or exchange, or is a receiver in the policy that the
    /// queue had. A name that nothing has holds no messages, and its caller is to be told so.
    fn is_meant_for(&self, application: &Address, queue: &Name) -> bool {
        let Names { queues, exchanges, .. } = self.names;
        !(queues.has(queue) || exchanges.has(queue))
            || self.keeper(queue).or(exchanges.owner(queue)) == Some(&application.name)
            || self.receivers(queue).is_some_and(|receivers| receivers.contains(application))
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
        match self.receivers(queue) {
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
        match (reply_policy, self.names.reply_queues.owner(&to.name)) {
            (Some(policy), Some(tenant)) if policy.requester.name == *tenant => Ok(()),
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
                || !(self.names.exchanges.has(&to.name) || self.names.queues.has(&to.name)))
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
        let is_its_own = || self.names.queues.owner(&to.name) == Some(&caller.name);
        let is_its_receiver =
            || self.rights.policy(to).is_some_and(|policy| policy.receivers.contains(caller));
        if to.node == *self.me && (is_its_own() || is_its_receiver()) {
            return Ok(());
        }
        self.rights.check_send(caller, to).map(drop)
    }
}
