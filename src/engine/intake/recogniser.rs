//! Tells a new message from a duplicate, and from the resend of a dead one.
//!
//! A resend and a redrive must never both run, so the node that has the dead letter decides
//! between them: a resend takes the letter's place there, unless a redrive came first.

use std::collections::BTreeMap;

use super::{Accepted, Fingerprint, Intake, OwnId, Remembered, Submission};
use crate::engine::archive::Archive;
use crate::engine::call::Calls;
use crate::engine::exchange::Exchanges;
use crate::engine::queue::{Broker, DeadLetter, Selection};
use crate::engine::record::State;
use crate::engine::round::Round;
use crate::engine::transfer::Outbox;
use crate::model::{Address, Cause, Header, MessageId, NodeName, Refusal};

pub enum Novelty<New = Fresh> {
    New(New),
    Duplicate(Accepted),
    /// Of the message at this place in the same request.
    Repeats(usize),
}

#[derive(Default)]
pub struct Fresh {
    /// Where it is to be remembered.
    pub fingerprint: Option<Fingerprint>,
    /// For a resend: the original's dead letter, if that is on this node.
    pub letter: Option<NumberedLetter>,
    /// For a resend: the message whose dead letter is at the destination.
    pub replaces: Option<MessageId>,
}

pub type NumberedLetter = (u64, Box<DeadLetter>);

pub struct Recogniser<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) intake: &'a Intake,
    pub(in crate::engine) archive: &'a mut Archive,
    pub(in crate::engine) broker: &'a Broker,
    pub(in crate::engine) exchanges: &'a Exchanges,
    pub(in crate::engine) calls: &'a Calls,
    pub(in crate::engine) outbox: &'a Outbox,
}

impl Recogniser<'_> {
    /// Finds the dead letter that a resend from another node is to replace. The error says why the
    /// resend has come too late.
    pub fn find_replaced(
        &mut self,
        original: MessageId,
        resend: &Header,
    ) -> Result<Option<NumberedLetter>, String> {
        let found =
            self.check_archive(original).and_then(|()| self.find_original(original, resend));
        found.map_err(|hindrance| {
            format!("it repeats {original}, and was not tried since {hindrance}")
        })
    }

    pub(in crate::engine) fn recognise_all(
        &mut self,
        submissions: &[Submission],
    ) -> Result<Vec<Novelty>, Refusal> {
        let mut seen = BTreeMap::new();
        let recognise = |(place, submission): (usize, &Submission)| {
            let (Some(own_id), header) = (&submission.own_id, &submission.draft.header) else {
                return Ok(match self.call_to_join(submission) {
                    Some(id) => Novelty::Duplicate(Accepted::Call(id)),
                    None => Novelty::New(Fresh::default()),
                });
            };
            let earlier = self.intake.recall(self.round, own_id, header)?;
            let print =
                earlier.as_ref().map_or_else(|| own_id.fingerprint(header, own_id.kind), |it| it.0);
            match (*seen.entry(print).or_insert((place, own_id.content)), earlier) {
                ((first, content), _) if content != own_id.content => {
                    Err(own_id.conflict(format_args!("message {} of this request", first + 1)))
                }
                ((first, _), _) if first != place => Ok(Novelty::Repeats(first)),
                (_, Some((_, earlier))) => self.compare(header, own_id, print, earlier),
                (_, None) => {
                    Ok(Novelty::New(Fresh { fingerprint: Some(print), ..Fresh::default() }))
                }
            }
        };
        submissions.iter().enumerate().map(recognise).collect()
    }

    fn call_to_join(&mut self, Submission { draft, client, .. }: &Submission) -> Option<MessageId> {
        let id = self.intake.abandoned_call(self.round, &draft.header, client.as_ref()?)?;
        self.calls.is_unanswered(self.round, id).then_some(id)
    }

    fn compare(
        &mut self,
        header: &Header,
        own_id: &OwnId,
        print: Fingerprint,
        earlier: Remembered,
    ) -> Result<Novelty, Refusal> {
        let id = earlier.accepted.id();
        let State::DeadLettered { at, reason } =
            State::of_sent(self.round, self.calls, self.outbox, id)
        else {
            let has_other_credentials = !own_id.asks_the_same_as(&earlier);
            let has_another_session =
                earlier.usage.is_some_and(|usage| usage.headers.caller != own_id.headers.caller);
            if (has_other_credentials || has_another_session)
                && self.calls.was_denied(self.round, id)
            {
                return Ok(Novelty::New(Fresh { fingerprint: Some(print), ..Fresh::default() }));
            }
            // A retry must not run again, and another caller must not get the first one's answer.
            if has_other_credentials {
                return Err(Refusal::Conflict(format!(
                    "it repeats the id and the content of the message {id} with other credentials, and that was not refused; \
                     a retry must have the same ones, and another message an id of its own"
                )));
            }
            if has_another_session {
                return Err(Refusal::Conflict(format!(
                    "it repeats the id and the content of the message {id}, but with another cookie or id in its HTTP headers; \
                     a retry must have the same ones, and another message an id of its own"
                )));
            }
            return Ok(Novelty::Duplicate(earlier.accepted));
        };
        let fresh = self.check_resend(header, &earlier, &at, reason.cause).map_err(|hindrance| {
            Refusal::Conflict(format!(
                "it repeats the message {id}, which was dead-lettered at `{at}` as `{}`, and is not tried again since {hindrance}; \
                 see to that message, or send this one under a new id", reason.cause
            ))
        })?;
        Ok(Novelty::New(Fresh { fingerprint: Some(print), ..fresh }))
    }

    fn check_resend(
        &mut self,
        header: &Header,
        earlier: &Remembered,
        at: &NodeName,
        cause: Cause,
    ) -> Result<Fresh, Hindrance> {
        let id = earlier.accepted.id();
        let to = &header.to;
        if !cause.allows_resend() {
            return Err(Hindrance::MayHaveRun);
        }
        if earlier.content.is_none() {
            return Err(Hindrance::NoDigest);
        }
        self.check_archive(id)?;
        if *at == self.round.me {
            let letter = self.find_original(id, header)?;
            return Ok(Fresh { letter, replaces: earlier.replaces, ..Fresh::default() });
        }
        if *at != to.node || (self.is_exchange(to) && cause != Cause::Unroutable) {
            return Err(Hindrance::Copies);
        }
        Ok(Fresh { replaces: Some(id), ..Fresh::default() })
    }

    /// A dead message can have had a second chance, by a redelivery or by a restore of its destination.
    fn check_archive(&mut self, id: MessageId) -> Result<(), Hindrance> {
        match self.archive.get(&mut self.round.ledger, id) {
            Some((_, entry)) if entry.tallies.redeliveries() > 0 => Err(Hindrance::Redelivered),
            Some((_, entry)) if entry.processed().is_some() => Err(Hindrance::MayHaveRun),
            _ => Ok(()),
        }
    }

    fn is_exchange(&self, to: &Address) -> bool {
        self.round.topology().exchange(to).is_some()
            || (to.node == self.round.me && self.exchanges.has(&to.name))
    }

    /// `None` if it has left no dead letter, or that was purged.
    fn find_original(
        &mut self,
        id: MessageId,
        resend: &Header,
    ) -> Result<Option<NumberedLetter>, Hindrance> {
        let selection = Selection { id: Some(id), ..Selection::default() };
        let mut letters = self.broker.dead_letters(self.round, &selection, 0).found;
        letters.retain(|(_, letter)| {
            let header = &letter.stored.message.header;
            header.sender == resend.sender && !header.to.name.is_reserved()
        });
        let Some((number, letter)) = letters.pop() else {
            let places = self.broker.queues().places_of(&mut self.round.ledger, id);
            let waits = places.iter().any(|(queue, _)| self.round.here(queue) == resend.to);
            return match (self.intake.was_redriven(self.round, id), self.is_exchange(&resend.to)) {
                (true, _) => Err(Hindrance::Redriven),
                (_, true) => Err(Hindrance::Copies),
                _ if waits => Err(Hindrance::Restored),
                _ => Ok(None),
            };
        };
        if !letters.is_empty()
            || (self.is_exchange(&resend.to) && letter.stored.message.header.to != resend.to)
        {
            Err(Hindrance::Copies)
        } else if !letter.reason.cause.allows_resend() {
            Err(Hindrance::MayHaveRun)
        } else {
            Ok(Some((number, letter.into())))
        }
    }
}

/// Why a dead message is not tried again when its sender resends it.
#[derive(Debug, thiserror::Error)]
enum Hindrance {
    #[error("that may have run")]
    MayHaveRun,
    #[error("that was redriven or mended")]
    Redriven,
    #[error("an operator has redelivered that")]
    Redelivered,
    #[error("a restore has put that back in its queue")]
    Restored,
    #[error("other copies of that may have run")]
    Copies,
    #[error("an older release accepted that, and kept nothing to compare this one with")]
    NoDigest,
}
