//! One stream of an origin: how far it has come, and how its numbers get on their way.

use minicbor::{Decode, Encode};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::engine::transfer::{Context, Heading};
use crate::ledger::{Key, Ledger, StoredMessage, Table};
use crate::model::{
    Address, ItemKind, Label, NodeName, Position, Priority, StreamId, Timestamp, Token,
};

pub const STREAMS: Table<StreamId, Stream> = Table::new("outbox_streams");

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
}

/// A destination and priority.
pub type Lane = (NodeName, Priority);

impl Stream {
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
            ..context.label(self.heading(position.stream), ItemKind::Message, position.number)
        };
        let header = &stored.message.header;
        let chunks = stored.message.header.chunks();
        let bytes = match position == last {
            true => {
                stored.body().bytes - chunks.bytes
                    + header.label_bytes(&stored.message.payload) as u64
            }
            false => chunks.bytes / u64::from(chunks.parts),
        };
        context.send(label, bytes);
    }
}
