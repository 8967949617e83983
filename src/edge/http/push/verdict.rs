//! The one reading of an HTTP answer. `docs/calls.md` has the same table. Content counts as much as
//! status, because real stacks send faults under any status, and pages under 200.

use std::fmt;

use crate::engine::queue::{Judgement, Outage, Verdict};
use crate::model::{Answer, Extent, Payload, QUOTATION};
use crate::net::client::Failure;
use crate::soap::answer::Content;
use crate::soap::fault::{Fault, FaultCode};
use crate::soap::media::Media;
use crate::soap::secrets::without_credentials;

/// An answer, be it to a message or to a probe.
pub struct Heard {
    pub status: u16,
    /// What the body is, or why it did not come whole.
    pub content: Result<Content, String>,
    pub form: Form,
    /// How much of the request went.
    pub sent: Extent,
    /// Where a redirect leads, without its query.
    pub location: Option<String>,
}

/// What a body is by its label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Empty,
    Json,
    Other,
}

impl Form {
    pub fn of(payload: &Payload) -> Self {
        if payload.body.is_empty() {
            Self::Empty
        } else if Media::parse(payload.content_type.as_deref()).essence.ends_with("json") {
            Self::Json
        } else {
            Self::Other
        }
    }
}

/// What a verdict needs to know of the message and its queue.
#[derive(Clone, Copy)]
pub struct Asked {
    pub is_call: bool,
    pub is_soap: bool,
    pub credentials: Credentials,
    /// The service can take a repeat, by the topology's word or inside a sequence.
    pub may_repeat: bool,
}

/// What an answer says by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Plain(Verdict),
    /// It may be about the message or about the service, so a probe must ask.
    Open(Doubt),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// A login or a maintenance page may stand in the way, or the service shows a result.
    Diverted,
    /// Nothing has run, but the next message may fare better.
    Barred,
    /// The service may have died in the message.
    Broken,
}

/// What a probe got.
pub struct Echo {
    /// It is in words, and two answers are the same if these are.
    pub answer: String,
    /// It says by itself that no service is there to answer.
    pub is_outage: bool,
}

/// Whose credentials a queue's pushes show to the service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Credentials {
    /// If they are wrong, every message fails alike.
    TheNodes,
    EachSenders,
}

impl Heard {
    pub fn read(&self, asked: Asked) -> Reading {
        let Self { status, ref content, sent, form, .. } = *self;
        let is_senders = asked.credentials == Credentials::EachSenders;
        Reading::Plain(match (status, content) {
            (_, Ok(Content::Fault(Fault { code, .. }))) if *code != FaultCode::Receiver => {
                Verdict::Refused
            }
            (401, _) if is_senders => Verdict::Refused,
            (403, _) if is_senders && asked.is_call => Verdict::Refused,
            (401 | 407 | 408 | 421 | 425 | 429 | 503, _) => Verdict::Away,
            // A redirect is not followed: the message would go where nobody configured it to.
            (300..400, _) => return Reading::Open(Doubt::Diverted),
            (_, Ok(Content::Fault(_))) => Verdict::Failed,
            (404, _) if asked.is_call && !asked.is_soap && form == Form::Json => Verdict::Refused,
            (403..=405 | 410, _) => return Reading::Open(Doubt::Barred),
            // A server that refuses a request by its head often resets the connection at once.
            (400..500, _) if content.is_ok() || sent == Extent::Part => Verdict::Refused,
            // What has not arrived whole cannot have run.
            (502, _) if sent == Extent::Part => return Reading::Open(Doubt::Barred),
            (502 | 504, _) => return Reading::Open(Doubt::Broken),
            // A receiver that drops duplicates could answer a second attempt with a mere receipt.
            (200..300, Ok(Content::HeaderError(_) | Content::Unsuccessful { .. })) => {
                Verdict::Refused
            }
            (_, Err(_)) | (200..300, Ok(Content::Unfinished)) => Verdict::Unknown,
            (200..300, _) if sent == Extent::Part => Verdict::Unknown,
            (200..300, Ok(Content::Ordinary)) => Verdict::Taken,
            (200..300, Ok(Content::WebPage)) => return Reading::Open(Doubt::Diverted),
            (_, Ok(Content::BrokenFault)) => Verdict::Failed,
            _ if sent == Extent::Part => Verdict::Failed,
            _ => return Reading::Open(Doubt::Broken),
        })
    }

    /// Gives the verdict that holds if a probe shows the service to be there.
    pub fn verdict(&self, asked: Asked) -> Verdict {
        match self.read(asked) {
            Reading::Plain(verdict) => verdict,
            Reading::Open(Doubt::Barred) if asked.is_call && self.content.is_ok() => {
                Verdict::Refused
            }
            Reading::Open(Doubt::Barred) => Verdict::Blocked,
            _ if self.content.is_err() || (self.is_a_gateways() && asked.may_repeat) => {
                Verdict::Unknown
            }
            Reading::Open(_) => Verdict::Unclear,
        }
    }

    pub fn judge(&self, asked: Asked) -> Judgement {
        self.with_verdict(self.verdict(asked))
    }

    fn with_verdict(&self, verdict: Verdict) -> Judgement {
        let cause = if verdict == Verdict::Taken { String::new() } else { self.to_string() };
        Judgement {
            status: Some(self.status),
            met_a_gateway: self.status == 502,
            ..Judgement::new(verdict, cause)
        }
    }

    /// Judges an open answer by what a probe then got. `usual` is what a probe gets when all is well.
    pub fn judge_by_probe(
        &self,
        asked: Asked,
        doubt: Doubt,
        probed: Result<Echo, String>,
        usual: Option<&str>,
    ) -> Judgement {
        let own = self.echo().answer;
        let echo = probed.as_ref().ok().filter(|echo| Some(&*echo.answer) != usual);
        let is_same = echo.is_some_and(|echo| echo.answer == own);
        let outage = echo.filter(|echo| is_same || echo.is_outage).map(|echo| Outage {
            probe_got: echo.answer.clone(),
            message_got: Some(own.clone()),
            may_be_usual: doubt == Doubt::Broken && !echo.is_outage,
        });
        let mut judgement = match doubt {
            Doubt::Diverted if is_same => Judgement { outage, ..self.with_verdict(Verdict::Away) },
            // These run nothing, so the message itself can go on asking.
            Doubt::Barred if outage.is_some() || probed.is_err() => {
                self.with_verdict(Verdict::Away)
            }
            _ => Judgement { outage, ..self.judge(asked) },
        };
        let probe = match &probed {
            Ok(_) if is_same => "; a probe got the same".to_owned(),
            Ok(echo) => format!("; a probe got {}", echo.answer),
            Err(cause) => format!("; a probe {cause}"),
        };
        let end_of_own_words = judgement.cause.find(QUOTATION).unwrap_or(judgement.cause.len());
        judgement.cause.insert_str(end_of_own_words, &probe);
        judgement
    }

    pub fn echo(&self) -> Echo {
        let kind = match (&self.content, self.form) {
            (Err(_), _) => " that breaks off",
            (Ok(Content::WebPage), _) => " with a web page",
            (Ok(Content::ScriptError), _) => " with a script's error",
            (Ok(Content::Fault(_) | Content::BrokenFault), _) => " with a fault",
            (_, Form::Empty) => " with no body",
            (_, Form::Json) => " with JSON",
            (_, Form::Other) => "",
        };
        let location = self.location.as_ref().map(|it| format!(", which leads to {it}"));
        Echo {
            answer: format!("{}{kind}{}", self.status, location.unwrap_or_default()),
            is_outage: self.is_a_gateways() || self.status == 503,
        }
    }

    fn is_a_gateways(&self) -> bool {
        matches!(self.status, 502 | 504)
    }
}

/// Judges a request that got no answer that can be read.
pub fn judge_failure(failure: &Failure) -> Judgement {
    match failure {
        Failure::NotSent(_) => Judgement::unreachable(failure.to_string()),
        Failure::NoLogin(cause) => Judgement::new(Verdict::Away, cause),
        Failure::Unanswered(Extent::Part, _) | Failure::Stalled(Extent::Part, _) => Judgement::new(
            Verdict::Blocked,
            format!("the service read only a part of it, and gave {failure}"),
        ),
        _ => Judgement::new(Verdict::Unknown, failure.to_string()),
    }
}

/// Judges a recorded answer to a one-way message, as if a probe had shown the service to be there.
pub fn judge_answer(answer: &Answer) -> Verdict {
    let heard = Heard {
        status: answer.status,
        content: Ok(Content::of(&answer.payload, Extent::Whole)),
        form: Form::of(&answer.payload),
        sent: Extent::Whole,
        location: None,
    };
    let credentials = Credentials::TheNodes;
    heard.verdict(Asked { is_call: false, is_soap: true, credentials, may_repeat: false })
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
            (_, Ok(Content::Unsuccessful { source, found })) => {
                write!(f, ", and {source} is not what `success` asks for")?;
                found.as_ref().map_or(Ok(()), |found| write!(f, "{QUOTATION}{found:?}"))
            }
            (_, Err(cause)) => write!(f, ", but {cause}"),
            (200..300, _) if *sent == Extent::Part => {
                f.write_str(", but read only a part of the message")
            }
            (_, Ok(Content::BrokenFault)) => f.write_str(" with a fault that is not well-formed"),
            (200..300, Ok(Content::WebPage)) => f.write_str(" with a web page"),
            (_, Ok(Content::ScriptError)) => f.write_str(" with a script's error"),
            (200..300, Ok(Content::Unfinished)) => f.write_str(" with an envelope that breaks off"),
            _ => Ok(()),
        }
    }
}
