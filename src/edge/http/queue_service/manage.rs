//! Declaring, listing and emptying queues, and looking after dead letters.

use super::{Desk, check_batch};
use crate::engine::queue::{Disposal, Letter, Selection, WholeLetter};
use crate::envelope::queue::{
    Counted, DeadLetter, DeadLetterSummary, DeadLetters, DeclareQueue, Declared, DeleteQueue,
    Filter, ListDeadLetters, ListQueues, PurgeDeadLetters, PurgeQueue, Queues, ReadDeadLetter,
    RedriveDeadLetters,
};
use crate::model::{Declaration, Invalid, QueueKind, Refusal};

const DEFAULT_LISTED: u32 = 100;

impl Desk<'_> {
    pub(super) async fn declare(
        &self,
        DeclareQueue { name, kind, max_length, idle }: DeclareQueue,
    ) -> Result<Declared, Refusal> {
        let kind =
            kind.unwrap_or(if name.is_some() { QueueKind::Durable } else { QueueKind::Temporary });
        if idle.is_some_and(|idle| kind != QueueKind::Temporary || idle.is_zero()) {
            return Err(Refusal::BadOption(Invalid::new(
                "idle is for temporary queues, and must be above zero",
            )));
        }
        let usual = Declaration::new(kind);
        let declaration = Declaration { max_length, idle: idle.unwrap_or(usual.idle), ..usual };
        Ok(Declared { queue: self.session.declare_queue(name, declaration).await? })
    }

    pub(super) async fn list_queues(&self, _: ListQueues) -> Result<Queues, Refusal> {
        Ok(Queues { queues: self.session.queues().await? })
    }

    pub(super) async fn purge(&self, PurgeQueue { queue }: PurgeQueue) -> Result<Counted, Refusal> {
        Ok(Counted { count: self.session.purge_queue(queue).await? })
    }

    pub(super) async fn delete(
        &self,
        DeleteQueue { queue }: DeleteQueue,
    ) -> Result<Counted, Refusal> {
        Ok(Counted { count: self.session.delete_queue(queue).await? })
    }

    pub(super) async fn list_letters(
        &self,
        ListDeadLetters { filter, after, max }: ListDeadLetters,
    ) -> Result<DeadLetters, Refusal> {
        let max = check_batch(max.unwrap_or(DEFAULT_LISTED) as usize, "dead letters")?;
        let letters =
            self.session.list_letters(self.selection(filter), after.unwrap_or(0), max).await?;
        Ok(DeadLetters { letters: letters.iter().map(summarise).collect() })
    }

    pub(super) async fn read_letter(
        &self,
        ReadDeadLetter { id, .. }: ReadDeadLetter,
    ) -> Result<DeadLetter, Refusal> {
        let WholeLetter { letter, delivery, answer } = self.session.read_letter(id).await?;
        let (answer_status, answer) = answer.map(|answer| (answer.status, answer.payload)).unzip();
        Ok(DeadLetter {
            summary: summarise(&letter),
            message: self.show(delivery),
            answer_status,
            answer,
        })
    }

    pub(super) async fn redrive(
        &self,
        RedriveDeadLetters { filter }: RedriveDeadLetters,
    ) -> Result<Counted, Refusal> {
        self.dispose(filter, Disposal::Redrive).await
    }

    pub(super) async fn purge_letters(
        &self,
        PurgeDeadLetters { filter }: PurgeDeadLetters,
    ) -> Result<Counted, Refusal> {
        self.dispose(filter, Disposal::Purge).await
    }

    async fn dispose(
        &self,
        filter: Option<Filter>,
        disposal: Disposal,
    ) -> Result<Counted, Refusal> {
        Ok(Counted { count: self.session.dispose(self.selection(filter), disposal).await? })
    }

    fn selection(&self, filter: Option<Filter>) -> Selection {
        let Filter { id, to, cause } = filter.unwrap_or_default();
        Selection { id, to: to.map(|to| self.resolve(&to)), cause, before: None }
    }
}

fn summarise(Letter { number, message, reason, at, .. }: &Letter) -> DeadLetterSummary {
    DeadLetterSummary {
        number: *number,
        id: message.id,
        sender: message.header.sender.clone(),
        to: message.header.to.clone(),
        bytes: message.header.size(message.payload.body.bytes),
        cause: reason.cause,
        reason: reason.detail.clone(),
        at: at.to_string(),
    }
}
