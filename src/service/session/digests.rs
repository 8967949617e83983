//! What is compared when a message comes under an id that its sender has used before.

use sha2::{Digest, Sha256};

use crate::engine::intake::{HeaderDigests, IdKind, JoinableCall, OwnId, short_digest};
use crate::model::{AUTHORIZATION, Draft, Extent, HeaderKind};
use crate::soap::digest::ContentDigest;
use crate::topology::PassedHeaders;

/// An id that a sender has given, before the content under it is known.
#[derive(Clone)]
pub struct GivenId {
    pub(super) text: String,
    kind: IdKind,
    /// The digest of all the messages of a request that holds several under one id. Another
    /// request under that id is then new in each of its messages.
    request: Option<[u8; 32]>,
    place: usize,
}

impl GivenId {
    pub(super) fn new(text: String, kind: IdKind) -> Self {
        Self { text, kind, request: None, place: 0 }
    }

    pub fn of_request(message_id: String, digest: [u8; 32]) -> Self {
        Self { request: Some(digest), ..Self::new(message_id, IdKind::MessageId) }
    }

    /// Gives the id of the request's message at this place.
    pub fn at(self, place: usize) -> Self {
        Self { place, ..self }
    }
}

/// The client of a message that came on a connection of its own.
pub struct Client {
    /// Its network address, with those that proxies report for it.
    pub machine: String,
    pub call: Option<Joinable>,
}

/// A call whose client would try again if it got no reply, and cannot fetch a late one.
pub struct Joinable {
    /// All that the request says beside the message: its options, credentials and cookies.
    pub terms: String,
    /// The number of its [`WaitingCaller`](crate::engine::intake::WaitingCaller).
    pub caller: u64,
}

pub struct Digests {
    /// It still needs the rest of a large body.
    pub content: ContentDigest,
    pub headers: HeaderDigests,
}

impl Digests {
    pub fn begin(
        Draft { header, payload }: &Draft,
        extent: Extent,
        rule: &PassedHeaders,
        foreign_login: Option<String>,
    ) -> Self {
        let mut content = ContentDigest::begin(payload, extent);
        content.add(header.key.as_str());
        for (name, value) in &header.properties {
            content.add(format!("property {name:?} {value}"));
        }
        let mut question = String::new();
        // A login that the queue passes is content, like any listed header.
        let mut caller = foreign_login.filter(|_| !rule.passes(AUTHORIZATION)).unwrap_or_default();
        for (name, value) in &header.http_headers {
            let line = format!("header {} {value}", name.to_ascii_lowercase());
            match HeaderKind::of(name, value) {
                HeaderKind::Try => {}
                // Whoever lists a header says that it matters, whatever its values look like.
                HeaderKind::Question | HeaderKind::Unclear if rule.listed_as(name).is_some() => {
                    match PassedHeaders::is_a_credential(name) {
                        true => content.add_credential(line),
                        false => content.add(line),
                    }
                }
                HeaderKind::Question => question.extend([&line, "\n"]),
                HeaderKind::Session | HeaderKind::Unclear => caller.extend([&line, "\n"]),
            }
        }
        Self {
            content,
            headers: HeaderDigests { question: digest(&question), caller: digest(&caller) },
        }
    }

    pub fn into_own_id(self, given: GivenId, also_under: Option<String>) -> OwnId {
        let content = self.content.finish();
        let without_credentials = (given.kind == IdKind::IdempotencyKey)
            .then(|| short_digest(Sha256::new_with_prefix(content.without_credentials)));
        OwnId {
            text: given.text,
            kind: given.kind,
            content: given.request.unwrap_or(content.whole),
            without_credentials,
            headers: self.headers,
            place: given.place,
            also_under,
        }
    }

    pub fn into_joinable(self, call: Joinable) -> JoinableCall {
        let digest = Sha256::new_with_prefix(self.content.finish().whole)
            .chain_update(self.headers.question.to_le_bytes())
            .chain_update(self.headers.caller.to_le_bytes())
            .chain_update(call.terms);
        JoinableCall { digest: digest.finalize().into(), caller: call.caller }
    }
}

/// Most messages have no such headers, and 0 takes one byte in the store.
pub fn digest(lines: &str) -> u64 {
    if lines.is_empty() { 0 } else { short_digest(Sha256::new_with_prefix(lines)) }
}
