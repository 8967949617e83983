//! Lets applications bind, unbind and list bindings: at once here, and by notices on a far node.

use super::Core;
use crate::engine::access::actions::{Bind, Feed, OwnAffairs, Receive};
use crate::engine::access::{Caller, Proof};
use crate::engine::round::WakeKey;
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::model::{
    Address, Binding, BindingAnswer, BindingOperation, BindingRequest, MessageId, Name, News,
    NodeName, Priority, Refusal,
};

/// Of a list that crosses the links.
const MAX_LIST_BYTES: usize = 512 * 1024;

impl Core {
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
                let all = self.broker.exchanges().bindings(exchange)?;
                return Ok(all.skip(skip as usize).take(max as usize).cloned().collect());
            }
        };
        let permit = self.gate().authorise(caller, Bind(exchange))?;
        binding
            .check_kind(self.broker.exchanges().status(exchange)?.kind)
            .map_err(Refusal::BadOption)?;
        if let BindingOperation::Bind(_) = operation {
            self.check_target(caller, exchange, &binding.to)?;
            self.broker.bind(&mut self.round, &permit, binding)?;
        } else {
            self.gate().authorise(caller, Feed(&binding.to))?;
            self.broker.unbind(&mut self.round, &permit, binding)?;
        }
        Ok(Vec::new())
    }

    /// This node judges the target, and the far one the exchange.
    pub fn ask_far_exchange(
        &mut self,
        caller: &Caller,
        exchange: Address,
        operation: BindingOperation,
    ) -> Result<MessageId, Refusal> {
        self.gate().authorise(caller, OwnAffairs)?;
        if let Some(Binding { to, .. }) = operation.binding() {
            if to.node != self.round.me {
                return Err(Refusal::Forbidden(format!(
                    "at a far exchange an application binds only what is on its own node, and {to} is not"
                )));
            }
            self.gate().authorise(caller, Feed(to))?;
        }
        if let BindingOperation::Bind(binding) = &operation {
            self.check_exists(&binding.to)?;
        }
        self.check_room(&exchange, 1, 0)?;
        self.check_disk()?;
        let (id, until) = (self.mint_id(&caller.address), self.round.now + 2 * CONTROL_LIFETIME);
        self.broker.far_bindings.ask(
            &mut self.round.ledger,
            (id, &caller.address.name),
            exchange,
            operation,
            until,
        );
        Ok(id)
    }

    /// `None` while it is pending.
    pub fn binding_answer(
        &mut self,
        caller: &Caller,
        id: MessageId,
    ) -> Result<Option<Vec<Binding>>, Refusal> {
        self.check_sender(caller, id)?;
        let unknown = || {
            Refusal::NotFound(format!(
                "{id} is no request about bindings, or its result is no longer kept"
            ))
        };
        let request =
            self.broker.far_bindings.request(&mut self.round.ledger, id).ok_or_else(unknown)?;
        let result = request.answer.map(BindingAnswer::into_result).transpose();
        result.map_err(|refusal| refusal.within(format_args!("at `{}`", request.exchange.node)))
    }

    pub(super) fn send_binding_notices(&mut self) {
        self.broker.unbind_deleted_queues(&mut self.round);
        for (node, notice) in self.broker.far_bindings.take_unsent(&mut self.round.ledger) {
            let id =
                notice.id.unwrap_or_else(|| self.mint_id(&Caller::node(&self.round.me).address));
            // One priority keeps them in order, and ahead of any backlog.
            self.notify(&node, Priority::HIGHEST, id, notice.news);
        }
    }

    pub(super) fn serve_binding_request(
        &mut self,
        id: MessageId,
        from: &NodeName,
        BindingRequest { by, exchange, operation }: BindingRequest,
    ) {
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
        self.notify(from, Priority::HIGHEST, id, News::BindingAnswer(result.into()));
    }

    pub(super) fn hear_binding_answer(
        &mut self,
        id: MessageId,
        from: &NodeName,
        answer: BindingAnswer,
    ) {
        let until = self.round.now + self.round.topology().limits.delivery_log;
        let bound =
            self.broker.far_bindings.answer(&mut self.round.ledger, (id, from), answer, until);
        if let Some(gone) =
            bound.filter(|target| self.check_exists(&self.round.here(target)).is_err())
        {
            self.broker.far_bindings.unbind_target(&mut self.round.ledger, &gone);
        }
        self.round.wake(WakeKey::Message(id));
    }
}
