//! Where a message goes once it has reached its node: into a queue or a channel, through an
//! exchange, to the request that awaits it, or among the dead letters.

use super::Core;
use crate::engine::archive::Direction;
use crate::engine::call::Completion;
use crate::engine::event::{MessageEvent, Removal, Step, Subject};
use crate::engine::exchange::{Arrival, Exchanges, RoutedCopy};
use crate::engine::own_queues::describe_queue;
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{
    Answer, Batch, Cause, End, Message, MessageId, News, NodeName, Reason, Receipt, Refusal,
    ReplyKind, Role, Unmatched, without_quotation,
};

/// How a message gets into the queue or channel that it is addressed to.
pub type Enter = fn(&mut Core, StoredMessage);

impl Core {
    /// The receipt may be given out once the round is committed.
    pub fn receive(&mut self, neighbour: &NodeName, batch: Batch) -> Receipt {
        let (receipt, arrived) = self.transport.receive(&mut self.round, neighbour, batch);
        arrived.into_iter().for_each(|stored| self.arrive(stored));
        receipt
    }

    /// Gives how many of its items were declined.
    pub fn import_page(&mut self, neighbour: &NodeName, page: Batch) -> usize {
        let receipt = self.receive(neighbour, page);
        let declined = receipt.declined.len();
        self.transport.keep_receipt(&mut self.round, neighbour, receipt);
        declined
    }

    /// Runs all that a node does with a copy that was sent to it, and then says that that was all.
    pub(super) fn with_routing_report(
        &mut self,
        stored: StoredMessage,
        place: impl FnOnce(&mut Self, StoredMessage),
    ) {
        let copy = stored.watched();
        place(self, stored);
        copy.into_iter().for_each(|copy| self.round.emit_for(copy, Step::Routed));
    }

    /// Takes in a message from another node.
    pub(super) fn arrive(&mut self, stored: StoredMessage) {
        // What is left of it must neither enter the archive, which can redeliver, nor replace a dead letter.
        if stored.lacks_its_parts() {
            return self.give_up(
                stored,
                Reason::new(
                    Cause::Damaged,
                    "its destination went back in time, and lost its first parts",
                ),
            );
        }
        if let Some(stored) = self.note_arrival(stored) {
            self.take_in_turn(stored, Arrival::FromAfar, Self::enqueue);
        }
    }

    /// Takes in a message that came early, and whose turn did not come in time.
    pub(super) fn arrive_expired(&mut self, stored: StoredMessage) {
        if let Some(stored) = self.note_arrival(stored) {
            let waited = "its lifetime ended while it waited for an earlier message";
            self.give_up(stored, Reason::new(Cause::Expired, waited));
        }
    }

    /// Also for one that is to be a dead letter, since a redrive does none of this. `None` if it is superseded.
    fn note_arrival(&mut self, stored: StoredMessage) -> Option<StoredMessage> {
        self.archiving.keep(&mut self.round, &stored, Direction::Received, None);
        let copy = stored.watched();
        let kept = self.replace_original(stored);
        if kept.is_none() {
            copy.into_iter().for_each(|copy| self.round.emit_for(copy, Step::Routed));
        }
        kept
    }

    /// An exchange can turn one message into thousands, so what comes to one may wait for a later round.
    pub(super) fn take_in_turn(&mut self, stored: StoredMessage, arrival: Arrival, enter: Enter) {
        let header = &stored.message.header;
        if self.exchanges.routes(header) && self.exchanges.backlog.must_wait(header.addressed()) {
            return self.exchanges.backlog.push(&mut self.round.ledger, stored, arrival);
        }
        self.take_now(stored, arrival, enter);
    }

    pub(super) fn route_backlog(&mut self) {
        self.exchanges.backlog.begin_round();
        // The two take turns, so that nobody waits for both.
        if self.round.ledger.upkeep().owes_checkpoint() {
            return;
        }
        while let Some((stored, arrival)) = self.exchanges.backlog.pop(&mut self.round.ledger) {
            self.exchanges.backlog.charge(1);
            self.take_now(stored, arrival, Self::enqueue);
        }
    }

    fn take_now(&mut self, stored: StoredMessage, arrival: Arrival, enter: Enter) {
        match arrival {
            Arrival::FromAfar => self.with_routing_report(stored, |core, stored| {
                let copies = core.copy(stored, |exchanges, round, stored| {
                    exchanges.vet_forwarder(round, stored)
                });
                core.carry(copies, |core, copy| core.release(copy, enter));
            }),
            Arrival::FromHere => {
                self.with_routing_report(stored, |core, stored| core.release(stored, enter))
            }
            Arrival::Redriven => self.release(stored, enter),
        }
    }

    /// Never waits and never fails, so one stuck queue cannot hold up a stream.
    fn release(&mut self, stored: StoredMessage, enter: Enter) {
        if stored.message.header.trail.is_none() {
            self.capture(&stored);
        }
        let header = &stored.message.header;
        match &header.role {
            Role::Notice(notice) => {
                self.hear(notice.clone(), header.priority, self.round.wall_time(stored.born));
                self.round.ledger.release(stored);
            }
            _ if stored.expires() <= self.round.now => {
                self.dead_letter(
                    stored,
                    Reason::new(Cause::Expired, "its lifetime ended on the way"),
                    None,
                );
            }
            Role::Mirror { .. } => self.post(stored),
            &Role::Reply { relates_to, kind, .. } if stored.reply_policy.is_none() => {
                self.complete_call(relates_to, kind, stored)
            }
            _ if self.exchanges.routes(header) => {
                let copies = self.copy(stored, Exchanges::fan_out);
                self.exchanges.backlog.charge(copies.iter().map(RoutedCopy::cost).sum());
                self.carry(copies, |core, copy| {
                    core.capture(&copy);
                    core.enqueue(copy);
                });
            }
            _ => enter(self, stored),
        }
    }

    fn copy(
        &mut self,
        mut stored: StoredMessage,
        make: impl FnOnce(&mut Exchanges, &mut Round, StoredMessage) -> Vec<RoutedCopy>,
    ) -> Vec<RoutedCopy> {
        let followed = self.round.followed(&stored.message);
        let subject = Subject::of(&stored.message);
        let ticket = stored.ticket.take();
        let mut copies = make(&mut self.exchanges, &mut self.round, stored);
        if let Some(ticket) = ticket {
            let each = copies.iter_mut().map(RoutedCopy::stored_mut);
            self.round.copies.multiply(&mut self.round.ledger, ticket, each);
        }
        if followed.is_some() && copies.len() != 1 {
            self.round.events.push(MessageEvent {
                subject,
                watched: None,
                followed,
                step: Step::Copied(copies.len() as u32),
            });
        }
        copies
    }

    fn carry(&mut self, copies: Vec<RoutedCopy>, place: impl Fn(&mut Self, StoredMessage)) {
        for copy in copies {
            match copy {
                RoutedCopy::Here(copy) => place(self, copy),
                RoutedCopy::Afar(copy) => self.forward(copy),
                RoutedCopy::Refused(copy, refusal) => self.refuse(copy, &refusal),
                RoutedCopy::Unroutable(copy, reason, Unmatched::DeadLetter) => {
                    self.dead_letter(copy, reason, None)
                }
                RoutedCopy::Unroutable(copy, reason, Unmatched::Drop) => {
                    // Or else its sender would be told that it was delivered.
                    self.tell_origin(
                        &copy,
                        News::DeadLettered(Reason::new(
                            reason.cause,
                            format_args!("{}, and was dropped", reason.detail),
                        )),
                    );
                    self.round.emit(&copy, Step::Removed(Removal::Dropped));
                    self.round.end(copy, End::Removed);
                }
            }
        }
    }

    fn forward(&mut self, copy: StoredMessage) {
        let to = &copy.message.header.to;
        let may_leave = self.gate().check_may_leave(&copy.message.header, to);
        if let Err(refusal) = may_leave.and_then(|()| self.space().check(to, 1, copy.body().bytes))
        {
            return self.turn_away(copy, refusal);
        }
        self.round.emit(&copy, Step::CopiedFor(to.node.clone()));
        self.send(copy);
    }

    pub(super) fn enqueue(&mut self, stored: StoredMessage) {
        match self.gate().check_entry(&stored) {
            Ok(()) => self.place(stored),
            Err(refusal) => self.refuse(stored, &refusal),
        }
    }

    /// For a message whose right to enter is known.
    pub(super) fn place(&mut self, stored: StoredMessage) {
        let Some(stored) = self.meet_earlier_copy(stored) else { return };
        let to = &stored.message.header.to;
        if self.gate().is_channel(to) {
            return self.post(stored);
        }
        match self.broker.find_vacancy(&self.round, &stored) {
            Ok(vacancy) => self.broker.enqueue(&mut self.round, vacancy, stored),
            Err(refusal) => self.turn_away(stored, refusal),
        }
    }

    fn post(&mut self, stored: StoredMessage) {
        if let Err(refusal) = self.publishing.check_post(&self.round, &stored) {
            return self.turn_away(stored, refusal);
        }
        let mirrors = match self.publishing.post(&mut self.round, &stored) {
            Ok(mirrors) => mirrors,
            Err(refusal) => return self.refuse(stored, &refusal),
        };
        for header in mirrors {
            if self.space().check(&header.to, 1, stored.body().bytes).is_ok() {
                let mut copy = self.round.ledger.share(&stored);
                self.round.emit(&stored, Step::SentOn(header.to.node.clone()));
                *copy.message.header = header;
                self.send(copy);
            }
        }
        self.round.end(stored, End::Passed);
    }

    fn complete_call(&mut self, id: MessageId, kind: ReplyKind, reply: StoredMessage) {
        match self.calls.complete(&mut self.round, id, kind, reply) {
            Completion::Unawaited(reply) => self.discard(reply, "no request awaits this reply"),
            Completion::Refused(reply, refusal) => self.refuse(reply, &refusal),
            Completion::Taken { to_queue, fingerprint } => {
                if let Some(fingerprint) = fingerprint {
                    self.intake.note_reply(&mut self.round, fingerprint, id);
                }
                to_queue.into_iter().for_each(|reply| self.enqueue(reply));
            }
        }
    }

    pub(super) fn capture(&mut self, stored: &StoredMessage) {
        let asked = |round: &mut Round| self.conditions.request_of(round, stored.message.id);
        self.monitor.capture(&mut self.round, stored, asked);
    }

    /// For a message whose next place is full or missing.
    fn turn_away(&mut self, stored: StoredMessage, refusal: Refusal) {
        let reason = match refusal {
            Refusal::Full(detail) => Reason::new(Cause::QueueFull, detail),
            too_large @ Refusal::TooLarge(_) => Reason::new(Cause::Refused, too_large),
            unknown => Reason::new(Cause::Unroutable, unknown),
        };
        self.dead_letter(stored, reason, None);
    }

    fn refuse(&mut self, stored: StoredMessage, refusal: &Refusal) {
        self.monitor.note_incident(&mut self.round, &stored, refusal);
        self.dead_letter(stored, Reason::new(Cause::Refused, refusal), None);
    }

    /// For a message that has ended between two nodes.
    pub(super) fn give_up(&mut self, stored: StoredMessage, reason: Reason) {
        // It may have arrived, and only its destination can tell.
        if reason.cause.can_be_taken_back() {
            if reason.cause == Cause::Unconfirmed {
                self.conditions.ask_whether_it_came(&self.round, &stored);
            }
            self.round.emit(&stored, Step::Unconfirmed(reason.clone()));
            return self.dead_letter(stored, reason, None);
        }
        self.with_routing_report(stored, |core, stored| core.dead_letter(stored, reason, None));
    }

    pub(super) fn dead_letter(
        &mut self,
        mut stored: StoredMessage,
        reason: Reason,
        answer: Option<Answer>,
    ) {
        let is_from_afar = stored.ticket.as_ref().is_some_and(|it| it.origin != self.round.me);
        if reason.cause == Cause::Damaged && is_from_afar {
            // Its origin's spare copy is whole, and becomes a dead letter that can be redriven.
            self.round.copies.lose_sight(&mut stored, End::Missing);
        }
        let Message { id, header, .. } = &stored.message;
        match header.role {
            Role::Notice(_) => {}
            Role::Mirror { .. } => self.tell_of_gap(*id, &header.to),
            _ => self.tell_origin(&stored, News::DeadLettered(reason.clone())),
        }
        // What nodes ask and tell each other is of no use to anyone later.
        if matches!(header.role, Role::Notice(_) | Role::Mirror { .. })
            || header.to.name == describe_queue()
        {
            return self.round.ledger.release(stored);
        }
        tracing::warn!(%id, to = %header.to, cause = %reason.cause, detail = ?without_quotation(&reason.detail), "dead-lettered");
        let audience = self.gate().audience(header);
        self.broker.keep_dead_letter(&mut self.round, stored, reason, answer, audience);
    }

    /// Nobody wants it, so it leaves no dead letter; but its sender is told.
    pub(super) fn discard(&mut self, stored: StoredMessage, detail: &'static str) {
        self.tell_origin(
            &stored,
            News::DeadLettered(Reason::new(Cause::Removed, detail).in_queue()),
        );
        self.round.emit(&stored, Step::Discarded(detail));
        self.round.end(stored, End::Removed);
    }
}
