//! Entries that came together, as one row. They mostly have one sender and one fate, so each is stored
//! as its difference from the one before.

use std::borrow::Cow;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::Serialize;

use super::entry::{Entry, Event, Labels};
use crate::ledger::{BodyRef, StoredMessage};
use crate::model::{Message, MessageId, Name, Payload, Position, Timestamp};

/// A change to one entry rewrites them all. The simulation's few messages must meet it too.
pub const MOST_ENTRIES: u64 = if cfg!(test) { 4 } else { 25 };

/// Its entries have consecutive numbers, from its key on.
#[derive(Default, Serialize)]
pub struct Page(pub Vec<Entry>);

/// The key of the page that would have this number.
pub fn page_of(number: u64) -> u64 {
    number - number % MOST_ENTRIES
}

/// Entries of one page whose ids are consecutive too. It is kept under the first id.
#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct IdRange {
    #[n(0)]
    pub first_entry: u64,
    #[n(1)]
    pub count: u64,
}

impl IdRange {
    /// The number of the entry at this position, if it reaches so far from `first`.
    pub fn entry_at(&self, first: MessageId, position: Position) -> Option<u64> {
        let offset = position.number.checked_sub(first.position.number)?;
        (offset < self.count).then(|| self.first_entry + offset)
    }
}

pub fn follows(before: MessageId, id: MessageId) -> bool {
    let (before, next) = (before.position, id.position);
    before.stream == next.stream && before.number.checked_add(1) == Some(next.number)
}

impl Page {
    /// That of all its entries, since they came in one round.
    pub fn kept_since(&self) -> Timestamp {
        self.0.first().map(|entry| entry.kept_since).unwrap_or_default()
    }

    pub fn id_ranges(&self, key: u64) -> impl Iterator<Item = (MessageId, IdRange)> {
        let mut next = key;
        self.0.chunk_by(|before, entry| follows(before.id(), entry.id())).map(move |entries| {
            let range = IdRange { first_entry: next, count: entries.len() as u64 };
            next += range.count;
            (entries[0].id(), range)
        })
    }
}

#[derive(Encode, Decode)]
struct Difference<'a> {
    #[n(0)]
    id: MessageId,
    #[n(1)]
    body: BodyRef,
    #[n(2)]
    born: Timestamp,
    #[n(3)]
    size: u64,
    #[n(4)]
    values: Cow<'a, [(Name, String)]>,
    #[n(5)]
    open_copies: i64,
    /// `None` if they are the same.
    #[n(6)]
    events: Option<Cow<'a, [Event]>>,
}

impl<'a> Difference<'a> {
    /// Whether it can say all that differs. Every field is named, so that a new one is not forgotten.
    fn suffices(before: &Entry, entry: &Entry) -> bool {
        fn shared(entry: &Entry) -> impl PartialEq {
            let Entry {
                stored: StoredMessage { message, born: _, reply_policy, was_handed_over },
                direction,
                at,
                kept_since,
                labels: Labels { action, values: _ },
                body,
                events: _,
                open_copies: _,
                size: _,
                reply,
                carried,
            } = entry;
            let Message { id: _, header, payload } = message;
            let Payload { content_type, soap_action, body: _ } = payload;
            (
                (header, content_type, soap_action, reply_policy, was_handed_over),
                (direction, at, kept_since, action, body, reply, carried),
            )
        }
        shared(before) == shared(entry)
    }

    fn between(before: &Entry, entry: &'a Entry) -> Self {
        Self {
            id: entry.id(),
            body: entry.stored.body(),
            born: entry.stored.born,
            size: entry.size,
            values: Cow::Borrowed(&entry.labels.values),
            open_copies: entry.open_copies,
            events: (entry.events != before.events).then(|| Cow::Borrowed(&entry.events[..])),
        }
    }

    fn apply(self, mut entry: Entry) -> Entry {
        let Self { id, body, born, size, values, open_copies, events } = self;
        let stored = &mut entry.stored;
        (stored.message.id, stored.message.payload.body, stored.born) = (id, body, born);
        (entry.size, entry.labels.values, entry.open_copies) = (size, values.into(), open_copies);
        entry.events = events.map_or(entry.events, Cow::into_owned);
        entry
    }
}

/// An entry, and those that follow it as differences.
type Alike<'a, First> = (First, Vec<Difference<'a>>);

impl Encode<()> for Page {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut (),
    ) -> Result<(), encode::Error<W::Error>> {
        let groups = self.0.chunk_by(Difference::suffices).map(|alike| {
            let rest = alike.windows(2).map(|pair| Difference::between(&pair[0], &pair[1]));
            (&alike[0], rest.collect())
        });
        encoder.encode(Vec::<Alike<&Entry>>::from_iter(groups))?.ok()
    }
}

impl Decode<'_, ()> for Page {
    fn decode(decoder: &mut Decoder<'_>, _: &mut ()) -> Result<Self, decode::Error> {
        let mut entries = Vec::new();
        for (mut entry, rest) in decoder.decode::<Vec<Alike<Entry>>>()? {
            for difference in rest {
                entries.push(entry.clone());
                entry = difference.apply(entry);
            }
            entries.push(entry);
        }
        Ok(Self(entries))
    }
}
