//! A table's name and types, and the bytes of its rows: a CBOR record with numbered fields, then the
//! CRC-32 of key and record.

use std::marker::PhantomData;

use minicbor::{Decode, Encode};
use serde::Serialize;
use serde_json::Value;

use super::key::Key;

/// A record with no fields is stored as no bytes.
const NO_FIELDS: &[u8] = &[0x80];

/// What a row can hold. `Serialize` is for `store dump`.
pub trait Record: Encode<()> + for<'b> Decode<'b, ()> + Serialize {}

impl<T: Encode<()> + for<'b> Decode<'b, ()> + Serialize> Record for T {}

pub struct Table<K, V> {
    pub name: &'static str,
    pub(super) is_of_messages: bool,
    is_salvaged: bool,
    first_format: u32,
    row: PhantomData<fn(K, V)>,
}

impl<K, V> Table<K, V> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, is_of_messages: false, is_salvaged: true, first_format: 2, row: PhantomData }
    }

    /// A table whose rows each concern a single message, so that a damaged one can be set aside.
    pub const fn of_messages(name: &'static str) -> Self {
        Self { is_of_messages: true, ..Self::new(name) }
    }

    /// A salvage leaves the table out: origins send its rows again, or they follow from other rows
    /// and must agree with them.
    pub const fn not_salvaged(self) -> Self {
        Self { is_salvaged: false, ..self }
    }

    /// A store of an earlier format does not have the table. Format 1 has a list of its own.
    pub const fn since_format(self, first_format: u32) -> Self {
        Self { first_format, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowError {
    #[error("fails its checksum")]
    Damaged,
    /// The disk is not at fault: a program wrote it so.
    #[error("is intact, but this Waystation cannot read it: {0}")]
    Undecodable(String),
}

/// A table, whatever its types.
pub trait AnyTable: Sync {
    fn name(&self) -> &'static str;

    fn is_salvaged(&self) -> bool;

    fn is_of_messages(&self) -> bool;

    fn first_format(&self) -> u32;

    /// Whether its rows may reach the database before the rest of their checkpoint. That is so if a
    /// row that is newer than the rest of its store does a salvage no harm.
    fn may_be_written_early(&self) -> bool;

    fn check(&self, key: &[u8], row: &[u8]) -> Result<(), RowError>;

    /// The key and the record.
    fn to_json(&self, key: &[u8], row: &[u8]) -> Result<(Value, Value), RowError>;
}

impl<K: Key, V: Record> AnyTable for Table<K, V> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn first_format(&self) -> u32 {
        self.first_format
    }

    fn is_salvaged(&self) -> bool {
        self.is_salvaged
    }

    fn is_of_messages(&self) -> bool {
        self.is_of_messages
    }

    fn may_be_written_early(&self) -> bool {
        self.is_of_messages || !self.is_salvaged
    }

    fn check(&self, key: &[u8], row: &[u8]) -> Result<(), RowError> {
        read_entry::<K, V>(key, row).map(drop)
    }

    fn to_json(&self, key: &[u8], row: &[u8]) -> Result<(Value, Value), RowError> {
        let (key, record) = read_entry::<K, V>(key, row)?;
        Ok((key.to_json(), serde_json::to_value(record).map_err(undecodable)?))
    }
}

fn undecodable(cause: impl ToString) -> RowError {
    RowError::Undecodable(cause.to_string())
}

fn checksum(key: &[u8], record: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(record);
    hasher.finalize().to_be_bytes()
}

pub fn write_row(key: &[u8], record: &impl Encode<()>) -> Vec<u8> {
    let mut row = Vec::new();
    overwrite_row(&mut row, key, record);
    row
}

pub(super) fn overwrite_row(row: &mut Vec<u8>, key: &[u8], record: &impl Encode<()>) {
    row.clear();
    minicbor::encode(record, &mut *row).expect("records are plain data");
    if row == NO_FIELDS {
        row.clear();
    }
    row.extend(checksum(key, row));
}

/// The row's record, if its checksum holds.
pub fn intact<'a>(key: &[u8], row: &'a [u8]) -> Result<&'a [u8], RowError> {
    let split = row.split_last_chunk().filter(|(record, sum)| checksum(key, record) == **sum);
    split.map(|(record, _)| record).ok_or(RowError::Damaged)
}

pub fn read_row<V: Record>(key: &[u8], row: &[u8]) -> Result<V, RowError> {
    let record = intact(key, row)?;
    minicbor::decode(if record.is_empty() { NO_FIELDS } else { record }).map_err(undecodable)
}

pub(super) fn read_entry<K: Key, V: Record>(key: &[u8], row: &[u8]) -> Result<(K, V), RowError> {
    let record = read_row(key, row)?;
    Ok((K::read(&mut &key[..]).ok_or_else(|| undecodable("its key has another shape"))?, record))
}
