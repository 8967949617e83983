//! What became of the messages that this node accepted. Plain delivery leaves no record: the
//! stream's acknowledgements show it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Core, Topic};
use crate::ledger::{BodyRef, Durability};
use crate::model::{Address, Answer, MessageId, News, NodeName, Notice, Position, Reason, Refusal};
use crate::transfer::Whereabouts;

/// How long after its acceptance a message can be asked about.
pub const MEMORY: Duration = crate::transfer::CONTROL_LIFETIME;

#[derive(Serialize, Deserialize)]
pub enum Fate {
    DeadLettered {
        at: NodeName,
        reason: Reason,
    },
    /// Redriven from this node, under a new number.
    Resent(Position),
    /// The reply is dropped when nobody can ask for it any more.
    Replied(Option<Answer<BodyRef>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    InTransit,
    /// It has reached its queue.
    Delivered,
    Replied,
    DeadLettered {
        at: NodeName,
        reason: Reason,
    },
}

impl Core {
    pub fn state(&mut self, id: MessageId, sender: &Address) -> Result<State, Refusal> {
        if !self.outbox.issued(id, sender) {
            return Err(Refusal::NotFound(format!(
                "this node knows of no message {id} from {sender}"
            )));
        }
        let position = match self.fates.get(&mut self.ledger, &id) {
            Some(Fate::DeadLettered { at, reason }) => {
                return Ok(State::DeadLettered { at, reason });
            }
            Some(Fate::Replied(_)) => return Ok(State::Replied),
            Some(Fate::Resent(position)) => position,
            None => id.position,
        };
        Ok(match self.outbox.whereabouts(&mut self.ledger, position) {
            Whereabouts::InTransit => State::InTransit,
            Whereabouts::Released => State::Delivered,
        })
    }

    /// The reply to a call, for as long as it is kept.
    pub fn reply(&mut self, id: MessageId) -> Option<Answer> {
        let Fate::Replied(answer) = self.fates.get(&mut self.ledger, &id)? else { return None };
        Some(self.ledger.load_answer(answer?))
    }

    /// The caller has its reply, and has no id with which to repeat the call.
    pub fn forget_reply(&mut self, id: MessageId) {
        self.deferring(|core| core.record(id, Fate::Replied(None)));
    }

    pub(super) fn hear(&mut self, Notice { about, at, news }: Notice) {
        // The origin may have given up on a request whose reply was already on its way.
        if matches!(self.fates.get(&mut self.ledger, &about), Some(Fate::Replied(_))) {
            return;
        }
        match news {
            News::DeadLettered(reason) => {
                self.fail_call(about, &at, &reason);
                self.record(about, Fate::DeadLettered { at, reason });
            }
            News::Redriven => drop(self.fates.take(&mut self.ledger, &about)),
        }
    }

    pub(super) fn record(&mut self, id: MessageId, fate: Fate) {
        let keep = match fate {
            Fate::Replied(_) => self.topology.limits.repeat_window,
            Fate::DeadLettered { .. } | Fate::Resent(_) => MEMORY,
        };
        let old = self.fates.put(&mut self.ledger, id, fate, self.now + keep);
        self.discard(old);
        self.news.insert(Topic::Message(id));
    }

    pub(super) fn expire_fates(&mut self) {
        for (_, fate) in self.fates.take_due(&mut self.ledger, self.now) {
            self.discard(Some(fate));
        }
    }

    fn discard(&mut self, fate: Option<Fate>) {
        if let Some(Fate::Replied(Some(answer))) = fate {
            self.ledger.release_body(answer.payload.body);
        }
    }

    /// Makes changes that nobody need wait for.
    fn deferring(&mut self, change: impl FnOnce(&mut Self)) {
        let outer = self.ledger.set_durability(Durability::Deferred);
        change(self);
        self.ledger.set_durability(outer);
    }
}
