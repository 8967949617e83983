//! What a queue has learnt of its service, so that an outage costs as few messages as it can.
//!
//! A probe is a request that can run nothing. While probes show that the service is away, no message
//! is risked on it. This is stored with the queue, so a restart does not cost another message.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::verdict::{Judgement, Outage, Reach};
use crate::model::{Backoff, Timestamp};

/// After this many messages in a row are in doubt, the queue rests between tries.
pub const DOUBTS_BEFORE_RESTING: u32 = 3;
const RESTS: Backoff = Backoff { first: Duration::from_secs(4), ceiling: Duration::from_hours(1) };
/// Some services fail on every probe. Only a message can tell such a one from one that is down.
const TRIALS: Backoff = Backoff { first: Duration::from_mins(5), ceiling: Duration::from_hours(6) };

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Wariness {
    #[n(0)]
    outage: Option<Outage>,
    /// From this time on, one message is pushed although the outage seems to last.
    #[n(1)]
    trial_at: Option<Timestamp>,
    #[n(2)]
    has_a_gateway: bool,
    #[n(3)]
    usual_answer: Option<String>,
    #[n(4)]
    doubts_in_a_row: u32,
    #[n(5)]
    rests_until: Option<Timestamp>,
    /// How many rests it has had in a row.
    #[n(6)]
    rests: u32,
}

/// What a worker must mind before it pushes.
#[derive(Clone, Debug, Default)]
pub struct Caution {
    /// Nothing is pushed while a probe still shows this outage.
    pub outage: Option<Outage>,
    /// A message is to be pushed whatever the probe gets.
    pub is_trial: bool,
    /// A gateway stands before the service, and takes connections even when that is down.
    pub has_a_gateway: bool,
    /// The service gives this answer to a probe even when it is well.
    pub usual_answer: Option<String>,
    /// The latest messages are all in doubt, so the service may hang.
    pub may_hang: bool,
    /// Nothing is pushed for this long.
    pub rest: Option<Duration>,
}

impl Wariness {
    pub fn caution(&self, now: Timestamp) -> Caution {
        Caution {
            outage: self.outage.clone(),
            is_trial: self.trial_at.is_some_and(|at| at <= now),
            has_a_gateway: self.has_a_gateway,
            usual_answer: self.usual_answer.clone(),
            may_hang: self.doubts_in_a_row >= DOUBTS_BEFORE_RESTING,
            rest: self.rests_until.filter(|until| *until > now).map(|until| until.since(now)),
        }
    }

    pub fn is_wary(&self) -> bool {
        self.outage.is_some() || self.doubts_in_a_row >= DOUBTS_BEFORE_RESTING
    }

    /// Takes in a push that did not deliver. `is_in_doubt` says that it has become such a dead letter.
    pub fn hear(
        &mut self,
        judgement: &Judgement,
        is_in_doubt: bool,
        now: Timestamp,
        rng: &mut fastrand::Rng,
    ) {
        self.has_a_gateway |= judgement.met_a_gateway;
        if is_in_doubt {
            self.doubts_in_a_row = self.doubts_in_a_row.saturating_add(1);
        } else if judgement.verdict.is_the_services_word() {
            (self.doubts_in_a_row, self.rests) = (0, 0);
        }
        let was_pushed = judgement.reach != Reach::Unseen;
        if was_pushed || judgement.outage.is_some() {
            let has_changed = self.outage != judgement.outage;
            self.outage.clone_from(&judgement.outage);
            if was_pushed || (has_changed && self.trial_at.is_none_or(|at| at > now)) {
                let may_be_usual = self.outage.as_ref().is_some_and(|it| it.may_be_usual);
                let earlier = self.doubts_in_a_row.saturating_sub(1);
                self.trial_at = may_be_usual.then(|| now + TRIALS.wait(earlier, rng));
            }
            // Probes see the end of an outage sooner than a rest would.
            let must_rest = is_in_doubt
                && self.outage.is_none()
                && self.doubts_in_a_row >= DOUBTS_BEFORE_RESTING;
            if !must_rest {
                self.rests_until = None;
            } else if self.rests_until.is_none_or(|until| until <= now) {
                // Workers that fail together share one rest.
                self.rests_until = Some(now + RESTS.wait(self.rests, rng));
                self.rests = self.rests.saturating_add(1);
            }
        }
    }

    /// The service has dealt with a message, so it is there.
    pub fn note_well(&mut self) {
        let usual_answer = self.usual_answer.take();
        *self = Self { has_a_gateway: self.has_a_gateway, usual_answer, ..Self::default() };
    }

    pub fn note_usual_answer(&mut self, answer: String) {
        self.usual_answer = Some(answer);
    }

    pub fn end_rest(&mut self) {
        self.rests_until = None;
    }

    /// An operator wants the next message pushed, whatever probes get.
    pub fn allow_trial(&mut self, now: Timestamp) {
        self.end_rest();
        self.trial_at = self.outage.as_ref().map(|_| now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::queue::Verdict;

    const START: Timestamp = Timestamp(0);

    /// Counts the messages that a day of such pushes costs, when each is made as soon as it may be.
    fn cost_of_a_day(judgement: &Judgement) -> u32 {
        let mut wariness = Wariness::default();
        let mut rng = fastrand::Rng::with_seed(1);
        for second in 0..24 * 3600 {
            let now = START + Duration::from_secs(second);
            let Caution { outage, is_trial, rest, .. } = wariness.caution(now);
            if rest.is_none() && (outage.is_none() || is_trial) {
                wariness.hear(judgement, true, now, &mut rng);
            }
        }
        wariness.doubts_in_a_row
    }

    #[test]
    fn a_day_costs_one_message_behind_a_gateway_and_few_where_probes_cannot_tell() {
        let with = |may_be_usual| Judgement {
            outage: Some(Outage { probe_got: "50x".into(), message_got: None, may_be_usual }),
            ..Judgement::new(Verdict::Unclear, "")
        };
        assert_eq!(cost_of_a_day(&with(false)), 1);
        assert!((2..=12).contains(&cost_of_a_day(&with(true))));
        assert!((4..=45).contains(&cost_of_a_day(&Judgement::new(Verdict::Unknown, ""))));
    }
}
