//! The only place with SQL: keeps a ledger's tables in SQLite, in a folder that one process owns.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use rusqlite_migration::{M, Migrations};

use crate::ledger::{Changes, Row, Span, Storage, StoreError};

/// The format version is the number of these that have run. A released one is never edited.
const MIGRATIONS: &[M] = &[M::up(include_str!("migrations/1.sql"))];

pub struct SqliteStore {
    connection: Connection,
    /// The system lets go of it when the process ends, however it ends.
    _lock: File,
}

impl SqliteStore {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let shown = folder.display();
        let unusable = || format!("cannot use the data folder {shown}");
        std::fs::create_dir_all(folder).with_context(unusable)?;
        let lock = File::create(folder.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("the data folder {shown} is in use by another process")
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }

        let mut connection =
            Connection::open(folder.join("waystation.db")).with_context(unusable)?;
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
        Ok(Self { connection, _lock: lock })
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
        let mut select = self.connection.prepare_cached("SELECT bytes FROM bodies WHERE id = ?")?;
        Ok(select
            .query_row([id.cast_signed()], |row| row.get::<_, Vec<u8>>(0))
            .optional()?
            .map(Bytes::from))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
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
            let mut put = transaction.prepare_cached("INSERT INTO bodies VALUES (?, ?)")?;
            let mut delete = transaction.prepare_cached("DELETE FROM bodies WHERE id = ?")?;
            for (id, change) in &changes.bodies {
                match change.value() {
                    Some(bytes) => put.execute(params![id.cast_signed(), &bytes[..]])?,
                    None => delete.execute([id.cast_signed()])?,
                };
            }
        }
        Ok(transaction.commit()?)
    }
}
