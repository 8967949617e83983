//! Finds the applications that can receive nothing from their node's open queues, and writes the
//! rules that would let them.

use std::collections::BTreeSet;

use super::{AppSettings, NodeSettings, Topology};
use crate::model::{Address, Name};

/// A `receive` rule that an application does not have, and may need.
pub struct MissingRule {
    pub application: Address,
    pub patterns: BTreeSet<String>,
}

impl Topology {
    pub fn missing_receive_rules(&self) -> Vec<MissingRule> {
        let mut missing = Vec::new();
        for (node, settings) in &self.nodes {
            for (name, rules) in settings.apps.iter().filter(|(_, rules)| rules.receive.is_none()) {
                let application = Address::new(name, node);
                let mut patterns = open_to(name, settings, rules);
                if !patterns.is_empty() {
                    // A rule also limits its application, so it must cover what needed none.
                    patterns.extend(self.meant_for(&application, settings).map(Name::to_string));
                    missing.push(MissingRule { application, patterns });
                }
            }
        }
        missing
    }

    fn meant_for<'a>(
        &'a self,
        application: &'a Address,
        node: &'a NodeSettings,
    ) -> impl Iterator<Item = &'a Name> {
        node.queues.keys().chain(node.exchanges.keys()).filter(move |name| {
            let owner = node.queues.get(*name).and_then(|queue| queue.owner.as_ref());
            let policy = self.policy(&Address::new(name, &application.node));
            owner == Some(&application.name)
                || policy.is_some_and(|policy| policy.receivers.contains(application))
        })
    }
}

/// Lists the queues that no other service, owner or policy has, and the names under which the
/// application may bind to exchanges.
fn open_to(application: &Name, node: &NodeSettings, rules: &AppSettings) -> BTreeSet<String> {
    let queues = node.queues.iter().filter(|(_, queue)| {
        queue.policy.is_none()
            && queue.owner.is_none()
            && (queue.deliver.is_none() || queue.deliver_as.as_ref() == Some(application))
    });
    let declared = rules.declare.iter().flatten().map(ToString::to_string);
    queues.map(|(name, _)| name.to_string()).chain(declared).collect()
}
