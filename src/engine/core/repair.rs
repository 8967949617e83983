//! Takes one waiting message out of its queue, or out of its stream before it has left.

use serde::{Deserialize, Serialize};

use super::Core;
use crate::engine::access::{Caller, Permit, actions};
use crate::engine::event::{Removal, Step};
use crate::engine::own_queues::{describe_queue, outcome_queue};
use crate::engine::queue::Place;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Cause, Header, MessageId, Name, News, Position, Reason, Refusal, Role, Trail, keywords,
};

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
        /// The node has restarted since it was queued.
        Unknown = "unknown",
        Yes = "yes",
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

pub enum Repairing {
    Done(Repaired),
    /// A consumer or a service has it just now, from this queue.
    InHand(Name),
}

impl Core {
    /// `queue` chooses among its copies.
    pub fn repair(
        &mut self,
        caller: &Caller,
        (id, queue): (MessageId, Option<&Name>),
        repair: &Repair,
    ) -> Result<Repairing, Refusal> {
        let permit = self.gate().authorise(caller, actions::Repair)?;
        let mut places = self.broker.queues().places_of(&mut self.round.ledger, id);
        // An outcome that waits to be sent only borrows the id.
        places.retain(|(name, _)| {
            ![describe_queue(), outcome_queue()].contains(name) && queue.is_none_or(|it| it == name)
        });
        places.dedup_by(|(one, _), (other, _)| one == other);
        match &places[..] {
            [] if queue.is_none() => self.repair_unsent(&permit, id, repair).map(Repairing::Done),
            [] => Err(self.not_waiting(id)),
            [at] if self.broker.is_in_hand(at) => Ok(Repairing::InHand(at.0.clone())),
            [at] => self.repair_queued(&permit, at, repair).map(Repairing::Done),
            several => {
                let names =
                    Vec::from_iter(several.iter().map(|(name, _)| name.as_str())).join(", ");
                Err(Refusal::Conflict(format!(
                    "{id} has copies in {names}; choose one with --queue"
                )))
            }
        }
    }

    fn not_waiting(&mut self, id: MessageId) -> Refusal {
        Refusal::NotFound(format!(
            "nothing was changed, since {id} is not waiting there: {}",
            self.whereabouts(id)
        ))
    }

    fn repair_queued(
        &mut self,
        permit: &Permit<actions::Repair>,
        at: &(Name, Place),
        repair: &Repair,
    ) -> Result<Repaired, Refusal> {
        let entry =
            self.broker.queues().entry(&mut self.round.ledger, at).ok_or(Refusal::Damaged)?;
        self.check_repair(&entry.stored, repair)?;
        let mut stored =
            self.broker.extract(&mut self.round, permit, at).ok_or(Refusal::Damaged)?;
        let handed_over = match stored.was_handed_over {
            true => HandedOver::Yes,
            false if self.broker.queues().predates_start(at.1) => HandedOver::Unknown,
            false => HandedOver::Never,
        };
        stored.was_handed_over = handed_over != HandedOver::Never;
        let (repaired, reason) = describe(&stored, handed_over, repair);
        self.carry_out(stored, repair, reason.in_queue());
        Ok(repaired)
    }

    fn repair_unsent(
        &mut self,
        permit: &Permit<actions::Repair>,
        id: MessageId,
        repair: &Repair,
    ) -> Result<Repaired, Refusal> {
        let Some((position, held)) = self.unreleased(id) else { return Err(self.not_waiting(id)) };
        if self.transport.outbox().may_have_left(position) {
            let node = &held.message.header.to.node;
            return Err(Refusal::Conflict(format!(
                "nothing was changed, since it is too late here: {id} may have left for `{node}`; ask that node"
            )));
        }
        self.check_repair(&held, repair)?;
        let stored =
            self.transport.withdraw(&mut self.round, permit, position).ok_or(Refusal::Damaged)?;
        let handed_over = if stored.was_handed_over { HandedOver::Yes } else { HandedOver::Never };
        let (repaired, reason) = describe(&stored, handed_over, repair);
        self.with_routing_report(stored, |core, stored| core.carry_out(stored, repair, reason));
        Ok(repaired)
    }

    /// The message, or else its latest redelivery, if its destination has yet to confirm that.
    pub(super) fn unreleased(&mut self, id: MessageId) -> Option<(Position, StoredMessage)> {
        let original = self.calls.position_of(&mut self.round, id);
        let archived = self.archiving.archive.get(&mut self.round.ledger, id);
        let redeliveries = (archived.into_iter().flat_map(|(_, entry)| entry.carried).rev())
            .filter(|carried| !carried.sending.is_original());
        [original].into_iter().chain(redeliveries.map(|it| it.position)).find_map(|position| {
            let held = self.transport.outbox().stored(&mut self.round.ledger, position)?;
            let is_it = held.message.id == id && !held.message.header.to.name.is_reserved();
            is_it.then_some((position, held))
        })
    }

    fn check_repair(&self, stored: &StoredMessage, repair: &Repair) -> Result<(), Refusal> {
        let Repair::Move(queue) = repair else { return Ok(()) };
        self.broker.queues().status(queue)?;
        self.check_diversion(stored, &self.round.here(queue))
    }

    pub(super) fn check_diversion(
        &self,
        stored: &StoredMessage,
        to: &Address,
    ) -> Result<(), Refusal> {
        let header = &stored.message.header;
        self.gate().check_diversion(stored, to)?;
        // A far node believes this one only about its own applications.
        if to.node != self.round.me
            && (header.sender.node != self.round.me || header.trail.is_some())
        {
            return Err(Refusal::Conflict(format!(
                "only its origin can send it to `{}`; choose a queue on this node",
                to.node
            )));
        }
        // Its seal names another address, which a far node accepts only of an exchange's copy.
        if to.node != self.round.me && header.seal.is_some() {
            return Err(Refusal::Conflict(format!(
                "it is sealed, so only `{}` can put it into another queue there",
                to.node
            )));
        }
        self.check_may_leave(header, to)?;
        self.check_room(to, 1, stored.body().bytes)
    }

    /// A mended request is the operator's, but its reply still goes to the original's caller. If
    /// that is on another node, every far node would discard the request as a forgery.
    pub(super) fn check_may_leave(&self, header: &Header, to: &Address) -> Result<(), Refusal> {
        match &header.role {
            Role::Request { reply_to, .. }
                if to.node != self.round.me && reply_to.node != header.sender.node =>
            {
                Err(Refusal::Conflict(format!(
                    "a mended request from `{}` cannot leave for `{}`; choose a queue on this node",
                    reply_to.node, to.node
                )))
            }
            _ => Ok(()),
        }
    }

    fn carry_out(&mut self, stored: StoredMessage, repair: &Repair, reason: Reason) {
        match repair {
            Repair::SetAside => self.dead_letter(stored, reason, None),
            Repair::Move(queue) => self.place(divert(stored, &self.round.here(queue))),
            Repair::Cancel => {
                self.tell_origin(&stored, News::DeadLettered(reason));
                self.remove_for_good(stored, Removal::Cancelled);
            }
        }
    }

    pub(super) fn remove_for_good(&mut self, stored: StoredMessage, how: Removal) {
        self.round.emit(&stored, Step::Removed(how));
        self.round.ledger.release_body(stored.body());
    }
}

/// A caller is told by the cause whether its call may have run.
fn describe(
    stored: &StoredMessage,
    handed_over: HandedOver,
    repair: &Repair,
) -> (Repaired, Reason) {
    let in_time = handed_over == HandedOver::Never;
    let deed = if matches!(repair, Repair::Cancel) { "cancelled it" } else { "set it aside" };
    let reason = match in_time {
        true => Reason::new(Cause::Removed, format_args!("an operator {deed}")),
        false => Reason::new(
            Cause::NoAnswer,
            format_args!("an operator {deed}, after it may have been handed over"),
        ),
    };
    let (id, from) = (stored.message.id.to_string(), stored.message.header.to.clone());
    (Repaired { id, from, handed_over, in_time }, reason)
}

/// A seal names the address that the sender chose, so a sealed message remembers it.
pub fn divert(mut stored: StoredMessage, to: &Address) -> StoredMessage {
    let header = &mut stored.message.header;
    let old = std::mem::replace(&mut header.to, to.clone());
    match &mut header.trail {
        Some(trail) => _ = trail.diverted_from.get_or_insert(old),
        None => header.trail = header.seal.map(|_| Trail::starting_at(&old).into()),
    }
    stored
}
