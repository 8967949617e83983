//! What nodes tell each other about messages.

use super::Core;
use crate::engine::archive::UnsentUpdates;
use crate::engine::event::Step;
use crate::engine::own_queues::outcome_queue;
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Cause, Draft, Header, Message, MessageId, Name, News, NodeName, Notice, Payload,
    Priority, Role, Timestamp,
};

impl Core {
    pub(super) fn tell_origin(&mut self, stored: &StoredMessage, news: News) {
        let Message { id, header, .. } = &stored.message;
        if let News::DeadLettered(reason) = &news
            && reason.cause != Cause::Unconfirmed
        {
            self.round.emit(stored, Step::Lost(reason.clone()));
        }
        // An outcome that waits to be sent only borrows the id of the message that it is about,
        // and a sender that heard of a redelivery's failure might send its message again.
        if header.to.name != outcome_queue() && header.sending.is_original() {
            self.notify(&header.sender.node, header.priority, *id, news);
        }
    }

    pub(super) fn tell_of_gap(&mut self, about: MessageId, mirror: &Address) {
        let heard = self.transport.outbox().last_settled(&mirror.node);
        if self.broker.must_tell_of_gap(&self.round, mirror, heard) {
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
        self.notify_as_of(self.round.now, (node, priority), about, news);
    }

    pub(super) fn send_updates(&mut self) {
        let due = self.archiving.updates.take_due(&mut self.round.ledger, self.round.now);
        for UnsentUpdates { origin, priority, since, updates } in due {
            let Some(&about) = updates.iter().flat_map(|it| &it.ids).next() else { continue };
            self.notify_as_of(since, (&origin, priority), about, News::Updates(updates));
        }
    }

    /// A notice's age tells its reader when its news happened.
    fn notify_as_of(
        &mut self,
        born: Timestamp,
        (node, priority): (&NodeName, Priority),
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
            News::Proofs(signed) => self.hear_proofs(&at, signed),
            News::Updates(updates) => updates
                .into_iter()
                .for_each(|update| self.archiving.hear(&mut self.round, (&at, sent), update)),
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
            News::Redriven => self.calls.note_redrive(&mut self.round, about),
            News::BindingRequest(request) => self.serve_binding_request(about, &at, *request),
            News::BindingAnswer(answer) => self.hear_binding_answer(about, &at, answer),
            News::TargetGone(name) => {
                self.broker.unbind_far_target(&mut self.round, &Address::new(&name, &at))
            }
            News::Unanswered => self.hear_unanswered(about, &at),
            News::Abandoned => self.hear_abandoned(about, at),
            News::Gap(channel) => {
                if at == self.round.me
                    || self.round.rights.may_feed(&at, &self.round.here(&channel))
                {
                    self.broker
                        .note_gap(&channel)
                        .iter()
                        .for_each(|next| self.tell_of_gap(about, next));
                }
            }
        }
    }
}
