//! The answers that are remembered, so that a duplicate gets the one that its first copy got.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, ExpiringTable};
use crate::model::{MessageId, Name, Timestamp};

/// The key is a digest of the sender, the address and the sender's own id.
pub const DUPLICATES: ExpiringTable<[u8; 32], Remembered> =
    ExpiringTable::new("repeats", "repeat_deadlines");
/// The messages whose dead letters were redriven or mended here, which no resend may run again.
pub const REDRIVEN: ExpiringTable<MessageId, ()> =
    ExpiringTable::new("redriven", "redriven_deadlines");

pub const TABLES: &[&dyn AnyTable] =
    &[&DUPLICATES.rows, &DUPLICATES.deadlines, &REDRIVEN.rows, &REDRIVEN.deadlines];

#[derive(Serialize, Encode, Decode)]
pub struct Remembered {
    #[n(0)]
    pub accepted: Accepted,
    /// Its digest. Format 1 had none.
    #[cbor(n(1), with = "minicbor::bytes")]
    pub content: Option<[u8; 32]>,
    /// The message that it replaces, as its header says.
    #[n(2)]
    pub replaces: Option<MessageId>,
    /// Releases before 0.3 kept none, and passed no headers but those in the content.
    #[n(3)]
    pub usage: Option<IdUsage>,
}

/// How a sender used an id, beside the content that it sent under it.
#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct IdUsage {
    /// A digest of the sender and the kind of id. The rows of one id that share it are rivals.
    #[n(0)]
    pub owner: u64,
    #[n(1)]
    pub headers: HeaderDigests,
    /// It is set once the id has come with other content. The id then names no one message, so
    /// the same content is a retry only until this time.
    #[n(2)]
    pub retries_until: Option<Timestamp>,
    /// Under a key: a digest of the content with its credentials left out.
    #[n(3)]
    pub without_credentials: Option<u64>,
}

/// Digests of the passed HTTP headers that are no part of a message's content.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct HeaderDigests {
    /// Where these differ, the service is asked another question.
    #[n(0)]
    pub question: u64,
    /// Where these differ, the request may be a retry, or another caller's.
    #[n(1)]
    pub caller: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Accepted {
    #[n(0)]
    OneWay(#[n(0)] MessageId),
    #[n(1)]
    Call(#[n(0)] MessageId),
    /// A request, with its reply queue.
    #[n(2)]
    Request(#[n(0)] MessageId, #[n(1)] Name),
}

impl Accepted {
    pub fn id(&self) -> MessageId {
        match self {
            Self::OneWay(id) | Self::Call(id) | Self::Request(id, _) => *id,
        }
    }
}
