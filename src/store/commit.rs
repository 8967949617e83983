//! One commit as the log holds it: each table's name and changes, an empty name, and the bodies.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};

use super::registry;
use crate::ledger::{Change, Changes, StoreError};

/// A deletion has this in place of a value's length.
const DELETED: u32 = u32::MAX;

/// Afterwards the rows and bodies are slices of the record. So they keep no request's buffer alive, and
/// a generation is a few large blocks, where many small ones would fragment the heap.
pub fn write(changes: &mut Changes) -> Bytes {
    let mut record = Vec::with_capacity(length(changes));
    let mut ends = Vec::with_capacity(changes.len());
    for (table, rows) in changes.rows.iter().filter(|(_, rows)| !rows.is_empty()) {
        put(&mut record, Some(table));
        record.put_u32(rows.len() as u32);
        for (key, change) in rows {
            put(&mut record, Some(&key[..]));
            put(&mut record, change.value());
            ends.push(record.len());
        }
    }
    put(&mut record, Some(""));
    for (id, change) in &changes.bodies {
        record.put_u64(*id);
        put(&mut record, change.value());
        ends.push(record.len());
    }
    let record = Bytes::from(record);
    let rows = changes.rows.values_mut().flat_map(BTreeMap::values_mut);
    for (change, end) in rows.chain(changes.bodies.values_mut()).zip(ends) {
        if let Change::Insert(value) | Change::Put(value) = change {
            *value = record.slice(end - value.len()..end);
        }
    }
    record
}

/// The record will be at most so many bytes long.
fn length(changes: &Changes) -> usize {
    let rows = changes.rows.values().flatten();
    let rows = rows.map(|(key, change)| key.len() + change.value().map_or(0, Bytes::len));
    let names = changes.rows.keys().map(|table| table.len() + 8);
    rows.chain(names).sum::<usize>() + changes.body_bytes() + 12 * changes.len() + 4
}

fn put(record: &mut Vec<u8>, value: Option<impl AsRef<[u8]>>) {
    let value = value.as_ref().map(AsRef::as_ref);
    record.put_u32(value.map_or(DELETED, |value| value.len() as u32));
    record.extend_from_slice(value.unwrap_or_default());
}

/// It gives no `Insert`, since the tables may have an older row under the same key.
pub fn read(record: Bytes) -> Result<Changes, StoreError> {
    parse(record).ok_or(StoreError::Damaged("log"))
}

fn parse(mut record: Bytes) -> Option<Changes> {
    let mut changes = Changes::default();
    while let Some(name) = take(&mut record)?.filter(|name| !name.is_empty()) {
        let table = registry::tables().map(|table| table.name()).find(|table| *table == name)?;
        let rows = changes.rows.entry(table).or_default();
        for _ in 0..record.try_get_u32().ok()? {
            let key = take(&mut record)??;
            let value = take(&mut record)?;
            rows.insert(key[..].into(), value.map_or(Change::Delete, Change::Put));
        }
    }
    while let Ok(id) = record.try_get_u64() {
        changes.bodies.insert(id, take(&mut record)?.map_or(Change::Delete, Change::Put));
    }
    Some(changes)
}

fn take(record: &mut Bytes) -> Option<Option<Bytes>> {
    match record.try_get_u32().ok()? {
        DELETED => Some(None),
        length => (length as usize <= record.len()).then(|| Some(record.split_to(length as usize))),
    }
}
