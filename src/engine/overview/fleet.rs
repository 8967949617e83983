//! This node's report on itself, and those that it has from others.

use std::collections::BTreeMap;

use super::{Overview, Stats};
use crate::engine::transfer::NODE_REPORTS;
use crate::model::{NodeName, NodeReport, Timestamp};

impl Overview<'_> {
    /// It leaves out what concerns certificates.
    pub fn own_report(&mut self) -> NodeReport {
        let Stats { now, troubles, links, queues, queued, dead_letters, waiting, .. } =
            self.stats();
        let fronts = queues.iter().map(|it| it.oldest).chain(links.iter().map(|it| it.oldest));
        let stuck = queues.iter().filter(|queue| queue.paused || queue.stall.is_some());
        NodeReport {
            version: env!("CARGO_PKG_VERSION").into(),
            topology: self.round.topology().digest.clone(),
            backlog: queued + waiting.iter().map(|it| it.messages).sum::<u64>(),
            oldest_seconds: fronts.flatten().min().map_or(0, |oldest| now.since(oldest).as_secs()),
            stuck_queues: stuck.map(|queue| queue.status.name.clone()).collect(),
            dead_letters,
            disk_free: self.round.room.free(&self.round.ledger),
            disk_capacity: self.round.room.capacity(&self.round.ledger),
            certificate_expiry: None,
            troubles,
        }
    }

    pub fn keep_report(&mut self, node: &NodeName, report: NodeReport) {
        if self.round.topology().nodes.contains_key(node) {
            self.round.ledger.put(&NODE_REPORTS, node, &(self.round.wall, report.within_limits()));
        }
    }

    pub fn reports(&mut self) -> BTreeMap<NodeName, (Timestamp, NodeReport)> {
        self.round.ledger.all(&NODE_REPORTS).into_iter().collect()
    }
}
