//! Why a message was dead-lettered.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::keywords;

keywords! {
    /// The kinds of failure that end a message's journey.
    #[non_exhaustive]
    pub enum Cause {
        /// Its lifetime ended.
        Expired = "expired",
        /// Its lifetime ended after it left the origin, with no word that it arrived.
        Unconfirmed = "delivery-unconfirmed",
        /// Nothing at the address takes it.
        Unroutable = "unroutable",
        /// The queue was at its limit.
        QueueFull = "queue-full",
        /// The destination node would not have it.
        Refused = "refused",
        /// The service or a consumer turned it down.
        Rejected = "rejected",
        /// The service failed on every attempt that the queue allows.
        AttemptsExhausted = "attempts-exhausted",
        /// The service took the request and never answered.
        NoAnswer = "no-answer",
        /// Its body did not survive on a disk.
        Damaged = "damaged",
        /// Its queue was purged or deleted, or an operator took it out.
        Removed = "removed",
        /// It was a resend, and the original's dead letter had been redriven or mended meanwhile.
        Superseded = "superseded",
        /// Its destination confirmed it, and has since gone back to a time before that. It may have
        /// been processed first.
        Lost = "lost",
    }
}

impl Cause {
    pub(crate) fn may_have_run(self) -> bool {
        match self {
            Self::Unconfirmed
            | Self::NoAnswer
            | Self::AttemptsExhausted
            | Self::Rejected
            | Self::Superseded
            | Self::Lost => true,
            Self::Expired
            | Self::Unroutable
            | Self::QueueFull
            | Self::Refused
            | Self::Damaged
            | Self::Removed => false,
        }
    }

    /// Whether its destination may yet turn out to have it.
    pub(crate) fn can_be_taken_back(self) -> bool {
        matches!(self, Self::Unconfirmed | Self::Lost)
    }

    /// It was refused or never ran. A damaged message may have been sent on before it was damaged.
    pub(crate) fn allows_resend(self) -> bool {
        self == Self::Rejected || !(self.may_have_run() || self == Self::Damaged)
    }
}

keywords! {
/// How far a message had come.
    pub enum Stage {
        OnTheWay = "on-the-way",
        InQueue = "in-queue",
    }
}

/// A cause, and a sentence about this case of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Reason {
    /// The cause is for programs to act on.
    #[n(0)]
    pub cause: Cause,
    /// The detail is for people to read.
    #[n(1)]
    pub detail: String,
    #[n(2)]
    pub stage: Stage,
}

impl Reason {
    const MAX_DETAIL_BYTES: usize = 1000;

    pub(crate) fn new(cause: Cause, detail: impl fmt::Display) -> Self {
        let mut detail = detail.to_string();
        detail.truncate(detail.floor_char_boundary(Self::MAX_DETAIL_BYTES));
        Self { cause, detail, stage: Stage::OnTheWay }
    }

    /// Leaves a service's own words out, for readers other than a sealed message's own parties.
    pub(crate) fn without_quotation(&self) -> Self {
        Self { detail: without_quotation(&self.detail).into(), ..*self }
    }

    pub(crate) fn of_a_loss() -> Self {
        let detail = "its destination has gone back in time since it was sent; it is gone there, unless it was processed just before that";
        Self::new(Cause::Lost, detail).in_queue()
    }

    pub(crate) fn in_queue(self) -> Self {
        Self { stage: Stage::InQueue, ..self }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause, self.detail)
    }
}

/// In a reason, it comes before a service's own words.
pub const QUOTATION: &str = " with the fault: ";

/// Leaves a service's own words out of a log, since they may quote the message.
pub fn without_quotation(reason: &str) -> &str {
    reason.split(QUOTATION).next().unwrap_or(reason)
}
