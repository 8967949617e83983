//! What this node can tell of every link and node, from the link states that it has heard.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Overview;
use crate::model::{NodeName, Status, Timestamp, keywords};
use crate::topology::{LinkSettings, Routes};

keywords! {
    pub enum LinkCondition {
        Down = "down",
        /// By an operator of this node. Another node's pause shows as down.
        Paused = "paused",
        /// Neither end can be reached, or neither has spoken of it.
        Unknown = "unknown",
        /// It is outside its hours.
        Shut = "shut",
        Offline = "offline",
        Up = "up",
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LinkView {
    pub from: NodeName,
    pub to: NodeName,
    pub state: LinkCondition,
    /// As far as this process has heard.
    pub since: Option<Timestamp>,
    pub shut_until: Option<Timestamp>,
}

impl fmt::Display for LinkView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, state, .. } = self;
        match (state, self.shut_until) {
            (LinkCondition::Unknown, _) => write!(f, "nothing is known of the link {from} > {to}"),
            (LinkCondition::Offline, _) => write!(f, "the link {from} > {to} goes by courier"),
            (_, Some(until)) => write!(f, "the link {from} > {to} is shut by plan until {until}"),
            _ => write!(f, "the link {from} > {to} is {state}"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reach {
    /// The first link on its way that is not up, if there is no way round.
    pub obstacle: Option<LinkView>,
    pub since: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct NetworkView {
    /// The links, in the topology's order.
    pub links: Vec<LinkView>,
    pub nodes: BTreeMap<NodeName, Reach>,
}

impl NetworkView {
    pub fn reachable(&self) -> impl Iterator<Item = &NodeName> {
        self.nodes.iter().filter(|(_, reach)| reach.obstacle.is_none()).map(|(node, _)| node)
    }
}

impl Overview<'_> {
    pub fn network(&mut self) -> NetworkView {
        let paused = self.transport.paused_links(self.round);
        let me = &self.round.me;
        let topology = self.round.topology();
        let map = &self.transport.links().map;
        let is_paused =
            |link: &LinkSettings| link.other_end(me).is_some_and(|it| paused.contains(it));
        let is_up = |link: &LinkSettings| {
            !link.offline && !is_paused(link) && matches!(map.heard_of(link), Some((Status::Up, _)))
        };
        let live = Routes::from(topology, me, is_up);
        let configured = Routes::from(topology, me, |_| true);
        let is_reachable = |node| node == me || live.to(node).is_some();
        let links = Vec::from_iter(topology.links.iter().map(|link| {
            let heard =
                map.heard_of(link).filter(|_| is_reachable(&link.from) || is_reachable(&link.to));
            let shut_until = link.shut_until(self.round.wall);
            let state = match heard {
                _ if link.offline => LinkCondition::Offline,
                _ if is_paused(link) => LinkCondition::Paused,
                None => LinkCondition::Unknown,
                Some((Status::Up, _)) => LinkCondition::Up,
                Some(_) if shut_until.is_some() => LinkCondition::Shut,
                Some(_) => LinkCondition::Down,
            };
            LinkView {
                from: link.from.clone(),
                to: link.to.clone(),
                state,
                since: heard
                    .filter(|_| !link.offline)
                    .map(|(_, since)| self.round.wall_time(since)),
                shut_until: shut_until.filter(|_| state == LinkCondition::Shut),
            }
        }));
        let between = BTreeMap::from_iter(
            links.iter().flat_map(|it| [((&it.from, &it.to), it), ((&it.to, &it.from), it)]),
        );
        let reach = |node| {
            let path = live.path(node).or_else(|| configured.path(node)).unwrap_or_default();
            let hops = [me].into_iter().chain(path.iter().copied()).zip(path.iter().copied());
            let way = Vec::from_iter(hops.filter_map(|ends| between.get(&ends).copied()));
            match way.iter().find(|link| link.state != LinkCondition::Up) {
                Some(&link) => Reach { since: link.since, obstacle: Some(link.clone()) },
                None => Reach { since: way.iter().filter_map(|it| it.since).max(), obstacle: None },
            }
        };
        let nodes = topology.nodes.keys().map(|node| (node.clone(), reach(node))).collect();
        NetworkView { links, nodes }
    }

    /// It changes whenever that node starts.
    pub fn start_of(&self, node: &NodeName) -> u64 {
        self.transport.links().map.start_of(node)
    }
}
