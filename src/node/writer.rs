//! The single writer: the thread that runs a node's rounds, and its clock.

use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use tokio_util::sync::CancellationToken;

use super::command::{Command, Node};
use super::rounds::{Moment, Rounds};
use crate::engine::Core;
use crate::engine::access::Rights;
use crate::engine::overview::Live;
use crate::ledger::{Clock, Ledger, Storage, StoreError, Uptime};
use crate::model::{NodeName, Timestamp};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// The writer's thread.
pub struct Writer {
    pub node: Node,
    thread: JoinHandle<Result<(), StoreError>>,
    ended: CancellationToken,
}

impl Writer {
    /// `stopping` is cancelled when the thread ends, for whatever reason.
    pub fn start(
        me: NodeName,
        rights: Rights,
        live: Arc<Live>,
        storage: Box<dyn Storage>,
        stopping: CancellationToken,
    ) -> std::io::Result<Self> {
        let (sender, commands) = mpsc::channel();
        let span = tracing::Span::current();
        let ended = CancellationToken::new();
        let guards = [ended.clone().drop_guard(), stopping.drop_guard()];
        let thread = std::thread::Builder::new().name("writer".into()).spawn(move || {
            let _guards = guards;
            let _span = span.enter();
            let mut ledger = Ledger::open(storage);
            let clock = Clock::resume(&mut ledger, SystemTime::now().into(), uptime());
            let start = clock.start;
            let began = Instant::now();
            let core = Core::load(me, rights, live, ledger.into_storage(), unguessable(), start);
            write(Rounds::new(core, clock), || start + began.elapsed(), &commands)
                .inspect_err(|error| tracing::error!("{error}"))
        })?;
        Ok(Self { node: Node(sender), thread, ended })
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Commits what is left and closes the store.
    pub fn stop(self) -> anyhow::Result<()> {
        let _ = self.node.0.send(Command::Stop);
        match self.thread.join().map_err(|_| anyhow::anyhow!("the writer failed"))? {
            // Another process goes on with it.
            Err(StoreError::Lost(_)) => Ok(()),
            ended => Ok(ended?),
        }
    }
}

/// Stream ids must differ between starts, also on a machine that was cloned or has no clock.
fn unguessable() -> fastrand::Rng {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    fastrand::Rng::with_seed(high ^ low)
}

fn uptime() -> Option<Uptime> {
    crate::platform::usage::uptime().map(|(boot, elapsed)| Uptime { boot, elapsed })
}

fn write(
    mut rounds: Rounds,
    now: impl Fn() -> Timestamp,
    commands: &mpsc::Receiver<Command>,
) -> Result<(), StoreError> {
    loop {
        let wait = rounds.next_deadline().map_or(Duration::MAX, |at| at.since(now()));
        let first = match commands.recv_timeout(wait) {
            Err(mpsc::RecvTimeoutError::Disconnected) => Some(Command::Stop),
            first => first.ok(),
        };
        match rounds.run(
            first.into_iter().chain(commands.try_iter()),
            Moment { now: now(), wall: SystemTime::now().into(), instant: Instant::now() },
        ) {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => return Ok(()),
            Err(error @ (StoreError::Lost(_) | StoreError::Undecodable { .. })) => {
                return Err(error);
            }
            Err(error) => {
                tracing::error!(%error, "a commit failed; going back to what is on disk");
                std::thread::sleep(PAUSE_AFTER_FAILURE);
                rounds = rounds.recover(unguessable());
            }
        }
    }
}
