//! What SQLite and PostgreSQL each do for a store.

use bytes::Bytes;

use crate::ledger::{Changes, Row, Span, StoreError, Tables, Upkeep};

/// What trying again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub String);

/// Tables that can be read from end to end.
pub trait Listing: Tables {
    fn body_ids(&mut self, after: u64, limit: usize) -> Result<Vec<u64>, StoreError>;

    fn format(&mut self) -> Result<u32, StoreError>;
}

/// Tables, and a log of numbered commits that are not in them yet. Its `tidy`, `snapshot` and `close`
/// are called only when the log is empty.
pub trait Database: Upkeep + Send {
    fn tables(&mut self) -> &mut dyn Listing;

    /// The number of the last commit that was checkpointed, and the records since.
    fn read_log(&mut self) -> Result<(u64, Vec<Bytes>), StoreError>;

    /// Returns only when the record would survive a power cut.
    fn append(&mut self, number: u64, record: &[u8]) -> Result<(), StoreError>;

    /// In one transaction, applies the changes and drops the records up to `through`.
    fn checkpoint(&mut self, changes: &Changes, through: u64) -> Result<(), StoreError>;

    /// The most that it can spare for a generation of the log.
    fn log_bytes(&self) -> u64 {
        u64::MAX
    }

    /// Creates the tables of the registry that the database lacks.
    fn create_tables(&mut self) -> Result<(), StoreError>;

    /// Raises the format to today's. From then on, earlier programs refuse the store.
    fn raise_format(&mut self) -> Result<(), StoreError>;
}

/// Reads a whole table in bounded memory.
pub struct Pages {
    table: &'static str,
    rest: Span,
    rows: usize,
}

impl Pages {
    const BYTES: usize = 2 << 20;
    const MAX_ROWS: usize = 2000;

    pub fn of(table: &'static str, rest: Span) -> Self {
        Self { table, rest, rows: 16 }
    }

    pub fn next(
        &mut self,
        read: impl FnOnce(&'static str, &Span, usize) -> Result<Vec<Row>, StoreError>,
    ) -> Result<Option<Vec<Row>>, StoreError> {
        let page = read(self.table, &self.rest, self.rows)?;
        let Some((last, _)) = page.last() else { return Ok(None) };
        let largest = page.iter().map(|(_, row)| row.len()).fold(1, usize::max);
        self.rest = self.rest.after(last);
        self.rows = (Self::BYTES / largest).clamp(1, Self::MAX_ROWS);
        Ok(Some(page))
    }
}
