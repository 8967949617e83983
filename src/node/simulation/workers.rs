//! The push workers of the edges. Each takes one step at a time, so a kill, a power cut or a failed
//! commit can come between any two.

use std::collections::{BTreeMap, VecDeque};

use super::applications::{History, caller, number};
use super::network::{Network, RemovedRule};
use super::service::Service;
use crate::engine::Settlement;
use crate::engine::queue::{Attempt, Judgement, Notepad, Reach, Return, Turn, Verdict};
use crate::model::{Address, Lease};

#[derive(Default)]
pub struct Workers(BTreeMap<Address, Worker>);

struct Worker {
    /// It dies with the process that it belongs to.
    process: u64,
    notepad: Notepad,
    run: VecDeque<Reserved>,
    /// What the service has said of the first message of the run.
    heard: Option<Judgement>,
}

struct Reserved {
    lease: Lease,
    turn: Turn,
    number: u64,
}

impl Workers {
    /// The queue's worker reserves a run, pushes its next message, or tells the core of the answer.
    pub fn step(
        &mut self,
        network: &mut Network,
        history: &mut History,
        queue: &Address,
        service: Service,
    ) {
        let process = network.node(&queue.node);
        let started = || Worker {
            process: process.id,
            notepad: process.live.push_notes.notepad(),
            run: VecDeque::new(),
            heard: None,
        };
        let worker = self.0.entry(queue.clone()).or_insert_with(started);
        if worker.process != process.id {
            *worker = started();
        }
        match worker.heard.take() {
            _ if worker.run.is_empty() => worker.reserve(network, queue),
            None => worker.push(network, history, queue, service),
            Some(judgement) => worker.tell(network, queue, judgement),
        }
    }
}

impl Worker {
    fn reserve(&mut self, network: &mut Network, queue: &Address) {
        let Address { name, node } = queue.clone();
        let wanted = network.rng.usize(1..=4);
        let reserved = network.node(&queue.node).run(move |core| {
            core.queues().reserve(&caller(&node), &name, wanted, u64::MAX).unwrap()
        });
        let Some(mut run) = reserved.flatten() else { return };
        for (lease, delivery) in std::mem::take(&mut run.messages) {
            self.run.push_back(Reserved {
                turn: run.turn_of(&lease),
                lease,
                number: number(delivery),
            });
        }
    }

    fn push(
        &mut self,
        network: &mut Network,
        history: &mut History,
        queue: &Address,
        service: Service,
    ) {
        let Reserved { turn, number, .. } = self.run[0];
        if network.removed != Some(RemovedRule::NoteBeforePushing)
            && self.notepad.begin(turn).is_err()
        {
            return self.run.clear();
        }
        let judgement = service.react(number, &mut network.rng);
        history.pushes.entry(number).or_default().push(judgement.verdict);
        if judgement.reach == Reach::MayHaveRun {
            history.seen.insert(number);
        }
        if judgement.verdict == Verdict::Taken {
            history.processed.entry(queue.clone()).or_default().push((number, network.now));
        }
        self.heard = Some(judgement);
    }

    fn tell(&mut self, network: &mut Network, queue: &Address, judgement: Judgement) {
        let Reserved { lease, turn, .. } = &self.run[0];
        let is_taken = judgement.verdict == Verdict::Taken;
        if is_taken {
            self.notepad.note_taken(*turn);
        } else if judgement.reach != Reach::MayHaveRun {
            self.notepad.note_unrun(*turn);
        }
        let is_open = self.notepad.is_under_way(*turn);
        let lease = lease.clone();
        let rest = if is_taken { Vec::new() } else { Vec::from_iter(self.run.drain(1..)) };
        let worker = caller(&queue.node);
        let attempt = Attempt::from(judgement.clone());
        let told = network.node(&queue.node).run(move |core| {
            for Reserved { lease, .. } in rest {
                let _ = core.settle(&worker, vec![lease], &Settlement::Release(Return::Unseen));
            }
            match is_taken {
                true => core.settle(&worker, vec![lease], &Settlement::Acknowledge),
                false => core.report(&worker, &lease, attempt),
            }
        });
        match told {
            None if is_open => self.heard = Some(judgement),
            _ => drop(self.run.pop_front()),
        }
    }
}
