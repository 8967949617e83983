//! Identifiers.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Invalid;

macro_rules! random_id {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name(pub(crate) u64);

        impl $name {
            pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
                Self(rng.u64(..))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                u64::from_str_radix(text, 16)
                    .map(Self)
                    .map_err(|_| Invalid::new(format!("{text:?} is not 16 hexadecimal digits")))
            }
        }
    };
}

random_id! {
    /// Names one run of numbered messages from an origin to a destination.
    StreamId
}

random_id! {
    /// Ties an answer to the batch, probe or lease that it is about.
    Token
}

/// A place in a stream. Numbers start at 1.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct Position {
    #[n(0)]
    pub stream: StreamId,
    #[n(1)]
    pub number: u64,
}

impl Position {
    /// Leaves room to count on from any number that a peer may state.
    pub const MAX_NUMBER: u64 = u64::MAX / 2;
}

/// A message's identity from acceptance to its end, the same on every node.
// It holds the position at which the origin accepted it, and a tag that ties it to its sender.
// So the origin can answer for a delivered message without keeping a record of each one.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct MessageId {
    #[n(0)]
    pub(crate) position: Position,
    #[n(1)]
    pub(crate) tag: u32,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { stream, number } = self.position;
        write!(f, "{stream}-{number}-{:08x}", self.tag)
    }
}

impl FromStr for MessageId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (stream, rest) = text.split_once('-')?;
            let (number, tag) = rest.split_once('-')?;
            Some(Self {
                position: Position { stream: stream.parse().ok()?, number: number.parse().ok()? },
                tag: u32::from_str_radix(tag, 16).ok()?,
            })
        };
        parse().ok_or_else(|| Invalid::new(format!("{text:?} is not a message id")))
    }
}

impl Token {
    pub fn of_digest(digest: [u8; 32]) -> Self {
        Self(u64::from_be_bytes(std::array::from_fn(|index| digest[index])))
    }
}

/// The id of a WS-ReliableMessaging sequence that ends at this node.
pub type SequenceId = [u8; 16];
