//! Carries on the messages that a repair, a redrive, a purge or a resend has taken out.

use super::Core;
use super::release::Enter;
use crate::engine::access::{Caller, actions};
use crate::engine::call::FinalState;
use crate::engine::event::{Removal, Step};
use crate::engine::exchange::Arrival;
use crate::engine::intake::{NumberedLetter, Submission};
use crate::engine::queue::{DeadLetter, Disposal, DisposeOfLetter, REMOVED_AT_ONCE, Selection};
use crate::engine::repair::{Disposed, Extraction, QueueMove, Repair, Repairing, divert, renew};
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{
    Cause, End, Message, MessageId, Name, News, Position, Reason, Refusal, Stage, Ticket,
};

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

    /// Moves the next page of a queue's messages, in their order, to the back of another queue.
    pub fn move_queue(
        &mut self,
        caller: &Caller,
        from: &Name,
        into: &Name,
        mut so_far: QueueMove,
    ) -> Result<QueueMove, Refusal> {
        let permit = self.gate().authorise(caller, actions::Repair)?;
        self.broker.queues().status(from)?;
        self.round.here(from).check_addressable()?;
        if from == into {
            return Err(Refusal::Conflict(format!("the messages are in `{into}` already")));
        }
        let repair = Repair::Move(into.clone());
        let ledger = &mut self.round.ledger;
        let page = self.broker.queues().places_after(ledger, from, so_far.resume, REMOVED_AT_ONCE);
        so_far.resume = page.last().map(|(_, place)| *place);
        for at in page {
            if self.broker.is_in_hand(&at) {
                so_far.in_hand += 1;
                continue;
            }
            let extraction =
                self.repairs().extract_queued(&permit, &at, &repair).map_err(|it| {
                    it.within(format_args!(
                        "{} messages were moved, and the rest stay",
                        so_far.moved
                    ))
                })?;
            if let Extraction::Taken { stored, repaired, reason } = extraction {
                self.carry_out(*stored, &repair, reason);
                so_far.moved += 1;
                so_far.may_have_run += u64::from(!repaired.in_time);
            }
        }
        Ok(so_far)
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
        self.round.end(stored, End::Removed);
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
        let is_local = submission.draft.header.to.node == self.round.me;
        let mended = self.accept(caller, submission)?.id();
        let mut original = self.broker.remove_dead_letter(&mut self.round, permit);
        self.intake.note_redrive(&mut self.round, id);
        // From now on the original's state is that of the message in its place.
        self.round.emit(&original, Step::Redriven);
        self.tell_of_redrive(&original);
        match original.ticket.take() {
            Some(ticket) if is_local => {
                let heir =
                    Ticket { origin: self.round.me.clone(), position: mended.position, parts: 0 };
                self.round.copies.carry(&mut self.round.ledger, &heir, ticket);
            }
            ticket => {
                ticket.into_iter().for_each(|it| self.round.copies.hand_in(it, End::Unknown));
                self.note_position(&original, mended.position);
            }
        }
        self.remove_for_good(original, Removal::MendedAs(mended));
        Ok(mended)
    }

    pub(super) fn redrive(&mut self, mut stored: StoredMessage, enter: Enter) {
        self.intake.note_redrive(&mut self.round, stored.message.id);
        self.round.emit(&stored, Step::Redriven);
        renew(&self.round, &mut stored);
        if stored.message.header.to.node == self.round.me {
            self.tell_of_redrive(&stored);
            return self.take_in_turn(stored, Arrival::Redriven, enter);
        }
        let header = &stored.message.header;
        self.round.emit(&stored, Step::SentOn(header.to.node.clone()));
        if header.trail.is_some() || !header.sending.is_original() {
            self.tell_of_redrive(&stored);
            self.dispatch(stored, Self::enqueue);
        } else {
            let position = self.transport.next_id(&mut self.round, header).position;
            self.note_position(&stored, position);
            self.dispatch(stored, Self::enqueue);
        }
    }

    /// Has the sender of a message from this node follow another number than that in its id.
    pub(super) fn note_position(&mut self, stored: &StoredMessage, position: Position) {
        let Message { id, header, .. } = &stored.message;
        let is_the_senders = header.sender.node == self.round.me
            && header.trail.is_none()
            && header.sending.is_original();
        if is_the_senders
            && position != id.position
            && !self.calls.is_replied(&mut self.round.ledger, *id)
        {
            self.calls.record(&mut self.round, *id, FinalState::Resent(position));
        }
    }

    /// A redelivery and an earlier copy for the same queue are one record, so only one of them can run.
    /// It gives the message back, unless that copy still waits.
    pub(super) fn meet_earlier_copy(&mut self, mut stored: StoredMessage) -> Option<StoredMessage> {
        let Message { id, header, .. } = &stored.message;
        if header.sending.is_original() {
            return Some(stored);
        }
        let places = self.broker.queues().places_of(&mut self.round.ledger, *id);
        if places.iter().any(|(queue, _)| *queue == header.to.name) {
            let reason =
                Reason::new(Cause::Superseded, "an earlier copy of it still waits in that queue");
            self.round.emit(&stored, Step::Lost(reason));
            self.round.end(stored, End::Removed);
            return None;
        }
        let to = header.copy_id().to;
        let is_the_same = |letter: &DeadLetter| {
            let dead = &letter.stored.message.header;
            dead.copy_id().to == to || dead.to == *header.addressed()
        };
        for mut dead in self.broker.take_spent_letters(&mut self.round, *id, is_the_same) {
            match (&stored.ticket, dead.ticket.take()) {
                (Some(heir), Some(ticket)) => {
                    self.round.copies.carry(&mut self.round.ledger, heir, ticket)
                }
                (None, ticket) => stored.ticket = ticket,
                (_, None) => {}
            }
            stored.was_handed_over |= dead.was_handed_over;
            self.remove_for_good(dead, Removal::Redelivered);
        }
        Some(stored)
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
                self.round.end(stored, End::Removed);
                None
            }
        }
    }
}
