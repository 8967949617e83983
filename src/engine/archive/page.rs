//! Entries that came together, as one row. They mostly have one sender and one fate, which it has once.

use std::borrow::Cow;
use std::mem::replace;
use std::sync::Arc;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::Serialize;

use super::entry::{BodyState, Carried, Common, Entry, Event};
use super::tally::Tallies;
use crate::ledger::BodyRef;
use crate::model::{MessageId, Name, Position, Timestamp};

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
    let before = before.position;
    let next = id.position;
    before.stream == next.stream && before.number.checked_add(1) == Some(next.number)
}

impl Page {
    /// That of all its entries, since they came in one round.
    pub fn kept_since(&self) -> Timestamp {
        self.0.first().map(|entry| entry.kept_since).unwrap_or_default()
    }

    pub fn id_ranges(&self, key: u64) -> impl Iterator<Item = (MessageId, IdRange)> {
        let mut next = key;
        self.0.chunk_by(|before, entry| follows(before.id, entry.id)).map(move |entries| {
            let range = IdRange { first_entry: next, count: entries.len() as u64 };
            next += range.count;
            (entries[0].id, range)
        })
    }
}

/// An entry without what it has in common.
#[derive(Encode, Decode)]
struct Particulars<'a> {
    #[n(0)]
    id: MessageId,
    #[n(1)]
    born: Timestamp,
    #[n(2)]
    content: BodyRef,
    #[n(3)]
    body: BodyState,
    #[n(4)]
    size: u64,
    #[n(5)]
    values: Cow<'a, [(Name, String)]>,
    #[n(6)]
    tallies: Cow<'a, Tallies>,
    #[n(7)]
    carried: Cow<'a, [Carried]>,
    /// `None` if they are those of the entry before.
    #[n(8)]
    events: Option<Cow<'a, [Event]>>,
    #[n(9)]
    reply: Option<MessageId>,
}

impl<'a> Particulars<'a> {
    fn of(entry: &'a Entry, events_before: &[Event]) -> Self {
        let Entry { id, born, content, body, size, reply, .. } = *entry;
        let tallies = Cow::Borrowed(&entry.tallies);
        let values = entry.values[..].into();
        let carried = entry.carried[..].into();
        let events = (entry.events != events_before).then(|| entry.events[..].into());
        Self { id, born, content, body, size, values, tallies, carried, events, reply }
    }

    fn into_entry(self, common: Arc<Common>, events_before: &[Event]) -> Entry {
        let Self { id, born, content, body, size, reply, .. } = self;
        let tallies = self.tallies.into_owned();
        let values = self.values.into();
        let carried = self.carried.into();
        let events = self.events.unwrap_or(events_before.into()).into();
        Entry { id, common, born, content, body, size, values, events, tallies, reply, carried }
    }
}

/// Entries that follow each other, and what they have in common.
type Group<'a, C> = (C, Vec<Particulars<'a>>);

impl Encode<()> for Page {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut (),
    ) -> Result<(), encode::Error<W::Error>> {
        let mut before: &[Event] = &[];
        let groups = self.0.chunk_by(|a, b| Arc::ptr_eq(&a.common, &b.common)).map(|group| {
            let each = group.iter().map(|it| Particulars::of(it, replace(&mut before, &it.events)));
            (&*group[0].common, each.collect())
        });
        encoder.encode(Vec::<Group<&Common>>::from_iter(groups))?.ok()
    }
}

impl Decode<'_, ()> for Page {
    fn decode(decoder: &mut Decoder<'_>, _: &mut ()) -> Result<Self, decode::Error> {
        let mut entries = Vec::<Entry>::new();
        for (common, group) in decoder.decode::<Vec<Group<Common>>>()? {
            let common = Arc::new(common);
            for particulars in group {
                let before = entries.last().map_or(&[][..], |before| &before.events);
                entries.push(particulars.into_entry(common.clone(), before));
            }
        }
        Ok(Self(entries))
    }
}
