//! How SQLite makes a transaction atomic.

use rusqlite::{Connection, ffi};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Journal {
    /// Every page is written twice, but the file can stay as it is while a backup copies it.
    Wal,
    /// A page that held nothing is written once. It is for a store that grows, until it is next quiet.
    Rollback,
}

impl Journal {
    /// Afterwards its file is there, and the other's is gone.
    pub fn switch_to(self, connection: &Connection) -> rusqlite::Result<()> {
        let wanted = match self {
            Self::Wal => "wal",
            Self::Rollback => "persist",
        };
        let mode: String =
            connection.pragma_update_and_check(None, "journal_mode", wanted, |row| row.get(0))?;
        if mode != wanted {
            let cause = format!("SQLite stays in the journal mode {mode}");
            return Err(rusqlite::Error::SqliteFailure(
                ffi::Error::new(ffi::SQLITE_ERROR),
                Some(cause),
            ));
        }
        // The first read makes a WAL.
        connection.query_row("PRAGMA user_version", [], |_| Ok(()))
    }
}
