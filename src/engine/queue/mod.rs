//! The queue layer: order, leases, retries and dead letters. It owns their tables, which it reaches
//! through the ledger. It has no socket and no clock, and knows a push only by its verdict.

mod broker;
mod census;
mod dead_letters;
pub mod descriptions;
mod fifo;
mod letter_rights;
mod notes;
mod queues;
mod retry;
mod verdict;
mod wariness;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, StoredMessage};
use crate::model::{Address, Declaration, Name, Timestamp};
use crate::topology::Order;

pub use broker::{Broker, Letter, Orphan, Pushed, QueueDesk, REMOVED_AT_ONCE, Run, WholeLetter};
pub use census::Census;
pub use dead_letters::{Audience, DeadLetter, DeadLetters, Disposal, MATCHES_NOTHING, Selection};
pub use fifo::{Ending, Place, Stall};
pub use letter_rights::{DisposeOfLetter, ReadLetter};
pub use notes::{Fate, MAX_RUN_MESSAGES, Note, Notepad, PushNotes, Slate, Turn, Veto};
pub use queues::{
    InHand, Queues, ReceiveLimits, Reservation, Reserved, Return, RunTerms, Waiters, recount,
};
pub use retry::{Attempt, Decision, PushedMessage, Retries};
pub use verdict::{Judgement, Outage, Reach, Verdict};
pub use wariness::Caution;

pub const TABLES: &[&[&dyn AnyTable]] =
    &[dead_letters::TABLES, descriptions::TABLES, fifo::TABLES, queues::TABLES];

/// What the topology says of a queue.
pub struct Configured {
    pub declaration: Declaration,
    pub owner: Option<Name>,
    /// The receivers of its policy.
    pub receivers: Option<Vec<Address>>,
    pub order: Order,
    pub is_pushed: bool,
}

/// Who made a queue, and so who may delete it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Maker {
    #[n(0)]
    Topology,
    #[n(1)]
    Application,
}

/// A message in a queue.
#[derive(Debug, Serialize, Encode, Decode)]
pub struct Entry {
    #[n(0)]
    pub stored: StoredMessage,
    #[n(1)]
    pub deliveries: u32,
    /// The pushes that count against the queue's `attempts`.
    #[n(2)]
    pub failures: u32,
    /// Its timer: the end of its delay, or of its life.
    #[n(3)]
    due: Timestamp,
    /// The pushes that the service answered, but cannot have run. `deliveries` leaves them out.
    #[cbor(n(4), default)]
    pub turned_away: u32,
    /// When the first of its `failures` was.
    #[n(5)]
    pub failing_since: Option<Timestamp>,
}

impl Entry {
    /// Gives the end of its delay, if it has this place and waits for that.
    pub fn delayed_until(&self, (rank, _): Place) -> Option<Timestamp> {
        (rank == fifo::PARKED).then_some(self.due)
    }
}

#[cfg(test)]
mod tests;
