//! What applications ask about conditions and receipts.

use super::Conditions;
use super::receipts::ReadFrom;
use crate::engine::access::actions::{DefineCondition, DeleteCondition, OwnAffairs};
use crate::engine::access::{Caller, Gate, Names};
use crate::engine::call::Calls;
use crate::engine::record::{State, forgotten};
use crate::engine::round::Round;
use crate::engine::transfer::{Outbox, check_sender};
use crate::envelope::outcome::{Assessment, NamedCondition};
use crate::model::{Address, Condition, Event, MessageId, Name, Outcome, Refusal, Stage, Watched};

/// How many pending conditions an operator is shown.
const SHOWN: usize = 100;

pub struct ConditionDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) conditions: &'a mut Conditions,
    pub(in crate::engine) names: Names<'a>,
    pub(in crate::engine) calls: &'a Calls,
    pub(in crate::engine) outbox: &'a Outbox,
}

impl ConditionDesk<'_> {
    fn gate(&self) -> Gate<'_> {
        self.round.gate(self.names)
    }

    pub fn soonest(&mut self) -> Vec<Assessment> {
        self.conditions.assessments(self.round, SHOWN)
    }

    pub fn define(
        &mut self,
        caller: &Caller,
        name: &Name,
        condition: &Condition,
    ) -> Result<(), Refusal> {
        self.gate().authorise(caller, DefineCondition(name))?;
        self.conditions.define(self.round, name, condition)
    }

    pub fn delete(&mut self, caller: &Caller, name: &Name) -> Result<(), Refusal> {
        self.gate().authorise(caller, DeleteCondition(name))?;
        self.conditions.undefine(self.round, name)
    }

    pub fn list(&mut self, caller: &Caller) -> Result<Vec<NamedCondition>, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.definitions(self.round)
    }

    pub fn replace(
        &mut self,
        caller: &Caller,
        id: MessageId,
        path: &str,
        name: Option<&Name>,
        inline: Option<&Condition>,
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        let new = self.conditions.choose(self.round, name, inline)?;
        self.conditions.replace(self.round, self.outbox, id, permit.holder(), path, new)
    }

    pub fn stop(&mut self, caller: &Caller, id: MessageId) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.stop(self.round, id, permit.holder())
    }

    /// `None` for a message that has no condition.
    pub fn assessment(
        &mut self,
        caller: &Caller,
        id: MessageId,
        skip: u64,
    ) -> Result<Option<Assessment>, Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        Ok(self.conditions.assessment(self.round, id, permit.holder(), skip))
    }

    /// With no condition, success is reaching the queue, as the stream's acknowledgements show.
    pub fn assess_any(
        &mut self,
        caller: &Caller,
        id: MessageId,
        skip: u64,
    ) -> Result<Assessment, Refusal> {
        if let Some(assessment) = self.assessment(caller, id, skip)? {
            return Ok(assessment);
        }
        check_sender(&self.gate(), self.outbox, caller, id)?;
        Ok(match State::of_sent(self.round, self.calls, self.outbox, id) {
            State::InTransit => Assessment::bare(id, Outcome::Pending, None),
            State::DeadLettered { reason, .. } if reason.stage == Stage::OnTheWay => {
                Assessment::bare(id, Outcome::Failure, Some(reason.to_string()))
            }
            State::Forgotten => return Err(forgotten(id)),
            _ => Assessment::bare(id, Outcome::Success, Some("it reached its queue".into())),
        })
    }

    pub fn note_read(&mut self, copy: &Watched, recipient: &Address) {
        let source =
            if self.gate().is_channel(&copy.queue) { ReadFrom::Channel } else { ReadFrom::Queue };
        self.conditions.note_read(self.round, copy, recipient, source);
    }

    pub fn confirm(&mut self, caller: &Caller, id: MessageId, event: Event) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.confirm(self.round, permit.holder(), id, event)
    }
}
