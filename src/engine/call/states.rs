//! The notes on calls and on dead letters, which are the exceptions to a stream's record.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Calls, FinalState};
use crate::engine::delivery::Delivery;
use crate::engine::round::{Round, WakeKey};
use crate::engine::transfer::LostRun;
use crate::envelope::fault::Problem;
use crate::ledger::{Durability, Ledger, Span, StoredMessage};
use crate::model::{Cause, MessageId, NodeName, Position, Reason};

/// How long after its acceptance a message can be asked about.
pub const MEMORY: Duration = crate::engine::transfer::CONTROL_LIFETIME;

/// How a call ended.
pub enum CallResult {
    Replied(Box<Delivery>),
    /// The caller has had its reply, which is no longer kept.
    ReplyGivenUp,
    DeadLettered {
        at: NodeName,
        reason: Reason,
    },
}

impl Calls {
    pub fn final_state(&self, round: &mut Round, id: MessageId) -> Option<FinalState> {
        self.final_states.get(&mut round.ledger, &id)
    }

    /// Where it is in its stream, which a redrive changes.
    pub fn position_of(&self, round: &mut Round, id: MessageId) -> Position {
        match self.final_states.get(&mut round.ledger, &id) {
            Some(FinalState::Resent(position)) => position,
            _ => id.position,
        }
    }

    pub fn call_result(&self, round: &mut Round, id: MessageId) -> Option<CallResult> {
        match self.final_states.get(&mut round.ledger, &id)? {
            FinalState::Replied(reply)
            | FinalState::RepliedForDuplicates(reply)
            | FinalState::Collected(reply) => {
                Some(CallResult::Replied(Delivery::load(round, &reply).into()))
            }
            FinalState::DeadLettered { at, reason, .. } => {
                Some(CallResult::DeadLettered { at, reason })
            }
            FinalState::ReplyGivenUp(_) => Some(CallResult::ReplyGivenUp),
            FinalState::Resent(_) | FinalState::HandedOver | FinalState::FaultHandedOver => None,
        }
    }

    /// Whether a call still awaits its reply, and has not been given up.
    pub fn is_unanswered(&self, round: &mut Round, id: MessageId) -> bool {
        let state = self.final_states.get(&mut round.ledger, &id);
        matches!(state, None | Some(FinalState::Resent(_)))
            && self.open.get(&mut round.ledger, id).is_some()
    }

    /// Whether a call's reply says that its credentials were refused, so that it has not run.
    pub fn was_denied(&self, round: &mut Round, id: MessageId) -> bool {
        matches!(
            self.final_states.get(&mut round.ledger, &id),
            Some(FinalState::RepliedForDuplicates(reply)) if reply.message.header.role.is_a_denial()
        )
    }

    pub fn keeps_reply_to(&self, round: &mut Round, id: MessageId) -> bool {
        let state = self.final_states.get(&mut round.ledger, &id);
        state.and_then(FinalState::into_reply).is_some()
    }

    /// The caller has its reply, and cannot ask for it again unless it gave an id. If a crash undoes
    /// this, the reply is only kept a while longer.
    pub fn hand_over_reply(&mut self, round: &mut Round, id: MessageId) {
        let state = self.final_state(round, id).filter(|it| matches!(it, FinalState::Replied(_)));
        let Some(kind) = state.and_then(|state| state.reply_kind()) else {
            return self.note_collected(round, id);
        };
        let outer = round.ledger.set_durability(Durability::Deferred);
        self.record(round, id, FinalState::handed_over(kind));
        round.ledger.set_durability(outer);
    }

    /// The caller has been sent all of its reply, which is kept for as long as there is room.
    pub fn note_collected(&mut self, round: &mut Round, id: MessageId) {
        if let Some(FinalState::Replied(reply) | FinalState::RepliedForDuplicates(reply)) =
            self.final_state(round, id)
            // A denial stays, since it shows that the call has not run.
            && !reply.message.header.role.is_a_denial()
        {
            round.ledger.with(Durability::Deferred, |ledger| {
                self.final_states.replace(ledger, &id, FinalState::Collected(reply));
            });
        }
    }

    /// Gives the fault that a requester's queue or callback is to get.
    pub fn note_dead_letter(
        &mut self,
        round: &mut Round,
        id: MessageId,
        at: NodeName,
        reason: Reason,
    ) -> Option<StoredMessage> {
        if self.is_replied(&mut round.ledger, id) {
            return None;
        }
        let fault = self.fail(round, id, &Problem::dead_lettered(id, &at, &reason));
        let mut elsewhere = self.noted_letters(round, id);
        elsewhere.remove(&at);
        self.record(round, id, FinalState::DeadLettered { at, reason, elsewhere });
        fault
    }

    /// Gives the reason for each node at which a copy of the message is noted as a dead letter.
    fn noted_letters(&self, round: &mut Round, id: MessageId) -> BTreeMap<NodeName, Reason> {
        match self.final_state(round, id) {
            Some(FinalState::DeadLettered { at, reason, mut elsewhere }) => {
                elsewhere.insert(at, reason);
                elsewhere
            }
            _ => BTreeMap::new(),
        }
    }

    /// Ends the calls that would else wait for the rest of their lifetimes. It gives their faults.
    pub fn note_loss(
        &mut self,
        round: &mut Round,
        LostRun { at, stream, numbers }: LostRun,
    ) -> Vec<StoredMessage> {
        let span = Span::all().from(&(stream, *numbers.start())).through(&(stream, *numbers.end()));
        let mut waiting = self.open.ids_in(&mut round.ledger, span);
        waiting.retain(|id| self.final_states.get(&mut round.ledger, id).is_none());
        waiting
            .into_iter()
            .filter_map(|id| self.note_dead_letter(round, id, at.clone(), Reason::of_a_loss()))
            .collect()
    }

    /// Lets the calls go on whose loss was none.
    pub fn take_back_loss(&mut self, round: &mut Round, LostRun { at, stream, numbers }: LostRun) {
        let span = Span::all().from(&(stream, *numbers.start())).through(&(stream, *numbers.end()));
        for id in self.open.ids_in(&mut round.ledger, span) {
            if matches!(self.final_state(round, id), Some(FinalState::DeadLettered { reason, .. }) if reason.cause == Cause::Lost)
            {
                self.note_redrive(round, id, &at);
            }
        }
    }

    /// The message has no dead letter at this node any more. It stays dead if it has one at another.
    pub fn note_redrive(&mut self, round: &mut Round, id: MessageId, at: &NodeName) {
        let mut elsewhere = self.noted_letters(round, id);
        if elsewhere.remove(at).is_some()
            && let Some((at, reason)) = elsewhere.pop_first()
        {
            self.record(round, id, FinalState::DeadLettered { at, reason, elsewhere });
        } else if !self.is_replied(&mut round.ledger, id) {
            self.final_states.take(&mut round.ledger, &id);
        }
    }

    /// The origin may have given up on a request whose reply was already on its way.
    pub fn is_replied(&self, ledger: &mut Ledger, id: MessageId) -> bool {
        self.final_states.get(ledger, &id).is_some_and(|state| state.is_reply())
    }

    pub fn record(&mut self, round: &mut Round, id: MessageId, state: FinalState) {
        let keep = if state.is_reply() { round.topology().limits.repeat_window } else { MEMORY };
        let old = self.final_states.put(&mut round.ledger, id, state, round.now + keep);
        discard(round, old);
        round.wake(WakeKey::Message(id));
    }

    /// Gives the messages whose notes have gone, unless those were of a reply.
    pub fn expire_final_states(&mut self, round: &mut Round) -> Vec<MessageId> {
        let mut forgotten = Vec::new();
        for (id, state) in self.final_states.take_due(&mut round.ledger, round.now) {
            forgotten.extend((!state.is_reply()).then_some(id));
            discard(round, Some(state));
        }
        forgotten
    }
}

fn discard(round: &mut Round, state: Option<FinalState>) {
    if let Some(reply) = state.and_then(FinalState::into_reply) {
        round.ledger.release(reply);
    }
}
