//! Messages that are known by their number in a sequence, on their way in and on their way out.

use std::time::Duration;

use super::{NewMessage, Session};
use crate::engine::access::Caller;
use crate::engine::sequence::{
    Assignment, Binding, GivenUp, Novelty, Numbered, Reference, Remote, SequenceError,
    SequenceNews, SequenceStanding, Taken, Terms,
};
use crate::engine::{Core, WakeKey};
use crate::model::{Lease, MessageId, Name, Refusal, SequenceId};

impl Session {
    async fn in_sequence<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Core, &Caller) -> Result<T, SequenceError> + Send + 'static,
    ) -> Result<T, SequenceError> {
        self.run(|core, caller| Ok(command(core, caller))).await?
    }

    pub async fn create_sequence(&self, terms: Terms) -> Result<SequenceId, SequenceError> {
        let id = uuid::Uuid::new_v4().into_bytes();
        self.in_sequence(move |core, caller| core.sequences().create(caller, id, terms))
            .await
            .map(|()| id)
    }

    pub async fn sequence_standing(
        &self,
        sequence: Reference,
    ) -> Result<SequenceStanding, SequenceError> {
        self.in_sequence(move |core, caller| core.sequences().standing(caller, &sequence)).await
    }

    pub async fn close_sequence(
        &self,
        sequence: Reference,
    ) -> Result<SequenceStanding, SequenceError> {
        self.in_sequence(move |core, caller| core.close_sequence(caller, &sequence)).await
    }

    pub async fn terminate_sequence(
        &self,
        sequence: Reference,
    ) -> Result<SequenceStanding, SequenceError> {
        self.in_sequence(move |core, caller| core.terminate_sequence(caller, &sequence)).await
    }

    /// Submits a message of a sequence, where only the number tells a duplicate.
    pub async fn submit_numbered(
        &self,
        numbered: Numbered,
        mut message: Option<NewMessage>,
    ) -> Result<Taken, SequenceError> {
        if let Some(message) = &mut message {
            message.forget_own_id();
        }
        let (submission, _source) = match message {
            Some(message) => Some(self.prepare(message).await?).unzip(),
            None => (None, None),
        };
        let messages = u64::from(submission.is_some());
        let taken = self
            .take_in(move |core, caller| Ok(core.accept_numbered(caller, &numbered, submission)))
            .await??;
        self.service.counters.accepted.inc_by(messages);
        self.service.counters.duplicates.inc_by(if taken.novelty == Novelty::Duplicate {
            messages
        } else {
            0
        });
        Ok(taken)
    }

    /// Waits for a message's turn, and gives the id of its call, if it is one.
    pub async fn await_turn(
        &self,
        numbered: Numbered,
        wait: Duration,
    ) -> Result<Option<MessageId>, SequenceError> {
        let key = WakeKey::Sequence(numbered.sequence.id);
        let waited = self
            .wait(key, wait, move |core, caller| {
                Ok(core.sequences().numbered_call(caller, &numbered))
            })
            .await?;
        waited.ok_or_else(|| {
            Refusal::Unavailable(
                "the request is stored, and waits for an earlier one of its sequence".into(),
            )
        })?
    }

    pub async fn number_reply(
        &self,
        numbered: Numbered,
    ) -> Result<(Option<u64>, SequenceStanding), SequenceError> {
        self.in_sequence(move |core, caller| core.sequences().number_reply(caller, &numbered)).await
    }

    /// The number is on disk before the push.
    pub async fn assign_number(
        &self,
        lease: Lease,
        binding: Binding,
        created: Option<Remote>,
    ) -> Result<Option<Assignment>, Refusal> {
        self.run(move |core, caller| {
            core.sequences().assign_number(caller, &lease, binding, created)
        })
        .await
    }

    /// The sequences of a queue that its service has yet to be told are over.
    pub async fn given_up_sequences(&self, queue: Name) -> Vec<GivenUp> {
        let given_up = self.service.node.run(move |core| core.sequences().given_up(&queue));
        given_up.await.unwrap_or_default()
    }

    pub fn forget_sequence(&self, queue: Name, key: u64) {
        drop(self.service.node.run(move |core| core.sequences().forget(&queue, key)));
    }

    /// It is heard before whatever is said of the lease afterwards, even if the future is dropped.
    pub fn tell_of_sequence(
        &self,
        lease: Lease,
        news: SequenceNews,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        self.run(move |core, caller| core.sequences().hear(caller, &lease, news))
    }
}
