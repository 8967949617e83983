//! The tasks that follow from the topology in force, and the reload that replaces them.

use std::sync::Arc;

use tokio_util::sync::DropGuard;

use super::sources::Sources;
use crate::edge::http::HttpEdge;
use crate::peer::Peers;
use crate::service::push::{PushPlan, Pushers};
use crate::service::{ActiveConfig, Service};

pub struct Workers {
    service: Arc<Service>,
    peers: Arc<Peers>,
    edge: Arc<HttpEdge>,
    pushers: Pushers,
    links: Option<DropGuard>,
}

impl Workers {
    pub fn start(
        service: Arc<Service>,
        peers: Arc<Peers>,
        edge: Arc<HttpEdge>,
    ) -> anyhow::Result<Self> {
        let plan = plan_pushes(&edge, &service.config())?;
        let mut workers = Self { service, peers, edge, pushers: Pushers::default(), links: None };
        workers.replace(plan);
        Ok(workers)
    }

    /// If anything is wrong with the topology or the keys, nothing changes.
    pub async fn reload(&mut self, sources: &Sources) -> anyhow::Result<()> {
        let service = self.service.clone();
        let prepare = async {
            let prepared = service.prepare(sources.reread(&service.me, &service.config())?).await?;
            anyhow::Ok((plan_pushes(&self.edge, &prepared.config)?, prepared))
        };
        let (plan, config) = prepare.await
            .inspect_err(|error| tracing::error!(cause = ?format!("{error:#}"), "cannot reload; nothing has changed"))?;
        let reconfigured = self.service.reconfigure(config);
        self.replace(plan);
        reconfigured.await;
        tracing::info!("reloaded the topology and keys");
        Ok(())
    }

    fn replace(&mut self, plan: PushPlan) {
        self.pushers.replace(&self.service, plan);
        self.links.take();
        self.links = Some(self.peers.start_links());
    }
}

/// Asks each edge for the queues that it pushes.
fn plan_pushes(http: &Arc<HttpEdge>, config: &ActiveConfig) -> anyhow::Result<PushPlan> {
    let mut plan = PushPlan::default();
    http.plan_pushes(config, &mut plan)?;
    Ok(plan)
}
