//! The WSDLs of the services behind far queues, kept for outages.

use bytes::Bytes;

use crate::ledger::{AnyTable, Hold, Ledger, Table};
use crate::model::Address;

const DESCRIPTIONS: Table<Address, Hold> = Table::new("descriptions");

pub const TABLES: &[&dyn AnyTable] = &[&DESCRIPTIONS];

pub fn get(ledger: &mut Ledger, service: &Address) -> Option<Bytes> {
    let body = ledger.get(&DESCRIPTIONS, service)?;
    ledger.body(body.body()).ok()
}

pub fn put(ledger: &mut Ledger, service: &Address, description: Bytes) {
    if let Some(old) = ledger.get(&DESCRIPTIONS, service) {
        ledger.release_body(old);
    }
    let body = ledger.keep_body(description);
    ledger.put(&DESCRIPTIONS, service, &body);
}
