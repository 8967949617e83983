//! The bulk of a checkpoint, written on another thread while commits go on.

use std::sync::mpsc;

use super::database::TableWriter;
use crate::ledger::Changes;

/// Dropping it waits for the thread, so that nothing is written to a store that has been let go of.
pub struct EarlyWrite(mpsc::Receiver<()>);

impl EarlyWrite {
    pub fn start(write: TableWriter, changes: Changes) -> Self {
        let (succeeded, outcome) = mpsc::channel();
        // The checkpoint does whatever fails here, and reports why if it fails too.
        let job = move || drop(write(changes).map(|()| succeeded.send(())));
        #[cfg(test)]
        let job = super::tests::on_the_same_disk(job);
        let _ = std::thread::Builder::new().name("checkpoint".into()).spawn(job);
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
