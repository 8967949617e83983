//! Whether this node has room for more messages. It only reads the other subjects, and whatever
//! admits a message demands the [`Room`] that it gives.

use crate::engine::channel::Publishing;
use crate::engine::exchange::Exchanges;
use crate::engine::queue::Queues;
use crate::engine::round::Round;
use crate::engine::transfer::Transport;
use crate::model::{Address, Chunks, Refusal};

/// Proof that there was room for a message when it came.
pub struct Room(());

impl Room {
    /// A message that waited in a sequence was given its room then, and has been acknowledged since.
    pub fn of_held_message() -> Self {
        Self(())
    }
}

/// A view of everything that can be full.
pub struct Space<'a> {
    pub round: &'a Round,
    pub transport: &'a Transport,
    pub queues: &'a Queues,
    pub exchanges: &'a Exchanges,
    pub publishing: &'a Publishing,
}

impl Space<'_> {
    /// A far queue is not checked: it may be declared by the time that the message gets there.
    pub fn check(&self, to: &Address, messages: u64, bytes: u64) -> Result<Room, Refusal> {
        if to.node != self.round.me {
            self.transport.check_room(self.round, &to.node, bytes)?;
        } else if self.exchanges.has(&to.name) {
            self.exchanges.check_room(to)?;
        } else if !self.queues.has(&to.name) && self.round.topology().channel(to).is_some() {
            self.publishing.check_room(self.round, &to.name)?;
        } else {
            self.queues.check_room(&to.name, messages)?;
        }
        Ok(Room(()))
    }

    /// Checks that an upload can take more parts, which have `more` bytes.
    pub fn check_upload(&self, to: &Address, chunks: Chunks, more: u64) -> Result<(), Refusal> {
        let largest = self.round.ledger.largest_message();
        if chunks.bytes + more > largest {
            return Err(Refusal::TooLarge(format!(
                "the message is larger than the {} that this node's store can hold",
                bytesize::ByteSize(largest)
            )));
        }
        check_disk(self.round)?;
        if to.node != self.round.me {
            self.check(to, 1, chunks.bytes)?;
        }
        Ok(())
    }
}

pub fn check_disk(round: &Round) -> Result<(), Refusal> {
    round.ledger.shortage().map_or(Ok(()), |shortage| Err(Refusal::Full(shortage.into())))
}
