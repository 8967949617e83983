//! What this node has lately seen of each message. It is in memory, and runs of numbers share an
//! entry, so that it costs traffic next to nothing.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::engine::event::Step;
use crate::model::{Position, StreamId, Timestamp};

const MAX_ENTRIES: usize = 50_000;
const SAME_MOMENT: Duration = Duration::from_millis(5);

struct Run {
    at: Timestamp,
    stream: StreamId,
    numbers: RangeInclusive<u64>,
    step: Step,
}

#[derive(Default)]
pub struct Journal(VecDeque<Run>);

impl Journal {
    pub fn note(&mut self, Position { stream, number }: Position, step: Step, now: Timestamp) {
        let continues = |run: &&mut Run| {
            run.stream == stream
                && *run.numbers.end() + 1 == number
                && run.step == step
                && now.since(run.at) < SAME_MOMENT
        };
        if let Some(run) = self.0.iter_mut().rev().take(4).find(continues) {
            run.numbers = *run.numbers.start()..=number;
            return;
        }
        if self.0.len() >= MAX_ENTRIES {
            self.0.pop_front();
        }
        self.0.push_back(Run { at: now, stream, numbers: number..=number, step });
    }

    pub fn steps(
        &self,
        Position { stream, number }: Position,
    ) -> impl Iterator<Item = (Timestamp, &Step)> {
        let runs =
            self.0.iter().filter(move |run| run.stream == stream && run.numbers.contains(&number));
        runs.map(|run| (run.at, &run.step))
    }
}
