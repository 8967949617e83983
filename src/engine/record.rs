//! The one state machine of a copy: a message on its way to one queue. Every view reads it.
//!
//! ```text
//! in transit > queued > processed | replied | dead-lettered        and: unknown
//! ```
//!
//! An origin works a state out from its streams and its notes. An archive, which also has what other
//! nodes sent, plays a copy's events through the same states. An absent row never means "delivered".

use crate::engine::call::{Calls, FinalState};
use crate::engine::round::Round;
use crate::engine::transfer::{Outbox, Whereabouts};
use crate::model::{
    Cause, End, MessageId, Milestone, NodeName, Reason, Refusal, ReplyKind, Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    InTransit,
    /// It waits at this node, or a consumer or a service has it there.
    Queued(NodeName),
    /// It went into a channel, which keeps no account of it.
    Published,
    /// A service or a consumer had taken it by this time.
    Processed(Option<Timestamp>),
    Replied(ReplyKind),
    DeadLettered {
        at: NodeName,
        reason: Reason,
    },
    /// It reached this node, and nobody has followed it further.
    Unknown(NodeName),
    /// It is too long ago.
    Forgotten,
}

impl State {
    /// Gives the state of a message that this node has accepted. That of several copies is their worst.
    pub fn of_sent(round: &mut Round, calls: &Calls, outbox: &Outbox, id: MessageId) -> Self {
        let note = calls.final_state(round, id);
        let position =
            if let Some(FinalState::Resent(position)) = note { position } else { id.position };
        if let Some(kind) = note.as_ref().and_then(FinalState::reply_kind) {
            return Self::Replied(kind);
        }
        let dead = |at, cause, detail| Self::DeadLettered {
            at,
            reason: Reason::new(cause, detail).in_queue(),
        };
        match (outbox.whereabouts(&mut round.ledger, position), note) {
            // A dead letter can be mended or redelivered, and only its end tells of that.
            (Whereabouts::Ended(_, End::Processed), _) => {
                Self::Processed(outbox.time_of_end(&mut round.ledger, position))
            }
            (_, Some(FinalState::DeadLettered { at, reason, .. })) => {
                Self::DeadLettered { at, reason }
            }
            (Whereabouts::InTransit, _) => Self::InTransit,
            (Whereabouts::Open(at), _) => Self::Queued(at),
            (Whereabouts::Damaged, _) => Self::DeadLettered {
                at: round.me.clone(),
                reason: Reason::new(
                    Cause::Damaged,
                    "its record did not survive on this node's disk",
                ),
            },
            (Whereabouts::Forgotten, _) => Self::Forgotten,
            (Whereabouts::Ended(at, end), _) => match end {
                End::Passed | End::Processed => Self::Published,
                End::Faulted => Self::Replied(ReplyKind::Fault),
                End::Removed => dead(
                    at,
                    Cause::NoAnswer,
                    "it was removed there, with no word that it was processed",
                ),
                End::Lost => Self::DeadLettered { at, reason: Reason::of_a_loss() },
                End::Unknown | End::Missing => Self::Unknown(at),
                End::Forgotten => Self::Forgotten,
            },
        }
    }

    /// Gives the state of one copy after something has happened to it at `node`.
    pub fn after(self, what: &Milestone, node: &NodeName, at: Timestamp) -> Self {
        match (self, what) {
            // No later redelivery undoes that.
            (processed @ Self::Processed(_), _) => processed,
            (_, Milestone::Processed(..)) => Self::Processed(Some(at)),
            (_, Milestone::Published(_)) => Self::Published,
            (_, Milestone::Failed(reason)) => {
                Self::DeadLettered { at: node.clone(), reason: reason.clone() }
            }
            (_, Milestone::Queued(_) | Milestone::Redriven | Milestone::Found) => {
                Self::Queued(node.clone())
            }
            (unchanged, _) => unchanged,
        }
    }

    /// A message is only as far as the least of its copies, and has failed if any has.
    pub fn worst_of(copies: impl IntoIterator<Item = Self>) -> Option<Self> {
        copies.into_iter().max_by_key(|state| match state {
            Self::Published => (0, None),
            Self::Processed(at) => (1, *at),
            Self::Replied(_) => (2, None),
            Self::Unknown(_) | Self::Forgotten => (3, None),
            Self::Queued(_) => (4, None),
            Self::InTransit => (5, None),
            Self::DeadLettered { .. } => (6, None),
        })
    }

    /// Whether it is on its way or in a queue, so that sending it again would double it.
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::InTransit | Self::Queued(_))
    }
}

pub fn forgotten(id: MessageId) -> Refusal {
    Refusal::NotFound(format!("this node no longer knows what became of {id}"))
}
