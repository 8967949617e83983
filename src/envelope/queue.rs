//! The requests and responses of the queue service, as `schemas/queue.wsdl` defines them.

use std::num::NonZeroU64;
use std::time::Duration;

use super::outcome::{Assessment, NamedCondition};
use super::record::{Reading, Strangers, Value, answering_envelope, fields, records};
use crate::envelope::record::exact_envelope;
use crate::model::{
    Address, Algorithm, Cause, Closing, Condition, Encoding, Event, ExchangeKind, ExchangeStatus,
    Invalid, Lease, Match, Message, MessageId, Name, NodeName, Payload, Priority, Properties,
    QueueKind, QueueStatus, Refusal, ReplyQueueSource, Role, Target, Unmatched, keywords,
};
use crate::soap::Version;
use crate::soap::addressing::Relation;
use crate::soap::package::{Envelope, Packer};
use crate::soap::xml::{Element, Tag};

pub const NAMESPACE: &str = super::QUEUE_NAMESPACE;

keywords! {
    /// Whether a far node has answered. A refusal comes as a fault.
    #[non_exhaustive]
    pub enum BindingState {
        /// The request is on disk, and goes when the links allow.
        Pending = "pending",
        /// The far node has done it.
        Done = "done",
    }
}

impl Value for BindingState {
    fn read(element: &Element, _: &mut Reading) -> Result<Self, Invalid> {
        element.value()
    }

    fn write(&self, tag: Tag, _: &mut Packer) {
        tag.text(self);
    }
}

records! {
    /// A message to enqueue.
    pub struct Outgoing {
        /// Where the message is to go.
        to: Target = "to",
        /// The application's envelope.
        payload: Payload = "payload",
        /// The sender's own id, by which a duplicate is known. Without one, its `wsa:MessageID` is.
        id: Option<String> = "id",
        /// The routing key.
        key: Option<String> = "key",
        /// 0 to 9; 9 goes first.
        priority: Option<Priority> = "priority",
        /// After this long it is dead-lettered, wherever it is.
        ttl: Option<Duration> = "ttl",
        /// No consumer gets it before it is this old.
        delay: Option<Duration> = "delay",
        /// A queue on the sender's node. It makes the message a request.
        reply_to: Option<Name> = "replyTo",
        /// A stronger cipher than the queue's policy asks for.
        algorithm: Option<Algorithm> = "algorithm",
        /// A delivery condition on the sender's node.
        condition_name: Option<Name> = "conditionName",
        /// A delivery condition for this message alone.
        condition: Option<Condition> = "condition",
        /// Where the outcome is to be put.
        outcome_to: Option<Target> = "outcomeTo",
        /// Asks its destination to sign what became of it.
        proof: Option<bool> = "proof",
        /// Names and values that travel beside it.
        properties: Properties = "property",
    }

    /// A message as a node shows it.
    pub struct Stored {
        /// The same on every delivery.
        id: MessageId = "id",
        /// The application that sent it.
        sender: Address = "sender",
        /// The queue that the message is in.
        to: Address = "to",
        /// The exchange that it was sent to, if a binding brought it here.
        exchange: Option<Address> = "exchange",
        /// The node whose binding brought it from afar, and on whose word its sender is known.
        forwarded_by: Option<NodeName> = "forwardedBy",
        /// The routing key, which may be empty.
        key: String = "key",
        /// 0 to 9; 9 goes first.
        priority: Priority = "priority",
        /// Where the reply will go, if this is a request.
        reply_to: Option<Address> = "replyTo",
        /// The id of the request, if this is a reply.
        relates_to: Option<MessageId> = "relatesTo",
        /// The HTTP status, if this is a reply.
        status: Option<u16> = "status",
        /// Names and values that travelled beside it.
        properties: Properties = "property",
        /// The application's envelope.
        payload: Payload = "payload",
    }

    /// A message that a consumer now holds.
    pub struct Received {
        /// The right to settle it.
        lease: Lease = "lease",
        /// How often it has been handed out, this time included.
        delivery_count: u32 = "deliveryCount",
        /// The message.
        message: Stored = "message",
    }

    /// A dead letter as a listing shows it.
    pub struct DeadLetterSummary {
        /// The letter's place among this node's dead letters.
        number: u64 = "number",
        /// The message's id.
        id: MessageId = "id",
        /// The application that sent it.
        sender: Address = "sender",
        /// Where the message was sent.
        to: Address = "to",
        /// The size of its body.
        bytes: u64 = "bytes",
        /// Why it is here, for programs.
        cause: Cause = "cause",
        /// Why it is here, for people.
        reason: String = "reason",
        /// When the message became a dead letter, in RFC 3339.
        at: String = "at",
    }

    /// A dead letter, whole.
    pub struct DeadLetter {
        /// What it is and why it is here.
        summary: DeadLetterSummary = "summary",
        /// The message.
        message: Stored = "message",
        /// The HTTP status of the service's last answer.
        answer_status: Option<u16> = "answerStatus",
        /// The service's last answer.
        answer: Option<Payload> = "answer",
    }

    /// Which dead letters are meant. The default is all of them.
    #[derive(Default)]
    pub struct Filter {
        /// Selects only the dead letter of this message.
        id: Option<MessageId> = "id",
        /// Selects only the messages that were sent to this address.
        to: Option<Target> = "to",
        /// Selects only the dead letters with this cause.
        cause: Option<Cause> = "cause",
    }

    /// A way from an exchange to a queue or another exchange.
    pub struct Binding {
        /// Where matching messages go.
        to: Target = "to",
        /// The key to match at a direct exchange, or the pattern at a topic exchange.
        key: Option<String> = "key",
        /// How many of the tests must hold at a headers exchange.
        rule: Option<Match> = "match",
        /// Properties that must have these values.
        headers: Properties = "header",
        /// Properties that need only be there.
        present: Vec<String> = "present",
    }

    /// Where a request about an exchange's bindings stands.
    pub struct BindingResult {
        /// Whether a far exchange's node has answered.
        state: Option<BindingState> = "state",
        /// The id by which to ask again about a far exchange.
        request: Option<MessageId> = "request",
        /// The bindings, if a list was asked for.
        bindings: Vec<Binding> = "binding",
    }

    /// A request that was accepted.
    pub struct Requested {
        /// The reply will relate to it.
        id: MessageId = "id",
        /// Where to dequeue the reply.
        reply_queue: Name = "replyQueue",
    }

    /// Messages that were accepted with one outcome for all.
    pub struct EnqueuedGroup {
        /// The id of that outcome.
        group: MessageId = "group",
        /// The messages' own.
        ids: Vec<MessageId> = "id",
    }

    pub struct Enqueue { messages: Vec<Outgoing> = "message" }
    pub struct Enqueued { ids: Vec<MessageId> = "id" }

    pub struct Request {
        message: Outgoing = "message",
        source: Option<ReplyQueueSource> = "replyQueue",
        closing: Option<Closing> = "close",
        linger: Option<Duration> = "linger",
    }
    pub struct CloseReplyQueue { queue: Name = "queue" }
    pub struct Dequeue {
        queue: Name = "queue",
        max: Option<u32> = "max",
        wait: Option<Duration> = "wait",
        lease: Option<Duration> = "lease",
        encoding: Option<Encoding> = "encoding",
    }
    pub struct Dequeued { deliveries: Vec<Received> = "delivery" }

    pub struct Peek {
        queue: Name = "queue",
        max: Option<u32> = "max",
        encoding: Option<Encoding> = "encoding",
    }
    pub struct Peeked { messages: Vec<Stored> = "message" }

    pub struct Acknowledge { leases: Vec<Lease> = "lease" }
    pub struct Release { leases: Vec<Lease> = "lease", delay: Option<Duration> = "delay" }
    pub struct Reject { leases: Vec<Lease> = "lease", reason: Option<String> = "reason" }
    pub struct RenewLease { leases: Vec<Lease> = "lease", duration: Option<Duration> = "duration" }
    pub struct Reply {
        lease: Option<Lease> = "lease",
        payload: Payload = "payload",
        status: Option<u16> = "status",
        relates_to: Option<MessageId> = "relatesTo",
    }
    pub struct Done {}

    pub struct DeclareQueue {
        name: Option<Name> = "name",
        kind: Option<QueueKind> = "kind",
        max_length: Option<NonZeroU64> = "maxLength",
        idle: Option<Duration> = "idle",
    }
    pub struct Declared { queue: QueueStatus = "queue" }
    pub struct ListQueues {}
    pub struct Queues { queues: Vec<QueueStatus> = "queue" }
    pub struct PurgeQueue { queue: Name = "queue" }
    pub struct DeleteQueue { queue: Name = "queue" }
    pub struct Counted { count: u64 = "count" }

    pub struct DeclareExchange {
        name: Name = "name",
        kind: ExchangeKind = "type",
        alternate: Option<Target> = "alternate",
        unmatched: Option<Unmatched> = "unmatched",
    }
    pub struct DeclaredExchange { exchange: ExchangeStatus = "exchange" }
    pub struct ListExchanges {}
    pub struct Exchanges { exchanges: Vec<ExchangeStatus> = "exchange" }
    pub struct DeleteExchange { exchange: Name = "exchange" }
    pub struct Bind { exchange: Target = "exchange", binding: Binding = "binding" }
    pub struct Unbind { exchange: Target = "exchange", binding: Binding = "binding" }
    pub struct QueryBinding { request: MessageId = "request", wait: Option<Duration> = "wait" }
    pub struct ListBindings {
        exchange: Target = "exchange",
        skip: Option<u32> = "skip",
        max: Option<u32> = "max",
    }
    pub struct Bindings { bindings: Vec<Binding> = "binding" }

    pub struct DefineCondition { name: Name = "name", condition: Condition = "condition" }
    pub struct DeleteCondition { name: Name = "name" }
    pub struct ListConditions {}
    pub struct Conditions { conditions: Vec<NamedCondition> = "condition" }
    pub struct EnqueueGroup {
        messages: Vec<Outgoing> = "message",
        outcome_to: Option<Target> = "outcomeTo",
    }
    pub struct QueryOutcome {
        id: MessageId = "id",
        wait: Option<Duration> = "wait",
        skip: Option<u64> = "skip",
    }
    pub struct ReplaceCondition {
        id: MessageId = "id",
        part: Option<String> = "part",
        condition_name: Option<Name> = "conditionName",
        condition: Option<Condition> = "condition",
    }
    pub struct StopEvaluation { id: MessageId = "id" }
    pub struct SendReceipt { id: MessageId = "id", event: Event = "event" }

    pub struct ListDeadLetters {
        filter: Option<Filter> = "filter",
        after: Option<u64> = "after",
        max: Option<u32> = "max",
    }
    pub struct DeadLetters { letters: Vec<DeadLetterSummary> = "deadLetter" }
    pub struct ReadDeadLetter { id: MessageId = "id", encoding: Option<Encoding> = "encoding" }
    pub struct RedriveDeadLetters { filter: Option<Filter> = "filter" }
    pub struct PurgeDeadLetters { filter: Option<Filter> = "filter" }
}

fields!(QueueStatus {
    name = "name", kind = "kind", max_length = "maxLength", depth = "depth", leased = "leased",
});

fields!(ExchangeStatus {
    name = "name", kind = "type", alternate = "alternate", bindings = "bindings",
});

impl From<Message> for Stored {
    fn from(Message { id, header, payload }: Message) -> Self {
        let (reply_to, relates_to, status) = match header.role {
            Role::Request { reply_to, .. } => (Some(reply_to), None, None),
            Role::Reply { relates_to, status, .. } => (None, Some(relates_to), Some(status)),
            Role::OneWay | Role::Notice(_) | Role::Mirror { .. } => (None, None, None),
        };
        let (exchange, forwarded_by) =
            header.trail.map(|trail| (trail.addressed, trail.forwarder)).unzip();
        Self {
            id,
            exchange,
            forwarded_by: forwarded_by.flatten(),
            sender: header.sender,
            to: header.to,
            key: header.key.into(),
            priority: header.priority,
            reply_to,
            relates_to,
            status,
            properties: header.properties,
            payload,
        }
    }
}

impl Binding {
    /// Makes a binding with no key and no headers.
    pub fn new(to: impl Into<Target>) -> Self {
        Self {
            to: to.into(),
            key: None,
            rule: None,
            headers: Properties::new(),
            present: Vec::new(),
        }
    }

    /// The same, with this key or pattern.
    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }
}

impl Outgoing {
    /// A one-way message with the network's defaults.
    pub fn new(to: impl Into<Target>, payload: Payload) -> Self {
        Self {
            to: to.into(),
            payload,
            id: None,
            key: None,
            priority: None,
            ttl: None,
            delay: None,
            reply_to: None,
            algorithm: None,
            condition_name: None,
            condition: None,
            outcome_to: None,
            proof: None,
            properties: Properties::new(),
        }
    }
}

pub trait Operation: Value {
    const NAME: &str;
    type Response: Value;

    fn request(&self, encoding: Encoding) -> Result<Payload, Invalid> {
        exact_envelope(Version::V12, NAMESPACE, Self::NAME, self, encoding)
    }

    fn respond(
        response: &Self::Response,
        version: Version,
        relation: Option<&Relation>,
        encoding: Encoding,
    ) -> Payload {
        let name = format!("{}Response", Self::NAME);
        // What generated clients derive from the WSDL, by section 4.4.4 of WS-Addressing Metadata.
        let action = format!("{NAMESPACE}:Queue:{name}");
        answering_envelope(
            version,
            relation.zip(Some(&*action)),
            NAMESPACE,
            &name,
            response,
            encoding,
        )
    }

    fn read_response(payload: &Payload) -> Result<Self::Response, Refusal> {
        Envelope::read(payload, |envelope| {
            let content = envelope.content()?;
            if content.namespace != NAMESPACE
                || content.name.strip_suffix("Response") != Some(Self::NAME)
            {
                return Err(Invalid::new(format!(
                    "<{}> is not the response to {}",
                    content.name,
                    Self::NAME
                ))
                .into());
            }
            let mut reading =
                Reading { attachments: envelope.attachments, strangers: Strangers::Ignore };
            Ok(Value::read(content, &mut reading)?)
        })
    }
}

macro_rules! operations {
    ($($name:ident -> $response:ty,)+) => {
        $(impl Operation for $name {
            const NAME: &str = stringify!($name);
            type Response = $response;
        })+

        pub enum Asked {
            $($name(Box<$name>),)+
        }

        impl Asked {
            pub fn read(envelope: Envelope) -> Result<Self, Invalid> {
                let content = envelope.content()?;
                let reading =
                    &mut Reading { attachments: envelope.attachments, strangers: Strangers::Refuse };
                match content.name {
                    $($name::NAME if content.namespace == NAMESPACE => {
                        Value::read(content, reading).map(Box::new).map(Self::$name)
                    })+
                    other => Err(Invalid::new(format!(
                        "{{{}}}{other} is no operation of {NAMESPACE}{}",
                        content.namespace,
                        crate::model::nearest(other, [$($name::NAME),+]),
                    ))),
                }
            }
        }
    };
}

operations! {
    Enqueue -> Enqueued,
    Request -> Requested,
    CloseReplyQueue -> Done,
    Dequeue -> Dequeued,
    Peek -> Peeked,
    Acknowledge -> Done,
    Release -> Done,
    Reject -> Done,
    RenewLease -> Done,
    Reply -> Done,
    DeclareQueue -> Declared,
    ListQueues -> Queues,
    PurgeQueue -> Counted,
    DeleteQueue -> Counted,
    DeclareExchange -> DeclaredExchange,
    ListExchanges -> Exchanges,
    DeleteExchange -> Done,
    Bind -> BindingResult,
    Unbind -> BindingResult,
    QueryBinding -> BindingResult,
    ListBindings -> Bindings,
    DefineCondition -> Done,
    DeleteCondition -> Done,
    ListConditions -> Conditions,
    EnqueueGroup -> EnqueuedGroup,
    QueryOutcome -> Assessment,
    ReplaceCondition -> Assessment,
    StopEvaluation -> Assessment,
    SendReceipt -> Done,
    ListDeadLetters -> DeadLetters,
    ReadDeadLetter -> DeadLetter,
    RedriveDeadLetters -> Counted,
    PurgeDeadLetters -> Counted,
}
