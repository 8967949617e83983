//! Declaring, listing and deleting queues, exchanges and bindings.

use std::ops::ControlFlow;
use std::time::Duration;

use super::Session;
use crate::engine::access::Caller;
use crate::engine::exchange::Definition;
use crate::engine::{Core, Sweep, WakeKey};
use crate::model::{
    Address, Binding, BindingOperation, Declaration, ExchangeStatus, MessageId, Name, QueueStatus,
    Refusal,
};

impl Session {
    /// Declares a queue. The node picks a name if none is given.
    pub async fn declare_queue(
        &self,
        name: Option<Name>,
        declaration: Declaration,
    ) -> Result<QueueStatus, Refusal> {
        self.run(move |core, caller| core.queues().declare(caller, name, declaration)).await
    }

    pub async fn queues(&self) -> Result<Vec<QueueStatus>, Refusal> {
        self.run(|core, caller| core.queues().list(caller)).await
    }

    pub async fn purge_queue(&self, queue: Name) -> Result<u64, Refusal> {
        self.empty(queue, Core::purge).await
    }

    pub async fn delete_queue(&self, queue: Name) -> Result<u64, Refusal> {
        self.empty(queue, Core::delete).await
    }

    async fn empty(
        &self,
        queue: Name,
        step: fn(&mut Core, &Caller, &Name) -> Result<Sweep<u64>, Refusal>,
    ) -> Result<u64, Refusal> {
        let mut count = 0;
        let gather = |more| {
            count += more;
            ControlFlow::Continue(())
        };
        self.sweep(0, move |core, caller, _| step(core, caller, &queue), gather).await?;
        Ok(count)
    }

    pub async fn declare_exchange(
        &self,
        name: Name,
        definition: Definition,
    ) -> Result<ExchangeStatus, Refusal> {
        self.run(move |core, caller| core.exchanges().declare(caller, &name, definition)).await
    }

    pub async fn delete_exchange(&self, name: Name) -> Result<(), Refusal> {
        self.run(move |core, caller| core.exchanges().delete(caller, &name)).await
    }

    pub async fn exchanges(&self) -> Result<Vec<ExchangeStatus>, Refusal> {
        self.run(|core, caller| core.exchanges().list(caller)).await
    }

    /// `wait` is for the answer of a far node.
    pub async fn operate_on_bindings(
        &self,
        exchange: Address,
        operation: BindingOperation,
        wait: Duration,
    ) -> Result<BindingProgress, Refusal> {
        if exchange.node == self.service.me {
            let done = self.run(move |core, caller| {
                core.exchanges().operate_on_bindings(caller, &exchange.name, operation)
            });
            return done.await.map(BindingProgress::DoneHere);
        }
        let id = self
            .run(move |core, caller| core.ask_far_exchange(caller, exchange, operation))
            .await?;
        self.binding_progress(id, wait).await
    }

    pub async fn binding_progress(
        &self,
        id: MessageId,
        wait: Duration,
    ) -> Result<BindingProgress, Refusal> {
        match self
            .wait(WakeKey::Message(id), wait, move |core, caller| {
                core.exchanges().binding_answer(caller, id)
            })
            .await
        {
            Ok(Some(bindings)) => Ok(BindingProgress::DoneAfar(id, bindings)),
            // A failed commit does not end the request.
            Ok(None) | Err(Refusal::Unavailable(_)) => Ok(BindingProgress::Pending(id)),
            Err(refusal) => Err(refusal),
        }
    }
}

/// How far a request about bindings has come. Its result has the bindings, if they were asked for.
pub enum BindingProgress {
    DoneHere(Vec<Binding>),
    DoneAfar(MessageId, Vec<Binding>),
    Pending(MessageId),
}
