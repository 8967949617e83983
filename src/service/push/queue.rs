//! What the workers of one queue share: whom they act for, and when the next push may start.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::model::Name;
use crate::service::{Service, Session};

/// The longest that a service can ask to be left alone.
const MAX_HOLD_OFF: Duration = Duration::from_hours(1);

pub struct PushedQueue {
    pub service: Arc<Service>,
    pub name: Name,
    /// It is cancelled at a stop, and at a reload.
    pub stopping: CancellationToken,
    /// The time between the starts of two pushes, by the rate limit.
    interval: Duration,
    /// The earliest start of the next push, by the rate limit and the service's own wish.
    not_before: Mutex<Instant>,
}

impl PushedQueue {
    pub fn new(
        service: Arc<Service>,
        name: Name,
        rate_limit: Option<f64>,
        stopping: CancellationToken,
    ) -> Self {
        let interval =
            rate_limit.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate));
        Self { service, name, stopping, interval, not_before: Mutex::new(Instant::now()) }
    }

    /// The session of the application that pushes are for, by the topology in force.
    pub fn session(&self) -> Session {
        let config = self.service.config();
        let queue = config.settings.queues.get(&self.name);
        let application = queue.and_then(|queue| queue.deliver_as.as_ref()).unwrap_or(&self.name);
        self.service.session_on_behalf_of(application)
    }

    pub fn hold_off(&self, wait: Duration) {
        let mut not_before = self.not_before.lock();
        *not_before = (*not_before).max(Instant::now() + wait.min(MAX_HOLD_OFF));
    }

    pub fn time_to_next_slot(&self) -> Duration {
        self.not_before.lock().saturating_duration_since(Instant::now())
    }

    pub async fn back_off(&self, over: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.service.hurry.notified() => *self.not_before.lock() = Instant::now(),
            () = self.stopping.cancelled() => {}
            () = over => {}
        }
    }

    /// Says whether to push. During a wait the queue may have been paused, or taken over by a standby.
    pub async fn wait_for_slot(&self, end_of_life: Instant) -> bool {
        let slot = self.next_slot();
        if slot <= Instant::now() {
            return true;
        }
        let is_due = tokio::select! {
            () = tokio::time::sleep_until(slot.min(end_of_life)) => slot < end_of_life,
            () = self.service.hurry.notified() => {
                *self.not_before.lock() = Instant::now();
                true
            }
            () = self.stopping.cancelled() => false,
        };
        is_due && matches!(self.session().is_paused(self.name.clone()).await, Ok(false))
    }

    fn next_slot(&self) -> Instant {
        let mut not_before = self.not_before.lock();
        let slot = Instant::now().max(*not_before);
        *not_before = slot + self.interval;
        slot
    }
}
