//! The service behind the pushed queues.

use crate::engine::queue::{Judgement, Verdict};

#[derive(Clone, Copy)]
pub enum Service {
    Healthy,
    /// A firewall in front of it also bars one message in five.
    Unreliable,
}

impl Service {
    pub fn react(self, message: u64, rng: &mut fastrand::Rng) -> Judgement {
        let plain = |verdict| Judgement::new(verdict, "the service said so");
        // Some messages are its undoing, one way or another.
        let choices = if message % 5 == 1 { 1..8 } else { 0..20 };
        match (self, rng.u8(choices)) {
            (Self::Unreliable, _) if message.is_multiple_of(5) => plain(Verdict::Blocked),
            (Self::Healthy, _) | (_, 12..) => plain(Verdict::Taken),
            (_, 0) => plain(Verdict::Refused),
            (_, 1..=3) => plain(Verdict::Failed),
            (_, 4..=6) => plain(Verdict::Unknown),
            (_, 7) => plain(Verdict::Unclear),
            (_, 8..=9) => plain(Verdict::Blocked),
            (_, 10) => plain(Verdict::Away),
            (_, 11) => Judgement::unreachable("it is down"),
        }
    }
}
