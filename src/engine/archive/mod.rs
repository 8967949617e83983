//! What a node has sent and received, kept after it has gone its way. It is in the ledger, so a message
//! and its entry are one commit and share one body, and whatever covers the store covers it.

mod archiving;
mod desk;
mod entries;
mod entry;
mod page;
mod proofs;
mod proving;
mod refill;
mod search;
mod tally;
mod updates;

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use self::entries::{Entries, IDS, PAGES, VALUES};
use self::page::Page;
use crate::ledger::{AnyTable, Durability, Hold, Ledger, Span, Table};
use crate::model::{MessageId, Timestamp};
use crate::topology::ArchiveSettings;

pub use self::archiving::Archiving;
pub use self::desk::{ArchiveDesk, Archived, Redelivered};
pub use self::entry::{Arrival, BodyState, Direction, Entry, Event, Labels};
pub use self::proofs::Proofs;
pub use self::search::{Search, Standing};
pub use self::tally::MAX_REDELIVERIES;
pub use self::updates::{UnsentUpdates, Updates};

/// Numbers rise, and are at least this many times the entry's time, so a time leads to a number.
const NUMBERS_A_MILLISECOND: u64 = 1000;
const TOTALS: Table<(), Totals> = Table::new("archive_totals").not_salvaged();

pub const TABLES: &[&[&dyn AnyTable]] =
    &[&[&PAGES, &IDS, &VALUES, &TOTALS, &refill::CARRIED, &updates::UNSENT], proofs::TABLES];

/// The total size of the messages that share a page, and so go together.
const PAGE_BYTES: u64 = 64 * 1024;
const PAGES_REMOVED_AT_ONCE: usize = 50;
/// A full archive frees this part of its quota at a time.
const PARTS_OF_A_QUOTA: u64 = 64;
/// Eviction waits this long, so that entries go some at a time.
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
    /// No later than the first page's key and time.
    oldest: Option<(u64, Timestamp)>,
    entries: Entries,
    /// The last number in the totals that the ledger has.
    written: u64,
}

impl Archive {
    pub fn load(ledger: &mut Ledger) -> Self {
        let totals = ledger.get(&TOTALS, &()).unwrap_or_default();
        Self {
            settings: None,
            quota: u64::MAX,
            totals,
            oldest: oldest_from(ledger, 0),
            entries: Entries::default(),
            written: totals.last,
        }
    }

    /// Makes the counts and indexes anew after a salvage.
    pub fn recount(ledger: &mut Ledger) -> Result<u64, crate::ledger::StoreError> {
        let mut totals = Totals::default();
        ledger.visit_all(&PAGES, |ledger, key, page| {
            for (number, entry) in (key..).zip(&page.0) {
                totals.count_in(number, entry.at, entry.bytes());
            }
            entries::index(ledger, key, &page);
        })?;
        ledger.put(&TOTALS, &(), &totals);
        Ok(totals.messages)
    }

    pub fn configure(&mut self, ledger: &Ledger, settings: Option<ArchiveSettings>) {
        let half_the_disk = ledger.space().map_or(u64::MAX, |space| space.size / 2);
        self.quota = settings.as_ref().map_or(u64::MAX, |it| it.quota.as_u64().min(half_the_disk));
        self.settings = settings;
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
    pub fn add(&mut self, ledger: &mut Ledger, arrival: Arrival) {
        let mut entry = Entry::new(arrival, self.entries.last_added());
        entry.content = ledger.share_body(entry.content).entrust();
        if entry.bytes() > self.quota / 2 {
            drop_body(ledger, &mut entry, BodyState::TooLarge);
        }
        let at = entry.at;
        let kept_since = entry.kept_since;
        let bytes = entry.bytes();
        let least = (self.totals.last + 1).max(number_at(at));
        let number = self.entries.add(entry, least, PAGE_BYTES.min(self.quota / PARTS_OF_A_QUOTA));
        self.totals.count_in(number, at, bytes);
        self.oldest.get_or_insert((number, kept_since));
    }

    fn number_of(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<u64> {
        self.oldest?;
        self.entries.number_of(ledger, id)
    }

    pub fn get(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<(u64, Entry)> {
        let number = self.number_of(ledger, id)?;
        Some((number, self.entries.get(ledger, number)?.clone()))
    }

    /// For any change that leaves its size and its labels as they are.
    pub fn touch(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<&mut Entry> {
        let number = self.number_of(ledger, id)?;
        self.entries.touch(ledger, number)
    }

    /// As `touch`, for an id that is most likely new.
    pub fn touch_if_repeated(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<&mut Entry> {
        self.entries.may_have(ledger, id).then(|| self.touch(ledger, id))?
    }

    /// Leaves only its id, its parties, its times and its events.
    pub fn erase(&mut self, ledger: &mut Ledger, id: MessageId, event: Event) -> Option<Entry> {
        self.finish_round(ledger);
        let number = self.number_of(ledger, id)?;
        let entry = self.entries.touch(ledger, number)?;
        entries::unindex_values(ledger, number, entry);
        self.totals.bytes = self.totals.bytes.saturating_sub(entry.bytes());
        drop_body(ledger, entry, BodyState::Erased);
        entry.carried.iter().for_each(|it| ledger.delete(&refill::CARRIED, &it.position));
        let header = entry.header_mut();
        (header.key, header.properties, header.http_headers) = Default::default();
        entry.values.clear();
        entry.note(event);
        self.totals.bytes += entry.bytes();
        let erased = entry.clone();
        self.save_totals(ledger);
        Some(erased)
    }

    pub fn finish_round(&mut self, ledger: &mut Ledger) {
        self.entries.finish_round(ledger);
        if self.written < self.totals.last {
            self.save_totals(ledger);
        }
    }

    fn save_totals(&mut self, ledger: &mut Ledger) {
        self.written = self.totals.last;
        ledger.put(&TOTALS, &(), &self.totals);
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
        for (key, page) in ledger.scan(&PAGES, Span::all().from(&first), PAGES_REMOVED_AT_ONCE) {
            let kept_since = page.kept_since();
            let has_expired = kept_since + keep <= now;
            if !has_expired && self.totals.bytes <= self.quota - self.quota / PARTS_OF_A_QUOTA {
                break;
            }
            self.totals.cut = (!has_expired).then_some(kept_since);
            self.remove(ledger, key, &page);
        }
        self.oldest = oldest_from(ledger, first);
        if self.oldest.is_none() {
            (self.totals.messages, self.totals.bytes) = (0, 0);
        }
        self.save_totals(ledger);
        ledger.set_durability(outer);
    }

    fn remove(&mut self, ledger: &mut Ledger, key: u64, page: &Page) {
        self.entries.remove(ledger, key, page);
        for entry in &page.0 {
            entry.carried.iter().for_each(|it| ledger.delete(&refill::CARRIED, &it.position));
            ledger.release_body(Hold::reclaim(entry.content));
            self.totals.messages = self.totals.messages.saturating_sub(1);
            self.totals.bytes = self.totals.bytes.saturating_sub(entry.bytes());
        }
    }

    /// While it lacks entries that `keep` asks for.
    pub fn trouble(&self, now: Timestamp) -> Option<String> {
        let keep = self.settings.as_ref()?.keep;
        let cut = self.totals.cut?;
        let [held, asked] = [now.since(cut), keep]
            .map(|time| humantime::format_duration(Duration::from_secs(time.as_secs())));
        (now.since(cut) < keep).then(|| format!("the archive is full at {}, and holds only the last {held} of the {asked} that `keep` asks for; raise its `quota`, which can be at most half of the disk", bytesize::ByteSize(self.quota)))
    }
}

impl Totals {
    fn count_in(&mut self, number: u64, at: Timestamp, bytes: u64) {
        (self.messages, self.bytes, self.last) = (self.messages + 1, self.bytes + bytes, number);
        self.lead = self.lead.max(number - number_at(at));
    }
}

fn number_at(time: Timestamp) -> u64 {
    time.0.saturating_mul(NUMBERS_A_MILLISECOND)
}

fn oldest_from(ledger: &mut Ledger, number: u64) -> Option<(u64, Timestamp)> {
    let (key, entry) = entries::scan(ledger, number..=u64::MAX, 1).pop()?;
    Some((key, entry.kept_since))
}

fn drop_body(ledger: &mut Ledger, entry: &mut Entry, why: BodyState) {
    let empty = ledger.keep_body(bytes::Bytes::new());
    ledger.release_body(Hold::reclaim(std::mem::replace(&mut entry.content, empty.entrust())));
    (entry.header_mut().packing, entry.body) = (None, why);
}
