//! Keeps, finds and removes dead letters.

use crate::engine::access::Permit;
use crate::engine::delivery::Delivery;
use crate::engine::event::Step;
use crate::engine::queue::{Audience, Broker, DeadLetter, DisposeOfLetter, Selection};
use crate::engine::round::{Round, borrows_its_id};
use crate::engine::sweep::Sweep;
use crate::ledger::{BodyRef, StoredMessage};
use crate::model::{Answer, Message, MessageId, Reason, Timestamp};

/// A dead letter as it is shown.
#[derive(Clone, Debug)]
pub struct Letter {
    pub number: u64,
    pub message: Message<BodyRef>,
    pub reason: Reason,
    pub at: Timestamp,
    pub has_lost_its_body: bool,
}

/// A letter with its bodies.
pub struct WholeLetter {
    pub letter: Letter,
    pub delivery: Delivery,
    pub answer: Option<Answer>,
}

impl From<&(u64, DeadLetter)> for Letter {
    fn from((number, letter @ DeadLetter { stored, reason, at, .. }): &(u64, DeadLetter)) -> Self {
        Self {
            number: *number,
            message: stored.message.copy_with_body(stored.body()),
            reason: reason.clone(),
            at: *at,
            has_lost_its_body: letter.has_lost_its_body(),
        }
    }
}

impl Broker {
    pub fn dead_letter_count(&self) -> u64 {
        self.dead_letters.count()
    }

    pub fn keep_dead_letter(
        &mut self,
        round: &mut Round,
        stored: StoredMessage,
        reason: Reason,
        answer: Option<Answer>,
        audience: Audience,
    ) {
        round.emit(&stored, Step::DeadLettered);
        self.dead_letters.add(&mut round.ledger, stored, reason, answer, audience, round.wall);
    }

    pub fn dead_letters(
        &self,
        round: &mut Round,
        selection: &Selection,
        after: u64,
    ) -> Sweep<Vec<(u64, DeadLetter)>> {
        let mut found = self.dead_letters.page(&mut round.ledger, selection.id, after);
        let last = found.last().map(|(number, _)| *number);
        let resume = last.filter(|last| selection.before.is_none_or(|before| *last < before));
        found.retain(|(number, letter)| selection.includes(*number, letter));
        Sweep { found, resume }
    }

    /// Gives the reason for one of a message's dead letters here, if it has any.
    pub fn why_dead(&self, round: &mut Round, id: MessageId) -> Option<Reason> {
        let letters = self.dead_letters.page(&mut round.ledger, Some(id), 0).into_iter();
        letters.map(|(_, letter)| letter).find_map(|DeadLetter { stored, reason, .. }| {
            let is_its_own =
                !borrows_its_id(&stored.message) && stored.message.header.sending.is_original();
            is_its_own.then_some(reason)
        })
    }

    /// Takes out the letters of one message that the node itself has found to be spent.
    pub fn take_spent_letters(
        &mut self,
        round: &mut Round,
        id: MessageId,
        is_spent: impl Fn(&DeadLetter) -> bool,
    ) -> Vec<StoredMessage> {
        let letters = self.dead_letters.page(&mut round.ledger, Some(id), 0).into_iter();
        let spent = letters
            .filter(|(_, letter)| !borrows_its_id(&letter.stored.message) && is_spent(letter));
        spent
            .map(|(number, letter)| self.dead_letters.remove(&mut round.ledger, number, letter))
            .collect()
    }

    pub fn remove_dead_letter(
        &mut self,
        round: &mut Round,
        permit: Permit<DisposeOfLetter>,
    ) -> StoredMessage {
        let DisposeOfLetter { number, letter, .. } = permit.into_action();
        self.dead_letters.remove(&mut round.ledger, number, *letter)
    }
}
