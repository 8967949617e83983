//! The bulk of a checkpoint, written on another thread while commits go on.

use std::sync::mpsc;

use super::database::TableWriter;
use super::registry;
use crate::ledger::Changes;

/// The log's syncs wait behind whatever else the disk has been given, so it is given little at a time.
/// The tests' short generations must meet it too.
const PART_BYTES: usize = if cfg!(test) { 64 * 1024 } else { 768 * 1024 };

/// Dropping it waits for the thread, so that nothing is written to a store that has been let go of.
pub struct EarlyWrite(mpsc::Receiver<()>);

impl EarlyWrite {
    pub fn start(write: TableWriter, mut changes: Changes) -> Self {
        let (succeeded, outcome) = mpsc::channel();
        // The checkpoint does whatever fails here, and reports why if it fails too.
        let mut job = move || {
            let written = (1..=1 + changes.body_bytes() / PART_BYTES).rev().try_for_each(|parts| {
                write(&changes.take_writes(registry::tables_that_may_be_ahead(), parts))
            });
            drop(written.map(|()| succeeded.send(())));
        };
        if cfg!(test) {
            // The simulated disk is one thread's own.
            job();
        } else {
            let _ = std::thread::Builder::new().name("checkpoint".into()).spawn(job);
        }
        Self(outcome)
    }

    /// Says whether the tables have it all.
    pub fn wait(self) -> bool {
        self.0.recv().is_ok()
    }
}

impl Drop for EarlyWrite {
    fn drop(&mut self) {
        let _ = self.0.recv();
    }
}
