//! What not even an operator may do: open what a policy seals, or put under it what no sender sealed.

use super::Gate;
use super::rights::Rights;
use crate::model::{Address, Header, NodeName, Refusal, Role};

impl Rights {
    /// The applications of this node that a message may be sealed for.
    pub fn readers_here(&self, header: &Header, me: &NodeName) -> Vec<Address> {
        let policies =
            [&header.to, header.addressed()].into_iter().filter_map(|it| self.policy(it));
        policies.flat_map(|policy| policy.receivers).filter(|reader| reader.node == *me).collect()
    }

    /// Checks that an operator may read a message's bytes, or replace them.
    pub fn check_open(&self, header: &Header) -> Result<(), Refusal> {
        if self.is_confidential(header) {
            let cause = format!(
                "it is under the policy of {}, so only its own parties can read or write it",
                header.addressed()
            );
            return Err(Refusal::Forbidden(cause));
        }
        Ok(())
    }
}

impl Gate<'_> {
    /// Whether a message may go to an address that its sender did not choose.
    pub fn check_diversion(&self, header: &Header, to: &Address) -> Result<(), Refusal> {
        let forbidden = |cause| Err(Refusal::Forbidden(cause));
        if matches!(header.role, Role::Reply { .. }) || header.to.name.is_reserved() {
            return forbidden("a reply or an outcome goes only where it was asked for".into());
        }
        if to.name.is_reserved() || (to.node == *self.me && self.names.reply_queues.has(&to.name)) {
            return forbidden(format!("{to} is set aside for the node itself, or for replies"));
        }
        match (self.rights.is_confidential(header), header.seal, self.rights.policy(to)) {
            (false, _, None) => Ok(()),
            (true, _, None) => forbidden(format!("it is under a policy, and {to} has none")),
            (_, None, Some(_)) => {
                forbidden(format!("{to} has a policy, and only a sender can seal a message"))
            }
            (_, Some(_), Some(_)) if to.node != header.to.node => {
                forbidden(format!("it is sealed for receivers on `{}`", header.to.node))
            }
            // As through a binding, which keeps the address that the seal names.
            (_, Some(_), Some(_)) => self
                .rights
                .topology
                .check_binding(header.addressed(), to)
                .or_else(|invalid| forbidden(invalid.to_string())),
        }
    }

    /// A mended request is the operator's, but its reply still goes to the original's caller. If
    /// that is on another node, every far node would discard the request as a forgery.
    pub fn check_may_leave(&self, header: &Header, to: &Address) -> Result<(), Refusal> {
        match &header.role {
            Role::Request { reply_to, .. }
                if to.node != *self.me && reply_to.node != header.sender.node =>
            {
                Err(Refusal::Conflict(format!(
                    "a mended request from `{}` cannot leave for `{}`; choose a queue on this node",
                    reply_to.node, to.node
                )))
            }
            _ => Ok(()),
        }
    }
}
