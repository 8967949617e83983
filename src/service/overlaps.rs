//! Tells which of this node's calls were open at the same moment.
//!
//! A client that gives up on a call and makes another expects them to run in that order. So the calls
//! to an address get a new [`Overlap`] whenever one of their callers leaves without its reply.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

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
    counter: &'a AtomicU32,
    has_ended: AtomicBool,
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
        let overlap = Overlap(counter.load(Ordering::SeqCst));
        Awaiting { overlap, counter, has_ended: AtomicBool::new(false) }
    }
}

impl Awaiting<'_> {
    pub fn end_with_a_reply(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
    }

    pub fn end_without_a_reply(&self) {
        if !self.has_ended.swap(true, Ordering::SeqCst) {
            self.counter.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.end_without_a_reply();
    }
}
