//! Who may do what, by the topology's rules and policies. Both edges ask the same questions here.

use std::sync::Arc;
use std::time::Duration;

use super::caller::{Caller, Proof};
use crate::model::{
    Address, Header, Name, NodeName, Policy, Principal, Refusal, ReplyPolicy, Responders, Role,
    Seal, keywords,
};
use crate::security::{Keyring, VerifyError};
use crate::topology::{AppSettings, Topology};

keywords! {
    /// What an application may do with a queue or an exchange.
    pub enum Right {
        Receive = "receive",
        Declare = "declare",
        Delete = "delete",
    }
}

keywords! {
    pub enum ChannelRight {
        Publish = "publish",
        Subscribe = "subscribe",
    }
}

#[derive(Clone)]
pub struct Rights {
    pub topology: Arc<Topology>,
    pub keys: Option<Arc<Keyring>>,
}

impl Rights {
    /// Without keys, a node takes callers at their word.
    pub(in crate::engine) fn checks_callers(&self) -> bool {
        self.keys.is_some()
    }

    /// Whether what a caller showed would still do.
    pub fn verify(&self, Caller { address, proof }: &Caller) -> Result<(), Refusal> {
        // The node must still settle what it has pushed. It opens nothing more for such an application.
        if !matches!(proof, Proof::Node) {
            self.check_unrevoked(address)?;
        }
        let holds = match (proof, &self.keys) {
            (Proof::Endpoint(name), _) => {
                let endpoint = self.topology.node(&address.node)?.endpoints.get(name);
                endpoint.is_some_and(|endpoint| endpoint.identity.as_ref() == Some(&address.name))
            }
            (Proof::Site { .. } | Proof::FarNode | Proof::Node | Proof::Operator, _)
            | (_, None) => true,
            (Proof::Word, Some(_)) => false,
            (Proof::PasswordDigest(digest), Some(keys)) => {
                keys.accepts_password(&address.name, digest)
            }
            (Proof::Certificate(der), Some(keys)) => {
                let principal = Principal::Application(address.clone());
                self.rules(address).is_some()
                    && keys.vouch_for(&principal, der, Duration::ZERO).is_ok()
            }
        };
        let withdrawn = || {
            Refusal::Unauthenticated(format!("the credentials of {address} have been withdrawn"))
        };
        holds.then_some(()).ok_or_else(withdrawn)
    }

    /// Whether a node may ask how others are, and what they have archived.
    pub fn check_watcher(&self, node: &NodeName) -> Result<(), Refusal> {
        if self.checks_callers() && !self.topology.fleet.watchers.contains(node) {
            return Err(Refusal::Forbidden(format!(
                "`{node}` may not ask; add it to `watchers` under [fleet] in each node's topology"
            )));
        }
        Ok(())
    }

    pub fn check_unrevoked(&self, application: &Address) -> Result<(), Refusal> {
        self.keys.as_ref().map_or(Ok(()), |keys| keys.check_unrevoked(application))
    }

    pub fn roles_of<'a>(&'a self, caller: &'a Caller) -> &'a [Name] {
        match &caller.proof {
            Proof::Site { roles } => roles,
            _ => self.roles(&caller.address),
        }
    }

    /// Gives the policy that the message must then meet.
    pub fn check_put(&self, caller: &Caller, to: &Address) -> Result<Option<Policy>, Refusal> {
        self.check_send_rule(&caller.address, to)?;
        self.check_listed(&caller.address, self.roles_at(caller, &to.node), to)
    }

    pub fn check_channel_use(
        &self,
        caller: &Caller,
        right: ChannelRight,
        channel: &Address,
    ) -> Result<(), Refusal> {
        self.verify(caller)?;
        self.check_channel(&caller.address, self.roles_at(caller, &channel.node), right, channel)
    }

    /// A recording of a protected queue reads its messages without taking them.
    pub fn check_recording(&self, caller: &Caller, queue: &Name) -> Result<(), Refusal> {
        self.verify(caller)?;
        self.check(&caller.address, Right::Receive, queue)
    }

    /// Checks a stored message against its policy once more. Gives those whose keys may open it
    /// for this receiver.
    pub fn check_reading(
        &self,
        header: &Header,
        reply_policy: Option<&ReplyPolicy>,
        receiver: &Address,
    ) -> Result<Vec<Address>, Refusal> {
        let mut readers = vec![receiver.clone()];
        let listed = match (reply_policy, self.policy(&header.to)) {
            (Some(policy), _) => {
                Self::check_reply(policy, header)?;
                policy.seal().map(|_| vec![policy.requester.clone()])
            }
            (None, Some(policy)) => {
                self.check_message(header)?;
                // A receiver that was listed since must not find the whole backlog unreadable.
                readers.extend(policy.receivers);
                None
            }
            // Only by a binding that was declared before its exchange had a policy.
            (None, None) => self.policy(header.addressed()).map(|policy| policy.receivers),
        };
        if listed.is_some_and(|listed| !listed.contains(receiver)) {
            return Err(Refusal::Forbidden(format!("it was not sent for {receiver} to read")));
        }
        Ok(readers)
    }

    /// A far node cannot know what roles a site has given.
    fn roles_at<'a>(&'a self, caller: &'a Caller, node: &NodeName) -> &'a [Name] {
        if *node == caller.address.node {
            self.roles_of(caller)
        } else {
            self.roles(&caller.address)
        }
    }

    fn rules(&self, application: &Address) -> Option<&AppSettings> {
        self.topology.nodes.get(&application.node)?.apps.get(&application.name)
    }

    pub(in crate::engine) fn has_receive_rule(&self, application: &Address) -> bool {
        self.rules(application).is_some_and(|rules| rules.receive.is_some())
    }

    /// Whether its content is kept from operators. It may be older than its queue's policy.
    pub fn is_confidential(&self, header: &Header) -> bool {
        header.seal.is_some()
            || [&header.to, header.addressed()].iter().any(|it| self.policy(it).is_some())
    }

    pub fn policy(&self, of: &Address) -> Option<Policy> {
        self.topology.policy(of)
    }

    /// Like `check_put`, by the topology alone.
    pub(in crate::engine) fn check_send(
        &self,
        sender: &Address,
        to: &Address,
    ) -> Result<Option<Policy>, Refusal> {
        self.check_send_rule(sender, to)?;
        self.check_listed(sender, self.roles(sender), to)
    }

    fn check_send_rule(&self, sender: &Address, to: &Address) -> Result<(), Refusal> {
        let rule = self.rules(sender).and_then(|rules| rules.send.as_ref());
        if rule.is_some_and(|rule| !rule.iter().any(|pattern| pattern.matches(to, &sender.node))) {
            return Err(Refusal::Forbidden(format!(
                "the `send` rule of {sender} does not cover {to}"
            )));
        }
        Ok(())
    }

    fn roles(&self, application: &Address) -> &[Name] {
        self.rules(application).map_or(&[], |rules| &rules.roles)
    }

    /// No rule, no access.
    pub(super) fn check_channel(
        &self,
        application: &Address,
        roles: &[Name],
        right: ChannelRight,
        channel: &Address,
    ) -> Result<(), Refusal> {
        if right == ChannelRight::Publish
            && let Some(home) = self.topology.channel_home(channel)
        {
            return Err(Refusal::Forbidden(format!(
                "{channel} is a mirror; publish to {}@{home}",
                channel.name
            )));
        }
        let mut grantees =
            self.topology.channel_patterns(channel).flat_map(|settings| match right {
                ChannelRight::Publish => &settings.publish,
                ChannelRight::Subscribe => &settings.subscribe,
            });
        if !grantees.any(|grantee| grantee.covers(application, roles, &channel.node)) {
            return Err(Refusal::Forbidden(format!(
                "no `{right}` rule for the channel {channel} covers {application}"
            )));
        }
        Ok(())
    }

    fn check_listed(
        &self,
        sender: &Address,
        roles: &[Name],
        to: &Address,
    ) -> Result<Option<Policy>, Refusal> {
        if self.topology.channel(to).is_some() {
            self.check_channel(sender, roles, ChannelRight::Publish, to)?;
        }
        match self.policy(to) {
            Some(policy) if !policy.senders.contains(sender) => Err(Refusal::Forbidden(format!(
                "{sender} is not among the senders in the policy of {to}"
            ))),
            policy => Ok(policy),
        }
    }

    /// For a message that was put elsewhere, or earlier. Only opening it proves its seal.
    pub fn check_message(&self, header: &Header) -> Result<(), Refusal> {
        // A sender's own rule is about where it sent the message, not where bindings took it.
        self.check_send(&header.sender, header.addressed())?;
        let policy = self.check_listed(&header.sender, self.roles(&header.sender), &header.to)?;
        Ok(check_seal(header.seal, policy.map(|policy| policy.seal))?)
    }

    pub fn may_feed(&self, feeder: &NodeName, mirror: &Address) -> bool {
        self.topology.channel_home(mirror).is_some_and(|home| {
            let settings = self.topology.channel(&Address::new(&mirror.name, home));
            home == feeder || settings.is_some_and(|settings| settings.mirror.contains(feeder))
        })
    }

    /// A binding on another node speaks for the sender, which this node must have agreed to.
    pub fn check_forwarder(
        &self,
        header: &Header,
        was_asked: impl FnOnce(&NodeName) -> bool,
    ) -> Result<(), Refusal> {
        let (Some(forwarder), to) = (header.forwarder(), &header.to) else { return Ok(()) };
        let is_configured = || {
            let mut exchanges = self
                .topology
                .nodes
                .get(forwarder)
                .into_iter()
                .flat_map(|node| node.exchanges.values());
            exchanges.any(|exchange| exchange.targets(forwarder).any(|target| target == *to))
        };
        let is_allowed = match self.policy(to) {
            _ if matches!(header.role, Role::Mirror { .. }) => self.may_feed(forwarder, to),
            Some(policy) => policy.forwarders.contains(forwarder),
            None if !self.checks_callers() || header.sender.node == *forwarder => true,
            None => {
                self.topology.node(&to.node)?.forwarders.contains(forwarder)
                    || is_configured()
                    || was_asked(forwarder)
            }
        };
        if !is_allowed {
            return Err(Refusal::Forbidden(format!(
                "`{forwarder}` may not forward to {to} for {}; see `forwarders`",
                header.sender
            )));
        }
        Ok(())
    }

    pub(in crate::engine) fn check(
        &self,
        application: &Address,
        right: Right,
        name: &Name,
    ) -> Result<(), Refusal> {
        self.check_at(application, right, &Address::new(name, &application.node))
    }

    /// Like `check` of the right to receive, where the queue or the dead letter itself names the
    /// application. It then needs no rule, though a rule that it has still limits it.
    pub(in crate::engine) fn check_entitled(
        &self,
        application: &Address,
        queue: &Name,
    ) -> Result<(), Refusal> {
        let is_known = self.rules(application).is_some();
        if is_known
            && !self.has_receive_rule(application)
            && self.policy(&Address::new(queue, &application.node)).is_none()
        {
            return Ok(());
        }
        self.check(application, Right::Receive, queue)
    }

    pub(super) fn check_at(
        &self,
        application: &Address,
        right: Right,
        address: &Address,
    ) -> Result<(), Refusal> {
        let rules = self.rules(application);
        let rule = rules.and_then(|rules| match right {
            Right::Receive => rules.receive.as_ref(),
            Right::Declare => rules.declare.as_ref(),
            Right::Delete => rules.delete.as_ref(),
        });
        let is_allowed = match rule {
            Some(rule) => rule.iter().any(|pattern| pattern.matches(address, &application.node)),
            // A policy names its receivers, so they need no rule. Others fail the next check.
            None if right == Right::Receive && self.policy(address).is_some() => true,
            None => !self.checks_callers(),
        };
        if !is_allowed {
            let name = if address.node == application.node {
                address.name.to_string()
            } else {
                address.to_string()
            };
            return Err(Refusal::Forbidden(format!(
                "no `{right}` rule of {application} covers `{name}`"
            )));
        }
        if right == Right::Receive
            && self.policy(address).is_some_and(|policy| !policy.receivers.contains(application))
        {
            return Err(Refusal::Forbidden(format!(
                "{application} is not among the receivers in the policy of {address}"
            )));
        }
        Ok(())
    }

    /// Both edges derive the same from a request: the queue's receivers answer, to this requester
    /// alone, under the request's own seal, which is at least the policy's.
    pub fn reply_policy(&self, request: &Header) -> ReplyPolicy {
        let to = request.addressed();
        let responders = match self.policy(to) {
            Some(policy) => {
                Responders::Listed(policy.receivers, request.seal.unwrap_or(policy.seal))
            }
            None if self.topology.queue(to).is_some() || to.name.is_reserved() => {
                Responders::AnyOn(to.node.clone())
            }
            None => Responders::Anywhere,
        };
        ReplyPolicy { requester: request.sender.clone(), responders, asked: Some(to.clone()) }
    }

    pub fn check_responder(policy: &ReplyPolicy, responder: &Address) -> Result<(), VerifyError> {
        let may_answer = match &policy.responders {
            Responders::AnyOn(node) => responder.node == *node,
            Responders::Anywhere => true,
            Responders::Listed(responders, _) => responders.contains(responder),
        };
        if !may_answer {
            return Err(VerifyError::new(format_args!(
                "{responder} is not among the senders in the request's reply policy"
            )));
        }
        Ok(())
    }

    pub fn check_reply(policy: &ReplyPolicy, reply: &Header) -> Result<(), VerifyError> {
        Self::check_responder(policy, &reply.sender)?;
        check_seal(reply.seal, policy.seal())
    }
}

fn check_seal(has: Option<Seal>, asked: Option<Seal>) -> Result<(), VerifyError> {
    match asked {
        Some(asked) if !has.is_some_and(|has| has.meets(asked)) => {
            let has = has.map_or("no protection".into(), |has| has.to_string());
            Err(VerifyError::new(format_args!(
                "the policy asks for {asked}, and the message has {has}"
            )))
        }
        _ => Ok(()),
    }
}
