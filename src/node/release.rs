//! Where a message goes once it has reached its node: into a queue, or among the dead letters.

use super::Core;
use super::journal::Passage;
use crate::ledger::Kept;
use crate::model::{
    Address, Answer, Cause, Draft, Header, Message, Name, News, Notice, Payload, Reason, Refusal,
    Role,
};
use crate::model::{Happening, NodeName, Priority};

impl Core {
    /// Never waits and never fails, so one stuck queue cannot hold up a stream.
    pub(super) fn release(&mut self, kept: Kept) {
        if kept.message.header.trail.is_none() {
            self.sight(&kept);
        }
        let header = &kept.message.header;
        match &header.role {
            Role::Notice(notice) => {
                self.ledger.release_body(kept.body());
                self.hear(notice.clone(), header.priority);
            }
            _ if kept.expires() <= self.now => {
                self.dead_letter(
                    kept,
                    Reason::new(Cause::Expired, "its lifetime ended on the way"),
                    None,
                );
            }
            Role::Mirror { .. } => self.post(kept),
            &Role::Reply { relates_to, kind, .. } if kept.reply_policy.is_none() => {
                self.complete_call(relates_to, kind, kept)
            }
            Role::OneWay | Role::Request { .. }
                if header.trail.is_some() || self.exchanges.router.has(&header.to.name) =>
            {
                self.fan_out(kept)
            }
            _ => self.enqueue(kept),
        }
    }

    pub(super) fn enqueue(&mut self, kept: Kept) {
        if let Err(refusal) = self.check_entry(&kept) {
            return self.refuse(kept, &refusal);
        }
        if self.is_channel(&kept.message.header.to) {
            return self.post(kept);
        }
        let name = kept.message.header.to.name.clone();
        match self.queues.check_room(&name, 1) {
            Ok(()) => {
                self.report_on(&kept, Happening::Arrived);
                self.journal.note(
                    kept.message.id.position,
                    Passage::Queued(name.clone()),
                    self.now,
                );
                self.queues.put(&mut self.ledger, &name, kept, self.now);
            }
            Err(refusal) => self.turn_away(kept, refusal),
        }
    }

    /// For a message whose next place is full or missing.
    pub(super) fn turn_away(&mut self, kept: Kept, refusal: Refusal) {
        let reason = match refusal {
            Refusal::Full(detail) => Reason::new(Cause::QueueFull, detail),
            too_large @ Refusal::TooLarge(_) => Reason::new(Cause::Refused, too_large),
            unknown => Reason::new(Cause::Unroutable, unknown),
        };
        self.dead_letter(kept, reason, None);
    }

    pub(super) fn refuse(&mut self, kept: Kept, refusal: &Refusal) {
        self.note_incident(&kept, refusal);
        self.dead_letter(kept, Reason::new(Cause::Refused, refusal), None);
    }

    pub(super) fn dead_letter(&mut self, kept: Kept, reason: Reason, answer: Option<Answer>) {
        let Message { id, header, .. } = &kept.message;
        let is_between_nodes = matches!(header.role, Role::Notice(_) | Role::Mirror { .. });
        if !is_between_nodes {
            self.tell_origin(&kept, News::DeadLettered(reason.clone()));
        }
        if matches!(header.role, Role::Mirror { .. }) {
            self.give_up_mirroring(*id, &header.to);
        }
        // What nodes ask and tell each other is of no use to anyone later.
        if is_between_nodes || header.to.name == super::describe_queue() {
            return self.ledger.release_body(kept.body());
        }
        self.journal.note(id.position, Passage::DeadLettered, self.now);
        tracing::warn!(%id, to = %header.to, cause = %reason.cause, detail = ?crate::model::without_quotation(&reason.detail), "dead-lettered");
        let keeper = self.keeper(&header.to.name).filter(|_| header.to.node == self.me).cloned();
        self.dead_letters.add(&mut self.ledger, kept, reason, answer, keeper, self.now);
    }

    pub(super) fn tell_origin(&mut self, kept: &Kept, news: News) {
        let Message { id, header, .. } = &kept.message;
        if let News::DeadLettered(reason) = &news
            && reason.cause != Cause::Unconfirmed
        {
            self.report_on(kept, |queue| Happening::Lost { queue, reason: reason.clone() });
        }
        // An outcome that waits to be sent only borrows the id of the message that it is about.
        if header.to.name != super::outcome_queue() {
            self.notify(
                &header.sender.node,
                header.priority,
                Notice { about: *id, at: self.me.clone(), news },
            );
        }
    }

    pub(super) fn notify(&mut self, node: &NodeName, priority: Priority, notice: Notice) {
        if *node == self.me {
            return self.hear(notice, priority);
        }
        let [from, to] = [&self.me, node].map(|node| Address::new(&Name::reserved("node"), node));
        let header = Header::new(from, to, Role::Notice(notice), crate::transfer::CONTROL_LIFETIME);
        self.originate(Draft {
            header: Header { priority, ..header },
            payload: Payload::default(),
        });
    }
}
