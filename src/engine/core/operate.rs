//! What only an operator does: pause, retry, back up, and look at everybody's business.

use std::collections::BTreeSet;

use super::Core;
use crate::engine::call::OpenCall;
use crate::engine::record::Incident;
use crate::envelope::outcome::Assessment;
use crate::ledger::Snapshot;
use crate::model::{Name, NodeName, Refusal, Switch};

/// How many conditions and reply policies an operator is shown.
const SHOWN: usize = 100;

impl Core {
    pub fn switch_queue(&mut self, queue: &Name, switch: Switch) -> Result<(), Refusal> {
        self.broker.switch_queue(&mut self.round, queue, switch)
    }

    pub fn paused_links(&mut self) -> BTreeSet<NodeName> {
        self.transport.paused_links(&mut self.round)
    }

    pub fn switch_link(
        &mut self,
        neighbour: &NodeName,
        switch: Switch,
    ) -> Result<BTreeSet<NodeName>, Refusal> {
        self.transport.switch_link(&mut self.round, neighbour, switch)
    }

    /// Ends every back-off.
    pub fn retry_now(&mut self) {
        self.broker.end_all_back_offs();
        self.transport.probe_now(&self.round);
    }

    pub fn snapshot(&mut self) -> Result<Snapshot, Refusal> {
        self.round.ledger.upkeep().snapshot().map_err(|error| Refusal::Conflict(error.to_string()))
    }

    pub fn assessments(&mut self) -> Vec<Assessment> {
        self.conditions.assessments(&mut self.round, SHOWN)
    }

    pub fn open_calls(&mut self) -> Vec<OpenCall> {
        self.calls.soonest(&mut self.round, SHOWN)
    }

    pub fn take_incidents(&mut self) -> Option<Vec<Incident>> {
        self.monitor.take_incidents()
    }
}
