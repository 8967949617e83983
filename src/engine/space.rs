//! Whether a queue, an exchange, a channel or a far node can take more messages. It only reads those
//! subjects, and whatever admits a message demands the [`Clearance`] that it gives.

use crate::engine::channel::Publishing;
use crate::engine::exchange::Exchanges;
use crate::engine::queue::Queues;
use crate::engine::round::Round;
use crate::engine::transfer::Transport;
use crate::model::{Address, Refusal};

/// Proof that there was room for a message when it came.
pub struct Clearance(());

impl Clearance {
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
    pub fn check(&self, to: &Address, messages: u64, bytes: u64) -> Result<Clearance, Refusal> {
        if to.node != self.round.me {
            self.transport.check_room(self.round, &to.node, bytes)?;
        } else if self.exchanges.has(&to.name) {
            self.exchanges.check_room(to)?;
        } else if !self.queues.has(&to.name) && self.round.topology().channel(to).is_some() {
            self.publishing.check_room(self.round, &to.name)?;
        } else {
            self.queues.check_room(&to.name, messages)?;
            self.queues.check_memory(&self.round.ledger, &to.name, bytes)?;
        }
        Ok(Clearance(()))
    }
}
