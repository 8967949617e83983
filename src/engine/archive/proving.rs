//! Proofs of delivery, from the asking to the fetching. The signing is done outside the writer.

use super::desk::ArchiveDesk;
use crate::engine::Delivery;
use crate::engine::access::Caller;
use crate::engine::transfer::{CONTROL_LIFETIME, check_sender};
use crate::envelope::statement;
use crate::model::{
    Address, Ending, Feedback, Header, Invalid, MessageId, NodeName, Refusal, SignedStatements,
    Timestamp,
};
use crate::soap::xml::Element;

const SIGNED_AT_ONCE: usize = 256;
const BYTES_AT_ONCE: u64 = 4 << 20;

impl ArchiveDesk<'_> {
    pub(in crate::engine) fn check_proof_can_come(&self, header: &Header) -> Result<(), Refusal> {
        if header.feedback.contains(&Feedback::Proof) && self.round.rights.keys.is_none() {
            let cause =
                format!("`proof` needs keys, and node `{}` runs without --keys", self.round.me);
            return Err(Refusal::BadOption(Invalid::new(cause)));
        }
        Ok(())
    }

    /// The oldest, each with its number.
    pub fn unsigned_proofs(&mut self) -> Vec<(u64, Delivery, Timestamp, Ending)> {
        let mut bytes = 0;
        let unsigned =
            self.archiving.proofs.unsigned(&mut self.round.ledger, SIGNED_AT_ONCE).into_iter();
        let fitting = unsigned.take_while(|(_, proof)| {
            let before = bytes;
            bytes += proof.stored.size();
            before < BYTES_AT_ONCE
        });
        fitting
            .map(|(number, proof)| {
                (number, Delivery::load(self.round, &proof.stored), proof.time, proof.result)
            })
            .collect()
    }

    /// A node speaks only of its own queues, and only of messages that were sent from here.
    pub(in crate::engine) fn hear_proofs(
        &mut self,
        from: &NodeName,
        SignedStatements { signature, statements }: SignedStatements,
    ) {
        let read =
            |markup: String| Some((statement::read(&Element::parse(&markup).ok()?).ok()?, markup));
        let believed = statements
            .into_iter()
            .filter_map(read)
            .filter(|(it, _)| it.queue.node == *from && self.outbox.issued(it.id, &it.sender));
        let believed = Vec::from_iter(believed);
        let keep = self
            .archiving
            .archive
            .settings()
            .map_or(CONTROL_LIFETIME, |it| it.keep.max(CONTROL_LIFETIME));
        if !believed.is_empty() {
            self.archiving.proofs.keep(
                &mut self.round.ledger,
                signature,
                believed,
                self.round.now + keep,
            );
        }
    }

    /// Gives a message's signed proof, once one has come.
    pub fn proof(
        &mut self,
        caller: &Caller,
        id: MessageId,
        queue: Option<Address>,
    ) -> Result<Option<String>, Refusal> {
        check_sender(&self.gate(), self.outbox, caller, id)?;
        Ok(self.archiving.proofs.document(&mut self.round.ledger, id, queue))
    }
}
