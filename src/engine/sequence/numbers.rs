//! A set of message numbers, as the ranges that an acknowledgement lists.

use std::ops::RangeInclusive;

use minicbor::{Decode, Encode};
use serde::Serialize;

/// Its ranges are in order, and none touches the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
#[cbor(transparent)]
pub struct Numbers(Vec<RangeInclusive<u64>>);

impl Numbers {
    /// Gives the numbers from 1 to `last`.
    pub fn through(last: u64) -> Self {
        Self(Vec::from_iter((last > 0).then_some(1..=last)))
    }

    pub fn ranges(&self) -> &[RangeInclusive<u64>] {
        &self.0
    }

    pub fn contains(&self, number: u64) -> bool {
        self.0
            .get(self.0.partition_point(|range| *range.end() < number))
            .is_some_and(|range| range.contains(&number))
    }

    /// The last number before the first gap.
    pub fn unbroken(&self) -> u64 {
        self.0.first().filter(|range| *range.start() == 1).map_or(0, |range| *range.end())
    }

    pub fn highest(&self) -> u64 {
        self.0.last().map_or(0, |range| *range.end())
    }

    pub fn insert(&mut self, number: u64) {
        let first = self.0.partition_point(|range| range.end() + 1 < number);
        let end = self.0.partition_point(|range| *range.start() <= number + 1);
        let touched = &self.0[first..end];
        let low = touched.first().map_or(number, |range| number.min(*range.start()));
        let high = touched.last().map_or(number, |range| number.max(*range.end()));
        self.0.splice(first..end, [low..=high]);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_plain_set_holds_in_the_fewest_ranges() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut numbers, mut plain) = (Numbers::default(), BTreeSet::new());
            for number in Vec::from_iter((0..30).map(|_| rng.u64(1..25))) {
                numbers.insert(number);
                plain.insert(number);
                assert!((0..30).all(|it| numbers.contains(it) == plain.contains(&it)));
                assert_eq!(
                    numbers.ranges().len(),
                    plain.iter().filter(|it| !plain.contains(&(*it - 1))).count()
                );
                assert_eq!(
                    numbers.unbroken(),
                    (1..).take_while(|it| plain.contains(it)).count() as u64
                );
            }
        }
    }
}
