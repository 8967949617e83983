//! What a dialler has learnt about the proxies on its link: whether they pass compact packages, and
//! answers that come a heartbeat at a time.

use std::time::{Duration, Instant};

/// What has failed is tried again after this long, since the proxy may have changed, or the failure have had
/// another cause.
const AVOIDED_FOR: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Default)]
pub enum Trial {
    #[default]
    Untried,
    /// It has worked once, so from now on a failure is taken for an outage.
    Passed,
    Failed(Instant),
}

impl Trial {
    pub fn allows(self) -> bool {
        !matches!(self, Self::Failed(at) if at.elapsed() < AVOIDED_FOR)
    }

    /// Forgets a success, because another proxy may be on the way now.
    pub fn repeat(&mut self) {
        if matches!(self, Self::Passed) {
            *self = Self::Untried;
        }
    }

    pub fn fail(&mut self) {
        if !matches!(self, Self::Passed) {
            *self = Self::Failed(Instant::now());
        }
    }
}
