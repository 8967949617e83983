//! When an origin heard that its messages were processed. One row serves a whole stream, so the times
//! grow coarser with age, and are only ever late.

use std::ops::RangeInclusive;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{Ledger, Table};
use crate::model::{Position, StreamId, Timestamp};

pub const TIMELINES: Table<StreamId, Vec<Period>> = Table::new("outbox_timelines").since_format(3);

const MAX_PERIODS: usize = 64;
const SHORTEST: Duration = Duration::from_secs(1);

/// Every number that was heard of in it is among `numbers`.
#[derive(Serialize, Encode, Decode)]
pub struct Period {
    #[n(0)]
    numbers: RangeInclusive<u64>,
    #[n(1)]
    from: Timestamp,
    #[n(2)]
    until: Timestamp,
}

impl Period {
    fn extend(&mut self, later: Self) {
        let first = *self.numbers.start().min(later.numbers.start());
        self.numbers = first..=*self.numbers.end().max(later.numbers.end());
        self.until = self.until.max(later.until);
    }
}

pub fn note(ledger: &mut Ledger, stream: StreamId, numbers: RangeInclusive<u64>, wall: Timestamp) {
    let mut periods = ledger.get(&TIMELINES, &stream).unwrap_or_default();
    let new = Period { numbers, from: wall, until: wall };
    match periods.last_mut().filter(|last| wall.since(last.from) < SHORTEST) {
        Some(last) => last.extend(new),
        None => periods.push(new),
    }
    if periods.len() > MAX_PERIODS {
        // Of any two neighbours, those are joined that are the shortest for their age.
        let blur = |later: &usize| {
            let (from, until) = (periods[later - 1].from, periods[*later].until);
            1000 * until.since(from).as_millis() / (wall.since(until) + SHORTEST).as_millis()
        };
        let later = (1..periods.len()).min_by_key(blur).unwrap_or(1);
        let removed = periods.remove(later);
        periods[later - 1].extend(removed);
    }
    ledger.put(&TIMELINES, &stream, &periods);
}

/// Gives a time by which a processed message was known to be so.
pub fn time_of(ledger: &mut Ledger, position: Position) -> Option<Timestamp> {
    let periods = ledger.get(&TIMELINES, &position.stream)?;
    Some(periods.iter().rfind(|period| period.numbers.contains(&position.number))?.until)
}

#[test]
fn a_time_is_never_early_and_late_by_a_small_part_of_its_age() {
    let mut ledger = Ledger::open(Box::new(crate::ledger::memory::MemoryStorage::default()));
    let (stream, count) = (StreamId(1), 5000);
    (1..=count)
        .for_each(|number| note(&mut ledger, stream, number..=number, Timestamp(number * 60_000)));
    for number in 1..=count {
        let minute = time_of(&mut ledger, Position { stream, number }).unwrap().0 / 60_000;
        assert!((number..=number + (count - number) / 4).contains(&minute), "{number}: {minute}");
    }
}
