//! When a destination acknowledges a stream, and what it then says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Inbox, STREAMS, StreamKey};
use crate::engine::transfer::{Context, Heading};
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{
    Acknowledgement, Behind, Header, ItemKind, Mark, NodeName, Priority, Role, Timestamp,
};

/// An acknowledgement says all that earlier ones would have, so a busy node sends them no more often than this.
const BETWEEN_ACKNOWLEDGEMENTS: Duration = Duration::from_millis(10);
/// A lone message's acknowledgement waits this long for its end, or for a message that goes the same
/// way. So a thin link carries one batch and not two, and a long one is free for the next call. The
/// origin probes only after a second.
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(400);
/// A message that is larger, is nearer to the end of its life or has a condition is acknowledged at once.
const LONE_BYTES: u64 = 16 * 1024;
const LONE_LIFE_LEFT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Acknowledgements {
    owed: BTreeMap<StreamKey, Owed>,
    /// What this round has brought each stream.
    brought: BTreeMap<StreamKey, Brought>,
    /// The nodes for which this round has made a request or a reply.
    talking_to: BTreeSet<NodeName>,
    not_before: Timestamp,
}

#[derive(Clone, Copy)]
enum Brought {
    LoneMessage,
    /// It is a request or a reply, so a message is likely to go back soon.
    LoneHalfOfACall,
    More,
}

struct Owed {
    priority: Priority,
    since: Timestamp,
    due: Timestamp,
}

impl Brought {
    fn of(released: &[StoredMessage], now: Timestamp) -> Self {
        let [one] = released else { return Self::More };
        let header = &one.message.header;
        let may_wait = header.watch.is_none()
            && one.body().bytes <= LONE_BYTES
            && one.expires() >= now + LONE_LIFE_LEFT;
        match header.role {
            _ if !may_wait => Self::More,
            Role::Request { .. } | Role::Reply { .. } => Self::LoneHalfOfACall,
            _ if one.ticket.is_some() => Self::LoneMessage,
            _ => Self::More,
        }
    }
}

impl Acknowledgements {
    pub fn note_arrival(&mut self, source: &StreamKey, released: &[StoredMessage], now: Timestamp) {
        match self.brought.get_mut(source) {
            Some(brought) => *brought = Brought::More,
            None => _ = self.brought.insert(source.clone(), Brought::of(released, now)),
        }
    }

    pub fn hurry(&mut self, source: &StreamKey) {
        self.brought.insert(source.clone(), Brought::More);
    }

    pub fn owe(&mut self, source: StreamKey, priority: Priority, now: Timestamp) {
        let earlier = self.owed.get(&source);
        let due = match (self.brought.remove(&source), earlier) {
            (Some(Brought::LoneHalfOfACall), Some(earlier)) => earlier.due,
            (Some(Brought::LoneHalfOfACall | Brought::LoneMessage), None) => now + WAIT_FOR_COMPANY,
            _ => now,
        };
        let since = earlier.map_or(now, |earlier| earlier.since);
        self.owed.insert(source, Owed { priority, since, due });
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.owed.values().map(|owed| owed.due.max(self.not_before)).min()
    }

    pub fn send_due(&mut self, context: &mut Context) {
        let now = context.now;
        let is_too_soon = now < self.not_before;
        let talking_to = std::mem::take(&mut self.talking_to);
        for (_, owed) in self.owed.iter_mut().filter(|((origin, _), _)| talking_to.contains(origin))
        {
            // It goes with this call's batch, or else with that of a later call.
            owed.due = if is_too_soon { owed.since + WAIT_FOR_COMPANY } else { now };
        }
        if is_too_soon {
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
    /// This node sends a message, which acknowledgements may travel with.
    pub fn note_departure(&mut self, header: &Header) {
        let talking_to = &mut self.acknowledgements.talking_to;
        let is_half_of_a_call = matches!(header.role, Role::Request { .. } | Role::Reply { .. });
        if is_half_of_a_call && !talking_to.contains(&header.to.node) {
            talking_to.insert(header.to.node.clone());
        }
    }

    pub fn acknowledgement(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        wall: Timestamp,
    ) -> Option<Acknowledgement> {
        let mut stream = ledger.get(&STREAMS, source)?;
        self.lives.store(ledger);
        if let Some(gaps) = &mut stream.gaps {
            gaps.missing.retain(|range| *range.end() > stream.released);
        }
        let question = self.questions.get(source);
        // An earlier store may have had messages whose acknowledgement never reached their origin.
        let may_be_behind = stream.is_behind() || self.lives.is_foreign(stream.heard);
        Some(Acknowledgement {
            released: stream.released_whole(),
            epoch: Some(stream.confirmed.map_or(0, |it| it.epoch)),
            behind: may_be_behind
                .then(|| Behind { since: stream.released_at.map(|at| wall.since(at)) }),
            ends: self.news(ledger, source, &stream),
            question: question.map(|it| Mark { life: self.life, count: it.after }),
            kept: stream.kept.filter(|_| stream.gaps.is_some() || stream.is_behind()),
            gaps: stream.gaps,
            too_large: stream.too_large.into_iter().collect(),
        })
    }
}
