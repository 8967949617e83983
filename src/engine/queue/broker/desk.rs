//! What applications and operators may ask of queues and dead letters.

use std::time::Duration;

use bytes::Bytes;

use super::{Broker, Letter, REMOVED_AT_ONCE, Run, WholeLetter};
use crate::engine::Delivery;
use crate::engine::access::actions::{Declare, DeclareTemporary, Delete, OwnAffairs, Receive};
use crate::engine::access::{Caller, Gate, Names, Registry};
use crate::engine::queue::{DeadLetter, Entry, ReadLetter, ReceiveLimits, Selection, descriptions};
use crate::engine::round::Round;
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Chunks, Declaration, Lease, Name, QueueKind, QueueStatus, Refusal, Switch,
};

pub struct QueueDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) broker: &'a mut Broker,
    pub(in crate::engine) reply_queues: &'a dyn Registry,
    pub(in crate::engine) exchanges: &'a dyn Registry,
}

impl QueueDesk<'_> {
    fn gate(&self) -> Gate<'_> {
        self.round.gate(Names {
            queues: &self.broker.queues,
            reply_queues: self.reply_queues,
            exchanges: self.exchanges,
        })
    }

    /// The caller will go on waiting for `wait`, so a temporary queue is not idle until then.
    pub fn take(
        &mut self,
        caller: &Caller,
        queue: &Name,
        limits: ReceiveLimits,
        wait: Duration,
    ) -> Result<Vec<(Lease, Delivery)>, Refusal> {
        self.gate().authorise(caller, Receive(queue))?;
        let taken =
            self.broker.queues.take(&mut self.round.ledger, queue, limits, self.round.now)?;
        self.broker.queues.keep_alive(queue, self.round.now + wait);
        Ok(taken.into_iter().map(|(lease, entry)| (lease, delivery(self.round, entry))).collect())
    }

    /// Reserves a run for a push worker. Its leases never lapse.
    pub fn reserve(
        &mut self,
        caller: &Caller,
        queue: &Name,
        messages: usize,
        bytes: u64,
    ) -> Result<Option<Run>, Refusal> {
        self.gate().authorise(caller, Receive(queue))?;
        let limits = ReceiveLimits { messages, bytes, lease: None };
        self.broker.reserve_run(self.round, queue, limits, delivery)
    }

    pub fn peek(
        &mut self,
        caller: &Caller,
        queue: &Name,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        self.gate().authorise(caller, Receive(queue))?;
        self.broker.queues.status(queue)?;
        let waiting = self.broker.queues.waiting(&mut self.round.ledger, queue, limits.messages);
        Ok(deliveries(self.round, waiting.into_iter().map(|(_, entry)| entry), limits))
    }

    /// This is like `peek`, but shows the messages that are held too.
    pub fn front(
        &mut self,
        caller: &Caller,
        queue: &Name,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        self.gate().authorise(caller, Receive(queue))?;
        self.broker.queues.status(queue)?;
        let front = self.broker.queues.front(&mut self.round.ledger, queue, limits.messages);
        Ok(deliveries(self.round, front.into_iter(), limits))
    }

    /// Takes a page of messages out of a queue.
    pub(in crate::engine) fn purge(
        &mut self,
        caller: &Caller,
        queue: &Name,
    ) -> Result<Vec<StoredMessage>, Refusal> {
        self.gate().authorise(caller, Delete(queue))?;
        self.broker.queues.status(queue)?;
        Ok(self.broker.queues.purge(&mut self.round.ledger, queue, REMOVED_AT_ONCE))
    }

    /// Takes a page of messages out of a queue, and deletes it after the last.
    pub(in crate::engine) fn delete(
        &mut self,
        caller: &Caller,
        queue: &Name,
    ) -> Result<Vec<StoredMessage>, Refusal> {
        self.gate().authorise(caller, Delete(queue))?;
        self.broker.queues.check_deletable(queue)?;
        Ok(self.broker.queues.delete(&mut self.round.ledger, queue, REMOVED_AT_ONCE))
    }

    pub fn switch(&mut self, queue: &Name, switch: Switch) -> Result<(), Refusal> {
        self.broker.queues.status(queue)?;
        match switch {
            Switch::Pause => self.broker.queues.pause(&mut self.round.ledger, queue),
            Switch::Resume if self.is_paused(queue) => {
                self.broker.queues.resume(&mut self.round.ledger, queue)
            }
            Switch::Resume if self.broker.held_in_doubt(self.round, queue) > 0 => {
                self.broker.queues.let_doubts_go(&mut self.round.ledger, queue)
            }
            // What holds the queue is then the node's own caution, which the operator overrules.
            Switch::Resume => {
                let now = self.round.now;
                self.broker.queues.change_wariness(queue, |wariness| wariness.allow_trial(now));
                self.broker.queues.end_back_offs(queue);
            }
        }
        Ok(())
    }

    pub fn is_paused(&self, queue: &Name) -> bool {
        self.broker.queues.is_paused(queue)
    }

    /// The service has dealt with a message just after it gave this answer to a probe.
    pub fn note_usual_answer(&mut self, queue: &Name, answer: String) {
        self.broker.queues.change_wariness(queue, |wariness| wariness.note_usual_answer(answer));
    }

    pub fn list(&self, caller: &Caller) -> Result<Vec<QueueStatus>, Refusal> {
        let gate = self.gate();
        let mut queues = self.broker.visible_queues();
        gate.authorise(caller, OwnAffairs)?;
        queues.retain(|QueueStatus { name, .. }| {
            gate.allows(caller, Receive(name)) || gate.allows(caller, Delete(name))
        });
        Ok(queues)
    }

    /// Without a name, the node picks one.
    pub fn declare(
        &mut self,
        caller: &Caller,
        name: Option<Name>,
        declaration: Declaration,
    ) -> Result<QueueStatus, Refusal> {
        let is_free = name.is_none() && declaration.kind == QueueKind::Temporary;
        let name = name.unwrap_or_else(Name::temporary);
        match is_free {
            true => _ = self.gate().authorise(caller, DeclareTemporary)?,
            false => _ = self.gate().authorise(caller, Declare(&name))?,
        }
        if self.exchanges.has(&name) {
            return Err(Refusal::Conflict(format!("`{name}` is an exchange")));
        }
        let Round { ledger, now, .. } = self.round;
        self.broker.queues.declare(ledger, &name, declaration, &caller.address.name, *now)?;
        self.broker.queues.status(&name)
    }

    /// More of a large body whose start the caller was given.
    pub fn parts(
        &mut self,
        caller: &Caller,
        chunks: Chunks,
        first: u32,
        count: u32,
    ) -> Result<Vec<Bytes>, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        Ok(self.round.ledger.parts(chunks, first..first + count)?)
    }

    /// Only those that the caller may read.
    pub(in crate::engine) fn select(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        after: u64,
    ) -> Result<Sweep<Vec<(u64, DeadLetter)>>, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        let mut page = self.broker.dead_letters(self.round, selection, after);
        page.found.retain(|(_, letter)| self.gate().allows(caller, ReadLetter(letter)));
        Ok(page)
    }

    pub fn list_dead_letters(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        after: u64,
    ) -> Result<Sweep<Vec<Letter>>, Refusal> {
        let Sweep { found, resume } = self.select(caller, selection, after)?;
        Ok(Sweep { found: found.iter().map(Letter::from).collect(), resume })
    }

    /// The first selected letter.
    pub fn read_dead_letter(
        &mut self,
        caller: &Caller,
        selection: &Selection,
        after: u64,
    ) -> Result<Sweep<Option<WholeLetter>>, Refusal> {
        let Sweep { found, resume } = self.select(caller, selection, after)?;
        let found = found.into_iter().next().map(|found| {
            let (letter, (_, DeadLetter { stored, answer, .. })) = (Letter::from(&found), found);
            let answer = answer.map(|answer| self.round.ledger.load_answer(answer));
            WholeLetter { letter, delivery: Delivery::load(self.round, &stored), answer }
        });
        Ok(Sweep { found, resume })
    }

    /// The number of the next dead letter. A sweep stops there, or it could chase its own redrives.
    pub fn dead_letter_horizon(&mut self) -> u64 {
        self.round.ledger.next_serial()
    }

    pub fn description(&mut self, service: &Address) -> Option<Bytes> {
        descriptions::get(&mut self.round.ledger, service)
    }

    pub fn keep_description(&mut self, service: &Address, description: Bytes) {
        descriptions::put(&mut self.round.ledger, service, description);
    }
}

fn delivery(round: &mut Round, Entry { stored, deliveries, turned_away, .. }: Entry) -> Delivery {
    let mut delivery = Delivery::load(round, &stored);
    delivery.deliveries = deliveries;
    delivery.attempts = deliveries.saturating_add(turned_away);
    delivery
}

fn deliveries(
    round: &mut Round,
    entries: impl Iterator<Item = Entry>,
    limits: ReceiveLimits,
) -> Vec<Delivery> {
    let mut seen = Vec::new();
    let mut bytes = 0;
    for entry in entries {
        bytes += entry.stored.size();
        if bytes > limits.bytes && !seen.is_empty() {
            break;
        }
        seen.push(delivery(round, entry));
    }
    seen
}
