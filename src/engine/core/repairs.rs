//! Carries on the messages that a repair, a redrive, a purge or a resend has taken out.

use super::Core;
use super::release::Enter;
use crate::engine::access::{Caller, actions};
use crate::engine::call::FinalState;
use crate::engine::event::{Removal, Step};
use crate::engine::exchange::Arrival;
use crate::engine::intake::{NumberedLetter, Submission};
use crate::engine::queue::{Disposal, DisposeOfLetter, Selection};
use crate::engine::repair::{Disposed, Extraction, Repair, Repairing, divert, renew};
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{Cause, MessageId, Name, News, Reason, Refusal, Stage};

impl Core {
    /// `queue` chooses among the message's copies.
    pub fn repair(
        &mut self,
        caller: &Caller,
        id: MessageId,
        queue: Option<&Name>,
        repair: &Repair,
    ) -> Result<Repairing, Refusal> {
        match self.repairs().extract(caller, id, queue, repair)? {
            Extraction::InHand(queue) => Ok(Repairing::InHand(queue)),
            Extraction::NotWaiting => Err(Refusal::NotFound(format!(
                "nothing was changed, since {id} is not waiting there: {}",
                self.overview().whereabouts(id)
            ))),
            Extraction::Taken { stored, repaired, reason } => {
                match reason.stage {
                    Stage::InQueue => self.carry_out(*stored, repair, reason),
                    Stage::OnTheWay => self.with_routing_report(*stored, |core, stored| {
                        core.carry_out(stored, repair, reason)
                    }),
                }
                Ok(Repairing::Done(repaired))
            }
        }
    }

    fn carry_out(&mut self, stored: StoredMessage, repair: &Repair, reason: Reason) {
        match repair {
            Repair::SetAside => self.dead_letter(stored, reason, None),
            Repair::Move(queue) => self.place(divert(stored, &self.round.here(queue))),
            Repair::Cancel => {
                self.tell_origin(&stored, News::DeadLettered(reason));
                self.remove_for_good(stored, Removal::Cancelled);
            }
        }
    }

    pub(super) fn remove_for_good(&mut self, stored: StoredMessage, how: Removal) {
        self.round.emit(&stored, Step::Removed(how));
        self.round.ledger.release(stored);
    }

    /// A letter whose queue is missing or full stays where it is, and is not counted.
    pub fn dispose(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        disposal: &Disposal,
        after: u64,
    ) -> Result<Sweep<Disposed>, Refusal> {
        let Sweep { found, resume } = self.queues().select(caller, selection, after)?;
        let mut disposed = Disposed::default();
        for (number, letter) in found {
            let action =
                DisposeOfLetter { number, letter: letter.into(), disposal: disposal.clone() };
            match (self.repairs().take_letter(caller, action), disposal) {
                (Ok(None), _) => continue,
                (Err(refusal), _) => {
                    disposed.refusal = Some(refusal);
                    continue;
                }
                (Ok(Some(stored)), Disposal::Purge) => {
                    self.remove_for_good(stored, Removal::Purged)
                }
                (Ok(Some(stored)), Disposal::Redrive) => self.redrive(stored, Self::enqueue),
                (Ok(Some(stored)), Disposal::RedriveInto(to)) => {
                    self.redrive(divert(stored, to), Self::place)
                }
            }
            disposed.count += 1;
        }
        Ok(Sweep { found: disposed, resume })
    }

    /// Accepts a message in place of a dead letter, in the commit that removes the letter.
    pub fn mend(
        &mut self,
        caller: &Caller,
        id: MessageId,
        number: u64,
        submission: Submission,
    ) -> Result<MessageId, Refusal> {
        self.gate().authorise(caller, actions::Repair)?;
        let selection =
            Selection { id: Some(id), before: Some(number + 1), ..Selection::default() };
        let Some((number, letter)) =
            self.queues().select(caller, &selection, number - 1)?.found.pop()
        else {
            return Err(Refusal::NotFound(format!(
                "{id} is no dead letter any more: {}",
                self.overview().whereabouts(id)
            )));
        };
        self.repairs().check_mend(&letter.stored, &submission.draft.header)?;
        let permit = self.gate().authorise(
            caller,
            DisposeOfLetter { number, letter: letter.into(), disposal: Disposal::Purge },
        )?;
        let mended = self.accept(caller, submission)?.id();
        let original = self.broker.remove_dead_letter(&mut self.round, permit);
        self.intake.note_redrive(&mut self.round, id);
        self.remove_for_good(original, Removal::MendedAs(mended));
        Ok(mended)
    }

    fn redrive(&mut self, mut stored: StoredMessage, enter: Enter) {
        self.intake.note_redrive(&mut self.round, stored.message.id);
        self.round.emit(&stored, Step::Redriven);
        renew(&self.round, &mut stored);
        if stored.message.header.to.node == self.round.me {
            self.tell_origin(&stored, News::Redriven);
            return self.take_in_turn(stored, Arrival::Redriven, enter);
        }
        let header = &stored.message.header;
        self.round.emit(&stored, Step::SentOn(header.to.node.clone()));
        if header.trail.is_some() || !header.sending.is_original() {
            self.tell_origin(&stored, News::Redriven);
            self.dispatch(stored, Self::enqueue);
        } else {
            let position = self.transport.next_id(&mut self.round, header).position;
            self.calls.record(&mut self.round, stored.message.id, FinalState::Resent(position));
            self.dispatch(stored, Self::enqueue);
        }
    }

    pub(super) fn remove_original(&mut self, (number, letter): NumberedLetter, resend: MessageId) {
        let operator = Caller::operator(&self.round.me);
        let action = DisposeOfLetter { number, letter, disposal: Disposal::Purge };
        let permit = self
            .gate()
            .authorise(&operator, action)
            .expect("an operator may purge any dead letter");
        let original = self.broker.remove_dead_letter(&mut self.round, permit);
        self.remove_for_good(original, Removal::ResentAs(resend));
    }

    /// Lets a message from another node replace its original. It gives the message back, unless
    /// that is a resend that came too late.
    pub(super) fn replace_original(&mut self, mut stored: StoredMessage) -> Option<StoredMessage> {
        let Some(original) = stored.message.header.replaces.take() else { return Some(stored) };
        let header = &stored.message.header;
        match self.recogniser().find_replaced(original, header) {
            Ok(letter) => {
                letter
                    .into_iter()
                    .for_each(|letter| self.remove_original(letter, stored.message.id));
                Some(stored)
            }
            // It leaves no dead letter, since a redrive of that would run it twice after all.
            Err(detail) => {
                tracing::warn!(id = %stored.message.id, detail, "dropped a resend");
                self.tell_origin(
                    &stored,
                    News::DeadLettered(Reason::new(Cause::Superseded, detail)),
                );
                self.round.ledger.release(stored);
                None
            }
        }
    }
}
