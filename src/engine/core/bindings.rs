//! Lets applications bind, unbind and list bindings: at once here, and by notices on a far node.

use super::Core;
use crate::engine::access::Caller;
use crate::engine::room::check_disk;
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::model::{
    Address, BindingOperation, Capability, MessageId, NodeName, Priority, Refusal, Timestamp,
};

impl Core {
    /// This node judges the target, and the far one the exchange.
    pub fn ask_far_exchange(
        &mut self,
        caller: &Caller,
        exchange: Address,
        operation: BindingOperation,
    ) -> Result<MessageId, Refusal> {
        self.exchanges().check_far_request(caller, &operation)?;
        self.space().check(&exchange, 1, 0)?;
        check_disk(&self.round)?;
        if let Err(too_old @ Refusal::Conflict(_)) =
            self.require(&exchange.node, Capability::FarBindings)
        {
            return Err(too_old);
        }
        let (id, until) = (self.mint_id(&caller.address), self.round.now + 2 * CONTROL_LIFETIME);
        self.exchanges.far_bindings.ask(
            &mut self.round.ledger,
            (id, &caller.address.name),
            exchange,
            operation,
            until,
        );
        Ok(id)
    }

    pub(super) fn binding_notices_due(&self) -> Option<Timestamp> {
        let mut waiting = self.exchanges.far_bindings.waiting();
        waiting
            .any(|node| self.knows(node, Capability::FarBindings).is_some())
            .then_some(self.round.now)
    }

    pub(super) fn send_binding_notices(&mut self) {
        for node in Vec::from_iter(self.exchanges.far_bindings.waiting().cloned()) {
            match self.require(&node, Capability::FarBindings) {
                Err(Refusal::Unavailable(_)) => {}
                known => self.send_binding_notices_to(&node, known),
            }
        }
    }

    fn send_binding_notices_to(&mut self, node: &NodeName, known: Result<(), Refusal>) {
        for notice in self.exchanges.far_bindings.take_unsent(&mut self.round.ledger, node) {
            let id =
                notice.id.unwrap_or_else(|| self.mint_id(&Caller::node(&self.round.me).address));
            match known.clone() {
                // One priority keeps them in order, and ahead of any backlog.
                Ok(()) => self.notify(node, Priority::HIGHEST, id, notice.news),
                Err(too_old) => self.exchanges().hear_binding_answer(id, node, Err(too_old).into()),
            }
        }
    }
}
