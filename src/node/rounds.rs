//! A round: every waiting command is applied to the core, all are committed at once, and only then
//! do their answers go. It is given its commands and its time, so the simulation runs it too.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::command::{Command, Job};
use super::waiters::Waiters;
use crate::engine::Core;
use crate::ledger::{Clock, StoreError, Tidiness};
use crate::model::{Refusal, Timestamp};

/// The longest that changes which nobody waits for stay in memory.
const MAX_DEFERRAL: Duration = Duration::from_millis(100);
const QUIET_BEFORE_TIDYING: Duration = Duration::from_millis(900);
const MAX_COMMANDS_PER_ROUND: usize = 4096;
const INTAKE_BYTES_PER_ROUND: u64 = 512 * 1024;
/// If intake outran the links, what could have passed through the log would be written again as a
/// backlog. So after a round that took in this much, it may wait a moment for them.
const HEAVY_INTAKE_BYTES: u64 = 128 * 1024;
const MAX_INTAKE_WAIT: Duration = Duration::from_millis(50);

/// When a round runs, by the node's own time and by the system's two clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Timestamp,
    pub wall: Timestamp,
    pub instant: Instant,
}

pub struct Rounds {
    clock: Clock,
    core: Core,
    waiters: Waiters,
    intake: VecDeque<Box<dyn Job>>,
    intake_waits_until: Timestamp,
    flush_at: Option<Timestamp>,
    checkpoint_at: Option<Timestamp>,
    tidy_at: Option<Timestamp>,
}

impl Rounds {
    pub fn new(core: Core, clock: Clock) -> Self {
        let (waiters, intake, intake_waits_until, checkpoint_at) = Default::default();
        Self {
            core,
            waiters,
            intake,
            intake_waits_until,
            checkpoint_at,
            flush_at: Some(clock.start),
            tidy_at: None,
            clock,
        }
    }

    /// When a round is due even if no command comes.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let intake = self.intake.front().map(|_| self.intake_waits_until);
        let deadlines = [
            self.core.next_deadline(),
            self.waiters.next_deadline(),
            self.flush_at,
            self.checkpoint_at,
            self.tidy_at,
            intake,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// It breaks once the store is closed. After an error, only `recover` can follow.
    pub fn run(
        &mut self,
        commands: impl Iterator<Item = Command>,
        Moment { now, wall, instant }: Moment,
    ) -> Result<ControlFlow<()>, StoreError> {
        self.core.begin_round(now, wall);
        let mut done = Vec::new();
        let mut is_last = false;
        for command in commands.take(MAX_COMMANDS_PER_ROUND) {
            match command {
                Command::Run(mut job) => {
                    job.attempt(&mut self.core);
                    done.push(job);
                }
                Command::Intake(job) => self.intake.push_back(job),
                Command::Wait(job, key, timeout) => self.waiters.add(job, key, now + timeout),
                Command::Stop => is_last = true,
            }
        }
        if now >= self.intake_waits_until || !self.core.is_pulling_ahead() {
            self.take_in(now, &mut done);
        }
        let requests = done.len();
        self.waiters.serve(&mut self.core, now, &mut done);
        // Links and consumers are answered first, since the others get only confirmations.
        done.rotate_left(requests);
        if !self.core.ledger().is_spoiled() {
            done.extract_if(.., |job| job.promises_nothing()).for_each(|job| job.answer(Ok(())));
        }

        if is_last || self.core.ledger().owes_commit() || self.flush_at.is_some_and(|at| at <= now)
        {
            // So a process that was frozen learns whether it still has its store before it answers anyone.
            self.flush_at = self.core.ledger().upkeep().heartbeat().map(|interval| now + interval);
            self.tidy_at = Some(now + QUIET_BEFORE_TIDYING);
            if is_last || self.core.ledger().has_changes() {
                self.clock.note(self.core.ledger(), now);
            }
            if let Err(error) = self.core.commit() {
                let refusal = Refusal::Unavailable(error.to_string());
                done.into_iter().for_each(|job| job.answer(Err(refusal.clone())));
                if !is_last {
                    return Err(error);
                }
                tracing::error!(%error, "the last commit failed; what it held was never confirmed");
                return Ok(ControlFlow::Break(()));
            }
        } else if self.core.ledger().has_changes() {
            self.flush_at = self.flush_at.into_iter().chain([now + MAX_DEFERRAL]).min();
        }
        self.core.show_round(instant);
        done.into_iter().for_each(|job| job.answer(Ok(())));
        self.core.review_room();
        let store = self.core.ledger().upkeep();
        if is_last {
            store.close();
            return Ok(ControlFlow::Break(()));
        }
        if store.owes_checkpoint() {
            store.checkpoint_some();
        }
        self.checkpoint_at = store.owes_checkpoint().then_some(now);
        if self.tidy_at.is_some_and(|at| at <= now) {
            // This is also what notices that room has been made, or that the disk works again.
            let tidiness = store.tidy();
            let has_failed = store.failure().is_some();
            self.core.review_room();
            self.tidy_at = match tidiness {
                Tidiness::MoreToDo => Some(now),
                Tidiness::Done => {
                    (has_failed || self.core.is_full()).then(|| now + QUIET_BEFORE_TIDYING)
                }
            };
        }
        Ok(ControlFlow::Continue(()))
    }

    fn take_in(&mut self, now: Timestamp, done: &mut Vec<Box<dyn Job>>) {
        let before = self.core.ledger().kept_bytes();
        while self.core.ledger().kept_bytes() < before + INTAKE_BYTES_PER_ROUND
            && let Some(mut job) = self.intake.pop_front()
        {
            job.attempt(&mut self.core);
            done.push(job);
        }
        let is_heavy = self.core.ledger().kept_bytes() >= before + HEAVY_INTAKE_BYTES;
        let must_wait = is_heavy && self.core.is_pulling_ahead();
        self.intake_waits_until = if must_wait { now + MAX_INTAKE_WAIT } else { now };
    }

    /// Goes back to what is on disk.
    pub fn recover(mut self, rng: fastrand::Rng) -> Self {
        self.waiters.wake_all();
        Self {
            core: self.core.reload(rng),
            clock: self.clock.unnoted(),
            flush_at: Some(Timestamp::default()),
            ..self
        }
    }
}
