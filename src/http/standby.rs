//! A process of a node on PostgreSQL: it stands by, leads when it can, and stands by again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::{Method, StatusCode, header};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Launch;
use super::guard::Guard;
use super::listeners::Listeners;
use super::routes::Audience;
use super::term::Term;
use crate::envelope::fault::Problem;
use crate::ledger::Storage;
use crate::model::Refusal;
use crate::net::server::{Handler, Request, Response, Tasks, respond_text, respond_with};
use crate::net::{self, Line};
use crate::soap::media::Media;
use crate::store::{self, Access, Candidate};

const POLL: Duration = Duration::from_millis(200);

struct Standing {
    guard: Arc<Guard>,
    cause: String,
}

pub async fn take_turns(
    launch: &Launch,
    guard: Arc<Guard>,
    listeners: &Listeners,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let (standing, mut ended) =
        (watch::Sender::new(Standing { guard, cause: String::new() }), None::<Term>);
    loop {
        let tasks = Tasks { stopping: stop.child_token(), ..Tasks::default() };
        standing.send_modify(|standing| standing.cause = "it is connecting to its store".into());
        listeners.serve(|audience| Refuser { standing: standing.subscribe(), audience }, &tasks)?;
        let patience = if ended.is_some() { Patience::WithAnything } else { Patience::WithOutages };
        if let Some(term) = ended.take() {
            term.drain().await?;
        }
        let Some(store) =
            stop.run_until_cancelled(stand_by(launch, &standing, patience)).await.transpose()?
        else {
            return Ok(());
        };
        tasks.stopping.cancel();

        let term = Term::begin(launch, standing.borrow().guard.clone(), store, stop)?;
        match term.serve(listeners).await {
            // The store failed before the term could begin.
            Err(error) if error.is::<Refusal>() => tokio::time::sleep(5 * POLL).await,
            Err(error) => return term.drain().await.and(Err(error)),
            Ok(()) => {}
        }
        standing.send_modify(|standing| standing.guard = term.station.guard());
        ended = Some(term);
    }
}

#[derive(PartialEq, Eq)]
enum Patience {
    /// At the start, when an operator is there to read why the server refuses.
    WithOutages,
    WithAnything,
}

async fn stand_by(
    launch: &Launch,
    standing: &watch::Sender<Standing>,
    mut patience: Patience,
) -> anyhow::Result<Box<dyn Storage>> {
    let candidate_of = |guard: &Guard| {
        anyhow::Ok(Candidate::new(
            Access::of(&guard.rights.topology, &launch.node)?.context("the node has no `store`")?,
        ))
    };
    let (mut hangups, mut candidate) =
        (signal(SignalKind::hangup())?, candidate_of(&standing.borrow().guard)?);
    loop {
        let attempt;
        (attempt, candidate) =
            tokio::task::spawn_blocking(|| (candidate.try_to_lead(), candidate)).await?;
        let cause = match attempt {
            Ok(Some(store)) => return Ok(Box::new(store)),
            Err(error) if patience == Patience::WithOutages && store::is_refusal(&error) => {
                return Err(error);
            }
            Err(error) => format!("{error:#}"),
            Ok(None) => {
                patience = Patience::WithAnything;
                "another process is active".into()
            }
        };
        if cause != standing.borrow().cause {
            tracing::warn!(?cause, "standing by");
            standing.send_modify(|standing| standing.cause = cause);
        }
        if tokio::time::timeout(POLL, hangups.recv()).await.is_ok() {
            let reread = launch.sources.reread(&launch.node, &standing.borrow().guard);
            match reread.and_then(|guard| Ok((candidate_of(&guard)?, guard))) {
                Ok((renewed, guard)) => {
                    candidate = renewed;
                    standing.send_modify(|standing| standing.guard = guard.into());
                    tracing::info!("reloaded the topology and keys");
                }
                Err(error) => {
                    tracing::error!(cause = ?format!("{error:#}"), "cannot reload; nothing has changed")
                }
            }
        }
    }
}

struct Refuser {
    standing: watch::Receiver<Standing>,
    audience: Audience,
}

impl Handler for Refuser {
    async fn handle(&self, request: Request, _: &Line) -> Response {
        // Only operators are told what PostgreSQL says.
        let cause = match self.audience {
            Audience::Operators => {
                format!("this process stands by: {}", self.standing.borrow().cause)
            }
            _ => "this process stands by".into(),
        };
        let version =
            Media::parse(net::header(request.headers(), header::CONTENT_TYPE).as_deref()).version();
        let mut response =
            match request.method() == Method::POST && self.audience != Audience::Operators {
                true => respond_with(
                    StatusCode::SERVICE_UNAVAILABLE,
                    Problem::from(&Refusal::Unavailable(cause)).write(version, None),
                ),
                false => respond_text(StatusCode::SERVICE_UNAVAILABLE, cause),
            };
        net::add_header(response.headers_mut(), header::RETRY_AFTER, "1");
        response
    }

    fn acceptor(&self) -> Option<TlsAcceptor> {
        self.audience.acceptor(&self.standing.borrow().guard)
    }
}
