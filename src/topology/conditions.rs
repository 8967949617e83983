//! Checks delivery conditions against the network that they speak of.

use super::check::Checker;
use super::mistake::Place;
use super::{NodeSettings, Topology};
use crate::model::{Condition, Criterion, Flaw, Leaf, MAX_DURATION, NodeName};

impl Topology {
    /// A queue that is not in the file passes, since it may be declared.
    pub fn check_condition(
        &self,
        condition: &Condition,
        home: &NodeName,
    ) -> Result<Criterion, Flaw> {
        let root = Criterion::of(condition, home, MAX_DURATION)?;
        let flaw = |part: &Criterion| {
            Some(Flaw { cause: self.impossibility(part.leaf()?)?, path: part.path.clone() })
        };
        root.walk().into_iter().find_map(flaw).map_or(Ok(root), Err)
    }

    fn impossibility(&self, leaf: &Leaf) -> Option<String> {
        if let Err(unknown) = self.node(leaf.node()?) {
            return Some(unknown.to_string());
        }
        let queue = leaf.queue.as_ref()?;
        if self.exchange(queue).is_some() {
            return Some(format!("{queue} is an exchange; name a queue behind it"));
        }
        let (policy, recipient) = self.policy(queue).zip(leaf.recipient.as_ref())?;
        (!policy.receivers.contains(recipient))
            .then(|| format!("{recipient} is not among the receivers of {queue}"))
    }
}

impl Checker<'_> {
    pub(super) fn conditions(&mut self, place: &Place, node: &NodeName, settings: &NodeSettings) {
        for (name, condition) in &settings.conditions {
            let at = |path: &crate::model::Path| {
                path.0.iter().fold(place.at(name), |place, (key, index)| place.at(key).at(index))
            };
            match self.topology.check_condition(condition, node) {
                Err(flaw) => self.report(at(&flaw.path), flaw),
                Ok(root) => {
                    for part in root.walk() {
                        if let Some(queue) = part.leaf().and_then(|leaf| leaf.queue.as_ref()) {
                            self.known_place(at(&part.path), queue);
                        }
                    }
                }
            }
        }
    }
}
