//! What nodes tell each other about messages.

use super::Core;
use crate::engine::access::Caller;
use crate::engine::archive::UnsentUpdates;
use crate::engine::event::Step;
use crate::engine::own_queues::outcome_queue;
use crate::engine::room::Claim;
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, BindingOperation, Draft, Header, Message, MessageId, Name, News, NodeName, Notice,
    Payload, Priority, Refusal, Role, Timestamp,
};

impl Core {
    pub(super) fn tell_origin(&mut self, stored: &StoredMessage, news: News) {
        if let News::DeadLettered(reason) = &news
            && !reason.cause.can_be_taken_back()
        {
            self.round.emit(stored, Step::Lost(reason.clone()));
        }
        self.notify_sender(stored, news);
    }

    /// A dead letter has gone on its way again. Its message stays dead while another copy here is.
    pub(super) fn tell_of_redrive(&mut self, stored: &StoredMessage) {
        let is_a_copy = stored.message.header.trail.is_some();
        let other = is_a_copy.then(|| self.broker.why_dead(&mut self.round, stored.message.id));
        self.notify_sender(stored, other.flatten().map_or(News::Redriven, News::DeadLettered));
    }

    fn notify_sender(&mut self, stored: &StoredMessage, news: News) {
        let Message { id, header, .. } = &stored.message;
        // An outcome that waits to be sent only borrows the id of the message that it is about,
        // and a sender that heard of a redelivery's failure might send its message again.
        if header.to.name != outcome_queue() && header.sending.is_original() {
            self.notify(&header.sender.node, header.priority, *id, news);
        }
    }

    pub(super) fn tell_of_gap(&mut self, about: MessageId, mirror: &Address) {
        let heard = self.transport.outbox().last_settled(&mirror.node);
        if self.publishing.must_tell_of_gap(&self.round, mirror, heard) {
            self.notify(&mirror.node, Priority::default(), about, News::Gap(mirror.name.clone()));
        }
    }

    pub(super) fn notify(
        &mut self,
        node: &NodeName,
        priority: Priority,
        about: MessageId,
        news: News,
    ) {
        self.notify_as_of(self.round.now, node, priority, about, news);
    }

    /// Sends an application's request about bindings to the node of its exchange.
    pub fn ask_far_exchange(
        &mut self,
        caller: &Caller,
        exchange: Address,
        operation: BindingOperation,
    ) -> Result<MessageId, Refusal> {
        self.exchanges().check_far_request(caller, &operation)?;
        self.space().check(&exchange, 1, 0)?;
        self.round.check_room(Claim::Intake, 0)?;
        let id = self.mint_id(&caller.address);
        let until = self.round.now + 2 * CONTROL_LIFETIME;
        self.exchanges.far_bindings.ask(
            &mut self.round.ledger,
            id,
            &caller.address.name,
            exchange,
            operation,
            until,
        );
        Ok(id)
    }

    pub(super) fn send_binding_notices(&mut self) {
        self.exchanges.unbind_deleted_queues(&mut self.round, self.broker.queues());
        for (node, notice) in self.exchanges.far_bindings.take_unsent(&mut self.round.ledger) {
            let id =
                notice.id.unwrap_or_else(|| self.mint_id(&Caller::node(&self.round.me).address));
            // One priority keeps them in order, and ahead of any backlog.
            self.notify(&node, Priority::HIGHEST, id, notice.news);
        }
    }

    pub(super) fn send_updates(&mut self) {
        let due = self.archiving.updates.take_due(&mut self.round.ledger, self.round.now);
        for UnsentUpdates { origin, priority, since, updates } in due {
            let Some(&about) = updates.iter().flat_map(|it| &it.ids).next() else { continue };
            self.notify_as_of(since, &origin, priority, about, News::Updates(updates));
        }
    }

    /// A notice's age tells its reader when its news happened.
    fn notify_as_of(
        &mut self,
        born: Timestamp,
        node: &NodeName,
        priority: Priority,
        about: MessageId,
        news: News,
    ) {
        let notice = Notice { about, at: self.round.me.clone(), news };
        if *node == self.round.me {
            return self.hear(notice, priority, self.round.wall_time(born));
        }
        let [from, to] =
            [&self.round.me, node].map(|node| Address::new(&Name::reserved("node"), node));
        let header = Header::new(from, to, Role::Notice(notice), CONTROL_LIFETIME);
        let draft =
            Draft { header: Header { priority, ..header }.into(), payload: Payload::default() };
        let stored = StoredMessage { born, ..self.identify(draft) };
        self.dispatch(stored, Self::enqueue);
    }

    /// `sent` is when, by this node's system clock.
    pub(super) fn hear(
        &mut self,
        Notice { about, at, news }: Notice,
        priority: Priority,
        sent: Timestamp,
    ) {
        match news {
            News::Proofs(signed) => self.archive().hear_proofs(&at, signed),
            News::Updates(updates) => updates
                .into_iter()
                .for_each(|update| self.archiving.hear(&mut self.round, &at, sent, update)),
            News::Reports(reports) => {
                self.conditions.hear_reports(
                    &mut self.round,
                    self.transport.outbox(),
                    about,
                    &at,
                    reports,
                );
            }
            News::Inquiry(age) => {
                self.spread_events();
                self.conditions.answer_inquiry(&mut self.round, about, at, priority, age);
            }
            News::DeadLettered(reason) => {
                let fault = self.calls.note_dead_letter(&mut self.round, about, at, reason);
                fault.into_iter().for_each(|fault| self.enqueue(fault));
            }
            News::Redriven => self.calls.note_redrive(&mut self.round, about, &at),
            News::BindingRequest(request) => {
                let answer = self.exchanges().serve_binding_request(about, &at, *request);
                self.notify(&at, Priority::HIGHEST, about, News::BindingAnswer(answer));
            }
            News::BindingAnswer(answer) => self.exchanges().hear_binding_answer(about, &at, answer),
            News::TargetGone(name) => self
                .exchanges
                .catalogue
                .unbind_target(&mut self.round.ledger, &Address::new(&name, &at)),
            News::Unanswered => self.hear_unanswered(about, &at),
            News::Abandoned => self.calls().hear_abandoned(about, at),
            News::Gap(channel) => {
                if at == self.round.me
                    || self.round.rights.may_feed(&at, &self.round.here(&channel))
                {
                    self.publishing
                        .note_gap(&channel)
                        .iter()
                        .for_each(|next| self.tell_of_gap(about, next));
                }
            }
        }
    }
}
