//! Bounds the waits of one exchange.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::wire::RequestProgress;
use super::{Failure, Settings};
use crate::model::Extent;
use crate::net::Socket;

/// With a least rate, an exchange may take this many timeouts, beyond what its bytes earn it.
const TIMEOUTS_IN_ALL: u32 = 5;

#[derive(Clone)]
pub struct Watchdog {
    socket: Socket,
    progress: Arc<Mutex<RequestProgress>>,
    timeout: Duration,
    least_rate: Option<u64>,
    /// How long it has waited for the server. Time in which the answer is not read does not count.
    waited: Duration,
}

impl Watchdog {
    pub fn new(socket: Socket, progress: Arc<Mutex<RequestProgress>>, settings: &Settings) -> Self {
        let Settings { timeout, least_rate, .. } = *settings;
        Self { socket, progress, timeout, least_rate, waited: Duration::ZERO }
    }

    pub async fn watch<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Failure> {
        let began = Instant::now();
        let done = tokio::select! {
            biased;
            done = step => done,
            failure = self.overdue(began) => return Err(failure),
        };
        self.waited += began.elapsed();
        Ok(done)
    }

    async fn overdue(&self, began: Instant) -> Failure {
        loop {
            let (sent, moved, is_answered) = {
                let progress = self.progress.lock();
                (progress.sent(), progress.moved_bytes, progress.is_answered_early)
            };
            let until_stalled =
                self.timeout.saturating_sub(self.socket.idle_time().min(began.elapsed()));
            let allowed = |rate| TIMEOUTS_IN_ALL * self.timeout + Duration::from_secs(moved / rate);
            let allowed = self.least_rate.map_or(Duration::MAX, allowed);
            let until_late = allowed.saturating_sub(self.waited + began.elapsed());
            if until_stalled.is_zero() && is_answered && sent == Extent::Part {
                // Unlike one that is silent, it may have acted on what it has.
                return Failure::Unanswered(
                    Extent::Whole,
                    "it began one, but stopped reading the request".into(),
                );
            } else if until_stalled.is_zero() {
                return Failure::Stalled(sent, self.timeout);
            } else if until_late.is_zero() {
                return Failure::Unanswered(sent, format!("it only trickled for {allowed:?}"));
            }
            tokio::time::sleep(until_stalled.min(until_late)).await;
        }
    }
}
