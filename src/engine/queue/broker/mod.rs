//! Where messages wait on this node: its queues, exchanges, channels and dead letters.

mod consume;
mod eviction;
mod fan_out;
mod letters;
mod manage;
mod publish;
mod pushes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::eviction::Eviction;
use self::publish::Publishing;
use super::{Configured, DeadLetters, Entry, Queues, Retries};
use crate::engine::access::Gate;
use crate::engine::call::ReplyQueues;
use crate::engine::channel::Channels;
use crate::engine::event::Step;
use crate::engine::exchange::{Backlog, Catalogue, FarBindings, VISITS};
use crate::engine::own_queues::{callback_queue, describe_queue, outcome_queue, pool};
use crate::engine::round::Round;
use crate::ledger::{Expiring, StoredMessage};
use crate::model::{
    Address, Cause, Declaration, MessageId, Name, NodeName, QueueKind, Reason, Refusal, Timestamp,
};
use crate::topology::{Order, Topology};

pub use self::fan_out::RoutedCopy;
pub use self::letters::{Letter, WholeLetter};
pub use self::manage::REMOVED_AT_ONCE;
pub use self::pushes::Pushed;

/// For one exchange. Beyond it, senders on this node are refused.
const MAX_ROUTING_BACKLOG: u64 = 100_000;

pub struct Broker {
    queues: Queues,
    dead_letters: DeadLetters,
    eviction: Eviction,
    exchanges: Catalogue,
    pub far_bindings: FarBindings,
    pub backlog: Backlog,
    visits: Expiring<MessageId, BTreeSet<Name>>,
    retries: Retries,
    publishing: Publishing,
}

impl Broker {
    pub fn load(round: &mut Round, channels: Arc<Channels>, mut rng: fastrand::Rng) -> Self {
        let configured = configured_queues(&round.me, round.topology());
        let Round { me, ledger, rights, now, .. } = round;
        Self {
            queues: Queues::load(ledger, configured, rng.fork(), *now),
            dead_letters: DeadLetters::load(ledger),
            eviction: Eviction::default(),
            exchanges: Catalogue::load(ledger, me, &rights.topology),
            far_bindings: FarBindings::load(ledger, rights.topology.nodes.keys()),
            backlog: Backlog::load(ledger),
            visits: Expiring::load(ledger, VISITS),
            retries: Retries::new(rng),
            publishing: Publishing::new(channels),
        }
    }

    /// A queue that has left the topology keeps its messages.
    pub fn reconfigure(&mut self, round: &mut Round) {
        self.publishing.forget_mirrors();

        let Round { me, ledger, rights, .. } = round;
        self.queues.configure(ledger, configured_queues(me, &rights.topology));
        self.exchanges = Catalogue::load(ledger, me, &rights.topology);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        [
            self.queues.next_deadline(),
            self.visits.next_deadline(),
            self.far_bindings.next_deadline(),
            (self.backlog.total() > 0).then(Timestamp::default),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Gives up the messages whose lifetime has ended, and those of a temporary queue that is idle.
    /// That queue stays until the next tick, so that its dead letters know whose they are.
    pub fn tick(&mut self, round: &mut Round) -> Vec<(StoredMessage, Reason)> {
        self.visits.take_due(&mut round.ledger, round.now);
        self.far_bindings.tick(&mut round.ledger, round.now);
        let mut ended = Vec::new();
        if let Some(idle) = self.queues.idler(round.now) {
            self.queues.end_leases(&idle);
            let unread = self.queues.purge(&mut round.ledger, &idle, REMOVED_AT_ONCE);
            if unread.is_empty() {
                self.queues.delete_if_empty(&mut round.ledger, &idle);
            }
            let reason =
                Reason::new(Cause::Removed, "its temporary queue had no reader").in_queue();
            ended.extend(unread.into_iter().map(|stored| (stored, reason.clone())));
        }
        for Entry { stored, deliveries, .. } in self.queues.tick(&mut round.ledger, round.now) {
            let reason = match deliveries {
                0 => Reason::new(Cause::Expired, "its lifetime ended in the queue"),
                _ => Reason::new(
                    Cause::NoAnswer,
                    "its lifetime ended after it was handed out, with no word on it",
                ),
            };
            ended.push((stored, reason.in_queue()));
        }
        ended
    }

    /// Wakes the readers of the queues that have something new.
    pub fn finish_round(&mut self, round: &mut Round) {
        for deleted in self.queues.changed().filter(|name| !self.queues.has(name)) {
            let target = round.here(deleted);
            self.exchanges.unbind_target(&mut round.ledger, &target);
            self.far_bindings.unbind_target(&mut round.ledger, deleted);
        }
        let stirred = self.queues.finish_round(&mut round.ledger);
        stirred.into_iter().for_each(|queue| round.wake_queue(queue));
    }

    pub fn gate<'a>(&'a self, round: &'a Round, reply_queues: &'a ReplyQueues) -> Gate<'a> {
        let (queues, exchanges) = (&self.queues, &self.exchanges);
        Gate { me: &round.me, rights: &round.rights, queues, reply_queues, exchanges }
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn exchanges(&self) -> &Catalogue {
        &self.exchanges
    }

    /// For a name on this node.
    pub fn check_room(&self, round: &Round, to: &Address, messages: u64) -> Result<(), Refusal> {
        if self.exchanges.router.has(&to.name) {
            let behind = || {
                Refusal::Full(format!(
                    "{MAX_ROUTING_BACKLOG} messages wait to be routed by `{}`",
                    to.name
                ))
            };
            (self.backlog.count(to) < MAX_ROUTING_BACKLOG).then_some(()).ok_or_else(behind)
        } else if !self.queues.has(&to.name) && round.topology().channel(to).is_some() {
            self.check_channel_room(round, &to.name)
        } else {
            self.queues.check_room(&to.name, messages)
        }
    }

    /// Call `check_room` first.
    pub fn enqueue(&mut self, round: &mut Round, stored: StoredMessage) {
        let name = stored.message.header.to.name.clone();
        round.emit(&stored, Step::Queued(name.clone()));
        self.queues.put(&mut round.ledger, &name, stored, round.now);
    }
}

fn configured_queues(me: &NodeName, topology: &Topology) -> BTreeMap<Name, Configured> {
    let durable = Declaration::new(QueueKind::Durable);
    let Ok(node) = topology.node(me) else { return BTreeMap::new() };
    let own = node
        .reply_urls
        .iter()
        .map(callback_queue)
        .chain(pool(node))
        .chain([describe_queue(), outcome_queue()]);
    let users = node.queues.iter().map(|(name, settings)| {
        let declaration = Declaration { max_length: settings.max_length, ..durable };
        let receivers = topology.policy(&Address::new(name, me)).map(|policy| policy.receivers);
        (
            name.clone(),
            Configured {
                declaration,
                owner: settings.owner.clone(),
                receivers,
                order: settings.order,
            },
        )
    });
    own.map(|name| {
        (
            name,
            Configured {
                declaration: durable,
                owner: None,
                receivers: None,
                order: Order::default(),
            },
        )
    })
    .chain(users)
    .collect()
}
