//! Queues and exchanges as applications know them: their declarations and listings, and the lease on a message.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Address, ExchangeKind, Invalid, Name, QueueKind, Token};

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

/// A queue as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue's name on its node.
    pub name: Name,
    /// What its messages outlive.
    pub kind: QueueKind,
    /// The most messages that it holds.
    pub max_length: Option<NonZeroU64>,
    /// Its messages, with the leased and the delayed.
    pub depth: u64,
    /// How many messages consumers hold.
    pub leased: u64,
}

/// The sole right to settle one message, for a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    pub(crate) queue: Name,
    pub(crate) token: Token,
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

/// An exchange as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeStatus {
    /// The exchange's name on its node.
    pub name: Name,
    /// How it chooses among its bindings.
    pub kind: ExchangeKind,
    /// Gets what matches no binding.
    pub alternate: Option<Address>,
    /// How many bindings it has.
    pub bindings: u64,
}
