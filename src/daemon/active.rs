//! The time for which a process has its node's store: on SQLite, all of its life.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Launch;
use super::listeners::Listeners;
use super::routes::Routes;
use super::workers::Workers;
use crate::admin::{Admin, Tokens};
use crate::edge::http::HttpEdge;
use crate::engine::overview::Live;
use crate::ledger::Storage;
use crate::net::server::Tasks;
use crate::node::{OperatorHandle, Writer};
use crate::peer::Peers;
use crate::platform::process::ReloadRequests;
use crate::service::push::open_notes;
use crate::service::{ActiveConfig, Service};
use crate::store::restored;

/// How long requests that are under way get to finish.
const DRAIN: Duration = Duration::from_secs(10);

pub struct ActiveNode {
    pub service: Arc<Service>,
    writer: Writer,
    hangups: ReloadRequests,
}

impl ActiveNode {
    pub fn begin(
        launch: &Launch,
        config: Arc<ActiveConfig>,
        store: Box<dyn Storage>,
        stop: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let hangups = ReloadRequests::listen()?;
        let tasks = Tasks { stopping: stop.child_token(), ..Tasks::default() };
        let live = Arc::new(Live {
            push_notes: open_notes(&launch.data).into(),
            was_restored: restored::is_marked(&launch.data).into(),
            ..Live::default()
        });
        let stopping = tasks.stopping.clone();
        let writer = Writer::start(
            launch.node.clone(),
            config.rights.clone(),
            live.clone(),
            store,
            stopping,
        )?;
        let service = Service::start(config, writer.node.clone(), live, &launch.data, tasks);

        Ok(Self { service, writer, hangups })
    }

    /// Serves until the node is stopped, or its writer ends.
    pub async fn serve(&mut self, launch: &Launch, listeners: &Listeners) -> anyhow::Result<()> {
        let service = self.service.clone();
        let node = self.writer.node.clone();
        if service.config().has_keys() {
            service
                .reconfigure(service.prepare(ActiveConfig::clone(&service.config())).await?)
                .await;
        }
        service.tasks.spawn_until_stop(warn_daily(service.clone()));
        let peers = Peers::load(service.clone(), node.clone()).await?;
        // The core has answered, so its first round is on disk.
        restored::unmark(&launch.data)?;
        let edge = Arc::new(HttpEdge::new(service.clone(), peers.clone(), launch.stand_in));
        let mut workers = Workers::start(service.clone(), peers.clone(), edge.clone())?;
        let describer = edge.clone();
        service.tasks.spawn_until_stop(peers.clone().answer_queries(move |queue| {
            let edge = describer.clone();
            async move { edge.describe(&queue).await }
        }));
        let (reloads, mut reload_requests) = mpsc::channel(1);
        let data = launch.data.clone();
        let tokens = Tokens::open(&data)?;
        let node = OperatorHandle::new(node);
        let admin =
            Arc::new(Admin { service: service.clone(), node, peers, edge, tokens, data, reloads });
        listeners.serve(|audience| Routes::new(admin.clone(), audience), &service.tasks)?;
        tracing::info!(listen = %service.config().settings.listen, data = %launch.data.display(), "serving");
        loop {
            tokio::select! {
                () = service.tasks.stopping.cancelled() => return Ok(()),
                Some(request) = reload_requests.recv() => drop(request.send(workers.reload(&launch.sources).await)),
                Some(()) = self.hangups.recv() => {
                    let reloaded = workers.reload(&launch.sources).await;
                    let outcome = reloaded.map_or_else(|error| format!("refused: {error:#}"), |()| "done".into());
                    service.audit.record_for_operator("operator-change", ReloadRequests::NAME, outcome);
                }
            }
        }
    }

    pub async fn drain(self) -> anyhow::Result<()> {
        let Self { service, writer, .. } = self;
        service.tasks.stopping.cancel();
        service.tasks.tracker.close();
        let requests = tokio::time::timeout(DRAIN, service.tasks.tracker.wait());
        let pushes = async {
            // With no writer, no answer could be stored.
            if !writer.has_ended() && !service.drain_pushes().await {
                tracing::warn!("some pushes did not finish; their messages are in doubt");
            }
        };
        if tokio::join!(requests, pushes).0.is_err() {
            tracing::warn!("some requests did not finish");
        }
        tokio::task::spawn_blocking(|| writer.stop()).await?
    }
}

async fn warn_daily(service: Arc<Service>) {
    loop {
        for warning in service.config().certificate_warnings() {
            tracing::warn!("{warning}");
        }
        tokio::time::sleep(Duration::from_hours(24)).await;
    }
}
