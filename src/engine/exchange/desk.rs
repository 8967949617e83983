//! What applications, here and on other nodes, may ask about exchanges and their bindings.

use super::{DeclaredRoute, Definition, Exchanges};
use crate::engine::access::actions::{Bind, Declare, Delete, Feed, OwnAffairs, Receive};
use crate::engine::access::{Caller, Gate, Names, Proof, Registry, Right};
use crate::engine::queue::Queues;
use crate::engine::round::{Round, WakeKey};
use crate::engine::transfer::{Outbox, check_sender};
use crate::model::{
    Address, Binding, BindingAnswer, BindingOperation, BindingRequest, ExchangeStatus, MessageId,
    Name, NodeName, Refusal,
};

/// The most bytes of a list of bindings that crosses the links.
const MAX_LIST_BYTES: usize = 512 * 1024;

pub struct ExchangeDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) exchanges: &'a mut Exchanges,
    pub(in crate::engine) queues: &'a Queues,
    pub(in crate::engine) reply_queues: &'a dyn Registry,
    pub(in crate::engine) outbox: &'a Outbox,
}

impl ExchangeDesk<'_> {
    fn gate(&self) -> Gate<'_> {
        self.round.gate(Names {
            queues: self.queues,
            reply_queues: self.reply_queues,
            exchanges: &self.exchanges.catalogue,
        })
    }

    pub fn declare(
        &mut self,
        caller: &Caller,
        name: &Name,
        definition: Definition,
    ) -> Result<ExchangeStatus, Refusal> {
        let permit = self.gate().authorise(caller, Declare(name))?;
        if let Some(alternate) = definition.alternate.as_ref().filter(|_| !self.exchanges.has(name))
        {
            self.check_target(caller, name, alternate)?;
        }
        if self.queues.has(name) {
            return Err(Refusal::Conflict(format!("`{name}` is a queue")));
        }
        self.exchanges.catalogue.declare(
            &mut self.round.ledger,
            name,
            definition,
            permit.holder(),
        )?;
        if self.exchanges.catalogue.has_suspended_alternate(name) {
            self.review_routes();
        }
        self.exchanges.catalogue.status(name)
    }

    pub fn delete(&mut self, caller: &Caller, name: &Name) -> Result<(), Refusal> {
        self.gate().authorise(caller, Delete(name))?;
        let exchange = self.round.here(name);
        self.exchanges.catalogue.delete(&mut self.round.ledger, &exchange)?;
        self.exchanges.far_bindings.unbind_target(&mut self.round.ledger, name);
        Ok(())
    }

    /// A declared route acts for its declarers, so it is judged again whenever the rules change.
    pub(in crate::engine) fn review_routes(&mut self) {
        let mut routes = self.exchanges.catalogue.declared_routes(&mut self.round.ledger);
        routes.retain(|route| !self.is_upheld(route));
        if let Some(DeclaredRoute { exchange, to, by, .. }) = routes.first() {
            self.round.troubles.push(format!(
                "{} declared bindings or alternates are suspended for want of rights, such as that of `{}` from `{exchange}` to {to}",
                routes.len(),
                by[0]
            ));
        }
        self.exchanges.catalogue.suspend(routes);
    }

    /// Whether one of its declarers could declare it now.
    fn is_upheld(&self, DeclaredRoute { exchange, to, binding, by }: &DeclaredRoute) -> bool {
        let rights: &[_] =
            if binding.is_some() { &[Right::Declare, Right::Receive] } else { &[Right::Declare] };
        by.iter().any(|declarer| {
            self.gate().may_route(&declarer.seen_from(&self.round.me), rights, exchange, to)
        })
    }

    /// Checks that something has this address. Of a far one, only the node can be known.
    pub(in crate::engine) fn check_exists(&self, to: &Address) -> Result<(), Refusal> {
        let topology = self.round.topology();
        if to.node != self.round.me {
            return topology.node(&to.node).map(drop);
        }
        if self.exchanges.has(&to.name) || topology.channel(to).is_some() {
            return Ok(());
        }
        self.queues.status(&to.name).map(drop)
    }

    /// This node judges the target of a request to a far exchange, and the far one the rest.
    pub(in crate::engine) fn check_far_request(
        &self,
        caller: &Caller,
        operation: &BindingOperation,
    ) -> Result<(), Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        if let Some(Binding { to, .. }) = operation.binding() {
            if to.node != self.round.me {
                return Err(Refusal::Forbidden(format!(
                    "at a far exchange an application binds only what is on its own node, and {to} is not"
                )));
            }
            self.gate().authorise(caller, Feed(to))?;
        }
        if let BindingOperation::Bind(binding) = operation {
            self.check_exists(&binding.to)?;
        }
        Ok(())
    }

    pub fn list(&self, caller: &Caller) -> Result<Vec<ExchangeStatus>, Refusal> {
        let gate = self.gate();
        gate.authorise(caller, OwnAffairs)?;
        let may_see = |ExchangeStatus { name, .. }: &ExchangeStatus| {
            gate.allows(caller, Receive(name)) || gate.allows(caller, Declare(name))
        };
        Ok(self.exchanges.catalogue.statuses().filter(may_see).collect())
    }

    fn check_target(&self, caller: &Caller, exchange: &Name, to: &Address) -> Result<(), Refusal> {
        self.gate().authorise(caller, Feed(to))?;
        self.check_exists(to)?;
        let covered =
            self.round.topology().check_binding(&Address::new(exchange, &self.round.me), to);
        covered.map_err(|invalid| Refusal::Forbidden(invalid.to_string()))
    }

    /// For an exchange on this node. It gives the bindings, if they were asked for.
    pub fn operate_on_bindings(
        &mut self,
        caller: &Caller,
        exchange: &Name,
        operation: BindingOperation,
    ) -> Result<Vec<Binding>, Refusal> {
        let binding = match &operation {
            BindingOperation::Bind(binding) | BindingOperation::Unbind(binding) => binding.clone(),
            &BindingOperation::List { skip, max } => {
                self.gate().authorise(caller, Receive(exchange))?;
                let all = self.exchanges.catalogue.bindings(exchange)?;
                return Ok(all.skip(skip as usize).take(max as usize).cloned().collect());
            }
        };
        let permit = self.gate().authorise(caller, Bind(exchange))?;
        binding
            .check_kind(self.exchanges.catalogue.status(exchange)?.kind)
            .map_err(Refusal::BadOption)?;
        if let BindingOperation::Bind(_) = operation {
            self.check_target(caller, exchange, &binding.to)?;
            self.exchanges.catalogue.bind(
                &mut self.round.ledger,
                exchange,
                binding,
                permit.holder(),
            )?;
        } else {
            self.gate().authorise(caller, Feed(&binding.to))?;
            self.exchanges.catalogue.unbind(&mut self.round.ledger, exchange, binding)?;
        }
        Ok(Vec::new())
    }

    /// `None` while it is pending.
    pub fn binding_answer(
        &mut self,
        caller: &Caller,
        id: MessageId,
    ) -> Result<Option<Vec<Binding>>, Refusal> {
        check_sender(&self.gate(), self.outbox, caller, id)?;
        let unknown = || {
            Refusal::NotFound(format!(
                "{id} is no request about bindings, or its result is no longer kept"
            ))
        };
        let request =
            self.exchanges.far_bindings.request(&mut self.round.ledger, id).ok_or_else(unknown)?;
        let result = request.answer.map(BindingAnswer::into_result).transpose();
        result.map_err(|refusal| refusal.within(format_args!("at `{}`", request.exchange.node)))
    }

    pub(in crate::engine) fn hear_binding_answer(
        &mut self,
        id: MessageId,
        from: &NodeName,
        answer: BindingAnswer,
    ) {
        let until = self.round.now + self.round.topology().limits.delivery_log;
        let bound =
            self.exchanges.far_bindings.answer(&mut self.round.ledger, id, from, answer, until);
        if let Some(gone) =
            bound.filter(|target| self.check_exists(&self.round.here(target)).is_err())
        {
            self.exchanges.far_bindings.unbind_target(&mut self.round.ledger, &gone);
        }
        self.round.wake(WakeKey::Message(id));
    }

    pub(in crate::engine) fn serve_binding_request(
        &mut self,
        id: MessageId,
        from: &NodeName,
        BindingRequest { by, exchange, operation }: BindingRequest,
    ) -> BindingAnswer {
        let caller = Caller { address: Address::new(&by, from), proof: Proof::FarNode };
        let mut result = self.operate_on_bindings(&caller, &exchange, operation);
        let mut bytes = 0;
        match &mut result {
            Ok(bindings) => bindings.retain(|binding| {
                bytes += binding.bytes();
                bytes <= MAX_LIST_BYTES
            }),
            Err(refusal) => {
                tracing::warn!(%id, by = %caller.address, %exchange, cause = ?refusal.to_string(), "refused a request about bindings")
            }
        }
        result.into()
    }
}
