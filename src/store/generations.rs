//! A commit is one record, appended to a log and synced. Its changes stay in memory for a while, and
//! are then checkpointed into the tables. By then most messages have come and gone, and cost no row.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::database::Database;
use super::registry::{self, FORMAT};
use super::{commit, upgrade};
use crate::ledger::{
    ByTable, Changes, LogUpkeep, Row, Scrubbing, Snapshot, Space, Span, Storage, StoreError,
    Tables, Tidiness, Upkeep,
};

/// Two generations are all that a store holds in memory, and all that a start has to read.
const GENERATION_BYTES: u64 = 6 << 20;
/// It bounds the memory that small changes take. The tests' few rows must meet it too.
const GENERATION_CHANGES: usize = if cfg!(test) { 100 } else { 8_000 };
/// Small changes may each touch a page, so they go to the tables in slices, between commits.
const SLICE_TIME: Duration = Duration::from_millis(20);
const MOST_SLICES: usize = 32;
const CHECKPOINTS_WHEN_FULL: Duration = Duration::from_millis(250);

pub struct Store<D> {
    database: D,
    /// The changes of the last two generations. No key is in both.
    older: Changes,
    newer: Changes,
    /// The number of the last commit in the tables, in `older` and in `newer`.
    checkpointed: u64,
    aged: u64,
    last: u64,
    older_bytes: u64,
    newer_bytes: u64,
    /// All that went into `newer`, also those that later ones have undone.
    newer_changes: usize,
    checkpointed_at: Instant,
    /// `older` is to be written in at most so many more slices.
    slices_left: usize,
    /// Why the last append failed, and why the last checkpoint did.
    failures: [Option<StoreError>; 2],
    /// Spares flowing traffic any query, since its tables stay empty.
    is_empty: ByTable<bool>,
}

impl<D: Database> Store<D> {
    /// Upgrades it if need be.
    pub fn open(database: D) -> anyhow::Result<Self> {
        let mut store = Self::recover(database)?;
        if store.database.tables().format()? < FORMAT {
            // The upgrade does not look at the log.
            store.checkpoint_all()?;
        }
        upgrade::run(&mut store.database, store.checkpointed)?;
        Ok(store)
    }

    /// Reads its log, and leaves its format as it is.
    pub(super) fn recover(mut database: D) -> Result<Self, StoreError> {
        let (checkpointed, records) = database.read_log()?;
        let mut store = Self {
            database,
            older: Changes::default(),
            newer: Changes::default(),
            checkpointed,
            aged: checkpointed,
            last: checkpointed,
            older_bytes: 0,
            newer_bytes: 0,
            newer_changes: 0,
            checkpointed_at: Instant::now(),
            slices_left: MOST_SLICES,
            failures: Default::default(),
            is_empty: ByTable::default(),
        };
        for record in records {
            store.remember(commit::read(record.clone())?, &record);
        }
        store.checkpoint_if_possible();
        Ok(store)
    }

    pub(super) fn into_database(mut self) -> Result<D, StoreError> {
        self.checkpoint_all().map(|()| self.database)
    }

    fn remember(&mut self, changes: Changes, record: &[u8]) {
        self.newer_changes += changes.len();
        self.newer.absorb(changes, &mut self.older);
        self.newer_bytes += record.len() as u64;
        self.last += 1;
    }

    /// Traffic that flows undoes most of its changes if it is given the time. A backlog does not.
    fn most_changes(&self) -> usize {
        let flows = self.newer_changes >= 2 * self.newer.len();
        if flows { 2 * GENERATION_CHANGES } else { GENERATION_CHANGES }
    }

    /// Takes changes out of `older`, or leaves them there if it fails.
    fn write_tables(&mut self, changes: Changes, through: u64) -> Result<(), StoreError> {
        self.is_empty.retain(|table, _| changes.rows.get(table).is_none_or(BTreeMap::is_empty));
        self.failures[1] = self.database.checkpoint(&changes, through).err();
        let Some(error) = &self.failures[1] else { return Ok(()) };
        self.older.absorb(changes, &mut Changes::default());
        Err(error.clone())
    }

    /// The log keeps all of the generation until its last slice, and a start replays it over them.
    /// Messages and their indexes go ahead. Marks and removals wait for the last slice, or a salvage
    /// without the log could take a message of a later slice for one that it has.
    fn checkpoint_slice(&mut self) -> Result<(), StoreError> {
        if self.slices_left == 1 || self.older.len() <= GENERATION_CHANGES / MOST_SLICES {
            return self.checkpoint_older();
        }
        let tables = registry::tables_written_early();
        let slice = self.older.take_writes(tables, self.slices_left);
        let began = Instant::now();
        if slice.len() == 0 {
            return self.checkpoint_older();
        }
        self.write_tables(slice, self.checkpointed)?;
        let rest = self.slices_left - 1;
        let needed = rest as f64 * began.elapsed().div_duration_f64(SLICE_TIME);
        self.slices_left = (needed.ceil() as usize).clamp(1, rest);
        Ok(())
    }

    fn checkpoint_older(&mut self) -> Result<(), StoreError> {
        if self.aged > self.checkpointed {
            let older = std::mem::take(&mut self.older);
            self.write_tables(older, self.aged)?;
        }
        self.slices_left = MOST_SLICES;
        self.older = std::mem::take(&mut self.newer);
        (self.older_bytes, self.newer_changes) = (self.newer_bytes, 0);
        (self.checkpointed, self.aged, self.newer_bytes) = (self.aged, self.last, 0);
        self.checkpointed_at = Instant::now();
        Ok(())
    }

    fn checkpoint_all(&mut self) -> Result<(), StoreError> {
        self.checkpoint_older().and_then(|()| self.checkpoint_older())
    }

    /// A failure loses nothing, and the commit that needs the room will report it.
    fn checkpoint_if_possible(&mut self) -> bool {
        self.checkpoint_all()
            .inspect_err(|error| tracing::debug!(%error, "cannot checkpoint the log"))
            .is_ok()
    }

    fn is_empty(&mut self, table: &'static str) -> Result<bool, StoreError> {
        if let Some(known) = self.is_empty.get(table) {
            return Ok(*known);
        }
        let is_empty = self.database.tables().rows(table, &Span::all(), 1)?.is_empty();
        self.is_empty.insert(table, is_empty);
        Ok(is_empty)
    }
}

impl<D: Database> Tables for Store<D> {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        if let Some(change) = self.newer.row(table, key).or_else(|| self.older.row(table, key)) {
            return Ok(change.value().map(|row| row.to_vec()));
        }
        if self.is_empty(table)? { Ok(None) } else { self.database.tables().row(table, key) }
    }

    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let is_empty = self.is_empty(table)?;
        self.newer.scan(table, span, limit, |span, limit| {
            self.older.scan(table, span, limit, |span, limit| {
                if is_empty {
                    Ok(Vec::new())
                } else {
                    self.database.tables().rows(table, span, limit)
                }
            })
        })
    }

    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError> {
        match self.newer.bodies.get(&id).or_else(|| self.older.bodies.get(&id)) {
            Some(change) => Ok(change.value().cloned()),
            None => self.database.tables().body(id),
        }
    }
}

impl<D: Database> Storage for Store<D> {
    fn commit(&mut self, mut changes: Changes) -> Result<(), StoreError> {
        if self.newer_bytes + changes.body_bytes() as u64 >= GENERATION_BYTES
            || self.newer_bytes >= self.database.log_bytes()
            || self.newer.len() >= 2 * self.most_changes()
        {
            self.checkpoint_older()?;
        }
        let record = commit::write(&mut changes);
        self.failures[0] = self.database.append(self.last + 1, &record).err();
        self.failures[0].clone().map_or(Ok(()), Err)?;
        self.remember(changes, &record);
        Ok(())
    }
}

impl<D: Database> Upkeep for Store<D> {
    fn space(&self) -> Option<Space> {
        self.database.space()
    }

    fn fit_logs_to(&mut self, quota: Option<u64>) {
        self.database.fit_logs_to(quota);
    }

    fn heartbeat(&self) -> Option<Duration> {
        self.database.heartbeat()
    }

    fn confirm(&mut self) -> Result<(), StoreError> {
        self.database.confirm()
    }

    fn tidy(&mut self) -> Tidiness {
        // A node that is called unhealthy gets no traffic by which to find that its disk is back.
        if self.failures[0].is_some() && self.commit(Changes::default()).is_err() {
            return Tidiness::Done;
        }
        if self.checkpoint_if_possible() { self.database.tidy() } else { Tidiness::Done }
    }

    fn begin_scrubbing(&mut self) -> Result<(), StoreError> {
        self.database.begin_scrubbing()
    }

    fn scrub(&mut self) -> Result<Scrubbing, StoreError> {
        self.checkpoint_all().and_then(|()| self.database.scrub())
    }

    fn snapshot(&mut self) -> Result<Snapshot, StoreError> {
        self.checkpoint_all().and_then(|()| self.database.snapshot())
    }

    fn close(&mut self) {
        if self.checkpoint_if_possible() {
            self.database.close();
        }
    }
}

impl<D: Database> LogUpkeep for Store<D> {
    fn failure(&self) -> Option<&StoreError> {
        self.failures.iter().flatten().next()
    }

    fn owes_checkpoint(&self) -> bool {
        self.newer.len() >= self.most_changes() && self.failure().is_none()
    }

    fn checkpoint_some(&mut self) {
        // It loses nothing, and the commit that needs the room will report it.
        let _ = self.checkpoint_slice();
    }

    fn unmeasured_bytes(&self) -> u64 {
        self.older_bytes + self.newer_bytes
    }

    fn measure(&mut self) {
        // Only a checkpoint shows what the log has added and freed.
        if self.checkpointed_at.elapsed() >= CHECKPOINTS_WHEN_FULL {
            self.checkpoint_if_possible();
        }
    }
}
