//! Deadlines kept in a table, so that any number of them cost no memory and no idle CPU.

use super::{Key, Ledger, Span, Table};
use crate::model::Timestamp;

/// Keeps one commit short however much falls due at once.
const MAX_DUE_AT_ONCE: usize = 1000;

pub type TimerTable<K> = Table<(Timestamp, K), ()>;

pub struct Timers<K> {
    table: TimerTable<K>,
    /// This is no later than the first deadline.
    next: Option<Timestamp>,
}

impl<K: Key> Timers<K> {
    pub fn load(ledger: &mut Ledger, table: TimerTable<K>) -> Self {
        let next = ledger.scan(&table, Span::all(), 1).pop().map(|((at, _), ())| at);
        Self { table, next }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.next
    }

    /// The same time and key must not be set already.
    pub fn add(&mut self, ledger: &mut Ledger, at: Timestamp, key: K) {
        ledger.insert(&self.table, &(at, key), &());
        self.next = Some(self.next.map_or(at, |next| next.min(at)));
    }

    pub fn cancel(&mut self, ledger: &mut Ledger, at: Timestamp, key: K) {
        ledger.delete(&self.table, &(at, key));
    }

    pub fn soonest(&self, ledger: &mut Ledger, limit: usize) -> Vec<K> {
        ledger.scan(&self.table, Span::all(), limit).into_iter().map(|((_, key), ())| key).collect()
    }

    pub fn take_due(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<K> {
        let Some(next) = self.next.filter(|next| *next <= now) else {
            return Vec::new();
        };
        let due = ledger.scan(&self.table, Span::all().from(&next).through(&now), MAX_DUE_AT_ONCE);
        due.iter().for_each(|(key, ())| ledger.delete(&self.table, key));
        let rest = Span::all().from(&due.last().map_or(now, |((at, _), ())| *at));
        self.next = ledger.scan(&self.table, rest, 1).pop().map(|((at, _), ())| at);
        due.into_iter().map(|((_, key), ())| key).collect()
    }
}
