//! Messages: an application envelope and what its sender said about it.

use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{
    Address, BindingAnswer, BindingRequest, Chunks, CopyId, Feedback, HeaderKey, HeaderKind,
    MessageId, Name, NodeName, Overlap, Packing, Priority, Properties, Reason, Repeat, Report,
    Seal, Sending, SignedStatements, Trail, Update, Watch, keywords,
};

/// The property by which a mended message names its original.
pub const MENDS: &str = "waystation.mends";
/// The property by which a consumer learns that a message comes out of an archive.
pub const REPEAT: &str = "waystation.repeat";

/// An application envelope, exactly as it was sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Payload<Body = Bytes> {
    /// The `Content-Type` header, with its parameters.
    #[n(0)]
    pub content_type: Option<String>,
    /// The `SOAPAction` header, with its quotes. An empty one differs from an absent one.
    #[n(1)]
    pub soap_action: Option<String>,
    /// The bytes, without chunking or compression.
    #[n(2)]
    pub body: Body,
}

impl<Body> Payload<Body> {
    pub(crate) fn check_labels(&self) -> Result<(), super::Invalid> {
        for (name, label) in [("media type", &self.content_type), ("action", &self.soap_action)] {
            if let Some(label) = label {
                super::check_header_value(name, label)?;
            }
        }
        Ok(())
    }

    pub(crate) fn with_body<Other>(self, body: Other) -> Payload<Other> {
        Payload { content_type: self.content_type, soap_action: self.soap_action, body }
    }
}

/// What a service said over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[non_exhaustive]
pub struct Answer<Body = Bytes> {
    /// The HTTP status.
    #[n(0)]
    pub status: u16,
    /// The HTTP headers that the queue passes through.
    #[n(1)]
    pub headers: Vec<(String, String)>,
    /// The media type and the bytes.
    #[n(2)]
    pub payload: Payload<Body>,
}

/// What the relay knows of a message without looking inside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Header {
    #[n(0)]
    pub sender: Address,
    #[n(1)]
    pub to: Address,
    #[n(2)]
    pub role: Role,
    #[n(3)]
    pub priority: Priority,
    /// The lifetime is counted from acceptance, like `delay`.
    #[n(4)]
    pub lifetime: Duration,
    #[n(5)]
    pub delay: Duration,
    #[n(6)]
    pub key: HeaderKey,
    #[n(7)]
    pub properties: Properties,
    /// The HTTP headers that the queue asks to have passed through.
    #[n(8)]
    #[serde(serialize_with = "show_headers")]
    pub http_headers: Vec<(String, String)>,
    /// With one, the payload is a sealed message that holds the application's.
    #[n(9)]
    pub seal: Option<Seal>,
    #[n(10)]
    pub trail: Option<Box<Trail>>,
    #[n(11)]
    pub watch: Option<Watch>,
    /// If there is a packing, the payload has only the head of the body.
    #[n(12)]
    pub packing: Option<Box<Packing>>,
    /// A sender's resend names the message whose dead letter it replaces at its destination.
    #[n(13)]
    pub replaces: Option<MessageId>,
    #[cbor(n(14), skip_if = "Vec::is_empty")]
    pub feedback: Vec<Feedback>,
    #[n(15)]
    pub repeat: Option<Repeat>,
    #[cbor(n(16), skip_if = "Sending::is_original")]
    pub sending: Sending,
    /// It is set for a call whose caller waits for the reply.
    #[n(17)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
}

impl Header {
    pub fn new(sender: Address, to: Address, role: Role, lifetime: Duration) -> Self {
        Self {
            sender,
            to,
            role,
            priority: Priority::default(),
            lifetime,
            delay: Duration::ZERO,
            key: HeaderKey::default(),
            properties: Properties::new(),
            http_headers: Vec::new(),
            seal: None,
            trail: None,
            watch: None,
            packing: None,
            replaces: None,
            feedback: Vec::new(),
            repeat: None,
            sending: Sending::ORIGINAL,
            overlap: None,
        }
    }

    /// Where its sender sent it, which for a copy is an exchange.
    pub fn addressed(&self) -> &Address {
        self.trail.as_ref().map_or(&self.to, |trail| &trail.addressed)
    }

    pub fn copy_id(&self) -> CopyId {
        let to = self.trail.as_ref().and_then(|trail| trail.diverted_from.as_ref());
        CopyId { sending: self.sending, to: to.unwrap_or(&self.to).clone(), repeat: self.repeat }
    }

    pub fn chunks(&self) -> Chunks {
        self.packing.as_ref().map(|packing| packing.chunks).unwrap_or_default()
    }

    /// The size of the application's body, given that of what is stored.
    pub fn size(&self, stored: u64) -> u64 {
        self.packing.as_ref().map_or(stored, |packing| packing.bytes)
    }

    /// The dead letter in whose place an operator has sent it. Nobody else can be that sender.
    pub fn mends(&self) -> Option<MessageId> {
        self.properties.get(MENDS).filter(|_| self.sender.name.is_reserved())?.parse().ok()
    }

    /// Whether it is a one-way message or a request, and no node's own business.
    pub fn is_from_an_application(&self) -> bool {
        matches!(self.role, Role::OneWay | Role::Request { .. }) && !self.to.name.is_reserved()
    }

    /// Whether operators' counts include it. They leave out what nodes ask and tell each other.
    pub fn is_counted(&self) -> bool {
        !self.sender.name.is_the_nodes_own()
    }

    pub fn forwarder(&self) -> Option<&NodeName> {
        self.trail.as_ref()?.forwarder.as_ref()
    }

    /// The size of the further targets that an exchange's copy names.
    pub fn target_bytes(&self) -> usize {
        let also = self.trail.iter().flat_map(|trail| &trail.also);
        also.map(|name| name.as_str().len() + 1).sum()
    }

    /// The size of the texts that travel beside the body.
    pub fn label_bytes<Body>(&self, payload: &Payload<Body>) -> usize {
        let pairs = self
            .properties
            .iter()
            .chain(self.http_headers.iter().map(|(name, value)| (name, value)));
        let texts = pairs
            .flat_map(|(name, value)| [name, value])
            .chain(&payload.content_type)
            .chain(&payload.soap_action);
        texts.map(String::len).sum()
    }
}

/// A sender's credentials for its service. They are carried, and never shown.
pub const AUTHORIZATION: &str = "Authorization";

fn show_headers<S: serde::Serializer>(
    headers: &[(String, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let is_secret = |name: &str, value| {
        name.eq_ignore_ascii_case(AUTHORIZATION)
            || HeaderKind::of(name, value) == HeaderKind::Session
    };
    serializer.collect_seq(
        headers
            .iter()
            .map(|(name, value)| (name, if is_secret(name, value) { "(hidden)" } else { value })),
    )
}

/// The part that a message plays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Role {
    #[n(0)]
    OneWay,
    #[n(1)]
    Request {
        #[n(0)]
        reply_to: Address,
        /// The requester's, when its reply is to be encrypted.
        #[cbor(n(1), with = "minicbor::bytes")]
        certificate: Option<Vec<u8>>,
    },
    #[n(2)]
    Reply {
        #[n(0)]
        #[serde(serialize_with = "super::serde_text")]
        relates_to: MessageId,
        #[n(1)]
        status: u16,
        #[n(2)]
        kind: ReplyKind,
    },
    /// A notice goes from node to node; it has no payload and enters no queue.
    #[n(3)]
    Notice(#[n(0)] Notice),
    /// A channel's message on its way to a mirror. `previous` shows the mirror what it has missed.
    #[n(4)]
    Mirror {
        #[n(0)]
        previous: Option<MessageId>,
    },
}

impl Role {
    /// Whether it is a reply by which a service refuses its caller's credentials.
    pub fn is_a_denial(&self) -> bool {
        matches!(self, Self::Reply { status: 401 | 403, .. })
    }
}

keywords! {
    pub enum ReplyKind {
        Result = "result",
        Fault = "fault",
    }
}

/// What one node tells or asks another about a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Notice {
    #[n(0)]
    #[serde(serialize_with = "super::serde_text")]
    pub about: MessageId,
    #[n(1)]
    pub at: NodeName,
    #[n(2)]
    pub news: News,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum News {
    #[n(0)]
    DeadLettered(#[n(0)] Reason),
    #[n(1)]
    Redriven,
    #[n(2)]
    Reports(#[n(0)] Vec<Report>),
    /// The origin asks whether there is more to report, up to this age.
    #[n(3)]
    Inquiry(#[n(0)] Duration),
    /// Tells a mirror that this channel's copies from the notice's message on are being given up.
    #[n(4)]
    Gap(#[n(0)] Name),
    #[n(5)]
    BindingRequest(#[n(0)] Box<BindingRequest>),
    #[n(6)]
    BindingAnswer(#[n(0)] BindingAnswer),
    /// Tells a node with bindings that lead there that this queue or exchange is deleted.
    #[n(7)]
    TargetGone(#[n(0)] Name),
    /// Tells a requester's node that the request was acknowledged, and expired with no reply.
    #[n(8)]
    Unanswered,
    /// A requester's node says that nobody awaits the reply any more.
    #[n(9)]
    Abandoned,
    /// Tells a node with an archive what has become of some of its messages.
    #[n(10)]
    Updates(#[n(0)] Vec<Update>),
    #[n(11)]
    Proofs(#[n(0)] SignedStatements),
}

/// A message that has not been accepted yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub header: Box<Header>,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Message<Body = Bytes> {
    #[n(0)]
    #[serde(serialize_with = "super::serde_text")]
    pub id: MessageId,
    /// Boxed, since a message is moved hundreds of times on its way through a node.
    #[n(1)]
    pub header: Box<Header>,
    #[n(2)]
    pub payload: Payload<Body>,
}

impl<Body> Message<Body> {
    pub fn copy_with_body<Other>(&self, body: Other) -> Message<Other> {
        let Payload { content_type, soap_action, .. } = &self.payload;
        let payload =
            Payload { content_type: content_type.clone(), soap_action: soap_action.clone(), body };
        Message { id: self.id, header: self.header.clone(), payload }
    }

    pub fn with_body<Other>(self, body: Other) -> Message<Other> {
        Message { id: self.id, header: self.header, payload: self.payload.with_body(body) }
    }
}

impl Draft {
    pub fn stored_bytes(&self) -> u64 {
        self.payload.body.len() as u64 + self.header.chunks().bytes
    }
}

#[test]
fn a_stored_header_keeps_the_fields_that_follow_an_empty_one() {
    let address: Address = "orders@hq".parse().unwrap();
    let plain = Header::new(address.clone(), address, Role::OneWay, Duration::ZERO);
    let repeated = Header { repeat: Some(Repeat::Refill), ..plain.clone() };
    let sending = Sending { redelivered: Some(super::Timestamp(1)) };
    let redelivered = Header { sending, ..plain.clone() };
    for header in [plain, repeated, redelivered] {
        assert_eq!(
            minicbor::decode::<Header>(&minicbor::to_vec(&header).unwrap()).unwrap(),
            header
        );
    }
}
