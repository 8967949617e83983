//! Tells which of this node's calls were open at the same moment.
//!
//! A client that gives up on a call and makes another expects them to run in that order. So the calls
//! to an address get a new [`Overlap`] whenever one of their callers leaves without its reply.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::model::{Address, Overlap};

/// Addresses that share a counter only make each other's calls keep their order more often.
const COUNTERS: usize = 256;

pub struct Overlaps {
    counters: [AtomicU32; COUNTERS],
    hasher: RandomState,
}

/// A caller counts as gone once this is dropped, unless it has had its reply.
pub struct Awaiting<'a> {
    pub overlap: Overlap,
    counter: Option<&'a AtomicU32>,
}

impl Default for Overlaps {
    /// The callers of an earlier process have all gone, so the counters start at random.
    fn default() -> Self {
        let counters = std::array::from_fn(|_| AtomicU32::new(fastrand::u32(..)));
        Self { counters, hasher: RandomState::new() }
    }
}

impl Overlaps {
    pub fn begin(&self, to: &Address) -> Awaiting<'_> {
        let counter = &self.counters[self.hasher.hash_one(to) as usize % COUNTERS];
        Awaiting { overlap: Overlap(counter.load(Ordering::SeqCst)), counter: Some(counter) }
    }
}

impl Awaiting<'_> {
    pub fn end_with_a_reply(mut self) {
        self.counter = None;
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        if let Some(counter) = self.counter {
            counter.fetch_add(1, Ordering::SeqCst);
        }
    }
}
