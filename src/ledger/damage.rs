//! Checksums on rows, and what becomes of a row that fails its own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Change, Durability, Key, Ledger, StoreError, Table, encode};

/// Each with its table, key and value, for whoever wants to salvage it.
const SET_ASIDE: Table<u64, (String, Vec<u8>, Vec<u8>)> = Table::new("damaged_rows");

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its body is damaged on this node's disk")]
pub struct Damaged;

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_be_bytes()
}

pub(super) fn write_row(key: &[u8], value: &impl Serialize) -> Vec<u8> {
    let mut row = encode(value);
    row.extend(checksum(key, &row));
    row
}

/// The row's value, if its checksum holds.
pub fn intact<'a>(key: &[u8], row: &'a [u8]) -> Option<&'a [u8]> {
    row.split_last_chunk()
        .filter(|(value, sum)| checksum(key, value) == **sum)
        .map(|(value, _)| value)
}

pub(super) fn read_row<V: DeserializeOwned>(key: &[u8], row: &[u8]) -> Option<V> {
    postcard::from_bytes(intact(key, row)?).ok()
}

impl Ledger {
    /// One message's row is set aside, and the rest flow. Any other stops the node from committing,
    /// since going on without it could repeat or reorder messages.
    pub(super) fn note_damage<K, V>(&mut self, table: &Table<K, V>, key: Vec<u8>, row: Vec<u8>) {
        if !table.is_of_messages {
            self.spoiled = Some(StoreError::Damaged(table.name));
            return;
        }
        let serial = self.next_serial();
        tracing::error!(
            table = table.name,
            serial,
            "a damaged row was moved to the table damaged_rows"
        );
        self.with(Durability::Deferred, |ledger| {
            ledger.write(table.name, key.clone(), Change::Delete);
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
