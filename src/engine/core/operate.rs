//! What only an operator does: pause, retry, back up, and look at everybody's business.

use std::collections::BTreeSet;

use super::Core;
use crate::model::{NodeName, Refusal, Switch};

impl Core {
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
        self.broker.end_all_back_offs(&mut self.round);
        self.transport.probe_now(&self.round);
    }
}
