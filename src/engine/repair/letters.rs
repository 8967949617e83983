//! Takes dead letters out to be redriven, mended or purged.

use std::time::Duration;

use super::RepairDesk;
use crate::engine::access::Caller;
use crate::engine::queue::{DeadLetter, Disposal, DisposeOfLetter};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{Cause, Header, Refusal};

/// What one step of a redrive or a purge has done.
#[derive(Default)]
pub struct Disposed {
    pub count: u64,
    /// Why a letter that the caller can see has stayed.
    pub refusal: Option<Refusal>,
}

impl RepairDesk<'_> {
    /// Gives the letter's message, unless it is to be redriven and its queue is missing or full.
    pub fn take_letter(
        &mut self,
        caller: &Caller,
        action: DisposeOfLetter,
    ) -> Result<Option<StoredMessage>, Refusal> {
        let permit = self.gate().authorise(caller, action)?;
        let DeadLetter { stored, reason, .. } = &*permit.letter;
        match &permit.disposal {
            Disposal::Redrive | Disposal::RedriveInto(_) if permit.letter.has_lost_its_body() => {
                return Err(Refusal::Conflict(format!(
                    "{} has given up its body, so it cannot be redriven",
                    stored.message.id
                )));
            }
            Disposal::Redrive | Disposal::RedriveInto(_)
                if reason.cause == Cause::Damaged
                    && self.round.ledger.body(stored.body()).is_err() =>
            {
                return Err(Refusal::Conflict(format!(
                    "the body of {} is gone from this node; if it came from another, redrive its dead letter there",
                    stored.message.id
                )));
            }
            Disposal::Redrive if self.check_room(&stored.message.header.to, stored).is_err() => {
                return Ok(None);
            }
            Disposal::RedriveInto(to) => self.check_diversion(stored, to)?,
            Disposal::Redrive => {
                self.gate().check_may_leave(&stored.message.header, &stored.message.header.to)?
            }
            Disposal::Purge => {}
        }
        let may_have_run = reason.cause.may_have_run();
        let mut stored = self.broker.remove_dead_letter(self.round, permit);
        stored.was_handed_over |= may_have_run;
        Ok(Some(stored))
    }

    /// Checks that a message with this header may be sent in the place of a dead one.
    pub fn check_mend(&self, original: &StoredMessage, mended: &Header) -> Result<(), Refusal> {
        self.round.rights.check_open(&original.message.header)?;
        self.gate().check_diversion(&original.message.header, &mended.to)?;
        self.gate().check_may_leave(mended, &mended.to)
    }
}

/// A redriven message keeps its id and gets a new life, of the network's default length at least.
pub fn renew(round: &Round, stored: &mut StoredMessage) {
    let age = round.now.since(std::mem::replace(&mut stored.born, round.now));
    let header = &mut stored.message.header;
    if let Some(watch) = &mut header.watch {
        watch.earlier_age += age;
    }
    header.lifetime = header.lifetime.max(round.topology().limits.ttl);
    header.delay = Duration::ZERO;
    if let Some(trail) = &mut header.trail {
        // Its own first visit must not make it look like a second copy.
        (trail.may_meet, trail.is_placed) = (false, false);
    }
}
