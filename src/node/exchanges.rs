//! Lets applications declare exchanges and bindings, within their rights.

use super::Core;
use crate::exchange::{Definition, ExchangeStatus};
use crate::model::{Address, Binding, ExchangeKind, Name, Refusal};
use crate::security::Right;

impl Core {
    pub fn declare_exchange(
        &mut self,
        caller: &Address,
        name: &Name,
        definition: Definition,
    ) -> Result<ExchangeStatus, Refusal> {
        self.authorise(caller, Right::Declare, name)?;
        if self.queues.status(name).is_ok() {
            return Err(Refusal::Conflict(format!("`{name}` is a queue")));
        }
        if let Some(alternate) =
            definition.alternate.as_ref().filter(|_| !self.exchanges.router.has(name))
        {
            self.check_target(caller, name, alternate)?;
        }
        self.exchanges.declare(&mut self.ledger, name, definition)?;
        self.exchanges.status(name)
    }

    pub fn delete_exchange(&mut self, caller: &Address, name: &Name) -> Result<(), Refusal> {
        self.authorise(caller, Right::Delete, name)?;
        self.exchanges.delete(&mut self.ledger, &Address::new(name, &self.me))
    }

    pub fn exchanges(&self, caller: &Address) -> Vec<ExchangeStatus> {
        let may_see = |name: &Name| {
            [Right::Receive, Right::Declare]
                .iter()
                .any(|right| self.authorise(caller, *right, name).is_ok())
        };
        self.exchanges.statuses().filter(|exchange| may_see(&exchange.name)).collect()
    }

    pub fn bindings(
        &self,
        caller: &Address,
        exchange: &Name,
        skip: usize,
        max: usize,
    ) -> Result<Vec<Binding>, Refusal> {
        self.authorise(caller, Right::Receive, exchange)?;
        Ok(self.exchanges.bindings(exchange)?.skip(skip).take(max).cloned().collect())
    }

    /// Gives the exchange's kind. Whoever binds can read what passes, so it needs that right too.
    pub fn check_binder(&self, caller: &Address, exchange: &Name) -> Result<ExchangeKind, Refusal> {
        self.authorise(caller, Right::Declare, exchange)?;
        self.authorise(caller, Right::Receive, exchange)?;
        Ok(self.exchanges.status(exchange)?.kind)
    }

    pub fn bind(
        &mut self,
        caller: &Address,
        exchange: &Name,
        binding: Binding,
    ) -> Result<(), Refusal> {
        self.check_target(caller, exchange, &binding.to)?;
        self.exchanges.bind(&mut self.ledger, exchange, binding)
    }

    pub fn unbind(
        &mut self,
        caller: &Address,
        exchange: &Name,
        binding: Binding,
    ) -> Result<(), Refusal> {
        self.check_may_feed(caller, &binding.to)?;
        self.exchanges.unbind(&mut self.ledger, exchange, binding)
    }

    fn check_target(&self, caller: &Address, exchange: &Name, to: &Address) -> Result<(), Refusal> {
        self.check_may_feed(caller, to)?;
        self.check_exists(to)?;
        let covered = self.topology.check_binding(&Address::new(exchange, &self.me), to);
        covered.map_err(|invalid| Refusal::Forbidden(invalid.to_string()))
    }

    /// It could send there itself, or the queue is its own to read.
    fn check_may_feed(&self, caller: &Address, to: &Address) -> Result<(), Refusal> {
        if to.name.is_reserved() {
            return Err(Refusal::Forbidden(format!("{to} belongs to the node itself")));
        }
        let is_its_own = || self.queues.owner(&to.name) == Some(&caller.name);
        let is_its_receiver =
            || self.rights.policy(to).is_some_and(|policy| policy.receivers.contains(caller));
        if to.node == self.me && (is_its_own() || is_its_receiver()) {
            return Ok(());
        }
        self.rights.check_send(caller, to).map(drop)
    }

    pub(super) fn unbind_deleted_queues(&mut self) {
        for name in self.queues.changed().filter(|name| self.queues.status(name).is_err()) {
            self.exchanges.unbind_target(&mut self.ledger, &Address::new(name, &self.me));
        }
    }
}
