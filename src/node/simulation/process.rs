//! One node's process: the writer's own rounds, with no thread and no clock.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::engine::access::Rights;
use crate::engine::overview::Live;
use crate::engine::queue::{Note, PushNotes, Slate};
use crate::engine::{Core, WakeKey};
use crate::ledger::memory::{Disk, MemoryStorage};
use crate::ledger::{Clock, Ledger, Uptime};
use crate::model::{Batch, MAX_DURATION, NodeName, Refusal, Timestamp};
use crate::node::Node;
use crate::node::command::Command;
use crate::node::rounds::{Moment, Rounds};

/// A long poll. It fails if its process dies, or its round cannot be committed.
pub type Waiting<T> = BoxFuture<'static, Result<Option<T>, Refusal>>;

#[derive(Clone)]
pub struct MemorySlate {
    id: u64,
    notes: Arc<Mutex<BTreeMap<usize, Note>>>,
}

impl MemorySlate {
    pub fn blank(rng: &mut fastrand::Rng) -> Self {
        Self { id: rng.u64(..), notes: Arc::default() }
    }
}

impl Slate for MemorySlate {
    fn write(&self, slot: usize, note: Note) -> Result<(), String> {
        self.notes.lock().insert(slot, note);
        Ok(())
    }
}

/// What a process finds on its machine.
pub struct Start {
    pub wall: Timestamp,
    pub uptime: Uptime,
    pub was_restored: bool,
}

pub struct Process {
    rounds: Option<Rounds>,
    node: Node,
    commands: mpsc::Receiver<Command>,
    pub storage: MemoryStorage,
    /// For a disk that lies about its syncs: what a power cut would leave.
    pub synced: Option<Disk>,
    /// It changes whenever the node forgets its leases.
    pub life: u64,
    /// It tells this process from the node's others.
    pub id: u64,
    pub live: Arc<Live>,
    /// What a kill would leave of its push workers' notes.
    pub slate: MemorySlate,
    now: Timestamp,
    pub wall: Timestamp,
    rng: fastrand::Rng,
}

impl Process {
    pub fn start(
        me: NodeName,
        rights: Rights,
        storage: MemoryStorage,
        slate: MemorySlate,
        mut rng: fastrand::Rng,
        Start { wall, uptime, was_restored }: Start,
    ) -> Self {
        let clock = Clock::resume(&mut Ledger::open(Box::new(storage.clone())), wall, Some(uptime));
        let now = clock.start;
        let inherited = slate.notes.lock().values().copied().collect();
        let notes = PushNotes::new(slate.id, inherited, Some(Box::new(slate.clone())));
        let live = Arc::new(Live {
            push_notes: notes.into(),
            was_restored: was_restored.into(),
            ..Live::default()
        });
        let core = Core::load(me, rights, live.clone(), Box::new(storage.clone()), rng.fork(), now);
        let ((sender, commands), rounds) = (mpsc::channel(), Some(Rounds::new(core, clock)));
        Self {
            rounds,
            node: Node(sender),
            commands,
            storage,
            synced: None,
            life: rng.u64(..),
            id: rng.u64(..),
            live,
            slate,
            now,
            wall,
            rng,
        }
    }

    /// `None` if its commit failed.
    pub fn run<T: Send + 'static>(
        &mut self,
        command: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Option<T> {
        let answer = self.node.run(command);
        self.round();
        answer.now_or_never().expect("a round answers its commands").ok()
    }

    /// Like `run`, as new messages come.
    pub fn take_in<T: Send + 'static>(
        &mut self,
        command: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Option<T> {
        let answer = self.node.take_in(command);
        self.round();
        answer.now_or_never().expect("a round has room for one message").ok()
    }

    pub fn wait<T: Send + 'static>(
        &mut self,
        key: WakeKey,
        attempt: impl FnMut(&mut Core) -> Option<T> + Send + 'static,
    ) -> Waiting<T> {
        let answer = self.node.wait(key, MAX_DURATION, attempt).boxed();
        self.round();
        answer
    }

    pub fn wait_for_batch(
        &mut self,
        neighbour: NodeName,
        attempt: impl FnMut(&mut Core) -> Option<Batch> + Send + 'static,
    ) -> Waiting<Batch> {
        let answer = self.node.wait_for_batch(neighbour, MAX_DURATION, attempt).boxed();
        self.round();
        answer
    }

    /// Nothing happens by itself unless the node has asked to be woken for it.
    pub fn sleep(&mut self, duration: Duration) {
        (self.now, self.wall) = (self.now + duration, self.wall + duration);
        for _ in 0..1000 {
            let deadline = self.rounds.as_ref().and_then(Rounds::next_deadline);
            if deadline.is_none_or(|deadline| deadline > self.now) {
                return;
            }
            self.round();
        }
        panic!("the writer spins");
    }

    fn round(&mut self) {
        let mut rounds = self.rounds.take().unwrap();
        if rounds
            .run(
                self.commands.try_iter(),
                Moment { now: self.now, wall: self.wall, instant: Instant::now() },
            )
            .is_err()
        {
            (rounds, self.life) = (rounds.recover(self.rng.fork()), self.rng.u64(..));
        }
        self.rounds = Some(rounds);
        if let Some(synced) = self.synced.as_mut().filter(|_| self.rng.u8(..10) == 0) {
            *synced = self.storage.disk().clone();
        }
    }
}
