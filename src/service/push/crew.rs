//! A queue's workers and their targets. A node can have thousands of queues, so both are made only
//! when there is work for them.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::target::Target;

pub type MakeTarget = Box<dyn Fn() -> Box<dyn Target> + Send + Sync>;

pub struct Crew {
    make_target: MakeTarget,
    /// The one that was used last goes out first, so that messages in a row share a connection.
    unused: Mutex<Vec<Box<dyn Target>>>,
    /// How many workers have a run.
    busy: AtomicUsize,
    has_room: Notify,
}

impl Crew {
    pub fn new(make_target: MakeTarget) -> Self {
        Self { make_target, unused: Mutex::default(), busy: 0.into(), has_room: Notify::new() }
    }

    /// Runs up to `most` workers, until they have all ended.
    pub async fn run<Work: Future<Output = ()>>(&self, most: usize, work: impl Fn() -> Work) {
        let mut workers = FuturesUnordered::from_iter([work()]);
        loop {
            tokio::select! {
                biased;
                ended = workers.next() => {
                    if ended.is_none() {
                        return;
                    }
                }
                () = self.has_room.notified(), if workers.len() < most => {
                    // It doubles, since each new worker waits a round for its first run.
                    if self.busy.load(Ordering::Relaxed) >= workers.len() {
                        let more = workers.len().min(most - workers.len());
                        workers.extend((0..more).map(|_| work()));
                    }
                }
            }
        }
    }

    /// A worker has a run. If that `leaves_room`, another worker may be needed.
    pub fn begin_run(&self, leaves_room: bool) -> Box<dyn Target> {
        self.busy.fetch_add(1, Ordering::Relaxed);
        if leaves_room {
            self.has_room.notify_one();
        }
        let unused = self.unused.lock().pop();
        unused.unwrap_or_else(&self.make_target)
    }

    pub fn end_run(&self, target: Box<dyn Target>) {
        self.busy.fetch_sub(1, Ordering::Relaxed);
        self.unused.lock().push(target);
    }
}
