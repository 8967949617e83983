//! Holds back the answers to wrong credentials. Right ones never wait, so nobody can be locked out.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Service;
use crate::model::Refusal;
use crate::net::server::peer;

/// What each failure adds to its source's debt. Time pays it off.
const COST: Duration = Duration::from_millis(500);
/// This much delay is forgiven, which is enough for a few slips.
const FREE: Duration = Duration::from_secs(2);
const MAX_DELAY: Duration = Duration::from_secs(10);
const MAX_SOURCES: usize = 100_000;

/// When each source will be out of debt.
pub struct Slowing(Mutex<LruCache<Option<IpAddr>, Instant>>);

impl Default for Slowing {
    fn default() -> Self {
        Self(LruCache::new(MAX_SOURCES).into())
    }
}

impl Slowing {
    fn delay(&self, source: Option<IpAddr>, now: Instant) -> Duration {
        // One IPv6 host has a whole /64.
        let source = source.map(|address| match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            v4 => v4,
        });
        let mut debts = self.0.lock();
        let debt = debts.get(&source).map_or(Duration::ZERO, |clear| *clear - now);
        let debt = (debt + COST).min(FREE + MAX_DELAY);
        debts.insert(source, now + debt);
        debt.saturating_sub(FREE)
    }
}

impl Service {
    /// Passes on the outcome of checking a password or a token, but late if that was wrong.
    pub async fn slow_if_wrong<T>(&self, checked: Result<T, Refusal>) -> Result<T, Refusal> {
        if let Err(Refusal::Unauthenticated(_)) = checked {
            let delay = tokio::time::sleep(self.slowing.delay(peer(), Instant::now()));
            self.tasks.stopping.run_until_cancelled(delay).await;
        }
        checked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_slowed_by_its_own_failures_until_it_has_rested() {
        let slowing = Slowing::default();
        let now = Instant::now();
        let fail = |source: &str, at| slowing.delay(source.parse().ok(), at);
        let delays = Vec::from_iter((0..40).map(|host| fail(&format!("2001:db8::{host}"), now)));
        assert_eq!(delays[3..6], [Duration::ZERO, COST, 2 * COST]);
        assert_eq!(delays[39], MAX_DELAY);
        assert_eq!(fail("2001:db8:1::1", now), Duration::ZERO);
        assert_eq!(fail("2001:db8::1", now + FREE + MAX_DELAY), Duration::ZERO);
    }
}
