//! What a node holds at one moment, and what is wrong.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Overview;
use crate::engine::forward::Health;
use crate::engine::queue::Stall;
use crate::engine::room::Claim;
use crate::engine::sequence::{SequenceSide, SequenceStats};
use crate::engine::transfer::Setback;
use crate::model::{
    Capabilities, Name, NodeName, QueueStatus, ReplyQueueSource, Status, Timestamp,
};

/// Beyond this many, only the stuck and the deepest are shown, which also bounds the metrics' labels.
const MAX_QUEUES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Stats {
    pub node: NodeName,
    pub now: Timestamp,
    /// It rises whenever the node stores something.
    pub activity: u64,
    pub troubles: Vec<String>,
    pub links: Vec<LinkStats>,
    pub queues: Vec<QueueStats>,
    /// The messages in all queues, and how many queues there are beyond those that are shown.
    pub queued: u64,
    pub unlisted_queues: usize,
    pub accepted: u64,
    pub processed: u64,
    pub unmatched_dropped: u64,
    pub unmatched_evicted: u64,
    pub dead_letters: u64,
    /// This node's copies of messages that have reached their destinations, and have not ended there.
    pub spare_copies: u64,
    /// Messages that wait for an exchange to make their copies.
    pub routing_backlog: u64,
    /// The requests that await a reply.
    pub reply_policies: u64,
    pub reply_queues: u64,
    pub pending_conditions: u64,
    /// Each destination's items that no neighbour has been handed yet, and their bytes.
    pub custody: Vec<(NodeName, u64, u64)>,
    /// By destination: this node's messages that are not yet released there.
    pub unreleased: BTreeMap<NodeName, u64>,
    /// The words that each node last announced.
    pub capabilities: BTreeMap<NodeName, Capabilities>,
    pub archive: Option<ArchiveStats>,
    pub sequences: Vec<SequenceStats>,
    pub waiting: Vec<Waiting>,
}

/// The messages for one other node: this node's own that are not yet confirmed, and those that it relays.
#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub destination: NodeName,
    pub messages: u64,
    /// Why they cannot get there now.
    pub obstacle: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ArchiveStats {
    pub messages: u64,
    pub bytes: u64,
    /// The names that it can be searched by.
    pub index: Vec<crate::model::Name>,
}

#[derive(Serialize, Deserialize)]
pub struct LinkStats {
    pub neighbour: NodeName,
    pub offline: bool,
    pub paused: bool,
    /// While it is down and outside its hours: when they begin.
    pub shut_until: Option<Timestamp>,
    #[serde(flatten)]
    pub health: Health,
    /// The messages and parts whose next hop it is, and when the oldest of them was accepted.
    pub backlog: u64,
    pub oldest: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct QueueStats {
    #[serde(flatten)]
    pub status: QueueStatus,
    pub paused: bool,
    /// While it is outside its hours: when they begin.
    pub shut_until: Option<Timestamp>,
    /// When the message at its front was accepted.
    pub oldest: Option<Timestamp>,
    pub stall: Option<Stall>,
    /// How many messages at its front a restore has put in doubt, until an operator lets them go.
    pub in_doubt: u64,
}

impl Overview<'_> {
    fn lasting_queues(&self) -> Vec<QueueStatus> {
        let mut queues = self.broker.visible_queues();
        // One series for each passing queue would swamp a monitor.
        queues.retain(|queue| {
            !queue.name.is_temporary()
                && self
                    .calls
                    .reply_queues()
                    .get(&queue.name)
                    .is_none_or(|tenancy| tenancy.source != ReplyQueueSource::Created)
        });
        queues
    }

    fn queue_stats(&mut self, mut queues: Vec<QueueStatus>) -> Vec<QueueStats> {
        let all = self.broker.queues();
        queues.sort_by_cached_key(|QueueStatus { name, depth, .. }| {
            let is_stuck = all.is_paused(name) || all.stall(name).is_some();
            std::cmp::Reverse((is_stuck, *depth))
        });
        queues.truncate(MAX_QUEUES);
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        let stats = |status: QueueStatus| QueueStats {
            paused: self.broker.queues().is_paused(&status.name),
            in_doubt: self.broker.held_in_doubt(self.round, &status.name),
            shut_until: (self.round.topology().queue(&self.round.here(&status.name)))
                .and_then(|settings| settings.shut_until(self.round.wall)),
            oldest: self
                .broker
                .queues()
                .front(&mut self.round.ledger, &status.name, usize::from(status.depth > 0))
                .pop()
                .map(|entry| self.round.wall_time(entry.stored.born)),
            stall: self.broker.queues().stall(&status.name).map(|stall| Stall {
                since: self.round.wall_time(stall.since),
                next_attempt: self.round.wall_time(stall.next_attempt),
                ..stall
            }),
            status,
        };
        queues.into_iter().map(stats).collect()
    }

    fn sequence_stats(&self) -> Vec<SequenceStats> {
        let of = |side| {
            move |(name, (open, waiting)): (&Name, _)| SequenceStats {
                side,
                name: name.clone(),
                open,
                waiting,
            }
        };
        self.inbound
            .by_endpoint()
            .into_iter()
            .map(of(SequenceSide::Endpoint))
            .chain(self.outbound.by_queue().map(of(SequenceSide::Queue)))
            .collect()
    }

    fn waiting(&mut self) -> Vec<Waiting> {
        let mut relayed = BTreeMap::<_, u64>::new();
        for (key, messages, _) in self.transport.backlogs(&mut self.round.ledger) {
            *relayed.entry(key.destination.clone()).or_default() += messages;
        }
        // Its own are among both until a neighbour has them.
        for (destination, own) in self.transport.outbox().backlog() {
            relayed.entry(destination).and_modify(|it| *it = own.max(*it)).or_insert(own);
        }
        relayed.retain(|destination, messages| *messages > 0 && *destination != self.round.me);
        if relayed.is_empty() {
            return Vec::new();
        }
        let network = self.network();
        let explain = |(destination, messages)| {
            let obstacle = match network.nodes.get(&destination) {
                Some(reach) => reach.obstacle.as_ref().map(ToString::to_string),
                None => Some("it is not in this node's topology".into()),
            };
            Waiting { destination, messages, obstacle }
        };
        relayed.into_iter().map(explain).collect()
    }

    /// Tells of the queues and the messages that are held since a restore.
    fn doubts(&self) -> Vec<String> {
        let unanswered =
            Vec::from_iter(self.transport.inbox().unanswered().iter().map(|it| format!("`{it}`")));
        let origins = match unanswered.is_empty() {
            true => String::new(),
            false => format!(
                " (no word has come yet from {}, which may know that some have ended)",
                unanswered.join(", ")
            ),
        };
        let tell = |queue: &Name| {
            let count =
                Some(self.broker.held_in_doubt(self.round, queue)).filter(|count| *count > 0)?;
            Some(format!(
                "the queue {queue} is held, since this node was restored and {count} of its messages are in doubt{origins}; \
                 cancel those that its service has run, and let the rest go with `waystation resume queue {queue}`"
            ))
        };
        let waiting = self.transport.inbox().uninformed().into_iter().map(|origin| {
            format!(
                "messages from `{origin}` wait until it has heard that this node was restored or rebuilt, since \
                 they may be old copies; `waystation acknowledge` lets them in at once"
            )
        });
        self.broker.queues().doubted().filter_map(tell).chain(waiting).collect()
    }

    fn stranded_queues(&self) -> impl Iterator<Item = String> {
        self.broker.queues().stranded().take(MAX_QUEUES).map(|(queue, depth)| {
            format!(
                "the queue {queue} has left the topology, and nothing pushes its {depth} messages; \
                 put it back, or run `waystation messages move --all --queue {queue} --into QUEUE`"
            )
        })
    }

    pub fn note_trouble(&mut self, trouble: String) {
        self.round.troubles.push(trouble);
    }

    /// Why it can store nothing, if that is so.
    pub fn store_failure(&mut self) -> Option<String> {
        self.round
            .ledger
            .upkeep()
            .failure()
            .map(|error| format!("this node cannot write to its disk: {error}"))
    }

    pub fn stats(&mut self) -> Stats {
        let queues = self.lasting_queues();
        let queued = queues.iter().map(|queue| queue.depth).sum();
        let unlisted_queues = queues.len().saturating_sub(MAX_QUEUES);
        let queues = self.queue_stats(queues);
        let paused = self.transport.paused_links(self.round);
        let failure = self.store_failure();
        let waiting = self.waiting();
        let doubts = self.doubts();
        let setbacks = Setback::recent(&mut self.round.ledger, self.round.now);
        let mut backlogs = BTreeMap::<_, (u64, Option<Timestamp>)>::new();
        for (key, messages, born) in self.transport.backlogs(&mut self.round.ledger) {
            let (backlog, oldest) = backlogs
                .entry(self.transport.links().map.next_hop(&key.destination, key.stream))
                .or_default();
            (*backlog, *oldest) = (*backlog + messages, oldest.iter().copied().chain(born).min());
        }
        let archive = &self.archiving.archive;
        let shown = |at| self.round.wall_time(at);
        let link = |(neighbour, health): (&NodeName, &Health)| {
            let (backlog, oldest) = backlogs.get(&Some(neighbour)).copied().unwrap_or_default();
            let link = self.round.topology().link(&self.round.me, neighbour);
            let idle = link.filter(|link| !link.offline && health.status == Status::Down);
            LinkStats {
                neighbour: neighbour.clone(),
                offline: link.is_some_and(|link| link.offline),
                shut_until: idle.and_then(|link| link.shut_until(self.round.wall)),
                paused: paused.contains(neighbour),
                health: Health {
                    last_success: health.last_success.map(shown),
                    last_error: health.last_error.clone().map(|(at, cause)| (shown(at), cause)),
                    next_attempt: health.next_attempt.map(shown),
                    ..*health
                },
                backlog,
                oldest: oldest.map(shown),
            }
        };
        Stats {
            node: self.round.me.clone(),
            now: self.round.wall,
            activity: self.round.ledger.serial(),
            troubles: self
                .round
                .room
                .shortage(&self.round.ledger, Claim::Intake)
                .map(String::from)
                .into_iter()
                .chain(failure)
                .chain(setbacks)
                .chain(doubts)
                .chain(self.stranded_queues())
                .chain(archive.trouble(self.round.now))
                .chain(self.monitor.troubles())
                .collect(),
            links: self.transport.links().healths().map(link).collect(),
            queues,
            queued,
            unlisted_queues,
            accepted: self.monitor.totals().accepted,
            processed: self.monitor.totals().processed,
            unmatched_dropped: self.monitor.totals().unmatched_dropped,
            unmatched_evicted: self.monitor.totals().unmatched_evicted,
            dead_letters: self.broker.dead_letter_count(),
            spare_copies: self.transport.outbox().spare_count(),
            routing_backlog: self.exchanges.backlog.total(),
            reply_policies: self.calls.count(),
            reply_queues: self.calls.reply_queues().count() as u64,
            pending_conditions: self.conditions.pending_count(),
            custody: self
                .transport
                .custody()
                .backlog()
                .map(|(to, items, bytes)| (to.clone(), items, bytes))
                .collect(),
            capabilities: self.transport.capabilities().clone(),
            sequences: self.sequence_stats(),
            waiting,
            unreleased: self.transport.outbox().backlog(),
            archive: archive.is_in_use().then(|| ArchiveStats {
                messages: archive.totals().messages,
                bytes: archive.totals().bytes,
                index: archive.settings().iter().flat_map(|it| it.index.keys().cloned()).collect(),
            }),
        }
    }
}
