//! What a push has shown, in no protocol. Each target reads its own answers into these terms.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::model::ReplyKind;

/// How a push ended, and whose fault that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Taken,
    /// The message is at fault, and would be again.
    Refused,
    /// The service is at fault, and may recover.
    Failed,
    /// No answer came, and the service may have run it.
    Unknown,
    /// An answer came, but it does not say whether the service has run it.
    Unclear,
    /// Either the service is away, or something bars this one message.
    Blocked,
    /// The service has not run it, and would run no other.
    Away,
}

/// How far a message got, which says what another push of it would risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// No service has seen it.
    Unseen,
    /// The service has seen it, but cannot have run it.
    TurnedAway,
    MayHaveRun,
    /// The service may have run it, but would know a repeat and not run that.
    SafeToRepeat,
}

/// A verdict with its grounds.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub reach: Reach,
    /// Why the message was not taken. The service's own words come last, after
    /// [`crate::model::QUOTATION`], so that they can be kept from those who may not read them.
    pub cause: String,
    /// The protocol's number for the answer. Operators are shown it, and nothing is decided by it.
    pub status: Option<u16>,
    /// It is set if the messages behind this one are to wait too.
    pub outage: Option<Outage>,
    /// The answer was that of a gateway which could not reach the service.
    pub met_a_gateway: bool,
}

/// Evidence that a service is away. It stays away for as long as a probe gets the same answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Outage {
    /// The answer in words. Two answers are the same if these are.
    #[n(0)]
    pub probe_got: String,
    /// The answer to the message that led to the first probe, if one did.
    #[n(1)]
    pub message_got: Option<String>,
    /// A service that is well might answer every probe so.
    #[n(2)]
    pub may_be_usual: bool,
}

impl Judgement {
    /// Gives the verdict its usual reach: an outage turns a message away, and all else may run it.
    pub fn new(verdict: Verdict, cause: impl Into<String>) -> Self {
        let reach = if verdict.is_outage() { Reach::TurnedAway } else { Reach::MayHaveRun };
        Self {
            verdict,
            reach,
            cause: cause.into(),
            status: None,
            outage: None,
            met_a_gateway: false,
        }
    }

    pub fn unreachable(cause: impl Into<String>) -> Self {
        Self { reach: Reach::Unseen, ..Self::new(Verdict::Away, cause) }
    }
}

impl Verdict {
    /// Whether the push costs the message none of its attempts.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Blocked | Self::Away)
    }

    /// Whether the service itself has said what became of the message.
    pub fn is_the_services_word(self) -> bool {
        matches!(self, Self::Taken | Self::Refused | Self::Failed)
    }

    /// What the answer is to a caller, if the caller is to get it.
    pub fn reply_kind(self) -> Option<ReplyKind> {
        match self {
            Self::Taken => Some(ReplyKind::Result),
            Self::Refused | Self::Failed | Self::Unclear => Some(ReplyKind::Fault),
            Self::Unknown | Self::Blocked | Self::Away => None,
        }
    }

    /// Gives its name in the log and the metrics.
    pub fn word(self) -> &'static str {
        match self {
            Self::Taken => "delivered",
            Self::Refused => "rejected",
            Self::Failed => "failed",
            Self::Unknown | Self::Unclear => "unanswered",
            Self::Blocked | Self::Away => "outage",
        }
    }
}
