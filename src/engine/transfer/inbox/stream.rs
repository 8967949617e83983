//! One stream at its destination: how far it has come, and what it takes next.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{Hold, Ledger, StoredMessage};
use crate::model::{Chunks, Confirmed, Gaps, Mark, Priority, StreamId, Timestamp};

#[derive(Default, Serialize, Encode, Decode)]
pub struct Stream {
    #[n(0)]
    pub priority: Priority,
    #[n(1)]
    pub released: u64,
    #[n(2)]
    pub floor: u64,
    #[n(3)]
    pub gate: StreamGate,
    /// The streams that wait for this one to pass a number.
    #[n(4)]
    pub followers: BTreeSet<(u64, StreamId)>,
    #[n(5)]
    pub early_messages: u64,
    #[n(6)]
    pub early_bytes: u64,
    #[n(7)]
    pub gaps: Option<Gaps>,
    /// The parts that have been released, of a message that has not.
    #[n(8)]
    pub partial: Option<Chunks>,
    /// What the origin says that this node has told it. `None` for an origin of the first release.
    #[n(9)]
    pub confirmed: Option<Confirmed>,
    /// When it last released a message, by the system's clock.
    #[n(10)]
    pub released_at: Option<Timestamp>,
    /// Messages that it will never take, by number, each with the most bytes that it could.
    #[cbor(n(11), default)]
    pub too_large: BTreeMap<u64, u64>,
    /// Each number up to this one has been given a ticket, or has ended. Release 0.2 stored none.
    #[n(12)]
    pub ticketed: Option<u64>,
    /// How many of its numbers have ended, and how many changes of its ends there have been.
    #[cbor(n(13), default)]
    pub ended: u64,
    #[cbor(n(14), default)]
    pub changes: u64,
    /// How much of that news the origin has. `None` if it wants none.
    #[n(15)]
    pub heard: Option<Mark>,
    /// How far it had come when the epoch last rose.
    #[n(16)]
    pub kept: Option<Confirmed>,
    /// It is set once it has been behind: how many lost messages of this epoch its operator was told of.
    #[n(17)]
    pub reported_loss: Option<u64>,
    /// When it released the last message that it still knew of, once it was found to be behind.
    #[n(18)]
    pub whole_until: Option<Timestamp>,
    /// Its origin accounts for the numbers up to this one, so their older copies count for nothing.
    #[cbor(n(19), default)]
    pub accounted: u64,
    /// The origin has yet to show that it has heard from this store.
    #[serde(skip)]
    #[cbor(skip)]
    pub awaits_word: bool,
    /// The numbers that this round has released with no ticket.
    #[serde(skip)]
    #[cbor(skip)]
    pub unticketed: Vec<std::ops::RangeInclusive<u64>>,
    #[serde(skip)]
    #[cbor(skip)]
    pub is_untidy: bool,
}

#[derive(Serialize, Encode, Decode)]
pub enum Arrival {
    #[n(0)]
    Message(#[n(0)] Box<StoredMessage>),
    #[n(1)]
    Part(#[n(0)] u32, #[n(1)] Hold),
    /// A void holds the place of something that has expired.
    #[n(2)]
    Void,
}

impl Arrival {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Message(stored) => stored.body().bytes,
            Self::Part(_, part) => part.body().bytes,
            Self::Void => 0,
        }
    }
}

impl Stream {
    /// This node has gone back in time. It waits until the origin says what is to fill the gap.
    pub fn is_behind(&self) -> bool {
        self.confirmed.is_some_and(|it| it.through > self.released)
    }

    /// It may release nothing before it hears from its origin again.
    pub fn must_wait(&self) -> bool {
        self.awaits_word || self.is_behind()
    }

    /// Whether this number would be released at once.
    pub fn is_next(&self, number: u64) -> bool {
        self.gate == StreamGate::Open && !self.must_wait() && number == self.released + 1
    }

    /// Whether this is an old copy of something that an earlier store of this node has had.
    pub fn is_superseded(&self, number: u64, written_in_epoch: u32) -> bool {
        let is_old = self.confirmed.is_some_and(|it| written_in_epoch < it.epoch);
        number <= self.accounted && (is_old || self.is_behind())
    }

    /// The origin has found that this node went back in time, or that another store of its name did.
    pub fn enter_epoch(&mut self, old_epoch: u32, has_lost_some: bool) {
        self.floor = 0;
        self.kept = Some(Confirmed { through: self.released_whole(), epoch: old_epoch });
        self.reported_loss = (has_lost_some || self.is_behind()).then_some(0);
    }

    /// The highest number that may come next.
    pub fn due(&self) -> u64 {
        (self.released + 1).max(if self.is_behind() { 0 } else { self.floor })
    }

    /// Never in the middle of a message, or the origin could not send all of it again.
    pub fn released_whole(&self) -> u64 {
        self.released - self.partial.map_or(0, |partial| u64::from(partial.parts))
    }

    /// Takes the next in order. Parts with one missing are of a message that its origin has given up.
    pub fn release(&mut self, ledger: &mut Ledger, arrival: Arrival) -> Option<StoredMessage> {
        let needed = match &arrival {
            Arrival::Message(stored) => stored.message.header.chunks().parts,
            Arrival::Part(index, _) => *index,
            Arrival::Void => 0,
        };
        if let Some(abandoned) = self.partial.take_if(|partial| partial.parts != needed) {
            ledger.discard(abandoned.id);
        }
        match (arrival, self.partial.take()) {
            // The first release gives up no number at or above its floor. It had heard of these parts
            // before this node lost them, and must be told.
            (Arrival::Message(stored), None)
                if self.confirmed.is_none() && self.released >= self.floor =>
            {
                return Some(*stored);
            }
            (Arrival::Message(stored), None) if needed > 0 => ledger.release(*stored),
            (Arrival::Part(_, part), None) if needed > 0 => ledger.release_body(part),
            (Arrival::Part(_, body), partial) => {
                let chunks = partial.unwrap_or_else(|| ledger.new_chunks());
                ledger.append(self.partial.insert(chunks), body);
            }
            (Arrival::Message(mut stored), partial) => {
                if let Some(chunks) = partial {
                    ledger.attach(&mut stored, chunks);
                }
                return Some(*stored);
            }
            (Arrival::Void, _) => {}
        }
        None
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum StreamGate {
    /// The origin's stream before this one is not through yet.
    #[default]
    #[n(0)]
    Closed,
    #[n(1)]
    Open,
}
