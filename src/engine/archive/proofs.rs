//! Proofs of delivery: at a destination those that are still to be signed, and at an origin those that have come.

use crate::engine::event::UnsignedProof;
use crate::envelope::statement;
use crate::ledger::{AnyTable, Expiring, ExpiringTable, Ledger, Span, Table};
use crate::model::{Address, Ending, MessageId, Statement, Timestamp};

const UNSIGNED: Table<u64, UnsignedProof> = Table::of_messages("proofs_unsigned");
/// The statement about each message and queue, with the number of its signature.
const STATEMENTS: ExpiringTable<(MessageId, Address), (String, u64)> =
    ExpiringTable::new("proofs", "proof_deadlines");
const SIGNATURES: ExpiringTable<u64, String> =
    ExpiringTable::new("proof_signatures", "proof_signature_deadlines");

pub const TABLES: &[&dyn AnyTable] =
    &[&UNSIGNED, &STATEMENTS.rows, &STATEMENTS.deadlines, &SIGNATURES.rows, &SIGNATURES.deadlines];

pub struct Proofs {
    statements: Expiring<(MessageId, Address), (String, u64)>,
    signatures: Expiring<u64, String>,
}

impl Proofs {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self {
            statements: Expiring::load(ledger, STATEMENTS),
            signatures: Expiring::load(ledger, SIGNATURES),
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.statements.next_deadline().into_iter().chain(self.signatures.next_deadline()).min()
    }

    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) {
        self.statements.take_due(ledger, now);
        self.signatures.take_due(ledger, now);
    }

    pub fn owe(&self, ledger: &mut Ledger, proof: &UnsignedProof) {
        let number = ledger.next_serial();
        ledger.insert(&UNSIGNED, &number, proof);
    }

    pub fn unsigned(&self, ledger: &mut Ledger, most: usize) -> Vec<(u64, UnsignedProof)> {
        ledger.scan(&UNSIGNED, Span::all(), most)
    }

    pub fn settle(&self, ledger: &mut Ledger, number: u64) {
        ledger.take(&UNSIGNED, &number).into_iter().for_each(|proof| ledger.release(proof.stored));
    }

    /// A later result takes the place of an earlier one, unless that would unsay that it was processed.
    pub fn keep(
        &mut self,
        ledger: &mut Ledger,
        signature: String,
        statements: Vec<(Statement, String)>,
        until: Timestamp,
    ) {
        let number = ledger.next_serial();
        self.signatures.put(ledger, number, signature, until);
        for (Statement { id, queue, result, .. }, markup) in statements {
            let key = (id, queue);
            if !matches!(result, Ending::Failed(_)) || self.statements.get(ledger, &key).is_none() {
                self.statements.put(ledger, key, (markup, number), until);
            }
        }
    }

    /// That of the copy in this queue, or else of any.
    pub fn document(
        &self,
        ledger: &mut Ledger,
        id: MessageId,
        queue: Option<Address>,
    ) -> Option<String> {
        let (markup, number) = self.statements.first_in(
            ledger,
            queue.map_or(Span::prefix(&id), |queue| Span::prefix(&(id, queue))),
        )?;
        Some(statement::document(&markup, &self.signatures.get(ledger, &number)?))
    }
}
