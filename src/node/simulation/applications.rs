//! The applications on the two edges, and the history of what they saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::FutureExt;

use super::network::{EDGES, Network};
use super::process::Waiting;
use super::service::Service;
use super::workers::Workers;
use crate::engine::access::{Caller, Proof};
use crate::engine::call::{CallResult, ReturnPath};
use crate::engine::condition::ConditionRequest;
use crate::engine::intake::{Expecting, Submission};
use crate::engine::queue::{ReceiveLimits, Return, Verdict};
use crate::engine::repair::{Repair, Repairing};
use crate::engine::{Core, Delivery, Settlement, WakeKey};
use crate::model::{
    Address, Cause, Chunks, Compression, Condition, Draft, Event, Header, HeaderKey, Lease,
    MessageId, Name, NodeName, Outcome, Packing, Payload, Priority, Reason, Refusal, ReplyKind,
    Role, Timestamp,
};
use crate::soap::Version;

pub const ATTEMPTS: u32 = 3;
/// Within which a conditional message is to be processed.
pub const WINDOW: Duration = Duration::from_secs(60);
/// The service of the last one can take a repeat.
pub const PUSHED: [&str; 5] = ["pushed", "keyed", "overtaking", "both", "repeating"];
pub const KEYS: u64 = 3;
const LEASE: Duration = Duration::from_secs(5);

/// What comes through `fan` reaches each edge's `copies`, and the origin's by two ways.
pub fn edge_settings(other: &str) -> String {
    let pushed = format!("deliver = 'http://127.0.0.1:9', attempts = {ATTEMPTS}");
    format!(
        "queues = {{ work = {{}}, leased = {{}}, calls = {{}}, copies = {{}}, pushed = {{ {pushed} }}, \
         keyed = {{ {pushed}, order = 'key' }}, overtaking = {{ {pushed}, on_stuck = 'overtake' }}, \
         repeating = {{ {pushed}, on_ambiguous_timeout = 'retry' }}, \
         both = {{ {pushed}, order = 'key', on_stuck = 'overtake' }} }}\n\
         exchanges.fan = {{ type = 'fanout', bindings = [{{ to = 'copies' }}, {{ to = 'back@{other}' }}] }}\n\
         exchanges.back = {{ type = 'fanout', bindings = [{{ to = 'copies' }}, {{ to = 'copies@{other}' }}] }}\n"
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OneWay,
    Conditional,
    /// Its consumer is careless with leases.
    Leased,
    /// To this queue, whose service is unreliable.
    Pushed(&'static str),
    Call,
    FannedOut,
}

pub struct Sent {
    pub id: MessageId,
    pub kind: Kind,
    pub origin: NodeName,
    pub priority: Priority,
    pub at: Timestamp,
    pub is_short_lived: bool,
}

/// Each message's body is its number. All of it was confirmed by a node.
#[derive(Default)]
pub struct History {
    /// How many runs left their origins before the network healed.
    pub runs: u32,
    /// How many batches went on side lanes.
    pub side_batches: usize,
    /// When any node started again with its disk.
    pub restarts: Vec<Timestamp>,
    pub sent: BTreeMap<u64, Sent>,
    /// By queue, in the order in which they were processed.
    pub processed: BTreeMap<Address, Vec<(u64, Timestamp)>>,
    /// What the service meant by each answer to a message, whether or not its node heard of it.
    pub pushes: BTreeMap<u64, Vec<Verdict>>,
    /// The number in each call's reply, or `None` for a dead-letter notice.
    pub replies: BTreeMap<u64, Option<u64>>,
    pub outcomes: BTreeMap<u64, Vec<Outcome>>,
    /// Those that were handed out while another lease on them held.
    pub shared: Vec<u64>,
    /// Each with whether its operator was told that that was in time.
    pub cancelled: BTreeMap<u64, bool>,
    /// Those that a consumer or the service may have run, whether or not their node heard of it.
    pub seen: BTreeSet<u64>,
}

struct Held {
    node: NodeName,
    lease: Lease,
    number: u64,
    /// When it lapses, and the node's life in which it was given.
    term: (Timestamp, u64),
}

#[derive(Default)]
pub struct Applications {
    pub history: History,
    numbers: u64,
    held: Vec<Held>,
    workers: Workers,
    calls: BTreeMap<u64, Waiting<CallResult>>,
}

pub fn caller(node: &NodeName) -> Caller {
    Caller { address: at(node, "app"), proof: Proof::Word }
}

pub fn at(node: &NodeName, name: &str) -> Address {
    Address::new(&name.parse().unwrap(), node)
}

pub fn edges() -> [NodeName; 2] {
    EDGES.map(|edge| edge.parse().unwrap())
}

pub fn number(mut delivery: Delivery) -> u64 {
    delivery.unpack().unwrap();
    str::from_utf8(&delivery.message.payload.body).unwrap().parse().unwrap()
}

pub fn take(
    core: &mut Core,
    node: &NodeName,
    queue: &str,
    messages: usize,
    lease: Option<Duration>,
) -> Vec<(Lease, Delivery)> {
    let (limits, queue) =
        (ReceiveLimits { messages, bytes: u64::MAX, lease }, queue.parse::<Name>());
    core.queues().take(&caller(node), &queue.unwrap(), limits, Duration::ZERO).unwrap()
}

/// Each byte after the third is a part. `None` if their upload fails.
pub fn with_parts(network: &mut Network, mut header: Header, text: &str) -> Option<Draft> {
    let (head, rest) = text.split_at(text.len().min(3));
    let parts = Vec::from_iter(rest.bytes().map(|digit| vec![digit].into()));
    if !parts.is_empty() {
        let (sender, of) = (caller(&header.sender.node), header.clone());
        let chunks = network
            .node(&header.sender.node)
            .run(move |core| core.upload(&sender, &of, Chunks::default(), parts))?
            .ok()?;
        let (bytes, compression) = (text.len() as u64, Compression::None);
        header.packing = Some(Packing { bytes, compression, chunks, digest: None }.into());
    }
    Some(Draft {
        header: header.into(),
        payload: Payload { body: head.to_owned().into(), ..Payload::default() },
    })
}

impl Applications {
    /// One thing that an application does.
    pub fn step(&mut self, network: &mut Network) {
        let edge = network.rng.choice(edges()).unwrap();
        let queue = network.rng.choice(PUSHED).unwrap();
        let others = [Kind::Conditional, Kind::Leased, Kind::Call, Kind::FannedOut];
        let other = network.rng.choice(others).unwrap();
        match network.rng.u8(..70) {
            0..8 => self.send(network, Kind::OneWay),
            8..16 => self.send(network, other),
            16..18 | 40..46 => self.send(network, Kind::Pushed(queue)),
            18..22 => self.consume(network, &edge),
            22..26 => self.borrow(network, &edge),
            26..30 => {
                let settlements = [
                    Settlement::Acknowledge,
                    Settlement::Release(Return::ToItsPlace),
                    Settlement::Release(Return::Delayed(LEASE)),
                    Settlement::Reject(Reason::new(Cause::Rejected, "simulated")),
                ];
                let settlement = network.rng.choice(settlements).unwrap();
                self.give_back(network, settlement);
            }
            46..48 => self.cancel(network, &edge),
            30..37 | 48.. => self.push(network, &at(&edge, queue), Service::Unreliable),
            _ => self.ask(network),
        }
    }

    /// Every consumer does its job well. It says whether any of them still waits.
    pub fn catch_up(&mut self, network: &mut Network, service: Service) -> bool {
        for edge in edges() {
            self.consume(network, &edge);
            self.borrow(network, &edge);
            for queue in PUSHED.repeat(3) {
                self.push(network, &at(&edge, queue), service);
            }
        }
        while !self.held.is_empty() {
            self.give_back(network, Settlement::Acknowledge);
        }
        self.ask(network);
        !self.calls.is_empty()
    }

    pub fn send(&mut self, network: &mut Network, kind: Kind) {
        let (rng, mut edges) = (&mut network.rng, edges());
        rng.shuffle(&mut edges);
        let [origin, far] = edges;
        self.numbers += 1;
        let to = match kind {
            Kind::OneWay | Kind::Conditional => at(&far, "work"),
            Kind::Leased => at(&far, "leased"),
            Kind::Pushed(queue) => at(&far, queue),
            Kind::Call => at(&far, "calls"),
            Kind::FannedOut => at(&origin, "fan"),
        };
        let (is_short_lived, priority) = (rng.u8(..8) == 0, rng.u8(3..5).try_into().unwrap());
        let lifetime = match is_short_lived && kind != Kind::Conditional {
            true => Duration::from_millis(rng.u64(1..8000)),
            false => Duration::from_hours(100),
        };
        let key = HeaderKey::from_wire((self.numbers % KEYS).to_string());
        let header =
            Header { priority, key, ..Header::new(at(&origin, "app"), to, Role::OneWay, lifetime) };
        // One in four has its digits behind some padding, in parts.
        let width = if rng.u8(..4) == 0 { rng.usize(4..8) } else { 0 };
        let text = format!("{:0width$}", self.numbers);
        let Some(draft) = with_parts(network, header, &text) else { return };
        let condition = Condition {
            event: Some(Event::Processed),
            within: Some(WINDOW),
            ..Condition::default()
        };
        let submission = Submission {
            expecting: (kind == Kind::Call)
                .then(|| Expecting::Call(ReturnPath::connection(Version::V11).into())),
            condition_request: ConditionRequest::of(
                None,
                (kind == Kind::Conditional).then_some(condition),
                None,
            ),
            ..draft.into()
        };
        let sender = caller(&origin);
        if let Some(Ok(accepted)) =
            network.node(&origin).take_in(move |core| core.accept(&sender, submission))
        {
            let sent =
                Sent { id: accepted.id(), kind, origin, priority, at: network.now, is_short_lived };
            self.history.sent.insert(self.numbers, sent);
            if kind == Kind::Call {
                self.await_reply(network, self.numbers);
            }
        }
    }

    fn note_processed(&mut self, queue: Address, number: u64, now: Timestamp) {
        self.history.processed.entry(queue).or_default().push((number, now));
    }

    /// Takes and settles in one commit. A request gets its own number back.
    fn consume(&mut self, network: &mut Network, edge: &NodeName) {
        for queue in ["work", "copies", "calls"] {
            let node = edge.clone();
            let processed = network.node(edge).run(move |core| {
                let taken = take(core, &node, queue, usize::MAX, None);
                Vec::from_iter(taken.into_iter().map(|(lease, delivery)| {
                    core.settle(&caller(&node), vec![lease], &answer(&node, &delivery)).unwrap();
                    number(delivery)
                }))
            });
            for number in processed.into_iter().flatten() {
                self.note_processed(at(edge, queue), number, network.now);
            }
        }
    }

    fn borrow(&mut self, network: &mut Network, edge: &NodeName) {
        let node = edge.clone();
        let taken = network.node(edge).run(move |core| take(core, &node, "leased", 3, Some(LEASE)));
        let (now, life) = (network.now, network.node(edge).life);
        for (lease, delivery) in taken.into_iter().flatten() {
            let number = number(delivery);
            self.history.seen.insert(number);
            if self
                .held
                .iter()
                .any(|held| held.number == number && held.term.0 > now && held.term.1 == life)
            {
                self.history.shared.push(number);
            }
            self.held.push(Held { node: edge.clone(), lease, number, term: (now + LEASE, life) });
        }
    }

    /// Its lease may have lapsed long ago.
    fn give_back(&mut self, network: &mut Network, settlement: Settlement) {
        let Some(index) = network.rng.choice(0..self.held.len()) else { return };
        let Held { node, lease, number, .. } = self.held.swap_remove(index);
        let (consumer, is_processed) =
            (caller(&node), matches!(settlement, Settlement::Acknowledge));
        match network.node(&node).run(move |core| core.settle(&consumer, vec![lease], &settlement))
        {
            Some(Ok(())) if is_processed => {
                self.note_processed(at(&node, "leased"), number, network.now)
            }
            Some(Ok(()) | Err(Refusal::StaleLease)) | None => {}
            Some(Err(refusal)) => panic!("{refusal}"),
        }
    }

    /// A worker may be interrupted after any of its steps.
    fn push(&mut self, network: &mut Network, queue: &Address, service: Service) {
        for _ in 0..network.rng.u8(1..8) {
            self.workers.step(network, &mut self.history, queue, service);
        }
    }

    /// An operator, at either end, tries one of the latest messages.
    fn cancel(&mut self, network: &mut Network, edge: &NodeName) {
        let latest = self
            .history
            .sent
            .iter()
            .rev()
            .filter(|(_, it)| !matches!(it.kind, Kind::FannedOut | Kind::Conditional));
        // Half of the time it is one that a consumer or a service has had.
        let only_seen = network.rng.bool();
        let latest = latest.filter(|(number, _)| !only_seen || self.history.seen.contains(number));
        let among = if only_seen { 3 } else { 30 };
        let Some((number, sent)) = latest.take(among).nth(network.rng.usize(..among)) else {
            return;
        };
        let (id, operator) = (sent.id, Caller::operator(edge));
        let repaired =
            network.node(edge).run(move |core| core.repair(&operator, id, None, &Repair::Cancel));
        if let Some(Ok(Repairing::Done(repaired))) = repaired {
            self.history.cancelled.insert(*number, repaired.in_time);
        }
    }

    fn await_reply(&mut self, network: &mut Network, call: u64) {
        let Sent { id, origin, .. } = &self.history.sent[&call];
        let (id, sender) = (*id, caller(origin));
        let result = move |core: &mut Core| core.calls().call_result(&sender, id).ok().flatten();
        self.calls.insert(call, network.node(origin).wait(WakeKey::Message(id), result));
    }

    /// Senders look at their calls and their conditions.
    fn ask(&mut self, network: &mut Network) {
        for (call, mut waiting) in std::mem::take(&mut self.calls) {
            match (&mut waiting).now_or_never() {
                None => drop(self.calls.insert(call, waiting)),
                Some(Ok(Some(CallResult::Replied(reply)))) => {
                    self.history.replies.insert(call, Some(number(*reply)));
                }
                Some(Ok(Some(CallResult::DeadLettered { .. }))) => {
                    self.history.replies.insert(call, None);
                }
                Some(_) => self.await_reply(network, call),
            }
        }
        for (number, sent) in
            self.history.sent.iter().filter(|(_, it)| it.kind == Kind::Conditional)
        {
            let (id, sender) = (sent.id, caller(&sent.origin));
            let assessment = network
                .node(&sent.origin)
                .run(move |core| core.conditions().assessment(&sender, id, u64::MAX).unwrap());
            let outcomes = self.history.outcomes.entry(*number).or_default();
            outcomes.extend(
                assessment.flatten().map(|it| it.outcome).filter(|it| *it != Outcome::Pending),
            );
            outcomes.dedup();
        }
    }
}

fn answer(node: &NodeName, request: &Delivery) -> Settlement {
    let Role::Request { reply_to, .. } = &request.message.header.role else {
        return Settlement::Acknowledge;
    };
    let role = Role::Reply { relates_to: request.message.id, status: 200, kind: ReplyKind::Result };
    let header = Header::new(at(node, "app"), reply_to.clone(), role, Duration::from_hours(100));
    let payload =
        Payload { body: number(request.clone()).to_string().into(), ..Payload::default() };
    Settlement::Reply(Draft { header: header.into(), payload }.into())
}
