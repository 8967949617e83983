//! Delivery conditions: this node's evaluations, and the receipts that it owes to others'.

mod evaluate;
mod manage;
mod receipts;

use self::receipts::Receipts;
use super::Evaluations;
use crate::engine::round::Round;
use crate::engine::transfer::Outbox;
use crate::ledger::StoredMessage;
use crate::model::{Address, Condition, MessageId, Name, News, NodeName, Priority, Timestamp};

pub use self::receipts::ReadFrom;

pub struct Conditions {
    evaluations: Evaluations,
    receipts: Receipts,
    unsent: Vec<Unsent>,
}

/// What it has for the core to carry, in the same commit.
pub enum Unsent {
    Notice { to: NodeName, priority: Priority, about: MessageId, news: News },
    Outcome(Box<StoredMessage>),
}

/// What a sender asks for, once it has been checked.
pub struct Terms {
    pub name: Option<Name>,
    pub condition: Condition,
    pub outcome_to: Option<Address>,
    pub group: Option<MessageId>,
}

impl Conditions {
    pub fn load(Round { ledger, .. }: &mut Round) -> Self {
        Self {
            evaluations: Evaluations::load(ledger),
            receipts: Receipts::load(ledger),
            unsent: Vec::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.evaluations.next_deadline().into_iter().chain(self.receipts.next_deadline()).min()
    }

    pub fn tick(&mut self, round: &mut Round, outbox: &Outbox) {
        self.receipts.tick(&mut round.ledger, round.now);
        for id in self.evaluations.take_due(&mut round.ledger, round.now) {
            self.hear_reports(round, outbox, id, &round.me.clone(), Vec::new());
        }
    }

    pub fn pending_count(&self) -> u64 {
        self.evaluations.pending
    }

    pub fn take_unsent(&mut self) -> Vec<Unsent> {
        self.gather_reports();
        std::mem::take(&mut self.unsent)
    }
}
