//! The tables that every database has, by format version.
//!
//! Keys sort as bytes. Values are records in the postcard format, defined beside the code that
//! names the table, and end in the CRC-32 of key and record.

use anyhow::ensure;

/// The tables that each version adds. A released entry is never edited.
pub const VERSIONS: &[&[&str]] = &[&[
    "owner",
    "serial",
    "body_holders",
    "custody_tracks",
    "custody_items",
    "outbox_streams",
    "outbox_messages",
    "outbox_expiries",
    "inbox_streams",
    "inbox_early",
    "inbox_expiries",
    "queues",
    "queue_entries",
    "queue_deadlines",
    "dead_letters",
    "dead_letter_count",
    "repeats",
    "repeat_deadlines",
    "calls",
    "call_deadlines",
    "fates",
    "fate_deadlines",
    "descriptions",
    "call_count",
    "reply_queues",
    "reply_queue_deadlines",
    "reply_queue_requests",
    "exchanges",
    "bindings",
    "visits",
    "visit_deadlines",
    "conditions",
    "condition_counts",
    "evaluations",
    "evaluation_deadlines",
    "delivery_log",
    "readers",
    "reader_deadlines",
    "latest_births",
    "latest_birth_deadlines",
    "parts",
    "unclaimed_spools",
    "damaged_rows",
    "bundle_receipts",
    "bundle_pages",
    "bundle_page_deadlines",
    "outbox_lost",
    "paused_links",
    "paused_queues",
]];

pub fn tables() -> impl Iterator<Item = &'static str> {
    VERSIONS.iter().copied().flatten().copied()
}

/// The SQL for each version. `own` makes what a kind of database needs besides these tables.
pub fn migrations(own: &str, create: impl Fn(&'static str) -> String) -> Vec<String> {
    let mut steps = Vec::<String>::from_iter(
        VERSIONS.iter().map(|tables| tables.iter().copied().map(&create).collect()),
    );
    steps[0] += own;
    steps
}

pub fn check_version(found: u32) -> anyhow::Result<()> {
    ensure!(
        found as usize <= VERSIONS.len(),
        "the store has format version {found}, which is newer than this Waystation's {}; run a newer Waystation",
        VERSIONS.len()
    );
    Ok(())
}
