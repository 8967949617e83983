//! A message that an application asks the node to accept.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::{ClientTrace, HeaderDigests, Remembered};
use crate::engine::call::ReturnPath;
use crate::engine::condition::ConditionRequest;
use crate::ledger::Key;
use crate::model::{Address, Draft, Header, Name, Refusal, ReplyQueue};

pub struct Submission {
    pub draft: Draft,
    pub own_id: Option<OwnId>,
    pub client: Option<ClientTrace>,
    /// Makes it a request.
    pub expecting: Option<Expecting>,
    /// The sender's, for a request whose reply is to be encrypted.
    pub certificate: Option<Vec<u8>>,
    pub condition_request: Option<ConditionRequest>,
    /// For the archive, which could not read them once it is sealed.
    pub labels: Option<crate::engine::archive::Labels>,
}

/// Where a request's reply is to go.
#[derive(Clone)]
pub enum Expecting {
    /// A call's reply queue has room for one message, and is a row of its own.
    Call(Box<ReturnPath>),
    Named(Name, ReplyQueue),
    Unnamed(ReplyQueue),
}

impl From<Draft> for Submission {
    fn from(draft: Draft) -> Self {
        Self {
            draft,
            own_id: None,
            client: None,
            expecting: None,
            certificate: None,
            condition_request: None,
            labels: None,
        }
    }
}

/// The sender's own id for a message, by which a duplicate is known.
#[derive(Clone)]
pub struct OwnId {
    pub text: String,
    pub kind: IdKind,
    /// The digest of the message's content.
    pub content: [u8; 32],
    /// Under a key: a digest of the content with its credentials left out.
    pub without_credentials: Option<u64>,
    pub headers: HeaderDigests,
    /// It tells apart the messages of one request that share a fixed id, and is 0 for any other.
    pub place: usize,
    /// The `wsa:MessageID` of a message that is known by its key. That id has now had this content too.
    pub also_under: Option<String>,
}

/// What other content under a used id is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdKind {
    /// A mistake, since its sender has promised that the id is unique.
    IdempotencyKey,
    /// A new message, since many clients have a fixed one in their template.
    MessageId,
}

/// The key of a row among the duplicates.
pub type Fingerprint = [u8; 32];

impl OwnId {
    /// Where a message with this id is remembered, if it is of that kind.
    pub(in crate::engine) fn fingerprint(&self, header: &Header, kind: IdKind) -> Fingerprint {
        let parties = (header.sender.clone(), header.to.clone()).to_bytes();
        let mut whole = Sha256::new().chain_update(parties).chain_update(&self.text);
        if kind == IdKind::MessageId {
            whole.update(self.content);
        }
        if self.place > 0 {
            whole.update((self.place as u64).to_be_bytes());
        }
        // The first half depends on the id alone, so that a trace can find it.
        let mut print = Fingerprint::from(Sha256::digest(&self.text));
        print[16..].copy_from_slice(&whole.finalize()[16..]);
        print
    }

    /// Gives the owner that [`IdUsage`](crate::engine::intake::IdUsage) has for this id.
    pub(in crate::engine) fn owner(&self, sender: &Address) -> u64 {
        short_digest(Sha256::new().chain_update(sender.to_bytes()).chain_update([self.kind as u8]))
    }

    /// Whether a remembered message asked the service the same as this one.
    pub(in crate::engine) fn asks_the_same_as(&self, earlier: &Remembered) -> bool {
        earlier.content.is_none_or(|content| content == self.content)
            && earlier.usage.is_none_or(|usage| usage.headers.question == self.headers.question)
    }

    pub(in crate::engine) fn differs_only_in_credentials(&self, earlier: &Remembered) -> bool {
        earlier.usage.is_some_and(|usage| {
            usage.without_credentials.is_some()
                && usage.without_credentials == self.without_credentials
                && usage.headers.question == self.headers.question
        })
    }

    /// One request may hold several messages under a template's id. Each is a message of its own,
    /// and only the same request as a whole repeats them.
    pub fn tell_apart(submissions: &mut [Submission]) {
        let mut by_id = BTreeMap::<_, Vec<_>>::new();
        for own_id in submissions.iter_mut().filter_map(|submission| submission.own_id.as_mut()) {
            if own_id.kind == IdKind::MessageId {
                by_id.entry(own_id.text.clone()).or_default().push(own_id);
            }
        }
        for sharers in by_id.into_values() {
            if sharers.iter().any(|own_id| own_id.content != sharers[0].content) {
                let contents = sharers.iter().map(|own_id| own_id.content);
                let together = contents.fold(Sha256::new(), Sha256::chain_update).finalize().into();
                for (own_id, place) in sharers.into_iter().zip(1..) {
                    (own_id.content, own_id.place) = (together, place);
                }
            }
        }
    }

    pub(in crate::engine) fn conflict(&self, user: impl std::fmt::Display) -> Refusal {
        Refusal::Conflict(format!(
            "the id {:?} was used for {user}, which has other content; give each message an id of its own",
            self.text
        ))
    }
}

/// It is long enough for values that are only ever compared under one id.
pub fn short_digest(digest: Sha256) -> u64 {
    digest.finalize()[..8].iter().fold(0, |short, byte| short << 8 | u64::from(*byte))
}
