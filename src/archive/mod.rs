//! What a node has sent and received, kept after it has gone its way. It is in the ledger, so a message
//! and its entry are one commit and share one body, and whatever covers the store covers it.

mod entry;
mod proofs;
mod recent;
mod refill;
mod search;
mod updates;

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use self::recent::Recent;
use crate::ledger::{AnyTable, Durability, Ledger, Span, Table};
use crate::model::{MessageId, Name, Timestamp};
use crate::topology::ArchiveSettings;

pub use self::entry::{BodyState, Direction, Entry, Event, Labels};
pub use self::proofs::{Proofs, UnsignedProof};
pub use self::search::{Search, Standing};
pub use self::updates::{UnsentUpdates, Updates};

/// Numbers rise, and are at least this many times the entry's time, so a time leads to a number.
const NUMBERS_A_MILLISECOND: u64 = 1000;
const ENTRIES: Table<u64, Entry> = Table::of_messages("archive_entries");
const IDS: Table<MessageId, u64> = Table::of_messages("archive_ids");
/// By the name of an index and a value.
const VALUES: Table<(Name, String, u64), ()> = Table::of_messages("archive_values");
const TOTALS: Table<(), Totals> = Table::new("archive_totals");

pub const TABLES: &[&[&dyn AnyTable]] =
    &[&[&ENTRIES, &IDS, &VALUES, &TOTALS, &refill::CARRIED, &updates::UNSENT], proofs::TABLES];

const REMOVED_AT_ONCE: usize = 250;
/// So that entries go some at a time.
const SLACK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default, Serialize, Deserialize, Encode, Decode)]
pub struct Totals {
    #[n(0)]
    pub messages: u64,
    #[n(1)]
    pub bytes: u64,
    #[n(2)]
    last: u64,
    /// The most that a number has been ahead of its time, which is much once a clock is set back.
    #[n(3)]
    lead: u64,
    /// When the last entry had come that went for want of room.
    #[n(4)]
    cut: Option<Timestamp>,
}

pub struct Archive {
    /// Without them it takes nothing new, and removes nothing.
    settings: Option<ArchiveSettings>,
    quota: u64,
    totals: Totals,
    /// No later than the first entry's number and time.
    oldest: Option<(u64, Timestamp)>,
    /// The entries that this round has changed. Each is written once, at its end.
    touched: BTreeMap<MessageId, Box<(u64, Entry)>>,
    /// Those above this number are not in the ledger yet.
    written: u64,
    recent: Recent,
}

impl Archive {
    pub fn load(ledger: &mut Ledger) -> Self {
        let totals = ledger.get(&TOTALS, &()).unwrap_or_default();
        let oldest = ledger
            .scan(&ENTRIES, Span::all(), 1)
            .pop()
            .map(|(number, entry)| (number, entry.kept_since));
        Self {
            settings: None,
            quota: u64::MAX,
            totals,
            oldest,
            touched: BTreeMap::new(),
            written: totals.last,
            recent: Recent::default(),
        }
    }

    /// For a salvage.
    pub fn recount(ledger: &mut Ledger) -> Result<u64, crate::ledger::StoreError> {
        let mut totals = Totals::default();
        ledger.visit_all(&ENTRIES, |ledger, number, entry| {
            totals.count_in(number, &entry);
            index(ledger, number, &entry);
        })?;
        ledger.put(&TOTALS, &(), &totals);
        Ok(totals.messages)
    }

    pub fn configure(&mut self, ledger: &mut Ledger, settings: Option<ArchiveSettings>) {
        let half_the_disk = ledger.upkeep().space().map_or(u64::MAX, |space| space.disk / 2);
        self.quota = settings.as_ref().map_or(u64::MAX, |it| it.quota.as_u64().min(half_the_disk));
        self.settings = settings;
        ledger.upkeep().exempt(self.totals.bytes);
    }

    pub fn settings(&self) -> Option<&ArchiveSettings> {
        self.settings.as_ref()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn is_in_use(&self) -> bool {
        self.settings.is_some() || self.oldest.is_some()
    }

    /// It takes a hold of its own on the body. The id must be new here.
    pub fn add(&mut self, ledger: &mut Ledger, mut entry: Entry) {
        ledger.share_body(entry.stored.body());
        if entry.bytes() > self.quota / 2 {
            drop_body(ledger, &mut entry, BodyState::TooLarge);
        }
        let number = (self.totals.last + 1).max(entry.at.0.saturating_mul(NUMBERS_A_MILLISECOND));
        self.totals.count_in(number, &entry);
        self.oldest.get_or_insert((number, entry.kept_since));
        self.touched.insert(entry.id(), (number, entry).into());
    }

    pub fn get(&self, ledger: &mut Ledger, id: MessageId) -> Option<(u64, Entry)> {
        self.oldest?;
        self.touched.get(&id).map(|it| (**it).clone()).or_else(|| {
            let number = ledger.get(&IDS, &id)?;
            Some((number, ledger.get(&ENTRIES, &number)?))
        })
    }

    /// For any change that leaves its size and its labels as they are.
    pub fn touch(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<&mut Entry> {
        if !self.touched.contains_key(&id) {
            let found = self.recent.take(id).or_else(|| self.get(ledger, id).map(Box::new))?;
            self.touched.insert(id, found);
        }
        self.touched.get_mut(&id).map(|it| &mut it.1)
    }

    /// As `touch`, for an id that is most likely new.
    pub fn touch_if_repeated(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<&mut Entry> {
        let may_be_here = self.touched.contains_key(&id) || self.recent.may_be_written(ledger, id);
        may_be_here.then(|| self.touch(ledger, id))?
    }

    /// Leaves only its id, its parties, its times and its events.
    pub fn erase(&mut self, ledger: &mut Ledger, id: MessageId, event: Event) -> Option<Entry> {
        self.finish_round(ledger);
        self.recent.take(id);
        let (number, mut entry) = self.get(ledger, id)?;
        entry.index_keys().for_each(|(name, value)| ledger.delete(&VALUES, &(name, value, number)));
        self.totals.bytes = self.totals.bytes.saturating_sub(entry.bytes());
        drop_body(ledger, &mut entry, BodyState::Erased);
        entry
            .carried
            .drain(..)
            .for_each(|(position, _)| ledger.delete(&refill::CARRIED, &position));
        let header = &mut entry.stored.message.header;
        (header.key, header.properties, header.http_headers, entry.labels.values) =
            Default::default();
        entry.note(event);
        self.totals.bytes += entry.bytes();
        ledger.put(&ENTRIES, &number, &entry);
        self.save_totals(ledger);
        Some(entry)
    }

    pub fn finish_round(&mut self, ledger: &mut Ledger) {
        for touched in std::mem::take(&mut self.touched).into_values() {
            let (number, entry) = &*touched;
            if *number > self.written {
                ledger.insert(&ENTRIES, number, entry);
                index(ledger, *number, entry);
            } else {
                ledger.put(&ENTRIES, number, entry);
            }
            self.recent.note_written(touched);
        }
        if self.written < self.totals.last {
            self.save_totals(ledger);
        }
    }

    fn save_totals(&mut self, ledger: &mut Ledger) {
        self.written = self.totals.last;
        ledger.put(&TOTALS, &(), &self.totals);
        ledger.upkeep().exempt(self.totals.bytes);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let expiry = self.oldest?.1 + self.settings.as_ref()?.keep + SLACK;
        Some(if self.totals.bytes > self.quota { Timestamp::default() } else { expiry })
    }

    /// Removes the oldest entries, if they are past `keep` or over the quota.
    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) {
        let is_due = self.next_deadline().is_some_and(|due| due <= now);
        let (Some((first, _)), Some(keep), true) =
            (self.oldest.take_if(|_| is_due), self.settings.as_ref().map(|it| it.keep), is_due)
        else {
            return;
        };
        let outer = ledger.set_durability(Durability::Deferred);
        for ((number, entry), removed) in ledger
            .scan(&ENTRIES, Span::all().from(&first), REMOVED_AT_ONCE + 1)
            .into_iter()
            .zip(0..)
        {
            let has_expired = entry.kept_since + keep <= now;
            if removed == REMOVED_AT_ONCE
                || !(has_expired || self.totals.bytes > self.quota - self.quota / 64)
            {
                self.oldest = Some((number, entry.kept_since));
                break;
            }
            self.totals.cut = (!has_expired).then_some(entry.kept_since);
            self.remove(ledger, number, &entry);
        }
        // A damaged row is left out of a page.
        self.oldest = self.oldest.or_else(|| {
            ledger
                .scan(&ENTRIES, Span::all().from(&first), 1)
                .pop()
                .map(|(number, entry)| (number, entry.kept_since))
        });
        if self.oldest.is_none() {
            (self.totals.messages, self.totals.bytes) = (0, 0);
        }
        self.save_totals(ledger);
        ledger.set_durability(outer);
    }

    fn remove(&mut self, ledger: &mut Ledger, number: u64, entry: &Entry) {
        self.recent.take(entry.id());
        ledger.delete(&ENTRIES, &number);
        ledger.delete(&IDS, &entry.id());
        entry.carried.iter().for_each(|(position, _)| ledger.delete(&refill::CARRIED, position));
        entry.index_keys().for_each(|(name, value)| ledger.delete(&VALUES, &(name, value, number)));
        ledger.release_body(entry.stored.body());
        self.totals.messages = self.totals.messages.saturating_sub(1);
        self.totals.bytes = self.totals.bytes.saturating_sub(entry.bytes());
    }

    /// While it lacks entries that `keep` asks for.
    pub fn trouble(&self, now: Timestamp) -> Option<String> {
        let (keep, cut) = (self.settings.as_ref()?.keep, self.totals.cut?);
        let [held, asked] = [now.since(cut), keep]
            .map(|time| humantime::format_duration(Duration::from_secs(time.as_secs())));
        (now.since(cut) < keep).then(|| format!("the archive is full at {}, and holds only the last {held} of the {asked} that `keep` asks for; raise its `quota`, which can be at most half of the disk", bytesize::ByteSize(self.quota)))
    }
}

impl Totals {
    fn count_in(&mut self, number: u64, entry: &Entry) {
        (self.messages, self.bytes, self.last) =
            (self.messages + 1, self.bytes + entry.bytes(), number);
        self.lead = self.lead.max(number - entry.at.0.saturating_mul(NUMBERS_A_MILLISECOND));
    }
}

fn index(ledger: &mut Ledger, number: u64, entry: &Entry) {
    ledger.put(&IDS, &entry.id(), &number);
    entry
        .index_keys()
        .for_each(|(name, value)| ledger.insert(&VALUES, &(name, value, number), &()));
}

fn drop_body(ledger: &mut Ledger, entry: &mut Entry, why: BodyState) {
    let message = &mut entry.stored.message;
    let empty = ledger.keep_body(bytes::Bytes::new());
    ledger.release_body(std::mem::replace(&mut message.payload.body, empty));
    (message.header.packing, entry.body) = (None, why);
}
