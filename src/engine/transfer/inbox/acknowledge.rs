//! When a destination acknowledges a stream, and what it then says.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Inbox, STREAMS, StreamKey};
use crate::engine::transfer::{Context, Heading};
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{Acknowledgement, Behind, ItemKind, Mark, Priority, Timestamp};

/// An acknowledgement says all that earlier ones would have, so a busy node sends them no more often than this.
const BETWEEN_ACKNOWLEDGEMENTS: Duration = Duration::from_millis(10);
/// A lone message's acknowledgement waits this long for its end, so that a thin link carries one
/// and not two. The origin probes only after a second.
const WAIT_FOR_AN_END: Duration = Duration::from_millis(400);
/// A message that is larger, is nearer to the end of its life or has a condition is acknowledged at once.
const LONE_BYTES: u64 = 16 * 1024;
const LONE_LIFE_LEFT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Acknowledgements {
    owed: BTreeMap<StreamKey, Owed>,
    /// Says for a stream whether all that this round has brought is one lone message.
    is_lone: BTreeMap<StreamKey, bool>,
    not_before: Timestamp,
}

struct Owed {
    priority: Priority,
    due: Timestamp,
}

impl Acknowledgements {
    pub fn note_arrival(&mut self, source: &StreamKey, released: &[StoredMessage], now: Timestamp) {
        let may_wait = matches!(released, [one] if one.ticket.is_some()
            && one.message.header.watch.is_none()
            && one.body().bytes <= LONE_BYTES
            && one.expires() >= now + LONE_LIFE_LEFT);
        match self.is_lone.get_mut(source) {
            Some(is_lone) => *is_lone = false,
            None => _ = self.is_lone.insert(source.clone(), may_wait),
        }
    }

    pub fn hurry(&mut self, source: &StreamKey) {
        self.is_lone.insert(source.clone(), false);
    }

    pub fn owe(&mut self, source: StreamKey, priority: Priority, now: Timestamp) {
        let is_lone =
            self.is_lone.remove(&source) == Some(true) && !self.owed.contains_key(&source);
        let due = if is_lone { now + WAIT_FOR_AN_END } else { now };
        self.owed.insert(source, Owed { priority, due });
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.owed.values().map(|owed| owed.due.max(self.not_before)).min()
    }

    pub fn send_due(&mut self, context: &mut Context) {
        let now = context.now;
        if now < self.not_before {
            return;
        }
        for ((origin, stream), owed) in self.owed.extract_if(.., |_, owed| owed.due <= now) {
            let heading = Heading { to: &origin, stream, priority: owed.priority };
            context.send_empty(heading, ItemKind::Acknowledgement, 0);
            self.not_before = now + BETWEEN_ACKNOWLEDGEMENTS;
        }
    }
}

impl Inbox {
    pub fn acknowledgement(
        &self,
        ledger: &mut Ledger,
        source: &StreamKey,
        wall: Timestamp,
    ) -> Option<Acknowledgement> {
        let mut stream = ledger.get(&STREAMS, source)?;
        if let Some(gaps) = &mut stream.gaps {
            gaps.missing.retain(|range| *range.end() > stream.released);
        }
        let question = self.questions.get(source);
        Some(Acknowledgement {
            released: stream.released_whole(),
            epoch: Some(stream.confirmed.map_or(0, |it| it.epoch)),
            behind: stream
                .is_behind()
                .then(|| Behind { since: stream.released_at.map(|at| wall.since(at)) }),
            ends: self.news(ledger, source, &stream),
            question: question.map(|it| Mark { life: self.life, count: it.after }),
            kept: stream.kept.filter(|_| stream.gaps.is_some() || stream.is_behind()),
            gaps: stream.gaps,
            too_large: stream.too_large.into_iter().collect(),
        })
    }
}
