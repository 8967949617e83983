//! What a node remembers in order to accept messages: senders' own ids, and uploads under way.

mod joining;
mod recogniser;
mod remembered;
mod submission;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use self::joining::{LATEST_CALLS, LatestCall, Line};
use crate::engine::round::Round;
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::ledger::{Expiring, Span, StoredMessage};
use crate::model::{Address, Chunks, Header, Message, MessageId, Refusal, Timestamp};

pub use self::joining::{ClientTrace, JoinableCall, WaitingCaller, WaitingCallers};
pub use self::recogniser::{Fresh, Novelty, NumberedLetter, Recogniser};
pub use self::remembered::{Accepted, DUPLICATES, HeaderDigests, IdUsage, REDRIVEN, Remembered};
pub use self::submission::{Expecting, Fingerprint, IdKind, OwnId, Submission, short_digest};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] =
    &[remembered::TABLES, &[&LATEST_CALLS.rows, &LATEST_CALLS.deadlines]];

/// After this long with no part, its sender has gone.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(30);

/// How long a retry is expected under an id that has come with other content. It counts from the
/// message's acceptance, or from a call's reply.
const RETRY_WINDOW: Duration = Duration::from_mins(5);
/// The most rows of one id that are looked through for a sender's other content.
const MAX_RIVALS: usize = 10_000;

pub struct Intake {
    duplicates: Expiring<Fingerprint, Remembered>,
    redriven: Expiring<MessageId, ()>,
    latest_calls: Expiring<Line, LatestCall>,
    callers: Arc<WaitingCallers>,
    /// By the id of their chunks, with when each is given up.
    uploads: BTreeMap<u64, Timestamp>,
}

/// A message that came with an id of its sender's.
pub struct NewlyAccepted<'a> {
    pub print: Fingerprint,
    pub own_id: &'a OwnId,
    pub sender: &'a Address,
    pub accepted: Accepted,
    /// The dead message that it is a resend of.
    pub replaces: Option<MessageId>,
}

impl Intake {
    pub fn load(round: &mut Round, callers: Arc<WaitingCallers>) -> Self {
        Self {
            duplicates: Expiring::load(&mut round.ledger, DUPLICATES),
            redriven: Expiring::load(&mut round.ledger, REDRIVEN),
            latest_calls: Expiring::load(&mut round.ledger, LATEST_CALLS),
            callers,
            uploads: BTreeMap::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.uploads
            .values()
            .copied()
            .chain(self.duplicates.next_deadline())
            .chain(self.redriven.next_deadline())
            .chain(self.latest_calls.next_deadline())
            .min()
    }

    pub fn tick(&mut self, Round { ledger, now, .. }: &mut Round) {
        self.duplicates.take_due(ledger, *now);
        self.redriven.take_due(ledger, *now);
        self.latest_calls.take_due(ledger, *now);
        let stale = self.uploads.extract_if(.., |_, until| *until <= *now);
        stale.for_each(|(chunks, _)| ledger.discard(chunks));
    }

    /// The earlier message with this id and content. Under a key, its credentials may be others.
    pub fn recall(
        &self,
        round: &mut Round,
        own_id: &OwnId,
        header: &Header,
    ) -> Result<Option<(Fingerprint, Remembered)>, Refusal> {
        let mut find = |kind| {
            let print = own_id.fingerprint(header, kind);
            Some((print, self.duplicates.get(&mut round.ledger, &print)?))
        };
        let found = match find(IdKind::IdempotencyKey) {
            Some((print, found)) if own_id.asks_the_same_as(&found) => Some((print, found)),
            Some((print, other)) if own_id.kind == IdKind::IdempotencyKey => {
                if !own_id.differs_only_in_credentials(&other) {
                    return Err(
                        own_id.conflict(format_args!("the message {}", other.accepted.id()))
                    );
                }
                Some((print, other))
            }
            _ => find(IdKind::MessageId).filter(|(_, found)| own_id.asks_the_same_as(found)),
        };
        Ok(found.filter(|(_, found)| retries_until(found).is_none_or(|until| round.now < until)))
    }

    /// Remembers a message until `until`, in place of any other content that came under its id.
    pub fn remember(&mut self, round: &mut Round, message: NewlyAccepted, until: Timestamp) {
        let NewlyAccepted { print, own_id, sender, accepted, replaces } = message;
        let owner = own_id.owner(sender);
        if let Some(text) = own_id.also_under.clone() {
            let message_id = OwnId { text, kind: IdKind::MessageId, ..own_id.clone() };
            self.forget_rivals(round, &message_id, message_id.owner(sender));
        }
        let is_fixed = own_id.kind == IdKind::MessageId && self.forget_rivals(round, own_id, owner);
        let retries_until = is_fixed.then(|| match accepted {
            Accepted::OneWay(_) => round.now + RETRY_WINDOW,
            Accepted::Call(_) | Accepted::Request(..) => until,
        });
        let usage = Some(IdUsage {
            owner,
            headers: own_id.headers,
            retries_until,
            without_credentials: own_id.without_credentials,
        });
        let row = Remembered { accepted, content: Some(own_id.content), replaces, usage };
        self.duplicates.put(&mut round.ledger, print, row, until);
    }

    /// Forgets what the same owner sent under this id with other content, to whichever address,
    /// so that only its latest message can be repeated. Says whether the id is a fixed one.
    fn forget_rivals(&mut self, round: &mut Round, own_id: &OwnId, owner: u64) -> bool {
        let mut is_fixed = false;
        for (print, row) in
            self.duplicates.scan(&mut round.ledger, rows_of(&own_id.text), MAX_RIVALS)
        {
            if row.usage.is_none_or(|usage| usage.owner == owner) {
                let is_rival = !own_id.asks_the_same_as(&row);
                is_fixed |= is_rival || retries_until(&row).is_some();
                if is_rival {
                    self.duplicates.take(&mut round.ledger, &print);
                }
            }
        }
        is_fixed
    }

    /// A duplicate of a call is recognised for exactly as long as its reply is kept.
    pub fn note_reply(&mut self, round: &mut Round, print: Fingerprint, call: MessageId) {
        let row = self.duplicates.get(&mut round.ledger, &print);
        let Some(mut row) = row.filter(|row| row.accepted.id() == call) else { return };
        if let Some(IdUsage { retries_until: Some(until), .. }) = &mut row.usage {
            *until = round.now + RETRY_WINDOW;
        }
        let until = round.now + round.topology().limits.repeat_window;
        self.duplicates.put(&mut round.ledger, print, row, until);
    }

    pub fn note_redrive(&mut self, round: &mut Round, id: MessageId) {
        self.redriven.put(&mut round.ledger, id, (), round.now + CONTROL_LIFETIME);
    }

    pub fn was_redriven(&self, round: &mut Round, id: MessageId) -> bool {
        self.redriven.get(&mut round.ledger, &id).is_some()
    }

    pub fn find_by_own_id(&self, round: &mut Round, own_id: &str) -> Option<MessageId> {
        Some(self.duplicates.first_in(&mut round.ledger, rows_of(own_id))?.accepted.id())
    }

    /// With no parts yet, it begins an upload.
    pub fn upload(&mut self, round: &mut Round, mut chunks: Chunks, parts: Vec<Bytes>) -> Chunks {
        if chunks.parts == 0 {
            chunks = round.ledger.new_upload();
        }
        for part in parts {
            let part = round.ledger.keep_body(part);
            round.ledger.append(&mut chunks, part);
        }
        self.uploads.insert(chunks.id, round.now + UPLOAD_TIMEOUT);
        chunks
    }

    /// A failed commit loses the uploads that were under way.
    pub fn check_upload(&self, chunks: Chunks) -> Result<(), Refusal> {
        if chunks.parts > 0 && !self.uploads.contains_key(&chunks.id) {
            return Err(Refusal::Unavailable("the upload was interrupted".into()));
        }
        Ok(())
    }

    /// It does nothing to one that has been accepted.
    pub fn abandon(&mut self, round: &mut Round, chunks: Chunks) {
        if self.uploads.remove(&chunks.id).is_some() {
            round.ledger.discard(chunks.id);
        }
    }

    /// Stores a message, with the parts that were uploaded for it.
    pub fn store(&mut self, round: &mut Round, message: Message) -> StoredMessage {
        let chunks = message.header.chunks();
        let mut stored = round.ledger.keep(message, round.now);
        if self.uploads.remove(&chunks.id).is_some() {
            round.ledger.claim_upload(chunks);
            round.ledger.attach(&mut stored, chunks);
        } else {
            assert_eq!(chunks.parts, 0, "a message is stored without its parts");
        }
        stored
    }
}

/// Every fingerprint of an id starts alike, whoever sent it and to where.
fn rows_of(own_id: &str) -> Span {
    let start: [u8; 16] = *Sha256::digest(own_id).first_chunk().expect("a digest has 32 bytes");
    Span::prefix(&start)
}

fn retries_until(row: &Remembered) -> Option<Timestamp> {
    row.usage?.retries_until
}
