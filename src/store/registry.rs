//! Every table of a store, with its key and its record. The schema, `store check`, `store dump` and
//! `store migrate` all follow from this list.

use anyhow::bail;

use super::database::Unfit;
use super::progress::PROGRESS;
use crate::engine;
use crate::ledger::{self, AnyTable, Table};
use crate::model::NodeName;

/// It rises with a new table, or with a record that an earlier program must not read or rewrite.
pub const FORMAT: u32 = 3;

pub const OWNER: Table<(), NodeName> = Table::new("owner");

const OWN_TABLES: &[&[&dyn AnyTable]] = &[&[&OWNER, &PROGRESS], ledger::TABLES];

pub fn tables() -> impl Iterator<Item = &'static dyn AnyTable> {
    let subjects = [OWN_TABLES].into_iter().chain(engine::TABLES.iter().copied());
    subjects.flatten().copied().flatten().copied()
}

pub fn tables_written_early() -> impl Iterator<Item = &'static str> {
    tables().filter(|table| table.may_be_written_early()).map(AnyTable::name)
}

pub fn check_format(found: u32) -> anyhow::Result<()> {
    if found > FORMAT {
        bail!(Unfit(format!(
            "the store has format version {found}, which is newer than this Waystation's {FORMAT}; run a newer Waystation"
        )));
    }
    Ok(())
}
