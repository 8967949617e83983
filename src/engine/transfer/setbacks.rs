//! What both ends tell their operators of a destination that has gone back in time.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Context;
use crate::ledger::{Ledger, Table};
use crate::model::{NodeName, Timestamp};

/// The latest setback for each origin and destination. It is stored, since a bad night has many restarts.
pub const SETBACKS: Table<(NodeName, NodeName), (Timestamp, Setback)> = Table::new("setbacks");

const BETWEEN_LINES: Duration = Duration::from_secs(1);
const SHOWN_FOR: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct Setback {
    /// How many of applications' messages were not known to have ended.
    #[n(0)]
    pub messages: u64,
    /// The lost messages arrived between these two times, by the system's clock.
    #[n(1)]
    pub since: Option<Timestamp>,
    #[n(2)]
    pub until: Timestamp,
    /// How many messages the archive has sent again. Only the origin counts them.
    #[n(3)]
    pub refilled: u64,
}

impl Setback {
    pub(super) fn report(
        mut self,
        Context { ledger, now, .. }: &mut Context,
        origin: NodeName,
        destination: NodeName,
    ) {
        let ends = (origin, destination);
        let earlier = ledger.get(&SETBACKS, &ends).filter(|(until, _)| until > now);
        // A large loss is found in many steps.
        if earlier.is_none_or(|(until, _)| until + BETWEEN_LINES <= *now + SHOWN_FOR) {
            tracing::error!("{}", self.describe(&ends));
        }
        if let Some((_, earlier)) = earlier {
            self = Self {
                messages: self.messages.saturating_add(earlier.messages),
                since: self.since.min(earlier.since),
                until: self.until.max(earlier.until),
                refilled: self.refilled + earlier.refilled,
            };
        }
        ledger.put(&SETBACKS, &ends, &(*now + SHOWN_FOR, self));
    }

    /// The destination has so many of the messages after all.
    pub(super) fn take_back(
        Context { me, ledger, .. }: &mut Context,
        destination: NodeName,
        messages: u64,
    ) {
        let ends = ((*me).clone(), destination);
        if let Some((until, mut setback)) = ledger.take(&SETBACKS, &ends) {
            tracing::warn!(at = %ends.1, messages, "messages that seemed lost are there after all");
            setback.messages = setback.messages.saturating_sub(messages);
            if setback.messages > 0 {
                ledger.put(&SETBACKS, &ends, &(until, setback));
            }
        }
    }

    /// An operator has seen them all.
    pub fn acknowledge(ledger: &mut Ledger) {
        ledger.all(&SETBACKS).iter().for_each(|(ends, _)| ledger.delete(&SETBACKS, ends));
    }

    fn describe(self, (origin, destination): &(NodeName, NodeName)) -> String {
        let refill = if self.refilled > 0 {
            format!("; the archive has sent {} of them again", self.refilled)
        } else {
            String::new()
        };
        // A clock may have been set back between the two.
        let span = self
            .since
            .filter(|since| *since <= self.until)
            .map_or("before".into(), |since| format!("between {since} and"));
        format!(
            "`{destination}` has gone back in time, and lost up to {} messages from `{origin}` that it had confirmed {span} {}{refill}",
            self.messages, self.until
        )
    }

    pub fn recent(ledger: &mut Ledger, now: Timestamp) -> Vec<String> {
        let recent = ledger.all(&SETBACKS).into_iter().filter(|(_, (until, _))| *until > now);
        recent.map(|(ends, (_, setback))| setback.describe(&ends)).collect()
    }
}
