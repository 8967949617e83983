//! What became of the messages that this node accepted. Plain delivery leaves no record: the
//! stream's acknowledgements show it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Core, Delivery, Topic};
use crate::ledger::{Durability, Kept};
use crate::model::{
    Address, MessageId, News, NodeName, Notice, Position, Priority, Reason, Refusal,
};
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
    /// Kept until the caller has it.
    Replied(Kept),
    /// Kept for the repeat window, since the caller gave an id with which it can call again.
    RepliedRepeatably(Kept),
    HandedOver,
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

impl Fate {
    fn is_reply(&self) -> bool {
        matches!(self, Self::Replied(_) | Self::RepliedRepeatably(_) | Self::HandedOver)
    }
}

/// How a call ended.
pub enum Ending {
    Replied(Box<Delivery>),
    DeadLettered { at: NodeName, reason: Reason },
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
            Some(Fate::Resent(position)) => position,
            Some(_) => return Ok(State::Replied),
            None => id.position,
        };
        Ok(match self.outbox.whereabouts(&mut self.ledger, position) {
            Whereabouts::InTransit => State::InTransit,
            Whereabouts::Released => State::Delivered,
            Whereabouts::Lost => State::DeadLettered {
                at: self.me.clone(),
                reason: Reason::new(
                    crate::model::Cause::Damaged,
                    "its row is in the table damaged_rows",
                ),
            },
        })
    }

    pub fn ending(&mut self, id: MessageId) -> Option<Ending> {
        match self.fates.get(&mut self.ledger, &id)? {
            Fate::Replied(reply) | Fate::RepliedRepeatably(reply) => {
                Some(Ending::Replied(self.unpack(reply).into()))
            }
            Fate::DeadLettered { at, reason } => Some(Ending::DeadLettered { at, reason }),
            Fate::Resent(_) | Fate::HandedOver => None,
        }
    }

    /// The caller has its reply. If a crash undoes this, the reply is only kept a while longer.
    pub fn hand_over_reply(&mut self, id: MessageId) {
        if let Some(Fate::Replied(_)) = self.fates.get(&mut self.ledger, &id) {
            let outer = self.ledger.set_durability(Durability::Deferred);
            self.record(id, Fate::HandedOver);
            self.ledger.set_durability(outer);
        }
    }

    pub(super) fn hear(&mut self, Notice { about, at, news }: Notice, priority: Priority) {
        match news {
            News::Reports(reports) => self.hear_reports(about, &at, reports),
            News::Gap(channel) => self.hear_of_gap(about, &channel, &at),
            News::Inquiry(age) => self.answer_inquiry(about, at, priority, age),
            // The origin may have given up on a request whose reply was already on its way.
            _ if self.fates.get(&mut self.ledger, &about).is_some_and(|fate| fate.is_reply()) => {}
            News::DeadLettered(reason) => {
                self.fail_call(about, &at, &reason);
                self.record(about, Fate::DeadLettered { at, reason });
            }
            News::Redriven => drop(self.fates.take(&mut self.ledger, &about)),
        }
    }

    pub(super) fn record(&mut self, id: MessageId, fate: Fate) {
        let keep = if fate.is_reply() { self.topology.limits.repeat_window } else { MEMORY };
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
        if let Some(Fate::Replied(reply) | Fate::RepliedRepeatably(reply)) = fate {
            self.ledger.release_body(reply.body());
        }
    }
}
