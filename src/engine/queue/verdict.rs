//! What a push has shown, in no protocol. Each target reads its own answers into these terms.

use crate::model::ReplyKind;

/// How a push ended, and whose fault that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Taken,
    /// The message is at fault, and would be again.
    Refused,
    /// The service is at fault, and may recover.
    Failed,
    /// The service may have run it.
    Unknown,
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
}

impl Judgement {
    /// Gives the verdict its usual reach: an outage turns a message away, and all else may run it.
    pub fn new(verdict: Verdict, cause: impl Into<String>) -> Self {
        let reach = if verdict.is_outage() { Reach::TurnedAway } else { Reach::MayHaveRun };
        Self { verdict, reach, cause: cause.into(), status: None }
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

    /// What the answer is to a caller, if it is the service's own.
    pub fn reply_kind(self) -> Option<ReplyKind> {
        match self {
            Self::Taken => Some(ReplyKind::Result),
            Self::Refused | Self::Failed => Some(ReplyKind::Fault),
            Self::Unknown | Self::Blocked | Self::Away => None,
        }
    }

    /// Its name in the log and the metrics.
    pub fn word(self) -> &'static str {
        match self {
            Self::Taken => "delivered",
            Self::Refused => "rejected",
            Self::Failed => "failed",
            Self::Unknown => "unanswered",
            Self::Blocked | Self::Away => "outage",
        }
    }
}
