//! What the connections to neighbours, couriers and operators ask of the links.

use std::collections::{BTreeMap, BTreeSet};

use super::Transport;
use crate::engine::forward::{BULLETINS, Loss, Turn};
use crate::engine::round::Round;
use crate::model::{Batch, Bulletin, NodeName, Receipt, Refusal, Subject, Switch};

pub struct LinkDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) transport: &'a mut Transport,
}

impl LinkDesk<'_> {
    /// The stored bulletins, by subject.
    pub fn bulletins(&mut self) -> BTreeMap<String, Bulletin> {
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
        self.transport.begin_turn(self.round, neighbour, turn, receipt);
    }

    pub fn lose_link(&mut self, neighbour: &NodeName, turn: Option<Turn>, loss: Loss) {
        self.transport.lose_link(self.round, neighbour, turn, loss);
    }

    pub fn offer(&mut self, neighbour: &NodeName, turn: Turn, most_bytes: u64) -> Option<Batch> {
        self.transport.offer(self.round, neighbour, turn, most_bytes)
    }

    pub fn offer_nothing(&mut self, neighbour: &NodeName, turn: Turn) -> Batch {
        self.transport.offer_nothing(self.round, neighbour, turn)
    }

    pub fn begin_export(&mut self, neighbour: &NodeName) -> Vec<Receipt> {
        self.transport.begin_export(self.round, neighbour)
    }

    pub fn export_page(&mut self, neighbour: &NodeName) -> Option<Batch> {
        self.transport.export_page(self.round, neighbour)
    }

    pub fn import_receipts(&mut self, neighbour: &NodeName, receipts: Vec<Receipt>) {
        self.transport.import_receipts(self.round, neighbour, receipts);
    }

    pub fn paused_links(&mut self) -> BTreeSet<NodeName> {
        self.transport.paused_links(self.round)
    }

    pub fn switch_link(
        &mut self,
        neighbour: &NodeName,
        switch: Switch,
    ) -> Result<BTreeSet<NodeName>, Refusal> {
        self.transport.switch_link(self.round, neighbour, switch)
    }
}
