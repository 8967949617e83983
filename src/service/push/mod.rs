//! Pushes queued messages to their services, in no protocol. The workers own the order, the pace,
//! the log and the settling. An edge gives each worker a [`Target`], which carries one message at a
//! time and says what came of it. What then becomes of the message is the engine's decision.

mod crew;
mod queue;
mod slate;
mod target;
mod word;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::crew::{Crew, MakeTarget};
use self::queue::PushedQueue;
use super::Service;
use crate::model::Name;
use crate::net::server::Tasks;
use crate::topology::QueueSettings;

pub use self::slate::open_notes;
pub use self::target::{Hindrance, Push, PushReport, PushResult, Target};

/// At a stop a push has this long beyond its `timeout`, for a probe and for storing its answer.
const DRAIN_MARGIN: Duration = Duration::from_secs(15);

/// The queues that a topology has pushed. Making it can fail, and carrying it out cannot.
#[derive(Default)]
pub struct PushPlan(BTreeMap<Name, PlannedQueue>);

struct PlannedQueue {
    rate_limit: Option<f64>,
    most_workers: usize,
    make_target: MakeTarget,
}

impl PushPlan {
    /// It calls `target` whenever more pushes are under way at once than ever before.
    pub fn add(
        &mut self,
        name: Name,
        queue: &QueueSettings,
        target: impl Fn() -> Box<dyn Target> + Send + Sync + 'static,
    ) {
        let planned = PlannedQueue {
            rate_limit: queue.rate_limit,
            most_workers: queue.workers().most(),
            make_target: Box::new(target),
        };
        self.0.insert(name, planned);
    }
}

/// The workers of each queue that is or was pushed.
#[derive(Default)]
pub struct Pushers(BTreeMap<Name, Tasks>);

impl Pushers {
    /// A queue's new workers wait until the old have finished their pushes, which keeps its order.
    pub fn replace(&mut self, service: &Arc<Service>, PushPlan(mut plan): PushPlan) {
        for name in BTreeSet::from_iter(self.0.keys().chain(plan.keys()).cloned()) {
            let tasks =
                Tasks { stopping: service.tasks.stopping.child_token(), ..Tasks::default() };
            let old = self.0.insert(name.clone(), tasks.clone()).unwrap_or_default();
            old.stopping.cancel();
            old.tracker.close();
            let planned = plan.remove(&name);
            let owned = service.clone();
            service.pushes.spawn(tasks.tracker.track_future(async move {
                old.tracker.wait().await;
                if let Some(PlannedQueue { rate_limit, most_workers, make_target }) = planned {
                    let queue = PushedQueue::new(owned, name, rate_limit, tasks.stopping);
                    let crew = Crew::new(make_target);
                    crew.run(most_workers, || worker::work(&queue, &crew)).await;
                    queue.session().end_pushes(queue.name.clone()).await;
                }
            }));
        }
    }
}

impl Service {
    /// Waits, after a stop, for the pushes that are under way. Says whether they have all ended.
    pub async fn drain_pushes(&self) -> bool {
        let config = self.config();
        let queues = config.settings.queues.values().filter(|queue| queue.deliver.is_some());
        let callbacks =
            config.settings.reply_urls.first().map(|_| QueueSettings::default().timeout);
        let longest = queues.map(|queue| queue.timeout).chain(callbacks).max().unwrap_or_default();
        self.pushes.tracker.close();
        tokio::time::timeout(longest + DRAIN_MARGIN, self.pushes.tracker.wait()).await.is_ok()
    }

    /// It changes whenever `hurry_pushes` is called.
    pub fn hurries(&self) -> tokio::sync::watch::Receiver<()> {
        self.hurry.subscribe()
    }

    /// Ends every wait for a slot, for an operator who knows that a service is back. It ends no
    /// back-off, since only the core can put a message back before its worker takes the next.
    pub fn hurry_pushes(&self) {
        self.hurry.send_replace(());
    }
}
