//! The simulated world: two edges, the relays between them, and wires that lose, repeat and reorder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;

use super::packets::{Envelopes, Packet};
use super::process::{MemorySlate, Process, Start, Waiting};
use crate::engine::Core;
use crate::engine::access::Rights;
use crate::engine::forward::{Loss, Turn};
use crate::ledger::Uptime;
use crate::ledger::memory::MemoryStorage;
use crate::model::{
    Batch, Cargo, Content, Freight, ItemKind, Lane, NodeName, Receipt, StreamId, Timestamp,
};
use crate::topology::Topology;

pub const EDGES: [&str; 2] = ["ship", "shore"];

/// Each is removed from outside, so the product's code has no switch for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovedRule {
    SyncBeforeAnswering,
    ProbeForGaps,
    SayWhatWasConfirmed,
    FollowTheEarlierStream,
    WaitForTheFloor,
    KeepUntilReleased,
    NoteBeforePushing,
    ReserveBeforePushing,
    DoubtARestore,
    TellOfEnds,
    KeepAReserve,
}

/// A sender and a receiver.
pub type Way = (NodeName, NodeName);

pub struct Network {
    pub rng: fastrand::Rng,
    pub now: Timestamp,
    pub nodes: BTreeMap<NodeName, Process>,
    /// How often each number of a stream has left a node.
    pub departures: BTreeMap<(StreamId, u64), u32>,
    /// How many of those departures were of a run.
    pub runs: u32,
    /// When any node started again with its disk.
    pub restarts: Vec<Timestamp>,
    /// A node that has another boot does not count the time for which it was off.
    pub boots: u64,
    pub envelopes: Envelopes,
    pub topology: Arc<Topology>,
    layout: Layout,
    /// The nodes whose data folders have the mark of a restore.
    restored: BTreeSet<NodeName>,
    pub removed: Option<RemovedRule>,
    ways: Vec<Way>,
    pub wire: Vec<Packet>,
    receipts: BTreeMap<(Way, Lane), Receipt>,
    /// The lane of each batch that went on a side lane, by its id.
    pub side_batches: BTreeMap<u64, Lane>,
}

/// The part of a topology that a reload leaves as it is.
struct Layout {
    links: BTreeSet<(&'static str, &'static str)>,
    quota_kb: u32,
}

impl Layout {
    fn nodes(&self) -> BTreeSet<&'static str> {
        self.links.iter().flat_map(|(from, to)| [*from, *to]).collect()
    }

    fn file(&self, edge: impl Fn(&str) -> String) -> String {
        let quota = self.quota_kb;
        let mut file = format!("limits = {{ destination_quota = '{quota}KB', grace = '1d' }}\n");
        for (port, node) in (1..).zip(self.nodes()) {
            file += &format!("[nodes.{node}]\nlisten = '127.0.0.1:{port}'\n");
            file.extend(
                EDGES.iter().position(|edge| *edge == node).map(|side| edge(EDGES[1 - side])),
            );
        }
        for (from, to) in &self.links {
            file += &format!("[[links]]\nfrom = '{from}'\nto = '{to}'\n");
        }
        file
    }
}

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

/// One to five relays in a tree that joins the edges, and up to three more links anywhere.
fn mesh(rng: &mut fastrand::Rng) -> BTreeSet<(&'static str, &'static str)> {
    let relays = &["a", "b", "c", "d", "e"][..rng.usize(1..=5)];
    let nodes = [relays, &EDGES].concat();
    let mut links = Vec::from_iter(
        (1..nodes.len()).map(|index| (nodes[index], relays[rng.usize(..index.min(relays.len()))])),
    );
    links.extend(
        (0..rng.u8(..4))
            .map(|_| (nodes[rng.usize(..nodes.len())], relays[rng.usize(..relays.len())])),
    );
    links.into_iter().filter(|(a, b)| a != b).map(|(a, b)| (a.min(b), a.max(b))).collect()
}

impl Network {
    /// `edge` gives the settings of an edge node, from the name of the other.
    pub fn new(seed: u64, edge: fn(&str) -> String, removed: Option<RemovedRule>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The small quota makes relays decline.
        let (links, quota) = (mesh(&mut rng), [8, 8000][rng.usize(..2)]);
        Self::of(&links, edge, quota, rng, removed)
    }

    /// The edges, with one relay between them or none.
    pub fn small(seed: u64, edge: impl Fn(&str) -> String, removed: Option<RemovedRule>) -> Self {
        let links = [&[("ship", "shore")][..], &[("ship", "a"), ("a", "shore")]][seed as usize % 2];
        Self::of(
            &links.iter().copied().collect(),
            edge,
            8000,
            fastrand::Rng::with_seed(seed),
            removed,
        )
    }

    pub fn chain(seed: u64, edge: fn(&str) -> String) -> Self {
        let links = [("ship", "a"), ("a", "b"), ("b", "shore")].into();
        Self::of(&links, edge, 8000, fastrand::Rng::with_seed(seed), None)
    }

    fn of(
        links: &BTreeSet<(&'static str, &'static str)>,
        edge: impl Fn(&str) -> String,
        quota: u32,
        rng: fastrand::Rng,
        removed: Option<RemovedRule>,
    ) -> Self {
        let layout = Layout { links: links.clone(), quota_kb: quota };
        let names = layout.nodes();
        let mut network = Self {
            rng,
            now: Timestamp(1_800_000_000_000),
            topology: Arc::new(Topology::parse(&layout.file(edge)).unwrap()),
            layout,
            restored: BTreeSet::new(),
            removed,
            nodes: BTreeMap::new(),
            ways: links
                .iter()
                .flat_map(|(a, b)| [(name(a), name(b)), (name(b), name(a))])
                .collect(),
            wire: Vec::new(),
            receipts: BTreeMap::new(),
            side_batches: BTreeMap::new(),
            departures: BTreeMap::new(),
            runs: 0,
            restarts: Vec::new(),
            boots: 0,
            envelopes: Envelopes::Written,
        };
        names.into_iter().for_each(|node| network.start(name(node), MemoryStorage::default()));
        network
    }

    pub fn node(&mut self, node: &NodeName) -> &mut Process {
        self.nodes.get_mut(node).unwrap()
    }

    pub fn start(&mut self, node: NodeName, storage: MemoryStorage) {
        let slate = MemorySlate::blank(&mut self.rng);
        self.start_with(node, storage, slate);
    }

    /// Starts it as `waystation store restore` leaves it. The mark lasts until a commit has worked.
    pub fn restore(&mut self, node: NodeName, storage: MemoryStorage) {
        self.restored.insert(node.clone());
        self.start(node, storage);
    }

    fn start_with(&mut self, node: NodeName, storage: MemoryStorage, slate: MemorySlate) {
        if self.removed == Some(RemovedRule::ReserveBeforePushing) {
            storage.disk().tables.remove("pushes");
        }
        let rights = Rights { topology: self.topology.clone(), keys: None };
        let lies = self.removed == Some(RemovedRule::SyncBeforeAnswering);
        let synced = lies.then(|| storage.disk().clone());
        // No system clock is anywhere near right, and one with no battery always starts alike.
        let wall = match self.rng.u64(..3000) {
            hours @ ..2000 => self.now + Duration::from_hours(hours) - Duration::from_hours(1000),
            _ => Timestamp(946_684_800_000),
        };
        let boot =
            Uptime { boot: self.boots.to_string(), elapsed: self.now.since(Timestamp::default()) };
        let was_restored =
            self.restored.remove(&node) && self.removed != Some(RemovedRule::DoubtARestore);
        let start = Start { wall, uptime: boot, was_restored };
        let mut process =
            Process::start(node.clone(), rights, storage, slate, self.rng.fork(), start);
        process.synced = synced;
        self.receipts.retain(|((sender, _), _), _| *sender != node);
        self.nodes.insert(node, process);
    }

    /// Gives every node a topology with these settings for the edges, unless it has a mistake.
    pub fn reload(&mut self, edge: impl Fn(&str) -> String) -> Result<(), String> {
        let topology = Topology::parse(&self.layout.file(edge)).map_err(|it| it.to_string())?;
        self.topology = Arc::new(topology);
        for process in self.nodes.values_mut() {
            let rights = Rights { topology: self.topology.clone(), keys: None };
            process.run(|core| core.reconfigure(rights));
        }
        Ok(())
    }

    fn stop(&mut self, node: &NodeName) -> Process {
        let process = self.nodes.remove(node).unwrap();
        self.restored
            .extend(process.live.was_restored.load(Ordering::Relaxed).then(|| node.clone()));
        process
    }

    pub fn cut_power(&mut self, node: NodeName) {
        let Process { storage, synced, .. } = self.stop(&node);
        synced.into_iter().for_each(|synced| *storage.disk() = synced);
        self.restarts.push(self.now);
        self.start(node, storage);
    }

    /// Unlike a power cut, this leaves what was written and not synced.
    fn kill(&mut self, node: NodeName) {
        let Process { storage, slate, .. } = self.stop(&node);
        self.restarts.push(self.now);
        self.start_with(node, storage, slate);
    }

    /// One thing that happens to the network, good or bad.
    pub fn step(&mut self) {
        let node = self.rng.choice(self.nodes.keys()).unwrap().clone();
        let way = self.rng.choice(&self.ways).unwrap().clone();
        let packet = self.rng.choice(0..self.wire.len());
        match (self.rng.u8(..82), packet) {
            (0..24, _) => self.offer(&way),
            (side @ 24..30, _) => {
                self.offer_on(&way, Lane::sides().nth(usize::from(side % 2)).unwrap())
            }
            (30..60, Some(packet)) => {
                let packet = self.wire.remove(packet);
                self.deliver(packet);
            }
            (60..64, Some(packet)) => drop(self.wire.remove(packet)),
            (64..67, Some(packet)) => self.wire.push(self.wire[packet].clone()),
            (67..69, _) => drop(self.receipts.remove(&(way, Lane::MAIN))),
            (69..71, _) => {
                let loss = Loss { cause: String::new(), retry_in: None };
                self.node(&way.0).run(move |core| core.links().lose_link(&way.1, None, loss));
            }
            (71, _) => self.cut_power(node),
            (72, _) => self.kill(node),
            (73..75, _) if !EDGES.contains(&node.as_str()) => {
                self.start(node, MemoryStorage::default())
            }
            (75, _) => self.nodes[&node].storage.disk().fails_next_commit = true,
            _ => {
                let pause = Duration::from_millis(self.rng.u64(..1500));
                self.sleep(pause);
            }
        }
    }

    pub fn sleep(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.nodes.values_mut().for_each(|process| process.sleep(duration));
    }

    pub fn poll(&mut self, way: &Way, lane: Lane) -> Waiting<Batch> {
        let turn = Turn::random(lane, &mut self.rng);
        let mut receipt = Some(self.receipts.remove(&(way.clone(), lane)));
        let (from, to) = way.clone();
        self.node(&from).wait_for_batch(to.clone(), move |core| {
            receipt
                .take()
                .into_iter()
                .for_each(|receipt| core.links().begin_turn(&to, turn, receipt));
            core.links().offer(&to, turn, u64::MAX)
        })
    }

    pub fn offer(&mut self, way: &Way) {
        self.offer_on(way, Lane::MAIN);
    }

    /// A long poll that is given up if it has nothing at once.
    fn offer_on(&mut self, way: &Way, lane: Lane) {
        let Some(Ok(Some(mut batch))) = self.poll(way, lane).now_or_never() else { return };
        for item in &batch.items {
            if let Cargo::Open(own) = &item.cargo
                && item.label.kind == ItemKind::Message
                && !matches!(own.content, Content::Numbered { freight: Freight::Void, .. })
            {
                self.runs += u32::from(item.label.earlier > 0);
                for number in item.label.numbers() {
                    *self.departures.entry((item.label.stream, number)).or_default() += 1;
                }
            }
        }
        self.remove_rule(&mut batch);
        if !lane.is_main() {
            self.side_batches.insert(batch.id.0, lane);
        }
        self.wire.push(self.envelopes.pack(way.clone(), batch, &mut self.rng));
    }

    fn remove_rule(&self, batch: &mut Batch) {
        for item in &mut batch.items {
            let Cargo::Open(transfer) = &mut item.cargo else { continue };
            match (self.removed, &mut transfer.content) {
                (Some(RemovedRule::ProbeForGaps), Content::Probe { through, .. }) => *through = 0,
                (
                    Some(RemovedRule::FollowTheEarlierStream),
                    Content::Numbered { progress, .. } | Content::Run { progress, .. },
                ) => progress.after = None,
                (
                    Some(RemovedRule::WaitForTheFloor),
                    Content::Numbered { number, progress, .. }
                    | Content::Run { first: number, progress, .. },
                ) => progress.floor = *number,
                (
                    Some(RemovedRule::SayWhatWasConfirmed),
                    Content::Numbered { progress, .. }
                    | Content::Run { progress, .. }
                    | Content::Probe { progress, .. },
                ) => progress.confirmed = None,
                (Some(RemovedRule::KeepUntilReleased), Content::Acknowledgement(ack)) => {
                    ack.released += 100
                }
                (Some(RemovedRule::TellOfEnds), Content::Acknowledgement(ack)) => ack.ends = None,
                _ => {}
            }
        }
    }

    pub fn deliver(&mut self, packet: Packet) {
        let ((from, to), batch) = self.envelopes.unpack(packet);
        let neighbour = from.clone();
        if let Some(receipt) = self.node(&to).run(move |core| core.receive(&neighbour, batch)) {
            let lane = self.side_batches.get(&receipt.batch.0).copied().unwrap_or(Lane::MAIN);
            self.receipts.insert(((from, to), lane), receipt);
        }
    }

    /// Every way but those to and from `cut` carries what it has.
    pub fn flow_without(&mut self, cut: &str, pause: Duration) {
        for way in self.ways.clone() {
            if way.0.as_str() != cut && way.1.as_str() != cut {
                self.offer(&way);
                std::mem::take(&mut self.wire).into_iter().for_each(|packet| self.deliver(packet));
            }
        }
        self.sleep(pause);
    }

    /// Lets traffic flow, with just time enough between the turns for acknowledgements to fall due.
    pub fn flow_briefly_without(&mut self, cut: &str, turns: usize) {
        (0..turns).for_each(|_| self.flow_without(cut, Duration::from_millis(20)));
    }

    pub fn mend_disks(&mut self) {
        self.nodes.values().for_each(|process| {
            let mut disk = process.storage.disk();
            (disk.fails_next_commit, disk.is_filled) = (false, false);
        });
    }

    pub fn is_quiet(&mut self) -> bool {
        self.nodes.values_mut().all(|process| {
            let look = |core: &mut Core| (core.overview().stats(), core.is_settled());
            let (stats, is_settled) = process.run(look).unwrap();
            is_settled
                && stats.custody.is_empty()
                && stats.pending_conditions + stats.routing_backlog == 0
                && stats.queues.iter().all(|queue| queue.status.depth == 0)
        })
    }
}
