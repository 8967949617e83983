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
    pub fn of(connection: &Connection) -> rusqlite::Result<Self> {
        let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        Ok(if mode == "wal" { Self::Wal } else { Self::Rollback })
    }

    /// Afterwards its file is there, and the other's is gone.
    pub fn switch_to(self, connection: &Connection) -> rusqlite::Result<()> {
        let wanted = match self {
            Self::Wal => "wal",
            Self::Rollback => "persist",
        };
        // It answers before it commits, so a failure shows only after its last row.
        let mut pragma = connection.prepare(&format!("PRAGMA journal_mode = {wanted}"))?;
        let modes = pragma.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
        if modes != [wanted] {
            let cause = format!("SQLite stays in the journal mode {}", modes.concat());
            return Err(rusqlite::Error::SqliteFailure(
                ffi::Error::new(ffi::SQLITE_ERROR),
                Some(cause),
            ));
        }
        // The first read makes a WAL.
        connection.query_row("PRAGMA user_version", [], |_| Ok(()))
    }
}
