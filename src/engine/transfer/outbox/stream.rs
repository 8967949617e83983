//! One stream of an origin: how far it has come, and how its numbers get on their way.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::engine::transfer::{Context, Heading};
use crate::ledger::{Key, Ledger, StoredMessage, Table};
use crate::model::{
    Address, ItemKind, Label, Mark, Name, NodeName, Position, Priority, StreamId, Timestamp, Token,
};

pub const STREAMS: Table<StreamId, Stream> = Table::new("outbox_streams");

const MAX_SENDERS: usize = 32;

#[derive(Serialize, Encode, Decode)]
pub struct Stream {
    #[n(0)]
    pub destination: NodeName,
    #[n(1)]
    pub priority: Priority,
    /// Orders the streams to one destination at one priority.
    #[n(2)]
    pub opened: u64,
    /// Keys the tags in message ids.
    #[n(3)]
    pub secret: u64,
    #[n(4)]
    pub last: u64,
    #[n(5)]
    pub released: u64,
    #[n(6)]
    pub floor: u64,
    #[n(7)]
    pub messages: u64,
    #[n(8)]
    pub bytes: u64,
    #[n(9)]
    pub last_used: Timestamp,
    /// How often its destination was found to have gone back in time.
    #[cbor(n(10), default)]
    pub epoch: u32,
    /// The times of its first message and of its destination's last confirmation, by the system's clock.
    #[n(11)]
    pub opened_at: Option<Timestamp>,
    #[n(12)]
    pub confirmed_at: Option<Timestamp>,
    /// Numbers that its destination has lost, and of which nothing may be said to it yet.
    #[n(13)]
    pub refilling: Option<std::ops::RangeInclusive<u64>>,
    /// How many of its numbers have ended. Release 0.2 stored none.
    #[n(14)]
    pub ended: Option<u64>,
    /// How much it has heard of its destination's news of ends.
    #[cbor(n(15), default)]
    pub heard: Mark,
    #[cbor(n(16), default)]
    pub spares: u64,
    #[cbor(n(17), default)]
    pub spare_bytes: u64,
    /// How many of `messages` are the nodes' own business.
    #[cbor(n(18), default)]
    pub uncounted: u64,
    /// How many of applications' messages its destination lost in this epoch, and since when it had them.
    #[cbor(n(19), default)]
    pub lost: u64,
    #[n(20)]
    pub lost_since: Option<Timestamp>,
    /// All who have sent in it, by which an id can be checked. `None` if they are too many.
    #[n(21)]
    pub senders: Option<BTreeSet<Name>>,
    /// The last number that had left when its destination was last found to have gone back.
    #[cbor(n(22), default)]
    pub doubted: u64,
    /// The size of its largest message since it last had none.
    #[cbor(n(23), default)]
    pub largest_bytes: u64,
    /// The most that its destination had confirmed whenever it was found to have gone back.
    #[cbor(n(24), default)]
    pub accounted: u64,
    /// How far it is acknowledged, where that was more than one round could settle.
    #[n(25)]
    pub settling: Option<u64>,
    /// Its destination's last acknowledgement had news of ends.
    #[cbor(n(26), default)]
    pub is_told_of_ends: bool,
    #[serde(skip)]
    #[cbor(skip)]
    pub live: Live,
}

/// What a restart may forget.
#[derive(Default)]
pub struct Live {
    /// Nothing above it has ever left this node.
    pub offered: u64,
    /// Changes at each resend, which voids the answers to earlier probes.
    pub probe_token: Token,
    pub probe_at: Option<Timestamp>,
    pub fruitless_probes: u32,
    pub released_at_resend: Option<u64>,
    /// How often it has asked for such news since the last came.
    pub fruitless_questions: u32,
    /// The next question comes of a change among the links, and so does not count.
    pub is_asked_early: bool,
    /// The last spare copy that was given up had this number, so the search for the next starts there.
    pub oldest_spare: u64,
    /// Its destination wants its record.
    pub question: Option<Mark>,
}

/// A destination and priority.
pub type Lane = (NodeName, Priority);

impl Stream {
    pub fn new((destination, priority): Lane) -> Self {
        Self {
            destination,
            priority,
            opened: 0,
            secret: 0,
            last: 0,
            released: 0,
            floor: 1,
            messages: 0,
            bytes: 0,
            last_used: Timestamp::default(),
            epoch: 0,
            opened_at: None,
            confirmed_at: None,
            refilling: None,
            ended: Some(0),
            heard: Mark::default(),
            spares: 0,
            spare_bytes: 0,
            uncounted: 0,
            lost: 0,
            lost_since: None,
            doubted: 0,
            largest_bytes: 0,
            accounted: 0,
            settling: None,
            is_told_of_ends: false,
            senders: Some(BTreeSet::new()),
            live: Live::default(),
        }
    }

    /// The highest number that its destination has acknowledged in this epoch.
    pub fn confirmed(&self) -> u64 {
        self.settling.unwrap_or(self.released)
    }

    pub fn counted_messages(&self) -> u64 {
        self.messages.saturating_sub(self.uncounted)
    }

    /// Whether its destination has messages that have not ended, as far as this node knows.
    pub fn awaits_ends(&self) -> bool {
        self.opened_at.is_some() && self.ended.is_some_and(|ended| ended < self.released)
    }

    pub fn note_sender(&mut self, sender: &Name) {
        if let Some(senders) = self.senders.as_mut().filter(|it| !it.contains(sender)) {
            senders.insert(sender.clone());
        }
        self.senders.take_if(|senders| senders.len() > MAX_SENDERS);
    }

    pub fn save(&self, ledger: &mut Ledger, id: StreamId) {
        assert!(self.released < self.floor, "a released number could be sent again");
        assert!(self.floor <= self.last + 1, "the floor is past a number that is yet to be given");
        ledger.put(&STREAMS, &id, self);
    }

    pub fn awaits_refill(&self, number: u64) -> bool {
        self.refilling.as_ref().is_some_and(|pending| pending.contains(&number))
    }

    pub fn place(&self) -> (Lane, u64) {
        ((self.destination.clone(), self.priority), self.opened)
    }

    pub fn heading(&self, stream: StreamId) -> Heading<'_> {
        Heading { to: &self.destination, stream, priority: self.priority }
    }

    pub fn tag(&self, number: u64, sender: &Address) -> u32 {
        let digest = Sha256::digest((self.secret, number, sender.clone()).to_bytes());
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
    }

    pub fn line_up(
        &self,
        context: &mut Context,
        position: Position,
        last: Position,
        stored: &StoredMessage,
    ) {
        let label = Label {
            age: stored.age(context.now),
            lifetime: stored.message.header.lifetime,
            uncounted: (position != last || !stored.message.header.is_counted()).into(),
            ..context.label(self.heading(position.stream), ItemKind::Message, position.number)
        };
        let header = &stored.message.header;
        let chunks = stored.message.header.chunks();
        let bytes = match position == last {
            true => {
                stored.body().bytes - chunks.bytes
                    + (header.label_bytes(&stored.message.payload) + header.target_bytes()) as u64
            }
            false => chunks.bytes / u64::from(chunks.parts),
        };
        context.send(label, bytes);
    }
}
