//! An endpoint's side of its callers' sequences. All answers go on the request's own connection.

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::faults::ProtocolFault;
use super::wire::{self, Versions, identifier, is_ours};
use crate::engine::sequence::{
    Fault, Novelty, Numbered, Reference, SequenceError, SequenceStanding, Terms,
};
use crate::envelope::fault::Problem;
use crate::model::{
    Answer, Extent, Invalid, MAX_DURATION, MessageId, Name, Payload, Refusal, ReplyKind, RmVersion,
};
use crate::service::{CallEnd, Inspected, NewMessage, Reply, Session};
use crate::soap::Version;
use crate::soap::addressing::{self, Addressing, Return, WSA};
use crate::soap::head::{Head, with_head};
use crate::soap::inspect::Summary;
use crate::soap::security::ids_of;
use crate::soap::xml::{Element, Writer};
use crate::topology::Limits;

/// What a request asks of the protocol.
pub struct Request {
    versions: Versions,
    addressing: Addressing,
    action: Option<String>,
    operation: Operation,
    /// The identifier of the sequence that it is about.
    identifier: String,
}

enum Operation {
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
                Ok((request, head.edit(|block| is_ours(block), "")))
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
            action: summary.action.clone(),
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
    fn write_addressing(&self, xml: &mut Writer, action: &str, has: impl Fn(&str) -> bool) {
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

    fn write_acknowledgement(&self, xml: &mut Writer, standing: &SequenceStanding) {
        self.versions.write_acknowledgement(
            xml,
            &self.identifier,
            &standing.received,
            standing.is_closed,
        );
    }

    fn answer(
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

    fn acknowledge(&self, standing: &SequenceStanding) -> Reply {
        self.answer("SequenceAcknowledgement", Some(standing), |_| {})
    }

    fn fault(&self, fault: &ProtocolFault) -> Reply {
        let payload =
            fault.write(self.versions, |xml, action| self.write_addressing(xml, action, |_| false));
        whole(if self.versions.soap == Version::V11 { 500 } else { 400 }, payload)
    }
}

fn whole(status: u16, payload: Payload) -> Reply {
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

pub struct Destination<'a> {
    pub session: &'a Session,
    pub endpoint: &'a Name,
    /// Where the caller has reached the endpoint.
    pub url: &'a str,
    pub limits: &'a Limits,
    /// How long a call waits for its reply.
    pub wait: Duration,
}

/// The answer, and what else there is to say of a message that came with the request.
pub struct Outcome {
    pub reply: Reply,
    pub id: Option<MessageId>,
    pub is_duplicate: bool,
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Self { reply, id: None, is_duplicate: false }
    }
}

impl Destination<'_> {
    /// `message` is the one that the request carries.
    pub async fn answer(
        &self,
        request: &Request,
        message: Option<NewMessage>,
    ) -> Result<Outcome, Refusal> {
        match self.perform(request, message).await {
            Ok(outcome) => Ok(outcome),
            Err(SequenceError::Refused(refusal)) => Err(refusal),
            Err(SequenceError::Fault(fault)) => Ok(self
                .refuse(
                    request,
                    &ProtocolFault::of(
                        fault,
                        &request.identifier,
                        request.versions.rm,
                        self.limits,
                    ),
                )
                .into()),
        }
    }

    fn refuse(&self, request: &Request, fault: &ProtocolFault) -> Reply {
        tracing::warn!(endpoint = %self.endpoint, caller = %self.session.address(), code = fault.code, cause = fault.reason, "refused");
        request.fault(fault)
    }

    async fn perform(
        &self,
        request: &Request,
        message: Option<NewMessage>,
    ) -> Result<Outcome, SequenceError> {
        let Request { versions, identifier, .. } = request;
        let id = Uuid::try_parse(identifier).ok().filter(|id| id.urn().to_string() == *identifier);
        let sequence = || {
            Ok::<_, Fault>(Reference {
                id: id.ok_or(Fault::UnknownSequence)?.into_bytes(),
                endpoint: self.endpoint.clone(),
                version: versions.rm,
            })
        };
        let reply = match request.operation {
            Operation::Refused(ref fault) => self.refuse(request, fault),
            Operation::Create { ref offer, lifetime } => {
                self.create(request, offer.clone(), lifetime).await?
            }
            Operation::Acknowledgement => whole(202, Payload::default()),
            Operation::AckRequested => {
                request.acknowledge(&self.session.sequence_standing(sequence()?).await?)
            }
            Operation::Close => {
                let standing = self.session.close_sequence(sequence()?).await?;
                request.answer("CloseSequenceResponse", Some(&standing), |xml| {
                    versions.write_about(xml, "r:CloseSequenceResponse", identifier)
                })
            }
            Operation::Terminate => {
                let standing = self.session.terminate_sequence(sequence()?).await?;
                let answer = |name: &str, about: &str| {
                    request.answer(name, Some(&standing), |xml| {
                        versions.write_about(xml, &format!("r:{name}"), about)
                    })
                };
                match (versions.rm, &standing.offer) {
                    (RmVersion::V11, _) => answer("TerminateSequenceResponse", identifier),
                    // In 1.0 it has no response, but the offered sequence ends in the same way.
                    (RmVersion::V10, Some(offer)) => answer("TerminateSequence", offer),
                    (RmVersion::V10, None) => whole(202, Payload::default()),
                }
            }
            Operation::LastMessage { number } => {
                return self
                    .deliver(
                        request,
                        Numbered { sequence: sequence()?, number, is_last: true },
                        None,
                    )
                    .await;
            }
            Operation::Message { number, is_last } => {
                return self
                    .deliver(request, Numbered { sequence: sequence()?, number, is_last }, message)
                    .await;
            }
        };
        Ok(reply.into())
    }

    async fn create(
        &self,
        request: &Request,
        offer: Option<String>,
        lifetime: Option<Duration>,
    ) -> Result<Reply, SequenceError> {
        let versions = request.versions;
        let has_offer = offer.is_some();
        let id = self
            .session
            .create_sequence(Terms {
                endpoint: self.endpoint.clone(),
                version: versions.rm,
                offer,
                lifetime,
            })
            .await?;
        // WCF wants the very address that it has used.
        let own = request.addressing.to.as_ref().map_or(self.url, |to| &to.address);
        Ok(request.answer("CreateSequenceResponse", None, |xml| {
            versions.tag(xml, "r:CreateSequenceResponse").children(|xml| {
                xml.tag("r:Identifier").text(Uuid::from_bytes(id).urn());
                if let Some(lifetime) = lifetime {
                    xml.tag("r:Expires").text(format_args!("PT{}S", lifetime.as_secs_f64()));
                }
                if has_offer {
                    xml.tag("r:Accept")
                        .children(|xml| versions.write_address(xml.tag("r:AcksTo"), own));
                }
            });
        }))
    }

    async fn deliver(
        &self,
        request: &Request,
        numbered: Numbered,
        message: Option<NewMessage>,
    ) -> Result<Outcome, SequenceError> {
        let is_call = message.as_ref().is_some_and(NewMessage::awaits_a_reply);
        let deadline = Instant::now() + self.wait;
        let taken = self.session.submit_numbered(numbered.clone(), message).await?;
        let is_duplicate = taken.novelty == Novelty::Duplicate;
        let call = match taken.id {
            _ if !is_call => None,
            None => self.session.await_turn(numbered.clone(), self.wait).await?,
            id => id,
        };
        let Some(id) = call else {
            return Ok(Outcome {
                reply: request.acknowledge(&taken.standing),
                id: taken.id,
                is_duplicate,
            });
        };
        let own_fault = |problem: Problem| {
            whole(500, problem.write(request.versions.soap, request.addressing.relation().as_ref()))
        };
        let reply = match self
            .session
            .await_reply(id, deadline.saturating_duration_since(Instant::now()))
            .await?
        {
            CallEnd::Replied(reply)
                if reply.kind == ReplyKind::Result && reply.answer.payload.body.is_empty() =>
            {
                return Ok(Outcome {
                    reply: request.acknowledge(&taken.standing),
                    id: Some(id),
                    is_duplicate,
                });
            }
            CallEnd::Replied(reply) => *reply,
            CallEnd::DeadLettered { at, reason } => {
                own_fault(Problem::dead_lettered(id, &at, &reason))
            }
            // Not an acknowledgement, or its caller would stop asking for the reply.
            CallEnd::NotYet => {
                return Err(Refusal::Unavailable(format!(
                    "the request is stored as {id}, and its reply has not come yet"
                ))
                .into());
            }
        };
        let (number, standing) = self.session.number_reply(numbered).await?;
        let reply = number_reply(request, reply, &standing, number).or_else(|status| {
            let refusal = Refusal::Conflict(format!("the service answered the call {id} with {status}, but with no envelope of the request's SOAP version"));
            number_reply(request, own_fault(Problem::from(&refusal)), &standing, number).map_err(|_| refusal)
        })?;
        Ok(Outcome { reply, id: Some(id), is_duplicate })
    }
}

/// It fails with the reply's status if that has no place for headers.
fn number_reply(
    request: &Request,
    mut reply: Reply,
    standing: &SequenceStanding,
    number: Option<u64>,
) -> Result<Reply, u16> {
    let versions = request.versions;
    let extent = if reply.rest.is_some() { Extent::Part } else { Extent::Whole };
    let action = match (reply.kind, versions.addressing) {
        (ReplyKind::Result, _) => format!("{}Response", request.action.as_deref().unwrap_or("")),
        (ReplyKind::Fault, WSA) => format!("{WSA}/soap/fault"),
        (ReplyKind::Fault, namespace) => format!("{namespace}/fault"),
    };
    let numbered = with_head(&reply.answer.payload, extent, is_ours, |head| {
        let added = Writer::document(|xml| {
            request.write_addressing(xml, &action, |name| {
                head.blocks().any(|block| block.is(versions.addressing, name))
            });
            if let (Some(offer), Some(number)) = (&standing.offer, number) {
                versions.write_sequence(xml, offer, number);
            }
            request.write_acknowledgement(xml, standing);
        });
        (head.version == versions.soap).then(|| head.edit(|block| is_ours(block), &added))
    });
    let payload = numbered.ok().flatten().ok_or(reply.answer.status)?;
    if let Some(rest) = &mut reply.rest {
        rest.note_edit(&reply.answer.payload.body, &payload.body);
    }
    reply.answer.payload = payload;
    Ok(reply)
}
