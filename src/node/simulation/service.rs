//! The service behind the pushed queues.

use crate::engine::queue::{Heard, Reaction, Verdict};
use crate::model::Extent;
use crate::soap::answer::Content;

#[derive(Clone, Copy)]
pub enum Service {
    Healthy,
    /// A firewall in front of it also bars one message in five.
    Unreliable,
}

impl Service {
    /// With what it means by that.
    pub fn react(self, message: u64, rng: &mut fastrand::Rng) -> (Reaction, Verdict) {
        let answer = |status, content, sent| {
            Reaction::Answer(Heard {
                status,
                content,
                sent,
                location: None,
                credentials: crate::engine::queue::Credentials::TheNodes,
            })
        };
        let whole = |status, content| answer(status, Ok(content), Extent::Whole);
        // Some messages are its undoing, one way or another.
        let choices = if message % 5 == 1 { 1..8 } else { 0..20 };
        match (self, rng.u8(choices)) {
            (Self::Unreliable, _) if message.is_multiple_of(5) => {
                (whole(403, Content::WebPage), Verdict::Blocked)
            }
            (Self::Healthy, _) | (_, 12..) => (whole(200, Content::Ordinary), Verdict::Taken),
            (_, 0) => (whole(400, Content::Ordinary), Verdict::Refused),
            (_, 1) => (whole(500, Content::Ordinary), Verdict::Failed),
            (_, 2) => (whole(200, Content::WebPage), Verdict::Failed),
            (_, 3) => (whole(200, Content::BrokenFault), Verdict::Failed),
            (_, 4) => (whole(504, Content::WebPage), Verdict::Unknown),
            (_, 5) => (answer(202, Ok(Content::Ordinary), Extent::Part), Verdict::Unknown),
            (_, 6) => (answer(200, Err(String::new()), Extent::Whole), Verdict::Unknown),
            (_, 7) => (Reaction::Silence(Extent::Whole, String::new()), Verdict::Unknown),
            (_, 8) => (Reaction::Silence(Extent::Part, String::new()), Verdict::Blocked),
            (_, 9) => (whole(502, Content::WebPage), Verdict::Blocked),
            (_, 10) => (whole(503, Content::WebPage), Verdict::Away),
            (_, 11) => (Reaction::Unreachable(String::new()), Verdict::Away),
        }
    }
}
