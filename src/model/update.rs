//! What an archive notes of a message, and what nodes tell the archive of its origin.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Address, MessageId, Name, NodeName, Reason, Timestamp, keywords};

keywords! {
    /// What a message's origin wants back from wherever the message ends.
    pub enum Feedback {
        Updates = "updates",
        Proof = "proof",
    }
}

keywords! {
    /// Why a message comes again under its old id. It may have been processed before.
    pub enum Repeat {
        /// An operator has asked for it.
        Redelivery = "redelivery",
        /// Its destination has gone back in time.
        Refill = "refill",
    }
}

/// Each redelivery has a fate of its own, while a refill stands in for the sending that was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
#[cbor(transparent)]
pub struct Sending {
    /// When an operator began it, which tells one redelivery from another.
    #[n(0)]
    pub redelivered: Option<Timestamp>,
}

impl Sending {
    pub const ORIGINAL: Self = Self { redelivered: None };

    pub fn is_original(&self) -> bool {
        self.redelivered.is_none()
    }
}

/// Tells one of a message's copies from the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct CopyId {
    #[n(0)]
    pub sending: Sending,
    /// Where it was first addressed, whatever an operator has done since.
    #[n(1)]
    pub to: Address,
    #[n(2)]
    pub repeat: Option<Repeat>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Milestone {
    /// An exchange has put this many copies in the place of one.
    #[n(0)]
    Copied(#[n(0)] u32),
    #[n(1)]
    Queued(#[n(0)] Name),
    #[n(2)]
    Published(#[n(0)] Name),
    /// It was processed out of this queue, by this application.
    #[n(3)]
    Processed(#[n(0)] Name, #[n(1)] Address),
    /// It has none of a service's own words.
    #[n(4)]
    Failed(#[n(0)] Reason),
    #[n(5)]
    Redriven,
    #[n(6)]
    CopiedFor(#[n(0)] NodeName),
    /// It was sent again out of an archive.
    #[n(7)]
    Repeated(#[n(0)] Repeat),
    /// It was erased, for the reason that the operator gave.
    #[n(8)]
    Erased(#[n(0)] String),
    /// It was given up, and its destination has it after all.
    #[n(9)]
    Found,
}

impl Milestone {
    /// What it does to the number of the message's copies that have not ended.
    pub fn change(&self) -> i64 {
        match self {
            Self::Copied(copies) => i64::from(*copies) - 1,
            Self::Redriven | Self::Found => 1,
            _ => -i64::from(self.is_an_end()),
        }
    }

    pub fn is_an_end(&self) -> bool {
        matches!(self, Self::Published(_) | Self::Processed(..) | Self::Failed(_))
    }

    pub fn concerns_the_origin(&self) -> bool {
        self.change() != 0 || matches!(self, Self::CopiedFor(_))
    }
}

impl std::fmt::Display for Milestone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Copied(copies) => write!(f, "made into {copies} copies"),
            Self::Queued(queue) => write!(f, "put in the queue {queue}"),
            Self::Published(channel) => write!(f, "published on {channel}"),
            Self::Processed(queue, _) => write!(f, "processed, and removed from {queue}"),
            Self::Failed(reason) => write!(f, "ended as {reason}"),
            Self::Redriven => f.write_str("redriven"),
            Self::Found => f.write_str("found at its destination after all"),
            Self::CopiedFor(node) => write!(f, "copied for {node} by a binding"),
            Self::Repeated(why) => write!(f, "sent again from the archive, as a {why}"),
            Self::Erased(reason) => write!(f, "erased by an operator: {reason}"),
        }
    }
}

/// One thing that has happened to several messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Update {
    #[n(0)]
    pub what: Milestone,
    #[n(1)]
    pub ids: Vec<MessageId>,
    /// Which copy of each message this happened to.
    #[n(2)]
    pub copy: CopyId,
}
