//! Joins sequences to the accepting and the pushing of messages, within one commit.

use super::Core;
use super::accept::{Cleared, Intent};
use crate::engine::access::Caller;
use crate::engine::condition::ConditionRequest;
use crate::engine::intake::{self, Accepted, Expecting, Fresh, Submission};
use crate::engine::round::WakeKey;
use crate::engine::sequence::{
    Fault, Held, Novelty, Numbered, Reference, SequenceError, SequenceStanding, Taken,
};
use crate::engine::space::Clearance;
use crate::model::{Cause, MessageId, Reason, Refusal, SequenceId};

impl Core {
    /// With no submission, the number only marks the end.
    pub fn accept_numbered(
        &mut self,
        caller: &Caller,
        numbered: &Numbered,
        submission: Option<Submission>,
    ) -> Result<Taken, SequenceError> {
        self.with_uploads(Vec::from_iter(submission), |core, mut submissions| {
            let sequence = core.sequences().find(caller, &numbered.sequence)?;
            let Numbered { number, is_last, .. } = *numbered;
            let judged =
                core.inbound.judge(sequence, number, is_last, &core.round.topology().limits);
            if judged == Err(Fault::GapTooWide) {
                let held = core.inbound.end(&mut core.round.ledger, sequence);
                core.give_up_held(held, waited_in_vain);
            }
            let novelty = judged?;
            let mut id = None;
            let mut held = None;
            if novelty == Novelty::Duplicate {
                return Ok(Taken { novelty, standing: core.inbound.standing(sequence), id });
            }
            // Early messages must leave room for the one that they wait for.
            if novelty == Novelty::Early && core.round.is_nearly_full() {
                return Err(Refusal::Full(
                    "the disk is too full for a message that is ahead of its turn".into(),
                )
                .into());
            }
            let (permit, mut checked) = core.check_all(caller, &submissions)?;
            match submissions.pop().zip(checked.pop()) {
                Some((submission, intake::Novelty::New(cleared))) if novelty == Novelty::Next => {
                    let accepted = core.admit(&permit, submission, cleared);
                    id = Some(core.note_accepted(sequence, number, &accepted));
                }
                early => held = early.map(|(submission, _)| core.hold(submission)),
            }
            let due = core.inbound.receive(&mut core.round.ledger, sequence, number, is_last, held);
            core.admit_held(caller, sequence, due);
            Ok(Taken { novelty, standing: core.inbound.standing(sequence), id })
        })
    }

    fn note_accepted(
        &mut self,
        sequence: SequenceId,
        number: u64,
        accepted: &Accepted,
    ) -> MessageId {
        if let Accepted::Call(id) = accepted {
            self.inbound.note_call(&mut self.round.ledger, sequence, number, *id);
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
                            sequence,
                            number,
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
            let cleared = Cleared { fresh: Fresh::default(), room: Clearance::of_held_message() };
            let accepted = self.admit_stored(&permit, stored, intent, cleared);
            self.note_accepted(sequence, number, &accepted);
        }
    }

    /// `reason` is given each message's number.
    pub(super) fn give_up_held(&mut self, held: Vec<(u64, Held)>, reason: impl Fn(u64) -> Reason) {
        for (number, Held { mut stored, .. }) in held {
            stored.message.id = self.mint_id(&stored.message.header.sender.clone());
            self.dead_letter(stored, reason(number), None);
        }
    }

    pub fn close_sequence(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<SequenceStanding, SequenceError> {
        let id = self.sequences().find(caller, reference)?;
        let held = self.inbound.close(&mut self.round.ledger, id);
        self.admit_held(caller, id, held);
        Ok(self.inbound.standing(id))
    }

    pub fn terminate_sequence(
        &mut self,
        caller: &Caller,
        reference: &Reference,
    ) -> Result<SequenceStanding, SequenceError> {
        let standing = self.close_sequence(caller, reference)?;
        assert!(
            self.inbound.end(&mut self.round.ledger, reference.id).is_empty(),
            "a closed sequence holds a message"
        );
        Ok(standing)
    }
}

pub fn waited_in_vain(number: u64) -> Reason {
    let detail = format!(
        "its sequence ended while this message, number {number}, waited for an earlier one"
    );
    Reason::new(Cause::Expired, detail)
}
