//! The client's side of delivery conditions.

use std::time::Duration;

use super::{Client, Error};
use crate::envelope::outcome::{Assessment, NamedCondition};
use crate::envelope::queue::{self as op, EnqueuedGroup, Outgoing};
use crate::model::{Condition, Event, MessageId, Name, Target};

impl Client {
    /// Names a condition, or changes what the name means for later messages.
    pub async fn define_condition(
        &mut self,
        name: &Name,
        condition: Condition,
    ) -> Result<(), Error> {
        self.ask(op::DefineCondition { name: name.clone(), condition }).await.map(drop)
    }

    /// Removes a defined condition, if it is there.
    pub async fn delete_condition(&mut self, name: &Name) -> Result<(), Error> {
        self.ask(op::DeleteCondition { name: name.clone() }).await.map(drop)
    }

    /// The node's named conditions.
    pub async fn conditions(&mut self) -> Result<Vec<NamedCondition>, Error> {
        Ok(self.ask(op::ListConditions {}).await?.conditions)
    }

    /// Stores all of the messages or none. The group succeeds if each of them does.
    pub async fn enqueue_group(
        &mut self,
        messages: Vec<Outgoing>,
        outcome_to: Option<Target>,
    ) -> Result<EnqueuedGroup, Error> {
        self.ask(op::EnqueueGroup { messages, outcome_to }).await
    }

    /// Where a message or a group stands. It waits up to `wait` for a condition to be decided.
    pub async fn outcome(&mut self, id: MessageId, wait: Duration) -> Result<Assessment, Error> {
        self.ask_waiting(op::QueryOutcome { id, wait: Some(wait), skip: None }, wait).await
    }

    /// Replaces one part of a pending condition, such as `2.1`, or with `""` the whole.
    pub async fn replace_condition(
        &mut self,
        id: MessageId,
        part: &str,
        condition: Condition,
    ) -> Result<Assessment, Error> {
        self.ask(op::ReplaceCondition {
            id,
            part: Some(part.into()),
            condition_name: None,
            condition: Some(condition),
        })
        .await
    }

    /// Ends a pending evaluation as `stopped`. The message travels on.
    pub async fn stop_evaluation(&mut self, id: MessageId) -> Result<Assessment, Error> {
        self.ask(op::StopEvaluation { id }).await
    }

    /// Reports that this application has read or processed a message that it was handed.
    pub async fn send_receipt(&mut self, id: MessageId, event: Event) -> Result<(), Error> {
        self.ask(op::SendReceipt { id, event }).await.map(drop)
    }
}
