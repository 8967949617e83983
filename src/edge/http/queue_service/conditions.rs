//! Defining conditions, following their evaluation, and explicit receipts.

use super::Desk;
use crate::envelope::outcome::Assessment;
use crate::envelope::queue::{
    Conditions, DefineCondition, DeleteCondition, Done, EnqueueGroup, EnqueuedGroup,
    ListConditions, QueryOutcome, ReplaceCondition, SendReceipt, StopEvaluation,
};
use crate::model::Refusal;
use crate::net::server::MAX_WAIT;

impl Desk<'_> {
    pub(super) async fn define_condition(
        &self,
        DefineCondition { name, condition }: DefineCondition,
    ) -> Result<Done, Refusal> {
        self.session.define_condition(name, condition).await.map(|()| Done {})
    }

    pub(super) async fn delete_condition(
        &self,
        DeleteCondition { name }: DeleteCondition,
    ) -> Result<Done, Refusal> {
        self.session.delete_condition(name).await.map(|()| Done {})
    }

    pub(super) async fn list_conditions(&self, _: ListConditions) -> Result<Conditions, Refusal> {
        Ok(Conditions { conditions: self.session.conditions().await? })
    }

    pub(super) async fn enqueue_group(
        &self,
        EnqueueGroup { messages, outcome_to }: EnqueueGroup,
    ) -> Result<EnqueuedGroup, Refusal> {
        let outcome_to = outcome_to.map(|to| self.resolve(&to));
        let (group, admissions) =
            self.session.submit_group(self.new_messages(messages)?, outcome_to).await?;
        Ok(EnqueuedGroup { group, ids: self.ids_of(&admissions) })
    }

    pub(super) async fn query_outcome(
        &self,
        QueryOutcome { id, wait, skip }: QueryOutcome,
    ) -> Result<Assessment, Refusal> {
        self.session.outcome(id, wait.unwrap_or_default().min(MAX_WAIT), skip.unwrap_or(0)).await
    }

    pub(super) async fn replace_condition(
        &self,
        ReplaceCondition { id, part, condition_name, condition }: ReplaceCondition,
    ) -> Result<Assessment, Refusal> {
        self.session
            .replace_condition(id, part.unwrap_or_default(), condition_name, condition)
            .await
    }

    pub(super) async fn stop_evaluation(
        &self,
        StopEvaluation { id }: StopEvaluation,
    ) -> Result<Assessment, Refusal> {
        self.session.stop_evaluation(id).await
    }

    pub(super) async fn send_receipt(
        &self,
        SendReceipt { id, event }: SendReceipt,
    ) -> Result<Done, Refusal> {
        self.session.confirm(id, event).await.map(|()| Done {})
    }
}
