//! One worker of a queue. It pushes one message at a time, and tells the core what it saw.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use super::queue::PushedQueue;
use super::target::{Hindrance, Push, PushReport, Target};
use crate::engine::queue::{Attempt, Judgement, Return, Verdict};
use crate::engine::{Delivery, Settlement};
use crate::model::{Cause, Lease, Reason, Role, without_quotation};
use crate::service::Session;

/// A quick service would spend its time waiting for commits, so a worker takes several messages at
/// once. It gives back those that it has not reached in this time, to keep to priorities and pauses.
const RUN: Duration = Duration::from_millis(10);
const MAX_RUN_MESSAGES: usize = 64;
const UNSEEN: Settlement = Settlement::Release(Return::Unseen);

/// What a worker tells the core of one message.
enum Word {
    Settled(Settlement),
    Attempted(Attempt),
}

struct Worker<'a> {
    queue: &'a PushedQueue,
    target: Box<dyn Target>,
    /// How many of its pushes in a row have met an outage.
    outages: u32,
}

/// Pushes the queue's messages to the target until the queue's workers are stopped.
pub async fn work(queue: &PushedQueue, target: Box<dyn Target>) {
    let mut worker = Worker { queue, target, outages: 0 };
    let mut wanted = 1;
    loop {
        let session = queue.session();
        let taken = queue.stopping.run_until_cancelled(session.receive_next(&queue.name, wanted));
        let Some(run) = taken.await else { return };
        wanted = worker.push_run(&session, run.into()).await.clamp(1, MAX_RUN_MESSAGES);
    }
}

impl Worker<'_> {
    /// Says how many messages the next run should have.
    async fn push_run(&mut self, session: &Session, mut run: VecDeque<(Lease, Delivery)>) -> usize {
        let end = Instant::now() + RUN;
        let mut settled = 0;
        while let Some((lease, delivery)) = run.pop_front() {
            let word = {
                let push = Push { lease: &lease, delivery: &delivery, queue: self.queue };
                let mut attempt = pin!(self.attempt(push));
                match tokio::time::timeout_at(end, &mut attempt).await {
                    Ok(word) => word,
                    Err(_) => {
                        give_back(session, &mut run);
                        attempt.await
                    }
                }
            };
            // Nothing overtakes a message that goes back, and a crash repeats at most one call.
            let ends_run =
                matches!(word, Word::Attempted(_) | Word::Settled(Settlement::Release(_)))
                    || matches!(delivery.message.header.role, Role::Request { .. })
                    || Instant::now() >= end;
            match ends_run {
                true => give_back(session, &mut run),
                false => settled += 1,
            }
            match word {
                // Not awaited: the next run is taken in the same commit, and never before it.
                Word::Settled(settlement) => drop(session.settle(vec![lease], settlement)),
                Word::Attempted(attempt) => {
                    settled = 0;
                    let back_off = session.report(lease, attempt);
                    self.queue.stopping.run_until_cancelled(back_off).await;
                }
            }
        }
        if Instant::now() < end { 2 * settled } else { settled }
    }

    async fn attempt(&mut self, push: Push<'_>) -> Word {
        let Push { delivery, queue, .. } = push;
        let screened = self.target.screen(&delivery.message);
        if screened.is_ok() && !may_start(push).await {
            return Word::Settled(UNSEEN);
        }
        let began = Instant::now();
        let result = match screened {
            Ok(()) => self.target.deliver(push).await,
            Err(hindrance) => Err(hindrance),
        };
        let PushReport { judgement, answer, reply } = match result {
            Ok(report) => report,
            Err(Hindrance::Unreachable(cause)) => Judgement::unreachable(cause).into(),
            Err(Hindrance::Needless) => return Word::Settled(Settlement::Acknowledge),
            Err(Hindrance::Unfit(cause)) => return reject(Cause::Rejected, cause),
            Err(Hindrance::Store) => return Word::Settled(UNSEEN),
        };
        self.log(delivery, &judgement, began.elapsed());
        match judgement.verdict.reply_kind().and(reply) {
            Some(Ok(reply)) => Word::Settled(Settlement::Reply(reply.into())),
            Some(Err(refusal)) => {
                queue.service.audit.record("reply-refused", delivery.message.id, &refusal);
                reject(Cause::NoAnswer, format!("the service's answer was refused: {refusal}"))
            }
            None if judgement.verdict == Verdict::Taken => Word::Settled(Settlement::Acknowledge),
            None => Word::Attempted(Attempt {
                judgement,
                answer,
                least_wait: queue.time_to_next_slot(),
            }),
        }
    }

    /// Counts each attempt, and logs it. In an outage it logs only the 1st, 2nd, 4th, 8th and so on.
    fn log(&mut self, delivery: &Delivery, judgement: &Judgement, taken: Duration) {
        let Judgement { verdict, cause, .. } = judgement;
        self.outages = if verdict.is_outage() { self.outages.saturating_add(1) } else { 0 };
        let PushedQueue { name: queue, service, .. } = self.queue;
        let Delivery { message, attempts: attempt, .. } = delivery;
        let outcome = verdict.word();
        let ms = taken.as_millis() as u64;
        service.counters.count_push(queue, outcome);
        if *verdict == Verdict::Taken {
            tracing::info!(id = %message.id, %queue, outcome, attempt, ms, "pushed");
        } else if self.outages.count_ones() < 2 {
            let cause = without_quotation(cause);
            tracing::warn!(id = %message.id, %queue, outcome, attempt, ms, cause, "a push failed");
        }
    }
}

/// Waits for the push's turn, and says whether it may still be made then.
async fn may_start(Push { delivery, queue, .. }: Push<'_>) -> bool {
    queue.wait_for_slot(Instant::now() + delivery.life_left()).await
        && queue.service.config().rights.check_unrevoked(queue.session().address()).is_ok()
}

fn reject(cause: Cause, detail: String) -> Word {
    Word::Settled(Settlement::Reject(Reason::new(cause, detail)))
}

fn give_back(session: &Session, run: &mut VecDeque<(Lease, Delivery)>) {
    for (lease, _) in run.drain(..) {
        drop(session.settle(vec![lease], UNSEEN));
    }
}
