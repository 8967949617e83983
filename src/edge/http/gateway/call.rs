//! Decides where a call's answer goes, and waits for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;

use super::{naming, stored};
use crate::edge::http::HttpEdge;
use crate::engine::call::{Callback, Destination, ReturnPath};
use crate::engine::callback_queue;
use crate::engine::intake::{Accepted, WaitingCaller};
use crate::envelope::fault::Problem;
use crate::model::{Address, Answer, MessageId, Refusal, ReplyKind, without_quotation};
use crate::net::server::{Response, respond_with};
use crate::net::{self, Socket};
use crate::service::{Awaiting, CallEnd, Reply, Session};
use crate::soap::addressing::{Endpoint, Return};
use crate::soap::dialect::Dialect;
use crate::soap::inspect::Summary;
use crate::topology::{HttpUrl, Rewrite};

/// Works out where a call's result and its fault go, unless nobody wants either.
pub async fn return_path(
    edge: &Arc<HttpEdge>,
    to: &Address,
    summary: &Summary,
) -> Result<Option<ReturnPath>, Refusal> {
    let addressing = &summary.addressing;
    let destination = |endpoint: &Endpoint| destination(edge, to, summary, endpoint);
    let mut result =
        addressing.reply_to.as_ref().map_or(Ok(Destination::Connection), destination)?;
    let mut fault = addressing.fault_to.as_ref().map_or_else(|| Ok(result.clone()), destination)?;
    if is_one_way(edge, to, summary).await? {
        result = Destination::Nowhere;
        if fault == Destination::Connection {
            fault = Destination::Nowhere;
        }
    }
    let is_wanted = result != Destination::Nowhere || fault != Destination::Nowhere;
    Ok(is_wanted.then(|| ReturnPath {
        result,
        fault,
        version: summary.version,
        relation: addressing.relation(),
    }))
}

async fn is_one_way(
    edge: &Arc<HttpEdge>,
    to: &Address,
    summary: &Summary,
) -> Result<bool, Refusal> {
    let topology = edge.service.topology();
    let listed = topology.queue(to).map_or(&[][..], |queue| &queue.one_way);
    if summary.action.as_ref().is_some_and(|action| listed.contains(action)) {
        return Ok(true);
    }
    let description = edge.descriptions.known(edge, to).await?;
    let is_one_way = description.is_some_and(|description| description.is_one_way(summary));
    if is_one_way {
        // Nothing else would tell of a release in which the operation has a reply.
        edge.descriptions.learn_in_background(edge, to);
    }
    Ok(is_one_way)
}

fn destination(
    edge: &HttpEdge,
    to: &Address,
    summary: &Summary,
    endpoint: &Endpoint,
) -> Result<Destination, Refusal> {
    let address = match endpoint.leads() {
        Return::SameConnection => return Ok(Destination::Connection),
        Return::Nowhere => return Ok(Destination::Nowhere),
        Return::Url(address) => address,
    };
    let refuse =
        |why: String| Refusal::Forbidden(format!("ReplyTo or FaultTo is {address:?}, {why}"));
    // A consumer that dequeues replies through its node, so only a push needs the header changed.
    if let Some(queue) = edge.service.topology().queue(to).filter(|queue| queue.deliver.is_some()) {
        let setting = format!("`rewrite = [\"reply-to\"]` on the queue {to}");
        if !queue.rewrite.contains(&Rewrite::ReplyTo) {
            return Err(refuse(format!(
                "which the far service would call itself; that needs {setting}"
            )));
        }
        if summary.signs(endpoint) {
            return Err(refuse(format!("and it is signed, so {setting} cannot change it")));
        }
    }
    let url = address.parse::<HttpUrl>().map_err(|invalid| refuse(invalid.to_string()))?;
    match edge.service.config().settings.reply_urls.iter().find(|prefix| prefix.covers(&url)) {
        Some(prefix) => Ok(Destination::Callback(Callback { queue: callback_queue(prefix), url })),
        None => Err(refuse(format!(
            "which is not among the `reply_urls` of node `{}`",
            edge.service.me
        ))),
    }
}

pub fn id_of(accepted: Accepted) -> Result<MessageId, Refusal> {
    let Accepted::Call(id) = accepted else {
        return Err(Refusal::Conflict(format!(
            "its id repeats that of the message {}, which was no call",
            accepted.id()
        )));
    };
    Ok(id)
}

/// A caller that waits for its reply on its connection.
pub struct Connected<'a> {
    pub session: &'a Session,
    pub socket: &'a Socket,
    pub wait: Duration,
    /// It is there if a retry may join the call once this caller has gone.
    pub waiting: Option<WaitingCaller>,
    pub awaiting: Option<Awaiting<'a>>,
    /// Gives the path from which this caller can fetch its reply later.
    pub late_reply_at: &'a (dyn Fn() -> String + Sync),
}

/// Does the work, and notes at once if the caller hangs up meanwhile. Its next call can follow within
/// a millisecond, and must not run beside this one.
pub async fn watching_the_caller<T>(
    socket: &Socket,
    awaiting: Option<&Awaiting<'_>>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    if let Some(awaiting) = awaiting {
        tokio::select! {
            biased;
            () = socket.stopped_sending() => awaiting.end_without_a_reply(),
            done = &mut work => return done,
        }
    }
    work.await
}

pub async fn answer(
    edge: &Arc<HttpEdge>,
    Connected { session, socket, wait, mut waiting, awaiting, late_reply_at }: Connected<'_>,
    id: MessageId,
    to: &Address,
    path: &ReturnPath,
    dialect: &Dialect,
) -> Result<Response, Refusal> {
    let is_heard = |kind| *path.destination(kind) == Destination::Connection;
    if !is_heard(ReplyKind::Result) && !is_heard(ReplyKind::Fault) {
        return Ok(stored(id));
    }
    let mut end =
        pin!(watching_the_caller(socket, awaiting.as_ref(), session.await_reply(id, wait)));
    let mut has_gone = false;
    let end = tokio::select! {
        biased;
        end = &mut end => end,
        // It may only have closed its sending half, so it still gets the reply.
        () = socket.hung_up() => {
            has_gone = true;
            if waiting.take().is_some() {
                tracing::info!(%id, "the caller has hung up, so its retry can join this call");
            }
            tokio::select! {
                biased;
                end = end => end,
                () = net::crowd::gone_for_good(socket) => Ok(CallEnd::NotYet),
            }
        }
    };
    let (problem, plain_status) = match end? {
        CallEnd::Replied(reply) => {
            if let Some(awaiting) = &awaiting {
                awaiting.end_with_a_reply();
            }
            // One that streams, or that a retry may be waiting for, cannot be let go of yet.
            let is_whole = reply.rest.is_none();
            if is_whole && !has_gone {
                session.release_reply(id);
            }
            if reply.answer.payload.body.is_empty() && *dialect != Dialect::Http {
                // The operation was one-way. With the WSDL, the next such call need not wait.
                edge.descriptions.learn_in_background(edge, to);
            }
            let goes_elsewhere = path.result != path.fault && !is_heard(reply.kind);
            return Ok(match goes_elsewhere {
                true => stored(id),
                false if is_whole || has_gone => naming(id, respond_as_service(session, *reply)),
                false => relay(session, id, *reply),
            });
        }
        CallEnd::DeadLettered { .. } if matches!(path.fault, Destination::Callback(_)) => {
            return Ok(stored(id));
        }
        CallEnd::DeadLettered { at, reason } => {
            (Problem::dead_lettered(id, &at, &reason), StatusCode::BAD_GATEWAY)
        }
        CallEnd::NotYet => (Problem::timed_out(id, &late_reply_at()), StatusCode::GATEWAY_TIMEOUT),
    };
    // The log must not have a ticket, with which its reader could fetch the reply.
    let cause = problem.to_string();
    let cause = without_quotation(&cause).split("?reply=").next();
    tracing::warn!(%id, %to, cause = ?cause.unwrap_or(""), "a call got no reply");
    let status =
        if *dialect == Dialect::Http { plain_status } else { StatusCode::INTERNAL_SERVER_ERROR };
    Ok(naming(id, respond_with(status, problem.write_in(dialect, status.as_u16()))))
}

/// Answers with a reply that stays in the store, as collected.
pub fn relay(session: &Session, id: MessageId, reply: Reply) -> Response {
    naming(id, respond_as_service(session, reply).map(|body| session.collect_with(id, body)))
}

pub fn respond_as_service(session: &Session, Reply { answer, rest, .. }: Reply) -> Response {
    let Answer { status, headers, payload } = answer;
    let body = session.body(payload.body.clone(), rest);
    let status = StatusCode::from_u16(status).ok().filter(|status| !status.is_informational());
    let mut response =
        respond_with(status.unwrap_or(StatusCode::BAD_GATEWAY), payload).map(|_| body);
    headers.iter().for_each(|(name, value)| net::add_header(response.headers_mut(), name, value));
    response
}
