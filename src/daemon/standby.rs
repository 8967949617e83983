//! A process of a node on PostgreSQL: it stands by, leads when it can, and stands by again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::{Method, StatusCode, header};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::active::ActiveNode;
use super::listeners::Listeners;
use super::routes::Audience;
use super::{Launch, Sources};
use crate::admin::{Clearance, Tokens};
use crate::envelope::fault::Problem;
use crate::ledger::Storage;
use crate::model::{NodeName, Refusal};
use crate::net::server::{Handler, Request, Response, Tasks, respond_as, respond_with};
use crate::net::{self, Socket};
use crate::platform::process::ReloadRequests;
use crate::service::{ActiveConfig, Audit};
use crate::soap::media::Media;
use crate::store::{self, Access, Candidate};

const POLL: Duration = Duration::from_millis(200);

struct Standby {
    me: NodeName,
    data: std::path::PathBuf,
    sources: Sources,
    tokens: Tokens,
    audit: Audit,
    config: watch::Sender<Arc<ActiveConfig>>,
    cause: watch::Sender<String>,
}

pub async fn take_turns(
    launch: &Launch,
    config: Arc<ActiveConfig>,
    listeners: &Listeners,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let standby = Arc::new(Standby {
        me: launch.node.clone(),
        data: launch.data.clone(),
        sources: launch.sources.clone(),
        tokens: Tokens::open(&launch.data)?,
        audit: Audit::new(&launch.data),
        config: watch::Sender::new(config),
        cause: watch::Sender::default(),
    });
    let mut ended = None::<ActiveNode>;
    loop {
        let tasks = Tasks { stopping: stop.child_token(), ..Tasks::default() };
        standby.cause.send_replace("it is connecting to its store".into());
        listeners.serve(|audience| Refuser { standby: standby.clone(), audience }, &tasks)?;
        let tolerance =
            if ended.is_some() { Tolerance::WithAnything } else { Tolerance::WithOutages };
        if let Some(active) = ended.take() {
            active.drain().await?;
        }
        let Some(store) = stop.run_until_cancelled(standby.wait(tolerance)).await.transpose()?
        else {
            return Ok(());
        };
        tasks.stopping.cancel();

        let mut active = ActiveNode::begin(launch, standby.config(), store, stop)?;
        match active.serve(launch, listeners).await {
            // The store failed before it could serve.
            Err(error) if error.is::<Refusal>() => tokio::time::sleep(5 * POLL).await,
            Err(error) => return active.drain().await.and(Err(error)),
            Ok(()) => {}
        }
        standby.config.send_replace(active.service.config());
        ended = Some(active);
    }
}

#[derive(PartialEq, Eq)]
enum Tolerance {
    /// At the start, when an operator is there to read why the server refuses.
    WithOutages,
    WithAnything,
}

impl Standby {
    fn config(&self) -> Arc<ActiveConfig> {
        self.config.borrow().clone()
    }

    fn candidate(&self, config: &ActiveConfig) -> anyhow::Result<Candidate> {
        Ok(Candidate::new(
            Access::of(&config.rights.topology, &self.me)?.context("the node has no `store`")?,
        )
        .remembering_in(&self.data))
    }

    async fn wait(&self, mut tolerance: Tolerance) -> anyhow::Result<Box<dyn Storage>> {
        let mut hangups = ReloadRequests::listen()?;
        let mut reloads = self.config.subscribe();
        let mut candidate = self.candidate(&self.config())?;
        loop {
            let me = self.me.clone();
            let attempt;
            (attempt, candidate) = tokio::task::spawn_blocking(move || {
                let claim = |store| store::claim(Box::new(store), &me);
                (candidate.try_to_lead().and_then(|store| store.map(claim).transpose()), candidate)
            })
            .await?;
            let cause = match attempt {
                Ok(Some(store)) => return Ok(store),
                Err(error) if tolerance == Tolerance::WithOutages && store::is_refusal(&error) => {
                    return Err(error);
                }
                Err(error) => format!("{error:#}"),
                Ok(None) => {
                    tolerance = Tolerance::WithAnything;
                    "another process is active".into()
                }
            };
            if self.cause.send_replace(cause.clone()) != cause {
                tracing::warn!(?cause, "standing by");
            }
            tokio::select! {
                () = tokio::time::sleep(POLL) => {}
                _ = hangups.recv() => drop(self.reload("SIGHUP")),
                _ = reloads.changed() => candidate = self.candidate(&self.config())?,
            }
        }
    }

    fn reload(&self, by: &str) -> Result<(), Refusal> {
        let config = self
            .sources
            .reread(&self.me, &self.config())
            .and_then(|config| self.candidate(&config).map(|_| config));
        let config = config.map_err(|error| format!("{error:#}"));
        self.audit.record_for_operator(
            "operator-change",
            by,
            config.as_ref().map_or_else(|cause| format!("refused: {cause}"), |_| "reloaded".into()),
        );
        let config = config
            .inspect_err(|cause| tracing::error!(?cause, "cannot reload; nothing has changed"))
            .map_err(Refusal::Conflict)?;
        self.config.send_replace(config.into());
        tracing::info!("reloaded the topology and keys");
        Ok(())
    }
}

struct Refuser {
    standby: Arc<Standby>,
    audience: Audience,
}

impl Handler for Refuser {
    async fn handle(&self, request: Request, _: &Socket) -> Response {
        let clearance = self
            .standby
            .tokens
            .check(request.headers())
            .ok()
            .filter(|_| self.audience == Audience::Operators);
        let refusal = match (clearance, request.method(), request.uri().path()) {
            (Some(Clearance::Operator), &Method::POST, "/api/reload") => {
                match self.standby.reload("the operator API") {
                    Ok(()) => return respond_as(StatusCode::OK, "application/json", "null"),
                    Err(refusal) => refusal,
                }
            }
            (Some(_), ..) => Refusal::Unavailable(format!(
                "this process stands by: {}",
                *self.standby.cause.borrow()
            )),
            (None, ..) => Refusal::Unavailable("this process stands by".into()),
        };
        let version =
            Media::parse(net::header(request.headers(), header::CONTENT_TYPE).as_deref()).version();
        let mut response = respond_with(
            StatusCode::SERVICE_UNAVAILABLE,
            Problem::from(&refusal).write(version, None),
        );
        net::add_header(response.headers_mut(), header::RETRY_AFTER, "1");
        response
    }

    fn acceptor(&self) -> Option<TlsAcceptor> {
        self.audience.acceptor(&self.standby.config())
    }
}
