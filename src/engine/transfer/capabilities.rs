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
    /// The start of each older node after which it was last asked.
    starts: BTreeMap<NodeName, u64>,
}

impl Announcements {
    pub fn load(ledger: &mut Ledger) -> Self {
        let heard = ledger.all(&CAPABILITIES).into_iter().collect();
        Self { heard, to_ask: BTreeSet::new(), starts: BTreeMap::new() }
    }

    /// Says whether that is news.
    pub fn hear(
        &mut self,
        ledger: &mut Ledger,
        node: &NodeName,
        capabilities: Capabilities,
    ) -> bool {
        let is_news = self.heard.get(node) != Some(&capabilities);
        if is_news {
            ledger.put(&CAPABILITIES, node, &capabilities);
            self.heard.insert(node.clone(), capabilities);
        }
        is_news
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
        self.to_ask.insert(node.clone());
        Err(refusal)
    }

    /// An older node that has started again is to be asked, unless `start_of` gives `None` for it.
    pub fn note_starts(&mut self, start_of: impl Fn(&NodeName) -> Option<u64>) {
        for (node, _) in self.heard.iter().filter(|(_, known)| !known.has_all()) {
            if let Some(start) = start_of(node)
                && self.starts.insert(node.clone(), start) != Some(start)
            {
                self.to_ask.insert(node.clone());
            }
        }
    }

    pub fn has_nodes_to_ask(&self) -> bool {
        !self.to_ask.is_empty()
    }

    pub fn take_nodes_to_ask(&mut self) -> BTreeSet<NodeName> {
        std::mem::take(&mut self.to_ask)
    }

    pub fn all(&self) -> &BTreeMap<NodeName, Capabilities> {
        &self.heard
    }
}
