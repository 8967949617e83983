//! Tests whether a server keeps its connections open, since some close them without saying so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::timeout;

use super::Connection;

/// A connection that is still open this long after an answer was meant to stay open.
const CLOSES_WITHIN: Duration = Duration::from_millis(100);

/// No connection is used twice until one has been seen to outlast its answer.
#[derive(Default)]
pub struct KeepAliveTrial {
    is_passed: AtomicBool,
    is_running: AtomicBool,
}

impl KeepAliveTrial {
    pub(super) fn begin_anew(&self) {
        self.is_passed.store(false, Ordering::Relaxed);
    }

    /// Until it has passed, it keeps one connection to watch, and clients connect again meanwhile.
    pub(super) fn admit(self: &Arc<Self>, mut connection: Connection) -> Option<Connection> {
        if self.is_passed.load(Ordering::Relaxed) {
            return Some(connection);
        }
        if !self.is_running.swap(true, Ordering::Relaxed) {
            let trial = self.clone();
            tokio::spawn(async move {
                let rest = CLOSES_WITHIN.saturating_sub(connection.socket.idle_time());
                let stays_open = timeout(rest, &mut connection.driver).await.is_err();
                trial.is_passed.store(stays_open, Ordering::Relaxed);
                trial.is_running.store(false, Ordering::Relaxed);
                drop(connection);
            });
        }
        None
    }
}
