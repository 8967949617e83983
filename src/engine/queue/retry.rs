//! What becomes of a pushed message after an attempt, and the back-offs that are running.
//!
//! A message stays leased while it backs off, so it keeps its place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fifo::Place;
use super::verdict::{Judgement, Reach, Verdict};
use super::{Entry, Return};
use crate::model::{
    Answer, Backoff, Cause, Lease, MessageId, Name, Reason, Role, Timestamp, without_quotation,
};
use crate::soap::answer::excerpt;
use crate::topology::{Ambiguous, OnStuck, Order, QueueSettings};

const AFTER_FAILURE: Backoff =
    Backoff { first: Duration::from_millis(250), ceiling: Duration::from_secs(30) };
const IN_OUTAGE: Backoff = Backoff { ceiling: Duration::from_secs(5), ..AFTER_FAILURE };
/// More blocked messages in a row than this say that the service is at fault.
pub const MAX_OVERTAKEN: usize = 16;
/// Beyond this many in a queue, a stuck key holds its worker too. It bounds their memory.
const MAX_STUCK_KEYS: usize = 10_000;
/// After this many failures in a row, the log calls a queue stuck.
const STUCK_AFTER: u32 = 3;

/// What a worker saw of one push. An answer that is a call's reply is no concern of this file.
#[derive(Clone)]
pub struct Attempt {
    pub judgement: Judgement,
    pub answer: Option<Answer>,
    /// The service's own wish, or the rate limit's.
    pub least_wait: Duration,
}

/// Why a message is dead-lettered, and the service's last answer.
type Ending = (Reason, Option<Answer>);

pub enum Decision {
    Delivered,
    DeadLetter(Ending),
    BackOff(Return, Holds),
}

/// What a message holds up while it backs off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    ItsWorker,
    ItsKey,
    /// The next message is tried, to see whether the service takes others.
    Nothing,
}

/// Why a queue's pushes are not getting through: the trouble of its first message that has any.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stall {
    pub id: String,
    pub cause: String,
    pub since: Timestamp,
    pub next_attempt: Timestamp,
    /// Of the service's last answer: its status, and its first words unless the message is sealed.
    pub status: Option<u16>,
    pub answer: Option<String>,
    /// How many of the queue's messages are in trouble.
    #[serde(default)]
    pub messages: usize,
    #[serde(default)]
    pub remedy: String,
}

/// A message whose last attempt failed.
struct Failing {
    stall: Stall,
    in_a_row: u32,
    /// How often in a row it was blocked.
    blocks: u32,
    /// The queue's `taken` at its last failure.
    taken_before: u64,
    back_off: Option<BackOff>,
}

struct BackOff {
    lease: Lease,
    holds: Holds,
    /// If the message's life ends first.
    ending: Option<Ending>,
}

#[derive(Default)]
struct Troubles {
    failing: BTreeMap<Place, Failing>,
    /// Those that back off and hold nothing.
    overtaken: BTreeSet<Place>,
    /// How many messages the service has taken since the troubles began.
    taken: u64,
}

pub struct Retries {
    queues: BTreeMap<Name, Troubles>,
    due: BTreeSet<(Timestamp, Name, Place)>,
    rng: fastrand::Rng,
}

impl Retries {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { queues: BTreeMap::new(), due: BTreeSet::new(), rng }
    }

    pub fn decide(
        &mut self,
        (lease, place, entry): (&Lease, Place, &Entry),
        queue: &QueueSettings,
        attempt: Attempt,
        now: Timestamp,
    ) -> Decision {
        let role = &entry.stored.message.header.role;
        let (verdict, attempts) = (attempt.judgement.verdict, queue.attempts.get());
        let troubles = self.queues.get(&lease.queue);
        let earlier = troubles.and_then(|troubles| troubles.failing.get(&place));
        let may_overtake = |blocks| queue.on_stuck == OnStuck::Overtake && blocks >= attempts;
        let was_overtaken = troubles.zip(earlier).is_some_and(|(troubles, it)| {
            may_overtake(it.blocks) && troubles.taken > it.taken_before
        });
        let runs_once = matches!(role, Role::Request { .. })
            && queue.on_ambiguous_timeout == Ambiguous::DeadLetter
            && attempt.judgement.reach != Reach::SafeToRepeat;
        let is_last = entry.failures + 1 >= attempts;
        let (cause, preamble) = match verdict {
            Verdict::Taken => return Decision::Delivered,
            Verdict::Refused => (Cause::Rejected, String::new()),
            Verdict::Unknown if runs_once => (Cause::NoAnswer, String::new()),
            Verdict::Unknown if is_last => {
                (Cause::NoAnswer, format!("after {attempts} attempts, "))
            }
            Verdict::Failed if is_last => {
                (Cause::AttemptsExhausted, format!("after {attempts} attempts, "))
            }
            Verdict::Blocked if was_overtaken => {
                (Cause::AttemptsExhausted, "though it took another message, ".into())
            }
            _ => {
                let blocks = if verdict == Verdict::Blocked {
                    earlier.map_or(0, |it| it.blocks) + 1
                } else {
                    0
                };
                let [failing, overtaken] =
                    troubles.map_or([0, 0], |it| [it.failing.len(), it.overtaken.len()]);
                let holds = match verdict {
                    Verdict::Blocked if may_overtake(blocks) && overtaken < MAX_OVERTAKEN => {
                        Holds::Nothing
                    }
                    Verdict::Away => Holds::ItsWorker,
                    _ if queue.order == Order::Key && failing < MAX_STUCK_KEYS => Holds::ItsKey,
                    _ => Holds::ItsWorker,
                };
                let how =
                    self.back_off((lease, place, entry), (attempt, verdict), (blocks, holds), now);
                return Decision::BackOff(how, holds);
            }
        };
        Decision::DeadLetter((
            Reason::new(cause, format_args!("{preamble}{}", attempt.judgement.cause)),
            attempt.answer,
        ))
    }

    fn back_off(
        &mut self,
        (lease, place, entry): (&Lease, Place, &Entry),
        (attempt, verdict): (Attempt, Verdict),
        (blocks, holds): (u32, Holds),
        now: Timestamp,
    ) -> Return {
        let troubles = self.queues.entry(lease.queue.clone()).or_default();
        let earlier = troubles.failing.remove(&place);
        assert!(
            earlier.as_ref().is_none_or(|it| it.back_off.is_none()),
            "a message was pushed while it backed off"
        );
        let (since, in_a_row) = earlier.map_or((now, 0), |it| (it.stall.since, it.in_a_row));
        let (how, wait) = match (verdict, attempt.judgement.reach) {
            (Verdict::Failed | Verdict::Unknown, _) => {
                (Return::Failed, AFTER_FAILURE.wait(entry.failures, &mut self.rng))
            }
            (_, reach) => (return_after_outage(reach), IN_OUTAGE.wait(in_a_row, &mut self.rng)),
        };
        let (retry_at, expires) = (now + wait.max(attempt.least_wait), entry.stored.expires());
        let stall = Stall {
            since,
            next_attempt: retry_at.min(expires),
            ..describe(entry, &attempt, verdict)
        };
        if in_a_row + 1 == STUCK_AFTER {
            let (id, cause) = (&stall.id, without_quotation(&stall.cause));
            tracing::warn!(queue = %lease.queue, %id, cause, remedy = stall.remedy, "the queue is stuck");
        }
        let ending = (retry_at >= expires).then(|| {
            let is_unseen =
                matches!(how, Return::Unseen | Return::TurnedAway) && entry.deliveries == 1;
            let is_call = matches!(entry.stored.message.header.role, Role::Request { .. });
            let cause = if is_unseen || !is_call { Cause::Expired } else { Cause::NoAnswer };
            let detail =
                format!("its lifetime ended; at the last attempt, {}", attempt.judgement.cause);
            (Reason::new(cause, detail), attempt.answer)
        });
        self.due.insert((stall.next_attempt, lease.queue.clone(), place));
        troubles.overtaken.extend((holds == Holds::Nothing && ending.is_none()).then_some(place));
        let back_off = Some(BackOff { lease: lease.clone(), holds, ending });
        let (in_a_row, taken_before) = (in_a_row.saturating_add(1), troubles.taken);
        troubles.failing.insert(place, Failing { stall, in_a_row, blocks, taken_before, back_off });
        how
    }

    /// `None` unless it backs off.
    pub fn holds(&self, queue: &Name, place: Place) -> Option<Holds> {
        Some(self.queues.get(queue)?.failing.get(&place)?.back_off.as_ref()?.holds)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.due.first().map(|(at, ..)| *at)
    }

    /// A back-off that is over, with the dead letter that its message is to become, if any.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<(Lease, Option<Ending>)> {
        let (_, queue, place) = self.due.first().filter(|(at, ..)| *at <= now)?.clone();
        let BackOff { lease, ending, .. } = self.end(&queue, place).expect("what is due backs off");
        Some((lease, ending))
    }

    fn end(&mut self, queue: &Name, place: Place) -> Option<BackOff> {
        let troubles = self.queues.get_mut(queue)?;
        let failing = troubles.failing.get_mut(&place)?;
        troubles.overtaken.remove(&place);
        self.due.remove(&(failing.stall.next_attempt, queue.clone(), place));
        failing.back_off.take()
    }

    /// Ends every back-off, for an operator who knows that the service is back.
    pub fn end_all(&mut self) -> Vec<Lease> {
        let due = std::mem::take(&mut self.due).into_iter();
        due.filter_map(|(_, queue, place)| Some(self.end(&queue, place)?.lease)).collect()
    }

    /// The service has taken a message. It ends the back-offs of those that were overtaken, so that
    /// they go next.
    pub fn note_taken(&mut self, queue: &Name) -> Vec<Lease> {
        let Some(troubles) = self.queues.get_mut(queue) else { return Vec::new() };
        troubles.taken += 1;
        let overtaken = std::mem::take(&mut troubles.overtaken).into_iter();
        overtaken.filter_map(|place| Some(self.end(queue, place)?.lease)).collect()
    }

    /// A message has left its queue.
    pub fn forget(&mut self, queue: &Name, place: Place) {
        self.end(queue, place);
        let Some(troubles) = self.queues.get_mut(queue) else { return };
        troubles.failing.remove(&place);
        if troubles.failing.is_empty() {
            self.queues.remove(queue);
        }
    }

    /// The leases of all of a queue's pushes have ended.
    pub fn forget_queue(&mut self, queue: &Name) {
        self.queues.remove(queue);
        self.due.retain(|(_, other, _)| other != queue);
    }

    pub fn stall(&self, queue: &Name) -> Option<Stall> {
        let failing = &self.queues.get(queue)?.failing;
        Some(Stall { messages: failing.len(), ..failing.values().next()?.stall.clone() })
    }
}

fn return_after_outage(reach: Reach) -> Return {
    match reach {
        Reach::Unseen => Return::Unseen,
        Reach::TurnedAway => Return::TurnedAway,
        Reach::MayHaveRun | Reach::SafeToRepeat => Return::ToItsPlace,
    }
}

fn describe(entry: &Entry, Attempt { judgement, answer, .. }: &Attempt, verdict: Verdict) -> Stall {
    let (message, mut cause) =
        (&entry.stored.message, Reason::new(Cause::Rejected, &judgement.cause).detail);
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
        remedy: remedy(message.id, verdict),
        since: Timestamp::default(),
        next_attempt: Timestamp::default(),
        messages: 1,
    }
}

fn remedy(id: MessageId, verdict: Verdict) -> String {
    let set_aside = format!("run `waystation messages set-aside {id}`");
    match verdict {
        Verdict::Away => format!("mend the service, or if only this message fails, {set_aside}"),
        _ => set_aside,
    }
}
