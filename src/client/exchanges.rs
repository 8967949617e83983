//! The client's side of exchanges and bindings.

use super::{Client, Error};
use crate::envelope::queue::{self as op, Binding};
use crate::exchange::ExchangeStatus;
use crate::model::{ExchangeKind, Name, Target};

impl Client {
    /// Makes an exchange, unless it is there already. `alternate` gets what matches no binding.
    pub async fn declare_exchange(
        &mut self,
        name: &Name,
        kind: ExchangeKind,
        alternate: Option<Target>,
    ) -> Result<ExchangeStatus, Error> {
        Ok(self.ask(op::DeclareExchange { name: name.clone(), kind, alternate }).await?.exchange)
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
        self.ask(op::Bind { exchange: exchange.clone(), binding }).await.map(drop)
    }

    /// Removes a declared binding, if it is there.
    pub async fn unbind(&mut self, exchange: &Name, binding: Binding) -> Result<(), Error> {
        self.ask(op::Unbind { exchange: exchange.clone(), binding }).await.map(drop)
    }

    /// Up to 1,000 of an exchange's bindings, after the first `skip`.
    pub async fn bindings(&mut self, exchange: &Name, skip: u32) -> Result<Vec<Binding>, Error> {
        Ok(self
            .ask(op::ListBindings { exchange: exchange.clone(), skip: Some(skip), max: None })
            .await?
            .bindings)
    }
}
