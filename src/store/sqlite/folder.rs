//! Whether a data folder's files belong together and are whole. Each vouches for the others: the
//! database names the log's mark and where it begins, and the stamp says how far both have come.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use bytes::Bytes;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::log::{self, Found, Log};
use crate::platform::files;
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

/// The files of a store that the folder has, if only what is left of one.
pub fn files_present(folder: &Path) -> impl Iterator<Item = PathBuf> {
    companions(folder).chain([folder.join(FILE)]).filter(|file| file.exists())
}

/// Copies the store in a data folder or a backup into an empty folder.
pub fn copy_store(original: &Path, into: &Path) -> anyhow::Result<()> {
    let copy = |from: &Path, name: &std::ffi::OsStr| {
        let mut to = files::create_private(&into.join(name))?;
        std::io::copy(&mut std::fs::File::open(from)?, &mut to).map(drop)
    };
    if !original.is_dir() {
        return Ok(copy(original, FILE.as_ref())?);
    }
    ensure!(files_present(original).next().is_some(), "it holds no store");
    for file in files_present(original) {
        copy(&file, file.file_name().unwrap_or_default())?;
    }
    Ok(())
}

/// Opens the file by itself. SQLite then writes nothing, and makes no file beside it.
pub fn open_alone(file: &Path) -> anyhow::Result<Connection> {
    let url = url::Url::from_file_path(std::path::absolute(file)?)
        .map_err(|()| anyhow::anyhow!("{} has no URL", file.display()))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Ok(Connection::open_with_flags(format!("{url}?immutable=1"), flags)?)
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

/// SQLite's own words for damage name no file, and give no advice.
pub fn name_if_damaged(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(error),
        _ => error,
    }
}

/// What SQLite finds wrong with its own structure.
pub fn structural_faults(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    let mut check = connection.prepare("PRAGMA integrity_check")?;
    let faults = check.query_map([], |row| row.get(0))?;
    faults.filter(|fault| fault.as_deref() != Ok("ok")).collect()
}

/// Opens the log, if the folder has one, and gives the commits that only it has.
pub fn verify(head: Head, folder: &Path) -> anyhow::Result<Option<(Log, Vec<Bytes>)>> {
    let stamp = check_files(head, folder)?;
    let has_log = log::files(folder).iter().any(|file| file.exists());
    let mut log = has_log.then(|| Log::open(folder, head.mark)).transpose()?;
    let found = log.as_mut().map(|log| log.read_after(head.checkpointed)).transpose()?;
    let records = check_log(found.unwrap_or_default(), head, stamp)?;
    Ok(log.map(|log| (log, records)))
}

/// Checks what `verify` does, and only reads.
pub fn verify_untouched(head: Head, folder: &Path) -> anyhow::Result<Vec<Bytes>> {
    let stamp = check_files(head, folder)?;
    let mut found = Found::default();
    for file in log::files(folder).iter().filter(|file| file.exists()) {
        found.add(&std::fs::read(file)?, head.mark, head.checkpointed);
    }
    check_log(found, head, stamp)
}

fn check_files(head: Head, folder: &Path) -> anyhow::Result<Option<Stamp>> {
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
    Ok(stamp)
}

fn check_log(found: Found, head: Head, stamp: Option<Stamp>) -> anyhow::Result<Vec<Bytes>> {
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
    Ok(found.records.into_values().collect())
}
