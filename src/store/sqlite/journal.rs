//! How SQLite makes a transaction atomic. A store uses a WAL, but one that release 0.2 was killed on
//! may have a rollback journal.

use rusqlite::Connection;

pub fn is_wal(connection: &Connection) -> rusqlite::Result<bool> {
    let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    Ok(mode == "wal")
}

/// Afterwards the WAL is there, and any rollback journal is gone.
pub fn use_wal(connection: &Connection) -> anyhow::Result<()> {
    // It answers before it commits, so a failure shows only after its last row.
    let mut pragma = connection.prepare("PRAGMA journal_mode = wal")?;
    let modes = pragma.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
    anyhow::ensure!(modes == ["wal"], "SQLite stays in the journal mode {}", modes.concat());
    // The first read makes a WAL.
    Ok(connection.query_row("PRAGMA user_version", [], |_| Ok(()))?)
}
