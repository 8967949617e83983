//! Makes a new store of all that is intact in a damaged one, and says what is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use anyhow::ensure;
use serde::Deserialize;
use serde_json::Value;

use super::database::Pages;
use super::sqlite::Remains;
use super::{FILE, Sqlite, registry, restored, v1};
use crate::engine::call::OpenCalls;
use crate::engine::ends::{Copies, Survivors};
use crate::engine::exchange::Backlog;
use crate::engine::queue::{self, Audience, DeadLetters};
use crate::engine::transfer::{Inbox, Outbox};
use crate::ledger::{AnyTable, Change, Changes, EXTRA_HOLDERS, Ledger, PARTS, Span, Storage};
use crate::model::{Cause, Reason, Ticket};
use crate::platform::{disk, files};

const PAGE_BYTES: usize = 2 << 20;
const MAX_NAMED: usize = 100;

pub struct Salvaged {
    pub kept: Vec<String>,
    pub gone: Vec<String>,
}

/// `original` is a data folder or a backup, and is only read.
pub fn salvage(original: &Path, out: &Path) -> anyhow::Result<Salvaged> {
    let lock = File::open(original.join("lock")).ok();
    ensure!(
        lock.as_ref().is_none_or(|lock| disk::lock_with_other_readers(lock).is_ok()),
        "a node is running on it"
    );
    ensure!(
        !std::fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()),
        "{} is not empty",
        out.display()
    );
    ensure!(
        !std::path::absolute(out)?.starts_with(std::path::absolute(original)?),
        "{} is inside it",
        out.display()
    );
    files::create_private_folder(out)?;
    let copy = files::private_scratch_folder(out)?;
    let staging = files::private_scratch_folder(out)?;
    let mut remains = Remains::open(original, copy.path())?;
    let mut store: Box<dyn Storage> = Box::new(Sqlite::open(staging.path())?);
    for table in registry::tables().filter(|table| table.is_salvaged()) {
        copy_rows(&mut remains, table, &mut *store)?;
    }
    let mut ledger = Ledger::open(store);
    let mut salvaged = recount(&mut ledger)?;
    let mut store = copy_bodies(&mut remains, ledger)?;
    store.close();
    drop(store);
    files::rename(&staging.path().join(FILE), &out.join(FILE))?;
    salvaged.gone.splice(..0, remains.gone);
    if !salvaged.gone.is_empty() {
        restored::mark(out)?;
    }
    Ok(salvaged)
}

fn copy_rows(
    remains: &mut Remains,
    table: &dyn AnyTable,
    store: &mut dyn Storage,
) -> anyhow::Result<()> {
    let name = table.name();
    let upgrade = remains.upgrade.take();
    let mut page = Changes::default();
    let mut bytes = 0;
    let mut damaged = 0;
    remains.rows(name, |(key, row)| {
        let row = match &upgrade {
            Some(upgrade) if !upgrade.has_passed(name, &key) => {
                v1::convert(name, &key, &row).map(|new| new.row)
            }
            _ => Ok(row),
        };
        let Some(row) = row.ok().filter(|row| table.check(&key, row).is_ok()) else {
            damaged += 1;
            return Ok(());
        };
        bytes += key.len() + row.len();
        page.rows.entry(name).or_default().insert(key.into(), Change::Put(row.into()));
        if bytes > PAGE_BYTES {
            bytes = 0;
            store.commit(std::mem::take(&mut page))?;
        }
        Ok(())
    })?;
    remains.upgrade = upgrade;
    remains
        .gone
        .extend((damaged > 0).then(|| format!("{damaged} damaged rows of the table `{name}`")));
    Ok(store.commit(page)?)
}

fn recount(ledger: &mut Ledger) -> anyhow::Result<Salvaged> {
    // The row that had the last serial may be gone, or old.
    ledger.skip_serials(1 << 48);
    let mut kept = Vec::new();
    let mut gone = Vec::new();
    for (queue, (was, is)) in queue::recount(ledger)? {
        kept.extend((is > 0).then(|| format!("{is} messages in the queue `{queue}`")));
        gone.extend((was > is).then(|| {
            format!("{} of the {was} messages that the queue `{queue}` last counted", was - is)
        }));
    }
    let outbox = Outbox::recount(ledger)?;
    let mut letters = DeadLetters::recount(ledger)?;
    kept.push(format!("{} messages for other nodes", outbox.kept));
    gone.extend((outbox.gone > 0).then(|| {
        format!("{} messages for other nodes; their senders are told `damaged`", outbox.gone)
    }));
    for stray in outbox.strays {
        let reason = Reason::new(
            Cause::Unconfirmed,
            "it was salvaged without its stream, so it may have arrived",
        );
        let at = stray.born;
        letters.add(ledger, stray, reason, None, Audience { keeper: None, receivers: None }, at);
    }
    kept.push(format!("{} dead letters", letters.count()));
    let archived = crate::engine::archive::Archive::recount(ledger)?;
    kept.extend((archived > 0).then(|| format!("{archived} messages in the archive")));
    OpenCalls::recount(ledger);
    Inbox::recount(ledger)?;
    Backlog::recount(ledger)?;
    ledger.commit()?;
    Ok(Salvaged { kept, gone })
}

/// The holds on bodies that rows have.
#[derive(Default)]
struct Holds {
    bodies: BTreeMap<u64, u64>,
    chunks: BTreeSet<u64>,
    tickets: Survivors,
}

impl Holds {
    /// By the shape of a record's dump, so that a new table needs no word here. Each body is given
    /// with the id of the message that it is in.
    fn add<'a>(
        &mut self,
        record: &'a Value,
        message: Option<&'a str>,
        found: &mut Vec<(u64, Option<&'a str>)>,
    ) {
        match record {
            Value::Object(fields)
                if fields.keys().eq(["bytes", "chunks", "id"])
                    || fields.keys().eq(["id", "bytes", "chunks"]) =>
            {
                let id = record["id"].as_u64().unwrap_or(0);
                *self.bodies.entry(id).or_default() += 1;
                self.chunks.extend(record["chunks"].as_u64());
                found.push((id, message));
            }
            Value::Object(fields)
                if fields.contains_key("position")
                    && let Ok(ticket) = Ticket::deserialize(record) =>
            {
                self.tickets.add(ticket);
            }
            Value::Object(fields) => {
                let message = record["id"].as_str().or(message);
                fields.values().for_each(|field| self.add(field, message, found));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item, message, found)),
            _ => {}
        }
    }
}

/// Copies the bodies that some row holds.
fn copy_bodies(remains: &mut Remains, ledger: Ledger) -> anyhow::Result<Box<dyn Storage>> {
    let mut store = ledger.into_storage();
    let mut holds = Holds::default();
    let mut bodiless = Vec::new();
    // The parts last, once it is known whose they are.
    let others = registry::tables().filter(|table| table.name() != PARTS.name);
    for table in others.chain([&PARTS as &dyn AnyTable]) {
        let mut pages = Pages::of(table.name(), Span::all());
        while let Some(rows) = pages.next(|table, span, limit| store.rows(table, span, limit))? {
            let mut page = Changes::default();
            let mut bytes = 0;
            for (key, row) in rows {
                let (shown, record) = table.to_json(&key, &row)?;
                if table.name() == PARTS.name
                    && shown[0].as_u64().is_none_or(|chunks| !holds.chunks.contains(&chunks))
                {
                    page.rows.entry(PARTS.name).or_default().insert(key.into(), Change::Delete);
                    continue;
                }
                let mut ids = Vec::new();
                holds.add(&record, None, &mut ids);
                for (id, message) in ids {
                    match remains.body(id) {
                        Some(body) if holds.bodies[&id] == 1 => {
                            bytes += body.len();
                            page.bodies.insert(id, Change::Put(body));
                        }
                        Some(_) => {}
                        None => bodiless.push(
                            message
                                .map_or_else(|| format!("one of `{}`", table.name()), Into::into),
                        ),
                    }
                }
                if bytes > PAGE_BYTES {
                    bytes = 0;
                    store.commit(std::mem::take(&mut page))?;
                }
            }
            store.commit(page)?;
        }
    }
    if !bodiless.is_empty() {
        let named = bodiless[..bodiless.len().min(MAX_NAMED)].join(", ");
        remains.gone.push(format!(
            "{} bodies, whose messages will be dead-lettered as `damaged`: {named}",
            bodiless.len()
        ));
    }
    let mut ledger = Ledger::open(store);
    holds
        .bodies
        .iter()
        .filter(|(_, count)| **count > 1)
        .for_each(|(id, count)| ledger.put(&EXTRA_HOLDERS, id, &(count - 1)));
    Copies::recount(&mut ledger, &holds.tickets)?;
    Inbox::end_the_lost(&mut ledger, &holds.tickets)?;
    ledger.commit()?;
    Ok(ledger.into_storage())
}
