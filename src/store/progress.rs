//! How far an upgrade has come. It is committed with each page, and is gone once all are done.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{ByTable, Change, Changes, StoreError, Table, Tables, read_row, write_row};

pub const PROGRESS: Table<(), UpgradeProgress> = Table::new("upgrade").not_salvaged();

/// Tables are rewritten in the order of their names, and rows in that of their keys.
#[derive(Default, Serialize, Encode, Decode)]
pub struct UpgradeProgress {
    #[n(0)]
    pub table: String,
    /// The first key that has yet to be rewritten.
    #[cbor(n(1), with = "minicbor::bytes")]
    pub key: Vec<u8>,
}

impl UpgradeProgress {
    pub fn read(tables: &mut (impl Tables + ?Sized)) -> Result<Option<Self>, StoreError> {
        let row = tables.row(PROGRESS.name, &[])?;
        let read = |row: Vec<u8>| read_row(&[], &row).or(Err(StoreError::Damaged(PROGRESS.name)));
        row.map(read).transpose()
    }

    pub fn has_passed(&self, table: &str, key: &[u8]) -> bool {
        (table, key) < (&self.table, &self.key)
    }

    /// The change that records it, or with `None` that the upgrade is over.
    pub fn change(progress: Option<&Self>) -> Changes {
        let change = progress.map_or(Change::Delete, |it| Change::Put(write_row(&[], it).into()));
        Changes {
            rows: ByTable::from_iter([(PROGRESS.name, [(Vec::new().into(), change)].into())]),
            ..Changes::default()
        }
    }
}
