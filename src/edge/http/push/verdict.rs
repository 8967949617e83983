//! The one reading of an HTTP answer. `docs/calls.md` has the same table. Content counts as much as
//! status, because real stacks send faults under any status, and pages under 200.

use std::fmt;

use crate::engine::queue::{Judgement, Reach, Verdict};
use crate::model::{Answer, Extent, QUOTATION, Role};
use crate::net::client::Failure;
use crate::soap::answer::Content;
use crate::soap::fault::{Fault, FaultCode};
use crate::soap::secrets::without_credentials;

/// All that a verdict on an answer rests on.
pub struct Heard {
    pub status: u16,
    /// What the body is, or why it did not come whole.
    pub content: Result<Content, String>,
    /// How much of the request went.
    pub sent: Extent,
    /// Where a redirect leads.
    pub location: Option<String>,
    pub credentials: Credentials,
}

/// Whose credentials a queue's pushes show to the service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Credentials {
    /// If they are wrong, every message fails alike.
    TheNodes,
    EachSenders,
}

impl Heard {
    pub fn verdict(&self, role: &Role) -> Verdict {
        let Self { status, ref content, sent, credentials, .. } = *self;
        let is_call = matches!(role, Role::Request { .. });
        match (status, content) {
            (_, Ok(Content::Fault(Fault { code, .. }))) if *code != FaultCode::Receiver => {
                Verdict::Refused
            }
            (401, _) if credentials == Credentials::EachSenders => Verdict::Refused,
            (403, _) if credentials == Credentials::EachSenders && is_call => Verdict::Refused,
            // A redirect is not followed: the message would go where nobody configured it to.
            (300..400 | 401 | 407 | 408 | 421 | 425 | 429 | 503, _) => Verdict::Away,
            (_, Ok(Content::Fault(_))) => Verdict::Failed,
            (502, _) if is_call => Verdict::Unknown,
            (403..=405 | 410 | 502, _) => Verdict::Blocked,
            (504, _) => Verdict::Unknown,
            // A server that refuses a request by its head often resets the connection at once.
            (400..500, _) if content.is_ok() || sent == Extent::Part => Verdict::Refused,
            // A receiver that drops duplicates could answer a second attempt with a mere receipt.
            (200..300, Ok(Content::HeaderError(_))) => Verdict::Refused,
            (_, Err(_)) | (200..300, Ok(Content::Unfinished)) => Verdict::Unknown,
            (200..300, _) if sent == Extent::Part => Verdict::Unknown,
            (200..300, Ok(Content::Ordinary)) => Verdict::Taken,
            _ => Verdict::Failed,
        }
    }

    pub fn judge(&self, role: &Role) -> Judgement {
        let verdict = self.verdict(role);
        let cause = if verdict == Verdict::Taken { String::new() } else { self.to_string() };
        let usual = Judgement::new(verdict, cause);
        // The service behind a gateway may have run it.
        let reach = if self.status == 502 { Reach::MayHaveRun } else { usual.reach };
        Judgement { reach, status: Some(self.status), ..usual }
    }
}

/// Judges a request that got no answer that can be read.
pub fn judge_failure(failure: &Failure) -> Judgement {
    match failure {
        Failure::NotSent(_) => Judgement::unreachable(failure.to_string()),
        Failure::Unanswered(Extent::Part, _) | Failure::Stalled(Extent::Part, _) => Judgement::new(
            Verdict::Blocked,
            format!("the service read only a part of it, and gave {failure}"),
        ),
        _ => Judgement::new(Verdict::Unknown, failure.to_string()),
    }
}

/// Judges a recorded answer to a one-way message.
pub fn judge_answer(answer: &Answer) -> Verdict {
    let heard = Heard {
        status: answer.status,
        content: Ok(Content::of(&answer.payload, Extent::Whole)),
        sent: Extent::Whole,
        location: None,
        credentials: Credentials::TheNodes,
    };
    heard.verdict(&Role::OneWay)
}

/// The cause of a failure. The service's own words come last, after [`QUOTATION`].
impl fmt::Display for Heard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, content, sent, location, .. } = self;
        write!(f, "the service answered {status}")?;
        if let Some(location) = location {
            write!(f, ", which leads to {location}")?;
        }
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
