//! The client's side of exchanges and bindings.

use std::time::Duration;

use super::{Client, Error};
use crate::envelope::fault::Problem;
use crate::envelope::queue::{self as op, Binding, BindingResult, BindingState};
use crate::model::{ExchangeKind, ExchangeStatus, MessageId, Name, Target};

impl Client {
    /// Makes an exchange, unless it is there already. `alternate` gets what matches no binding.
    pub async fn declare_exchange(
        &mut self,
        name: &Name,
        kind: ExchangeKind,
        alternate: Option<Target>,
    ) -> Result<ExchangeStatus, Error> {
        Ok(self
            .ask(op::DeclareExchange { name: name.clone(), kind, alternate, unmatched: None })
            .await?
            .exchange)
    }

    /// Removes a declared exchange, with the bindings from it and to it.
    pub async fn delete_exchange(&mut self, exchange: &Name) -> Result<(), Error> {
        self.ask(op::DeleteExchange { exchange: exchange.clone() }).await.map(drop)
    }

    /// The node's exchanges.
    pub async fn exchanges(&mut self) -> Result<Vec<ExchangeStatus>, Error> {
        Ok(self.ask(op::ListExchanges {}).await?.exchanges)
    }

    /// Adds a binding, unless it is there already.
    pub async fn bind(&mut self, exchange: &Name, binding: Binding) -> Result<(), Error> {
        self.bind_at(&exchange.clone().into(), binding).await.map(drop)
    }

    /// Removes a declared binding, if it is there.
    pub async fn unbind(&mut self, exchange: &Name, binding: Binding) -> Result<(), Error> {
        self.unbind_at(&exchange.clone().into(), binding).await.map(drop)
    }

    /// Lists up to 1,000 of an exchange's bindings, after the first `skip`.
    pub async fn bindings(&mut self, exchange: &Name, skip: u32) -> Result<Vec<Binding>, Error> {
        Ok(self.bindings_at(&exchange.clone().into(), skip).await?.bindings)
    }

    /// Binds to an exchange on any node. If that node cannot be reached, the result is pending.
    pub async fn bind_at(
        &mut self,
        exchange: &Target,
        binding: Binding,
    ) -> Result<BindingResult, Error> {
        self.ask(op::Bind { exchange: exchange.clone(), binding }).await
    }

    /// Removes a binding from an exchange on any node.
    pub async fn unbind_at(
        &mut self,
        exchange: &Target,
        binding: Binding,
    ) -> Result<BindingResult, Error> {
        self.ask(op::Unbind { exchange: exchange.clone(), binding }).await
    }

    /// Lists the bindings of an exchange on any node.
    pub async fn bindings_at(
        &mut self,
        exchange: &Target,
        skip: u32,
    ) -> Result<BindingResult, Error> {
        match self
            .ask(op::ListBindings { exchange: exchange.clone(), skip: Some(skip), max: None })
            .await
        {
            Err(Error::Fault(Problem { call: Some((id, _)), .. })) => Ok(BindingResult {
                state: Some(BindingState::Pending),
                request: Some(id),
                bindings: Vec::new(),
            }),
            listed => Ok(BindingResult { state: None, request: None, bindings: listed?.bindings }),
        }
    }

    /// Waits up to `wait` for a result that was pending.
    pub async fn binding_result(
        &mut self,
        request: MessageId,
        wait: Duration,
    ) -> Result<BindingResult, Error> {
        self.ask_waiting(op::QueryBinding { request, wait: Some(wait) }, wait).await
    }
}
