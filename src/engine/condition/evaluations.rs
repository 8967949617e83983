//! Named conditions, evaluations and their delivery logs. All are rows, so those that wait cost
//! neither memory nor CPU.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Tally;
use crate::ledger::{AnyTable, Expiring, ExpiringTable, Ledger, Span, Table};
use crate::model::{
    Address, Condition, MessageId, Name, NodeName, Outcome, Priority, Refusal, Report, Timestamp,
};

const DEFINED: Table<Name, Condition> = Table::new("conditions");
const LOG: Table<(MessageId, u64), Report> = Table::new("delivery_log");
/// The numbers of defined conditions, and of pending evaluations.
const COUNTS: Table<(), (u64, u64)> = Table::new("condition_counts");
const EVALUATIONS: ExpiringTable<MessageId, Evaluation> =
    ExpiringTable::new("evaluations", "evaluation_deadlines");

pub const TABLES: &[&dyn AnyTable] =
    &[&DEFINED, &LOG, &COUNTS, &EVALUATIONS.rows, &EVALUATIONS.deadlines];
const MAX_DEFINED: u64 = 100_000;

#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub struct Evaluation {
    #[n(0)]
    pub sender: Address,
    #[n(1)]
    pub outcome_to: Option<Address>,
    #[n(2)]
    pub outcome: Outcome,
    #[n(3)]
    pub reason: Option<String>,
    /// When a pending one is looked at again, and when any other is forgotten.
    #[n(4)]
    pub due: Timestamp,
    #[n(5)]
    pub subject: Subject,
}

#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub enum Subject {
    #[n(0)]
    Message(#[n(0)] Box<MessageEvaluation>),
    #[n(1)]
    Group {
        #[n(0)]
        members: Vec<MessageId>,
        #[n(1)]
        undecided: usize,
    },
}

/// One message and its condition.
#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub struct MessageEvaluation {
    #[n(0)]
    pub name: Option<Name>,
    #[n(1)]
    pub condition: Condition,
    #[n(2)]
    pub addressed: NodeName,
    #[n(3)]
    pub priority: Priority,
    #[n(4)]
    pub accepted: Timestamp,
    #[n(5)]
    pub lifetime: Duration,
    #[n(6)]
    pub group: Option<MessageId>,
    #[n(7)]
    pub tally: Tally,
    #[n(8)]
    pub questions: Vec<Question>,
    #[n(9)]
    pub logged: u64,
    /// The message is known not to be sealed, so its outcome may quote what a service said of it.
    #[cbor(n(10), default)]
    pub is_quotable: bool,
}

/// A node has been asked what happened up to an age.
#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub struct Question {
    #[n(0)]
    pub node: NodeName,
    #[n(1)]
    pub window: Duration,
    #[n(2)]
    pub until: Timestamp,
}

impl MessageEvaluation {
    pub fn log(&mut self, ledger: &mut Ledger, id: MessageId, report: &Report) {
        ledger.insert(&LOG, &(id, self.logged), report);
        self.logged += 1;
    }

    pub fn reports(
        &self,
        ledger: &mut Ledger,
        id: MessageId,
        skip: u64,
        limit: usize,
    ) -> Vec<Report> {
        let rows = ledger.scan(&LOG, Span::prefix(&id).from(&(id, skip)), limit);
        rows.into_iter().map(|(_, report)| report).collect()
    }
}

pub struct Evaluations {
    rows: Expiring<MessageId, Evaluation>,
    defined: u64,
    pub pending: u64,
}

impl Evaluations {
    pub fn load(ledger: &mut Ledger) -> Self {
        let (defined, pending) = ledger.get(&COUNTS, &()).unwrap_or_default();
        Self { rows: Expiring::load(ledger, EVALUATIONS), defined, pending }
    }

    pub fn get(&self, ledger: &mut Ledger, id: MessageId) -> Option<Evaluation> {
        self.rows.get(ledger, &id)
    }

    pub fn put(&mut self, ledger: &mut Ledger, id: MessageId, evaluation: Evaluation) {
        let is_pending =
            |evaluation: &Evaluation| u64::from(evaluation.outcome == Outcome::Pending);
        let more = is_pending(&evaluation);
        let due = evaluation.due;
        let fewer = self.rows.put(ledger, id, evaluation, due).as_ref().map_or(0, is_pending);
        self.recount(ledger, self.defined, self.pending + more - fewer);
    }

    fn recount(&mut self, ledger: &mut Ledger, defined: u64, pending: u64) {
        if (defined, pending) != (self.defined, self.pending) {
            (self.defined, self.pending) = (defined, pending);
            ledger.put(&COUNTS, &(), &(defined, pending));
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.rows.next_deadline()
    }

    /// Forgets the decided ones whose retention has ended, and gives the pending ones that are due.
    pub fn take_due(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<MessageId> {
        let mut pending = Vec::new();
        for (id, evaluation) in self.rows.take_due(ledger, now) {
            if evaluation.outcome == Outcome::Pending {
                self.rows.put(ledger, id, evaluation, now);
                pending.push(id);
            } else if let Subject::Message(subject) = evaluation.subject {
                (0..subject.logged).for_each(|number| ledger.delete(&LOG, &(id, number)));
            }
        }
        pending
    }

    pub fn soonest(&self, ledger: &mut Ledger, limit: usize) -> Vec<(MessageId, Evaluation)> {
        self.rows.soonest(ledger, limit)
    }

    pub fn definition(&self, ledger: &mut Ledger, name: &Name) -> Option<Condition> {
        ledger.get(&DEFINED, name)
    }

    pub fn definitions(&self, ledger: &mut Ledger) -> Vec<(Name, Condition)> {
        ledger.all(&DEFINED)
    }

    pub fn define(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        condition: &Condition,
    ) -> Result<(), Refusal> {
        let defined = self.defined + u64::from(self.definition(ledger, name).is_none());
        if defined > MAX_DEFINED {
            return Err(Refusal::Full(format!(
                "this node has its limit of {MAX_DEFINED} conditions"
            )));
        }
        ledger.put(&DEFINED, name, condition);
        self.recount(ledger, defined, self.pending);
        Ok(())
    }

    pub fn undefine(&mut self, ledger: &mut Ledger, name: &Name) {
        let gone = u64::from(ledger.take(&DEFINED, name).is_some());
        self.recount(ledger, self.defined - gone, self.pending);
    }
}
