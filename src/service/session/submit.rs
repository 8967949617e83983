//! The one way in for a message: the memory budget, inspection, sealing, large uploads, duplicates,
//! pacing and counting.

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::future::join_all;
use tokio::sync::OwnedSemaphorePermit;

use super::Session;
use super::bulk::Rest;
use super::digests::{Client, Digests, GivenId, digest};
use crate::engine::access::Caller;
use crate::engine::archive::Labels;
use crate::engine::call::Destination;
use crate::engine::condition::ConditionRequest;
use crate::engine::intake::{ClientTrace, Expecting, IdKind, OwnId, Submission};
use crate::engine::{Admission, Core};
use crate::model::{
    Address, Condition, Draft, Extent, Header, Invalid, MessageId, Options, Overlap, Payload,
    Refusal,
};
use crate::net::body::{Inbound, Reader, Share};
use crate::soap::dialect::{Dialect, Refused};
use crate::soap::inspect::{Summary, inspect, inspect_start};

/// An application's payload that is within the limits.
pub struct Inspected {
    pub payload: Payload,
    /// What has been read of it as SOAP. A payload that is carried unread has no summary.
    pub summary: Option<Box<Summary>>,
    source: Option<BodyInFlight>,
}

impl Inspected {
    /// How much of the body the payload has.
    pub fn extent(&self) -> Extent {
        if self.source.as_ref().is_some_and(|source| source.upload.is_some()) {
            Extent::Part
        } else {
            Extent::Whole
        }
    }
}

/// What a request with no body is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EmptyBody {
    Mistake,
    /// Clients of Digest and NTLM ask for their service's challenge so.
    OpensALogin,
}

/// It holds a body's share of the memory budget.
pub(super) struct BodyInFlight {
    reader: Reader,
    /// A place among the node's uploads, which is held if the reader has more of the body.
    upload: Option<OwnedSemaphorePermit>,
}

pub struct NewMessage {
    pub to: Address,
    pub envelope: Inspected,
    pub options: Options,
    /// Its sender's promise that nothing else has this id. Without one, a duplicate is known by its `wsa:MessageID`.
    pub idempotency_key: Option<String>,
    /// It serves as its `wsa:MessageID` if it has none: one that follows from the request that it came in.
    pub enclosing_id: Option<GivenId>,
    /// The headers that are to reach the service.
    pub http_headers: Vec<(String, String)>,
    /// Credentials that the node has not used. They tell two callers of one identity apart.
    pub foreign_login: Option<String>,
    pub client: Option<Client>,
    /// Makes it a request.
    pub expecting: Option<Expecting>,
    pub overlap: Option<Overlap>,
    /// A condition given in full, in place of one that the options name.
    pub condition: Option<Condition>,
}

impl NewMessage {
    pub fn new(to: Address, envelope: Inspected, options: Options) -> Self {
        Self {
            to,
            envelope,
            options,
            idempotency_key: None,
            enclosing_id: None,
            http_headers: Vec::new(),
            foreign_login: None,
            client: None,
            expecting: None,
            overlap: None,
            condition: None,
        }
    }

    /// Whether its sender awaits the reply on its own connection.
    pub fn awaits_a_reply(&self) -> bool {
        matches!(&self.expecting, Some(Expecting::Call(path)) if path.result == Destination::Connection)
    }

    pub(super) fn forget_own_id(&mut self) {
        (self.idempotency_key, self.enclosing_id) = (None, None);
        if let Some(summary) = &mut self.envelope.summary {
            summary.addressing.message_id = None;
        }
    }

    fn own_id(&self) -> Option<GivenId> {
        if let Some(key) = self.idempotency_key.clone().filter(|key| !key.is_empty()) {
            return Some(GivenId::new(key, IdKind::IdempotencyKey));
        }
        self.message_id()
    }

    fn message_id(&self) -> Option<GivenId> {
        let summary = self.envelope.summary.as_ref();
        match summary.and_then(|summary| summary.addressing.message_id.clone()) {
            Some(message_id) => Some(GivenId::new(message_id, IdKind::MessageId)),
            None => self.enclosing_id.clone(),
        }
    }
}

impl Session {
    /// Reads a payload that comes by itself, or the start of a large one. It must be an envelope if
    /// `dialect` is SOAP's, and is refused in that until it shows its own.
    pub async fn read(
        &self,
        labels: Payload<()>,
        body: Inbound,
        dialect: &Dialect,
        empty: EmptyBody,
    ) -> Result<Inspected, Refused> {
        let service = &self.service;
        let refused = |refusal| dialect.refuse(refusal);
        let limit = service.topology().limits.message_size.as_u64();
        let mut reader = service.budget.reader(body, limit).await.map_err(refused)?;
        let (start, extent) = reader.start().await.map_err(refused)?;
        let payload = labels.with_body(start);
        let busy = |_| Refusal::Unavailable("the node is busy with other large messages".into());
        let upload = (extent == Extent::Part).then(|| service.uploads.clone().try_acquire_owned());
        let upload = upload.transpose().map_err(busy).map_err(refused)?;
        let summary = match (dialect, extent) {
            _ if payload.body.is_empty() && empty == EmptyBody::OpensALogin => None,
            (Dialect::Http, _) => refuse_empty(&payload).map(|()| None).map_err(refused)?,
            (_, Extent::Part) => Some(inspect_start(&payload)?.into()),
            (_, Extent::Whole) => Some(inspect(&payload)?.into()),
        };
        Ok(Inspected { payload, summary, source: Some(BodyInFlight { reader, upload }) })
    }

    /// Reads a request that may have envelopes inside it. Keep the share until they are submitted.
    pub async fn read_enclosing(&self, body: Inbound) -> Result<(Bytes, Share), Refusal> {
        self.service.budget.read(body, self.service.config().max_envelope_bytes()).await
    }

    /// Inspects a payload that came inside a request, unless it says that it is no SOAP.
    pub fn inspect_any(&self, payload: Payload) -> Result<Inspected, Refusal> {
        if payload.is_other_media() { self.leave_unread(payload) } else { self.inspect(payload) }
    }

    /// Inspects an envelope that came inside a request.
    pub fn inspect(&self, payload: Payload) -> Result<Inspected, Refusal> {
        let Inspected { payload, .. } = self.leave_unread(payload)?;
        let summary = inspect(&payload)
            .map_err(|refused| Invalid::new(format!("payload: {}", refused.refusal)))?;
        Ok(Inspected {
            payload: payload.labelled(summary.version),
            summary: Some(summary.into()),
            source: None,
        })
    }

    pub(super) fn leave_unread(&self, payload: Payload) -> Result<Inspected, Refusal> {
        let limit = ByteSize(self.service.config().max_held_bytes());
        if payload.body.len() as u64 > limit.as_u64() {
            return Err(Refusal::TooLarge(format!("the payload is over the limit of {limit}")));
        }
        refuse_empty(&payload)?;
        Ok(Inspected { payload, summary: None, source: None })
    }

    /// Whether it could send there, for what only a sender is to be shown.
    pub fn check_send(&self, to: &Address) -> Result<(), Refusal> {
        self.service.config().rights.check_put(&self.caller, to).map(drop)
    }

    pub async fn submit(&self, message: NewMessage) -> Result<Admission, Refusal> {
        let (submission, _source) = self.prepare(message).await?;
        let admitted = self.take_in(|core, caller| core.accept(caller, submission)).await;
        admitted.inspect(|admission| self.count(std::slice::from_ref(admission)))
    }

    /// All of them are accepted, or none.
    pub async fn submit_all(&self, messages: Vec<NewMessage>) -> Result<Vec<Admission>, Refusal> {
        let (submissions, _sources) = self.prepare_all(messages).await?;
        let admitted = self.take_in(|core, caller| core.accept_all(caller, submissions)).await;
        admitted.inspect(|admissions| self.count(admissions))
    }

    /// Accepts all of the messages or none, and also gives the id of their common outcome.
    pub async fn submit_group(
        &self,
        mut messages: Vec<NewMessage>,
        outcome_to: Option<Address>,
    ) -> Result<(MessageId, Vec<Admission>), Refusal> {
        // One id makes the whole group a duplicate, so every member's content has to be compared.
        if let Some(GivenId { text: id, .. }) = messages.iter().find_map(NewMessage::own_id) {
            for (place, message) in
                messages.iter_mut().enumerate().filter(|(_, it)| it.own_id().is_none())
            {
                message.enclosing_id =
                    Some(GivenId::new(format!("{id} and member {place}"), IdKind::MessageId));
            }
        }
        let (submissions, _sources) = self.prepare_all(messages).await?;
        let admitted =
            self.take_in(|core, caller| core.accept_group(caller, submissions, outcome_to)).await;
        admitted.inspect(|(_, admissions)| self.count(admissions))
    }

    pub(super) async fn take_in<T: Send + 'static>(
        &self,
        accept: impl FnOnce(&mut Core, &Caller) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let caller = self.caller.clone();
        self.service.node.take_in(move |core| accept(core, &caller)).await?
    }

    fn count(&self, admissions: &[Admission]) {
        let counters = &self.service.counters;
        counters.accepted.inc_by(admissions.len() as u64);
        counters.duplicates.inc_by(admissions.iter().filter(|it| it.is_duplicate).count() as u64);
    }

    async fn prepare_all(
        &self,
        messages: Vec<NewMessage>,
    ) -> Result<(Vec<Submission>, Vec<Option<BodyInFlight>>), Refusal> {
        // Side by side, so that they can share signatures.
        let prepared = messages.into_iter().zip(1..).map(async |(message, place)| {
            self.prepare(message)
                .await
                .map_err(|refusal| refusal.within(format_args!("message {place}")))
        });
        let (mut submissions, sources): (Vec<_>, _) =
            join_all(prepared).await.into_iter().collect::<Result<_, _>>()?;
        OwnId::tell_apart(&mut submissions);
        Ok((submissions, sources))
    }

    pub(super) async fn prepare(
        &self,
        message: NewMessage,
    ) -> Result<(Submission, Option<BodyInFlight>), Refusal> {
        let own_id = message.own_id();
        let foreign_login = message.foreign_login.clone();
        let message_id = message.idempotency_key.as_ref().and_then(|_| message.message_id());
        let NewMessage {
            to,
            envelope,
            options,
            http_headers,
            expecting,
            overlap,
            condition,
            client,
            ..
        } = message;
        let extent = envelope.extent();
        let Inspected { payload, mut source, .. } = envelope;
        let header =
            options.header(self.address().clone(), to, self.service.topology().limits.ttl)?;
        let draft = Draft { header: Header { http_headers, overlap, ..header }.into(), payload };
        draft.check()?;
        let outcome_to = options.outcome_to.map(|to| to.seen_from(&self.service.me));
        let reader =
            source.as_mut().filter(|source| source.upload.is_some()).map(|it| &mut it.reader);

        let config = self.service.config();
        let rule = config.rights.topology.passed_headers(&draft.header.to);
        let machine = client.as_ref().map(|client| digest(&client.machine));
        let joinable = client.and_then(|client| client.call);
        let mut digests = (own_id.is_some() || joinable.is_some())
            .then(|| Box::new(Digests::begin(&draft, extent, rule, foreign_login)));
        let mut submission = Submission {
            labels: config
                .settings
                .archive
                .as_ref()
                .map(|settings| Labels::of(&draft.payload, extent, settings)),
            condition_request: ConditionRequest::of(options.condition, condition, outcome_to),
            expecting,
            ..draft.into()
        };
        let rest = Rest {
            reader,
            digest: digests.as_mut().map(|digests| &mut digests.content),
            room_until: None,
        };
        self.protect(&mut submission, options.algorithm, rest).await?;
        let mut call = None;
        match (digests, own_id, joinable) {
            (Some(digests), Some(given), _) => {
                submission.own_id = Some(digests.into_own_id(given, message_id.map(|it| it.text)))
            }
            (Some(digests), None, Some(joinable)) => call = Some(digests.into_joinable(joinable)),
            _ => {}
        }
        submission.client = machine.map(|machine| ClientTrace { machine, call });
        Ok((submission, source))
    }
}

fn refuse_empty(payload: &Payload) -> Result<(), Refusal> {
    if payload.body.is_empty() { Err(Invalid::new("the body is empty").into()) } else { Ok(()) }
}
