//! The tickets that a salvage has found. A message that has neither a ticket nor an end was lost.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::model::{NodeName, Position, StreamId, Ticket};

#[derive(Default)]
pub struct Survivors(BTreeMap<(NodeName, Position), Survivor>);

struct Survivor {
    first_number: u64,
    copies: u64,
}

impl Survivors {
    pub fn add(&mut self, ticket: Ticket) {
        let new = Survivor { first_number: *ticket.numbers().start(), copies: 0 };
        self.0.entry((ticket.origin, ticket.position)).or_insert(new).copies += 1;
    }

    pub(super) fn copies(&self, ticket: &(NodeName, Position)) -> u64 {
        self.0.get(ticket).map_or(0, |survivor| survivor.copies)
    }

    /// Gives the runs among a stream's numbers that no ticket has.
    pub fn without_ticket(
        &self,
        origin: &NodeName,
        stream: StreamId,
        numbers: RangeInclusive<u64>,
    ) -> Vec<RangeInclusive<u64>> {
        let key = |number| (origin.clone(), Position { stream, number });
        let mut runs = Vec::new();
        let mut next = *numbers.start();
        for ((_, last), survivor) in self.0.range(key(*numbers.start())..=key(*numbers.end())) {
            runs.push(next..=survivor.first_number.saturating_sub(1));
            next = last.number + 1;
        }
        runs.push(next..=*numbers.end());
        runs.retain(|run| !run.is_empty());
        runs
    }
}
