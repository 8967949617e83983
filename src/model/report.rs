//! What nodes tell the origin of a message that asks for receipts.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Address, Event, Manner, MessageId, NodeName, Priority, Reason, Stage, Timestamp};

/// One entry of a delivery log. A node's reports reach the origin in the order of their making.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Report {
    /// The message's, when it happened.
    #[n(0)]
    pub age: Duration,
    #[n(1)]
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Happening {
    #[n(0)]
    Arrived(#[n(0)] Address),
    /// The recipient is on the queue's node.
    #[n(1)]
    Handled {
        #[n(0)]
        queue: Address,
        #[n(1)]
        recipient: Address,
        #[n(2)]
        event: Event,
        #[n(3)]
        manner: Manner,
        /// Tells apart a channel's subscribers that have no name.
        #[n(4)]
        subscriber: Option<u32>,
    },
    #[n(2)]
    Lost {
        #[n(0)]
        queue: Address,
        #[n(1)]
        reason: Reason,
    },
    /// A copy has left for this node.
    #[n(3)]
    Forwarded(#[n(0)] NodeName),
    /// One copy for this node has been put everywhere that it will be.
    #[n(4)]
    Routed(#[n(0)] NodeName),
    /// This node has reported all that happened up to the report's age.
    #[n(5)]
    Silent(#[n(0)] NodeName),
    /// The origin's own note: this node was asked about that age, and the grace has run out.
    #[n(6)]
    Unanswered(#[n(0)] NodeName),
}

impl Happening {
    /// A node speaks only for its own queues and applications, and for the copies that it sends.
    pub fn may_come_from(&self, reporter: &NodeName) -> bool {
        match self {
            Self::Arrived(queue) => queue.node == *reporter,
            Self::Handled { queue, recipient, .. } => {
                queue.node == *reporter && recipient.node == *reporter
            }
            Self::Lost { queue, reason } => {
                queue.node == *reporter || reason.stage == Stage::OnTheWay
            }
            Self::Forwarded(_) | Self::Routed(_) => true,
            Self::Silent(node) => node == reporter,
            Self::Unanswered(_) => false,
        }
    }
}

/// Marks a message whose sender wants receipts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Watch {
    /// How old it was when it was last redriven. Windows count from the first acceptance.
    #[n(0)]
    pub earlier_age: Duration,
}

/// All that it takes to report on one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Watched {
    #[n(0)]
    #[serde(serialize_with = "super::serde_text")]
    pub id: MessageId,
    #[n(1)]
    pub origin: NodeName,
    #[n(2)]
    pub priority: Priority,
    #[n(3)]
    pub queue: Address,
    /// This time is by this node's clock, like `expires`.
    #[n(4)]
    pub accepted: Timestamp,
    #[n(5)]
    pub expires: Timestamp,
}
