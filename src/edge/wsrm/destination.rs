//! An endpoint's side of its callers' sequences. All answers go on the request's own connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::faults::ProtocolFault;
use super::request::{Operation, Request, whole};
use super::wire::is_ours;
use crate::engine::sequence::{
    Fault, Novelty, Numbered, Reference, SequenceError, SequenceStanding, Terms,
};
use crate::envelope::fault::Problem;
use crate::model::{Extent, MessageId, Name, Payload, Refusal, ReplyKind, RmVersion};
use crate::service::{CallEnd, NewMessage, Reply, Session};
use crate::soap::addressing::WSA;
use crate::soap::head::with_head;
use crate::soap::wsdl::Description;
use crate::soap::xml::Writer;
use crate::topology::Limits;

pub struct Destination<'a> {
    pub session: &'a Session,
    pub endpoint: &'a Name,
    /// Where the caller has reached the endpoint.
    pub url: &'a str,
    pub limits: &'a Limits,
    /// How long a call waits for its reply.
    pub wait: Duration,
}

/// The service's description, which is fetched only if it is awaited.
pub type LazyDescription<'a> = BoxFuture<'a, Option<Arc<Description>>>;

/// The answer, and what else there is to say of a message that came with the request.
pub struct Outcome {
    pub reply: Reply,
    pub id: Option<MessageId>,
    pub is_duplicate: bool,
    /// The answer is the reply to a call, and not just an acknowledgement.
    pub has_a_reply: bool,
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Self { reply, id: None, is_duplicate: false, has_a_reply: false }
    }
}

impl Destination<'_> {
    /// `message` is the one that the request carries.
    pub async fn answer(
        &self,
        request: &Request,
        message: Option<NewMessage>,
        description: LazyDescription<'_>,
    ) -> Result<Outcome, Refusal> {
        match self.perform(request, message, description).await {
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
        description: LazyDescription<'_>,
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
                        description,
                    )
                    .await;
            }
            Operation::Message { number, is_last } => {
                return self
                    .deliver(
                        request,
                        Numbered { sequence: sequence()?, number, is_last },
                        message,
                        description,
                    )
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
        description: LazyDescription<'_>,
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
                has_a_reply: false,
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
                    has_a_reply: false,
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
        let description = description.await;
        // It went as a call before the WSDL was known, and PHP answers such a one with an envelope.
        let is_one_way = description.as_ref().is_some_and(|it| it.is_one_way(&request.summary));
        if is_one_way && reply.kind == ReplyKind::Result {
            let reply = request.acknowledge(&taken.standing);
            return Ok(Outcome { reply, id: Some(id), is_duplicate, has_a_reply: false });
        }
        let action = description.and_then(|it| it.output_action(&request.summary));
        // With no WSDL to tell, this is what WCF's own contracts expect.
        let usual = || format!("{}Response", request.summary.action.as_deref().unwrap_or(""));
        let action = action.unwrap_or_else(usual);
        let (number, standing) = self.session.number_reply(numbered).await?;
        let reply = number_reply(request, reply, &action, &standing, number).or_else(|status| {
            let refusal = Refusal::Conflict(format!("the service answered the call {id} with {status}, but with no envelope of the request's SOAP version"));
            number_reply(request, own_fault(Problem::from(&refusal)), &action, &standing, number).map_err(|_| refusal)
        })?;
        Ok(Outcome { reply, id: Some(id), is_duplicate, has_a_reply: true })
    }
}

/// It fails with the reply's status if that has no place for headers.
fn number_reply(
    request: &Request,
    mut reply: Reply,
    result_action: &str,
    standing: &SequenceStanding,
    number: Option<u64>,
) -> Result<Reply, u16> {
    let versions = request.versions;
    let extent = if reply.rest.is_some() { Extent::Part } else { Extent::Whole };
    let action = match (reply.kind, versions.addressing) {
        (ReplyKind::Result, _) => result_action.to_owned(),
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
