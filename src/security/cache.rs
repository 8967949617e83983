//! Remembers the results of RSA operations, so that no message needs one of its own.

use std::hash::Hash;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;

/// This is more than a large network has nodes.
const MAX_ENTRIES: usize = 20_000;

pub struct Cache<K, V> {
    entries: Mutex<LruCache<K, (Instant, V)>>,
    lifetime: Duration,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn lasting(lifetime: Duration) -> Self {
        Self { entries: Mutex::new(LruCache::new(MAX_ENTRIES)), lifetime }
    }

    /// Failures are not remembered.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        if let Some((made, value)) = self.entries.lock().get(&key)
            && made.elapsed() < self.lifetime
        {
            return Ok(value.clone());
        }
        let value = make()?;
        self.entries.lock().insert(key, (Instant::now(), value.clone()));
        Ok(value)
    }
}
