//! What a node holds at one moment, and what is wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Core;
use crate::forward::Health;
use crate::model::{NodeName, Timestamp};
use crate::queue::{QueueStatus, Source};

const TROUBLE_MEMORY: Duration = Duration::from_mins(15);
const MAX_TROUBLES: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub node: NodeName,
    pub now: Timestamp,
    /// It rises whenever the node stores something.
    pub activity: u64,
    pub troubles: Vec<String>,
    pub links: Vec<LinkFigures>,
    pub queues: Vec<QueueStatus>,
    pub dead_letters: u64,
    /// The requests that await a reply.
    pub reply_policies: u64,
    pub reply_queues: u64,
    pub pending_conditions: u64,
    /// By destination: items not yet handed to a neighbour, and their bytes.
    pub custody: Vec<(NodeName, u64, u64)>,
    /// By destination: this node's messages that are not yet released there.
    pub unreleased: BTreeMap<NodeName, u64>,
}

#[derive(Serialize, Deserialize)]
pub struct LinkFigures {
    pub neighbour: NodeName,
    pub offline: bool,
    #[serde(flatten)]
    pub health: Health,
    /// The messages and parts whose next hop it is, and when the oldest of them was accepted.
    pub backlog: u64,
    pub oldest: Option<Timestamp>,
}

impl Core {
    /// Logged once however often it recurs, and shown in the node's status for a while.
    pub(super) fn note_trouble(&mut self, trouble: String) {
        self.troubles.retain(|_, at| self.now.since(*at) < TROUBLE_MEMORY);
        if self.troubles.len() < MAX_TROUBLES
            && self.troubles.insert(trouble.clone(), self.now).is_none()
        {
            tracing::warn!("{trouble}");
        }
    }

    pub fn figures(&mut self) -> Figures {
        let mut backlogs = BTreeMap::<_, (u64, Option<Timestamp>)>::new();
        for (key, messages, born) in self.custody.messages(&mut self.ledger) {
            let (backlog, oldest) =
                backlogs.entry(self.links.map.next_hop(&key.destination, key.stream)).or_default();
            (*backlog, *oldest) = (*backlog + messages, oldest.iter().copied().chain(born).min());
        }
        let link = |(neighbour, health): (&NodeName, &Health)| {
            let (backlog, oldest) = backlogs.get(&Some(neighbour)).copied().unwrap_or_default();
            let offline = self.topology.link(&self.me, neighbour).is_some_and(|link| link.offline);
            LinkFigures {
                neighbour: neighbour.clone(),
                offline,
                health: health.clone(),
                backlog,
                oldest,
            }
        };
        let recent = self.troubles.iter().filter(|(_, at)| self.now.since(**at) < TROUBLE_MEMORY);
        // One series for each passing reply queue would swamp a monitor.
        let is_lasting = |queue: &QueueStatus| {
            self.reply_queues
                .get(&queue.name)
                .is_none_or(|tenancy| tenancy.source != Source::Created)
        };
        Figures {
            node: self.me.clone(),
            now: self.now,
            activity: self.ledger.serial(),
            troubles: self
                .ledger
                .shortage()
                .map(String::from)
                .into_iter()
                .chain(recent.map(|(trouble, _)| trouble.clone()))
                .collect(),
            links: self.links.healths().map(link).collect(),
            queues: self.queues().into_iter().filter(is_lasting).collect(),
            dead_letters: self.dead_letters.count(),
            reply_policies: self.calls.count,
            reply_queues: self.reply_queues.count() as u64,
            pending_conditions: self.evaluations.pending,
            custody: self
                .custody
                .backlog()
                .map(|(to, items, bytes)| (to.clone(), items, bytes))
                .collect(),
            unreleased: self.outbox.backlog(),
        }
    }
}
