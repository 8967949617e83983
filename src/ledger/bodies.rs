//! Bulk bytes. Rows only refer to them, so a message moves between tables, or joins a second
//! queue, without being written again.

use std::borrow::Borrow;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Change, Damaged, Durability, Ledger, Span, Table};
use crate::model::{Answer, Chunks, Message, ReplyPolicy, Ticket, Timestamp, Watched};

/// For a body with several holders, how many there are besides the last.
pub const EXTRA_HOLDERS: Table<u64, u64> = Table::new("body_holders");
pub const SHARED_BYTES: Table<(), u64> = Table::new("shared_bytes").not_salvaged().since_format(3);

/// Where a stored body is. It can be read for as long as somebody has a [`Hold`] on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct BodyRef {
    #[n(0)]
    id: u64,
    /// Its size, with that of its parts.
    #[n(1)]
    pub bytes: u64,
    #[n(2)]
    chunks: Option<u64>,
}

/// One hold on a stored body, which lasts until its last hold is released. A hold cannot be copied,
/// so a second holder must ask the ledger for one of its own, and a release uses one up.
#[derive(Debug, PartialEq, Eq, Serialize, Encode, Decode)]
#[cbor(transparent)]
#[must_use]
pub struct Hold(BodyRef);

impl Hold {
    pub fn body(&self) -> BodyRef {
        self.0
    }

    /// Leaves the hold with a row that is copied for reading, as an archive's entries are. That row's
    /// owner must `reclaim` it once.
    pub fn entrust(self) -> BodyRef {
        self.0
    }

    pub fn reclaim(body: BodyRef) -> Self {
        Self(body)
    }

    /// Makes the parts of a large body go with its head.
    pub(super) fn add_parts(&mut self, chunks: Chunks) {
        self.0.chunks = Some(chunks.id);
        self.0.bytes += chunks.bytes;
    }
}

impl Borrow<BodyRef> for Hold {
    fn borrow(&self) -> &BodyRef {
        &self.0
    }
}

impl From<Damaged> for crate::model::Refusal {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

/// A message that has a hold on its body in the ledger. With a [`BodyRef`] it is only a view of one.
#[derive(Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct StoredMessage<Body = Hold> {
    #[n(0)]
    pub message: Message<Body>,
    /// When its origin accepted it, by this node's clock.
    #[n(1)]
    pub born: Timestamp,
    /// For a reply that its requester's node has admitted: the policy to check it against again.
    #[n(2)]
    pub reply_policy: Option<Box<ReplyPolicy>>,
    /// In a queue that it has since left, it may have reached a consumer or a service.
    #[cbor(n(3), default)]
    pub was_handed_over: bool,
    /// It is set while an origin awaits the news of this copy's end.
    #[n(4)]
    pub ticket: Option<Ticket>,
}

impl<Body: Borrow<BodyRef>> StoredMessage<Body> {
    pub fn expires(&self) -> Timestamp {
        self.born + self.message.header.lifetime
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        now.since(self.born)
    }

    /// `None` unless its sender wants receipts.
    pub fn watched(&self) -> Option<Watched> {
        let Message { id, header, .. } = &self.message;
        let accepted = self.born - header.watch?.earlier_age;
        Some(Watched {
            id: *id,
            origin: header.sender.node.clone(),
            priority: header.priority,
            queue: header.to.clone(),
            accepted,
            expires: self.expires(),
        })
    }

    pub fn lacks_its_parts(&self) -> bool {
        self.message.header.chunks().parts > 0 && self.body().chunks.is_none()
    }

    /// The size of the application's body.
    pub fn size(&self) -> u64 {
        self.message.header.size(self.body().bytes)
    }

    pub fn body(&self) -> BodyRef {
        *self.message.payload.body.borrow()
    }

    /// Gives all of the message but its body.
    pub fn without_body(&self) -> Message<()> {
        self.message.copy_with_body(())
    }
}

impl Ledger {
    pub fn keep_body(&mut self, body: Bytes) -> Hold {
        let reference = BodyRef { id: self.next_serial(), bytes: body.len() as u64, chunks: None };
        self.kept_bytes += reference.bytes;
        if self.durability == Durability::Volatile {
            self.volatile_bytes += reference.bytes;
            // It may be a slice of a whole batch, which it would then keep in memory.
            self.volatile_bodies.insert(reference.id, Bytes::copy_from_slice(&body));
        } else {
            self.change_body(reference, Change::Insert(body));
        }
        Hold(reference)
    }

    pub fn kept_bytes(&self) -> u64 {
        self.kept_bytes
    }

    /// Only its head, if it has parts.
    pub fn body(&mut self, reference: BodyRef) -> Result<Bytes, Damaged> {
        let changed = self.changes.bodies.get(&reference.id).and_then(Change::value);
        if let Some(body) = changed.or_else(|| self.volatile_bodies.get(&reference.id)) {
            return Ok(body.clone());
        }
        let stored = self.storage.body(reference.id);
        let stored = self.unless_failed(stored).ok_or(Damaged)?;
        stored.ok_or_else(|| {
            tracing::error!(table = "bodies", id = reference.id, "a row is damaged or missing");
            Damaged
        })
    }

    /// Takes one more hold on a body.
    pub fn share_body(&mut self, reference: BodyRef) -> Hold {
        self.may_share_bodies = true;
        match self.get(&EXTRA_HOLDERS, &reference.id) {
            Some(extra) => self.put(&EXTRA_HOLDERS, &reference.id, &(extra + 1)),
            None => {
                self.insert(&EXTRA_HOLDERS, &reference.id, &1);
                self.note_shared(reference, self.shared_bytes + reference.bytes);
            }
        }
        Hold(reference)
    }

    /// Gives a copy of a message, with a hold of its own on the same body.
    pub fn share(&mut self, stored: &StoredMessage<impl Borrow<BodyRef>>) -> StoredMessage {
        StoredMessage {
            message: stored.message.copy_with_body(self.share_body(stored.body())),
            reply_policy: stored.reply_policy.clone(),
            born: stored.born,
            was_handed_over: stored.was_handed_over,
            ticket: None,
        }
    }

    pub fn release(&mut self, stored: StoredMessage) {
        debug_assert!(stored.ticket.is_none(), "a copy has gone, and its origin will not hear how");
        self.release_body(stored.message.payload.body);
    }

    pub fn release_body(&mut self, Hold(reference): Hold) {
        match self.may_share_bodies.then(|| self.get(&EXTRA_HOLDERS, &reference.id)).flatten() {
            Some(1) => {
                self.delete(&EXTRA_HOLDERS, &reference.id);
                // Release 0.2 did not count what it shared.
                self.note_shared(reference, self.shared_bytes.saturating_sub(reference.bytes));
            }
            Some(extra) => self.put(&EXTRA_HOLDERS, &reference.id, &(extra - 1)),
            None => {
                reference.chunks.into_iter().for_each(|chunks| self.discard(chunks));
                match self.volatile_bodies.remove(&reference.id) {
                    Some(body) => self.volatile_bytes -= body.len() as u64,
                    None => self.change_body(reference, Change::Delete),
                }
            }
        }
    }

    /// The size of the bodies on disk that have several holders. An archive holds every body, so
    /// with one, these are the bodies of the messages that have not ended.
    pub fn shared_bytes(&self) -> u64 {
        self.shared_bytes
    }

    fn note_shared(&mut self, changed: BodyRef, total: u64) {
        if !self.volatile_bodies.contains_key(&changed.id) {
            self.shared_bytes = total;
            self.with(Durability::Deferred, |ledger| ledger.put(&SHARED_BYTES, &(), &total));
        }
    }

    /// The size of the rows and bodies that are only in memory.
    pub fn volatile_bytes(&self) -> u64 {
        self.volatile_bytes
    }

    fn change_body(&mut self, reference: BodyRef, change: Change<Bytes>) {
        change.record_in(&mut self.changes.bodies, reference.id);
        self.owes_sync |= self.durability == Durability::Synced;
    }

    pub(super) fn has_shared_bodies(&mut self) -> bool {
        !self.scan(&EXTRA_HOLDERS, Span::all(), 1).is_empty()
    }

    pub fn keep(&mut self, message: Message, born: Timestamp) -> StoredMessage {
        let body = self.keep_body(message.payload.body.clone());
        StoredMessage {
            message: message.with_body(body),
            born,
            reply_policy: None,
            was_handed_over: false,
            ticket: None,
        }
    }

    pub fn load(&mut self, stored: &StoredMessage) -> Result<Message, Damaged> {
        Ok(stored.message.copy_with_body(self.body(stored.body())?))
    }

    pub fn load_answer(&mut self, Answer { status, headers, payload }: Answer<Hold>) -> Answer {
        let body = self.body(payload.body.body()).unwrap_or_default();
        Answer { status, headers, payload: payload.with_body(body) }
    }

    /// Moves a message's body to where bodies of this durability belong, unless it is there.
    pub fn rehome(&mut self, mut stored: StoredMessage, durability: Durability) -> StoredMessage {
        let old = stored.body();
        let chunks = stored.message.header.chunks();
        if self.volatile_bodies.contains_key(&old.id) == (durability == Durability::Volatile) {
            return stored;
        }
        let parts: Result<Vec<_>, _> =
            (0..chunks.parts).map(|index| self.part(chunks.id, index)).collect();
        let (Ok(head), Ok(parts)) = (self.body(old), parts) else { return stored };
        let moved = self.with(durability, |ledger| ledger.keep_body(head));
        self.release_body(std::mem::replace(&mut stored.message.payload.body, moved));
        self.with(durability, |ledger| {
            if !parts.is_empty() {
                let mut chunks = ledger.new_chunks();
                for part in parts {
                    let part = ledger.keep_body(part);
                    ledger.append(&mut chunks, part);
                }
                ledger.attach(&mut stored, chunks);
            }
        });
        stored
    }
}
