//! Everything between nodes: links over HTTP, bundles, and queries. The side that dials posts
//! `Forward` and long-polls `Collect`, so one direction of connecting carries both of traffic.
//!
//! It owns the connections and what it has learnt about them, and stores nothing itself. It may use
//! sockets and the clock, and reaches the engine only through the node's handles and a `Session`.

mod answer;
mod body_limit;
mod bundles;
mod dial;
mod fleet;
mod key_envelopes;
mod query;
mod seats;
mod sharing;
mod trial;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Notify, watch};
use tokio_util::sync::DropGuard;

use self::answer::Callers;
use self::fleet::Inquiries;
use self::key_envelopes::KeyEnvelopes;
use self::seats::Seats;
use self::waits::RecentWaits;
use crate::engine::forward::Turn;
use crate::envelope::hop::{Hop, Instance, Operation};
use crate::model::{
    Batch, Encoding, Lane, NodeName, Parts, Payload, Receipt, Refusal, Switch, Token,
};
use crate::net::body::Budget;
use crate::net::server::Tasks;
use crate::node::{LinkHandle, Node, OperatorHandle};
use crate::service::Service;
use crate::topology::{LinkSettings, Opening};

pub use self::answer::answer;
pub use self::bundles::{Imported, export, import};
pub use self::fleet::Inquiry;

const BUDGET_BYTES: u64 = 128 << 20;

pub use self::query::{QueryError, description_digest};

/// How the envelopes on a link are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Packaging {
    Standard(Encoding),
    /// The compact form, which also brings abridged key envelopes and heartbeats.
    Compact,
}

/// One lane of the link with a neighbour.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    neighbour: NodeName,
    lane: Lane,
}

impl Line {
    fn main(neighbour: &NodeName) -> Self {
        Self { neighbour: neighbour.clone(), lane: Lane::MAIN }
    }

    fn new_turn(&self) -> Turn {
        Turn::random(self.lane, &mut fastrand::Rng::new())
    }
}

pub struct Peers {
    service: Arc<Service>,
    links: LinkHandle,
    /// Reports and traces show other nodes what an operator sees here.
    operator: OperatorHandle,
    instance: Instance,
    callers: Callers,
    seats: Seats,
    paused_links: watch::Sender<BTreeSet<NodeName>>,
    /// Links that an operator has opened outside their hours, and until when.
    opened_links: watch::Sender<BTreeMap<NodeName, Instant>>,
    inquiries: Inquiries,
    recent_waits: RecentWaits,
    key_envelopes: KeyEnvelopes,
    budget: Budget,
    /// This is rung when an operator ends every back-off.
    retry: Notify,
}

impl Peers {
    pub async fn load(service: Arc<Service>, node: Node) -> Result<Arc<Self>, Refusal> {
        let links = LinkHandle::new(node.clone());
        Ok(Arc::new(Self {
            service,
            paused_links: watch::Sender::new(links.paused_links().await?),
            links,
            operator: OperatorHandle::new(node),
            instance: Instance::random(),
            callers: Callers::default(),
            seats: Seats::default(),
            opened_links: watch::Sender::default(),
            inquiries: Inquiries::default(),
            recent_waits: RecentWaits::default(),
            key_envelopes: KeyEnvelopes::default(),
            budget: Budget::new(BUDGET_BYTES),
            retry: Notify::new(),
        }))
    }

    /// Starts the links of the topology in force. They run until the result is dropped.
    pub fn start_links(self: &Arc<Self>) -> DropGuard {
        let Tasks { stopping, tracker } = &self.service.tasks;
        let tasks = Tasks { stopping: stopping.child_token(), tracker: tracker.clone() };
        for link in self.service.config().links.values().filter(|link| !link.offline) {
            match link.from == self.service.me {
                true => tasks.spawn_until_stop(dial::keep_dialling(self.clone(), link.clone())),
                false => {
                    tasks.spawn_until_stop(answer::watch_caller(self.clone(), link.from.clone()))
                }
            }
        }
        tasks.spawn_until_stop(self.clone().keep_reporting());
        tasks.stopping.drop_guard()
    }

    pub async fn switch_link(&self, neighbour: NodeName, switch: Switch) -> Result<(), Refusal> {
        let paused = self.links.switch_link(neighbour, switch).await?;
        self.paused_links.send_replace(paused);
        Ok(())
    }

    /// Opens a link whatever its hours say, until the time is over or this process ends.
    pub fn open_link(&self, neighbour: NodeName, time: Duration) -> Result<(), Refusal> {
        let me = &self.service.me;
        let config = self.service.config();
        let hindrance = match config.links.get(&neighbour) {
            None => return Err(Refusal::NotFound(format!("`{me}` has no link to `{neighbour}`"))),
            Some(link) if link.offline => "the link is offline, and goes by courier".into(),
            Some(link) if link.from != *me => {
                format!("`{neighbour}` dials this link, so open it there")
            }
            Some(_) if self.paused_links.borrow().contains(&neighbour) => {
                format!("the link is paused; run `waystation resume link {neighbour}` first")
            }
            Some(_) => {
                self.opened_links
                    .send_modify(|opened| opened.extend([(neighbour, Instant::now() + time)]));
                return Ok(());
            }
        };
        Err(Refusal::Conflict(hindrance))
    }

    fn opening(&self, link: &LinkSettings) -> Opening {
        let opened = self.opened_links.borrow().get(&link.to).map(|until| *until - Instant::now());
        match (link.opening(SystemTime::now().into()), opened) {
            (Opening::ClosedFor(_), Some(left)) if !left.is_zero() => Opening::OpenFor(left),
            (planned, _) => planned,
        }
    }

    /// Ends when a link that is shut opens, or when one that is open shuts.
    async fn opening_changes(&self, link: &LinkSettings, from: &Opening) {
        let mut opened = self.opened_links.subscribe();
        while let now = self.opening(link)
            && discriminant(&now) == discriminant(from)
        {
            let (Opening::OpenFor(wait) | Opening::ClosedFor(wait)) = now;
            // In steps, since the clock may be set meanwhile.
            let _ = tokio::time::timeout(wait.min(Duration::from_mins(1)), opened.changed()).await;
        }
    }

    pub fn retry_now(&self) {
        self.retry.notify_waiters();
    }

    /// Settles the last batch by its receipt, and waits for the next, or until `generation` has passed.
    async fn next_batch(
        &self,
        neighbour: &NodeName,
        turn: Turn,
        receipt: Option<Receipt>,
        wait: Duration,
        most_bytes: u64,
        generation: Option<Token>,
    ) -> Result<Batch<Parts>, Refusal> {
        let offer = self.links.next_batch(neighbour.clone(), turn, receipt, wait, most_bytes);
        let offered = tokio::select! {
            biased;
            offered = offer => offered?,
            () = self.generation_passes(generation) => None,
            () = self.seats.is_challenged(neighbour) => None,
            () = self.service.tasks.stopping.cancelled() => None,
        };
        let batch = match offered {
            Some(batch) => batch,
            None => self.links.offer_nothing(neighbour.clone(), turn).await?,
        };
        Ok(self.service.config().codec().encode(batch))
    }

    async fn take_batch(&self, line: &Line, batch: Batch<Parts>) -> Result<Receipt, Refusal> {
        self.links.receive(line.neighbour.clone(), self.decode(line, batch)?).await
    }

    /// Writes an operation for a neighbour. `confirmed` is the batch for which that last gave a receipt.
    fn write(
        &self,
        line: &Line,
        packaging: Packaging,
        operation: Operation,
        confirmed: Option<Token>,
    ) -> Payload {
        let mut hop = Hop {
            from: self.service.me.clone(),
            to: line.neighbour.clone(),
            instance: Some(self.instance),
            lane: line.lane,
            operation,
        };
        if let Packaging::Standard(encoding) = packaging {
            return hop.write(encoding);
        }
        if let Operation::Forward(batch) | Operation::CollectResponse(batch) = &mut hop.operation {
            self.key_envelopes.abridge(line, confirmed, batch);
        }
        hop.write_compact()
    }

    fn decode(&self, line: &Line, mut batch: Batch<Parts>) -> Result<Batch, Refusal> {
        self.key_envelopes.restore(line, &mut batch)?;
        let (batch, discarded) = self.service.config().codec().decode(batch);
        if let Some((origin, refusal)) = discarded {
            self.service.counters.count_refusal("transfer");
            self.service.audit.record(
                "transfer-discarded",
                format_args!("said to be from {origin}"),
                &refusal,
            );
            tracing::warn!(from = %origin, cause = ?refusal.to_string(), "discarded a transfer");
        }
        Ok(batch)
    }
}

/// Says why a neighbour of release 0.1 is refused.
fn too_old(neighbour: &NodeName) -> String {
    format!("`{neighbour}` runs release 0.1, which is too old for this link; upgrade {neighbour}")
}
