//! The one reading of a service's answer. `docs/calls.md` has the same table. Content counts as
//! much as status, because real stacks send faults under any status, and pages under 200.

use std::fmt;

use crate::model::{Extent, QUOTATION, ReplyKind, Role};
use crate::soap::answer::Content;
use crate::soap::fault::{Fault, FaultCode};
use crate::soap::secrets::without_credentials;

/// All that a push has shown. An `Extent` is that of the request which went.
#[derive(Clone, Debug)]
pub enum Reaction {
    Unreachable(String),
    Silence(Extent, String),
    /// Within a sequence, which has it sent again under its number, and so never run twice.
    Unacknowledged(String),
    Answer(Heard),
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub status: u16,
    /// Or why the body did not come whole.
    pub content: Result<Content, String>,
    pub sent: Extent,
    /// Where a redirect leads.
    pub location: Option<String>,
    pub credentials: Credentials,
}

/// Whose a queue's pushes show to the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credentials {
    /// If they are wrong, every message fails alike.
    TheNodes,
    EachSenders,
}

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

impl Reaction {
    pub fn verdict(&self, role: &Role) -> Verdict {
        let Heard { status, content, sent, credentials, .. } = match self {
            Self::Unreachable(_) => return Verdict::Away,
            Self::Silence(Extent::Part, _) => return Verdict::Blocked,
            Self::Silence(Extent::Whole, _) | Self::Unacknowledged(_) => return Verdict::Unknown,
            Self::Answer(heard) => heard,
        };
        let is_call = matches!(role, Role::Request { .. });
        match (status, content) {
            (_, Ok(Content::Fault(Fault { code, .. }))) if *code != FaultCode::Receiver => {
                Verdict::Refused
            }
            (401, _) if *credentials == Credentials::EachSenders => Verdict::Refused,
            (403, _) if *credentials == Credentials::EachSenders && is_call => Verdict::Refused,
            // A redirect is not followed: the message would go where nobody configured it to.
            (300..400 | 401 | 407 | 408 | 421 | 425 | 429 | 503, _) => Verdict::Away,
            (_, Ok(Content::Fault(_))) => Verdict::Failed,
            (502, _) if is_call => Verdict::Unknown,
            (403..=405 | 410 | 502, _) => Verdict::Blocked,
            (504, _) => Verdict::Unknown,
            // A server that refuses a request by its head often resets the connection at once.
            (400..500, _) if content.is_ok() || *sent == Extent::Part => Verdict::Refused,
            // A receiver that drops duplicates could answer a second attempt with a mere receipt.
            (200..300, Ok(Content::HeaderError(_))) => Verdict::Refused,
            (_, Err(_)) | (200..300, Ok(Content::Unfinished)) => Verdict::Unknown,
            (200..300, _) if *sent == Extent::Part => Verdict::Unknown,
            (200..300, Ok(Content::Ordinary)) => Verdict::Taken,
            _ => Verdict::Failed,
        }
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Answer(heard) = self { Some(heard.status) } else { None }
    }
}

impl Verdict {
    /// What the answer is to a caller, if it is the service's own.
    pub fn reply_kind(self) -> Option<ReplyKind> {
        match self {
            Self::Taken => Some(ReplyKind::Result),
            Self::Refused | Self::Failed => Some(ReplyKind::Fault),
            Self::Unknown | Self::Blocked | Self::Away => None,
        }
    }

    /// In the log and the metrics.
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

/// The cause of a failure. The service's own words come last, after [`QUOTATION`].
impl fmt::Display for Reaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Heard { status, content, sent, location, .. } = match self {
            Self::Unreachable(cause)
            | Self::Unacknowledged(cause)
            | Self::Silence(Extent::Whole, cause) => {
                return f.write_str(cause);
            }
            Self::Silence(Extent::Part, cause) => {
                return write!(f, "the service read only a part of it, and gave {cause}");
            }
            Self::Answer(heard) => heard,
        };
        write!(f, "the service answered {status}")?;
        location.iter().try_for_each(|location| write!(f, ", which leads to {location}"))?;
        match (status, content) {
            (_, Ok(Content::Fault(fault))) => {
                write!(f, "{QUOTATION}{}", without_credentials(&fault.reason))
            }
            (_, Ok(Content::HeaderError(words))) => {
                write!(f, " with an ebMS error{QUOTATION}{}", without_credentials(words))
            }
            (_, Err(cause)) => write!(f, ", but {cause}"),
            (200..300, _) if *sent == Extent::Part => {
                f.write_str(", but read only a part of the message")
            }
            (_, Ok(Content::BrokenFault)) => f.write_str(" with a fault that is not well-formed"),
            (200..300, Ok(Content::WebPage)) => f.write_str(" with a web page"),
            (200..300, Ok(Content::Unfinished)) => f.write_str(" with an envelope that breaks off"),
            _ => Ok(()),
        }
    }
}
