//! What this node has lately seen of each message. It is in memory, and runs of numbers share an
//! entry, so that it costs traffic next to nothing.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::engine::event::{Step, Subject};
use crate::model::{MessageId, Position, StreamId, Timestamp};

const MAX_ENTRIES: usize = 50_000;
const MAX_TAGS: usize = 500_000;
const SAME_MOMENT: Duration = Duration::from_millis(5);

struct Run {
    at: Timestamp,
    stream: StreamId,
    numbers: RangeInclusive<u64>,
    /// The last part of each number's id. It is empty for a link's steps, which know no ids.
    tags: Vec<u32>,
    step: Step,
}

impl Run {
    fn has(&self, position: Position) -> bool {
        self.stream == position.stream && self.numbers.contains(&position.number)
    }

    fn tag_of(&self, position: Position) -> Option<u32> {
        self.tags.get((position.number - self.numbers.start()) as usize).copied()
    }
}

#[derive(Default)]
pub struct Journal {
    runs: VecDeque<Run>,
    tags: usize,
}

impl Journal {
    pub fn note(&mut self, subject: Subject, step: Step, now: Timestamp) {
        let (Position { stream, number }, tag) = match subject {
            Subject::Counted(id) | Subject::Uncounted(id) => (id.position, Some(id.tag)),
            Subject::Numbered(position) => (position, None),
        };
        self.tags += usize::from(tag.is_some());
        let continues = |run: &&mut Run| {
            run.stream == stream
                && *run.numbers.end() + 1 == number
                && run.step == step
                && now.since(run.at) < SAME_MOMENT
        };
        if let Some(run) = self.runs.iter_mut().rev().take(4).find(continues) {
            run.numbers = *run.numbers.start()..=number;
            run.tags.extend(tag);
            return;
        }
        while (self.runs.len() >= MAX_ENTRIES || self.tags > MAX_TAGS)
            && let Some(oldest) = self.runs.pop_front()
        {
            self.tags -= oldest.tags.len();
        }
        let tags = Vec::from_iter(tag);
        self.runs.push_back(Run { at: now, stream, numbers: number..=number, tags, step });
    }

    pub fn steps(&self, id: MessageId) -> impl Iterator<Item = (Timestamp, &Step)> {
        let is_of_it = move |run: &&Run| {
            run.has(id.position) && run.tag_of(id.position).is_none_or(|tag| tag == id.tag)
        };
        self.runs.iter().filter(is_of_it).map(|run| (run.at, &run.step))
    }

    /// Whether another message is known to have the id's place in its stream.
    pub fn disowns(&self, id: MessageId) -> bool {
        let runs = self.runs.iter().filter(|run| run.has(id.position));
        let tags = Vec::from_iter(runs.filter_map(|run| run.tag_of(id.position)));
        !tags.is_empty() && !tags.contains(&id.tag)
    }
}
