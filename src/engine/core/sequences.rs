//! Joins sequences to the accepting and the pushing of messages, within one commit.

use serde::{Deserialize, Serialize};

use super::Core;
use super::accept::Intent;
use super::duplicates::Fresh;
use crate::engine::access::Caller;
use crate::engine::access::actions::{OwnAffairs, Settle};
use crate::engine::intake::{Accepted, ConditionRequest, Expecting, Submission};
use crate::engine::round::WakeKey;
use crate::engine::sequence::{
    Assignment, Binding, Fault, Held, Novelty, Reference, Remote, SequenceId, Standing, Terms,
};
use crate::model::{Cause, Lease, MessageId, Name, Reason, Refusal};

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
    pub standing: Standing,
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
    /// Of the endpoint or the queue.
    pub name: Name,
    pub open: u64,
    /// Messages that wait for a gap to be filled, or for the service's acknowledgement.
    pub waiting: u64,
}

crate::model::keywords! {
    pub enum SequenceSide {
        Endpoint = "endpoint",
        Queue = "queue",
    }
}

impl Core {
    pub fn create_sequence(
        &mut self,
        caller: &Caller,
        id: SequenceId,
        terms: Terms,
    ) -> Result<(), SequenceError> {
        self.gate().authorise(caller, OwnAffairs)?;
        self.check_disk()?;
        let round = &mut self.round;
        Ok(self.inbound.create(
            &mut round.ledger,
            (id, &caller.address.name, terms),
            &round.rights.topology.limits,
            round.now,
        )?)
    }

    fn find_sequence(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<SequenceId, SequenceError> {
        self.gate().authorise(caller, OwnAffairs)?;
        Ok(self.inbound.find(reference, &caller.address.name, self.round.now)?)
    }

    pub fn sequence_standing(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<Standing, SequenceError> {
        self.find_sequence(caller, reference).map(|id| self.inbound.standing(id))
    }

    /// With no submission, the number only marks the end.
    pub fn accept_numbered(
        &mut self,
        caller: &Caller,
        numbered: &Numbered,
        submission: Option<Submission>,
    ) -> Result<Taken, SequenceError> {
        self.with_uploads(Vec::from_iter(submission), |core, mut submissions| {
            let (sequence, place) = (
                core.find_sequence(caller, &numbered.sequence)?,
                (numbered.number, numbered.is_last),
            );
            let judged = core.inbound.judge(sequence, place, &core.round.topology().limits);
            if judged == Err(Fault::GapTooWide) {
                let held = core.inbound.end(&mut core.round.ledger, sequence);
                core.give_up_held(held);
            }
            let (novelty, mut id, mut held) = (judged?, None, None);
            if novelty == Novelty::Duplicate {
                return Ok(Taken { novelty, standing: core.inbound.standing(sequence), id });
            }
            // Early messages must leave room for the one that they wait for.
            if novelty == Novelty::Early && core.round.ledger.is_nearly_full() {
                return Err(Refusal::Full(
                    "the disk is too full for a message that is ahead of its turn".into(),
                )
                .into());
            }
            let (permit, _) = core.check_all(caller, &submissions)?;
            match submissions.pop() {
                Some(submission) if novelty == Novelty::Next => {
                    let accepted = core.admit(&permit, submission, Fresh::default());
                    id = Some(core.note_accepted((sequence, numbered.number), &accepted));
                }
                submission => held = submission.map(|it| core.hold(it)),
            }
            let due = core.inbound.receive(&mut core.round.ledger, sequence, place, held);
            core.admit_held(caller, sequence, due);
            Ok(Taken { novelty, standing: core.inbound.standing(sequence), id })
        })
    }

    fn note_accepted(&mut self, key: (SequenceId, u64), accepted: &Accepted) -> MessageId {
        if let Accepted::Call(id) = accepted {
            self.inbound.note_call(&mut self.round.ledger, key, *id);
        }
        accepted.id()
    }

    fn hold(
        &mut self,
        Submission { draft, expecting, certificate, condition_request, labels, .. }: Submission,
    ) -> Held {
        let ConditionRequest { name, outcome_to, .. } = condition_request.unwrap_or_default();
        let path = if let Some(Expecting::Call(path)) = expecting { Some(path) } else { None };
        Held {
            stored: self.identify(draft),
            path,
            certificate,
            condition: name,
            outcome_to,
            labels,
        }
    }

    /// They are acknowledged, so no want of room stops them. Their right to go is judged again.
    fn admit_held(&mut self, caller: &Caller, sequence: SequenceId, due: Vec<(u64, Held)>) {
        for (number, Held { mut stored, path, certificate, condition, outcome_to, labels }) in due {
            self.round.wake(WakeKey::Sequence(sequence));
            let permit = match self.gate().authorise_all(caller, [&*stored.message.header]) {
                Ok(permit) => permit,
                Err(refusal) => {
                    stored.message.id = self.mint_id(&caller.address);
                    path.iter().for_each(|_| {
                        self.inbound.note_call(
                            &mut self.round.ledger,
                            (sequence, number),
                            stored.message.id,
                        )
                    });
                    self.dead_letter(stored, Reason::new(Cause::Refused, refusal), None);
                    continue;
                }
            };
            stored.message.id = self.transport.next_id(&mut self.round, &stored.message.header);
            let intent = Intent {
                own_id: None,
                expecting: path.map(Expecting::Call),
                certificate,
                condition_request: ConditionRequest::of(condition, None, outcome_to),
                labels,
            };
            let accepted = self.admit_stored(&permit, stored, intent, Fresh::default());
            self.note_accepted((sequence, number), &accepted);
        }
    }

    pub(super) fn give_up_held(&mut self, held: Vec<(u64, Held)>) {
        for (number, Held { mut stored, .. }) in held {
            stored.message.id = self.mint_id(&stored.message.header.sender.clone());
            let detail = format!(
                "its sequence ended while this message, number {number}, waited for an earlier one"
            );
            self.dead_letter(stored, Reason::new(Cause::Expired, detail), None);
        }
    }

    pub fn close_sequence(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<Standing, SequenceError> {
        let id = self.find_sequence(caller, reference)?;
        let held = self.inbound.close(&mut self.round.ledger, id);
        self.admit_held(caller, id, held);
        Ok(self.inbound.standing(id))
    }

    pub fn terminate_sequence(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<Standing, SequenceError> {
        let standing = self.close_sequence(caller, reference)?;
        assert!(
            self.inbound.end(&mut self.round.ledger, reference.id).is_empty(),
            "a closed sequence holds a message"
        );
        Ok(standing)
    }

    /// `None` while it is held. Then the id of its call, if it is one.
    pub fn numbered_call(
        &mut self,
        caller: &Caller,
        numbered: &Numbered,
    ) -> Option<Result<Option<MessageId>, SequenceError>> {
        match self.find_sequence(caller, &numbered.sequence) {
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
    ) -> Result<(Option<u64>, Standing), SequenceError> {
        let id = self.find_sequence(caller, &numbered.sequence)?;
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
        let stored = self.broker.leased(&mut self.round, &permit)?;
        Ok(self.outbound.assign(
            &mut self.round.ledger,
            (&lease.queue, stored.message.id, stored.expires()),
            binding,
            created,
        ))
    }

    pub fn hear_of_sequence(
        &mut self,
        caller: &Caller,
        lease: &Lease,
        news: SequenceNews,
    ) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, Settle(lease))?;
        let id = self.broker.leased(&mut self.round, &permit)?.message.id;
        let (ledger, queue) = (&mut self.round.ledger, &lease.queue);
        match news {
            SequenceNews::Unseen => self.outbound.note_unseen(ledger, queue, id),
            SequenceNews::Reply(number) => self.outbound.note_reply(ledger, (queue, id), number),
            SequenceNews::Spent => self.outbound.note_spent(ledger, queue, id),
            SequenceNews::Failed => self.outbound.settle(ledger, queue, id, self.round.now),
            SequenceNews::Forgotten => self.outbound.abandon(ledger, queue, id),
        }
        Ok(())
    }

    pub(super) fn sequence_stats(&self) -> Vec<SequenceStats> {
        let of = |side| {
            move |(name, (open, waiting)): (&Name, _)| SequenceStats {
                side,
                name: name.clone(),
                open,
                waiting,
            }
        };
        self.inbound
            .by_endpoint()
            .into_iter()
            .map(of(SequenceSide::Endpoint))
            .chain(self.outbound.by_queue().map(of(SequenceSide::Queue)))
            .collect()
    }
}
