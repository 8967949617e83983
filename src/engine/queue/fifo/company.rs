//! Which messages of a queue may be with its service at the same time.

use super::Queue;
use crate::model::{Header, NodeName, Overlap};
use crate::topology::Workers;

/// A run that a worker has.
#[derive(Default)]
pub struct RunInHand {
    /// How many of its messages are still leased.
    pub leased: usize,
    /// It is set if the run is one call that others may run beside.
    pub call: Option<OverlappingCall>,
}

#[derive(Clone)]
pub struct OverlappingCall {
    origin: NodeName,
    overlap: Overlap,
}

impl OverlappingCall {
    /// An exchange's copy can outlast its caller's wait, since another copy may have answered. And
    /// nobody waits for one that comes out of an archive.
    fn of(header: &Header) -> Option<Self> {
        let overlap =
            header.overlap.filter(|_| header.trail.is_none() && header.repeat.is_none())?;
        Some(Self { origin: header.sender.node.clone(), overlap })
    }

    /// Messages from different origins never had an order.
    fn may_run_beside(&self, other: &Self) -> bool {
        self.origin != other.origin || self.overlap == other.overlap
    }
}

/// Decides, message by message from the front of a queue, what a new run may have.
pub struct NewRun {
    workers: Workers,
    /// The calls that are with the service.
    beside: Vec<OverlappingCall>,
    is_empty: bool,
    pub call: Option<OverlappingCall>,
}

impl NewRun {
    pub fn admits(&mut self, header: &Header) -> bool {
        if self.workers != Workers::ByOverlap {
            return true;
        }
        let is_first = std::mem::take(&mut self.is_empty);
        match OverlappingCall::of(header) {
            Some(call) if is_first && self.beside.iter().all(|it| call.may_run_beside(it)) => {
                self.call = Some(call);
                true
            }
            Some(_) => false,
            None => self.beside.is_empty() && self.call.is_none(),
        }
    }
}

impl Queue {
    /// Gives `None` if no message could start now. A service that is in trouble gets one at a time.
    pub fn new_run(&self, workers: Workers) -> Option<NewRun> {
        let busy = self.busy_workers();
        if busy >= workers.most() {
            return None;
        }
        let mut beside = Vec::new();
        if workers == Workers::ByOverlap && busy > 0 {
            if self.held_workers > 0 || !self.troubles.failing.is_empty() || self.wariness.is_wary()
            {
                return None;
            }
            beside = self.runs.values().map(|run| run.call.clone()).collect::<Option<_>>()?;
        }
        Some(NewRun { workers, beside, is_empty: true, call: None })
    }

    /// Says whether another worker could start beside this run.
    pub fn begin_run(&mut self, id: u64, new: NewRun) -> bool {
        let has_company = new.workers != Workers::ByOverlap || new.call.is_some();
        if let Some(run) = self.runs.get_mut(&id) {
            run.call = new.call;
        }
        has_company && self.busy_workers() < new.workers.most()
    }
}
