//! What a database must do for a ledger, and the batch of changes that it is given.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;

use super::Span;

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

pub trait Storage: Send {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// The first `limit` rows of the span, in byte order of their keys.
    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError>;

    /// `None` too if it fails its checksum.
    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError>;

    /// Applies all the changes or none, and returns only when they would survive a power cut.
    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError>;

    /// Why it should be given no new messages, if that is so.
    fn shortage(&self) -> Option<&'static str> {
        None
    }

    /// One short step of giving free space back, for when the node has nothing else to do.
    fn tidy(&mut self) -> Tidiness {
        Tidiness::Done
    }

    fn snapshot(&mut self) -> Result<Snapshot, StoreError> {
        Err(StoreError::Failed("back this store up with its database's own tools".into()))
    }
}

/// A store's file, which stays as it is for as long as this is held.
pub struct Snapshot {
    pub file: std::sync::Arc<std::fs::File>,
    pub bytes: u64,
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
}

#[derive(Debug)]
pub enum Change<V> {
    /// Of a row that the storage does not have.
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

    /// Folds this change into an earlier one to the same row.
    pub(super) fn record_in<K: Ord>(self, changes: &mut BTreeMap<K, Self>, key: K) {
        match changes.entry(key) {
            Entry::Vacant(row) => drop(row.insert(self)),
            Entry::Occupied(mut row) => match (row.get(), self) {
                (Self::Insert(_), Self::Delete) => drop(row.remove()),
                (Self::Insert(_), Self::Insert(value) | Self::Put(value)) => {
                    row.insert(Self::Insert(value));
                }
                (_, Self::Insert(value) | Self::Put(value)) => drop(row.insert(Self::Put(value))),
                (_, Self::Delete) => drop(row.insert(Self::Delete)),
            },
        }
    }
}

#[derive(Debug, Default)]
pub struct Changes {
    pub rows: BTreeMap<&'static str, BTreeMap<Vec<u8>, Change<Vec<u8>>>>,
    pub bodies: BTreeMap<u64, Change<Bytes>>,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.bodies.is_empty() && self.rows.values().all(BTreeMap::is_empty)
    }

    /// The storage's rows as they will be after these changes.
    pub(super) fn scan(
        &self,
        storage: &mut dyn Storage,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let Some(changes) = self.rows.get(table) else {
            return storage.rows(table, span, limit);
        };
        let mut rows = Vec::new();
        let mut rest = span.clone();
        let mut page_size = limit;
        // Deletions can empty a page, so go on until enough rows have survived.
        while rows.len() < limit {
            let page = storage.rows(table, &rest, page_size)?;
            let next =
                page.last().filter(|_| page.len() == page_size).map(|(key, _)| rest.after(key));
            rows.extend(page.into_iter().filter(|(key, _)| !changes.contains_key(key)));
            let Some(next) = next else { break };
            rest = next;
            page_size = page_size.saturating_mul(2);
        }
        let written = span.of(changes).filter_map(|(key, change)| Some((key, change.value()?)));
        rows.extend(written.take(limit).map(|(key, value)| (key.clone(), value.clone())));
        rows.sort();
        rows.truncate(limit);
        Ok(rows)
    }
}
