//! Brings an older store to today's format. A kill at any point loses nothing.
//!
//! Format 2 lacks only some tables. The rows of format 1 are rewritten, once, in pages. Every row is
//! first converted on trial, so a store that cannot be upgraded stays fit for the
//! program that wrote it. The version is then raised *before* the first row is rewritten, since that
//! program would take rewritten rows for damaged ones.

use anyhow::bail;

use super::database::{Database, Pages, Unfit};
use super::progress::UpgradeProgress;
use super::registry::{self, FORMAT};
use super::v1;
use crate::ledger::{AnyTable, Change, RowError, Span};

const ROWS_PER_LOG_LINE: usize = 100_000;

/// The log must be empty, and `last` the number of its last commit.
pub fn run(database: &mut impl Database, last: u64) -> anyhow::Result<()> {
    let format = database.tables().format()?;
    if format < FORMAT {
        tracing::info!("upgrading the store to format {FORMAT}");
        let start = UpgradeProgress::default();
        if format == 1 {
            pass(database, &start, Pass::Trial)?;
        }
        database.create_tables()?;
        if format == 1 {
            database.checkpoint(&UpgradeProgress::change(Some(&start)), last)?;
        }
        database.raise_format()?;
    }
    if let Some(progress) = UpgradeProgress::read(database.tables())? {
        let rows = pass(database, &progress, Pass::Rewrite { last })?;
        database.checkpoint(&UpgradeProgress::change(None), last)?;
        tracing::info!(rows, "the store has format {FORMAT}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Pass {
    Trial,
    Rewrite { last: u64 },
}

/// Gives how many rows it has been through.
fn pass(database: &mut impl Database, from: &UpgradeProgress, pass: Pass) -> anyhow::Result<usize> {
    let mut tables =
        Vec::from_iter(registry::tables().filter(|table| v1::has_records(table.name())));
    tables.sort_by_key(|table| table.name());
    let mut rows = 0;
    for table in tables.into_iter().filter(|table| *table.name() >= *from.table) {
        let name = table.name();
        let start = if name == from.table { from.key.clone() } else { Vec::new() };
        let mut pages = Pages::of(name, Span { start, ..Span::all() });
        while let Some(page) =
            pages.next(|table, span, limit| database.tables().rows(table, span, limit))?
        {
            let key = page.last().map(|(key, _)| Span::all().after(key).start).unwrap_or_default();
            let mut changes =
                UpgradeProgress::change(Some(&UpgradeProgress { table: name.into(), key }));
            for (key, row) in page {
                for (table, key, row) in convert(table, key, &row)? {
                    changes
                        .rows
                        .entry(table)
                        .or_default()
                        .insert(key.into(), Change::Put(row.into()));
                }
                rows += 1;
                match pass {
                    _ if rows % ROWS_PER_LOG_LINE > 0 => {}
                    Pass::Trial => tracing::info!(table = name, rows, "upgrade: checked"),
                    Pass::Rewrite { .. } => {
                        tracing::info!(table = name, rows, "upgrade: rewritten")
                    }
                }
            }
            if let Pass::Rewrite { last } = pass {
                database.checkpoint(&changes, last)?;
            }
        }
    }
    Ok(rows)
}

/// The row in its new form, and its entry in an index if it has one.
fn convert(table: &dyn AnyTable, key: Vec<u8>, row: &[u8]) -> anyhow::Result<Vec<v1::TableRow>> {
    let converted = v1::convert(table.name(), &key, row);
    match converted.and_then(|new| table.check(&key, &new.row).map(|()| new)) {
        Ok(v1::Converted { row, index }) => {
            Ok([(table.name(), key, row)].into_iter().chain(index).collect())
        }
        // It stays as it is, and is dealt with as before when it is next read.
        Err(RowError::Damaged) => Ok(Vec::new()),
        Err(error) => bail!(Unfit(format!(
            "cannot upgrade the store: a row of `{}` {error}; nothing was removed",
            table.name()
        ))),
    }
}
