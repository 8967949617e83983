//! The cheapest paths from one node to the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::{LinkSettings, Topology};
use crate::model::NodeName;

/// An item that has passed this many relays is going round in a loop.
pub const MAX_HOPS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub cost: u64,
    /// Every neighbour that starts a path of that cost.
    pub first_hops: BTreeSet<NodeName>,
    previous: NodeName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(BTreeMap<NodeName, Route>);

impl Routes {
    /// Dijkstra's algorithm over the usable links.
    pub fn from(
        topology: &Topology,
        source: &NodeName,
        is_usable: impl Fn(&LinkSettings) -> bool,
    ) -> Self {
        let mut edges = BTreeMap::<_, Vec<_>>::new();
        for link in topology.links.iter().filter(|link| is_usable(link)) {
            let cost = link.cost();
            edges.entry(&link.from).or_default().push((&link.to, cost));
            edges.entry(&link.to).or_default().push((&link.from, cost));
        }
        let mut routes = BTreeMap::<NodeName, Route>::new();
        let mut frontier = BinaryHeap::from([Reverse((0, source))]);
        while let Some(Reverse((cost, node))) = frontier.pop() {
            let inherited = routes.get(node).map(|route| route.first_hops.clone());
            for &(next, step) in
                edges.get(node).into_iter().flatten().filter(|(next, _)| *next != source)
            {
                let cost = cost + step;
                let first_hops = inherited.clone().unwrap_or_else(|| [next.clone()].into());
                match routes.get_mut(next) {
                    Some(known) if known.cost < cost => {}
                    Some(known) if known.cost == cost => known.first_hops.extend(first_hops),
                    _ => {
                        routes.insert(
                            next.clone(),
                            Route { cost, first_hops, previous: node.clone() },
                        );
                        frontier.push(Reverse((cost, next)));
                    }
                }
            }
        }
        Self(routes)
    }

    pub fn to(&self, destination: &NodeName) -> Option<&Route> {
        self.0.get(destination)
    }

    /// One cheapest path, from the first hop to the destination.
    pub fn path<'a>(&'a self, destination: &'a NodeName) -> Option<Vec<&'a NodeName>> {
        let backwards =
            std::iter::successors(Some(destination), |node| Some(&self.to(node)?.previous));
        let mut path: Vec<_> = backwards.collect();
        path.pop();
        path.reverse();
        (!path.is_empty()).then_some(path)
    }
}
