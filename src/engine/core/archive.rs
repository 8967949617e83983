//! Puts messages into the archive, and asks their destinations what becomes of them.

use super::Core;
use crate::engine::access::Caller;
use crate::engine::archive::{Direction, Labels};
use crate::ledger::StoredMessage;
use crate::model::{Feedback, MessageId, Refusal, Timestamp};

impl Core {
    pub(super) fn archive_sent(&mut self, stored: &mut StoredMessage, labels: Option<Labels>) {
        let header = &mut stored.message.header;
        if self.archiving.archive.settings().is_none() {
            return;
        }
        if header.is_from_an_application() {
            header.feedback.push(Feedback::Updates);
        }
        let direction =
            if header.to.node == self.round.me { Direction::Local } else { Direction::Sent };
        self.archiving.keep(&mut self.round, stored, direction, labels);
    }

    /// The stream takes over the hold on its body.
    pub(super) fn send(&mut self, stored: &StoredMessage) {
        let position = self.transport.send(&mut self.round, stored);
        if position != stored.message.id.position && stored.message.header.is_from_an_application()
        {
            self.archiving.archive.note_carried(&mut self.round.ledger, position, stored);
        }
    }

    /// One step for a destination that has gone back in time.
    pub(super) fn refill(&mut self) {
        if let Some(pending @ (stream, _)) = self.transport.outbox().next_refill() {
            let page = self.archiving.archive.account_for(
                &mut self.round.ledger,
                pending,
                self.round.wall,
            );
            self.transport.refill(&mut self.round, stream, page);
        }
        for run in self.transport.take_lost() {
            self.calls
                .note_loss(&mut self.round, run)
                .into_iter()
                .for_each(|fault| self.enqueue(fault));
        }
    }

    /// When a service or a consumer took the last of its copies, if the archive knows.
    pub fn processed(
        &mut self,
        caller: &Caller,
        id: MessageId,
    ) -> Result<Option<Timestamp>, Refusal> {
        self.check_sender(caller, id)?;
        Ok(self
            .archiving
            .archive
            .get(&mut self.round.ledger, id)
            .and_then(|(_, entry)| Some(entry.processed()?.at)))
    }
}
