//! Carries what the archive sends again, and its proofs.

use super::Core;
use super::release::Enter;
use crate::engine::access::Caller;
use crate::engine::archive::{Archived, Redelivered, Search};
use crate::engine::exchange::Arrival;
use crate::engine::queue::DeadLetter;
use crate::engine::repair::divert;
use crate::engine::room::Claim;
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, MessageId, News, NodeName, Priority, Refusal, Repeat, Role, SignedStatements,
};

impl Core {
    /// The stream takes over the hold on its body.
    pub(super) fn send(&mut self, stored: StoredMessage) {
        let position = self.transport.send(&mut self.round, &stored);
        if position != stored.message.id.position && stored.message.header.is_from_an_application()
        {
            self.archiving.archive.note_carried(&mut self.round.ledger, position, &stored);
        }
    }

    /// Each batch goes to an origin, and names one of its messages.
    pub fn send_proofs(
        &mut self,
        numbers: &[u64],
        signed: Vec<(NodeName, MessageId, SignedStatements)>,
    ) {
        numbers
            .iter()
            .for_each(|number| self.archiving.proofs.settle(&mut self.round.ledger, *number));
        signed.into_iter().for_each(|(origin, about, signed)| {
            self.notify(&origin, Priority::default(), about, News::Proofs(signed))
        });
    }

    /// It stops at the first message that cannot go, so that none overtakes it.
    pub fn redeliver(
        &mut self,
        caller: &Caller,
        search: &Search,
        into: Option<&Address>,
        after: u64,
    ) -> Result<Redelivered, Refusal> {
        let Sweep { found, resume } = self.archive().search(caller, search, after)?;
        let mut done = Redelivered { next: resume, ..Redelivered::default() };
        for archived in found {
            if archived.hindrance.is_some() {
                done.skipped += 1;
                continue;
            }
            let before = archived.number - 1;
            let into = into.or(search.queue_of(&archived.entry));
            if let Err(refusal) = self.redeliver_one(archived, into) {
                return Ok(Redelivered {
                    next: Some(before),
                    refusal: Some(refusal.to_string()),
                    ..done
                });
            }
            done.count += 1;
        }
        Ok(done)
    }

    fn redeliver_one(&mut self, archived: Archived, into: Option<&Address>) -> Result<(), Refusal> {
        self.round.check_room(Claim::Intake, 0)?;
        let entry = &archived.entry;
        match into {
            Some(into) => self.repairs().check_diversion(&entry.stored(), into)?,
            None => self.space().check(&entry.header.to, 1, entry.content.bytes).map(drop)?,
        }
        if self.redrive_own_letter(entry.id, into) {
            return Ok(());
        }
        let stored = self.archive().take_again(archived)?;
        let (stored, enter): (_, Enter) = match into {
            Some(into) => (divert(stored, into), Self::place),
            None => (stored, Self::enqueue),
        };
        if stored.message.header.to.node == self.round.me {
            self.take_in_turn(stored, Arrival::Redriven, enter);
        } else {
            self.dispatch(stored, enter);
        }
        Ok(())
    }

    /// A message that died here on its way to another node is its own redelivery. Says whether there was one.
    fn redrive_own_letter(&mut self, id: MessageId, into: Option<&Address>) -> bool {
        let me = self.round.me.clone();
        let died_on_its_way = |letter: &DeadLetter| {
            let header = &letter.stored.message.header;
            header.to.node != me && header.trail.is_none() && header.is_from_an_application()
        };
        let letters = self.broker.take_spent_letters(&mut self.round, id, died_on_its_way);
        let has_any = !letters.is_empty();
        for mut stored in letters {
            let header = &mut stored.message.header;
            // A caller had its answer when the call died.
            (header.role, header.repeat) = (Role::OneWay, Some(Repeat::Redelivery));
            stored.was_handed_over = true;
            match into {
                Some(into) => self.redrive(divert(stored, into), Self::place),
                None => self.redrive(stored, Self::enqueue),
            }
        }
        has_any
    }

    /// Erases a message and its reply, and says whether this node has either elsewhere too.
    pub fn erase(
        &mut self,
        caller: &Caller,
        id: MessageId,
        reason: String,
    ) -> Result<bool, Refusal> {
        let erased = self.archive().erase(caller, id, reason)?;
        Ok(erased.into_iter().any(|id| self.overview().holds(id)))
    }
}
