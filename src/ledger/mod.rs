//! The node's state as typed, ordered tables, with the changes that wait for the next commit.
//!
//! Decisions read and write a [`Ledger`] and never learn what [`Storage`] is behind it. They also
//! never see a storage error: a failed read finds nothing and spoils the commit, so whatever was
//! decided on it is thrown away before anyone hears of it.
//! Nothing here touches a file, a socket or a clock.

mod bodies;
mod chunks;
mod clock;
mod damage;
mod expiring;
mod key;
#[cfg(test)]
pub mod memory;
mod row_key;
mod storage;
mod table;
mod timers;

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};

pub use bodies::{BodyRef, EXTRA_HOLDERS, Hold, StoredMessage};
pub use chunks::PARTS;
pub use clock::{Clock, Uptime};
pub use damage::Damaged;
pub use expiring::{Expiring, ExpiringTable};
pub use key::{Key, Span};
pub use row_key::RowKey;
pub use storage::{
    ByTable, Change, Changes, LogUpkeep, Row, Scrubbing, Snapshot, Space, Storage, StoreError,
    Tables, Tidiness, Upkeep,
};
pub use table::{AnyTable, Record, RowError, Table, intact, read_row, write_row};
pub use timers::{TimerTable, Timers};

/// How soon a change must reach the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The change is on disk before anyone is answered.
    Synced,
    /// The change joins a later commit. Its loss must cost only a repeat, and break no promise.
    Deferred,
    /// The change never reaches the disk.
    Volatile,
}

const BLOCK_BYTES: usize = 16 * 1024;
/// What a row in memory takes beside its key and its value, roughly.
const VOLATILE_ROW_BYTES: usize = 100;
const SERIAL: Table<(), u64> = Table::new("serial");

pub const TABLES: &[&dyn AnyTable] = &[
    &SERIAL,
    &clock::CLOCK,
    &bodies::EXTRA_HOLDERS.not_salvaged(),
    &bodies::SHARED_BYTES,
    &chunks::PARTS,
    &chunks::GARBAGE.not_salvaged(),
    &damage::SET_ASIDE,
];

pub struct Ledger {
    storage: Box<dyn Storage>,
    changes: Changes,
    /// One key or one row at a time is encoded here.
    buffer: Vec<u8>,
    /// The changed rows are cut from it, which spares each an allocation.
    block: BytesMut,
    volatile_rows: BTreeMap<&'static str, BTreeMap<Vec<u8>, Vec<u8>>>,
    volatile_bodies: BTreeMap<u64, Bytes>,
    durability: Durability,
    owes_sync: bool,
    spoiled: Option<StoreError>,
    serial: u64,
    /// The size of all bodies that were kept since the start.
    kept_bytes: u64,
    /// What `kept_bytes` was at the last commit.
    committed_bytes: u64,
    /// The size of the bodies that have several holders.
    shared_bytes: u64,
    /// The size of the volatile rows and bodies.
    volatile_bytes: u64,
    /// Spares nodes that share no bodies a look-up for each body that they release.
    may_share_bodies: bool,
    /// The chunks that are being freed.
    garbage: Vec<u64>,
    set_aside: Vec<(&'static str, Vec<u8>)>,
}

impl Ledger {
    pub fn open(storage: Box<dyn Storage>) -> Self {
        let mut ledger = Self {
            storage,
            changes: Changes::default(),
            buffer: Vec::new(),
            block: BytesMut::new(),
            volatile_rows: BTreeMap::new(),
            volatile_bodies: BTreeMap::new(),
            durability: Durability::Synced,
            owes_sync: false,
            spoiled: None,
            serial: 0,
            kept_bytes: 0,
            committed_bytes: 0,
            shared_bytes: 0,
            volatile_bytes: 0,
            may_share_bodies: false,
            garbage: Vec::new(),
            set_aside: Vec::new(),
        };
        ledger.serial = ledger.get(&SERIAL, &()).unwrap_or(0);
        ledger.may_share_bodies = ledger.has_shared_bodies();
        ledger.shared_bytes = ledger.get(&bodies::SHARED_BYTES, &()).unwrap_or(0);
        ledger.find_garbage();
        ledger
    }

    /// Drops every change that was not committed.
    pub fn into_storage(self) -> Box<dyn Storage> {
        self.storage
    }

    /// A number higher than any that a stored record holds.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn skip_serials(&mut self, count: u64) {
        self.serial += count;
        let serial = self.serial;
        self.put(&SERIAL, &(), &serial);
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Returns the one that it replaces.
    pub fn set_durability(&mut self, durability: Durability) -> Durability {
        std::mem::replace(&mut self.durability, durability)
    }

    pub fn with<T>(&mut self, durability: Durability, change: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.set_durability(durability);
        let result = change(self);
        self.durability = outer;
        result
    }

    pub fn get<K: Key, V: Record>(&mut self, table: &Table<K, V>, key: &K) -> Option<V> {
        let key = self.row_key(key);
        let volatile = self.volatile_rows.get(table.name).and_then(|rows| rows.get(&key[..]));
        let changed = self.changes.row(table.name, &key);
        let row = match (volatile, changed) {
            (Some(row), _) => Cow::Borrowed(&row[..]),
            (None, Some(change)) => Cow::Borrowed(&change.value()?[..]),
            (None, None) => {
                let stored = self.storage.row(table.name, &key);
                Cow::Owned(self.unless_failed(stored)??)
            }
        };
        match read_row(&key, &row) {
            Ok(value) => Some(value),
            Err(error) => {
                let row = row.into_owned();
                self.note_unreadable(table, key.to_vec(), row, error);
                None
            }
        }
    }

    /// The first `limit` intact rows of the span, in key order. Fewer mean that it has no more.
    pub fn scan<K: Key, V: Record>(
        &mut self,
        table: &Table<K, V>,
        mut span: Span,
        limit: usize,
    ) -> Vec<(K, V)> {
        let mut typed = Vec::new();
        loop {
            let rows = self.rows(table.name, &span, limit - typed.len());
            let read = typed.len() + rows.len();
            typed.reserve(rows.len());
            for (key, row) in &rows {
                match table::read_entry(key, row) {
                    Ok(entry) => typed.push(entry),
                    Err(error) => self.note_unreadable(table, key.clone(), row.clone(), error),
                }
            }
            match rows.last() {
                Some((last, _)) if typed.len() < read && !self.is_spoiled() => {
                    span = span.after(last)
                }
                _ => return typed,
            }
        }
    }

    /// Counts the span's rows, up to `limit`.
    pub fn count<K, V>(&mut self, table: &Table<K, V>, mut span: Span, limit: usize) -> usize {
        const PAGE: usize = 1000;
        let mut count = 0;
        while let rows @ [.., (last, _)] =
            &self.rows(table.name, &span, PAGE.min(limit - count))[..]
        {
            (count, span) = (count + rows.len(), span.after(last));
        }
        count
    }

    fn rows(&mut self, table: &'static str, span: &Span, limit: usize) -> Vec<Row> {
        if limit == 0 {
            return Vec::new();
        }
        let stored = |span: &Span, limit| self.storage.rows(table, span, limit);
        let rows = self.changes.scan(table, span, limit, stored);
        let mut rows = self.unless_failed(rows).unwrap_or_default();
        if let Some(volatile) = self.volatile_rows.get(table) {
            let volatile = span.of(volatile).take(limit);
            rows.extend(volatile.map(|(key, value)| (key.clone(), value.clone())));
            rows.sort();
            rows.truncate(limit);
        }
        rows
    }

    /// Every row, for the tables that a node mirrors in memory.
    pub fn all<K: Key, V: Record>(&mut self, table: &Table<K, V>) -> Vec<(K, V)> {
        self.scan(table, Span::all(), usize::MAX)
    }

    /// Visits a table of a store that no node is using, and commits page by page.
    pub fn visit_all<K: Key, V: Record>(
        &mut self,
        table: &Table<K, V>,
        mut visit: impl FnMut(&mut Self, K, V),
    ) -> Result<(), StoreError> {
        let mut rest = Span::all();
        loop {
            let page = self.scan(table, rest.clone(), 1000);
            let Some((last, _)) = page.last() else { return Ok(()) };
            rest = rest.after(&last.to_bytes());
            page.into_iter().for_each(|(key, value)| visit(self, key, value));
            self.commit()?;
        }
    }

    /// Adds a row that is known not to exist. If it is deleted before the commit, the storage
    /// never hears of it.
    pub fn insert<K: Key, V: Record>(&mut self, table: &Table<K, V>, key: &K, value: &V) {
        let key = self.row_key(key);
        let row = self.encode(&key, value);
        self.write(table.name, key, Change::Insert(row));
    }

    pub fn put<K: Key, V: Record>(&mut self, table: &Table<K, V>, key: &K, value: &V) {
        let key = self.row_key(key);
        let row = self.encode(&key, value);
        self.write(table.name, key, Change::Put(row));
    }

    fn row_key(&mut self, key: &impl Key) -> RowKey {
        self.buffer.clear();
        key.write(&mut self.buffer);
        self.buffer[..].into()
    }

    fn encode(&mut self, key: &[u8], record: &impl Record) -> Bytes {
        table::overwrite_row(&mut self.buffer, key, record);
        if self.block.capacity() < self.buffer.len() {
            self.block.reserve(self.buffer.len().max(BLOCK_BYTES));
        }
        self.block.extend_from_slice(&self.buffer);
        self.block.split().freeze()
    }

    pub fn delete<K: Key, V>(&mut self, table: &Table<K, V>, key: &K) {
        let key = self.row_key(key);
        self.write(table.name, key, Change::Delete);
    }

    pub fn delete_span<K: Key, V: Record>(&mut self, table: &Table<K, V>, span: Span) {
        self.scan(table, span, usize::MAX).iter().for_each(|(key, _)| self.delete(table, key));
    }

    /// Deletes a row and returns it.
    pub fn take<K: Key, V: Record>(&mut self, table: &Table<K, V>, key: &K) -> Option<V> {
        let value = self.get(table, key)?;
        self.delete(table, key);
        Some(value)
    }

    fn write(&mut self, table: &'static str, key: RowKey, change: Change<Bytes>) {
        let is_volatile =
            self.volatile_rows.get(table).is_some_and(|rows| rows.contains_key(&key[..]));
        if is_volatile || self.durability == Durability::Volatile {
            let rows = self.volatile_rows.entry(table).or_default();
            let bytes_of = |row: &[u8]| (VOLATILE_ROW_BYTES + key.len() + row.len()) as u64;
            let replaced = match change {
                Change::Insert(value) | Change::Put(value) => {
                    self.volatile_bytes += bytes_of(&value);
                    rows.insert(key.to_vec(), value.to_vec())
                }
                Change::Delete => rows.remove(&key[..]),
            };
            self.volatile_bytes -= replaced.map_or(0, |row| bytes_of(&row));
        } else {
            change.record_in(self.changes.rows.entry(table).or_default(), key);
            self.owes_sync |= self.durability == Durability::Synced;
        }
    }

    fn unless_failed<T>(&mut self, read: Result<T, StoreError>) -> Option<T> {
        read.map_err(|error| self.spoil(error)).ok()
    }

    /// The first error stands, since later ones may only follow from it.
    fn spoil(&mut self, error: StoreError) {
        self.spoiled.get_or_insert(error);
    }

    pub fn space(&self) -> Option<Space> {
        self.storage.space()
    }

    /// The most that can have been added to the store since `space` was measured.
    pub fn unmeasured_bytes(&self) -> u64 {
        self.storage.unmeasured_bytes() + (self.kept_bytes - self.committed_bytes)
    }

    pub fn upkeep(&mut self) -> &mut dyn LogUpkeep {
        &mut *self.storage
    }

    /// Has answers wait for the changes that were deferred, too.
    pub fn sync_deferred(&mut self) {
        self.owes_sync |= self.has_changes();
    }

    /// Whether answers must wait for a commit.
    pub fn owes_commit(&self) -> bool {
        self.owes_sync || self.is_spoiled()
    }

    /// Whether a read has failed, so that nothing decided since can be trusted.
    pub fn is_spoiled(&self) -> bool {
        self.spoiled.is_some()
    }

    pub fn has_changes(&self) -> bool {
        self.changes.len() > 0
    }

    /// After an error, everything built on this ledger must be loaded again.
    pub fn commit(&mut self) -> Result<(), StoreError> {
        if let Some(error) = &self.spoiled {
            return Err(error.clone());
        }
        let committed = if self.has_changes() {
            let serial = self.serial;
            self.put(&SERIAL, &(), &serial);
            self.storage.commit(std::mem::take(&mut self.changes))
        } else {
            self.storage.confirm()
        };
        committed.inspect_err(|error| self.spoiled = Some(error.clone()))?;
        self.owes_sync = false;
        self.committed_bytes = self.kept_bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::memory::MemoryStorage;
    use super::*;

    const NUMBERS: Table<(u8, u64), u32> = Table::new("numbers");

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn reads_like_an_ordered_map_across_commits(
            steps in prop::collection::vec((0..8u8, 254..=255u8, 0..12u64, any::<u32>()), 0..120),
        ) {
            let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
            let mut expected = BTreeMap::new();
            for (action, group, number, value) in steps {
                let key = (group, number);
                match action {
                    0 => ledger.commit().unwrap(),
                    1..=3 => prop_assert_eq!(ledger.take(&NUMBERS, &key), expected.remove(&key)),
                    _ => match expected.insert(key, value) {
                        Some(_) => ledger.put(&NUMBERS, &key, &value),
                        None if action == 4 => ledger
                            .with(Durability::Volatile, |ledger| ledger.insert(&NUMBERS, &key, &value)),
                        None => ledger.insert(&NUMBERS, &key, &value),
                    },
                }
                let page: Vec<_> =
                    expected.range(key..=(group, u64::MAX)).take(3).map(|(k, v)| (*k, *v)).collect();
                prop_assert_eq!(ledger.scan(&NUMBERS, Span::prefix(&group).from(&key), 3), page);
            }
        }
    }

    #[test]
    fn an_intact_row_of_another_shape_spoils_the_commit_and_is_not_set_aside() {
        const MISREAD: Table<(u8, u64), String> = Table::of_messages("numbers");
        let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
        ledger.put(&NUMBERS, &(1, 1), &77);
        assert_eq!(ledger.get(&MISREAD, &(1, 1)), None);
        assert_eq!(ledger.get(&NUMBERS, &(1, 1)), Some(77));
        assert!(matches!(ledger.commit(), Err(StoreError::Undecodable { table: "numbers", .. })));
    }

    #[test]
    fn a_damaged_row_does_not_shorten_a_page() {
        const MESSAGES: Table<u8, u32> = Table::of_messages("numbers");
        let storage = MemoryStorage::default();
        let mut ledger = Ledger::open(Box::new(storage.clone()));
        (0..6).for_each(|key| ledger.put(&MESSAGES, &key, &7));
        ledger.commit().unwrap();
        for key in [0, 1, 3] {
            storage.disk().tables.get_mut("numbers").unwrap().insert(vec![key], vec![0]);
        }
        assert_eq!(ledger.scan(&MESSAGES, Span::all(), 2), [(2, 7), (4, 7)]);
        assert_eq!(ledger.take_set_aside(&MESSAGES), [0, 1, 3]);
    }

    #[test]
    fn a_record_can_gain_an_optional_field() {
        #[derive(Debug, PartialEq, minicbor::Encode, minicbor::Decode, serde::Serialize)]
        struct Grown(#[n(0)] u32, #[n(1)] Option<String>);

        let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
        ledger.put(&Table::new("numbers"), &1u8, &(7u32,));
        assert_eq!(ledger.get(&Table::new("numbers"), &1u8), Some(Grown(7, None)));
    }
}
