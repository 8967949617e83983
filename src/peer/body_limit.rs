//! Fits a link's requests under a proxy's limit on bodies, which only its 413 reveals.

use std::time::{Duration, Instant};

/// After this long the link tries larger requests again, since the limit may have been raised.
const REMEMBERED_FOR: Duration = Duration::from_hours(1);
const LEAST_PIECE_BYTES: u64 = 2048;

#[derive(Clone, Copy)]
pub struct BodyLimit {
    /// The most bytes that the items of a batch may have together. The first item goes whatever its size.
    pub batch_bytes: u64,
    /// A longer request goes in pieces of this size.
    pub piece_bytes: u64,
    learnt: Instant,
}

impl BodyLimit {
    pub fn none() -> Self {
        Self { batch_bytes: u64::MAX, piece_bytes: u64::MAX, learnt: Instant::now() }
    }

    pub fn in_force(self) -> Self {
        if self.learnt.elapsed() < REMEMBERED_FOR { self } else { Self::none() }
    }

    /// Gives the limit to try after a request was refused, or `None` if no request can be made smaller.
    pub fn after_refusal(self, bytes: u64, items: usize) -> Option<Self> {
        let refused = bytes.min(self.piece_bytes);
        let half = refused / 2;
        let learnt = Instant::now();
        let batch_bytes = half.min(self.batch_bytes / 2).max(1);
        if items > 1 && bytes <= self.piece_bytes {
            return Some(Self { batch_bytes, learnt, ..self });
        }
        let piece_bytes = half.max(LEAST_PIECE_BYTES);
        (refused > LEAST_PIECE_BYTES).then_some(Self { batch_bytes, piece_bytes, learnt })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_piece_is_tried_whatever_the_size_of_the_item() {
        for bytes in [2049, 4095, 63_379, 1 << 20] {
            let refused = |limit: &BodyLimit| limit.after_refusal(bytes, 1);
            let last = std::iter::successors(Some(BodyLimit::none()), refused).last().unwrap();
            assert_eq!(last.piece_bytes, LEAST_PIECE_BYTES, "{bytes}");
        }
    }
}
