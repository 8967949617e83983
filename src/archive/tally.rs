//! Counts the copies of one sending that have not ended. Other nodes' news of them comes in any
//! order, and once more from a node that was restored. When in doubt, a copy stays open.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::model::{Address, Milestone};

#[derive(Clone, Default, Serialize, Encode, Decode)]
pub struct Tally {
    /// It is below zero while the news of an end is ahead of that of the copy's making.
    #[n(0)]
    open: i64,
    /// Checksums of the addresses at which other nodes have ended a copy. Kept while any is open.
    #[n(1)]
    ended: Vec<u32>,
}

impl Tally {
    pub fn of_one() -> Self {
        Self { open: 1, ended: Vec::new() }
    }

    pub fn has_ended(&self) -> bool {
        self.open <= 0
    }

    /// For what this node does itself, which is counted in the same commit.
    pub fn add(&mut self, copies: i64) {
        self.open += copies;
    }

    /// One more copy is on its way, and may end wherever an earlier one did.
    pub fn reopen(&mut self) {
        self.open = self.open.max(0) + 1;
        self.ended.clear();
    }

    /// Another node's word on the copy that is addressed to `to`.
    pub fn hear(&mut self, what: &Milestone, to: &Address) {
        let place = || crc32fast::hash(to.to_string().as_bytes());
        match what {
            Milestone::Redriven => {
                let place = place();
                self.ended.retain(|ended| *ended != place);
                self.open = self.open.max(0) + 1;
            }
            _ if !what.is_an_end() => self.open += what.change(),
            _ if !self.ended.is_empty() && self.ended.contains(&place()) => {}
            _ => {
                self.open -= 1;
                match self.open {
                    1.. => self.ended.push(place()),
                    _ => self.ended.clear(),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cause, Reason};

    /// After which of these pieces of news it has ended.
    fn ends(news: &[(&Milestone, &str)]) -> Vec<bool> {
        let mut tally = Tally::of_one();
        Vec::from_iter(news.iter().map(|(what, name)| {
            tally.hear(what, &format!("{name}@hq").parse().unwrap());
            tally.has_ended()
        }))
    }

    #[test]
    fn a_copy_ends_once_however_often_that_is_told_until_it_is_redriven() {
        let taken = &Milestone::Processed("any".parse().unwrap(), "app@hq".parse().unwrap());
        let failed = &Milestone::Failed(Reason::new(Cause::Rejected, "no"));
        let (two, redriven) = ((&Milestone::Copied(2), "fan"), &Milestone::Redriven);
        assert_eq!(
            ends(&[two, (taken, "a"), (taken, "a"), (failed, "a"), (taken, "b")]),
            [false, false, false, false, true]
        );
        assert_eq!(
            ends(&[two, (failed, "a"), (redriven, "a"), (taken, "b"), (taken, "a")]),
            [false, false, false, false, true]
        );
        assert_eq!(
            ends(&[(failed, "a"), (failed, "a"), (redriven, "a"), (taken, "a")]),
            [true, true, false, true]
        );
    }
}
