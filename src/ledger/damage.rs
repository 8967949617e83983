//! What becomes of a row that cannot be read.

use super::{Change, Durability, Key, Ledger, RowError, StoreError, Table};

/// Each with its table, key and value, for whoever wants to salvage it.
pub const SET_ASIDE: Table<u64, (String, Vec<u8>, Vec<u8>)> = Table::new("damaged_rows");

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its body is damaged on this node's disk")]
pub struct Damaged;

impl Ledger {
    /// Only a failed checksum is damage, and only one message's row is set aside so that the rest
    /// flow. Going on without any other row could repeat, reorder or lose messages.
    pub(super) fn note_unreadable<K, V>(
        &mut self,
        table: &Table<K, V>,
        key: Vec<u8>,
        row: Vec<u8>,
        error: RowError,
    ) {
        match error {
            RowError::Undecodable(cause) => {
                return self.spoil(StoreError::Undecodable { table: table.name, cause });
            }
            RowError::Damaged if !table.is_of_messages => {
                return self.spoil(StoreError::Damaged(table.name));
            }
            RowError::Damaged => {}
        }
        let serial = self.next_serial();
        tracing::error!(
            table = table.name,
            serial,
            "a damaged row was moved to the table damaged_rows"
        );
        self.with(Durability::Deferred, |ledger| {
            ledger.write(table.name, key[..].into(), Change::Delete);
            ledger.insert(&SET_ASIDE, &serial, &(table.name.into(), key.clone(), row));
        });
        self.set_aside.push((table.name, key));
    }

    /// The keys of this table's rows that were set aside, so that its owner can correct its counts.
    pub fn take_set_aside<K: Key, V>(&mut self, table: &Table<K, V>) -> Vec<K> {
        let own = self.set_aside.extract_if(.., |(name, _)| *name == table.name);
        own.filter_map(|(_, key)| K::read(&mut &key[..])).collect()
    }
}
