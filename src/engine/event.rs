//! The one record of what happens to a message. Parts emit it; receipts, the trace and the totals
//! consume it before the same commit.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::StoredMessage;
use crate::model::{
    Address, CopyId, Ending, Event, Message, MessageId, Milestone, Name, NodeName, Position,
    Priority, Reason, Timestamp, Watched,
};

pub struct MessageEvent {
    pub subject: Subject,
    /// The copy that it happened to, if its sender wants receipts.
    pub watched: Option<Watched>,
    /// Which message it is, if an archive here or at its origin follows it.
    pub followed: Option<Followed>,
    pub step: Step,
}

/// Which message an event is about.
#[derive(Clone, Copy)]
pub enum Subject {
    /// An application has sent it.
    Counted(MessageId),
    /// It is the nodes' own business.
    Uncounted(MessageId),
    /// A link knows a message only by its place in a stream.
    Numbered(Position),
}

impl Subject {
    pub fn of<Body>(message: &Message<Body>) -> Self {
        if message.header.is_counted() {
            Self::Counted(message.id)
        } else {
            Self::Uncounted(message.id)
        }
    }
}

pub struct Followed {
    pub id: MessageId,
    pub copy: CopyId,
    /// Where updates are to go, and at what priority.
    pub origin: Option<(NodeName, Priority)>,
    /// It has ended here, and its sender wants proof. This holds its body.
    pub proof: Option<Box<UnsignedProof>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Accepted,
    ReceivedFrom(NodeName),
    HandedTo(NodeName),
    /// A binding has made a copy for that node.
    CopiedFor(NodeName),
    /// It went on to a mirror, or by a redrive.
    SentOn(NodeName),
    Queued(Name),
    Published(Name),
    /// The node has put this copy everywhere that it will.
    Routed,
    /// With the number of a subscriber that has no name.
    ReadBy(Address, Option<u32>),
    /// Out of this queue.
    Processed(Name, Address),
    /// An explicit receipt.
    Confirmed(Event, Address, Option<u32>),
    /// It will not be processed, whether or not it leaves a dead letter.
    Lost(Reason),
    /// It follows a `Lost` that leaves no dead letter, and is for the trace alone.
    Discarded(&'static str),
    /// Its origin has given it up, though it may have arrived.
    Unconfirmed(Reason),
    /// An exchange has put this many copies in its place.
    Copied(u32),
    Redriven,
    /// It was given up, and its destination has it after all.
    Found,
    DeadLettered,
    /// With no dead letter left of it.
    Removed(Removal),
}

impl Step {
    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Processed(_, by) => Some(Ending::Processed(by.clone())),
            Self::Published(_) => Some(Ending::Published),
            Self::Lost(reason) => Some(Ending::Failed(reason.cause)),
            _ => None,
        }
    }

    /// `None` for one that no archive notes.
    pub fn milestone(&self) -> Option<Milestone> {
        Some(match self {
            Self::Copied(copies) => Milestone::Copied(*copies),
            Self::CopiedFor(node) => Milestone::CopiedFor(node.clone()),
            Self::Queued(queue) => Milestone::Queued(queue.clone()),
            Self::Published(channel) => Milestone::Published(channel.clone()),
            Self::Processed(queue, by) => Milestone::Processed(queue.clone(), by.clone()),
            Self::Lost(reason) | Self::Unconfirmed(reason) => {
                Milestone::Failed(reason.without_quotation())
            }
            Self::Redriven => Milestone::Redriven,
            Self::Found => Milestone::Found,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Cancelled,
    Purged,
    /// It matched no binding, and its exchange keeps no such messages.
    Dropped,
    /// It matched no binding and is past its lifetime, and the node needs the room.
    Evicted,
    MendedAs(MessageId),
    ResentAs(MessageId),
    /// A redelivery runs in its place.
    Redelivered,
    /// A restore has brought it back, and its origin knows that it had ended.
    EndedBefore,
}

/// It holds the message's body, which is yet to be digested.
#[derive(Serialize, Encode, Decode)]
pub struct UnsignedProof {
    #[n(0)]
    pub stored: StoredMessage,
    #[n(1)]
    pub time: Timestamp,
    #[n(2)]
    pub result: Ending,
}
