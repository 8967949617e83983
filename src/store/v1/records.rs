//! The records of format 1. Each is read by position, and written with the numbers that its fields
//! had when format 2 began. They are copies, so that today's types are free to change.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::encode::{Error, Write};
use minicbor::{Encode, Encoder};
use serde::Deserialize;

/// A row with its deadline.
pub type Until<T> = (u64, T);
type Pair = (u64, u64);
/// A stream and a number, and a tag.
type MessageId = (Pair, u32);
type Digest = [u8; 32];

macro_rules! structs {
    ($($name:ident { $($number:tt $field:ident: $type:ty),+ $(,)? })+) => {$(
        #[derive(Deserialize, Encode)]
        pub struct $name { $(#[n($number)] pub $field: $type),+ }
    )+};
}

macro_rules! enums {
    ($($name:ident { $($number:tt $variant:ident $(($($place:tt $type:ty),+))?),+ $(,)? })+) => {$(
        #[derive(Deserialize, Encode)]
        pub enum $name { $(#[n($number)] $variant $(($(#[n($place)] $type),+))?),+ }
    )+};
}

/// Format 1 has a keyword's place in its list, and format 2 the word.
macro_rules! keywords {
    ($($name:ident $words:tt)+) => {$(
        #[derive(Deserialize, Encode)]
        #[serde(try_from = "usize")]
        #[cbor(transparent)]
        pub struct $name(String);

        impl TryFrom<usize> for $name {
            type Error = &'static str;

            fn try_from(place: usize) -> Result<Self, Self::Error> {
                $words.get(place).map(|word| Self(word.to_string())).ok_or("unknown keyword")
            }
        }
    )+};
}

structs! {
    BodyRef { 0 id: u64, 1 bytes: u64, 2 chunks: Option<u64> }
    Payload { 0 content_type: Option<String>, 1 soap_action: Option<String>, 2 body: BodyRef }
    Answer { 0 status: u16, 1 headers: Vec<(String, String)>, 2 payload: Payload }
    StoredMessage { 0 message: Message, 1 born: u64, 2 reply_policy: Option<ReplyPolicy> }
    Message { 0 id: MessageId, 1 header: Header, 2 payload: Payload }
    Header {
        0 sender: Address, 1 to: Address, 2 role: Role, 3 priority: u8, 4 lifetime: Duration,
        5 delay: Duration, 6 key: String, 7 properties: BTreeMap<String, String>,
        8 http_headers: Vec<(String, String)>, 9 seal: Option<Seal>, 10 trail: Option<Trail>,
        11 watch: Option<Watch>, 12 packing: Option<Packing>,
    }
    Notice { 0 about: MessageId, 1 at: String, 2 news: News }
    Seal { 0 protection: Protection, 1 algorithm: Algorithm }
    Trail {
        0 addressed: Address, 1 forwarder: Option<String>, 2 also: Vec<String>,
        3 is_placed: bool, 4 may_meet: bool,
    }
    Watch { 0 earlier_age: Duration }
    Packing {
        0 bytes: u64, 1 compression: Compression, 2 chunks: Chunks, 3 digest: Option<Digest>,
    }
    Chunks { 0 id: u64, 1 parts: u32, 2 bytes: u64 }
    ReplyPolicy { 0 requester: Address, 1 responders: Responders }
    Reason { 0 cause: Cause, 1 detail: String, 2 stage: Stage }
    Report { 0 age: Duration, 1 what: Happening }
    Watched {
        0 id: MessageId, 1 origin: String, 2 priority: u8, 3 queue: Address, 4 accepted: u64,
        5 expires: u64,
    }
    TrackKey { 0 rank: u8, 1 origin: String, 2 destination: String, 3 stream: u64 }
    Track {
        0 id: u64, 1 key: TrackKey, 2 items: u64, 3 bytes: u64, 4 highest: u64,
        5 controls: Vec<Pair>, 6 key_envelopes: Vec<(BodyRef, u64)>,
    }
    Held {
        0 kind: ItemKind, 1 priority: u8, 2 born: u64, 3 lifetime: Duration, 4 path: Vec<String>,
        5 bytes: u64, 6 parts: Option<BodyRef>, 7 key_envelope: Option<BodyRef>,
    }
    Offered { 0 key: TrackKey, 1 slot: Pair, 2 bytes: u64 }
    Receipt { 0 batch: u64, 1 declined: Vec<(u64, Declined)> }
    OutboxStream {
        0 destination: String, 1 priority: u8, 2 opened: u64, 3 secret: u64, 4 last: u64,
        5 released: u64, 6 floor: u64, 7 messages: u64, 8 bytes: u64, 9 last_used: u64,
    }
    InboxStream {
        0 priority: u8, 1 released: u64, 2 floor: u64, 3 gate: Gate, 4 followers: Vec<Pair>,
        5 early_messages: u64, 6 early_bytes: u64, 7 gaps: Option<(u64, Vec<Pair>)>,
        8 partial: Option<Chunks>,
    }
    Queue {
        0 declaration: Declaration, 1 maker: Maker, 2 owner: Option<String>,
        3 counts: BTreeMap<u8, u64>,
    }
    Declaration { 0 kind: QueueKind, 1 max_length: Option<u64>, 2 idle: Duration }
    Entry { 0 stored: StoredMessage, 1 deliveries: u32, 2 failures: u32, 3 due: u64 }
    DeadLetter {
        0 stored: StoredMessage, 1 reason: Reason, 2 answer: Option<Answer>, 3 at: u64,
        4 keeper: Option<String>,
    }
    Tenancy {
        0 requester: String, 1 source: ReplyQueueSource, 2 closing: Closing, 3 until: u64, 4 awaited: u64,
    }
    Call { 0 policy: ReplyPolicy, 1 way: Way, 2 fingerprint: Option<Digest> }
    ReturnPath {
        0 result: Destination, 1 fault: Destination, 2 version: Version,
        3 relation: Option<(String, String)>,
    }
    Definition { 0 kind: ExchangeKind, 1 alternate: Option<Address> }
    Binding {
        0 to: Address, 1 key: String, 2 rule: Match, 3 headers: BTreeMap<String, Option<String>>,
    }
    Condition {
        0 queue: Option<String>, 1 recipient: Option<String>, 2 event: Option<Event>,
        3 within: Option<DurationText>, 4 receipts: Option<Manner>, 5 at_least: Option<u32>,
        6 at_most: Option<u32>, 7 optional: Option<bool>, 8 means: Option<Meaning>,
        9 all: Vec<Condition>, 10 any: Vec<Condition>, 11 of: Vec<Condition>,
    }
    Evaluation {
        0 sender: Address, 1 outcome_to: Option<Address>, 2 outcome: Outcome,
        3 reason: Option<String>, 4 due: u64, 5 subject: Subject,
    }
    MessageEvaluation {
        0 name: Option<String>, 1 condition: Condition, 2 addressed: String, 3 priority: u8,
        4 accepted: u64, 5 lifetime: Duration, 6 group: Option<MessageId>, 7 tally: Tally,
        8 questions: Vec<(String, Duration, u64)>, 9 logged: u64,
    }
    Tally { 0 marks: Vec<Mark>, 1 nodes: BTreeMap<String, NodeProgress> }
    Mark { 0 parties: Vec<Address>, 1 copies: i64, 2 ending: Option<String> }
    NodeProgress {
        0 involved: Option<Duration>, 1 unrouted: i64, 2 silent: Option<Duration>,
        3 unanswered: Option<Duration>,
    }
    Reader { 0 copies: Vec<Watched>, 1 reported: Vec<Event> }
}

enums! {
    Role {
        0 OneWay, 1 Request(0 Address, 1 Option<Der>), 2 Reply(0 MessageId, 1 u16, 2 ReplyKind),
        3 Notice(0 Notice), 4 Mirror(0 Option<MessageId>),
    }
    News {
        0 DeadLettered(0 Reason), 1 Redriven, 2 Reports(0 Vec<Report>), 3 Inquiry(0 Duration),
        4 Gap(0 String),
    }
    Responders { 0 AnyOn(0 String), 1 Anywhere, 2 Listed(0 Vec<Address>, 1 Seal) }
    Happening {
        0 Arrived(0 Address), 1 Handled(0 Address, 1 Address, 2 Event, 3 Manner),
        2 Lost(0 Address, 1 Reason), 3 Forwarded(0 String), 4 Routed(0 String),
        5 Silent(0 String), 6 Unanswered(0 String),
    }
    Gate { 0 Closed, 1 Open }
    Arrival { 0 Message(0 Box<StoredMessage>), 1 Part(0 u32, 1 BodyRef), 2 Void }
    Maker { 0 Topology, 1 Application }
    Accepted { 0 OneWay(0 MessageId), 1 Call(0 MessageId), 2 Request(0 MessageId, 1 String) }
    Way { 0 Caller(0 Box<ReturnPath>), 1 Queue(0 String) }
    Destination { 0 Connection, 1 Nowhere, 2 Callback(0 (String, String)) }
    Version { 0 V11, 1 V12 }
    FinalState {
        0 DeadLettered(0 String, 1 Reason), 1 Resent(0 Pair), 2 Replied(0 StoredMessage),
        3 RepliedForDuplicates(0 StoredMessage), 4 HandedOver,
    }
    Subject { 0 Message(0 Box<MessageEvaluation>), 1 Group(0 Vec<MessageId>, 1 u64) }
}

keywords! {
    Protection ["sign", "encrypt", "sign-encrypt"]
    Algorithm ["aes-128-gcm", "aes-256-gcm"]
    Compression ["none", "zstd"]
    ReplyKind ["result", "fault"]
    Cause [
        "expired", "delivery-unconfirmed", "unroutable", "queue-full", "refused", "rejected",
        "attempts-exhausted", "no-answer", "damaged", "removed",
    ]
    Stage ["on-the-way", "in-queue"]
    Event ["arrived", "read", "processed"]
    Manner ["implicit", "explicit"]
    Meaning ["success", "failure"]
    Outcome ["pending", "success", "failure", "stopped"]
    ItemKind ["message", "probe", "acknowledgement"]
    Declined ["full", "unroutable"]
    QueueKind ["durable", "in-memory", "temporary"]
    ReplyQueueSource ["created", "pooled", "named"]
    Closing ["when-done", "by-requester"]
    ExchangeKind ["direct", "fanout", "topic", "headers"]
    Match ["all", "any", "all-with-x", "any-with-x"]
}

/// Format 1 has the text `name@node`.
#[derive(Deserialize, Encode)]
#[serde(try_from = "String")]
pub struct Address(#[n(0)] String, #[n(1)] String);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.split_once('@').map(|(name, node)| Self(name.into(), node.into())).ok_or("no address")
    }
}

#[derive(Deserialize, Encode)]
#[cbor(transparent)]
pub struct DurationText(#[serde(with = "crate::model::duration_text")] Duration);

#[derive(Deserialize)]
pub struct Der(Vec<u8>);

impl<C> Encode<C> for Der {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> Result<(), Error<W::Error>> {
        encoder.bytes(&self.0)?.ok()
    }
}
