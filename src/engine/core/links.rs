//! What the connections to neighbours, and couriers, ask of the core.

use super::Core;
use crate::engine::forward::{BULLETINS, Loss, Turn};
use crate::model::{Batch, Bulletin, NodeName, Receipt, Subject};

impl Core {
    /// The receipt may be given out once the round is committed.
    pub fn receive(&mut self, neighbour: &NodeName, batch: Batch) -> Receipt {
        let (receipt, arrived) = self.transport.receive(&mut self.round, neighbour, batch);
        arrived.into_iter().for_each(|stored| self.arrive(stored));
        receipt
    }

    /// The stored bulletins, by subject.
    pub fn bulletins(&mut self) -> std::collections::BTreeMap<String, Bulletin> {
        self.round.ledger.all(&BULLETINS).into_iter().collect()
    }

    pub fn keep_bulletins(&mut self, bulletins: Vec<(Subject, Bulletin)>, obsolete: Vec<Subject>) {
        for subject in obsolete {
            self.round.ledger.delete(&BULLETINS, &subject.to_string());
        }
        for (subject, bulletin) in bulletins {
            self.round.ledger.put(&BULLETINS, &subject.to_string(), &bulletin);
        }
    }

    pub fn begin_turn(&mut self, neighbour: &NodeName, turn: Turn, receipt: Option<Receipt>) {
        self.transport.begin_turn(&mut self.round, neighbour, turn, receipt);
    }

    pub fn lose_link(&mut self, neighbour: &NodeName, turn: Option<Turn>, loss: Loss) {
        self.transport.lose_link(&mut self.round, neighbour, turn, loss);
    }

    pub fn offer(&mut self, neighbour: &NodeName, turn: Turn, most_bytes: u64) -> Option<Batch> {
        self.transport.offer(&mut self.round, neighbour, turn, most_bytes)
    }

    pub fn offer_nothing(&mut self, neighbour: &NodeName, turn: Turn) -> Batch {
        self.transport.offer_nothing(&mut self.round, neighbour, turn)
    }

    pub fn begin_export(&mut self, neighbour: &NodeName) -> Vec<Receipt> {
        self.transport.begin_export(&mut self.round, neighbour)
    }

    pub fn export_page(&mut self, neighbour: &NodeName) -> Option<Batch> {
        self.transport.export_page(&mut self.round, neighbour)
    }

    pub fn import_receipts(&mut self, neighbour: &NodeName, receipts: Vec<Receipt>) {
        self.transport.import_receipts(&mut self.round, neighbour, receipts);
    }

    /// Gives how many of its items were declined.
    pub fn import_page(&mut self, neighbour: &NodeName, page: Batch) -> usize {
        let receipt = self.receive(neighbour, page);
        let declined = receipt.declined.len();
        self.transport.keep_receipt(&mut self.round, neighbour, receipt);
        declined
    }
}
