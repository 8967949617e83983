//! The ends of one stream's numbers, as rows. Neighbours that have ended alike share a row, so a
//! stream that flows has one in all.

use std::ops::RangeInclusive;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{Key, Ledger, Span, Table};
use crate::model::{End, Stretch};

/// A row's key has its stream and its last number.
pub type StretchTable<K> = Table<(K, u64), Row>;

#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct Row {
    #[n(0)]
    first: u64,
    #[n(1)]
    end: End,
    #[n(2)]
    stamp: u64,
}

/// A stretch, with a number that its table's owner gives a meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamped {
    pub numbers: RangeInclusive<u64>,
    pub end: End,
    pub stamp: u64,
}

impl From<Stamped> for Stretch {
    fn from(Stamped { numbers, end, .. }: Stamped) -> Self {
        Self { numbers, end }
    }
}

pub struct Stretches<'a, K> {
    pub table: &'a StretchTable<K>,
    pub stream: K,
}

impl<K: Key + Clone> Stretches<'_, K> {
    fn key(&self, last: u64) -> (K, u64) {
        (self.stream.clone(), last)
    }

    /// Gives the first stretches that have any of these numbers, whole.
    pub fn overlapping(
        &self,
        ledger: &mut Ledger,
        numbers: &RangeInclusive<u64>,
        limit: usize,
    ) -> Vec<Stamped> {
        let mut found = Vec::new();
        let mut next = *numbers.start();
        while found.len() < limit && next <= *numbers.end() {
            let wanted = (limit - found.len()).min(1 + found.len());
            let span = Span::prefix(&self.stream).from(&self.key(next));
            let rows = ledger.scan(self.table, span, wanted);
            let is_last_page = rows.len() < wanted;
            for ((_, last), Row { first, end, stamp }) in rows {
                next = last + 1;
                if first <= *numbers.end() {
                    found.push(Stamped { numbers: first..=last, end, stamp });
                }
            }
            if is_last_page {
                break;
            }
        }
        found
    }

    pub fn at(&self, ledger: &mut Ledger, number: u64) -> Option<Stamped> {
        self.overlapping(ledger, &(number..=number), 1).pop()
    }

    /// Gives the parts of these numbers that are in no stretch which `stands`.
    pub fn gaps(
        &self,
        ledger: &mut Ledger,
        numbers: RangeInclusive<u64>,
        stands: impl Fn(End) -> bool,
    ) -> Vec<RangeInclusive<u64>> {
        let mut gaps = Vec::new();
        let mut next = *numbers.start();
        for known in self.overlapping(ledger, &numbers, usize::MAX) {
            if stands(known.end) {
                gaps.push(next..=known.numbers.start() - 1);
                next = known.numbers.end() + 1;
            }
        }
        gaps.push(next..=*numbers.end());
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// Adds numbers that are in no stretch. It gives the stretch that has them now, and the
    /// neighbours that went into it.
    pub fn fill(
        &self,
        ledger: &mut Ledger,
        mut new: Stamped,
        joins: impl Fn(&Stamped) -> bool,
    ) -> (Stamped, Vec<Stamped>) {
        let (mut first, mut last) = new.numbers.clone().into_inner();
        let before = ledger.get(self.table, &self.key(first - 1)).map(|row| Stamped {
            numbers: row.first..=first - 1,
            end: row.end,
            stamp: row.stamp,
        });
        let neighbours = before.into_iter().chain(self.at(ledger, last + 1));
        let joined = Vec::from_iter(neighbours.filter(|it| it.end == new.end && joins(it)));
        for Stamped { numbers, .. } in &joined {
            ledger.delete(self.table, &self.key(*numbers.end()));
            first = first.min(*numbers.start());
            last = last.max(*numbers.end());
        }
        new.numbers = first..=last;
        self.insert(ledger, &new);
        (new, joined)
    }

    fn insert(&self, ledger: &mut Ledger, Stamped { numbers, end, stamp }: &Stamped) {
        let row = Row { first: *numbers.start(), end: *end, stamp: *stamp };
        ledger.insert(self.table, &self.key(*numbers.end()), &row);
    }

    /// Takes these numbers out of their stretches, and gives how many of them were in one.
    pub fn cut(&self, ledger: &mut Ledger, numbers: &RangeInclusive<u64>) -> u64 {
        let mut count = 0;
        for old in self.overlapping(ledger, numbers, usize::MAX) {
            let (first, last) = old.numbers.clone().into_inner();
            ledger.delete(self.table, &self.key(last));
            count += length(&(first.max(*numbers.start())..=last.min(*numbers.end())));
            for rest in [first..=numbers.start() - 1, numbers.end() + 1..=last] {
                if !rest.is_empty() {
                    self.insert(ledger, &Stamped { numbers: rest, ..old });
                }
            }
        }
        count
    }
}

pub fn length(numbers: &RangeInclusive<u64>) -> u64 {
    (numbers.end() + 1).saturating_sub(*numbers.start())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::ledger::memory::MemoryStorage;

    const TABLE: StretchTable<u8> = Table::new("stretches");

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn reads_like_a_map_of_numbers_with_as_few_rows_as_can_be(
            steps in prop::collection::vec((0..3usize, 1..40u64, 0..8u64), 0..60),
        ) {
            let ledger = &mut Ledger::open(Box::new(MemoryStorage::default()));
            let stretches = Stretches { table: &TABLE, stream: 7 };
            let mut expected = BTreeMap::new();
            for (action, first, more) in steps {
                let numbers = first..=first + more;
                let Some(&end) = [End::Processed, End::Removed].get(action) else {
                    let removed = numbers.clone().filter_map(|it| expected.remove(&it)).count();
                    prop_assert_eq!(stretches.cut(ledger, &numbers), removed as u64);
                    continue;
                };
                numbers.clone().for_each(|number| _ = expected.entry(number).or_insert(end));
                for numbers in stretches.gaps(ledger, numbers, |_| true) {
                    stretches.fill(ledger, Stamped { numbers, end, stamp: 0 }, |_| true);
                }
                ledger.commit().unwrap();
            }
            let all = stretches.overlapping(ledger, &(1..=99), usize::MAX);
            let each = all.iter().flat_map(|it| it.numbers.clone().map(|number| (number, it.end)));
            prop_assert!(each.eq(expected));
            let could_join = |[a, b]: &[Stamped; 2]| a.end == b.end && a.numbers.end() + 1 == *b.numbers.start();
            prop_assert!(!all.array_windows().any(could_join));
        }
    }
}
