//! What every part of the core works with, and where it leaves what others must hear of.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::access::{Gate, Names, Rights};
use crate::engine::ends::Copies;
use crate::engine::event::{Followed, MessageEvent, Step, Subject, UnsignedProof};
use crate::engine::own_queues::outcome_queue;
use crate::engine::room::{Claim, Room};
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{
    Address, End, Feedback, Message, MessageId, Name, NodeName, Refusal, Role, SequenceId,
    Timestamp, Watched,
};
use crate::topology::Topology;

/// What a waiting request wants to hear of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WakeKey {
    Link(NodeName),
    /// Wakes those who wait to take from a queue. Once one of them finds nothing, so would the rest.
    Messages(Name),
    /// For any other change in it.
    Queue(Name),
    Message(MessageId),
    /// A held message of it has been accepted.
    Sequence(SequenceId),
    Incidents,
    /// There are some to be signed.
    Proofs,
    /// The rules have changed, so whoever waits must show its right again.
    Everything,
}

pub struct Round {
    pub me: NodeName,
    pub now: Timestamp,
    /// The system's time. It is only for showing to people.
    pub wall: Timestamp,
    pub rights: Rights,
    pub ledger: Ledger,
    pub room: Room,
    pub has_archive: bool,
    pub events: Vec<MessageEvent>,
    pub copies: Copies,
    /// What has gone wrong, for the node's status.
    pub troubles: Vec<String>,
    pub woken: BTreeSet<WakeKey>,
}

impl Round {
    pub fn new(me: NodeName, rights: Rights, mut ledger: Ledger, now: Timestamp) -> Self {
        let mut room = Room::default();
        room.configure(&mut ledger, &rights.topology, &me);
        Self {
            room,
            me,
            now,
            wall: now,
            rights,
            copies: Copies::load(&mut ledger),
            ledger,
            has_archive: false,
            events: Vec::new(),
            troubles: Vec::new(),
            woken: BTreeSet::new(),
        }
    }

    pub fn gate<'a>(&'a self, names: Names<'a>) -> Gate<'a> {
        Gate { me: &self.me, rights: &self.rights, names }
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.rights.topology
    }

    /// Checks that the store has room for so many more bytes.
    pub fn check_room(&mut self, claim: Claim, bytes: u64) -> Result<(), Refusal> {
        self.room.check(&mut self.ledger, claim, bytes)
    }

    pub fn is_full(&self) -> bool {
        self.room.is_full(&self.ledger)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.room.is_nearly_full(&self.ledger)
    }

    pub fn wall_time(&self, at: Timestamp) -> Timestamp {
        self.wall + at.since(self.now) - self.now.since(at)
    }

    pub fn here(&self, name: &Name) -> Address {
        Address::new(name, &self.me)
    }

    pub fn wake_queue(&mut self, queue: Name) {
        self.woken.extend([WakeKey::Messages(queue.clone()), WakeKey::Queue(queue)]);
    }

    pub fn wake(&mut self, key: WakeKey) {
        self.woken.insert(key);
    }

    /// Lets go of a copy for good, and has its origin told how it ended.
    pub fn end(&mut self, stored: StoredMessage, end: End) {
        self.copies.end(&mut self.ledger, stored, end);
    }

    pub fn emit(&mut self, stored: &StoredMessage, step: Step) {
        if borrows_its_id(&stored.message) {
            return;
        }
        let subject = Subject::of(&stored.message);
        let watched = stored.watched();
        let mut followed = self.followed(&stored.message);
        let header = &stored.message.header;
        if let Some(followed) = followed
            .as_mut()
            .filter(|_| header.feedback.contains(&Feedback::Proof) && header.to.node == self.me)
            && let Some(result) = step.ending()
        {
            followed.proof = Some(
                UnsignedProof { stored: self.ledger.share(stored), time: self.wall, result }.into(),
            );
        }
        self.events.push(MessageEvent { subject, watched, followed, step });
    }

    pub fn followed<Body>(&self, Message { id, header, .. }: &Message<Body>) -> Option<Followed> {
        let is_awaited =
            header.feedback.contains(&Feedback::Updates) && header.sender.node != self.me;
        // Faults and outcomes of the node's own making only borrow their ids.
        ((self.has_archive || !header.feedback.is_empty()) && header.is_from_an_application()).then(
            || Followed {
                id: *id,
                copy: header.copy_id(),
                proof: None,
                origin: is_awaited.then(|| (header.sender.node.clone(), header.priority)),
            },
        )
    }

    pub fn emit_for(&mut self, copy: Watched, step: Step) {
        self.events.push(MessageEvent {
            subject: Subject::Counted(copy.id),
            watched: Some(copy),
            followed: None,
            step,
        });
    }
}

/// An outcome that waits to be sent, and a fault of the node's own making, have the id of the message
/// that they are about. What happens to them must not pass for news of that message.
pub fn borrows_its_id<Body>(Message { id, header, .. }: &Message<Body>) -> bool {
    match header.role {
        Role::Reply { relates_to, .. } => relates_to == *id,
        _ => header.to.name.is_reserved() && header.to.name == outcome_queue(),
    }
}
