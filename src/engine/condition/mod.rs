//! Delivery conditions: this node's evaluations, what their receipts add up to, and the receipts
//! that it owes to other nodes. It leaves notices and outcomes for the core to carry.

mod desk;
mod evaluate;
mod evaluations;
mod manage;
mod party;
mod readers;
mod receipts;
mod tally;

use self::receipts::Receipts;
use crate::engine::round::Round;
use crate::engine::transfer::Outbox;
use crate::ledger::StoredMessage;
use crate::model::{Address, Condition, MessageId, Name, News, NodeName, Priority, Timestamp};

pub use desk::ConditionDesk;
pub use evaluations::{Evaluation, Evaluations, MessageEvaluation, Question, Subject};
pub use readers::{LATEST_BIRTHS, READERS, Reader};
pub use tally::{EvaluationStanding, Tally};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] = &[evaluations::TABLES, readers::TABLES];

/// What a sender asks to have evaluated, and where it wants the outcome.
#[derive(Clone, Default)]
pub struct ConditionRequest {
    pub(in crate::engine) name: Option<Name>,
    pub(in crate::engine) inline: Option<Box<Condition>>,
    pub(in crate::engine) outcome_to: Option<Address>,
    pub(in crate::engine) group: Option<MessageId>,
}

impl ConditionRequest {
    /// `None` if the sender asks for nothing.
    pub fn of(
        name: Option<Name>,
        inline: Option<Condition>,
        outcome_to: Option<Address>,
    ) -> Option<Self> {
        let is_any = name.is_some() || inline.is_some() || outcome_to.is_some();
        is_any.then(|| Self { name, inline: inline.map(Box::new), outcome_to, group: None })
    }
}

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

#[cfg(test)]
mod tests;
