//! Reading and writing the tables of a SQLite file.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};

use crate::ledger::{Changes, Row, Span, StoreError, Tables};
use crate::store::database::Listing;

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Tables for Connection {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut select =
            self.prepare_cached(&format!("SELECT value FROM {table} WHERE key = ?"))?;
        Ok(select.query_row([key], |row| row.get(0)).optional()?)
    }

    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let sql = format!("SELECT key, value FROM {table} WHERE key >= ? AND key < ? ORDER BY key");
        let mut select = self.prepare_cached(&sql)?;
        let rows =
            select.query_map([&span.start, &span.end], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.take(limit).collect::<Result<_, _>>()?)
    }

    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError> {
        let mut select = self.prepare_cached("SELECT bytes, checksum FROM bodies WHERE id = ?")?;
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
}

impl Listing for Connection {
    fn format(&mut self) -> Result<u32, StoreError> {
        Ok(self.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn body_ids(&mut self, after: u64, limit: usize) -> Result<Vec<u64>, StoreError> {
        let mut select = self.prepare_cached("SELECT id FROM bodies WHERE id > ? ORDER BY id")?;
        let ids =
            select.query_map([after.cast_signed()], |row| row.get(0).map(i64::cast_unsigned))?;
        Ok(ids.take(limit).collect::<Result<_, _>>()?)
    }
}

pub fn write(transaction: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    // A long row that is rewritten frees whole pages, which no later erasure of its message would reach.
    let is_scrubbing =
        transaction.pragma_query_value(None, "secure_delete", |row| row.get::<_, u8>(0))? == 1;
    transaction.pragma_update(None, "secure_delete", true)?;
    let written = write_rows(transaction, changes);
    if !is_scrubbing {
        transaction.pragma_update(None, "secure_delete", "FAST")?;
    }
    written.and_then(|()| write_bodies(transaction, changes))
}

fn write_rows(transaction: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    for (table, rows) in changes.rows.iter().filter(|(_, rows)| !rows.is_empty()) {
        let mut put = transaction.prepare_cached(&format!("REPLACE INTO {table} VALUES (?, ?)"))?;
        let mut delete =
            transaction.prepare_cached(&format!("DELETE FROM {table} WHERE key = ?"))?;
        for (key, change) in rows {
            match change.value() {
                Some(value) => put.execute([&key[..], &value[..]])?,
                None => delete.execute([&key[..]])?,
            };
        }
    }
    Ok(())
}

fn write_bodies(transaction: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    let mut put = transaction.prepare_cached("REPLACE INTO bodies VALUES (?, ?, ?)")?;
    let mut delete = transaction.prepare_cached("DELETE FROM bodies WHERE id = ?")?;
    for (id, change) in &changes.bodies {
        match change.value() {
            Some(bytes) => {
                put.execute(params![id.cast_signed(), crc32fast::hash(bytes), &bytes[..]])?
            }
            None => delete.execute([id.cast_signed()])?,
        };
    }
    Ok(())
}
