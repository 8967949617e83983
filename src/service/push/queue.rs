//! What the workers of one queue share: whom they act for, and when the next push may start.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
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
    pace: Mutex<Pace>,
    /// How many of its pushes in a row have met an outage.
    outages: Mutex<u32>,
}

struct Pace {
    /// The earliest start of the next push, by the rate limit and the service's own wish.
    not_before: Instant,
    hurry: watch::Receiver<()>,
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
        let pace = Pace { not_before: Instant::now(), hurry: service.hurry.subscribe() };
        Self { service, name, stopping, interval, pace: Mutex::new(pace), outages: Mutex::new(0) }
    }

    /// The session of the application that pushes are for, by the topology in force.
    pub fn session(&self) -> Session {
        let config = self.service.config();
        let queue = config.settings.queues.get(&self.name);
        let application = queue.and_then(|queue| queue.deliver_as.as_ref()).unwrap_or(&self.name);
        self.service.session_on_behalf_of(application)
    }

    /// How long its `hours` keep it shut, by the topology in force.
    pub fn shut_for(&self) -> Option<Duration> {
        let config = self.service.config();
        config.settings.queues.get(&self.name)?.opening(SystemTime::now().into()).closed_for()
    }

    pub async fn await_its_hours(&self) {
        while let Some(wait) = self.shut_for() {
            // The system's clock may be set meanwhile.
            tokio::time::sleep(wait.min(Duration::from_mins(1))).await;
        }
    }

    /// Takes in one more push, and gives how many in a row have now met an outage.
    pub fn count_outages(&self, is_outage: bool) -> u32 {
        let mut outages = self.outages.lock();
        *outages = if is_outage { outages.saturating_add(1) } else { 0 };
        *outages
    }

    pub fn hold_off(&self, wait: Duration) {
        let mut pace = self.pace();
        pace.not_before = pace.not_before.max(Instant::now() + wait.min(MAX_HOLD_OFF));
    }

    pub fn time_to_next_slot(&self) -> Duration {
        self.pace().not_before.saturating_duration_since(Instant::now())
    }

    /// Says whether to push. During a wait the queue may have been paused, or taken over by a standby.
    pub async fn wait_for_slot(&self, end_of_life: Instant) -> bool {
        let (slot, mut hurry) = {
            let mut pace = self.pace();
            let now = Instant::now();
            let slot = now.max(pace.not_before);
            pace.not_before = slot + self.interval;
            if slot == now {
                return true;
            }
            (slot, pace.hurry.clone())
        };
        let is_due = tokio::select! {
            () = tokio::time::sleep_until(slot.min(end_of_life)) => slot < end_of_life,
            _ = hurry.changed() => true,
            () = self.stopping.cancelled() => false,
        };
        is_due && matches!(self.session().is_paused(self.name.clone()).await, Ok(false))
    }

    /// An operator's word counts even if no worker was waiting just when it came.
    fn pace(&self) -> MutexGuard<'_, Pace> {
        let mut pace = self.pace.lock();
        if pace.hurry.has_changed().unwrap_or(false) {
            pace.hurry.mark_unchanged();
            pace.not_before = Instant::now();
        }
        pace
    }
}
