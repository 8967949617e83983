//! Counts a message's copies that have not ended. Other nodes' news of them comes in any order, and
//! once more after a restore or a refill. When in doubt, a copy stays open.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::model::{Address, CopyId, Milestone, Repeat, Sending, Timestamp};

/// The most times that one archive redelivers one message.
pub const MAX_REDELIVERIES: usize = 100;

#[derive(Clone, Default, Serialize, Encode, Decode)]
pub struct Tallies {
    #[n(0)]
    original: Tally,
    /// Those that began on this node or came through it.
    #[cbor(n(1), skip_if = "Vec::is_empty")]
    redeliveries: Vec<(Sending, Tally)>,
}

#[derive(Clone, Default, Serialize, Encode, Decode)]
struct Tally {
    /// It is below zero while the news of an end is ahead of that of the copy's making.
    #[n(0)]
    open: i64,
    /// The news that has been counted, by `checksum`.
    #[cbor(n(1), skip_if = "Vec::is_empty")]
    heard: Vec<u32>,
}

impl Tallies {
    pub fn have_ended(&self) -> bool {
        self.original.open <= 0 && self.redeliveries.iter().all(|(_, tally)| tally.open <= 0)
    }

    pub fn has_ended(&self, sending: Sending) -> bool {
        match sending.is_original() {
            true => self.original.open <= 0,
            false => self.redeliveries.iter().all(|(of, tally)| *of != sending || tally.open <= 0),
        }
    }

    pub fn redeliveries(&self) -> usize {
        self.redeliveries.len()
    }

    fn of(&mut self, sending: Sending) -> Option<&mut Tally> {
        match sending.is_original() {
            true => Some(&mut self.original),
            false => Some(&mut self.redeliveries.iter_mut().find(|(of, _)| *of == sending)?.1),
        }
    }

    /// For what this node does itself, which is counted in the same commit.
    pub fn add(&mut self, sending: Sending, copies: i64) {
        let has_room = self.redeliveries() < MAX_REDELIVERIES;
        match self.of(sending) {
            Some(tally) => tally.open += copies,
            None if copies > 0 && has_room => {
                self.redeliveries.push((sending, Tally { open: copies, heard: Vec::new() }))
            }
            None => {}
        }
    }

    /// Its time is later than any before it, whatever the clock says.
    pub fn begin_redelivery(&mut self, wall: Timestamp) -> Sending {
        let earlier = self.redeliveries.iter().filter_map(|(sending, _)| sending.redelivered);
        let begun =
            earlier.fold(wall, |begun, other| begun.max(Timestamp(other.0.saturating_add(1))));
        let sending = Sending { redelivered: Some(begun) };
        self.add(sending, 1);
        sending
    }

    pub fn end_original(&mut self) {
        self.original.open = 0;
    }

    /// Another node's word on a copy of the message that was sent to `addressed`.
    pub fn hear(&mut self, what: &Milestone, copy: &CopyId, addressed: &Address) {
        let Some(tally) = self.of(copy.sending) else { return };
        let is_refill = copy.repeat == Some(Repeat::Refill);
        let counts = match what {
            Milestone::Redriven | Milestone::Found => {
                let end = checksum(Fact::Ended, &copy.to);
                tally.heard.retain(|heard| *heard != end);
                tally.open = tally.open.max(0);
                true
            }
            // The exchange remembers the lost sending, whose copies there are still counted.
            Milestone::Copied(0) => !is_refill,
            Milestone::Copied(_) => tally.is_news(Fact::Copied, &copy.to) || !is_refill,
            // The only copy, as most are, costs no list.
            _ if tally.open <= 1 && tally.heard.is_empty() && copy.to == *addressed => true,
            _ => what.is_an_end() && tally.is_news(Fact::Ended, &copy.to),
        };
        if counts {
            tally.open += what.change();
        }
    }
}

impl Tally {
    /// And so it is no longer.
    fn is_news(&mut self, fact: Fact, at: &Address) -> bool {
        let checksum = checksum(fact, at);
        let is_news = !self.heard.contains(&checksum);
        self.heard.extend(is_news.then_some(checksum));
        is_news
    }
}

#[derive(Clone, Copy)]
enum Fact {
    Copied,
    Ended,
}

/// A wide fanout's addresses would outweigh its message.
fn checksum(fact: Fact, at: &Address) -> u32 {
    crc32fast::hash(format!("{} {at}", fact as u8).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cause, Reason};

    /// After how many of these words, such as `2 fan`, `taken a` or `refill 0 far`, it has first ended.
    fn ends_after(news: &str) -> Option<usize> {
        let mut tallies = Tallies::default();
        tallies.add(Sending::ORIGINAL, 1);
        let address = |name: &str| format!("{name}@hq").parse::<Address>().unwrap();
        let position = news.split(", ").position(|word| {
            let repeat = word.starts_with("refill").then_some(Repeat::Refill);
            let (what, at) = word.trim_start_matches("refill ").split_once(' ').unwrap();
            let what = match what {
                "taken" => Milestone::Processed(at.parse().unwrap(), address("app")),
                "failed" => Milestone::Failed(Reason::new(Cause::Rejected, "no")),
                "redriven" => Milestone::Redriven,
                copies => Milestone::Copied(copies.parse().unwrap()),
            };
            let copy = CopyId { sending: Sending::ORIGINAL, to: address(at), repeat };
            tallies.hear(&what, &copy, &address("fan"));
            tallies.have_ended()
        });
        Some(position? + 1)
    }

    #[test]
    fn a_message_ends_with_its_last_copy_however_often_the_others_are_told_of() {
        for news in [
            "taken fan",
            "2 fan, taken a, taken a, failed a, taken b",
            "2 fan, failed a, redriven a, taken b, taken a",
            "2 fan, taken a, refill 2 fan, refill taken a, refill taken b",
            "2 fan, refill 2 fan, refill 0 far, taken far, refill taken a",
            "refill 2 fan, refill taken a, refill taken b",
            "3 fan, 0 far, taken a, taken far",
        ] {
            assert_eq!(ends_after(news), Some(news.split(", ").count()), "{news}");
        }
    }

    #[test]
    fn each_redelivery_ends_by_its_own_news_alone() {
        let mut tallies = Tallies::default();
        let begun = [5, 5, 3].map(|clock| tallies.begin_redelivery(Timestamp(clock)));
        let (to, taken) =
            ("news@hq".parse().unwrap(), Milestone::Published("news".parse().unwrap()));
        let elsewhere = Sending { redelivered: Some(Timestamp(99)) };
        for sending in [elsewhere, begun[0], begun[0], begun[2]] {
            let copy = CopyId { sending, to: Address::clone(&to), repeat: None };
            tallies.hear(&taken, &copy, &to);
        }
        assert_eq!(begun.map(|sending| tallies.has_ended(sending)), [true, false, true]);
    }
}
