//! One caller's way into the node. Its credentials and rights are judged anew at each step, in the
//! writer's command that takes the step.

mod archive;
mod bulk;
mod calls;
mod conditions;
mod digests;
mod letters;
mod manage;
mod proofs;
mod protection;
mod receive;
mod repair;
mod sequences;
mod submit;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::Service;
use super::config::Credentials;
use crate::engine::access::{Caller, Proof};
use crate::engine::{Core, Sweep, WakeKey};
use crate::model::{Address, Name, Refusal};
use crate::net::body::{Inbound, Reader};

pub use self::bulk::{PAGE_BYTES, Rest};
pub use self::calls::{CallEnd, Reply};
pub use self::digests::{Client, GivenId, Joinable};
pub(super) use self::letters::Horizons;
pub use self::manage::BindingProgress;
pub use self::submit::{EmptyBody, Inspected, NewMessage};

#[derive(Clone)]
pub struct Session {
    service: Arc<Service>,
    caller: Arc<Caller>,
}

impl Service {
    pub async fn authenticate(
        self: &Arc<Self>,
        credentials: Credentials,
    ) -> Result<Session, Refusal> {
        Ok(self.session(self.slow_if_wrong(self.config().identify(credentials)).await?))
    }

    /// Opens a request whose credentials are in its envelope. Read only its start without them.
    pub async fn open_enclosing(&self, body: Inbound) -> Result<Reader, Refusal> {
        self.budget.reader(body, self.config().max_envelope_bytes()).await
    }

    /// The session of a request to an endpoint that grants an identity.
    pub fn session_of_endpoint(self: &Arc<Self>, endpoint: &Name, identity: &Name) -> Session {
        let address = Address::new(identity, &self.me);
        self.session(Caller { address, proof: Proof::Endpoint(endpoint.clone()) })
    }

    /// The session in which the node acts as an application, such as to push a queue.
    pub fn session_on_behalf_of(self: &Arc<Self>, application: &Name) -> Session {
        self.session(Caller { address: Address::new(application, &self.me), proof: Proof::Node })
    }

    pub fn own_session(self: &Arc<Self>) -> Session {
        self.session(Caller::node(&self.me))
    }

    /// The session of whoever has shown a token of the operator API.
    pub fn operator_session(self: &Arc<Self>) -> Session {
        self.session(Caller::operator(&self.me))
    }

    pub(super) fn session(self: &Arc<Self>, caller: Caller) -> Session {
        Session { service: self.clone(), caller: caller.into() }
    }
}

impl Session {
    pub fn address(&self) -> &Address {
        &self.caller.address
    }

    /// Whether a name and a password say who it is. They are then the node's, and go no further.
    pub fn is_by_login(&self) -> bool {
        match self.caller.proof {
            Proof::PasswordDigest(_) => true,
            Proof::Word => !self.caller.address.name.is_anonymous(),
            _ => false,
        }
    }

    pub(super) fn caller(&self) -> &Caller {
        &self.caller
    }

    /// It runs even if the future is dropped.
    fn run<T, F>(&self, command: F) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Core, &Caller) -> Result<T, Refusal> + Send + 'static,
    {
        let caller = self.caller.clone();
        let done = self.service.node.run(move |core| command(core, &caller));
        async { done.await? }
    }

    /// Tries until the attempt gives something or is refused, time runs out, or the node stops.
    async fn wait<T: Send + 'static>(
        &self,
        key: WakeKey,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Core, &Caller) -> Result<Option<T>, Refusal> + Send + 'static,
    ) -> Result<Option<T>, Refusal> {
        let caller = self.caller.clone();
        let waited =
            self.service.node.wait(key, timeout, move |core| attempt(core, &caller).transpose());
        tokio::select! {
            biased;
            found = waited => found?.transpose(),
            () = self.service.tasks.stopping.cancelled() => Ok(None),
        }
    }

    /// Runs a long job as many short commands, so that the writer stays free for traffic.
    async fn sweep<T: Send + 'static>(
        &self,
        start: u64,
        step: impl Fn(&mut Core, &Caller, u64) -> Result<Sweep<T>, Refusal> + Clone + Send + 'static,
        mut gather: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<(), Refusal> {
        let mut next = Some(start);
        while let Some(after) = next {
            let step = step.clone();
            let Sweep { found, resume } =
                self.run(move |core, caller| step(core, caller, after)).await?;
            next = gather(found).continue_value().and(resume);
        }
        Ok(())
    }
}
