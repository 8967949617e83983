//! What nodes tell the origin of a message that asks for receipts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Event, Manner, MessageId, NodeName, Priority, Reason, Stage, Timestamp};

/// One entry of a delivery log. A node's reports reach the origin in the order of their making.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The message's, when it happened.
    pub age: Duration,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Happening {
    Arrived(Address),
    /// The recipient is on the queue's node.
    Handled {
        queue: Address,
        recipient: Address,
        event: Event,
        manner: Manner,
    },
    Lost {
        queue: Address,
        reason: Reason,
    },
    /// A copy has left for this node.
    Forwarded(NodeName),
    /// One copy for this node has been put everywhere that it will be.
    Routed(NodeName),
    /// This node has reported all that happened up to the report's age.
    Silent(NodeName),
    /// The origin's own note: this node was asked about that age, and the grace has run out.
    Unanswered(NodeName),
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    /// How old it was when it was last redriven. Windows count from the first acceptance.
    pub earlier_age: Duration,
}

/// All that it takes to report on one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    pub id: MessageId,
    pub origin: NodeName,
    pub priority: Priority,
    pub queue: Address,
    /// By this node's clock, like `expires`.
    pub accepted: Timestamp,
    pub expires: Timestamp,
}
