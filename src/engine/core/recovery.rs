//! Carries out what follows when this node has gone back in time, or one of its destinations has.

use std::sync::atomic::Ordering;

use super::Core;
use crate::engine::call::FinalState;
use crate::engine::event::Step;
use crate::engine::overview::Live;
use crate::engine::transfer::{Findings, FoundCopy};
use crate::model::{Cause, Reason, Timestamp};

/// What this node knows of the store that it has started from.
pub struct Past {
    loaded: Timestamp,
    was_restored: bool,
    /// Exchanges have yet to copy some messages from before the start.
    is_being_routed: bool,
}

impl Past {
    pub fn new(live: &Live, loaded: Timestamp) -> Self {
        let was_restored = live.was_restored.load(Ordering::Relaxed);
        Self { loaded, was_restored, is_being_routed: false }
    }
}

impl Core {
    pub(super) fn begin_recovery(&mut self) {
        self.past.is_being_routed = self.exchanges.backlog.total() > 0;
        self.broker.begin_recovery(&mut self.round, self.past.was_restored);
        if self.past.was_restored {
            self.transport.note_restore(&mut self.round);
            self.end_old_sequences();
        }
    }

    /// An operator has seen the warnings about the past, and will wait no longer for the origins.
    pub fn acknowledge_the_past(&mut self) {
        self.overview().acknowledge();
        self.transport.release_without_word(&mut self.round);
    }

    pub(super) fn recover(&mut self) {
        if self.past.is_being_routed {
            self.past.is_being_routed = self.exchanges.backlog.total() > 0;
            self.broker.extend_backlog(&mut self.round, self.past.was_restored);
        }
        let evidence = self.transport.take_evidence();
        let dropped = self.broker.recover(&mut self.round, self.transport.inbox(), evidence);
        if (evidence.has_gone_back || !dropped.is_empty()) && !self.past.was_restored {
            self.past.was_restored = true;
            self.transport.note_restore(&mut self.round);
            self.broker.doubt_backlog(&mut self.round);
            self.end_old_sequences();
        }
        for ended in dropped {
            let message = &ended.stored.message;
            if let Some(milestone) = ended.milestone() {
                self.archiving.note(
                    &mut self.round,
                    message.id,
                    &message.header.copy_id(),
                    milestone,
                );
            }
            self.round.end(ended.stored, ended.end);
        }
    }

    /// Their clients have dropped what was acknowledged since, so no gap in them could be filled.
    fn end_old_sequences(&mut self) {
        let held = self.inbound.end_all_before(&mut self.round.ledger, self.past.loaded);
        let detail =
            "this node was restored, and may have sent it on since it waited in its sequence";
        self.give_up_held(held, |_| Reason::new(Cause::NoAnswer, detail));
    }

    /// Takes one step for a destination that has gone back in time.
    pub(super) fn refill(&mut self) {
        let Some(pending) = self.transport.outbox().next_refill(&mut self.round.ledger) else {
            return;
        };
        let (accounted, through) =
            self.archiving.archive.account_for(&mut self.round.ledger, &pending, self.round.wall);
        let is_answered = |ledger: &mut _, id| self.calls.is_replied(ledger, id);
        self.transport.refill(&mut self.round, pending.stream, accounted, through, is_answered);
    }

    pub(super) fn act_on_findings(&mut self) {
        let Findings { lost, lost_runs, found, found_runs } = self.transport.take_findings();
        for stored in lost {
            match self.calls.final_state(&mut self.round, stored.message.id) {
                // It had failed there, so it must not go again with those that were merely lost.
                Some(FinalState::DeadLettered { at, reason, elsewhere }) if at != self.round.me => {
                    let audience = self.gate().audience(&stored.message.header);
                    let now_here = self.round.me.clone();
                    let note = FinalState::DeadLettered {
                        at: now_here,
                        reason: reason.clone(),
                        elsewhere,
                    };
                    self.calls.record(&mut self.round, stored.message.id, note);
                    self.broker.keep_dead_letter(&mut self.round, stored, reason, None, audience);
                }
                _ => self.give_up(stored, Reason::of_a_loss()),
            }
        }
        for run in lost_runs {
            let faults = self.calls.note_loss(&mut self.round, run);
            faults.into_iter().for_each(|fault| self.enqueue(fault));
        }
        for FoundCopy { position, id } in found {
            let to = self.transport.outbox().destination(position.stream).cloned();
            let spent = self.broker.take_spent_letters(&mut self.round, id, |letter| {
                Some(&letter.stored.message.header.to.node) == to.as_ref()
            });
            for stored in spent {
                // While another copy is a dead letter here, the note may be about that one.
                let is_alone = self.broker.why_dead(&mut self.round, id).is_none();
                match (self.calls.final_state(&mut self.round, id), to.clone()) {
                    // It had failed there before it seemed lost, and so it is a dead letter there again.
                    (Some(FinalState::DeadLettered { reason, elsewhere, .. }), Some(at))
                        if is_alone && !reason.cause.can_be_taken_back() =>
                    {
                        let note = FinalState::DeadLettered { at, reason, elsewhere };
                        self.calls.record(&mut self.round, id, note);
                    }
                    _ => {
                        self.round.emit(&stored, Step::Found);
                        self.tell_of_redrive(&stored);
                    }
                }
                self.note_position(&stored, position);
                self.transport.keep_spare(&mut self.round, position, stored);
            }
        }
        found_runs.into_iter().for_each(|run| self.calls.take_back_loss(&mut self.round, run));
    }
}
