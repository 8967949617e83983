//! What becomes of a pushed message after an attempt.
//!
//! A message stays leased while it backs off, so it keeps its place.

use std::time::Duration;

use super::fifo::{BackOff, Ending, Failing, Holds, Place, Stall, Troubles};
use super::verdict::{Judgement, Reach, Verdict};
use super::{Entry, Return};
use crate::model::{
    Answer, Backoff, Cause, Draft, MessageId, Name, Reason, Timestamp, without_quotation,
};
use crate::soap::answer::excerpt;
use crate::topology::{Ambiguous, OnStuck, Order, QueueSettings};

const AFTER_FAILURE: Backoff =
    Backoff { first: Duration::from_millis(250), ceiling: Duration::from_secs(30) };
const IN_OUTAGE: Backoff = Backoff { ceiling: Duration::from_secs(5), ..AFTER_FAILURE };
/// More blocked messages in a row than this say that the service is at fault.
pub const MAX_OVERTAKEN: usize = 16;
/// A stuck key holds its worker too once a queue has this many, which bounds their memory.
const MAX_STUCK_KEYS: usize = 10_000;
/// The log calls a queue stuck after this many failures in a row.
const STUCK_AFTER: u32 = 3;

/// What a worker saw of a push that did not deliver.
#[derive(Clone)]
pub struct Attempt {
    pub judgement: Judgement,
    pub answer: Option<Answer>,
    /// The service's own wish, or the rate limit's.
    pub least_wait: Duration,
    /// The answer as a reply, if the message is a call whose caller is to get it.
    pub reply: Option<Box<Draft>>,
}

impl From<Judgement> for Attempt {
    fn from(judgement: Judgement) -> Self {
        Self { judgement, answer: None, least_wait: Duration::ZERO, reply: None }
    }
}

/// The message that was pushed, and its queue.
pub struct PushedMessage<'a> {
    pub entry: &'a Entry,
    pub place: Place,
    pub queue: &'a Name,
    pub settings: &'a QueueSettings,
    pub troubles: &'a Troubles,
}

pub enum Decision {
    Delivered,
    DeadLetter(Ending),
    BackOff { how: Return, back_off: Box<BackOff>, failing: Failing },
}

/// The rules for trying again. Their only state is the source of their jitter.
pub struct Retries {
    rng: fastrand::Rng,
}

impl PushedMessage<'_> {
    fn earlier_failure(&self) -> Option<&Failing> {
        self.troubles.failing.get(&self.place)
    }

    fn may_be_overtaken(&self, blocks: u32) -> bool {
        self.settings.on_stuck == OnStuck::Overtake && blocks >= self.settings.attempts.get()
    }

    fn holds(&self, verdict: Verdict, blocks: u32) -> Holds {
        let Troubles { failing, overtaken, .. } = self.troubles;
        match verdict {
            Verdict::Blocked
                if self.may_be_overtaken(blocks) && overtaken.len() < MAX_OVERTAKEN =>
            {
                Holds::Nothing
            }
            Verdict::Away => Holds::ItsWorker,
            _ if self.settings.order == Order::Key && failing.len() < MAX_STUCK_KEYS => {
                Holds::ItsKey
            }
            _ => Holds::ItsWorker,
        }
    }
}

impl Retries {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { rng }
    }

    pub fn decide(
        &mut self,
        message: &PushedMessage,
        attempt: Attempt,
        now: Timestamp,
    ) -> Decision {
        let was_overtaken = message.earlier_failure().is_some_and(|earlier| {
            message.may_be_overtaken(earlier.blocks)
                && message.troubles.taken > earlier.taken_before
        });
        let runs_once = message.settings.on_ambiguous_timeout == Ambiguous::DeadLetter
            && attempt.judgement.reach != Reach::SafeToRepeat;
        let attempts = message.settings.attempts.get();
        let is_last = message.entry.failures + 1 >= attempts;
        let (cause, preamble) = match attempt.judgement.verdict {
            Verdict::Taken => return Decision::Delivered,
            Verdict::Refused => (Cause::Rejected, String::new()),
            Verdict::Unknown | Verdict::Unclear if runs_once => {
                (Cause::NoAnswer, "it is in doubt, and may have run: ".into())
            }
            Verdict::Unknown | Verdict::Unclear if is_last => {
                (Cause::NoAnswer, format!("after {attempts} attempts, "))
            }
            Verdict::Failed if let Some(time) = message.settings.retry_for => {
                if message.entry.failing_since.is_none_or(|since| now < since + time) {
                    return self.back_off(message, attempt, now);
                }
                (Cause::AttemptsExhausted, format!("after {}, ", humantime::format_duration(time)))
            }
            Verdict::Failed if is_last => {
                (Cause::AttemptsExhausted, format!("after {attempts} attempts, "))
            }
            Verdict::Blocked if was_overtaken => {
                (Cause::AttemptsExhausted, "though it took another message, ".into())
            }
            _ => return self.back_off(message, attempt, now),
        };
        let reason = Reason::new(cause, format_args!("{preamble}{}", attempt.judgement.cause));
        Decision::DeadLetter(Ending { reason, answer: attempt.answer })
    }

    fn back_off(&mut self, message: &PushedMessage, attempt: Attempt, now: Timestamp) -> Decision {
        let PushedMessage { entry, queue, troubles, .. } = message;
        let Judgement { verdict, reach, .. } = attempt.judgement;
        let earlier = message.earlier_failure();
        let in_a_row = earlier.map_or(0, |it| it.in_a_row);
        let (how, wait) = match verdict.is_outage() {
            true => (return_after_outage(reach), IN_OUTAGE.wait(in_a_row, &mut self.rng)),
            false => (Return::Failed, AFTER_FAILURE.wait(entry.failures, &mut self.rng)),
        };
        let expires = entry.stored.expires();
        let until = expires.min(now + wait.max(attempt.least_wait));
        let since = earlier.map_or(now, |it| it.stall.since);
        let stall = Stall { since, next_attempt: until, ..describe(entry, queue, &attempt) };
        if in_a_row + 1 == STUCK_AFTER {
            let cause = without_quotation(&stall.cause);
            tracing::warn!(%queue, id = %stall.id, cause, remedy = stall.remedy, "the queue is stuck");
        }
        let ending = (until == expires).then(|| {
            let never_ran = matches!(how, Return::Unseen | Return::TurnedAway)
                && entry.deliveries == 1
                && !entry.stored.was_handed_over;
            let cause = if never_ran { Cause::Expired } else { Cause::NoAnswer };
            let detail =
                format!("its lifetime ended; at the last attempt, {}", attempt.judgement.cause);
            Ending { reason: Reason::new(cause, detail), answer: attempt.answer }
        });
        let blocks = match verdict {
            Verdict::Blocked => earlier.map_or(0, |it| it.blocks) + 1,
            _ => 0,
        };
        let in_a_row = in_a_row.saturating_add(1);
        Decision::BackOff {
            how,
            back_off: Box::new(BackOff { until, holds: message.holds(verdict, blocks), ending }),
            failing: Failing { stall, in_a_row, blocks, taken_before: troubles.taken },
        }
    }
}

fn return_after_outage(reach: Reach) -> Return {
    match reach {
        Reach::Unseen => Return::Unseen,
        Reach::TurnedAway => Return::TurnedAway,
        Reach::MayHaveRun | Reach::SafeToRepeat => Return::ToItsPlace,
    }
}

fn describe(entry: &Entry, queue: &Name, Attempt { judgement, answer, .. }: &Attempt) -> Stall {
    let message = &entry.stored.message;
    let mut cause = Reason::new(Cause::Rejected, &judgement.cause).detail;
    let is_quotable = message.header.seal.is_none();
    let has_quotation = without_quotation(&cause).len() < cause.len();
    let answer = answer
        .as_ref()
        .filter(|_| is_quotable && !has_quotation)
        .map(|it| excerpt(&it.payload.body));
    if !is_quotable {
        cause.truncate(without_quotation(&cause).len());
    }
    Stall {
        id: message.id.to_string(),
        cause,
        status: judgement.status,
        answer: answer.filter(|answer| !answer.is_empty()),
        remedy: remedy(message.id, queue, judgement),
        since: Timestamp::default(),
        next_attempt: Timestamp::default(),
        messages: 1,
    }
}

fn remedy(id: MessageId, queue: &Name, judgement: &Judgement) -> String {
    let set_aside = format!("run `waystation messages set-aside {id}`");
    match judgement.verdict {
        Verdict::Away if judgement.outage.is_some() => format!(
            "mend the service, or if it is well, have this message pushed with `waystation resume queue {queue}`; a service that has run it would run it again"
        ),
        Verdict::Away | Verdict::Failed => {
            format!("mend the service, or if only this message fails, {set_aside}")
        }
        _ => set_aside,
    }
}
