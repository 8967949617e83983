//! Declares, empties and deletes queues and exchanges.

use super::Broker;
use crate::engine::access::Permit;
use crate::engine::access::actions::{Bind, Declare, Delete};
use crate::engine::exchange::{DeclaredRoute, Definition};
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Binding, Declaration, ExchangeStatus, Name, QueueKind, QueueStatus, Refusal,
    ReplyQueueSource,
};

pub const REMOVED_AT_ONCE: usize = 1000;

impl Broker {
    pub fn declare_queue(
        &mut self,
        round: &mut Round,
        owner: &Name,
        name: &Name,
        declaration: Declaration,
    ) -> Result<QueueStatus, Refusal> {
        if self.exchanges.router.has(name) {
            return Err(Refusal::Conflict(format!("`{name}` is an exchange")));
        }
        self.queues.declare(&mut round.ledger, name, declaration, owner, round.now)?;
        self.queues.status(name)
    }

    pub fn purge_queue(
        &mut self,
        round: &mut Round,
        permit: &Permit<Delete>,
    ) -> Result<Vec<StoredMessage>, Refusal> {
        let name = permit.0;
        self.queues.status(name)?;
        Ok(self.queues.purge(&mut round.ledger, name, REMOVED_AT_ONCE))
    }

    pub fn delete_queue(
        &mut self,
        round: &mut Round,
        permit: &Permit<Delete>,
    ) -> Result<Vec<StoredMessage>, Refusal> {
        let name = permit.0;
        self.queues.check_deletable(name)?;
        Ok(self.queues.delete(&mut round.ledger, name, REMOVED_AT_ONCE))
    }

    pub fn create_reply_queue(
        &mut self,
        round: &mut Round,
        requester: &Name,
    ) -> Result<Name, Refusal> {
        let name = self.queues.name_for_reply_queue();
        self.queues.check_room_for_queue()?;
        self.make_reply_queue(round, &name, requester);
        Ok(name)
    }

    /// Call `check_room_for_queue` first.
    pub fn make_reply_queue(&mut self, round: &mut Round, name: &Name, requester: &Name) {
        self.queues.add(&mut round.ledger, name, Declaration::new(QueueKind::Durable), requester);
    }

    /// Gives the replies that were never settled.
    pub fn clear_reply_queue(
        &mut self,
        round: &mut Round,
        name: &Name,
        source: ReplyQueueSource,
    ) -> Vec<StoredMessage> {
        let unread = self.queues.evict_replies(&mut round.ledger, name);
        // The topology may have taken its name since, and may have left other messages in it.
        if source == ReplyQueueSource::Created && self.queues.check_deletable(name).is_ok() {
            self.queues.delete_if_empty(&mut round.ledger, name);
        }
        unread
    }

    pub fn declare_exchange(
        &mut self,
        round: &mut Round,
        permit: &Permit<Declare>,
        definition: Definition,
    ) -> Result<ExchangeStatus, Refusal> {
        let name = permit.0;
        if self.queues.has(name) {
            return Err(Refusal::Conflict(format!("`{name}` is a queue")));
        }
        self.exchanges.declare(&mut round.ledger, name, definition, permit.holder())?;
        self.exchanges.status(name)
    }

    pub fn delete_exchange(
        &mut self,
        round: &mut Round,
        permit: &Permit<Delete>,
    ) -> Result<(), Refusal> {
        let exchange = round.here(permit.0);
        self.exchanges.delete(&mut round.ledger, &exchange)?;
        self.far_bindings.unbind_target(&mut round.ledger, permit.0);
        Ok(())
    }

    pub fn unbind_far_target(&mut self, round: &mut Round, target: &Address) {
        self.exchanges.unbind_target(&mut round.ledger, target);
    }

    pub fn bind(
        &mut self,
        round: &mut Round,
        permit: &Permit<Bind>,
        binding: Binding,
    ) -> Result<(), Refusal> {
        self.exchanges.bind(&mut round.ledger, permit.0, binding, permit.holder())
    }

    pub fn suspend_routes(&mut self, round: &mut Round, routes: Vec<DeclaredRoute>) {
        if let Some(DeclaredRoute { exchange, to, by, .. }) = routes.first() {
            round.troubles.push(format!("{} declared bindings or alternates are suspended for want of rights, such as that of `{}` from `{exchange}` to {to}", routes.len(), by[0]));
        }
        self.exchanges.suspend(routes);
    }

    pub fn unbind(
        &mut self,
        round: &mut Round,
        permit: &Permit<Bind>,
        binding: Binding,
    ) -> Result<(), Refusal> {
        self.exchanges.unbind(&mut round.ledger, permit.0, binding)
    }
}
