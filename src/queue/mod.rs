//! The queue layer: order, leases and dead letters. It has no socket and no clock, and stores
//! through the ledger.

mod calls;
mod census;
mod dead_letters;
pub mod descriptions;
mod duplicates;
mod fifo;
mod final_states;
mod queues;
mod reply_queues;
mod retry;
mod unanswered;
mod verdict;

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::ledger::{AnyTable, StoredMessage};
use crate::model::{Address, Invalid, Name, QueueKind, Timestamp, Token};
use crate::topology::Order;

pub use calls::{Call, Callback, Destination, OpenCalls, ReturnPath, Way};
pub use census::Census;
pub use dead_letters::{Audience, DeadLetter, DeadLetters, Disposal, MATCHES_NOTHING, Selection};
pub use duplicates::{Accepted, DUPLICATES, HeaderDigests, IdUsage, REDRIVEN, Remembered};
pub use fifo::Place;
pub use final_states::{FINAL_STATES, FinalState};
pub use queues::{Queues, ReceiveLimits, Return, recount};
pub use reply_queues::{Closing, ReplyQueue, ReplyQueues, Source, Tenancy};
pub use retry::{Attempt, Decision, Holds, Retries, Stall};
pub use unanswered::{Unanswered, UnansweredRequests};
pub use verdict::{Credentials, Heard, Reaction, Verdict};

pub const TABLES: &[&[&dyn AnyTable]] = &[
    calls::TABLES,
    dead_letters::TABLES,
    descriptions::TABLES,
    duplicates::TABLES,
    fifo::TABLES,
    final_states::TABLES,
    queues::TABLES,
    reply_queues::TABLES,
    unanswered::TABLES,
];

/// How a queue is to behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[non_exhaustive]
pub struct Declaration {
    /// What its messages outlive.
    #[n(0)]
    pub kind: QueueKind,
    /// The most messages that it holds.
    #[n(1)]
    pub max_length: Option<NonZeroU64>,
    /// How long a temporary queue lasts with no reader.
    #[n(2)]
    pub idle: Duration,
}

impl Declaration {
    /// A queue with no length limit. If temporary, it lasts an hour with no reader.
    pub fn new(kind: QueueKind) -> Self {
        Self { kind, max_length: None, idle: Duration::from_hours(1) }
    }
}

/// What the topology says of a queue.
pub struct Configured {
    pub declaration: Declaration,
    pub owner: Option<Name>,
    /// Those of its policy.
    pub receivers: Option<Vec<Address>>,
    pub order: Order,
}

/// Who made a queue, and so who may delete it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Maker {
    #[n(0)]
    Topology,
    #[n(1)]
    Application,
}

/// A queue as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Its name on its node.
    pub name: Name,
    /// What its messages outlive.
    pub kind: QueueKind,
    /// The most messages that it holds.
    pub max_length: Option<NonZeroU64>,
    /// Its messages, with the leased and the delayed.
    pub depth: u64,
    /// Those that a consumer holds.
    pub leased: u64,
}

/// A message in a queue.
#[derive(Clone, Debug, Serialize, Encode, Decode)]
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
}

/// The sole right to settle one message, for a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    pub(crate) queue: Name,
    token: Token,
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.token, self.queue)
    }
}

impl FromStr for Lease {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(token, queue): (&str, &str)| {
            Some(Self { queue: queue.parse().ok()?, token: token.parse().ok()? })
        };
        text.split_once('.')
            .and_then(parse)
            .ok_or_else(|| Invalid::new(format!("{text:?} is not a lease")))
    }
}

#[cfg(test)]
mod tests;
