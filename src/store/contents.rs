//! All that a store holds, as a node would find it: its tables with its log played over them, in
//! either format. Nothing here writes.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};

use super::database::{Listing, Pages};
use super::progress::UpgradeProgress;
use super::registry::{self, OWNER};
use super::{commit, v1};
use crate::engine::queue::Census;
use crate::ledger::{AnyTable, Changes, Row, RowError, Span, read_row};
use crate::model::NodeName;

/// So many faults are enough to show the extent of the damage.
const MAX_FAULTS: usize = 100;

pub struct Contents {
    tables: Box<dyn Listing>,
    log: Changes,
    commits: usize,
    format: u32,
    /// The rows that it has not passed are in format 1.
    upgrade: Option<UpgradeProgress>,
    /// What is wrong with the database itself.
    faults: Vec<String>,
    census: Option<Census>,
}

enum Item<'a> {
    /// A row comes both as it is stored and in today's format.
    Row {
        table: &'static dyn AnyTable,
        stored: &'a Row,
        row: Result<Vec<u8>, RowError>,
    },
    Body(u64, Option<Bytes>),
}

impl Contents {
    pub(super) fn new(
        mut tables: Box<dyn Listing>,
        records: Vec<Bytes>,
        faults: Vec<String>,
    ) -> anyhow::Result<Self> {
        let format = tables.format()?;
        let commits = records.len();
        let mut log = Changes::default();
        registry::check_format(format)?;
        for record in records {
            log.absorb(commit::read(record)?, &mut Changes::default());
        }
        let upgrade = match format {
            ..=1 => Some(UpgradeProgress::default()),
            _ => UpgradeProgress::read(&mut *tables)?,
        };
        Ok(Self { tables, log, commits, format, upgrade, faults, census: None })
    }

    /// Has `check` also report queues whose counts are wrong. A node corrects those, so they must
    /// not stop a restore.
    pub fn with_queue_counts(self) -> Self {
        Self { census: Some(Census::default()), ..self }
    }

    /// The node whose store this is. `None` if no node has started on it.
    pub fn owner(&mut self) -> anyhow::Result<Option<NodeName>> {
        let mut rows = self.log.scan(OWNER.name, &Span::all(), 1, |span, limit| {
            self.tables.rows(OWNER.name, span, limit)
        })?;
        Ok(rows.pop().and_then(|(_, row)| read_owner(row, self.upgrade.as_ref())))
    }

    /// Gives how many rows there are, and what is wrong.
    pub fn check(mut self) -> anyhow::Result<(u64, Vec<String>)> {
        let mut count = 0;
        let mut faults = std::mem::take(&mut self.faults);
        let mut census = self.census.take();
        self.each(|item| {
            count += 1;
            let fault = match item {
                Item::Row { table, stored: (key, _), row } => {
                    if let (Some(census), Ok(row)) = (&mut census, &row) {
                        census.note(table.name(), key, row);
                    }
                    let error = row.and_then(|row| table.check(key, &row)).err();
                    error.map(|error| format!("the row {} of `{}` {error}", hex(key), table.name()))
                }
                Item::Body(id, body) => body
                    .is_none()
                    .then(|| format!("the row {id} of `bodies` {}", RowError::Damaged)),
            };
            faults.extend(fault.filter(|_| faults.len() < MAX_FAULTS));
            Ok(())
        })?;
        // A damaged row would make a count look wrong.
        if let Some(census) = census.filter(|_| faults.is_empty()) {
            faults.extend(census.differences().into_iter().take(MAX_FAULTS));
        }
        Ok((count, faults))
    }

    /// Writes JSON lines. What cannot be read is written as it is stored, and counted.
    pub fn dump(mut self, mut out: impl Write) -> anyhow::Result<usize> {
        let mut faults = self.faults.len();
        let head = json!({ "dump": 1, "format": self.format, "log_commits": self.commits, "faults": self.faults });
        writeln!(out, "{head}")?;
        self.each(|item| {
            let line = item.to_json();
            faults += usize::from(line.get("fault").is_some());
            Ok(writeln!(out, "{line}")?)
        })?;
        out.flush()?;
        Ok(faults)
    }

    fn each(&mut self, mut visit: impl FnMut(Item) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let format = self.format;
        for table in
            registry::tables().filter(|it| it.first_format() <= format || v1::has_table(it.name()))
        {
            let mut pages = Pages::of(table.name(), Span::all());
            while let Some(page) = pages.next(|table, span, limit| {
                self.log
                    .scan(table, span, limit, |span, limit| self.tables.rows(table, span, limit))
            })? {
                for stored @ (key, row) in &page {
                    let row = match &self.upgrade {
                        Some(upgrade) if !upgrade.has_passed(table.name(), key) => {
                            v1::convert(table.name(), key, row).map(|new| new.row)
                        }
                        _ => Ok(row.clone()),
                    };
                    visit(Item::Row { table, stored, row })?;
                }
            }
        }
        let mut after = 0;
        while let ids @ [.., last] = &self.tables.body_ids(after, 1000)?[..] {
            for &id in ids.iter().filter(|id| !self.log.bodies.contains_key(id)) {
                visit(Item::Body(id, self.tables.body(id)?))?;
            }
            after = *last;
        }
        let mut logged =
            self.log.bodies.iter().filter_map(|(id, change)| Some((*id, change.value()?)));
        logged.try_for_each(|(id, body)| visit(Item::Body(id, Some(body.clone()))))
    }
}

impl Item<'_> {
    fn to_json(&self) -> Value {
        match self {
            Self::Row { table, stored: (key, stored), row } => {
                match row.clone().and_then(|row| table.to_json(key, &row)) {
                    Ok((key, record)) => {
                        json!({ "table": table.name(), "key": key, "record": record })
                    }
                    Err(error) => {
                        json!({ "table": table.name(), "key": hex(key), "fault": error.to_string(), "base64": STANDARD.encode(stored) })
                    }
                }
            }
            Self::Body(id, Some(body)) => match str::from_utf8(body) {
                Ok(text) => json!({ "table": "bodies", "key": id, "text": text }),
                Err(_) => json!({ "table": "bodies", "key": id, "base64": STANDARD.encode(body) }),
            },
            Self::Body(id, None) => {
                json!({ "table": "bodies", "key": id, "fault": RowError::Damaged.to_string() })
            }
        }
    }
}

/// Reads the row of the table `owner`, in either format. `None` if it is damaged.
pub(super) fn read_owner(row: Vec<u8>, upgrade: Option<&UpgradeProgress>) -> Option<NodeName> {
    let row = match upgrade {
        Some(upgrade) if !upgrade.has_passed(OWNER.name, &[]) => {
            v1::convert(OWNER.name, &[], &row).ok()?.row
        }
        _ => row,
    };
    read_row(&[], &row).ok()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}
