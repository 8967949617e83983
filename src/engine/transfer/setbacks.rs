//! What both ends tell their operators of a destination that has gone back in time.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Context;
use crate::ledger::{Ledger, Table};
use crate::model::{NodeName, Timestamp};

/// The latest setback for each origin and destination. It is stored, since a bad night has many restarts.
pub const SETBACKS: Table<(NodeName, NodeName), (Timestamp, Setback)> = Table::new("setbacks");

const SHOWN_FOR: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct Setback {
    /// How many numbers were lost. Each part of a large message has one, and so has each reply and notice.
    #[n(0)]
    pub numbers: u64,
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
        tracing::error!("{}", self.describe(&ends));
        if let Some((_, earlier)) = ledger.get(&SETBACKS, &ends).filter(|(until, _)| until > now) {
            self = Self {
                numbers: self.numbers.saturating_add(earlier.numbers),
                since: self.since.min(earlier.since),
                until: self.until.max(earlier.until),
                refilled: earlier.refilled,
            };
        }
        ledger.put(&SETBACKS, &ends, &(*now + SHOWN_FOR, self));
    }

    pub(super) fn note_refill(
        Context { me, ledger, .. }: &mut Context,
        destination: NodeName,
        messages: u64,
    ) {
        let ends = ((*me).clone(), destination);
        if let Some((until, setback)) = ledger.get(&SETBACKS, &ends).filter(|_| messages > 0) {
            tracing::warn!(to = %ends.1, messages, "sending messages again from the archive");
            ledger.put(
                &SETBACKS,
                &ends,
                &(until, Self { refilled: setback.refilled + messages, ..setback }),
            );
        }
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
            self.numbers, self.until
        )
    }

    pub fn recent(ledger: &mut Ledger, now: Timestamp) -> Vec<String> {
        let recent = ledger.all(&SETBACKS).into_iter().filter(|(_, (until, _))| *until > now);
        recent.map(|(ends, (_, setback))| setback.describe(&ends)).collect()
    }
}
