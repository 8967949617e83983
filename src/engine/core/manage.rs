//! Lets applications declare, list and delete queues and exchanges, within their rights.

use bytes::Bytes;

use super::Core;
use crate::engine::access::Caller;
use crate::engine::access::actions::{
    Declare, DeclareTemporary, Delete, Feed, OwnAffairs, Receive,
};
use crate::engine::exchange::Definition;
use crate::engine::own_queues::{describe_queue, outcome_queue};
use crate::engine::queue::{REMOVED_AT_ONCE, descriptions};
use crate::engine::sweep::Sweep;
use crate::ledger::StoredMessage;
use crate::model::{Address, Declaration, ExchangeStatus, Name, QueueKind, QueueStatus, Refusal};

impl Core {
    pub(super) fn visible_queues(&self) -> Vec<QueueStatus> {
        let hidden = [describe_queue(), outcome_queue()];
        self.broker.queues().statuses().filter(|queue| !hidden.contains(&queue.name)).collect()
    }

    pub fn queues(&self, caller: &Caller) -> Result<Vec<QueueStatus>, Refusal> {
        let (gate, mut queues) = (self.gate(), self.visible_queues());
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
        self.broker.declare_queue(&mut self.round, &caller.address.name, &name, declaration)
    }

    pub fn purge(&mut self, caller: &Caller, name: &Name) -> Result<Sweep<u64>, Refusal> {
        let permit = self.gate().authorise(caller, Delete(name))?;
        let removed = self.broker.purge_queue(&mut self.round, &permit)?;
        Ok(self.discard_page(removed, "its queue was purged"))
    }

    pub fn delete(&mut self, caller: &Caller, name: &Name) -> Result<Sweep<u64>, Refusal> {
        let permit = self.gate().authorise(caller, Delete(name))?;
        let removed = self.broker.delete_queue(&mut self.round, &permit)?;
        Ok(self.discard_page(removed, "its queue was deleted"))
    }

    fn discard_page(&mut self, removed: Vec<StoredMessage>, detail: &str) -> Sweep<u64> {
        let count = removed.len();
        removed.into_iter().for_each(|stored| self.discard(stored, detail));
        Sweep { found: count as u64, resume: (count == REMOVED_AT_ONCE).then_some(0) }
    }

    pub fn declare_exchange(
        &mut self,
        caller: &Caller,
        name: &Name,
        definition: Definition,
    ) -> Result<ExchangeStatus, Refusal> {
        let permit = self.gate().authorise(caller, Declare(name))?;
        let is_new = !self.broker.exchanges().router.has(name);
        if let Some(alternate) = definition.alternate.as_ref().filter(|_| is_new) {
            self.check_target(caller, name, alternate)?;
        }
        let status = self.broker.declare_exchange(&mut self.round, &permit, definition)?;
        if self.broker.exchanges().has_suspended_alternate(name) {
            self.review_routes();
        }
        Ok(status)
    }

    /// A declared route acts for its declarers, so it is judged again whenever the rules change.
    pub(super) fn review_routes(&mut self) {
        let mut routes = self.broker.exchanges().declared_routes(&mut self.round.ledger);
        routes.retain(|route| !self.gate().upholds(route));
        self.broker.suspend_routes(&mut self.round, routes);
    }

    pub fn delete_exchange(&mut self, caller: &Caller, name: &Name) -> Result<(), Refusal> {
        let permit = self.gate().authorise(caller, Delete(name))?;
        self.broker.delete_exchange(&mut self.round, &permit)
    }

    pub fn exchanges(&self, caller: &Caller) -> Result<Vec<ExchangeStatus>, Refusal> {
        let gate = self.gate();
        gate.authorise(caller, OwnAffairs)?;
        let may_see = |ExchangeStatus { name, .. }: &ExchangeStatus| {
            gate.allows(caller, Receive(name)) || gate.allows(caller, Declare(name))
        };
        Ok(self.broker.exchanges().statuses().filter(may_see).collect())
    }

    pub(super) fn check_target(
        &self,
        caller: &Caller,
        exchange: &Name,
        to: &Address,
    ) -> Result<(), Refusal> {
        self.gate().authorise(caller, Feed(to))?;
        self.check_exists(to)?;
        let covered =
            self.round.topology().check_binding(&Address::new(exchange, &self.round.me), to);
        covered.map_err(|invalid| Refusal::Forbidden(invalid.to_string()))
    }

    pub fn description(&mut self, service: &Address) -> Option<Bytes> {
        descriptions::get(&mut self.round.ledger, service)
    }

    pub fn keep_description(&mut self, service: &Address, description: Bytes) {
        descriptions::put(&mut self.round.ledger, service, description);
    }
}
