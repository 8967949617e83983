//! Where messages wait on this node: its queues and its dead letters.

mod consume;
mod desk;
mod eviction;
mod letters;
mod manage;
mod pushes;
mod recovery;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::eviction::Eviction;
use self::recovery::Recovery;
use super::{Configured, DeadLetters, Entry, PushNotes, Queues, Retries};
use crate::engine::access::{Holding, Registry};
use crate::engine::event::Step;
use crate::engine::own_queues::{callback_queue, describe_queue, outcome_queue, pool};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Cause, Declaration, End, Name, NodeName, QueueKind, Reason, Refusal, Timestamp,
};
use crate::topology::{Order, Topology};

pub use self::desk::QueueDesk;
pub use self::letters::{Letter, WholeLetter};
pub use self::manage::REMOVED_AT_ONCE;
pub use self::pushes::{Orphan, Pushed, Run};

pub struct Broker {
    queues: Queues,
    dead_letters: DeadLetters,
    eviction: Eviction,
    retries: Retries,
    recovery: Option<Recovery>,
    /// The last serial from before this load.
    loaded_at: u64,
    notes: Arc<PushNotes>,
    /// It tells this load's runs from those that were reserved before a commit failed.
    epoch: u64,
    rng: fastrand::Rng,
}

/// Proof that a queue exists and can take one more message.
pub struct Vacancy(());

impl Registry for Queues {
    fn holding(&self, name: &Name) -> Option<Holding<'_>> {
        let is_temporary = self.kind(name)? == QueueKind::Temporary;
        Some(Holding { owner: self.owner(name), is_temporary, receivers: self.receivers(name) })
    }
}

impl Broker {
    pub fn load(round: &mut Round, notes: Arc<PushNotes>, mut rng: fastrand::Rng) -> Self {
        let configured = configured_queues(&round.me, round.topology());
        let Round { ledger, now, .. } = round;
        Self {
            recovery: None,
            loaded_at: ledger.serial(),
            queues: Queues::load(ledger, configured, rng.fork(), *now),
            dead_letters: DeadLetters::load(ledger),
            eviction: Eviction::default(),
            retries: Retries::new(rng.fork()),
            epoch: notes.take_runs_back(),
            notes,
            rng,
        }
    }

    /// A queue that has left the topology keeps its messages.
    pub fn reconfigure(&mut self, round: &mut Round, old: &Topology) {
        self.review_troubles(round, old);
        let Round { me, ledger, rights, .. } = round;
        self.queues.configure(ledger, configured_queues(me, &rights.topology));
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.queues
            .next_deadline()
            .into_iter()
            .chain(self.recovery.as_ref().map(Recovery::next_deadline))
            .min()
    }

    /// Gives up the messages whose lifetime has ended, and those of a temporary queue that is idle.
    /// That queue stays until the next tick, so that its dead letters know whose they are.
    pub fn tick(&mut self, round: &mut Round) -> Vec<(StoredMessage, Reason)> {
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
        for Entry { stored, .. } in self.queues.tick(&mut round.ledger, round.now) {
            let reason = match stored.was_handed_over {
                false => Reason::new(Cause::Expired, "its lifetime ended in the queue"),
                true => Reason::new(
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
        let stirred = self.queues.finish_round(&mut round.ledger);
        stirred.into_iter().for_each(|queue| round.wake_queue(queue));
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn find_vacancy(&self, round: &Round, stored: &StoredMessage) -> Result<Vacancy, Refusal> {
        let queue = &stored.message.header.to.name;
        self.queues.check_room(queue, 1)?;
        self.queues.check_memory(&round.ledger, queue, stored.body().bytes)?;
        Ok(Vacancy(()))
    }

    pub fn enqueue(&mut self, round: &mut Round, _: Vacancy, mut stored: StoredMessage) {
        let name = stored.message.header.to.name.clone();
        // A stop would take it away with no word.
        if self.queues.kind(&name) == Some(QueueKind::InMemory) {
            round.copies.lose_sight(&mut stored, End::Unknown);
        }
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
                is_pushed: settings.deliver.is_some(),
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
                is_pushed: false,
            },
        )
    })
    .chain(users)
    .collect()
}
