//! One worker of a queue. It pushes one message at a time, and tells the core what it saw.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::Instant;

use super::crew::Crew;
use super::queue::PushedQueue;
use super::target::{Hindrance, Push, PushReport, Target};
use super::word::{UNSEEN, Word, insist};
use crate::engine::queue::{Attempt, Judgement, Notepad, Reach, Run, Verdict};
use crate::engine::{Delivery, Settlement};
use crate::model::{Cause, Lease, without_quotation};
use crate::service::Session;

/// A quick service would spend its time waiting for commits, so a worker takes several messages at
/// once. It gives back those that it has not reached in this time, to keep to priorities and pauses.
const RUN: Duration = Duration::from_millis(10);

struct Worker<'a> {
    queue: &'a PushedQueue,
    target: Box<dyn Target>,
}

/// The messages of a run on which the core has had no word yet. It hears of them together, so that
/// the whole run costs one commit.
struct Hand<'a> {
    session: &'a Session,
    /// The service has taken these.
    taken: Vec<Lease>,
    unreached: VecDeque<(Lease, Delivery)>,
}

/// How a run has ended.
struct RunEnd {
    /// How many messages the next run should have.
    wanted: usize,
    last_word: Option<LastWord>,
}

/// The word on a message that the notes leave open. The core must store it before the next push.
struct LastWord {
    lease: Lease,
    word: Word,
    end_of_life: Instant,
}

/// Pushes the queue's messages until the queue's workers are stopped.
pub async fn work(queue: &PushedQueue, crew: &Crew) {
    let notepad = queue.service.live.push_notes.notepad();
    let mut end = RunEnd { wanted: 1, last_word: None };
    loop {
        let session = queue.session();
        let told = end.last_word.map(|it| insist(queue, it.lease, it.word, it.end_of_life));
        let reserved = async {
            queue.await_its_hours().await;
            session.reserve_run(&queue.name, end.wanted.max(1)).await
        };
        // The two share a commit if a message is waiting.
        let (_, run) = tokio::join!(
            biased;
            OptionFuture::from(told),
            queue.stopping.run_until_cancelled(reserved)
        );
        let Some(run) = run else { return };
        let mut worker = Worker { queue, target: crew.begin_run(run.leaves_room) };
        end = worker.push_run(&session, &notepad, run).await;
        crew.end_run(worker.target);
    }
}

impl Worker<'_> {
    async fn push_run(&mut self, session: &Session, notepad: &Notepad, mut run: Run) -> RunEnd {
        let end = Instant::now() + RUN;
        let mut hand = Hand {
            session,
            taken: Vec::new(),
            unreached: std::mem::take(&mut run.messages).into(),
        };
        let mut settled = 0;
        while let Some((lease, delivery)) = hand.unreached.pop_front() {
            let turn = run.turn_of(&lease);
            let end_of_life = Instant::now() + delivery.life_left();
            let word = {
                let caution = &run.caution;
                let queue = self.queue;
                let push =
                    Push { lease: &lease, delivery: &delivery, caution, queue, notepad, turn };
                let mut attempt = pin!(self.attempt(push));
                match tokio::time::timeout_at(end, &mut attempt).await {
                    Ok(word) => word,
                    Err(_) => {
                        hand.empty();
                        attempt.await
                    }
                }
            };
            let is_open = notepad.is_under_way(turn);
            // Nothing overtakes a message that goes back, and a kill leaves at most one in doubt.
            if is_open || word.may_return() || Instant::now() >= end {
                hand.empty();
            } else {
                settled += 1;
            }
            if is_open {
                return RunEnd {
                    wanted: 1,
                    last_word: Some(LastWord { lease, word, end_of_life }),
                };
            }
            if word.may_return() {
                settled = 0;
            }
            // If either word is lost, the notes tell the core the same.
            match word {
                Word::Settled(Settlement::Acknowledge) => hand.taken.push(lease),
                other => drop(other.tell(session, lease)),
            }
        }
        hand.empty();
        RunEnd { wanted: if Instant::now() < end { 2 * settled } else { settled }, last_word: None }
    }

    async fn attempt(&mut self, push: Push<'_>) -> Word {
        let Push { delivery, queue, caution, notepad, turn, .. } = push;
        if let Some(least_wait) = caution.rest {
            let cause = "the last messages are all in doubt, so the queue rests before it risks another, unless `waystation retry` ends that";
            return Word::Attempted(Attempt { least_wait, ..Judgement::unreachable(cause).into() });
        }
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
            Err(Hindrance::Unfit(cause)) => return Word::rejecting(Cause::Rejected, cause),
            Err(Hindrance::Store) => return Word::Settled(UNSEEN),
        };
        let reply = judgement.verdict.reply_kind().and(reply).transpose();
        match (judgement.verdict, judgement.reach, &reply) {
            (Verdict::Taken, _, Ok(None)) => notepad.note_taken(turn),
            (_, Reach::Unseen | Reach::TurnedAway, _) => notepad.note_unrun(turn),
            _ => {}
        }
        self.log(delivery, &judgement, began.elapsed());
        match (judgement.verdict, reply) {
            (_, Err(refusal)) => {
                queue.service.audit.record("reply-refused", delivery.message.id, &refusal);
                let cause = format!("the service's answer was refused: {refusal}");
                Word::rejecting(Cause::NoAnswer, cause)
            }
            (Verdict::Taken, Ok(None)) => Word::Settled(Settlement::Acknowledge),
            (Verdict::Taken, Ok(Some(reply))) => Word::Settled(Settlement::Reply(reply.into())),
            (_, Ok(reply)) => Word::Attempted(Attempt {
                judgement,
                answer,
                least_wait: queue.time_to_next_slot(),
                reply: reply.map(Box::new),
            }),
        }
    }

    /// Counts each attempt, and logs it. In an outage it logs only the 1st, 2nd, 4th, 8th and so on.
    fn log(&self, delivery: &Delivery, judgement: &Judgement, taken: Duration) {
        let Judgement { verdict, cause, .. } = judgement;
        let outages = self.queue.count_outages(verdict.is_outage());
        let PushedQueue { name: queue, service, .. } = self.queue;
        let Delivery { message, attempts: attempt, .. } = delivery;
        let outcome = verdict.word();
        let ms = taken.as_millis() as u64;
        service.counters.count_push(queue, outcome);
        if *verdict == Verdict::Taken {
            tracing::info!(id = %message.id, %queue, outcome, attempt, ms, "pushed");
        } else if outages.count_ones() < 2 {
            let cause = without_quotation(cause);
            tracing::warn!(id = %message.id, %queue, outcome, attempt, ms, cause, "a push failed");
        }
    }
}

/// Waits for the push's turn, and says whether it may still be made then.
async fn may_start(Push { delivery, queue, .. }: Push<'_>) -> bool {
    !queue.stopping.is_cancelled()
        && queue.wait_for_slot(Instant::now() + delivery.life_left()).await
        && queue.shut_for().is_none()
        && queue.service.config().rights.check_unrevoked(queue.session().address()).is_ok()
}

impl Hand<'_> {
    fn empty(&mut self) {
        self.session.settle_each(std::mem::take(&mut self.taken), Settlement::Acknowledge);
        self.session
            .settle_each(self.unreached.drain(..).map(|(lease, _)| lease).collect(), UNSEEN);
    }
}
