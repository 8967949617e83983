//! Reads whatever can still be read of a damaged store, from a copy of its files.

use std::path::Path;

use bytes::Bytes;
use rusqlite::Connection;

use super::folder::{self, FILE, Head, STAMP};
use super::log::{self, Found};
use super::rebuild::{Rebuilt, rebuild};
use crate::ledger::{Changes, Row, Tables};
use crate::store::commit;
use crate::store::database::Listing;
use crate::store::progress::UpgradeProgress;
use crate::store::registry::{self, FORMAT};
use crate::store::stamp::Stamp;

pub struct Remains {
    database: Connection,
    /// The intact commits, over any gaps.
    log: Changes,
    /// The rows that it has not passed are in format 1.
    pub upgrade: Option<UpgradeProgress>,
    pub gone: Vec<String>,
}

impl Remains {
    /// `original` is a data folder or a backup. It is only read; `scratch` gets the copy.
    pub fn open(original: &Path, scratch: &Path) -> anyhow::Result<Self> {
        folder::copy_store(original, scratch)?;
        let Rebuilt { mut database, mut gone } = sound_database(scratch)?;
        let head = Head::read(&database).ok();
        let stamp = Stamp::read(&scratch.join(STAMP));
        let format = database
            .format()
            .ok()
            .filter(|format| *format > 0)
            .unwrap_or(if stamp.is_some() { FORMAT } else { 1 });
        registry::check_format(format)?;
        let upgrade = if format > 1 {
            UpgradeProgress::read(&mut database).ok().flatten()
        } else {
            Some(UpgradeProgress::default())
        };

        let logs = log::files(scratch).map(|file| std::fs::read(file).unwrap_or_default());
        let first_word = logs.iter().find_map(|log| Some(u64::from_be_bytes(*log.first_chunk()?)));
        let mark = stamp
            .map(|it| it.store)
            .or(head.map(|it| it.mark))
            .or(first_word)
            .filter(|mark| *mark != 0);
        let checkpointed = head.map_or(0, |head| head.checkpointed);
        let mut found = Found::default();
        mark.into_iter()
            .for_each(|mark| logs.iter().for_each(|log| _ = found.add(log, mark, checkpointed)));

        let mut log = Changes::default();
        let mut due = checkpointed + 1;
        if head.is_none() {
            gone.push(format!("{FILE} is missing, or its head cannot be read"));
        }
        let last_begun = (found.records.keys().next_back().map_or(due, |last| last + 1)..)
            .take_while(|number| found.damaged.contains(number))
            .last();
        let end = stamp.map(|it| it.committed).max(last_begun).map(|last| (last + 1, Bytes::new()));
        for (number, record) in found.records.into_iter().chain(end) {
            if number > due {
                gone.push(format!(
                    "the commits {due} to {}, with whatever was accepted or settled in them",
                    number - 1
                ));
            }
            due = due.max(number + 1);
            if !record.is_empty() {
                log.absorb(commit::read(record)?, &mut Changes::default());
            }
        }
        if stamp.is_none() && head.is_none_or(|head| head.log == folder::LogUse::Needed) {
            gone.push(format!("any commits after {}, of which no file is left to tell", due - 1));
        }
        Ok(Self { database, log, upgrade, gone })
    }

    /// Visits a table's rows, which are not checked.
    pub fn rows(
        &mut self,
        table: &'static str,
        mut visit: impl FnMut(Row) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let logged = self.log.rows.remove(table).unwrap_or_default();
        // A store of an earlier format lacks some tables.
        if let Ok(mut select) = self.database.prepare(&format!("SELECT key, value FROM {table}")) {
            for row in select.query_map([], |row| Ok((row.get(0).ok(), row.get(1).ok())))? {
                let (key, value) = row?;
                let row: Row = (key.unwrap_or_default(), value.unwrap_or_default());
                if !logged.contains_key(&row.0[..].into()) {
                    visit(row)?;
                }
            }
        }
        logged
            .into_iter()
            .filter_map(|(key, change)| Some((key.to_vec(), change.value()?.to_vec())))
            .try_for_each(visit)
    }

    pub fn body(&mut self, id: u64) -> Option<Bytes> {
        match self.log.bodies.get(&id) {
            Some(change) => change.value().cloned(),
            None => self.database.body(id).ok().flatten(),
        }
    }
}

/// Opens the copy of the database, or builds a new one of its pages if SQLite finds it damaged.
fn sound_database(scratch: &Path) -> anyhow::Result<Rebuilt> {
    let file = scratch.join(FILE);
    let with_wal = folder::open_warily(&file).or_else(|_| Connection::open_in_memory())?;
    let alone = folder::open_alone(&file)?;
    let progress = |connection: &Connection| {
        Head::read(connection).ok().map(|head| (head.revision, head.checkpointed))
    };
    // A damaged WAL can be older than the file itself.
    let newest = if progress(&alone) > progress(&with_wal) {
        alone
    } else {
        // Closing it then copies the WAL's pages into the file.
        folder::trust(&with_wal)?;
        with_wal
    };
    let is_sound = folder::structural_faults(&newest).is_ok_and(|faults| faults.is_empty());
    if is_sound && progress(&newest).is_some() {
        return Ok(Rebuilt { database: newest, gone: Vec::new() });
    }
    drop(newest);
    rebuild(&file, &scratch.join("rebuilt.db"))
}
