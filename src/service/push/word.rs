//! What a worker tells the core of one message.

use std::time::Duration;

use futures_util::future::Either;
use tokio::time::Instant;

use super::queue::PushedQueue;
use crate::engine::Settlement;
use crate::engine::queue::{Attempt, Return};
use crate::model::{Backoff, Cause, Draft, Lease, Reason, Refusal};
use crate::service::Session;

pub const UNSEEN: Settlement = Settlement::Release(Return::Unseen);
/// Each failed commit holds up the whole node for a moment, so tries become rare.
const AFTER_A_FAILED_COMMIT: Backoff =
    Backoff { first: Duration::from_millis(500), ceiling: Duration::from_secs(5) };

#[derive(Clone)]
pub enum Word {
    Settled(Settlement),
    Attempted(Attempt),
}

impl Word {
    pub fn rejecting(cause: Cause, detail: String) -> Self {
        Self::Settled(Settlement::Reject(Reason::new(cause, detail)))
    }

    /// Whether the message may stay in its queue.
    pub fn may_return(&self) -> bool {
        matches!(self, Self::Attempted(_) | Self::Settled(Settlement::Release(_)))
    }

    /// The core hears it even if the future is dropped.
    pub fn tell(
        self,
        session: &Session,
        lease: Lease,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        match self {
            Self::Settled(settlement) => Either::Left(session.settle(vec![lease], settlement)),
            Self::Attempted(attempt) => Either::Right(session.report(lease, attempt)),
        }
    }

    fn reply(&self) -> Option<&Draft> {
        match self {
            Self::Settled(Settlement::Reply(reply)) => Some(reply),
            Self::Attempted(attempt) => attempt.reply.as_deref(),
            Self::Settled(_) => None,
        }
    }
}

/// Tells the core until it has stored the word, or the node stops. The service has acted, so a
/// failing disk is waited out: the message must not be pushed again, and its caller wants the reply.
pub async fn insist(queue: &PushedQueue, lease: Lease, mut word: Word, end_of_life: Instant) {
    let session = queue.session();
    let mut rng = fastrand::Rng::new();
    for failures in 0.. {
        let Err(Refusal::Unavailable(cause)) = word.clone().tell(&session, lease.clone()).await
        else {
            return;
        };
        // A failed commit loses the parts of a large reply.
        let is_hopeless =
            |reply: &Draft| reply.header.chunks().parts > 0 || Instant::now() >= end_of_life;
        if word.reply().is_some_and(is_hopeless) {
            let detail = format!("it has run, but its reply could not be stored: {cause}");
            word = Word::rejecting(Cause::NoAnswer, detail);
        }
        let pause = tokio::time::sleep(AFTER_A_FAILED_COMMIT.wait(failures, &mut rng));
        if queue.service.tasks.stopping.run_until_cancelled(pause).await.is_none() {
            return;
        }
    }
}
