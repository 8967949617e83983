//! A database in a folder that one process owns.

mod folder;
mod gauge;
mod journal;
mod log;
mod pages;
mod rebuild;
mod remains;
mod scrub;
mod tables;
mod upkeep;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use rusqlite::{Connection, TransactionBehavior};

use self::folder::{Head, LogUse};
use self::gauge::{Extent, Gauge};
use self::log::Log;
use self::pages::PAGE_BYTES;
use self::rebuild::NOTE_ROOTS;
use super::database::{Database, Listing};
use super::generations::Store;
use super::ownership::lock;
use super::registry::{self, FORMAT};
use super::stamp::{Stamp, StampFile};
use crate::ledger::{AnyTable, Changes, Scrubbing, Snapshot, Space, StoreError, Tidiness, Upkeep};
use crate::platform::files;

pub use self::folder::{FILE, STAMP};
pub use self::remains::Remains;

const FIRST_TABLES: &str = "
    CREATE TABLE bodies (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, bytes BLOB NOT NULL);
    CREATE TABLE log (mark INTEGER NOT NULL, folded INTEGER NOT NULL, is_needed INTEGER NOT NULL);
    INSERT INTO log VALUES (random(), 0, FALSE);";
/// Up to this size, the whole file's structure is checked at each start.
const CHECKED_BYTES: u64 = 64 << 20;
/// A file with less than this unused is not shrunk.
const KEPT_FREE_BYTES: u64 = 4 << 20;

/// SQLite copies its own log into the file all at once, while the writer waits.
const WAL_BYTES: u64 = 4 << 20;

const MEASURED_EVERY: Duration = Duration::from_millis(20);

pub struct Sqlite {
    folder: PathBuf,
    connection: Connection,
    log: Log,
    /// What the log held at the start, until that is asked for.
    unread: Vec<Bytes>,
    stamp: StampFile,
    /// The file by itself says that it needs no log, as it must while it is copied for a backup.
    passes_for_whole: bool,
    /// Snapshots read from this. It stays open, since closing it would drop SQLite's lock on the
    /// same file.
    file: Arc<File>,
    gauge: Gauge,
    measured: Instant,
    _lock: File,
}

fn create_tables() -> String {
    let create = |table: &dyn AnyTable| {
        let name = table.name();
        format!(
            "CREATE TABLE IF NOT EXISTS {name} (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;"
        )
    };
    registry::tables().map(create).collect()
}

fn prepare(connection: &mut Connection) -> anyhow::Result<()> {
    let format = connection.format()?;
    registry::check_format(format)?;
    if format == 0 {
        // Large pages suit bodies, and the second setting lets the file shrink. It is a write, even as a repeat.
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL"
        ))?;
    }
    connection.execute_batch(include_str!("settings.sql"))?;
    if format == 0 {
        journal::use_wal(connection)?;
        let tables = create_tables();
        connection.execute_batch(&format!(
            "BEGIN; {FIRST_TABLES} {tables} PRAGMA user_version = {FORMAT}; COMMIT;"
        ))?;
    }
    Ok(())
}

/// Moves all that SQLite's own log has into the database file.
fn settle(connection: &Connection) -> rusqlite::Result<()> {
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}

impl Sqlite {
    pub fn open(folder: &Path) -> anyhow::Result<Store<Self>> {
        let lock = lock(folder)?;
        let open = || Store::open(Self::connect(folder, lock)?);
        open().with_context(|| format!("cannot use the data folder {}", folder.display()))
    }

    fn connect(folder: &Path, lock: File) -> anyhow::Result<Self> {
        folder::check_nothing_is_missing(folder)?;
        if !folder.join(FILE).exists() {
            // SQLite would let anyone read it. Its journals take the mode that this file has.
            files::create_private(&folder.join(FILE))?;
        }
        let had_a_journal = folder.join(folder::JOURNAL).exists();
        let mut connection = folder::open_warily(&folder.join(FILE))
            .map_err(|error| folder::name_if_damaged(error.into()))?;
        folder::check_is_not_blank(&mut connection, folder)?;
        prepare(&mut connection).map_err(folder::name_if_damaged)?;
        let head = Head::read(&connection).map_err(folder::damaged)?;
        let found = folder::verify(head, folder)?;
        let may_be_half_written = !journal::is_wal(&connection)? && !had_a_journal;
        if may_be_half_written || folder.join(FILE).metadata()?.len() <= CHECKED_BYTES {
            let faults = folder::structural_faults(&connection).map_err(folder::damaged)?;
            faults.first().map_or(Ok(()), |fault| Err(folder::damaged(fault)))?;
        }
        folder::trust(&connection)?;
        journal::use_wal(&connection)?;
        if !connection.column_exists(None::<&str>, "log", "revision")? {
            connection.execute_batch("ALTER TABLE log ADD revision INTEGER NOT NULL DEFAULT 0")?;
        }
        // A process that was killed may have left changes that it had not synced.
        settle(&connection)?;
        files::sync_folder(folder)?;
        let (log, unread) = match found {
            Some(found) => found,
            None => (Log::open(folder, head.mark)?, Vec::new()),
        };
        let Head { mark, checkpointed, revision, .. } = head;
        let stamp = Stamp {
            store: mark,
            revision,
            checkpointed,
            committed: checkpointed + unread.len() as u64,
        };
        connection.set_prepared_statement_cache_capacity(200);
        let file = File::open(folder.join(FILE))?.into();
        let mut store = Self {
            folder: folder.to_owned(),
            log,
            unread,
            stamp: StampFile::open(&folder.join(STAMP), stamp)?,
            passes_for_whole: true,
            connection,
            file,
            gauge: Gauge::new(folder),
            measured: Instant::now(),
            _lock: lock,
        };
        store.note_log(LogUse::Needed)?;
        store.note_roots()?;
        store.measure()?;
        Ok(store)
    }

    fn note_log(&mut self, log: LogUse) -> Result<(), StoreError> {
        self.revise(|connection| {
            connection.execute("UPDATE log SET is_needed = ?", [log == LogUse::Needed]).map(drop)
        })
    }

    fn note_roots(&mut self) -> Result<(), StoreError> {
        self.revise(|connection| connection.execute_batch(NOTE_ROOTS))
    }

    /// Every change to the tables that the log cannot repeat goes through here, so that the stamp knows of it.
    fn revise(
        &mut self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<(), StoreError> {
        self.commit_revision(change).map_err(|error| self.note_failure(error))
    }

    fn commit_revision(
        &mut self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> rusqlite::Result<()> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change(&transaction)?;
        transaction.execute("UPDATE log SET revision = revision + 1", [])?;
        let Head { revision, checkpointed, .. } = Head::read(&transaction)?;
        transaction.commit()?;
        self.stamp.advance(|stamp| (stamp.revision, stamp.checkpointed) = (revision, checkpointed));
        Ok(())
    }

    fn note_failure(&mut self, error: rusqlite::Error) -> StoreError {
        if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull) {
            self.gauge.drop_ballast();
        }
        error.into()
    }

    /// While a snapshot is out, checkpoints go only to SQLite's own log.
    fn is_frozen(&self) -> bool {
        Arc::strong_count(&self.file) > 1
    }

    /// Gives the bytes that the file holds and does not use.
    fn measure(&mut self) -> rusqlite::Result<u64> {
        if self.passes_for_whole && !self.is_frozen() {
            settle(&self.connection)?;
            self.passes_for_whole = false;
        }
        let read = |name| {
            self.connection.pragma_query_value(None, name, |row| row.get(0)).map(i64::cast_unsigned)
        };
        let pages = read("page_count")?;
        let free = read("freelist_count")?;
        let size = read("page_size")?;
        self.gauge.measure(Extent { used: (pages - free) * size, reusable: free * size });
        self.measured = Instant::now();
        let log_pages = (self.gauge.log_bytes().min(WAL_BYTES) / size).max(1).cast_signed();
        let log_pages = if self.is_frozen() { 0 } else { log_pages };
        self.connection.pragma_update(None, "wal_autocheckpoint", log_pages)?;
        Ok(free * size)
    }

    /// Afterwards the database is whole without its logs.
    fn try_to_close(&mut self) -> Result<(), StoreError> {
        self.note_log(LogUse::Spent)?;
        settle(&self.connection)?;
        self.stamp.sync();
        for file in log::files(&self.folder) {
            std::fs::remove_file(file)?;
        }
        Ok(())
    }

    /// Fills up to so many free pages with those at the file's end, and cuts the file short.
    fn drop_free_pages(&mut self, most: u32) -> Result<(), StoreError> {
        self.revise(|connection| {
            connection
                .prepare_cached(&format!("PRAGMA incremental_vacuum({most})"))?
                .query_map([], |_| Ok(()))?
                .try_for_each(|step| step)
        })
    }

    fn shrink(&mut self) -> Result<Tidiness, StoreError> {
        if self.measure()? < KEPT_FREE_BYTES || self.is_frozen() {
            return Ok(Tidiness::Done);
        }
        self.drop_free_pages(200)?;
        if self.measure()? < KEPT_FREE_BYTES {
            settle(&self.connection)?;
        }
        Ok(Tidiness::MoreToDo)
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Database for Sqlite {
    fn tables(&mut self) -> &mut dyn Listing {
        &mut self.connection
    }

    fn create_tables(&mut self) -> Result<(), StoreError> {
        self.revise(|connection| connection.execute_batch(&(create_tables() + NOTE_ROOTS)))
    }

    fn raise_format(&mut self) -> Result<(), StoreError> {
        self.revise(|connection| connection.pragma_update(None, "user_version", FORMAT))
    }

    fn read_log(&mut self) -> Result<(u64, Vec<Bytes>), StoreError> {
        Ok((Head::read(&self.connection)?.checkpointed, std::mem::take(&mut self.unread)))
    }

    fn append(&mut self, number: u64, record: &[u8]) -> Result<(), StoreError> {
        let written = self.log.append(number, record);
        if written.is_ok() {
            self.stamp.advance(|stamp| stamp.committed = number);
        }
        if written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::StorageFull) {
            self.gauge.drop_ballast();
        }
        if written.is_err() || self.passes_for_whole {
            // It is only a gauge, and what was committed must not be reported as failed.
            let _ = self.measure();
        } else if self.measured.elapsed() >= MEASURED_EVERY {
            // An append leaves the database as it was.
            self.gauge.measure_disk();
            self.measured = Instant::now();
        }
        Ok(written?)
    }

    fn checkpoint(&mut self, changes: &Changes, through: u64) -> Result<(), StoreError> {
        let written = self.revise(|transaction| {
            tables::write(transaction, changes)?;
            transaction.execute("UPDATE log SET folded = ?", [through.cast_signed()]).map(drop)
        });
        if written.is_ok() {
            // The log is about to be overwritten, and with it the other proof of these commits.
            self.stamp.sync();
            self.log.release(through);
        }
        let _ = self.measure();
        written
    }

    fn log_bytes(&self) -> u64 {
        self.gauge.log_bytes() / 2
    }
}

impl Upkeep for Sqlite {
    fn heartbeat(&self) -> Option<Duration> {
        None
    }

    fn confirm(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    fn space(&self) -> Option<Space> {
        Some(self.gauge.space)
    }

    fn fit_logs_to(&mut self, quota: Option<u64>) {
        self.gauge.quota = quota;
        self.gauge.keep_ballast();
    }

    fn begin_scrubbing(&mut self) -> Result<(), StoreError> {
        Ok(self.connection.pragma_update(None, "secure_delete", true)?)
    }

    fn scrub(&mut self) -> Result<Scrubbing, StoreError> {
        self.clear_deleted()
    }

    fn snapshot(&mut self) -> Result<Snapshot, StoreError> {
        if self.is_frozen() {
            return Err(StoreError::Failed("another backup is under way".into()));
        }
        let mut take = || {
            self.note_log(LogUse::Spent)?;
            settle(&self.connection)?;
            Ok::<_, StoreError>(Snapshot {
                file: self.file.clone(),
                bytes: self.file.metadata()?.len(),
            })
        };
        let snapshot = take();
        // First, so that SQLite leaves the file alone.
        let measured = self.measure();
        self.note_log(LogUse::Needed)?;
        self.passes_for_whole = true;
        measured?;
        snapshot
    }

    fn tidy(&mut self) -> Tidiness {
        let _ = self.log.shrink();
        self.gauge.keep_ballast();
        self.shrink().unwrap_or(Tidiness::Done)
    }

    fn close(&mut self) {
        // The logs stay if it fails, and the next start reads them.
        let _ = self.try_to_close();
    }
}
