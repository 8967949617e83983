//! What other nodes know, for the features that need the other side.

use std::collections::BTreeSet;

use super::Core;
use crate::engine::access::Caller;
use crate::engine::own_queues::describe_queue;
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::model::{
    Address, Capability, Draft, Header, HeaderKey, NodeName, Payload, Priority, Query, Refusal,
    Role,
};

impl Core {
    /// `None` until that node has been heard from.
    pub fn knows(&self, node: &NodeName, capability: Capability) -> Option<bool> {
        if *node == self.round.me {
            return Some(true);
        }
        self.transport.announcements().knows(node, capability)
    }

    pub fn nodes_that_know(&self, capability: Capability) -> BTreeSet<NodeName> {
        let heard = self.transport.announcements().all().iter();
        heard.filter(|(_, known)| known.has(capability)).map(|(node, _)| node.clone()).collect()
    }

    pub fn require(&mut self, node: &NodeName, capability: Capability) -> Result<(), Refusal> {
        if *node == self.round.me {
            return Ok(());
        }
        self.transport.announcements_mut().require(node, capability)
    }

    /// Any acknowledgement says what the node knows, so a ping goes only where none is to come.
    pub(super) fn ask_for_capabilities(&mut self) {
        for node in self.transport.announcements_mut().take_nodes_to_ask() {
            if self.round.topology().node(&node).is_err()
                || self.transport.outbox().awaits_acknowledgement_from(&node)
            {
                continue;
            }
            let (me, to) =
                (Caller::node(&self.round.me).address, Address::new(&describe_queue(), &node));
            let header = Header {
                key: HeaderKey::of(&Query::Ping),
                priority: Priority::HIGHEST,
                ..Header::new(me, to, Role::OneWay, CONTROL_LIFETIME)
            };
            self.originate(Draft { header: header.into(), payload: Payload::default() });
        }
    }
}
