//! Hands runs of messages to push workers, and carries out what `queue/retry.rs` decides about them.

use crate::engine::Delivery;
use crate::engine::access::Permit;
use crate::engine::access::actions::Settle;
use crate::engine::queue::{
    Attempt, Broker, Caution, Decision, Ending, Entry, Fate, Judgement, MAX_RUN_MESSAGES, Place,
    PushedMessage, Reach, ReceiveLimits, Reservation, Reserved, RunTerms, Turn, Verdict,
};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{Answer, Cause, Lease, Name, Reason, Refusal};
use crate::topology::{Ambiguous, QueueSettings, Topology};

/// How a message has left a pushed queue.
pub enum Pushed {
    Delivered(StoredMessage),
    Dead(StoredMessage, Reason, Option<Answer>),
}

/// The messages that one worker is to push, one after the other.
pub struct Run {
    pub messages: Vec<(Lease, Delivery)>,
    pub caution: Caution,
    /// Another worker could start while this one has the run.
    pub leaves_room: bool,
    /// Every message that was reserved has a turn, even if it is later taken out of `messages`.
    turns: Vec<(Lease, Turn)>,
}

impl Run {
    pub fn turn_of(&self, lease: &Lease) -> Turn {
        let found = self.turns.iter().find(|(reserved, _)| reserved.token == lease.token);
        found.expect("a run has a turn for each of its messages").1
    }
}

/// A reserved message whose worker will not say what came of it.
pub struct Orphan {
    pub lease: Lease,
    pub fate: Fate,
    was_sequenced: bool,
}

impl Orphan {
    /// Gives the judgement on one whose fate is in doubt.
    pub fn judgement(&self, round: &Round) -> Judgement {
        let is_sequenced = with_settings(round, &self.lease.queue, |queue| {
            self.was_sequenced && queue.reliable_messaging.is_some()
        });
        Judgement {
            reach: if is_sequenced { Reach::SafeToRepeat } else { Reach::MayHaveRun },
            ..Judgement::new(Verdict::Unknown, "the node stopped before it had stored an answer")
        }
    }
}

impl Broker {
    /// Gives `None` if no message is due, or if as many workers are busy as the queue allows.
    pub(super) fn reserve_run(
        &mut self,
        round: &mut Round,
        queue: &Name,
        limits: ReceiveLimits,
        deliver: impl Fn(&mut Round, Entry) -> Delivery,
    ) -> Result<Option<Run>, Refusal> {
        if self.held_in_doubt(round, queue) > 0 {
            return Ok(None);
        }
        let workers = with_settings(round, queue, QueueSettings::workers);
        let is_sequenced = with_settings(round, queue, |it| it.reliable_messaging.is_some());
        let run = RunTerms { id: self.rng.u64(1..), notes: self.notes.id(), is_sequenced };
        let limits = ReceiveLimits { messages: limits.messages.min(MAX_RUN_MESSAGES), ..limits };
        let Reserved { messages: taken, leaves_room } =
            self.queues.reserve(&mut round.ledger, queue, limits, workers, run, round.now)?;
        if taken.is_empty() {
            return Ok(None);
        }
        let turn = |index| Turn { run: run.id, index, epoch: self.epoch };
        Ok(Some(Run {
            turns: taken
                .iter()
                .zip(0..)
                .map(|((it, _), index)| (it.clone(), turn(index)))
                .collect(),
            messages: taken.into_iter().map(|(it, entry)| (it, deliver(round, entry))).collect(),
            caution: self.queues.caution(queue, round.now)?,
            leaves_room,
        }))
    }

    /// Counts the messages for which a pushed queue is held since a restore.
    pub fn held_in_doubt(&self, round: &Round, queue: &Name) -> u64 {
        let runs_once = |it: &QueueSettings| {
            it.deliver.is_some() && it.on_ambiguous_timeout == Ambiguous::DeadLetter
        };
        let doubts = self.queues.unreleased_doubts(queue);
        if doubts > 0 && with_settings(round, queue, runs_once) { doubts } else { 0 }
    }

    /// Gives the reserved messages of one queue or of all, with what the notes say of each.
    pub fn orphans(&mut self, round: &mut Round, queue: Option<&Name>) -> Vec<Orphan> {
        let fates = self.notes.fates();
        let orphan = |(lease, Reservation { run, index, .. })| Orphan {
            lease,
            fate: fates.of(run.notes, run.id, index),
            was_sequenced: run.is_sequenced,
        };
        self.queues.reservations(&mut round.ledger, queue).into_iter().map(orphan).collect()
    }

    /// Takes a worker's word on a push, and says how the message has left, unless it backs off.
    pub fn report(
        &mut self,
        round: &mut Round,
        permit: &Permit<Settle>,
        attempt: Attempt,
    ) -> Result<Option<Pushed>, Refusal> {
        let lease = permit.0;
        let entry = self.queues.leased(&mut round.ledger, lease)?;
        let place = self.queues.check_lease(lease)?;
        let troubles = self.queues.troubles(&lease.queue)?;
        let decision = with_settings(round, &lease.queue, |settings| {
            let message =
                PushedMessage { entry: &entry, place, queue: &lease.queue, settings, troubles };
            self.retries.decide(&message, attempt, round.now)
        });
        Ok(match decision {
            Decision::Delivered => {
                Some(Pushed::Delivered(self.queues.settle(&mut round.ledger, lease)?))
            }
            Decision::DeadLetter(Ending { reason, answer }) => {
                let stored = self.queues.settle(&mut round.ledger, lease)?;
                Some(Pushed::Dead(stored, reason.in_queue(), answer))
            }
            Decision::BackOff { how, back_off, failing } => {
                self.queues.count_return(&mut round.ledger, lease, how, round.now)?;
                self.queues.back_off(&mut round.ledger, lease, back_off, failing)?;
                round.wake_queue(lease.queue.clone());
                None
            }
        })
    }

    /// Lets a queue learn about its service from a push that has ended as `pushed`.
    pub fn learn(
        &mut self,
        round: &Round,
        queue: &Name,
        judgement: &Judgement,
        pushed: Option<&Pushed>,
    ) {
        let is_in_doubt =
            matches!(pushed, Some(Pushed::Dead(_, reason, _)) if reason.cause == Cause::NoAnswer);
        self.queues.change_wariness(queue, |wariness| {
            wariness.hear(judgement, is_in_doubt, round.now, &mut self.rng)
        });
    }

    pub fn note_taken(&mut self, queue: &Name) {
        self.queues.note_taken(queue);
        self.queues.change_wariness(queue, |wariness| wariness.note_well());
    }

    /// Whether a consumer has it, or a service.
    pub fn is_in_hand(&self, at: &(Name, Place)) -> bool {
        self.queues.is_with_a_reader(at)
    }

    /// Gives up the messages whose life has ended while they backed off.
    pub fn end_due_back_offs(
        &mut self,
        round: &mut Round,
    ) -> Vec<(StoredMessage, Reason, Option<Answer>)> {
        let mut ended = Vec::new();
        while let Some((lease, ending)) = self.queues.pop_due_back_off(round.now) {
            if let Some(Ending { reason, answer }) = ending
                && let Ok(stored) = self.queues.settle(&mut round.ledger, &lease)
            {
                ended.push((stored, reason.in_queue(), answer));
            }
            round.wake_queue(lease.queue);
        }
        ended
    }

    pub fn end_all_back_offs(&mut self) {
        self.queues.end_all_back_offs();
    }

    /// A reload leaves a queue's troubles as they are, unless it has changed what they rest on.
    pub(super) fn review_troubles(&mut self, round: &Round, old: &Topology) {
        let Ok(node) = old.node(&round.me) else { return };
        for (name, before) in &node.queues {
            match round.topology().queue(&round.here(name)) {
                Some(now) if now.deliver != before.deliver => self.queues.forget_service(name),
                Some(now) if now.order != before.order || now.on_stuck != before.on_stuck => {
                    self.queues.end_back_offs(name)
                }
                Some(_) => {}
                None => self.queues.forget_service(name),
            }
        }
    }

    /// A push that was under way at a reload may have reported on a queue that is no longer pushed.
    pub fn note_workers_gone(&mut self, round: &Round, queue: &Name) {
        if !queue.is_reserved() && with_settings(round, queue, |it| it.deliver.is_none()) {
            self.queues.forget_service(queue);
        }
    }
}

/// A queue of callbacks is not in the topology, and has the default settings.
fn with_settings<T>(round: &Round, queue: &Name, read: impl FnOnce(&QueueSettings) -> T) -> T {
    match round.topology().queue(&round.here(queue)) {
        Some(settings) => read(settings),
        None => read(&QueueSettings::default()),
    }
}
