//! Where a message would go across the whole network, and why, by the topology alone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::router::{Router, Step};
use crate::model::{Address, Properties};
use crate::topology::Topology;

#[derive(Default)]
pub struct Survey {
    pub steps: Vec<String>,
    pub ends: BTreeSet<Address>,
}

impl Survey {
    pub fn of(topology: &Topology, start: &Address, key: &str, properties: &Properties) -> Self {
        let mut survey = Self::default();
        let mut nodes = BTreeMap::new();
        let mut waiting =
            VecDeque::from([(start.node.clone(), BTreeSet::from([start.name.clone()]))]);
        while let Some((node, entrances)) = waiting.pop_front() {
            let (router, visited) = nodes
                .entry(node.clone())
                .or_insert_with(|| (Router::new(&node, topology), BTreeSet::new()));
            let routed = router.route(&entrances, key, properties, visited, |step| {
                survey.steps.push(match step {
                    Step::Matched(name, kind, binding) => {
                        format!("{name}@{node} > {}  ({kind}: {})", binding.to, binding.test(kind))
                    }
                    Step::Unmatched(name, Some(to)) => {
                        format!("{name}@{node} > {to}  (its alternate: no binding matches)")
                    }
                    Step::Unmatched(name, None) => format!("{name}@{node}: no binding matches"),
                });
            });
            survey.ends.extend(routed.here.iter().map(|name| Address::new(name, &node)));
            waiting.extend(routed.afar);
        }
        survey
    }
}
