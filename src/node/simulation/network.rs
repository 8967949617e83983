//! The simulated world: two edges, the relays between them, and wires that lose, repeat and reorder.

use crate::security::{Callers, Rights};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::envelope::hop::{Hop, Operation};
use crate::forward::Turn;
use crate::ledger::memory::{Disk, MemoryStorage};
use crate::model::{
    Address, Batch, Cargo, Content, Draft, Encoding, Header, NodeName, Payload, Priority, Receipt,
    Role, Timestamp,
};
use crate::node::codec::Codec;
use crate::node::{Core, Settlement};
use crate::queue::{Appetite, Selection};
use crate::topology::Topology;

const EDGES: [&str; 2] = ["ship", "shore"];
const SHAPES: [&[(&str, &str)]; 3] = [
    &[("ship", "a"), ("a", "shore")],
    &[("ship", "a"), ("a", "b"), ("b", "shore")],
    &[("ship", "a"), ("ship", "b"), ("a", "shore"), ("b", "shore"), ("a", "b")],
];

/// Each is removed from outside, so the product's code has no switch for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovedRule {
    SyncBeforeAnswering,
    ProbeForGaps,
    FollowTheEarlierStream,
    WaitForTheFloor,
    KeepUntilReleased,
}

/// A destination and a priority; the origin is the other edge.
type Lane = (NodeName, Priority);
/// A sender and a receiver.
type Way = (NodeName, NodeName);

pub struct Sent {
    pub number: u64,
    pub is_short_lived: bool,
}

pub struct Network {
    rng: fastrand::Rng,
    now: Timestamp,
    topology: Arc<Topology>,
    removed: Option<RemovedRule>,
    nodes: BTreeMap<NodeName, (Core, MemoryStorage)>,
    ways: Vec<Way>,
    wire: Vec<Payload>,
    receipts: BTreeMap<Way, Receipt>,
    sent: u64,
    pub accepted: BTreeMap<Lane, Vec<Sent>>,
    pub delivered: BTreeMap<Lane, Vec<u64>>,
}

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

impl Network {
    pub fn new(seed: u64, removed: Option<RemovedRule>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let links = SHAPES[rng.usize(..SHAPES.len())];
        let names: BTreeSet<_> = links.iter().flat_map(|(from, to)| [*from, *to]).collect();
        // The small quota makes relays decline.
        let mut file = format!(
            "limits = {{ message_size = '1KB', destination_quota = '{}KB' }}\n",
            [8, 8000][rng.usize(..2)]
        );
        for (port, node) in (1..).zip(&names) {
            file += &format!("[nodes.{node}]\nlisten = '127.0.0.1:{port}'\nqueues.work = {{}}\n");
        }
        links
            .iter()
            .for_each(|(from, to)| file += &format!("[[links]]\nfrom = '{from}'\nto = '{to}'\n"));
        let mut network = Self {
            rng,
            now: Timestamp(1_800_000_000_000),
            topology: Arc::new(Topology::parse(&file).unwrap()),
            removed,
            nodes: BTreeMap::new(),
            ways: links
                .iter()
                .flat_map(|(a, b)| [(name(a), name(b)), (name(b), name(a))])
                .collect(),
            wire: Vec::new(),
            receipts: BTreeMap::new(),
            sent: 0,
            accepted: BTreeMap::new(),
            delivered: BTreeMap::new(),
        };
        names.into_iter().for_each(|node| network.start(name(node), MemoryStorage::default()));
        network
    }

    fn start(&mut self, node: NodeName, storage: MemoryStorage) {
        let core = Core::load(
            node.clone(),
            Rights { topology: self.topology.clone(), callers: Callers::TakenAtTheirWord },
            Arc::default(),
            Box::new(storage.clone()),
            self.rng.fork(),
            self.now,
        );
        self.receipts.retain(|(sender, _), _| *sender != node);
        self.nodes.insert(node, (core, storage));
    }

    /// One round, as the writer makes it. `None` if its commit failed.
    fn round<T>(&mut self, node: &NodeName, command: impl FnOnce(&mut Core) -> T) -> Option<T> {
        let (core, storage) = self.nodes.get_mut(node).unwrap();
        core.begin_round(self.now);
        core.take_news();
        let result = command(core);
        core.take_news();
        let syncs =
            core.ledger.owes_commit() && self.removed != Some(RemovedRule::SyncBeforeAnswering);
        if (syncs || self.rng.u8(..10) == 0) && core.commit().is_err() {
            let storage = storage.clone();
            self.start(node.clone(), storage);
            return None;
        }
        Some(result)
    }

    pub fn run_with_faults(&mut self, steps: usize) {
        for _ in 0..steps {
            let node = self.rng.choice(self.nodes.keys()).unwrap().clone();
            let way = self.rng.choice(&self.ways).unwrap().clone();
            let packet = self.rng.choice(0..self.wire.len());
            match (self.rng.u8(..100), packet) {
                (0..15, _) => self.send(),
                (15..45, _) => self.offer(&way),
                (45..75, Some(packet)) => {
                    let packet = self.wire.remove(packet);
                    self.deliver(&packet);
                }
                (75..79, Some(packet)) => drop(self.wire.remove(packet)),
                (79..82, Some(packet)) => self.wire.push(self.wire[packet].clone()),
                (82..84, _) => drop(self.receipts.remove(&way)),
                (84..86, _) => drop(self.round(&way.0, |core| core.lose_link(&way.1, None))),
                (86..88, _) => self.start(node.clone(), self.nodes[&node].1.clone()),
                (88..90, _) if !EDGES.contains(&node.as_str()) => {
                    self.start(node, MemoryStorage::default())
                }
                (90, _) => self.nodes[&node].1.disk().fails_next_commit = true,
                (91..94, _) => self.consume(),
                _ => self.now = self.now + Duration::from_millis(self.rng.u64(..1500)),
            }
        }
    }

    fn send(&mut self) {
        let side = self.rng.usize(..2);
        let address =
            |text: &str, side: usize| format!("{text}@{}", EDGES[side]).parse::<Address>().unwrap();
        let (sender, to) = (address("app", side), address("work", 1 - side));
        self.sent += 1;
        let sent = Sent { number: self.sent, is_short_lived: self.rng.u8(..8) == 0 };
        let lifetime = Duration::from_millis(if sent.is_short_lived {
            self.rng.u64(1..8000)
        } else {
            1 << 32
        });
        let lane = (to.node.clone(), Priority::try_from(self.rng.u8(3..5)).unwrap());
        let header =
            Header { priority: lane.1, ..Header::new(sender.clone(), to, Role::OneWay, lifetime) };
        let draft = Draft {
            header,
            payload: Payload { body: sent.number.to_string().into(), ..Payload::default() },
        };
        if let Some(Ok(_)) = self.round(&sender.node, |core| core.accept(draft.into())) {
            self.accepted.entry(lane).or_default().push(sent);
        }
    }

    fn offer(&mut self, way: &Way) {
        let (turn, receipt) = (Turn::random(&mut self.rng), self.receipts.remove(way));
        let offer = self.round(&way.0, |core| {
            core.begin_turn(&way.1, turn, receipt);
            core.take_news();
            core.offer(&way.1, turn)
        });
        if let Some(mut batch) = offer.flatten() {
            self.remove_rule(&mut batch);
            let operation = Operation::Forward(Codec { me: &way.0, keys: None }.encode(batch));
            let encoding = if self.rng.bool() { Encoding::Text } else { Encoding::Binary };
            self.wire
                .push(Hop { from: way.0.clone(), to: way.1.clone(), operation }.write(encoding));
        }
    }

    fn remove_rule(&self, batch: &mut Batch) {
        for item in &mut batch.items {
            let Cargo::Open(transfer) = &mut item.cargo else { continue };
            match (self.removed, &mut transfer.content) {
                (Some(RemovedRule::ProbeForGaps), Content::Probe { through, .. }) => *through = 0,
                (Some(RemovedRule::FollowTheEarlierStream), Content::Numbered { progress, .. }) => {
                    progress.after = None
                }
                (
                    Some(RemovedRule::WaitForTheFloor),
                    Content::Numbered { number, progress, .. },
                ) => progress.floor = *number,
                (Some(RemovedRule::KeepUntilReleased), Content::Acknowledgement(ack)) => {
                    ack.released += 100
                }
                _ => {}
            }
        }
    }

    fn deliver(&mut self, packet: &Payload) {
        let Hop { from, to, operation: Operation::Forward(batch) } = Hop::read(packet).unwrap()
        else {
            unreachable!()
        };
        let (batch, _) = Codec { me: &to, keys: None }.decode(batch);
        if let Some(receipt) = self.round(&to, |core| core.receive(batch)) {
            self.receipts.insert((from, to), receipt);
        }
    }

    fn consume(&mut self) {
        for edge in EDGES.map(name) {
            let taken = self.round(&edge, |core| {
                let appetite = Appetite { messages: usize::MAX, bytes: u64::MAX, lease: None };
                let taken = core.take(&"work".parse().unwrap(), appetite).unwrap();
                taken.iter().for_each(|(lease, _)| {
                    core.settle(lease, &"app@ship".parse().unwrap(), Settlement::Acknowledge)
                        .unwrap()
                });
                taken
            });
            for (_, delivery) in taken.into_iter().flatten() {
                let lane = (edge.clone(), delivery.message.header.priority);
                self.delivered.entry(lane).or_default().push(number(&delivery.message.payload));
            }
        }
    }

    pub fn heal_and_settle(&mut self) -> Result<(), String> {
        self.nodes.values().for_each(|(_, storage)| storage.disk().fails_next_commit = false);
        for _ in 0..300 {
            for way in self.ways.clone() {
                self.offer(&way);
                std::mem::take(&mut self.wire).iter().for_each(|packet| self.deliver(packet));
            }
            self.consume();
            let mut figures = self.nodes.values().map(|(core, _)| core.figures());
            if figures.all(|figures| {
                figures.custody.is_empty() && figures.unreleased.values().all(|count| *count == 0)
            }) {
                return Ok(());
            }
            self.now = self.now + Duration::from_secs(3);
        }
        Err("the network never settled".into())
    }

    pub fn dead_letters(&mut self) -> BTreeSet<u64> {
        let mut numbers = BTreeSet::new();
        for (core, _) in self.nodes.values_mut() {
            let mut after = 0;
            while let Some(letter) = core.read_dead_letter(&Selection::default(), after).found {
                numbers.insert(number(&letter.message.payload));
                after = letter.number;
            }
        }
        numbers
    }

    /// Only dead letters, and early arrivals that a probe has yet to pass, may still hold a body.
    pub fn check_nothing_is_left(&mut self) -> Result<(), String> {
        for (node, (core, storage)) in &mut self.nodes {
            core.commit().unwrap();
            let Disk { tables, bodies, .. } = &*storage.disk();
            let rows = |table| tables.get(table).map_or(0, BTreeMap::len);
            if bodies.len() != rows("dead_letters") + rows("inbox_expiries") {
                return Err(format!("{node} leaks bodies"));
            }
        }
        Ok(())
    }
}

fn number(payload: &Payload) -> u64 {
    str::from_utf8(&payload.body).unwrap().parse().unwrap()
}
