//! Whatever can be large goes a page at a time, so that the writer stays free for traffic.

/// One step of a long job.
pub struct Sweep<T> {
    pub found: T,
    /// Where to go on from, unless that was all.
    pub resume: Option<u64>,
}
