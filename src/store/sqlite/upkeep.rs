//! Checks a SQLite store, and puts a backup in its place.

use std::path::Path;

use anyhow::{Context, ensure};
use rusqlite::{Connection, OpenFlags};

use super::{FILE, Sqlite, lock, log};
use crate::ledger::{Storage, intact};
use crate::store::schema::tables;

/// Enough to show the extent of it.
const MAX_FAULTS: usize = 100;

impl Sqlite {
    /// Gives how many rows there are, and what is wrong.
    pub fn check(path: &Path) -> anyhow::Result<(u64, Vec<String>)> {
        if log::files(path).iter().any(|file| file.exists()) {
            Self::open(path, None)?.close();
        }
        let _lock = path.is_dir().then(|| lock(path)).transpose()?;
        let file = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        examine(&file).with_context(|| format!("cannot check {}", file.display()))
    }

    pub fn restore(backup: &Path, folder: &Path) -> anyhow::Result<()> {
        let (_lock, backup) =
            (lock(folder)?, if backup.is_dir() { &backup.join(FILE) } else { backup });
        let mut copy = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut std::fs::File::open(backup)?, &mut copy)?;
        copy.as_file().sync_all()?;
        // The old store's logs would be played into the new one.
        let logs = log::files(folder).into_iter().chain([folder.join(format!("{FILE}-wal"))]);
        logs.filter(|log| log.exists()).try_for_each(std::fs::remove_file)?;
        copy.persist(folder.join(FILE))?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    }
}

fn examine(file: &Path) -> anyhow::Result<(u64, Vec<String>)> {
    let store = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    ensure!(
        store.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? > 0,
        "it is not a Waystation store"
    );
    let mut faults: Vec<String> = store
        .prepare("PRAGMA integrity_check")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    faults.retain(|fault| fault != "ok");
    if store.query_row("SELECT is_needed FROM log", [], |row| row.get(0))? {
        faults.push("its node was not stopped cleanly, so it is not whole without the logs in its data folder".into());
    }
    let mut count = 0;
    let mut scan =
        |sql: &str, fault: &dyn Fn(&rusqlite::Row) -> rusqlite::Result<Option<String>>| {
            store.prepare(sql)?.query_map([], fault)?.try_for_each(|fault| {
                count += 1;
                fault.map(|fault| faults.extend(fault.filter(|_| faults.len() < MAX_FAULTS)))
            })
        };
    for table in tables() {
        scan(&format!("SELECT key, value, hex(key) FROM {table}"), &|row| {
            let is_intact = intact(
                row.get_ref(0)?.as_bytes().unwrap_or_default(),
                row.get_ref(1)?.as_bytes().unwrap_or_default(),
            )
            .is_some();
            Ok((!is_intact).then_some(format!(
                "the row {} of `{table}` fails its checksum",
                row.get::<_, String>(2)?
            )))
        })?;
    }
    scan("SELECT bytes, checksum, id FROM bodies", &|row| {
        let is_intact = crc32fast::hash(row.get_ref(0)?.as_bytes().unwrap_or_default())
            == row.get::<_, u32>(1)?;
        Ok((!is_intact)
            .then_some(format!("the row {} of `bodies` fails its checksum", row.get::<_, i64>(2)?)))
    })?;
    Ok((count, faults))
}
