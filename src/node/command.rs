//! The way to a node's core from any task: a command, and the request that awaits its answer.

use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::Core;
use crate::engine::WakeKey;
use crate::model::{Batch, NodeName, Refusal};

pub(super) trait Job: Send {
    /// Says whether it has its answer now.
    fn attempt(&mut self, core: &mut Core) -> bool;
    fn is_abandoned(&self) -> bool;
    /// Whether its answer would be true even if the round's commit failed.
    fn promises_nothing(&self) -> bool;
    fn answer(self: Box<Self>, commit: Result<(), Refusal>);
}

struct Pending<F, T> {
    attempt: F,
    result: Option<T>,
    promises_nothing: fn(&T) -> bool,
    requester: oneshot::Sender<Result<Option<T>, Refusal>>,
}

impl<F: FnMut(&mut Core) -> Option<T> + Send, T: Send> Job for Pending<F, T> {
    fn attempt(&mut self, core: &mut Core) -> bool {
        self.result = (self.attempt)(core);
        self.result.is_some()
    }

    fn is_abandoned(&self) -> bool {
        self.requester.is_closed()
    }

    fn promises_nothing(&self) -> bool {
        self.result.as_ref().is_some_and(self.promises_nothing)
    }

    fn answer(self: Box<Self>, commit: Result<(), Refusal>) {
        let Self { result, requester, .. } = *self;
        let _ = requester.send(commit.map(|()| result));
    }
}

pub(super) enum Command {
    Run(Box<dyn Job>),
    Intake(Box<dyn Job>),
    Wait(Box<dyn Job>, WakeKey, Duration),
    Stop,
}

#[derive(Clone)]
pub struct Node(pub(super) mpsc::Sender<Command>);

impl Node {
    /// Runs a command even if the future is dropped. It resolves once the changes are on disk.
    pub fn run<T, F>(&self, command: F) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Core) -> T + Send + 'static,
    {
        self.once(command, Command::Run)
    }

    /// Like `run`, for new messages. It lets the work on older ones go first.
    pub fn take_in<T, F>(&self, command: F) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Core) -> T + Send + 'static,
    {
        self.once(command, Command::Intake)
    }

    fn once<T, F>(
        &self,
        command: F,
        kind: fn(Box<dyn Job>) -> Command,
    ) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Core) -> T + Send + 'static,
    {
        let mut command = Some(command);
        let answer =
            self.submit(move |core| command.take().map(|command| command(core)), |_| false, kind);
        async { answer.get().await?.ok_or_else(stopping) }
    }

    /// Tries now, and again at each news on the key. `None` when time runs out.
    pub fn wait<T, F>(
        &self,
        key: WakeKey,
        timeout: Duration,
        attempt: F,
    ) -> impl Future<Output = Result<Option<T>, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Core) -> Option<T> + Send + 'static,
    {
        self.submit(attempt, |_| false, |job| Command::Wait(job, key, timeout)).get()
    }

    /// Like `wait`, for a link. What is only relayed goes on while it is synced, since the node before
    /// this one keeps it until then.
    pub fn wait_for_batch<F>(
        &self,
        neighbour: NodeName,
        timeout: Duration,
        attempt: F,
    ) -> impl Future<Output = Result<Option<Batch>, Refusal>> + use<F>
    where
        F: FnMut(&mut Core) -> Option<Batch> + Send + 'static,
    {
        let wait = |job| Command::Wait(job, WakeKey::Link(neighbour), timeout);
        self.submit(attempt, Batch::is_only_relayed, wait).get()
    }

    fn submit<T: Send + 'static>(
        &self,
        attempt: impl FnMut(&mut Core) -> Option<T> + Send + 'static,
        promises_nothing: fn(&T) -> bool,
        command: impl FnOnce(Box<dyn Job>) -> Command,
    ) -> Answer<T> {
        let (requester, answer) = oneshot::channel();
        let pending = Pending { attempt, result: None, promises_nothing, requester };
        let _ = self.0.send(command(Box::new(pending)));
        Answer(answer)
    }
}

struct Answer<T>(oneshot::Receiver<Result<Option<T>, Refusal>>);

impl<T> Answer<T> {
    async fn get(self) -> Result<Option<T>, Refusal> {
        self.0.await.unwrap_or_else(|_| Err(stopping()))
    }
}

fn stopping() -> Refusal {
    Refusal::Unavailable("the node is stopping".into())
}
