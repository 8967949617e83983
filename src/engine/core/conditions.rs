//! What applications ask of the core about conditions and receipts.

use super::Core;
use crate::engine::access::Caller;
use crate::engine::access::actions::{DefineCondition, DeleteCondition, OwnAffairs};
use crate::engine::call::State;
use crate::engine::condition::conditions::ReadFrom;
use crate::envelope::outcome::{Assessment, NamedCondition};
use crate::model::{Address, Condition, Event, MessageId, Name, Outcome, Refusal, Stage, Watched};

impl Core {
    pub fn define_condition(
        &mut self,
        caller: &Caller,
        name: &Name,
        condition: &Condition,
    ) -> Result<(), Refusal> {
        self.gate().authorise(caller, DefineCondition(name))?;
        self.conditions.define(&mut self.round, name, condition)
    }

    pub fn delete_condition(&mut self, caller: &Caller, name: &Name) -> Result<(), Refusal> {
        self.gate().authorise(caller, DeleteCondition(name))?;
        self.conditions.undefine(&mut self.round, name)
    }

    pub fn conditions(&mut self, caller: &Caller) -> Result<Vec<NamedCondition>, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.definitions(&mut self.round)
    }

    pub fn replace_condition(
        &mut self,
        caller: &Caller,
        id: MessageId,
        path: &str,
        new: (Option<&Name>, Option<&Condition>),
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.replace(
            &mut self.round,
            self.transport.outbox(),
            (id, permit.holder()),
            path,
            new,
        )
    }

    pub fn stop_evaluation(&mut self, caller: &Caller, id: MessageId) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.stop(&mut self.round, id, permit.holder())
    }

    /// `None` for a message that has no condition.
    pub fn assessment(
        &mut self,
        caller: &Caller,
        id: MessageId,
        skip: u64,
    ) -> Result<Option<Assessment>, Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        Ok(self.conditions.assessment(&mut self.round, id, permit.holder(), skip))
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
        Ok(match self.state(caller, id)? {
            State::InTransit => Assessment::bare(id, Outcome::Pending, None),
            State::DeadLettered { reason, .. } if reason.stage == Stage::OnTheWay => {
                Assessment::bare(id, Outcome::Failure, Some(reason.to_string()))
            }
            _ => Assessment::bare(id, Outcome::Success, Some("it reached its queue".into())),
        })
    }

    pub fn note_read(&mut self, copy: &Watched, recipient: &Address) {
        let source =
            if self.gate().is_channel(&copy.queue) { ReadFrom::Channel } else { ReadFrom::Queue };
        self.conditions.note_read(&mut self.round, copy, recipient, source);
    }

    pub fn confirm(&mut self, caller: &Caller, id: MessageId, event: Event) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, OwnAffairs)?;
        self.conditions.confirm(&mut self.round, permit.holder(), id, event)
    }
}
