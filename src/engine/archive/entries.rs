//! An archive's entries by number and by id. The pages that await their next event stay in memory, so
//! a message that flows costs no reads.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::entry::Entry;
use super::page::{IdRange, MOST_ENTRIES, Page, follows, page_of};
use crate::ledger::{Ledger, Span, Table};
use crate::model::{MessageId, Name, Position, StreamId};

pub const PAGES: Table<u64, Page> = Table::of_messages("archive_pages");
pub const IDS: Table<MessageId, IdRange> = Table::of_messages("archive_id_ranges").not_salvaged();
/// Finds entries by the name of an index and a value.
pub const VALUES: Table<(Name, String, u64), ()> =
    Table::of_messages("archive_values").not_salvaged();

/// The most pages that stay in memory. The simulation's few messages must meet them too.
const MOST_PAGES: usize = if cfg!(test) { 2 } else { 128 };
const MOST_STREAMS: usize = if cfg!(test) { 2 } else { 2000 };
const PAGES_A_SCAN: usize = 16;

/// What a round has done with a page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Read,
    Changed,
    Begun,
}

#[derive(Default)]
pub struct Entries {
    pages: BTreeMap<u64, Page>,
    /// The entry with which each range of ids in those pages begins.
    ids: BTreeMap<MessageId, u64>,
    /// Each that has changed is written once, at the round's end.
    used: BTreeMap<u64, Use>,
    /// The number after this round's last entry, and the bytes of its page.
    filling: Option<(u64, u64)>,
    /// No id is above this number.
    highest: BTreeMap<StreamId, u64>,
}

impl Entries {
    /// Gives its number, which is no lower than `least`. A page takes no more than `page_bytes`, or one entry.
    pub fn add(&mut self, entry: Entry, least: u64, page_bytes: u64) -> u64 {
        let id = entry.id;
        let bytes = entry.bytes();
        let has_room = |&(next, filled): &(u64, u64)| {
            next >= least && next != page_of(next) && filled + bytes <= page_bytes
        };
        let new_page = (least.next_multiple_of(MOST_ENTRIES), 0);
        let (number, filled) = self.filling.filter(has_room).unwrap_or(new_page);
        self.filling = Some((number + 1, filled + bytes));
        self.used.insert(page_of(number), Use::Begun);
        let Page(entries) = self.pages.entry(page_of(number)).or_default();
        if !entries.last().is_some_and(|before| follows(before.id, id)) {
            self.ids.insert(id, number);
        }
        entries.push(entry);
        if let Some(highest) = self.highest.get_mut(&id.position.stream) {
            *highest = (*highest).max(id.position.number);
        }
        number
    }

    /// In this round.
    pub fn last_added(&self) -> Option<&Entry> {
        let (next, _) = self.filling?;
        self.pages.get(&page_of(next - 1))?.0.last()
    }

    pub fn number_of(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<u64> {
        let in_memory = self.in_memory_at(id.position).find(|(_, found)| *found == id);
        in_memory.map(|(number, _)| number).or_else(|| {
            let mut candidates = numbers_at(ledger, id.position).into_iter();
            candidates.find(|number| self.get(ledger, *number).is_some_and(|it| it.id == id))
        })
    }

    /// Gives the same entries as `numbers_at`, with each one's id.
    fn in_memory_at(&self, position: Position) -> impl Iterator<Item = (u64, MessageId)> {
        let earliest = MessageId { position: earliest_start(position), tag: 0 };
        let near = self.ids.range(earliest..=MessageId { position, tag: u32::MAX }).rev();
        near.filter_map(move |(first, number)| {
            let number = number + (position.number - first.position.number);
            let entry = self.pages.get(&page_of(number))?.0.get(place_of(number))?;
            (entry.id.position == position).then_some((number, entry.id))
        })
    }

    /// A stream's ids mostly come in order, so one look serves for all that follow.
    pub fn may_have(&mut self, ledger: &mut Ledger, id: MessageId) -> bool {
        let Position { stream, number } = id.position;
        if let Some(highest) = self.highest.get(&stream) {
            return number <= *highest;
        }
        let last = MessageId { position: Position { stream, number: u64::MAX }, tag: u32::MAX };
        let is_used = self.in_memory_at(id.position).next().is_some()
            || self.ids.range(MessageId { tag: 0, ..id }..=last).next().is_some()
            || !numbers_at(ledger, id.position).is_empty()
            || ledger.count(&IDS, Span::prefix(&stream).from(&id.position), 1) > 0;
        if !is_used {
            if self.highest.len() == MOST_STREAMS {
                self.highest.pop_first();
            }
            self.highest.insert(stream, number.saturating_sub(1));
        }
        is_used
    }

    pub fn get(&mut self, ledger: &mut Ledger, number: u64) -> Option<&Entry> {
        self.open(ledger, number, Use::Read).map(|entry| &*entry)
    }

    pub fn touch(&mut self, ledger: &mut Ledger, number: u64) -> Option<&mut Entry> {
        self.open(ledger, number, Use::Changed)
    }

    fn open(&mut self, ledger: &mut Ledger, number: u64, purpose: Use) -> Option<&mut Entry> {
        let key = page_of(number);
        if !self.pages.contains_key(&key) {
            let page = ledger.get(&PAGES, &key)?;
            self.ids.extend(page.id_ranges(key).map(|(id, range)| (id, range.first_entry)));
            self.pages.insert(key, page);
        }
        let used = self.used.entry(key).or_insert(purpose);
        *used = purpose.max(*used);
        self.pages.get_mut(&key)?.0.get_mut(place_of(number))
    }

    pub fn finish_round(&mut self, ledger: &mut Ledger) {
        self.filling = None;
        while let Some((key, used)) = self.used.pop_first() {
            let Some(page) = self.pages.get(&key) else { continue };
            match used {
                Use::Read => {}
                Use::Changed => ledger.put(&PAGES, &key, page),
                Use::Begun => {
                    ledger.insert(&PAGES, &key, page);
                    index(ledger, key, page);
                }
            }
            if page.0.iter().all(Entry::has_ended) {
                self.forget(key);
            }
        }
        while self.pages.len() > MOST_PAGES
            && let Some(&oldest) = self.pages.keys().next()
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, key: u64) {
        for (id, _) in self.pages.remove(&key).iter().flat_map(|page| page.id_ranges(key)) {
            self.ids.remove(&id);
        }
    }

    /// For a page as the ledger has it.
    pub fn remove(&mut self, ledger: &mut Ledger, key: u64, page: &Page) {
        self.forget(key);
        ledger.delete(&PAGES, &key);
        page.id_ranges(key).for_each(|(id, _)| ledger.delete(&IDS, &id));
        (key..).zip(&page.0).for_each(|(number, entry)| unindex_values(ledger, number, entry));
    }

    /// About `most` of the first ids at these numbers of a stream, and the number up to which they are all.
    pub fn ids_in(
        &mut self,
        ledger: &mut Ledger,
        stream: StreamId,
        numbers: RangeInclusive<u64>,
        most: usize,
    ) -> (Vec<MessageId>, u64) {
        self.finish_round(ledger);
        let (start, mut through) = numbers.into_inner();
        let begun = Span::all().from(&earliest_start(Position { stream, number: start }));
        let mut ranges = ledger.scan(&IDS, begun.before(&(stream, start)), usize::MAX);
        let later = Span::all().from(&(stream, start)).through(&(stream, through));
        let mut count = 0;
        for (first, range) in ledger.scan(&IDS, later, most) {
            ranges.push((first, range));
            count += range.count as usize;
            if count >= most {
                // No further, since the next numbers may be those of a later message's parts.
                through = through.min(first.position.number + range.count - 1);
                break;
            }
        }
        let entries = ranges.iter().flat_map(|(_, it)| it.first_entry..it.first_entry + it.count);
        let ids = entries.filter_map(|number| Some(self.get(ledger, number)?.id));
        (ids.filter(|id| (start..=through).contains(&id.position.number)).collect(), through)
    }
}

fn place_of(number: u64) -> usize {
    (number - page_of(number)) as usize
}

/// Of a range of ids that reaches this position.
fn earliest_start(position: Position) -> Position {
    Position { number: position.number.saturating_sub(MOST_ENTRIES - 1), ..position }
}

/// Of the written entries whose ids have this position. They can differ in their tags.
fn numbers_at(ledger: &mut Ledger, position: Position) -> Vec<u64> {
    let near = Span::all().from(&earliest_start(position)).through(&position);
    let ranges = ledger.scan(&IDS, near, usize::MAX).into_iter();
    ranges.filter_map(|(first, range)| range.entry_at(first, position)).collect()
}

/// The first of the written entries that have these numbers.
pub fn scan(ledger: &mut Ledger, numbers: RangeInclusive<u64>, most: usize) -> Vec<(u64, Entry)> {
    let mut found = Vec::new();
    let mut next = page_of(*numbers.start());
    while found.len() < most {
        let span = Span::all().from(&next).through(numbers.end());
        let pages = ledger.scan(&PAGES, span, PAGES_A_SCAN);
        let Some((last, _)) = pages.last() else { break };
        next = last + 1;
        let entries = pages.into_iter().flat_map(|(key, page)| (key..).zip(page.0));
        found.extend(entries.filter(|(number, _)| numbers.contains(number)));
    }
    found.truncate(most);
    found
}

pub fn index(ledger: &mut Ledger, key: u64, page: &Page) {
    page.id_ranges(key).for_each(|(id, range)| ledger.put(&IDS, &id, &range));
    for (number, entry) in (key..).zip(&page.0) {
        entry.index_keys().for_each(|(name, it)| ledger.insert(&VALUES, &(name, it, number), &()));
    }
}

pub fn unindex_values(ledger: &mut Ledger, number: u64, entry: &Entry) {
    entry.index_keys().for_each(|(name, value)| ledger.delete(&VALUES, &(name, value, number)));
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::engine::archive::{Arrival, Direction, Event, Labels};
    use crate::ledger::memory::MemoryStorage;
    use crate::model::{CopyId, Header, Message, Milestone, Payload, Role, Sending, Timestamp};

    fn entry(ledger: &mut Ledger, id: MessageId, sender: u8, before: Option<&Entry>) -> Entry {
        let [from, to] = [sender, 9].map(|name| format!("{name}@ship").parse().unwrap());
        let header = Header::new(from, to, Role::OneWay, Duration::ZERO);
        let payload = Payload { body: id.to_string().into(), ..Payload::default() };
        let values = vec![("order".parse().unwrap(), id.to_string())];
        let stored = ledger
            .keep(Message { id, header: header.into(), payload }, Timestamp(id.position.number));
        let (labels, (at, kept_since)) = (Labels { action: None, values }, Default::default());
        let arrival =
            Arrival { stored: &stored, direction: Direction::Sent, labels, at, kept_since };
        let entry = Entry::new(arrival, before);
        assert_eq!(entry.stored().message, stored.message.copy_with_body(stored.body()));
        entry
    }

    fn shown(entry: &Entry) -> serde_json::Value {
        serde_json::to_value(entry).unwrap()
    }

    #[test]
    fn a_third_nodes_news_ends_nothing_before_that_of_the_exchange() {
        let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
        let id = MessageId { position: Position { stream: StreamId(1), number: 1 }, tag: 0 };
        let mut entry = entry(&mut ledger, id, 0, None);
        let mut hear = |node: &str, what: Milestone| {
            let to = format!("news@{node}").parse().unwrap();
            let copy = CopyId { sending: Sending::ORIGINAL, to, repeat: None };
            let event = Event { node: node.parse().ok(), ..Event::here(Timestamp(1), what) };
            entry.hear(event, &copy, |_| false);
            entry.has_ended()
        };
        assert!(!hear("third", Milestone::Published("news".parse().unwrap())));
        assert!(hear("ship", Milestone::CopiedFor("third".parse().unwrap())));
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        /// Ids come in runs and out of order, and some differ only in their tags.
        #[test]
        fn each_entry_is_found_as_it_was_left(
            steps in prop::collection::vec((0..12u8, 0..2u64, 1..30u64, 0..2u32), 0..80),
        ) {
            let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
            let (mut entries, mut expected) = (Entries::default(), BTreeMap::<_, (u64, Entry)>::new());
            let (mut last, mut before) = (0, Position { stream: StreamId(0), number: 0 });
            for (action, stream, number, tag) in steps {
                let next = Position { number: before.number + 1, ..before };
                let position = if action < 6 { next } else { Position { stream: StreamId(stream), number } };
                let id = MessageId { position, tag };
                let found = entries.may_have(&mut ledger, id).then(|| entries.number_of(&mut ledger, id));
                prop_assert_eq!(found.flatten(), expected.get(&id).map(|(number, _)| *number));
                match (action, expected.get_mut(&id)) {
                    (10.., _) => {
                        entries.finish_round(&mut ledger);
                        entries = if action == 10 { Entries::default() } else { entries };
                    }
                    (_, Some((number, known))) => {
                        let event = Event::here(Timestamp(last), Milestone::Copied(0));
                        known.note(event.clone());
                        entries.touch(&mut ledger, *number).unwrap().note(event);
                    }
                    (_, None) => {
                        let new = entry(&mut ledger, id, u8::from(action == 0), entries.last_added());
                        (last, before) = (entries.add(new.clone(), last + 1, u64::MAX), position);
                        expected.insert(id, (last, new));
                    }
                }
            }
            let (ids, through) = entries.ids_in(&mut ledger, StreamId(0), 5..=25, 100);
            let is_meant = |id: &&MessageId| id.position.stream.0 == 0 && (5..=25).contains(&id.position.number);
            prop_assert_eq!(through, 25);
            prop_assert_eq!(BTreeMap::from_iter(ids.iter().map(|id| (id, ()))), expected.keys().filter(is_meant).map(|id| (id, ())).collect());
            let written = scan(&mut ledger, 0..=u64::MAX, usize::MAX);
            prop_assert_eq!(
                BTreeMap::from_iter(written.iter().map(|(number, entry)| (*number, shown(entry)))),
                expected.values().map(|(number, entry)| (*number, shown(entry))).collect()
            );
        }
    }
}
