//! What a caller's request asks of the protocol, and the protocol's own answers to it.

use std::time::Duration;

use super::faults::ProtocolFault;
use super::wire::{self, Versions, identifier, is_ours};
use crate::engine::sequence::SequenceStanding;
use crate::model::{Answer, Invalid, MAX_DURATION, Payload, Refusal, ReplyKind, RmVersion};
use crate::service::{Inspected, Reply};
use crate::soap::Version;
use crate::soap::addressing::{self, Addressing, Return, WSA};
use crate::soap::head::{Head, with_head};
use crate::soap::inspect::Summary;
use crate::soap::security::ids_of;
use crate::soap::xml::{Element, Writer};

/// What a request asks of the protocol.
pub struct Request {
    pub(super) versions: Versions,
    pub(super) addressing: Addressing,
    pub(super) summary: Summary,
    pub(super) operation: Operation,
    /// The identifier of the sequence that it is about.
    pub(super) identifier: String,
}

pub(super) enum Operation {
    Create {
        offer: Option<String>,
        lifetime: Option<Duration>,
    },
    Close,
    Terminate,
    AckRequested,
    /// It only acknowledges replies, which are kept for a time in any case.
    Acknowledgement,
    Message {
        number: u64,
        is_last: bool,
    },
    /// It has a number and nothing to deliver.
    LastMessage {
        number: u64,
    },
    Refused(ProtocolFault),
}

impl Request {
    /// It takes the protocol's header blocks out of the envelope.
    pub fn take(envelope: &mut Inspected) -> Result<Self, Refusal> {
        let summary = envelope.summary.as_ref().ok_or_else(|| Invalid::new("it is not SOAP"))?;
        let (request, payload) = with_head(
            &envelope.payload,
            envelope.extent(),
            is_ours,
            |head| {
                let request = Self::read(&head, summary)?;
                let mut ids = Vec::new();
                head.blocks()
                    .filter(|block| is_ours(block))
                    .for_each(|block| gather_ids(block, &mut ids));
                if request.carries_a_message() && summary.signs_header(&ids) {
                    return Err(Invalid::new(
                        "the message's signature covers its WS-ReliableMessaging headers, or is encrypted, and this endpoint has to remove those headers; leave them unsigned, or use an endpoint without `reliable_messaging`",
                    ));
                }
                // This endpoint's WSDL has asked for WS-Addressing, which its service may not know.
                let is_unsigned =
                    |block: &Element| !summary.signs_header(&Vec::from_iter(ids_of(block)));
                Ok((request, head.edit_and_relax(|block| is_ours(block), is_unsigned, "")))
            },
        )??;
        envelope.payload = payload;
        Ok(request)
    }

    fn read(head: &Head, summary: &Summary) -> Result<Self, Invalid> {
        let block = |name| wire::block(head, name);
        let content = head.content.as_ref().filter(|content| is_ours(content));
        let element = block("Sequence")
            .or(content)
            .or(block("AckRequested"))
            .or(block("SequenceAcknowledgement"));
        let rm = element.and_then(|it| wire::version_of(it)).unwrap_or(RmVersion::V11);
        let versions = Versions {
            rm,
            soap: head.version,
            addressing: head.addressing.namespace.unwrap_or(WSA),
        };
        let is_empty = content.is_some() || summary.content.is_none();
        let required = || {
            let reason =
                "this endpoint takes messages only inside a WS-ReliableMessaging sequence".into();
            Operation::Refused(ProtocolFault { code: "WSRMRequired", reason, identifier: None })
        };
        let (operation, about) = match element.map(|it| (it, it.name)) {
            Some((it, "Sequence")) => {
                let number = it
                    .require(&it.namespace, "MessageNumber")?
                    .value::<std::num::NonZeroU64>()?
                    .get();
                match is_empty && summary.action == Some(versions.action("LastMessage")) {
                    true => (Operation::LastMessage { number }, element),
                    false => (
                        Operation::Message {
                            number,
                            is_last: it.find(&it.namespace, "LastMessage").is_some(),
                        },
                        element,
                    ),
                }
            }
            Some((it, "CreateSequence")) => (read_creation(it, head)?, None),
            Some((_, "CloseSequence")) => (Operation::Close, element),
            Some((_, "TerminateSequence")) => (Operation::Terminate, element),
            Some((_, "AckRequested")) if is_empty => {
                (Operation::AckRequested, block("AckRequested").or(element))
            }
            Some((_, "SequenceAcknowledgement")) if is_empty => (Operation::Acknowledgement, None),
            _ => (required(), None),
        };
        let identifier = about.map(identifier).transpose()?.unwrap_or_default();
        Ok(Self {
            versions,
            addressing: head.addressing.clone(),
            summary: summary.clone(),
            operation,
            identifier,
        })
    }

    pub fn carries_a_message(&self) -> bool {
        matches!(self.operation, Operation::Message { .. })
    }

    pub fn opens_a_sequence(&self) -> bool {
        matches!(self.operation, Operation::Create { .. })
    }

    /// Writes the addressing headers that an answer lacks.
    pub(super) fn write_addressing(
        &self,
        xml: &mut Writer,
        action: &str,
        has: impl Fn(&str) -> bool,
    ) {
        let to = Some(addressing::anonymous(self.versions.addressing))
            .filter(|_| self.versions.addressing != WSA);
        for (name, value) in [
            ("Action", Some(action)),
            ("RelatesTo", self.addressing.message_id.as_deref()),
            ("To", to),
        ] {
            if let Some(value) = value.filter(|_| !has(name)) {
                self.versions.write_addressing(xml, name, value);
            }
        }
    }

    pub(super) fn write_acknowledgement(&self, xml: &mut Writer, standing: &SequenceStanding) {
        self.versions.write_acknowledgement(
            xml,
            &self.identifier,
            &standing.received,
            standing.is_closed,
        );
    }

    pub(super) fn answer(
        &self,
        name: &str,
        standing: Option<&SequenceStanding>,
        body: impl FnOnce(&mut Writer),
    ) -> Reply {
        // A bare acknowledgement is no reply, and WCF would take it for the reply to a call.
        let is_no_reply = |header: &str| header == "RelatesTo" && name == "SequenceAcknowledgement";
        let header = |xml: &mut Writer| {
            self.write_addressing(xml, &self.versions.action(name), is_no_reply);
            if let Some(standing) = standing {
                self.write_acknowledgement(xml, standing);
            }
        };
        whole(200, self.versions.envelope(header, body))
    }

    pub(super) fn acknowledge(&self, standing: &SequenceStanding) -> Reply {
        self.answer("SequenceAcknowledgement", Some(standing), |_| {})
    }

    pub(super) fn fault(&self, fault: &ProtocolFault) -> Reply {
        let payload =
            fault.write(self.versions, |xml, action| self.write_addressing(xml, action, |_| false));
        whole(if self.versions.soap == Version::V11 { 500 } else { 400 }, payload)
    }
}

pub(super) fn whole(status: u16, payload: Payload) -> Reply {
    let kind = if status < 300 { ReplyKind::Result } else { ReplyKind::Fault };
    Reply { answer: Answer { status, headers: Vec::new(), payload }, kind, rest: None }
}

fn gather_ids(element: &Element, ids: &mut Vec<String>) {
    ids.extend(ids_of(element));
    element.children().for_each(|child| gather_ids(child, ids));
}

fn read_creation(create: &Element, head: &Head) -> Result<Operation, Invalid> {
    let field = |name| create.find(&create.namespace, name);
    let acks_to = create
        .require(&create.namespace, "AcksTo")?
        .children()
        .find(|it| it.name == "Address")
        .map_or("", Element::text);
    let reply_to =
        head.addressing.reply_to.as_ref().map_or(Return::SameConnection, |it| it.leads());
    if !addressing::is_anonymous(acks_to) || reply_to != Return::SameConnection {
        return Ok(Operation::Refused(ProtocolFault::refusal(
            "AcksTo and ReplyTo must be the anonymous address: this endpoint answers only on the caller's connection",
        )));
    }
    if ["UsesSequenceSTR", "UsesSequenceSSL"].iter().any(|name| wire::block(head, name).is_some())
        || create.children().any(|it| it.name == "SecurityTokenReference")
    {
        return Ok(Operation::Refused(ProtocolFault::refusal(
            "this endpoint binds a sequence to its caller's credentials, not to a security token or a TLS session; use transport security",
        )));
    }
    let lifetime = field("Expires").map(|it| read_duration(it.text())).transpose()?;
    // Zero is for ever.
    Ok(Operation::Create {
        offer: field("Offer").map(identifier).transpose()?,
        lifetime: lifetime.filter(|it| !it.is_zero()),
    })
}

/// An `xs:duration`.
fn read_duration(text: &str) -> Result<Duration, Invalid> {
    let duration =
        text.parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::civil::date(2001, 1, 1)));
    let duration = duration.ok().and_then(|it| Duration::try_from(it).ok());
    Ok(duration
        .ok_or_else(|| Invalid::new(format!("Expires: {text:?} is no duration")))?
        .min(MAX_DURATION))
}
