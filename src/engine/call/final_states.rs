//! What became of the messages that this node accepted. Plain delivery leaves no record: the
//! stream's acknowledgements show it.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, ExpiringTable, StoredMessage};
use crate::model::{MessageId, NodeName, Position, Reason, ReplyKind, Role};

pub const FINAL_STATES: ExpiringTable<MessageId, FinalState> =
    ExpiringTable::new("fates", "fate_deadlines");

pub const TABLES: &[&dyn AnyTable] = &[&FINAL_STATES.rows, &FINAL_STATES.deadlines];

#[derive(Serialize, Encode, Decode)]
pub enum FinalState {
    #[n(0)]
    DeadLettered {
        #[n(0)]
        at: NodeName,
        #[n(1)]
        reason: Reason,
        /// The other nodes at which copies of it are dead letters.
        #[cbor(n(2), default)]
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        elsewhere: BTreeMap<NodeName, Reason>,
    },
    /// Redriven from this node, under a new number.
    #[n(1)]
    Resent(#[n(0)] Position),
    /// Kept until the caller has it.
    #[n(2)]
    Replied(#[n(0)] StoredMessage),
    /// Kept for the repeat window, since the caller gave an id with which it can call again.
    #[n(3)]
    RepliedForDuplicates(#[n(0)] StoredMessage),
    #[n(4)]
    HandedOver,
    /// As `HandedOver`, but the reply was a fault.
    #[n(5)]
    FaultHandedOver,
    /// The caller has been given this reply, and may ask again. It is kept, but may give way for room.
    #[n(6)]
    Collected(#[n(0)] StoredMessage),
    /// A reply that was collected has given way for room.
    #[n(7)]
    ReplyGivenUp(#[n(0)] ReplyKind),
}

impl FinalState {
    /// The state of a call whose caller has a reply of this kind.
    pub fn handed_over(kind: ReplyKind) -> Self {
        if kind == ReplyKind::Fault { Self::FaultHandedOver } else { Self::HandedOver }
    }

    pub fn into_reply(self) -> Option<StoredMessage> {
        match self {
            Self::Replied(reply) | Self::RepliedForDuplicates(reply) | Self::Collected(reply) => {
                Some(reply)
            }
            _ => None,
        }
    }

    pub fn is_reply(&self) -> bool {
        self.reply_kind().is_some()
    }

    pub fn reply_kind(&self) -> Option<ReplyKind> {
        match self {
            Self::Replied(reply) | Self::RepliedForDuplicates(reply) | Self::Collected(reply) => {
                match reply.message.header.role {
                    Role::Reply { kind, .. } => Some(kind),
                    _ => Some(ReplyKind::Result),
                }
            }
            Self::ReplyGivenUp(kind) => Some(*kind),
            Self::HandedOver => Some(ReplyKind::Result),
            Self::FaultHandedOver => Some(ReplyKind::Fault),
            Self::DeadLettered { .. } | Self::Resent(_) => None,
        }
    }
}
