//! The only place with SQL: keeps a ledger's tables in SQLite, in a folder that one process owns.

mod room;
mod upkeep;

use self::room::{Extent, Room};
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use rusqlite_migration::{M, Migrations};

use crate::ledger::{Changes, Row, Snapshot, Span, Storage, StoreError, Tidiness};

/// The format version is the number of these that have run. A released one is never edited.
const MIGRATIONS: &[M] = &[M::up(include_str!("migrations/1.sql"))];

pub const FILE: &str = "waystation.db";
/// A file with less than this unused is not shrunk.
const KEPT_FREE_BYTES: u64 = 4 << 20;
const MEASURED_BYTES: usize = 64 * 1024;
const MEASURED_EVERY: Duration = Duration::from_millis(20);

pub struct SqliteStore {
    connection: Connection,
    /// For snapshots. It stays open, since closing it would drop SQLite's lock on the same file.
    file: Arc<File>,
    /// How many pages the log may reach before a checkpoint.
    log_pages: i64,
    room: Room,
    shortage: Option<&'static str>,
    measured: Instant,
    /// The system lets go of it when the process ends, however it ends.
    _lock: File,
}

/// Those of keys and values: all but `bodies`.
fn tables() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("migrations/1.sql").lines().filter(|line| line.contains("(key "));
    lines.filter_map(|line| line.split(' ').nth(2))
}

fn lock(folder: &Path) -> anyhow::Result<File> {
    let unusable = || format!("cannot use the data folder {}", folder.display());
    let lock = std::fs::create_dir_all(folder)
        .and_then(|()| File::create(folder.join("lock")))
        .with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("the data folder {} is in use by another process", folder.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
    }
}

impl SqliteStore {
    pub fn open(folder: &Path, quota: Option<u64>) -> anyhow::Result<Self> {
        let shown = folder.display();
        let unusable = || format!("cannot use the data folder {shown}");
        let lock = lock(folder)?;
        let mut connection = Connection::open(folder.join(FILE)).with_context(unusable)?;
        // First, so that the log's index is in memory and no transaction takes file locks.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE").with_context(unusable)?;
        let version: u32 = connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .with_context(unusable)?;
        if version as usize > MIGRATIONS.len() {
            bail!(
                "the store in {shown} has format version {version}, which is newer than this \
                 Waystation's {}; run a newer Waystation",
                MIGRATIONS.len()
            );
        }
        connection.execute_batch(include_str!("settings.sql")).with_context(unusable)?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection).with_context(unusable)?;
        connection.set_prepared_statement_cache_capacity(200);
        let room = Room::new(folder, quota);
        let page_bytes: i64 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
        let log_pages = (room.log_bytes().cast_signed() / page_bytes).max(1);
        let file = File::open(folder.join(FILE)).with_context(unusable)?.into();
        let mut store = Self {
            connection,
            file,
            log_pages,
            room,
            shortage: None,
            measured: Instant::now(),
            _lock: lock,
        };
        store.measure().with_context(unusable)?;
        Ok(store)
    }

    /// While a snapshot is out, commits go only to the log.
    fn is_frozen(&self) -> bool {
        Arc::strong_count(&self.file) > 1
    }

    /// Gives the bytes that the file holds and does not use.
    fn measure(&mut self) -> rusqlite::Result<u64> {
        self.connection.pragma_update(
            None,
            "wal_autocheckpoint",
            if self.is_frozen() { 0 } else { self.log_pages },
        )?;
        let read = |name| {
            self.connection.pragma_query_value(None, name, |row| row.get(0)).map(i64::cast_unsigned)
        };
        let (pages, free, size) =
            (read("page_count")?, read("freelist_count")?, read("page_size")?);
        let shortage =
            self.room.shortage(Extent { used: (pages - free) * size, reusable: free * size });
        if shortage != self.shortage {
            tracing::warn!(
                "{}",
                shortage.map_or("there is room for new messages again".into(), |cause| format!(
                    "{cause}; it takes no new messages"
                ))
            );
        }
        (self.shortage, self.measured) = (shortage, Instant::now());
        Ok(free * size)
    }

    fn shrink(&mut self) -> rusqlite::Result<Tidiness> {
        if self.measure()? < KEPT_FREE_BYTES || self.is_frozen() {
            return Ok(Tidiness::Done);
        }
        self.connection
            .prepare_cached("PRAGMA incremental_vacuum(500)")?
            .query_map([], |_| Ok(()))?
            .try_for_each(|step| step)?;
        if self.measure()? < KEPT_FREE_BYTES {
            self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
        }
        Ok(Tidiness::MoreToDo)
    }

    fn write(&mut self, changes: &Changes) -> rusqlite::Result<()> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (table, rows) in changes.rows.iter().filter(|(_, rows)| !rows.is_empty()) {
            let mut put =
                transaction.prepare_cached(&format!("REPLACE INTO {table} VALUES (?, ?)"))?;
            let mut delete =
                transaction.prepare_cached(&format!("DELETE FROM {table} WHERE key = ?"))?;
            for (key, change) in rows {
                match change.value() {
                    Some(value) => put.execute([key, value])?,
                    None => delete.execute([key])?,
                };
            }
        }
        {
            let mut put = transaction.prepare_cached("INSERT INTO bodies VALUES (?, ?, ?)")?;
            let mut delete = transaction.prepare_cached("DELETE FROM bodies WHERE id = ?")?;
            for (id, change) in &changes.bodies {
                match change.value() {
                    Some(bytes) => {
                        put.execute(params![id.cast_signed(), crc32fast::hash(bytes), &bytes[..]])?
                    }
                    None => delete.execute([id.cast_signed()])?,
                };
            }
        }
        transaction.commit()
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Storage for SqliteStore {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut select =
            self.connection.prepare_cached(&format!("SELECT value FROM {table} WHERE key = ?"))?;
        Ok(select.query_row([key], |row| row.get(0)).optional()?)
    }

    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let sql = format!("SELECT key, value FROM {table} WHERE key >= ? AND key < ? ORDER BY key");
        let mut select = self.connection.prepare_cached(&sql)?;
        let rows =
            select.query_map([&span.start, &span.end], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.take(limit).collect::<Result<_, _>>()?)
    }

    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError> {
        let mut select =
            self.connection.prepare_cached("SELECT bytes, checksum FROM bodies WHERE id = ?")?;
        let found = select.query_row([id.cast_signed()], |row| {
            Ok((
                row.get_ref(0)?.as_bytes().map(Bytes::copy_from_slice).ok(),
                row.get::<_, u32>(1).ok(),
            ))
        });
        Ok(found.optional()?.and_then(|(body, checksum)| {
            body.filter(|body| Some(crc32fast::hash(body)) == checksum)
        }))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let written = self.write(changes);
        if written
            .as_ref()
            .is_err_and(|error| error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull))
        {
            self.room.drop_ballast();
        }
        let bytes: usize =
            changes.bodies.values().filter_map(|change| change.value()).map(Bytes::len).sum();
        if written.is_err() || bytes >= MEASURED_BYTES || self.measured.elapsed() >= MEASURED_EVERY
        {
            // It is only a gauge, and what was committed must not be reported as failed.
            let _ = self.measure();
        }
        Ok(written?)
    }

    fn shortage(&self) -> Option<&'static str> {
        self.shortage
    }

    fn snapshot(&mut self) -> Result<Snapshot, StoreError> {
        if self.is_frozen() {
            return Err(StoreError::Failed("another backup is under way".into()));
        }
        self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
        let bytes =
            self.file.metadata().map_err(|error| StoreError::Failed(error.to_string()))?.len();
        let snapshot = Snapshot { file: self.file.clone(), bytes };
        self.measure()?;
        Ok(snapshot)
    }

    fn tidy(&mut self) -> Tidiness {
        self.shrink().unwrap_or(Tidiness::Done)
    }
}
