//! Storage for tests and simulations. Its clones share one "disk", which outlives a node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::{
    Changes, LogUpkeep, Row, Scrubbing, Snapshot, Space, Span, Storage, StoreError, Tables,
    Tidiness, Upkeep,
};

#[derive(Clone, Default)]
pub struct Disk {
    pub tables: BTreeMap<&'static str, BTreeMap<Vec<u8>, Vec<u8>>>,
    pub bodies: BTreeMap<u64, Bytes>,
    pub fails_next_commit: bool,
    /// The most bytes of bodies that it holds.
    pub capacity: Option<u64>,
    /// Something else has filled the disk.
    pub is_filled: bool,
}

impl Disk {
    pub fn used(&self) -> u64 {
        self.bodies.values().map(|body| body.len() as u64).sum()
    }
}

#[derive(Clone, Default)]
pub struct MemoryStorage(Arc<Mutex<Disk>>);

impl MemoryStorage {
    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock()
    }
}

impl Tables for MemoryStorage {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.disk().tables.entry(table).or_default().get(key).cloned())
    }

    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let mut disk = self.disk();
        let rows = span.of(disk.tables.entry(table).or_default()).take(limit);
        Ok(rows.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError> {
        Ok(self.disk().bodies.get(&id).cloned())
    }
}

impl Upkeep for MemoryStorage {
    fn space(&self) -> Option<Space> {
        let disk = self.disk();
        let size = disk.capacity?;
        let used = disk.used();
        Some(Space { used, free: if disk.is_filled { 0 } else { size.saturating_sub(used) }, size })
    }

    fn heartbeat(&self) -> Option<Duration> {
        None
    }

    fn confirm(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    fn fit_logs_to(&mut self, _quota: Option<u64>) {}

    fn tidy(&mut self) -> Tidiness {
        Tidiness::Done
    }

    fn begin_scrubbing(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    fn scrub(&mut self) -> Result<Scrubbing, StoreError> {
        Ok(Scrubbing::Done { remains: None })
    }

    fn close(&mut self) {}

    fn snapshot(&mut self) -> Result<Snapshot, StoreError> {
        Err(StoreError::Failed("memory has no file to copy".into()))
    }
}

impl LogUpkeep for MemoryStorage {
    fn failure(&self) -> Option<&StoreError> {
        None
    }

    fn owes_checkpoint(&self) -> bool {
        false
    }

    fn checkpoint_some(&mut self) {}

    fn unmeasured_bytes(&self) -> u64 {
        0
    }

    fn measure(&mut self) {}
}

impl Storage for MemoryStorage {
    fn commit(&mut self, changes: Changes) -> Result<(), StoreError> {
        fn apply<'a, K: Ord, V: From<Bytes>>(
            table: &str,
            stored: &mut BTreeMap<K, V>,
            changes: impl Iterator<Item = (K, &'a super::Change<Bytes>)>,
        ) {
            for (key, change) in changes {
                let replaced = match change.value() {
                    Some(value) => stored.insert(key, value.clone().into()),
                    None => stored.remove(&key),
                };
                let is_insert = matches!(change, super::Change::Insert(_));
                assert!(
                    !(is_insert && replaced.is_some()),
                    "inserted over a stored row of {table}"
                );
            }
        }

        let mut disk = self.disk();
        if std::mem::take(&mut disk.fails_next_commit) {
            return Err(StoreError::Failed("injected".into()));
        }
        for (table, rows) in &changes.rows {
            apply(
                table,
                disk.tables.entry(table).or_default(),
                rows.iter().map(|(key, it)| (key.to_vec(), it)),
            );
        }
        apply("bodies", &mut disk.bodies, changes.bodies.iter().map(|(id, it)| (*id, it)));
        Ok(())
    }
}
