//! What a database must do for a ledger, and the batch of changes that it is given.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::{RowKey, Span};

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// One value for each table, found by the table's name.
pub type ByTable<T> = HashMap<&'static str, T, hashlink::DefaultHashBuilder>;

pub trait Tables: Send {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// The first `limit` rows of the span, in byte order of their keys.
    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError>;

    /// A body that fails its checksum counts as missing.
    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError>;
}

pub trait Storage: Tables + LogUpkeep {
    /// Applies all the changes or none, and returns only when they would survive a power cut.
    fn commit(&mut self, changes: Changes) -> Result<(), StoreError>;
}

/// What a database needs besides reads and commits. No method has a default, so that a store which
/// wraps another cannot forget to pass one on.
pub trait Upkeep {
    /// How often `commit` or `confirm` must be called, if another process can take the store over.
    fn heartbeat(&self) -> Option<std::time::Duration>;

    /// Succeeds only if it is still this process's own.
    fn confirm(&mut self) -> Result<(), StoreError>;

    /// The space as it was last measured, or `None` if the store knows of no limit.
    fn space(&self) -> Option<Space>;

    /// Keeps its logs small beside a quota.
    fn fit_logs_to(&mut self, quota: Option<u64>);

    /// Takes one short step in giving free space back, for when the node has nothing else to do.
    fn tidy(&mut self) -> Tidiness;

    fn snapshot(&mut self) -> Result<Snapshot, StoreError>;

    /// Until `scrub`, what it deletes is overwritten.
    fn begin_scrubbing(&mut self) -> Result<(), StoreError>;

    /// Takes one short step in clearing its files of all that it has deleted.
    fn scrub(&mut self) -> Result<Scrubbing, StoreError>;

    /// Readies the store for a stop that is not a crash.
    fn close(&mut self);
}

/// What the log in front of a database needs as well.
pub trait LogUpkeep: Upkeep {
    /// Why its last write failed, until one succeeds. `tidy` tries again.
    fn failure(&self) -> Option<&StoreError>;

    /// Unless `checkpoint_some` is called until this ends, some commit will have to do it all at once.
    fn owes_checkpoint(&self) -> bool;

    fn checkpoint_some(&mut self);

    /// The size of the commits that `space` does not show yet.
    fn unmeasured_bytes(&self) -> u64;

    /// Brings `space` up to date, unless that was done a moment ago.
    fn measure(&mut self);
}

/// A store's bytes, and those of its disk.
#[derive(Clone, Copy, Default)]
pub struct Space {
    pub used: u64,
    /// What the disk has left, with the pages that the store can use again.
    pub free: u64,
    pub size: u64,
}

impl Space {
    /// The last part of the disk, which is kept for what lets the store drain.
    pub fn reserve(&self) -> u64 {
        (self.size / 8).min(128 << 20)
    }

    /// What the disk has beside that reserve, and beside a ballast of up to half as much.
    pub fn capacity(&self) -> u64 {
        self.size - self.reserve() - self.reserve() / 2
    }
}

/// A store's file, which stays as it is for as long as this is held.
pub struct Snapshot {
    pub file: std::sync::Arc<std::fs::File>,
    pub bytes: u64,
}

pub enum Scrubbing {
    MoreToDo,
    /// `remains` tells an operator of any copies that the store cannot reach.
    Done {
        remains: Option<&'static str>,
    },
}

#[derive(PartialEq, Eq)]
pub enum Tidiness {
    Done,
    MoreToDo,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Failed(String),
    #[error("the store holds a damaged record in its table `{0}`")]
    Damaged(&'static str),
    #[error(
        "a row of the store's table `{table}` is intact, but this Waystation cannot read it ({cause}); \
         nothing was removed, so run the release that wrote it, or see `waystation store dump`"
    )]
    Undecodable { table: &'static str, cause: String },
    /// The store is lost for good, since another process may be using it.
    #[error("this process has lost its store: {0}")]
    Lost(String),
}

#[derive(Debug)]
pub enum Change<V> {
    /// This writes a row that the storage does not have.
    Insert(V),
    Put(V),
    Delete,
}

impl<V> Change<V> {
    pub fn value(&self) -> Option<&V> {
        match self {
            Self::Insert(value) | Self::Put(value) => Some(value),
            Self::Delete => None,
        }
    }

    /// What an earlier change to the same row and this one come to together.
    fn after(self, earlier: &Self) -> Option<Self> {
        match (earlier, self) {
            (Self::Insert(_), Self::Delete) => None,
            (Self::Insert(_), Self::Insert(value) | Self::Put(value)) => Some(Self::Insert(value)),
            (_, Self::Insert(value) | Self::Put(value)) => Some(Self::Put(value)),
            (_, Self::Delete) => Some(Self::Delete),
        }
    }

    pub(super) fn record_in<K: Ord>(self, changes: &mut BTreeMap<K, Self>, key: K) {
        match changes.entry(key) {
            Entry::Vacant(row) => drop(row.insert(self)),
            Entry::Occupied(mut row) => match self.after(row.get()) {
                Some(both) => drop(row.insert(both)),
                None => drop(row.remove()),
            },
        }
    }
}

#[derive(Debug, Default)]
pub struct Changes {
    pub rows: ByTable<BTreeMap<RowKey, Change<Bytes>>>,
    pub bodies: BTreeMap<u64, Change<Bytes>>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.bodies.len() + self.rows.values().map(BTreeMap::len).sum::<usize>()
    }

    pub fn body_bytes(&self) -> usize {
        self.bodies.values().filter_map(Change::value).map(Bytes::len).sum()
    }

    /// Takes out the first of so many equal parts of what is written to the bodies and to these tables.
    pub fn take_writes(
        &mut self,
        tables: impl Iterator<Item = &'static str>,
        parts: usize,
    ) -> Self {
        type Map<K, V> = BTreeMap<K, Change<V>>;
        fn take<K: Ord, V>(changes: &mut Map<K, V>, parts: usize) -> Map<K, V> {
            let share = changes.values().filter_map(Change::value).count() / parts;
            changes.extract_if(.., |_, change| change.value().is_some()).take(share).collect()
        }
        let rows = tables.filter_map(|table| Some((table, take(self.rows.get_mut(table)?, parts))));
        Self { rows: rows.collect(), bodies: take(&mut self.bodies, parts) }
    }

    pub fn row(&self, table: &str, key: &[u8]) -> Option<&Change<Bytes>> {
        self.rows.get(table)?.get(&key.into())
    }

    /// Adds later changes, and takes over from `older` what it has under the same keys.
    pub fn absorb(&mut self, later: Self, older: &mut Self) {
        fn merge<K: Ord + Clone, V>(
            into: &mut BTreeMap<K, Change<V>>,
            older: &mut BTreeMap<K, Change<V>>,
            later: BTreeMap<K, Change<V>>,
        ) {
            // Most new keys are higher than any before, and need no search.
            let highest = older.last_key_value().map(|(key, _)| key.clone());
            for (key, change) in later {
                let may_be_older = highest.as_ref().is_some_and(|highest| key <= *highest);
                match may_be_older.then(|| older.remove(&key)).flatten() {
                    Some(earlier) => into.extend(change.after(&earlier).map(|both| (key, both))),
                    None => change.record_in(into, key),
                }
            }
        }
        for (table, rows) in later.rows {
            merge(self.rows.entry(table).or_default(), older.rows.entry(table).or_default(), rows);
        }
        merge(&mut self.bodies, &mut older.bodies, later.bodies);
    }

    /// The rows that `stored` gives, as they will be after these changes.
    pub fn scan(
        &self,
        table: &str,
        span: &Span,
        limit: usize,
        mut stored: impl FnMut(&Span, usize) -> Result<Vec<Row>, StoreError>,
    ) -> Result<Vec<Row>, StoreError> {
        let Some(changes) =
            self.rows.get(table).filter(|changes| span.of(changes).next().is_some())
        else {
            return stored(span, limit);
        };
        let mut rows = Vec::new();
        let mut rest = span.clone();
        let mut page_size = limit;
        // Deletions can empty a page, so go on until enough rows have survived.
        while rows.len() < limit {
            let page = stored(&rest, page_size)?;
            let next =
                page.last().filter(|_| page.len() == page_size).map(|(key, _)| rest.after(key));
            rows.extend(page.into_iter().filter(|(key, _)| !changes.contains_key(&key[..].into())));
            let Some(next) = next else { break };
            rest = next;
            page_size = page_size.saturating_mul(2);
        }
        let last = limit.checked_sub(1).and_then(|last| rows.get(last)).map(|(key, _)| key.clone());
        let written = span
            .of(changes)
            .take_while(|(key, _)| last.as_ref().is_none_or(|last| key[..] < last[..]))
            .filter_map(|(key, change)| Some((key, change.value()?)));
        rows.extend(written.take(limit).map(|(key, value)| (key.to_vec(), value.to_vec())));
        rows.sort();
        rows.truncate(limit);
        Ok(rows)
    }
}
