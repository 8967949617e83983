//! A table whose rows each last until a deadline.

use super::{Durability, Key, Ledger, Record, Span, Table, TimerTable, Timers};
use crate::model::Timestamp;

pub struct ExpiringTable<K, V> {
    pub rows: Table<K, (Timestamp, V)>,
    pub deadlines: TimerTable<K>,
}

impl<K, V> ExpiringTable<K, V> {
    pub const fn new(rows: &'static str, deadlines: &'static str) -> Self {
        Self { rows: Table::new(rows), deadlines: Table::new(deadlines) }
    }

    pub const fn since_format(self, format: u32) -> Self {
        Self {
            rows: self.rows.since_format(format),
            deadlines: self.deadlines.since_format(format),
        }
    }

    pub const fn not_salvaged(self) -> Self {
        Self { rows: self.rows.not_salvaged(), deadlines: self.deadlines.not_salvaged() }
    }
}

pub struct Expiring<K, V> {
    rows: Table<K, (Timestamp, V)>,
    timers: Timers<K>,
}

impl<K: Key + Clone, V: Record> Expiring<K, V> {
    pub fn load(ledger: &mut Ledger, table: ExpiringTable<K, V>) -> Self {
        Self { rows: table.rows, timers: Timers::load(ledger, table.deadlines) }
    }

    pub fn get(&self, ledger: &mut Ledger, key: &K) -> Option<V> {
        ledger.get(&self.rows, key).map(|(_, value)| value)
    }

    /// Returns the value that it replaces.
    pub fn put(&mut self, ledger: &mut Ledger, key: K, value: V, until: Timestamp) -> Option<V> {
        let old = self.take(ledger, &key);
        ledger.insert(&self.rows, &key, &(until, value));
        self.timers.add(ledger, until, key);
        old
    }

    /// Gives a row another value, and leaves its deadline as it is.
    pub fn replace(&mut self, ledger: &mut Ledger, key: &K, value: V) {
        if let Some((until, _)) = ledger.get(&self.rows, key) {
            ledger.put(&self.rows, key, &(until, value));
        }
    }

    pub fn take(&mut self, ledger: &mut Ledger, key: &K) -> Option<V> {
        let (until, value) = ledger.take(&self.rows, key)?;
        self.timers.cancel(ledger, until, key.clone());
        Some(value)
    }

    pub fn first_in(&self, ledger: &mut Ledger, span: Span) -> Option<V> {
        self.scan(ledger, span, 1).pop().map(|(_, value)| value)
    }

    pub fn scan(&self, ledger: &mut Ledger, span: Span, limit: usize) -> Vec<(K, V)> {
        let rows = ledger.scan(&self.rows, span, limit).into_iter();
        rows.map(|(key, (_, value))| (key, value)).collect()
    }

    pub fn soonest(&self, ledger: &mut Ledger, limit: usize) -> Vec<(K, V)> {
        let keys = self.timers.soonest(ledger, limit).into_iter();
        keys.filter_map(|key| self.get(ledger, &key).map(|value| (key, value))).collect()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    pub fn take_due(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<(K, V)> {
        ledger.with(Durability::Deferred, |ledger| {
            let due = self.timers.take_due(ledger, now).into_iter();
            due.filter_map(|key| ledger.take(&self.rows, &key).map(|(_, value)| (key, value)))
                .collect()
        })
    }
}
