//! Takes one waiting message out of its queue, or out of its stream before it has left.

use serde::{Deserialize, Serialize};

use super::RepairDesk;
use crate::engine::access::{Caller, Permit, actions};
use crate::engine::own_queues::{describe_queue, outcome_queue};
use crate::engine::queue::Place;
use crate::ledger::StoredMessage;
use crate::model::{Address, Cause, MessageId, Name, Reason, Refusal, keywords};

#[derive(Clone, Debug)]
pub enum Repair {
    /// Among the dead letters.
    SetAside,
    /// To the back of a queue on this node.
    Move(Name),
    Cancel,
}

keywords! {
    /// Whether a message had reached a consumer or a service, which may then have run it.
    pub enum HandedOver {
        Never = "never",
        /// It was pushed, and each time the service turned it away without running it.
        TurnedAway = "turned-away",
        /// A restore has brought it back, or release 0.2 had it.
        Unknown = "unknown",
        Yes = "yes",
    }
}

impl HandedOver {
    fn may_have_run(self) -> bool {
        matches!(self, Self::Unknown | Self::Yes)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Repaired {
    pub id: String,
    /// Where it was addressed.
    pub from: Address,
    pub handed_over: HandedOver,
    /// It is certain that nobody has run this copy.
    pub in_time: bool,
}

/// How far the move of a whole queue has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct QueueMove {
    pub moved: u64,
    /// How many of those had been handed over before, and so may have run.
    pub may_have_run: u64,
    /// The messages that a consumer or a service has just now, which stay.
    pub in_hand: u64,
    /// The last place that has been looked at, while there may be more.
    #[serde(skip)]
    pub resume: Option<Place>,
}

pub enum Repairing {
    Done(Repaired),
    /// A consumer or a service has it just now, from this queue.
    InHand(Name),
}

pub enum Extraction {
    /// The message has left its queue or its stream, and must now be carried on.
    Taken {
        stored: Box<StoredMessage>,
        repaired: Repaired,
        reason: Reason,
    },
    /// A consumer or a service has it just now, from this queue.
    InHand(Name),
    NotWaiting,
}

impl RepairDesk<'_> {
    /// `queue` chooses among its copies.
    pub fn extract(
        &mut self,
        caller: &Caller,
        id: MessageId,
        queue: Option<&Name>,
        repair: &Repair,
    ) -> Result<Extraction, Refusal> {
        let permit = self.gate().authorise(caller, actions::Repair)?;
        let mut places = self.broker.queues().places_of(&mut self.round.ledger, id);
        // An outcome that waits to be sent only borrows the id.
        places.retain(|(name, _)| {
            ![describe_queue(), outcome_queue()].contains(name) && queue.is_none_or(|it| it == name)
        });
        places.dedup_by(|(one, _), (other, _)| one == other);
        match &places[..] {
            [] if queue.is_none() => self.extract_unsent(&permit, id, repair),
            [] => Ok(Extraction::NotWaiting),
            [at] if self.broker.is_in_hand(at) => Ok(Extraction::InHand(at.0.clone())),
            [at] => self.extract_queued(&permit, at, repair),
            several => {
                let names =
                    Vec::from_iter(several.iter().map(|(name, _)| name.as_str())).join(", ");
                Err(Refusal::Conflict(format!(
                    "{id} has copies in {names}; choose one with --queue"
                )))
            }
        }
    }

    pub fn extract_queued(
        &mut self,
        permit: &Permit<actions::Repair>,
        at: &(Name, Place),
        repair: &Repair,
    ) -> Result<Extraction, Refusal> {
        let entry =
            self.broker.queues().entry(&mut self.round.ledger, at).ok_or(Refusal::Damaged)?;
        self.check_repair(&entry.stored, repair)?;
        let handed_over = match entry.stored.was_handed_over || entry.deliveries > 0 {
            true => HandedOver::Yes,
            false if self.broker.queues().may_hide_a_hand_over(at) => HandedOver::Unknown,
            false if entry.turned_away > 0 => HandedOver::TurnedAway,
            false => HandedOver::Never,
        };
        let mut stored = self.broker.extract(self.round, permit, at).ok_or(Refusal::Damaged)?;
        stored.was_handed_over = handed_over.may_have_run();
        let (repaired, reason) = describe(&stored, handed_over, repair);
        Ok(Extraction::Taken { stored: stored.into(), repaired, reason: reason.in_queue() })
    }

    fn extract_unsent(
        &mut self,
        permit: &Permit<actions::Repair>,
        id: MessageId,
        repair: &Repair,
    ) -> Result<Extraction, Refusal> {
        let Some((position, held)) =
            self.archiving.unreleased(self.round, self.calls, self.transport.outbox(), id)
        else {
            return Ok(Extraction::NotWaiting);
        };
        if self.transport.outbox().may_have_left(position) {
            let node = &held.message.header.to.node;
            return Err(Refusal::Conflict(format!(
                "nothing was changed, since it is too late here: {id} may have left for `{node}`; ask that node"
            )));
        }
        self.check_repair(&held, repair)?;
        let stored =
            self.transport.withdraw(self.round, permit, position).ok_or(Refusal::Damaged)?;
        let handed_over = if stored.was_handed_over { HandedOver::Yes } else { HandedOver::Never };
        let (repaired, reason) = describe(&stored, handed_over, repair);
        Ok(Extraction::Taken { stored: stored.into(), repaired, reason })
    }

    fn check_repair(&self, stored: &StoredMessage, repair: &Repair) -> Result<(), Refusal> {
        let Repair::Move(queue) = repair else { return Ok(()) };
        self.broker.queues().status(queue)?;
        self.check_diversion(stored, &self.round.here(queue))
    }
}

/// A caller is told by the cause whether its call may have run.
fn describe(
    stored: &StoredMessage,
    handed_over: HandedOver,
    repair: &Repair,
) -> (Repaired, Reason) {
    let in_time = !handed_over.may_have_run();
    let deed = if matches!(repair, Repair::Cancel) { "cancelled it" } else { "set it aside" };
    let reason = match in_time {
        true => Reason::new(Cause::Removed, format_args!("an operator {deed}")),
        false => Reason::new(
            Cause::NoAnswer,
            format_args!("an operator {deed}, after it may have been handed over"),
        ),
    };
    let id = stored.message.id.to_string();
    let from = stored.message.header.to.clone();
    (Repaired { id, from, handed_over, in_time }, reason)
}
