//! Lists, reads, redrives and purges dead letters.

use std::time::Duration;

use super::Core;
use super::release::Enter;
use super::repair::divert;
use crate::engine::access::Caller;
use crate::engine::access::actions::{OwnAffairs, Repair};
use crate::engine::access::letters::{DisposeOfLetter, ReadLetter};
use crate::engine::call::FinalState;
use crate::engine::delivery::Delivery;
use crate::engine::event::{Removal, Step};
use crate::engine::exchange::Arrival;
use crate::engine::intake::Submission;
use crate::engine::queue::{DeadLetter, Disposal, Letter, Selection, WholeLetter};
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{MessageId, News, Refusal};

/// What one step of a redrive or a purge has done.
#[derive(Default)]
pub struct Disposed {
    pub count: u64,
    /// Why a letter that the caller can see has stayed.
    pub refusal: Option<Refusal>,
}

impl Core {
    /// Only those that the caller may read.
    fn select(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        after: u64,
    ) -> Result<Sweep<Vec<(u64, DeadLetter)>>, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        let mut page = self.broker.dead_letters(&mut self.round, selection, after);
        page.found.retain(|(_, letter)| self.gate().allows(caller, ReadLetter(letter)));
        Ok(page)
    }

    pub fn list_dead_letters(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        after: u64,
    ) -> Result<Sweep<Vec<Letter>>, Refusal> {
        let Sweep { found, resume } = self.select(caller, selection, after)?;
        Ok(Sweep { found: found.iter().map(Letter::from).collect(), resume })
    }

    /// The first selected letter.
    pub fn read_dead_letter(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        after: u64,
    ) -> Result<Sweep<Option<WholeLetter>>, Refusal> {
        let Sweep { found, resume } = self.select(caller, selection, after)?;
        let found = found.into_iter().next().map(|found| {
            let (letter, (_, DeadLetter { stored, answer, .. })) = (Letter::from(&found), found);
            let answer = answer.map(|answer| self.round.ledger.load_answer(answer));
            WholeLetter { letter, delivery: Delivery::load(&mut self.round, stored), answer }
        });
        Ok(Sweep { found, resume })
    }

    /// The number of the next dead letter. A sweep stops there, or it could chase its own redrives.
    pub fn dead_letter_horizon(&mut self) -> u64 {
        self.round.ledger.next_serial()
    }

    /// A letter whose queue is missing or full stays where it is, and is not counted.
    pub fn dispose(
        &mut self,
        caller: &Caller,
        (selection, disposal): (&Selection, &Disposal),
        after: u64,
    ) -> Result<Sweep<Disposed>, Refusal> {
        let Sweep { found, resume } = self.select(caller, selection, after)?;
        let mut disposed = Disposed::default();
        for (number, letter) in found {
            match self.dispose_of(
                caller,
                DisposeOfLetter { number, letter: letter.into(), disposal: disposal.clone() },
            ) {
                Ok(is_gone) => disposed.count += u64::from(is_gone),
                Err(refusal) => disposed.refusal = Some(refusal),
            }
        }
        Ok(Sweep { found: disposed, resume })
    }

    fn dispose_of(&mut self, caller: &Caller, action: DisposeOfLetter) -> Result<bool, Refusal> {
        let permit = self.gate().authorise(caller, action)?;
        let DeadLetter { stored, reason, .. } = &*permit.letter;
        match &permit.disposal {
            Disposal::Redrive | Disposal::RedriveInto(_) if permit.letter.has_lost_its_body() => {
                return Err(Refusal::Conflict(format!(
                    "{} has given up its body, so it cannot be redriven",
                    stored.message.id
                )));
            }
            Disposal::Redrive
                if self.check_room(&stored.message.header.to, 1, stored.body().bytes).is_err() =>
            {
                return Ok(false);
            }
            Disposal::RedriveInto(to) => self.check_diversion(stored, to)?,
            Disposal::Redrive => {
                self.check_may_leave(&stored.message.header, &stored.message.header.to)?
            }
            Disposal::Purge => {}
        }
        let mut stored = self.broker.remove_dead_letter(&mut self.round, &permit);
        stored.was_handed_over |= reason.cause.may_have_run();
        match &permit.disposal {
            Disposal::Purge => self.remove_for_good(stored, Removal::Purged),
            Disposal::Redrive => self.redrive(stored, Self::enqueue),
            Disposal::RedriveInto(to) => self.redrive(divert(stored, to), Self::place),
        }
        Ok(true)
    }

    /// Accepts a message in place of a dead letter, in the commit that removes the letter.
    pub fn mend(
        &mut self,
        caller: &Caller,
        (id, number): (MessageId, u64),
        submission: Submission,
    ) -> Result<MessageId, Refusal> {
        self.gate().authorise(caller, Repair)?;
        let selection =
            Selection { id: Some(id), before: Some(number + 1), ..Selection::default() };
        let Some((number, letter)) = self.select(caller, &selection, number - 1)?.found.pop()
        else {
            return Err(Refusal::NotFound(format!(
                "{id} is no dead letter any more: {}",
                self.whereabouts(id)
            )));
        };
        self.round.rights.check_open(&letter.stored.message.header)?;
        self.gate().check_diversion(&letter.stored, &submission.draft.header.to)?;
        self.check_may_leave(&submission.draft.header, &submission.draft.header.to)?;
        let permit = self.gate().authorise(
            caller,
            DisposeOfLetter { number, letter: letter.into(), disposal: Disposal::Purge },
        )?;
        let mended = self.accept(caller, submission)?.id();
        let original = self.broker.remove_dead_letter(&mut self.round, &permit);
        self.intake.note_redrive(&mut self.round, id);
        self.remove_for_good(original, Removal::MendedAs(mended));
        Ok(mended)
    }

    /// It keeps its id and gets a new life, of the network's default length at least.
    fn redrive(&mut self, mut stored: StoredMessage, enter: Enter) {
        self.intake.note_redrive(&mut self.round, stored.message.id);
        self.round.emit(&stored, Step::Redriven);
        let age = self.round.now.since(std::mem::replace(&mut stored.born, self.round.now));
        let header = &mut stored.message.header;
        if let Some(watch) = &mut header.watch {
            watch.earlier_age += age;
        }
        header.lifetime = header.lifetime.max(self.round.topology().limits.ttl);
        header.delay = Duration::ZERO;
        if let Some(trail) = &mut header.trail {
            // Its own first visit must not make it look like a second copy.
            (trail.may_meet, trail.is_placed) = (false, false);
        }
        if header.to.node == self.round.me {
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
}
