//! Which of the network's links are live, as far as this node has heard, and the routes over them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{LinkState, NodeName, Status, StreamId, Timestamp};
use crate::topology::{LinkSettings, Routes, Topology};

/// A version has this many random bits, below the clock's milliseconds.
const RANDOM_BITS: u32 = 20;
/// This time is in the year 2109. With any later clock, versions would outgrow what an envelope may state.
const LATEST_CLOCK: Timestamp = Timestamp(1 << 42);
/// No node comes near it, and one that outbid a much higher version would have its batches refused.
const MAX_VERSION: u64 = 3 << 61;

/// A reporter and its neighbour.
type End = (NodeName, NodeName);

struct HeardState {
    state: LinkState,
    /// The value of `changes` when it arrived.
    change: u64,
    /// When this node first heard of that status.
    since: Timestamp,
}

pub struct LinkMap {
    pub me: NodeName,
    topology: Arc<Topology>,
    /// Both ends of every configured link have an entry.
    reports: BTreeMap<End, HeardState>,
    /// The reports in the order of their changes, so that a hub tells each spoke the news without reading every
    /// report.
    news: BTreeMap<u64, End>,
    changes: u64,
    configured: Routes,
    live: Routes,
    is_stale: bool,
    rng: fastrand::Rng,
}

impl LinkMap {
    /// This node's own links start down, and everyone else's up.
    pub fn new(me: NodeName, topology: Arc<Topology>, rng: fastrand::Rng, now: Timestamp) -> Self {
        let ends =
            topology.links.iter().flat_map(|link| [(&link.from, &link.to), (&link.to, &link.from)]);
        let reports = ends.map(|(reporter, neighbour)| {
            let reporter = reporter.clone();
            let neighbour = neighbour.clone();
            let key = (reporter.clone(), neighbour.clone());
            (
                key,
                HeardState {
                    state: LinkState { reporter, neighbour, version: 0, status: Status::Up },
                    change: 0,
                    since: now,
                },
            )
        });
        let mut map = Self {
            reports: reports.collect(),
            configured: Routes::from(&topology, &me, |_| true),
            live: Routes::default(),
            news: BTreeMap::new(),
            changes: 0,
            is_stale: false,
            me: me.clone(),
            topology: topology.clone(),
            rng,
        };
        topology.neighbours(&me).for_each(|neighbour| map.report(neighbour, Status::Down, now));
        map
    }

    /// Records the state of one of this node's own links.
    pub fn report(&mut self, neighbour: &NodeName, status: Status, now: Timestamp) {
        if let Some(known) = self.reports.get(&(self.me.clone(), neighbour.clone())) {
            // Starting from the clock makes versions rise across restarts, nearly always.
            let least = known.state.version.max(now.min(LATEST_CLOCK).0 << RANDOM_BITS);
            self.renew(LinkState { version: least, status, ..known.state.clone() }, now);
        }
    }

    /// The step is random, or else a node that is rebuilt, and boots with the same clock or outbids
    /// the same report, would repeat a version, and nobody would see that it has started again.
    fn renew(&mut self, mut state: LinkState, now: Timestamp) {
        state.version += self.rng.u64(1..=1 << RANDOM_BITS);
        self.record(state, now);
    }

    /// Takes in a link state. If this node has a newer one, it gives the number of the change that brought
    /// that.
    pub fn learn(&mut self, heard: LinkState, now: Timestamp) -> Option<u64> {
        let HeardState { state: known, change, .. } =
            self.reports.get(&(heard.reporter.clone(), heard.neighbour.clone()))?;
        if heard.version < known.version {
            return Some(*change);
        }
        if heard.version > MAX_VERSION {
            return None;
        }
        if heard.reporter != self.me {
            if heard.version > known.version {
                self.record(heard, now);
            }
        } else if heard != *known {
            // From an earlier life of this node, with a faster clock: outbid it.
            self.renew(LinkState { version: heard.version, ..known.clone() }, now);
        }
        None
    }

    fn record(&mut self, state: LinkState, now: Timestamp) {
        self.changes += 1;
        let key = (state.reporter.clone(), state.neighbour.clone());
        let status = state.status;
        self.news.insert(self.changes, key.clone());
        let same =
            self.reports.get(&key).filter(|old| old.change > 0 && old.state.status == status);
        let since = same.map_or(now, |old| old.since);
        let old = self.reports.insert(key, HeardState { state, change: self.changes, since });
        if let Some(old) = &old {
            self.news.remove(&old.change);
        }
        self.is_stale |= old.is_none_or(|old| old.state.status != status);
    }

    /// Gives a number that changes whenever that node starts, since a start renews all of its reports. It is 0
    /// until a report has come.
    pub fn start_of(&self, node: &NodeName) -> u64 {
        let is_its = |((reporter, _), _): &(&End, &HeardState)| reporter == node;
        let below = self.reports.range(..(node.clone(), node.clone()));
        let above = self.reports.range((node.clone(), node.clone())..);
        let reports = below.rev().take_while(is_its).chain(above.take_while(is_its));
        reports.map(|(_, report)| report.state.version).min().unwrap_or(0)
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn since(&self, changes: u64) -> Vec<LinkState> {
        self.news.range(changes + 1..).map(|(_, end)| self.reports[end].state.clone()).collect()
    }

    /// Brings the routes up to date, and says whether any link has changed.
    pub fn reroute(&mut self) -> bool {
        if self.is_stale {
            self.live = Routes::from(&self.topology, &self.me, |link| self.is_live(link));
        }
        std::mem::take(&mut self.is_stale)
    }

    fn is_live(&self, link: &LinkSettings) -> bool {
        let is_up = |reporter: &NodeName, neighbour: &NodeName| {
            self.reports
                .get(&(reporter.clone(), neighbour.clone()))
                .is_some_and(|report| report.state.status == Status::Up)
        };
        // Of its own links, a node knows best.
        match link.other_end(&self.me) {
            _ if link.offline => true,
            Some(neighbour) => is_up(&self.me, neighbour),
            None => is_up(&link.from, &link.to) && is_up(&link.to, &link.from),
        }
    }

    /// What was last heard of a link, and since when. Routes take one that nobody has spoken of for live.
    pub fn heard_of(&self, link: &LinkSettings) -> Option<(Status, Timestamp)> {
        let ends = match link.other_end(&self.me) {
            Some(neighbour) => vec![(&self.me, neighbour)],
            None => vec![(&link.from, &link.to), (&link.to, &link.from)],
        };
        let reports =
            ends.into_iter().filter_map(|(by, of)| self.reports.get(&(by.clone(), of.clone())));
        let (down, up): (Vec<_>, Vec<_>) = reports
            .filter(|report| report.change > 0)
            .partition(|report| report.state.status == Status::Down);
        let down = down.iter().map(|report| (Status::Down, report.since)).min_by_key(|it| it.1);
        down.or(up.iter().map(|report| (Status::Up, report.since)).max_by_key(|it| it.1))
    }

    /// Changes to a new topology, and keeps what has been heard of the links that are still there.
    pub fn reconfigure(&mut self, topology: Arc<Topology>, now: Timestamp) {
        let new = Self::new(self.me.clone(), topology, self.rng.fork(), now);
        let old = std::mem::replace(self, new);
        self.changes += old.changes;
        let heard = old
            .reports
            .into_iter()
            .filter(|(key, report)| report.change > 0 && self.reports.contains_key(key));
        for (key, HeardState { state, since, .. }) in Vec::from_iter(heard) {
            self.record(state, since);
            self.reports.entry(key).and_modify(|report| report.since = since);
        }
        self.is_stale = true;
    }

    pub fn path(&self, destination: &NodeName) -> Vec<NodeName> {
        self.live
            .path(destination)
            .or_else(|| self.configured.path(destination))
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// Chooses the next hop over live links if they lead there, and else along the configured path, as far as
    /// that goes.
    pub fn next_hop(&self, destination: &NodeName, stream: StreamId) -> Option<&NodeName> {
        let hops =
            &self.live.to(destination).or_else(|| self.configured.to(destination))?.first_hops;
        hops.iter().nth((stream.0 % hops.len() as u64) as usize)
    }
}
