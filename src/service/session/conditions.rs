//! What became of a caller's messages, and the conditions by which that is judged.

use std::time::Duration;

use super::Session;
use crate::engine::WakeKey;
use crate::engine::overview::Fate;
use crate::envelope::outcome::{Assessment, NamedCondition};
use crate::model::{Condition, Event, Invalid, MessageId, Name, Outcome, Refusal};

impl Session {
    /// Says what has become of a message, and how its condition stands.
    pub async fn fate(&self, id: MessageId) -> Result<(Fate, Option<Assessment>), Refusal> {
        self.run(move |core, caller| {
            Ok((core.overview().fate(caller, id)?, core.conditions().assessment(caller, id, 0)?))
        })
        .await
    }

    /// It waits while the outcome is pending, and leaves out the first `skip` entries of the log.
    pub async fn outcome(
        &self,
        id: MessageId,
        wait: Duration,
        skip: u64,
    ) -> Result<Assessment, Refusal> {
        if !wait.is_zero() {
            let decided = self.wait(WakeKey::Message(id), wait, move |core, caller| {
                let assessment = core.conditions().assessment(caller, id, u64::MAX)?;
                Ok(assessment.is_none_or(|it| it.outcome != Outcome::Pending).then_some(()))
            });
            decided.await?;
        }
        self.run(move |core, caller| core.conditions().assess_any(caller, id, skip)).await
    }

    pub async fn define_condition(&self, name: Name, condition: Condition) -> Result<(), Refusal> {
        self.run(move |core, caller| core.conditions().define(caller, &name, &condition)).await
    }

    pub async fn delete_condition(&self, name: Name) -> Result<(), Refusal> {
        self.run(move |core, caller| core.conditions().delete(caller, &name)).await
    }

    pub async fn conditions(&self) -> Result<Vec<NamedCondition>, Refusal> {
        self.run(|core, caller| core.conditions().list(caller)).await
    }

    pub async fn replace_condition(
        &self,
        id: MessageId,
        part: String,
        name: Option<Name>,
        inline: Option<Condition>,
    ) -> Result<Assessment, Refusal> {
        let replaced = self.run(move |core, caller| {
            core.conditions().replace(caller, id, &part, name.as_ref(), inline.as_ref())?;
            core.conditions().assess_any(caller, id, 0)
        });
        replaced.await
    }

    pub async fn stop_evaluation(&self, id: MessageId) -> Result<Assessment, Refusal> {
        let stopped = self.run(move |core, caller| {
            core.conditions().stop(caller, id)?;
            core.conditions().assess_any(caller, id, 0)
        });
        stopped.await
    }

    /// An explicit receipt, for a message that the caller was handed.
    pub async fn confirm(&self, id: MessageId, event: Event) -> Result<(), Refusal> {
        if event == Event::Arrived {
            return Err(Refusal::BadOption(Invalid::new(
                "a recipient reports `read` or `processed`",
            )));
        }
        self.run(move |core, caller| core.conditions().confirm(caller, id, event)).await
    }
}
