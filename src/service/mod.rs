//! What any application can do with a node, in no protocol. An edge turns credentials into a
//! [`Session`], and its protocol's requests into that session's methods. Messages go out through
//! [`push`]. It owns the configuration in force, the keys' use and the audit log, and sends
//! commands to the core. It touches no connection and no table.

mod audit;
mod authenticator;
mod bulletins;
mod config;
mod counters;
mod outcomes;
mod overlaps;
pub mod push;
mod session;
mod slowing;
mod subscriber;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};

use self::authenticator::PrivateChannel;
use self::overlaps::Overlaps;
use crate::engine::overview::Live;
use crate::envelope::fault::Problem;
use crate::model::{Address, NodeName, Refusal};
use crate::net::body::Budget;
use crate::net::server::Tasks;
use crate::node::Node;
use crate::topology::Topology;

pub use self::audit::Audit;
pub use self::authenticator::Origin;
pub use self::config::{ActiveConfig, Credentials};
pub use self::counters::{Counters, Labels};
pub use self::overlaps::Awaiting;
pub use self::session::{
    BindingProgress, CallEnd, Client, EmptyBody, GivenId, Inspected, Joinable, NewMessage,
    PAGE_BYTES, Reply, Rest, Session,
};
pub use self::subscriber::{Subscriber, Update};

const BUDGET_BYTES: u64 = 128 << 20;
/// How many messages that are too large to be held whole may be arriving at once.
const MAX_UPLOADS: usize = 16;

pub struct Service {
    pub me: NodeName,
    pub live: Arc<Live>,
    pub audit: Audit,
    pub counters: Counters,
    pub overlaps: Overlaps,
    pub tasks: Tasks,
    /// The push workers, which a stop waits for longer than for anything else.
    pushes: Tasks,
    node: Node,
    configs: watch::Sender<Arc<ActiveConfig>>,
    changing: tokio::sync::Mutex<()>,
    slowing: slowing::Slowing,
    /// Links have a budget of their own, so that a flood of senders cannot stop them.
    budget: Budget,
    uploads: Arc<Semaphore>,
    private_channel: PrivateChannel,
    horizons: session::Horizons,
    /// It changes when an operator has the pushes go on at once.
    hurry: watch::Sender<()>,
}

impl Service {
    pub fn start(
        config: Arc<ActiveConfig>,
        node: Node,
        live: Arc<Live>,
        data: &Path,
        tasks: Tasks,
    ) -> Arc<Self> {
        let (private_channel, challenges) = PrivateChannel::new();
        let service = Arc::new(Self {
            me: config.me.clone(),
            audit: Audit::new(data),
            counters: Counters::default(),
            overlaps: Overlaps::default(),
            configs: watch::Sender::new(config),
            budget: Budget::new(BUDGET_BYTES),
            uploads: Semaphore::new(MAX_UPLOADS).into(),
            live,
            pushes: Tasks::default(),
            tasks,
            node,
            private_channel,
            horizons: Default::default(),
            hurry: Default::default(),
            changing: Default::default(),
            slowing: Default::default(),
        });
        let tasks = &service.tasks;
        tasks.spawn_until_stop(PrivateChannel::serve(service.clone(), challenges));
        tasks.spawn_until_stop(audit::record_incidents(service.clone()));
        tasks.spawn_until_stop(outcomes::send_outcomes(service.clone()));
        tasks.spawn_until_stop(service.own_session().sign_proofs());
        tasks.spawn_until_stop(sweep_channels(service.live.clone()));
        service
    }

    pub fn config(&self) -> Arc<ActiveConfig> {
        self.configs.borrow().clone()
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.configs.borrow().rights.topology.clone()
    }

    /// Logs and counts a refusal, since some clients never show a fault.
    pub fn note_refusal(&self, path: &str, refusal: &Refusal) {
        self.counters.count_refusal(refusal.code());
        let cause = Problem::from(refusal).to_string();
        match refusal {
            // Many clients send their credentials only when challenged.
            Refusal::Anonymous => return,
            Refusal::Unauthenticated(_) | Refusal::Forbidden(_) => {
                self.audit.record("request-refused", path, &cause)
            }
            _ => {}
        }
        tracing::warn!(path = ?audit::shorten(path), code = refusal.code(), cause = ?audit::shorten(&cause), "refused");
    }

    /// What this node has kept of a far service's description.
    pub async fn description(&self, of: Address) -> Result<Option<Bytes>, Refusal> {
        self.node.run(move |core| core.queues().description(&of)).await
    }

    pub async fn keep_description(&self, of: Address, description: Bytes) -> Result<(), Refusal> {
        self.node.run(move |core| core.queues().keep_description(&of, description)).await
    }
}

async fn sweep_channels(live: Arc<Live>) {
    loop {
        live.channels.woken.notified().await;
        while live.channels.sweep(Instant::now()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
