//! How the messages of a stream have ended, and how its two ends tell each other of that.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Invalid, NodeName, Position, keywords};

keywords! {
    /// What became of a message in the end. A message with several copies has the last of their ends
    /// in this order.
    pub enum End {
        /// It went into a channel, or was the node's own business.
        Passed = "passed",
        Processed = "processed",
        /// It went where no node can follow it, such as into a queue in memory.
        Unknown = "unknown",
        /// It was a call, and its reply is a fault.
        Faulted = "faulted",
        /// It was taken out, or its dead letter was, and nobody had processed it.
        Removed = "removed",
        /// The destination has passed its number, and never had the message.
        Missing = "missing",
        /// Only an origin notes this: the destination has lost it by going back in time.
        Lost = "lost",
        /// Only an origin notes this: it was a dead letter, and its sender may no longer ask.
        Forgotten = "forgotten",
    }
}

impl End {
    /// Whether the message was dealt with, so that it must never run again. Any other end gives way
    /// to such a one.
    pub fn is_certain(self) -> bool {
        matches!(self, Self::Passed | Self::Processed | Self::Faulted | Self::Removed)
    }
}

/// Names the numbers under which a message came to this node. Its copies keep it until they end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Ticket {
    /// The node whose stream it is.
    #[n(0)]
    pub origin: NodeName,
    #[n(1)]
    pub position: Position,
    /// Its parts have the numbers just before its own.
    #[n(2)]
    pub parts: u32,
}

impl Ticket {
    pub fn numbers(&self) -> RangeInclusive<u64> {
        self.position.number.saturating_sub(self.parts.into())..=self.position.number
    }
}

/// Consecutive numbers that have ended alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub numbers: RangeInclusive<u64>,
    pub end: End,
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.numbers.start(), self.numbers.end())?;
        if self.end == End::Processed { Ok(()) } else { write!(f, ":{}", self.end) }
    }
}

impl FromStr for Stretch {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (numbers, end) = match text.split_once(':') {
            // A later release may know of more ends.
            Some((numbers, word)) => (numbers, word.parse().unwrap_or(End::Unknown)),
            None => (text, End::Processed),
        };
        let read = || {
            let (first, last) = numbers.split_once('-')?;
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        read()
            .filter(|it| *it.start() > 0 && !it.is_empty() && *it.end() <= Position::MAX_NUMBER)
            .map(|numbers| Self { numbers, end })
            .ok_or_else(|| Invalid::new(format!("{text:?} is no range of numbers")))
    }
}

/// A point in what a destination has to tell. It means something only to the process that gave it,
/// since a restored store would count the same points again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Mark {
    /// It is random for each start of the destination, and never 0.
    #[n(0)]
    pub life: u32,
    #[n(1)]
    pub count: u64,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}.{}", self.life, self.count)
    }
}

impl FromStr for Mark {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let (life, count) = text.split_once('.')?;
            let count = count.parse().ok().filter(|count| *count <= Position::MAX_NUMBER)?;
            Some(Self { life: u32::from_str_radix(life, 16).ok()?, count })
        };
        read().ok_or_else(|| Invalid::new(format!("{text:?} is no mark")))
    }
}

/// A page of a stream's ends. A destination counts its changes, and an origin counts by number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ends {
    /// The page has all that comes after this count, up to `through`.
    pub since: u64,
    pub through: Mark,
    pub stretches: Vec<Stretch>,
    pub has_more: bool,
}

impl Ends {
    pub const MAX_STRETCHES: usize = 256;
}
