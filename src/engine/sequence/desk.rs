//! What the ends of a sequence may ask, short of accepting a message in it.

use serde::{Deserialize, Serialize};

use super::outbound::{GivenUp, Pushed};
use super::{
    Assignment, Binding, Fault, Inbound, Novelty, Outbound, Reference, Remote, SequenceStanding,
    Terms,
};
use crate::engine::access::actions::{OwnAffairs, Settle};
use crate::engine::access::{Caller, Gate, Names};
use crate::engine::queue::Broker;
use crate::engine::room::Claim;
use crate::engine::round::Round;
use crate::model::{Lease, MessageId, Name, Refusal, Role, SequenceId, keywords};

#[derive(Debug)]
pub enum SequenceError {
    Fault(Fault),
    Refused(Refusal),
}

impl From<Fault> for SequenceError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Refusal> for SequenceError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A message's place in a sequence.
#[derive(Clone)]
pub struct Numbered {
    pub sequence: Reference,
    pub number: u64,
    pub is_last: bool,
}

pub struct Taken {
    pub novelty: Novelty,
    pub standing: SequenceStanding,
    /// If it was accepted just now.
    pub id: Option<MessageId>,
}

/// What a pusher has learnt of its message's sequence.
#[derive(Clone, Copy, Debug)]
pub enum SequenceNews {
    /// The only push of the message so far was turned away.
    Unseen,
    Reply(u64),
    /// The sequence is to end with this message.
    Spent,
    /// The service is done with the number, and has not taken the message.
    Failed,
    Forgotten,
}

#[derive(Serialize, Deserialize)]
pub struct SequenceStats {
    pub side: SequenceSide,
    /// The name of the endpoint or the queue.
    pub name: Name,
    pub open: u64,
    /// Messages that wait for a gap to be filled, or for the service's acknowledgement.
    pub waiting: u64,
}

keywords! {
    pub enum SequenceSide {
        Endpoint = "endpoint",
        Queue = "queue",
    }
}

pub struct SequenceDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) inbound: &'a mut Inbound,
    pub(in crate::engine) outbound: &'a mut Outbound,
    pub(in crate::engine) names: Names<'a>,
    pub(in crate::engine) broker: &'a Broker,
}

impl SequenceDesk<'_> {
    fn gate(&self) -> Gate<'_> {
        self.round.gate(self.names)
    }

    pub fn create(
        &mut self,
        caller: &Caller,
        id: SequenceId,
        terms: Terms,
    ) -> Result<(), SequenceError> {
        self.gate().authorise(caller, OwnAffairs)?;
        self.round.check_room(Claim::Intake, 0)?;
        let round = &mut *self.round;
        Ok(self.inbound.create(
            &mut round.ledger,
            id,
            &caller.address.name,
            terms,
            &round.rights.topology.limits,
            round.now,
        )?)
    }

    pub(in crate::engine) fn find(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<SequenceId, SequenceError> {
        self.gate().authorise(caller, OwnAffairs)?;
        Ok(self.inbound.find(reference, &caller.address.name, self.round.now)?)
    }

    pub fn standing(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<SequenceStanding, SequenceError> {
        self.find(caller, reference).map(|id| self.inbound.standing(id))
    }

    /// `None` while it is held. Then the id of its call, if it is one.
    pub fn numbered_call(
        &mut self,
        caller: &Caller,
        numbered: &Numbered,
    ) -> Option<Result<Option<MessageId>, SequenceError>> {
        match self.find(caller, &numbered.sequence) {
            Ok(id) if self.inbound.is_held(id, numbered.number) => None,
            found => Some(
                found.map(|id| self.inbound.call(&mut self.round.ledger, (id, numbered.number))),
            ),
        }
    }

    /// Gives the number of the call's reply in the offered sequence, if there is one.
    pub fn number_reply(
        &mut self,
        caller: &Caller,
        numbered: &Numbered,
    ) -> Result<(Option<u64>, SequenceStanding), SequenceError> {
        let id = self.find(caller, &numbered.sequence)?;
        Ok((
            self.inbound.number_reply(&mut self.round.ledger, (id, numbered.number)),
            self.inbound.standing(id),
        ))
    }

    /// For a message that is about to be pushed.
    pub fn assign_number(
        &mut self,
        caller: &Caller,
        lease: &Lease,
        binding: Binding,
        created: Option<Remote>,
    ) -> Result<Option<Assignment>, Refusal> {
        let permit = self.gate().authorise(caller, Settle(lease))?;
        let stored = self.broker.leased(self.round, &permit)?;
        Ok(self.outbound.assign(
            &mut self.round.ledger,
            &lease.queue,
            Pushed {
                id: stored.message.id,
                expires: stored.expires(),
                is_call: matches!(stored.message.header.role, Role::Request { .. }),
            },
            binding,
            created,
        ))
    }

    pub fn given_up(&self, queue: &Name) -> Vec<GivenUp> {
        self.outbound.given_up(queue)
    }

    pub fn forget(&mut self, queue: &Name, key: u64) {
        self.outbound.forget(&mut self.round.ledger, queue, key);
    }

    pub fn hear(
        &mut self,
        caller: &Caller,
        lease: &Lease,
        news: SequenceNews,
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, Settle(lease))?;
        let id = self.broker.leased(self.round, &permit)?.message.id;
        let ledger = &mut self.round.ledger;
        let queue = &lease.queue;
        match news {
            SequenceNews::Unseen => self.outbound.note_unseen(ledger, queue, id),
            SequenceNews::Reply(number) => self.outbound.note_reply(ledger, queue, id, number),
            SequenceNews::Spent => self.outbound.note_spent(ledger, queue, id),
            SequenceNews::Failed => self.outbound.settle(ledger, queue, id, self.round.now),
            SequenceNews::Forgotten => self.outbound.abandon(ledger, queue, id),
        }
        Ok(())
    }
}
