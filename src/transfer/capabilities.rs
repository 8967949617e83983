//! What each other node last said that it knows. It is stored, since a link may be down for weeks.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{AnyTable, Ledger, Table};
use crate::model::{Capabilities, Capability, NodeName, Refusal};

const CAPABILITIES: Table<NodeName, Capabilities> = Table::new("capabilities");

pub const TABLES: &[&dyn AnyTable] = &[&CAPABILITIES];

pub struct Announcements {
    heard: BTreeMap<NodeName, Capabilities>,
    /// A far node speaks only when it has traffic, so it has to be asked whether it has been upgraded.
    to_ask: BTreeSet<NodeName>,
    unanswered: BTreeSet<NodeName>,
}

impl Announcements {
    pub fn load(ledger: &mut Ledger) -> Self {
        let heard = ledger.all(&CAPABILITIES).into_iter().collect();
        Self { heard, to_ask: BTreeSet::new(), unanswered: BTreeSet::new() }
    }

    /// Gives what the node had said before, if that was something else.
    pub fn hear(
        &mut self,
        ledger: &mut Ledger,
        node: &NodeName,
        capabilities: Capabilities,
    ) -> Option<Capabilities> {
        self.unanswered.remove(node);
        if self.heard.get(node) == Some(&capabilities) {
            return None;
        }
        ledger.put(&CAPABILITIES, node, &capabilities);
        self.heard.insert(node.clone(), capabilities)
    }

    /// `None` until the node has been heard from.
    pub fn knows(&self, node: &NodeName, capability: Capability) -> Option<bool> {
        self.heard.get(node).map(|known| known.has(capability))
    }

    pub fn has(&self, node: &NodeName, capability: Capability) -> bool {
        self.knows(node, capability) == Some(true)
    }

    /// A refusal has the node asked, so that it cannot outlast its cause.
    pub fn require(&mut self, node: &NodeName, capability: Capability) -> Result<(), Refusal> {
        let refusal = match self.knows(node, capability) {
            Some(true) => return Ok(()),
            Some(false) => Refusal::Conflict(format!(
                "`{node}` runs an older Waystation, which lacks `{capability}`; upgrade that node"
            )),
            None => Refusal::Unavailable(format!(
                "`{node}` has not yet said whether it knows `{capability}`"
            )),
        };
        if !self.unanswered.contains(node) {
            self.to_ask.insert(node.clone());
        }
        Err(refusal)
    }

    /// An answer that is still on its way may be from before that start.
    pub fn note_start(&mut self, node: &NodeName) {
        if self.heard.get(node).is_some_and(|known| !known.has_all()) {
            self.to_ask.insert(node.clone());
        }
    }

    pub fn has_nodes_to_ask(&self) -> bool {
        !self.to_ask.is_empty()
    }

    pub fn take_nodes_to_ask(&mut self) -> BTreeSet<NodeName> {
        self.unanswered.extend(self.to_ask.iter().cloned());
        std::mem::take(&mut self.to_ask)
    }

    pub fn all(&self) -> &BTreeMap<NodeName, Capabilities> {
        &self.heard
    }
}
