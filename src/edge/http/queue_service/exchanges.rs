//! Declaring, listing and deleting exchanges and bindings.

use std::time::Duration;

use hyper::StatusCode;

use super::messages::wait_time;
use super::{Desk, MAX_BATCH, check_batch};
use crate::engine::exchange::Definition;
use crate::envelope::fault::Problem;
use crate::envelope::queue::{
    Bind, Binding, BindingResult, BindingState, Bindings, DeclareExchange, DeclaredExchange,
    DeleteExchange, Done, Exchanges, ListBindings, ListExchanges, QueryBinding, Unbind,
};
use crate::model::{self, BindingOperation, Refusal, Target};
use crate::net::server::{Response, respond_with};
use crate::service::BindingProgress;

/// How long a far node's answer is awaited before a request is called pending.
const FAR_WAIT: Duration = Duration::from_secs(3);

impl Desk<'_> {
    pub(super) async fn declare_exchange(
        &self,
        DeclareExchange { name, kind, alternate, unmatched }: DeclareExchange,
    ) -> Result<DeclaredExchange, Refusal> {
        let definition = Definition {
            kind,
            alternate: alternate.map(|to| self.resolve(&to)),
            unmatched: unmatched.unwrap_or_default(),
        };
        Ok(DeclaredExchange { exchange: self.session.declare_exchange(name, definition).await? })
    }

    pub(super) async fn delete_exchange(
        &self,
        DeleteExchange { exchange }: DeleteExchange,
    ) -> Result<Done, Refusal> {
        self.session.delete_exchange(exchange).await.map(|()| Done {})
    }

    pub(super) async fn list_exchanges(&self, _: ListExchanges) -> Result<Exchanges, Refusal> {
        Ok(Exchanges { exchanges: self.session.exchanges().await? })
    }

    pub(super) async fn bind(
        &self,
        Bind { exchange, binding }: Bind,
    ) -> Result<BindingResult, Refusal> {
        self.operate(&exchange, BindingOperation::Bind(self.binding(binding)?)).await.map(result)
    }

    pub(super) async fn unbind(
        &self,
        Unbind { exchange, binding }: Unbind,
    ) -> Result<BindingResult, Refusal> {
        self.operate(&exchange, BindingOperation::Unbind(self.binding(binding)?)).await.map(result)
    }

    pub(super) async fn query_binding(
        &self,
        QueryBinding { request, wait }: QueryBinding,
    ) -> Result<BindingResult, Refusal> {
        self.session.binding_progress(request, wait_time(wait)?).await.map(result)
    }

    async fn operate(
        &self,
        exchange: &Target,
        operation: BindingOperation,
    ) -> Result<BindingProgress, Refusal> {
        self.session.operate_on_bindings(self.resolve(exchange), operation, FAR_WAIT).await
    }

    fn binding(
        &self,
        Binding { to, key, rule, headers, present }: Binding,
    ) -> Result<model::Binding, Refusal> {
        model::Binding::new(self.resolve(&to), key, rule, headers, present)
            .map_err(Refusal::BadOption)
    }

    /// An empty list would be a wrong answer, so one that is pending is a fault.
    pub(super) async fn list_bindings(
        &self,
        ListBindings { exchange, skip, max }: ListBindings,
    ) -> Result<Response, Refusal> {
        let max = check_batch(max.map_or(MAX_BATCH, |max| max as usize), "bindings")? as u32;
        Ok(
            match self
                .operate(&exchange, BindingOperation::List { skip: skip.unwrap_or(0), max })
                .await?
            {
                BindingProgress::Pending(id) => respond_with(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    Problem::pending(id).write(self.version, self.addressing.relation().as_ref()),
                ),
                done => self.write::<ListBindings>(&Bindings { bindings: result(done).bindings }),
            },
        )
    }
}

fn result(progress: BindingProgress) -> BindingResult {
    let (state, request, bindings) = match progress {
        BindingProgress::DoneHere(bindings) => (None, None, bindings),
        BindingProgress::DoneAfar(id, bindings) => (Some(BindingState::Done), Some(id), bindings),
        BindingProgress::Pending(id) => (Some(BindingState::Pending), Some(id), Vec::new()),
    };
    BindingResult { state, request, bindings: bindings.into_iter().map(show).collect() }
}

/// Gives a binding in the form that `Bind` and `Unbind` take.
fn show(model::Binding { to, key, rule, headers }: model::Binding) -> Binding {
    let present =
        headers.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone()).collect();
    Binding {
        to: to.into(),
        key: Some(key).filter(|key| !key.is_empty()),
        rule: Some(rule).filter(|rule| *rule != model::Match::default()),
        headers: headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
        present,
    }
}
