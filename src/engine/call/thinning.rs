//! Makes room on a node that is nearly full, at the cost of what is kept only for information: the
//! oldest notes on how messages ended, and replies that their callers have had already.

use std::time::Duration;

use super::{Calls, FINAL_STATES, FinalState};
use crate::engine::round::Round;
use crate::ledger::{Durability, Key, Span};
use crate::model::{MessageId, Timestamp};

/// The newest notes stay, up to this many, and up to about a sixteenth of the store.
const MOST_KEPT_NOTES: u64 = 10_000;
const NOTE_BYTES: u64 = 300;
/// A caller whose connection broke asks again soon. Until then, its reply stays unless the node is full.
const SECOND_ASKING: Duration = Duration::from_mins(10);
const PAGE: usize = 5000;
/// After a page, the store must have time to measure what that has freed.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Thinning {
    due: Timestamp,
    /// The last deadline that this pass has seen. The soonest deadlines are those of the oldest notes.
    after: Option<(Timestamp, MessageId)>,
}

impl Calls {
    pub fn thinning_due(&self, round: &Round) -> Option<Timestamp> {
        (self.final_states.next_deadline().is_some() && round.is_nearly_full())
            .then_some(self.thinning.due)
    }

    /// Gives the messages whose notes have gone, unless those were of a reply.
    pub fn thin_final_states(&mut self, round: &mut Round) -> Vec<MessageId> {
        if self.thinning_due(round).is_none_or(|due| due > round.now) {
            return Vec::new();
        }
        round.ledger.upkeep().measure();
        if !round.is_nearly_full() {
            self.thinning.after = None;
            return Vec::new();
        }
        let capacity = round.room.capacity(&round.ledger).unwrap_or(u64::MAX);
        let kept_notes = MOST_KEPT_NOTES.min(capacity / 16 / NOTE_BYTES) as usize;
        let rest = match &self.thinning.after {
            Some(last) => Span::all().after(&last.to_bytes()),
            None => Span::all(),
        };
        let ahead = round.ledger.scan(&FINAL_STATES.deadlines, rest, PAGE + kept_notes);
        let old_notes = ahead.len().saturating_sub(kept_notes);
        let page = &ahead[..ahead.len().min(PAGE)];

        let window = round.topology().limits.repeat_window;
        let is_full = round.is_full();
        let mut reply_bytes = 0;
        let mut forgotten = Vec::new();
        let mut is_at_the_end = ahead.len() <= PAGE;
        let outer = round.ledger.set_durability(Durability::Deferred);
        for (index, &((until, id), ())) in page.iter().enumerate() {
            self.thinning.after = Some((until, id));
            match self.final_states.get(&mut round.ledger, &id) {
                Some(FinalState::Collected(reply))
                    if is_full || until + SECOND_ASKING <= round.now + window =>
                {
                    reply_bytes += reply.body().bytes;
                    self.give_up_reply(round, id);
                }
                Some(FinalState::DeadLettered { .. }) if index < old_notes => {
                    self.final_states.take(&mut round.ledger, &id);
                    forgotten.push(id);
                }
                Some(FinalState::HandedOver | FinalState::FaultHandedOver) if index < old_notes => {
                    self.final_states.take(&mut round.ledger, &id);
                }
                _ => {}
            }
            if reply_bytes > capacity / 8 {
                is_at_the_end = false;
                break;
            }
        }
        round.ledger.set_durability(outer);

        self.thinning.due = round.now + PAUSE;
        if is_at_the_end {
            self.thinning = Thinning { due: round.now + PAUSE_BETWEEN_PASSES, after: None };
        }
        if reply_bytes > 0 || !forgotten.is_empty() {
            round.troubles.push(
                "room is short, so the oldest notes on ended messages, and replies that callers have had, were given up".into(),
            );
        }
        forgotten
    }

    fn give_up_reply(&mut self, round: &mut Round, id: MessageId) {
        let Some(state) = self.final_states.get(&mut round.ledger, &id) else { return };
        if let Some((kind, reply)) = state.reply_kind().zip(state.into_reply()) {
            self.final_states.replace(&mut round.ledger, &id, FinalState::ReplyGivenUp(kind));
            round.ledger.release(reply);
        }
    }
}
