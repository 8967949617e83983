//! Every table of a store, with its key and its record. The schema, `store check`, `store dump` and
//! `store migrate` all follow from this list.

use anyhow::bail;

use super::database::Unfit;
use super::progress::PROGRESS;
use crate::engine;
use crate::ledger::{self, AnyTable, Table};
use crate::model::NodeName;

/// It rises with a new table, or with a record that an earlier program must not read or rewrite.
pub const FORMAT: u32 = 2;

pub const OWNER: Table<(), NodeName> = Table::new("owner");

const OWN_TABLES: &[&[&dyn AnyTable]] = &[&[&OWNER, &PROGRESS], ledger::TABLES];

/// What origins send again, and what follows from other rows and must agree with them.
pub const NOT_SALVAGED: [&str; 24] = [
    "custody_tracks",
    "custody_items",
    "bundle_pages",
    "bundle_page_deadlines",
    "inbox_early",
    "inbox_expiries",
    "inbox_releasing",
    "archive_id_ranges",
    "archive_values",
    "archive_totals",
    "inbox_reservations",
    "outbox_expiries",
    "queue_deadlines",
    "queue_index",
    "queue_keys",
    "queue_key_entries",
    "queue_heads",
    "dead_letter_index",
    "dead_letter_count",
    "call_count",
    "routing_backlog_counts",
    "body_holders",
    "unclaimed_spools",
    "upgrade",
];

pub fn tables() -> impl Iterator<Item = &'static dyn AnyTable> {
    let subjects = [OWN_TABLES].into_iter().chain(engine::TABLES.iter().copied());
    subjects.flatten().copied().flatten().copied()
}

/// The tables in which a row that is newer than the rest of its store does a salvage no harm.
pub fn tables_that_may_be_ahead() -> impl Iterator<Item = &'static str> {
    let is_harmless = |it: &&dyn AnyTable| it.is_of_messages() || NOT_SALVAGED.contains(&it.name());
    tables().filter(is_harmless).map(AnyTable::name)
}

pub fn check_format(found: u32) -> anyhow::Result<()> {
    if found > FORMAT {
        bail!(Unfit(format!(
            "the store has format version {found}, which is newer than this Waystation's {FORMAT}; run a newer Waystation"
        )));
    }
    Ok(())
}
