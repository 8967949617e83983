//! Whoever uses one edge: what they have been told, and the random arguments that they make of it.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::Core;
use crate::engine::access::{Caller, Proof};
use crate::engine::condition::ConditionRequest;
use crate::engine::intake::{IdKind, OwnId, Submission};
use crate::model::{
    Address, Binding, Chunks, Compression, Condition, Draft, Event, Header, HeaderKey, Lease,
    Manner, Match, Meaning, MessageId, Name, NodeName, Packing, Payload, Refusal, Role,
};
use crate::node::simulation::applications::{at, edges};

/// Everything that it remembers may be stale, as after a restart of its node.
#[derive(Clone)]
pub struct User {
    pub node: NodeName,
    /// It is replaced for each round, so that a round which fails is not repeated exactly.
    pub rng: fastrand::Rng,
    pub names: &'static [&'static str],
    pub ids: Vec<MessageId>,
    /// The messages and groups that it has sent with a condition.
    pub evaluated: Vec<MessageId>,
    pub received: Vec<MessageId>,
    pub binding_requests: Vec<MessageId>,
    pub leases: Vec<Lease>,
    pub reply_queues: Vec<Name>,
    /// The queues that have workers, and the leases that those have yet to report on.
    pub pushed_queues: BTreeSet<Name>,
    pub pushes: Vec<Lease>,
    /// The queues whose workers were stopped by a reload, and have not yet told the core.
    pub stopping: BTreeSet<Name>,
}

pub fn nothing_to_ask() -> Refusal {
    Refusal::NotFound("there is nothing to ask about".into())
}

/// Chooses one of the items, and most often one of the latest.
pub fn recent<T: Clone>(items: &[T], rng: &mut fastrand::Rng) -> Result<T, Refusal> {
    let reach = rng.choice([1, 3, 12, 100]).unwrap();
    rng.choice(&items[items.len().saturating_sub(reach)..]).cloned().ok_or_else(nothing_to_ask)
}

impl User {
    pub fn new(node: NodeName, names: &'static [&'static str]) -> Self {
        Self {
            node,
            rng: fastrand::Rng::with_seed(0),
            names,
            ids: Vec::new(),
            evaluated: Vec::new(),
            received: Vec::new(),
            binding_requests: Vec::new(),
            leases: Vec::new(),
            reply_queues: Vec::new(),
            pushed_queues: BTreeSet::new(),
            pushes: Vec::new(),
            stopping: BTreeSet::new(),
        }
    }

    pub fn replace_workers(&mut self, pushed_queues: BTreeSet<Name>) {
        self.stopping.extend(std::mem::replace(&mut self.pushed_queues, pushed_queues));
    }

    pub fn application(&self) -> Caller {
        Caller { address: at(&self.node, "anonymous"), proof: Proof::Word }
    }

    pub fn operator(&self) -> Caller {
        Caller::operator(&self.node)
    }

    pub fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    /// Makes a value once in `times`.
    pub fn one_in<T>(&mut self, times: u8, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.rng.u8(..times) == 0).then(|| make(self))
    }

    pub fn id(&mut self) -> Result<MessageId, Refusal> {
        recent(&self.ids, &mut self.rng)
    }

    pub fn lease(&mut self) -> Result<Lease, Refusal> {
        recent(&self.leases, &mut self.rng)
    }

    pub fn name(&mut self) -> Name {
        self.rng.choice(self.names).unwrap().parse().unwrap()
    }

    /// Unlike `name`, it may be a reply queue that the node has named.
    pub fn queue(&mut self) -> Name {
        let reply_queue = self.one_in(5, |user| recent(&user.reply_queues, &mut user.rng).ok());
        reply_queue.flatten().unwrap_or_else(|| self.name())
    }

    pub fn address(&mut self) -> Address {
        Address::new(&self.name(), &self.pick(edges()))
    }

    pub fn duration(&mut self) -> Duration {
        Duration::from_millis(self.pick([1, 30, 500, 3000, 3_600_000]))
    }

    pub fn binding(&mut self) -> Binding {
        let to =
            if self.rng.bool() { self.address() } else { Address::new(&self.queue(), &self.node) };
        Binding { to, key: String::new(), rule: Match::All, headers: Default::default() }
    }

    pub fn condition(&mut self) -> Condition {
        if self.rng.u8(..4) > 0 {
            return Condition {
                queue: self.one_in(3, |user| user.address().into()),
                event: Some(self.pick([Event::Arrived, Event::Read, Event::Processed])),
                within: self.one_in(2, Self::duration),
                receipts: self.one_in(10, |_| Manner::Explicit),
                at_most: self.one_in(10, |_| 1),
                means: self.one_in(10, |_| Meaning::Failure),
                ..Condition::default()
            };
        }
        let members = Vec::from_iter((0..self.rng.u8(1..4)).map(|_| self.condition()));
        match self.rng.u8(..3) {
            0 => Condition { all: members, ..Condition::default() },
            1 => Condition { any: members, ..Condition::default() },
            _ => Condition { of: members, at_least: Some(1), ..Condition::default() },
        }
    }

    /// Now and then the body has parts, which are uploaded first.
    pub fn draft(&mut self, core: &mut Core, mut header: Header) -> Result<Draft, Refusal> {
        if self.rng.u8(..10) == 0 {
            let sender = Caller { address: header.sender.clone(), proof: Proof::Node };
            let chunks = core.upload(&sender, &header, Chunks::default(), vec!["dy".into(); 2])?;
            let packing =
                Packing { bytes: 6, compression: Compression::None, chunks, digest: None };
            header.packing = Some(packing.into());
        }
        Ok(Draft {
            header: header.into(),
            payload: Payload { body: "bo".into(), ..Payload::default() },
        })
    }

    pub fn message(&mut self, core: &mut Core) -> Result<Submission, Refusal> {
        let lifetime = self.one_in(3, Self::duration).unwrap_or(Duration::from_hours(2));
        let header = Header {
            key: HeaderKey::from_wire(self.pick(["k", "l"]).into()),
            priority: self.pick([0, 4, 4, 9]).try_into().unwrap(),
            delay: self.one_in(6, Self::duration).filter(|it| *it < lifetime).unwrap_or_default(),
            ..Header::new(self.application().address, self.address(), Role::OneWay, lifetime)
        };
        let own_id = self.one_in(6, |user| OwnId {
            text: user.rng.u8(..4).to_string(),
            kind: user.pick([IdKind::IdempotencyKey, IdKind::MessageId]),
            content: [user.rng.u8(..2); 32],
            headers: Default::default(),
            place: 0,
            without_credentials: None,
            also_under: None,
        });
        let condition_request = ConditionRequest::of(
            self.one_in(20, Self::name),
            self.one_in(5, Self::condition),
            self.one_in(10, Self::address),
        );
        Ok(Submission { own_id, condition_request, ..self.draft(core, header)?.into() })
    }
}
