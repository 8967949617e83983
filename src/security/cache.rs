//! Remembers the results of RSA operations, so that no message needs one of its own.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Above the nodes of a large network. Beyond it the cache starts over, which only costs time.
const MAX_ENTRIES: usize = 20_000;

pub struct Cache<K, V> {
    entries: Mutex<HashMap<K, (Instant, V)>>,
    lifetime: Duration,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn lasting(lifetime: Duration) -> Self {
        Self { entries: Mutex::default(), lifetime }
    }

    /// Failures are not remembered.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        let entries = || self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((made, value)) = entries().get(&key)
            && made.elapsed() < self.lifetime
        {
            return Ok(value.clone());
        }
        let value = make()?;
        let mut entries = entries();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, (Instant::now(), value.clone()));
        Ok(value)
    }
}
