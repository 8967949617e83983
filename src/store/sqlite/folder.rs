//! Whether a data folder's files belong together and are whole. Each vouches for the others: the
//! database names the log's mark and where it begins, and the stamp says how far both have come.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use bytes::Bytes;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::log::{self, Log};
use crate::store::database::Listing;
use crate::store::stamp::Stamp;

pub const FILE: &str = "waystation.db";
pub const WAL: &str = "waystation.db-wal";
/// SQLite has this in place of its WAL while the store grows.
pub const JOURNAL: &str = "waystation.db-journal";
pub const STAMP: &str = "waystation.stamp";

const ADVICE: &str = "Nothing was changed. Put the folder's files back as they were, keep what is intact with `waystation store salvage`, or go back to a backup with `waystation store restore`";

/// Whether the database is whole without the log beside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogUse {
    Needed,
    Spent,
}

/// What the database says of its log.
#[derive(Clone, Copy)]
pub struct Head {
    pub mark: u64,
    pub checkpointed: u64,
    pub revision: u64,
    pub log: LogUse,
}

impl Head {
    pub fn read(connection: &Connection) -> rusqlite::Result<Self> {
        connection.query_row("SELECT * FROM log", [], |row| {
            let number = |name| row.get(name).map(i64::cast_unsigned);
            let log = if row.get("is_needed")? { LogUse::Needed } else { LogUse::Spent };
            // Format 1 has no such column.
            Ok(Self {
                mark: number("mark")?,
                checkpointed: number("folded")?,
                revision: number("revision").unwrap_or(0),
                log,
            })
        })
    }
}

/// All of a store's files but the database itself.
pub fn companions(folder: &Path) -> impl Iterator<Item = PathBuf> {
    log::files(folder).into_iter().chain([STAMP, WAL, JOURNAL].map(|name| folder.join(name)))
}

/// Closing it leaves the files as they are, until `trust` is called. SQLite would else copy what it
/// can read of a damaged WAL into the database, and delete the rest.
pub fn open_warily(file: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(file)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // First, so that the index of its WAL is in memory and no transaction takes file locks.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    Ok(connection)
}

pub fn trust(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map(drop)
}

fn has_had_a_store(folder: &Path) -> bool {
    companions(folder).any(|file| file.exists() && !file.ends_with(WAL) && !file.ends_with(JOURNAL))
}

/// A new store must not hide that the folder has had another.
pub fn check_nothing_is_missing(folder: &Path) -> anyhow::Result<()> {
    if folder.join(FILE).metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    ensure!(
        !has_had_a_store(folder),
        "{FILE} is missing or empty, though the store's other files are there; to begin anew, empty the folder. {ADVICE}"
    );
    let mut names = std::fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    if let Some(moved) = names.find(|name| name.starts_with(&format!("{FILE}.until"))) {
        bail!(
            "its store was moved to PostgreSQL; give the node its `store`, or remove {moved} to begin anew"
        );
    }
    Ok(())
}

pub fn check_is_not_blank(connection: &mut Connection, folder: &Path) -> anyhow::Result<()> {
    let format = connection.format().map_err(damaged)?;
    ensure!(
        format > 0 || !has_had_a_store(folder),
        "{FILE} has no tables, so it is cut short, or {WAL} is missing or damaged. {ADVICE}"
    );
    Ok(())
}

pub fn damaged(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{FILE} or {WAL} is damaged ({cause}). {ADVICE}")
}

/// What SQLite finds wrong with its own structure.
pub fn structural_faults(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    let mut check = connection.prepare("PRAGMA integrity_check")?;
    let faults = check.query_map([], |row| row.get(0))?;
    faults.filter(|fault| fault.as_deref() != Ok("ok")).collect()
}

/// Gives the log, if the database needs one, with the commits that only it has.
pub fn verify(head: Head, folder: &Path) -> anyhow::Result<Option<(Log, Vec<Bytes>)>> {
    let stamp = Stamp::read(&folder.join(STAMP));
    if let Some(stamp) = stamp {
        ensure!(
            stamp.store == head.mark,
            "{FILE} is damaged, or is not that of the store whose other files are here. {ADVICE}"
        );
        ensure!(
            stamp.revision <= head.revision,
            "{FILE} has lost changes that it had confirmed: {WAL} is missing or damaged, or {FILE} is an older copy. {ADVICE}"
        );
        ensure!(
            stamp.revision < head.revision || stamp.checkpointed == head.checkpointed,
            damaged("it misplaces its log")
        );
    } else if head.revision > 0 && head.log == LogUse::Needed {
        tracing::warn!(
            "{STAMP} is missing or damaged, so a loss among the last commits before the crash would not show"
        );
    }
    let present = log::files(folder).map(|file| file.exists());
    if let Some((missing, _)) = log::files(folder)
        .iter()
        .zip(present)
        .find(|(_, is_there)| !is_there && head.log == LogUse::Needed)
    {
        bail!(
            "{} is missing, and may hold the last commits before a crash. {ADVICE}",
            missing.display()
        );
    }
    let mut log = present.contains(&true).then(|| Log::open(folder, head.mark)).transpose()?;
    let found =
        log.as_mut().map(|log| log.read_after(head.checkpointed)).transpose()?.unwrap_or_default();
    let whole = found
        .records
        .keys()
        .zip(head.checkpointed + 1..)
        .take_while(|(found, due)| **found == *due)
        .count() as u64;
    let last = head.checkpointed + whole;
    // A record is begun only once the one before it is on disk.
    let begun_later =
        found.records.keys().copied().chain(
            found.damaged.iter().filter(|number| **number == last + 2).map(|number| number - 1),
        );
    let confirmed = begun_later.chain(stamp.map(|stamp| stamp.committed)).fold(last, u64::max);
    ensure!(
        confirmed == last,
        "{} is damaged or cut short: of the commits {} to {confirmed}, which were confirmed, at least the first is lost. {ADVICE}",
        log::NAMES.join(" or "),
        last + 1
    );
    if found.damaged.contains(&(last + 1)) {
        tracing::warn!(
            "the log's last record is torn, and is dropped; it was not confirmed to anyone"
        );
    }
    Ok(log.map(|log| (log, found.records.into_values().collect())))
}
