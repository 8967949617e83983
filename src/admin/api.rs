//! `/api`: the token, the audit log and the routes. A `GET` looks, and a `POST` changes.

pub mod archive;
mod repairs;

use std::sync::{Arc, LazyLock};

use axum::body::HttpBody;
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::{StreamExt, TryStreamExt};
use hyper::{HeaderMap, Method, StatusCode, Uri, header};
use serde::{Deserialize, Serialize};
use tower::ServiceExt;

use super::tokens::Clearance;
use super::{Admin, backup, fleet, journey, messages, record, status};
use crate::engine::queue::Selection;
use crate::model::{Cause, Invalid, Name, Refusal, Switch, Target, parse_duration};
use crate::net::body::Inbound;
use crate::net::server::{Request, Response, respond_as};
use crate::net::{self, Body, Socket};
use crate::peer;

/// The header that leaves out the dead letters from a given number on.
pub const BEFORE: &str = "waystation-before";

type Answer = Result<Response, Refusal>;

/// A mistyped filter must not pass for none, and so for everything.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    id: Option<String>,
    to: Option<Target>,
    cause: Option<Cause>,
    after: Option<u64>,
    max: Option<usize>,
    queue: Option<Name>,
    into: Option<Target>,
}

/// What the audit log is to say of a change, beyond that it was done.
#[derive(Clone)]
struct Audited(String);

/// A request whose token has been checked.
#[derive(Clone)]
struct Cleared<Q = Options> {
    admin: Arc<Admin>,
    clearance: Clearance,
    /// The request's query, either as `Options` or as the `Uri` that it came in.
    options: Q,
    before: Option<u64>,
    socket: Socket,
}

static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    Router::new()
        .route("/api/clearance", get(async |it: Cleared| json(it.clearance)))
        .route("/api/status", get(async |it: Cleared| json(status::stats(&it.admin).await?)))
        .route("/api/graph", get(async |it: Cleared| json(status::graph(&it.admin).await?)))
        .route("/api/network", get(async |it: Cleared| json(it.admin.node.network().await?)))
        .route("/api/fleet", get(async |it: Cleared| json(fleet::refreshed(&it.admin).await?)))
        .route("/api/fleet/stored", get(async |it: Cleared| json(fleet::stored(&it.admin).await?)))
        .route("/api/queues/{name}", get(peek))
        .route("/api/queues/{name}/{switch}", post(switch_queue))
        .route("/api/links/{neighbour}/{switch}", post(switch_link))
        .route("/api/links/{neighbour}/open/{time}", post(open_link))
        .route("/api/retry", post(retry))
        .route(
            "/api/acknowledge",
            post(async |it: Cleared| json(it.admin.node.acknowledge().await?)),
        )
        .route("/api/dead-letters", get(letters))
        .route("/api/dead-letters/counts", get(count_letters))
        .route("/api/dead-letters/{id}", get(letter))
        .route("/api/dead-letters/{id}/export/{number}", post(repairs::export))
        .route("/api/dead-letters/redrive", post(repairs::redrive))
        .route("/api/dead-letters/mend", post(repairs::mend))
        .route("/api/dead-letters/purge", post(repairs::purge))
        .route("/api/messages/all/move", post(repairs::move_queue))
        .route("/api/messages/{id}", get(repairs::whereabouts))
        .route("/api/messages/{id}/set-aside", post(repairs::set_aside))
        .route("/api/messages/{id}/move", post(repairs::move_into))
        .route("/api/messages/{id}/cancel", post(repairs::cancel))
        .route("/api/archive", get(archive::search))
        .route("/api/archive/redeliver", post(archive::redeliver))
        .route("/api/archive/{id}", get(archive::show))
        .route("/api/archive/{id}/body", post(archive::body))
        .route("/api/archive/{id}/step", post(archive::step))
        .route("/api/archive/{id}/erase", post(archive::erase))
        .route("/api/envelopes/{id}", get(envelopes))
        .route("/api/trace", get(trace))
        .route("/api/ping/{node}", get(ping))
        .route("/api/conditions", get(async |it: Cleared| json(it.admin.node.assessments().await?)))
        .route(
            "/api/reply-policies",
            get(async |it: Cleared| json(it.admin.node.open_calls().await?)),
        )
        .route(
            "/api/channels",
            get(async |it: Cleared| json(it.admin.service.live.channels.statuses())),
        )
        .route("/api/reload", post(async |it: Cleared| json(it.admin.reload().await?)))
        .route("/api/backup", post(async |it: Cleared| file(backup::backup(&it.admin).await?)))
        .route("/api/record/{node}/{name}", post(start_recording))
        .route("/api/bundles", post(import))
        .route("/api/bundles/{to}/{max_bytes}", post(export))
        .fallback(async || no_such_path())
        .method_not_allowed_fallback(async || no_such_path())
});

pub async fn answer(admin: &Arc<Admin>, request: Request, socket: &Socket) -> Response {
    let path = request.uri().path().to_owned();
    let served = serve(admin, request, socket).await;
    let mut response = served.unwrap_or_else(|refusal| admin.edge.refuse_plainly(&path, refusal));
    if response.headers_mut().remove(header::WWW_AUTHENTICATE).is_some() {
        net::add_header(response.headers_mut(), header::WWW_AUTHENTICATE, "Bearer");
    }
    response
}

async fn serve(admin: &Arc<Admin>, mut request: Request, socket: &Socket) -> Answer {
    let clearance = admin.service.slow_if_wrong(admin.tokens.check(request.headers())).await?;
    let uri = request.uri().clone();

    let before = net::header(request.headers(), BEFORE).map(|number| number.parse()).transpose();
    let before = before.map_err(|_| Invalid::new(format!("{BEFORE} is a dead letter's number")))?;
    request.extensions_mut().insert(Cleared {
        admin: admin.clone(),
        clearance,
        options: uri.clone(),
        before,
        socket: socket.clone(),
    });
    *request.uri_mut() = uri.path().trim_end_matches('/').parse().map_err(|_| no_such_path())?;
    if request.method() != Method::POST {
        return route(request).await;
    }
    let host = net::header(request.headers(), header::HOST);
    let is_foreign =
        |origin: String| origin.split_once("://").map(|(_, host)| host) != host.as_deref();
    if net::header(request.headers(), header::ORIGIN).is_some_and(is_foreign) {
        return Err(Refusal::Forbidden("the request comes from another site".into()));
    }
    if clearance != Clearance::Operator {
        return Err(Refusal::Forbidden("this token can only read".into()));
    }
    let done = route(request).await;
    let outcome = match done.as_ref().map(|response| response.extensions().get()) {
        Ok(Some(Audited(outcome))) => format!("done: {outcome}"),
        Ok(None) => "done".into(),
        Err(refusal) => format!("refused: {refusal}"),
    };
    let from = socket.peer().map(|address| format!(" from {address}")).unwrap_or_default();
    admin.service.audit.record_for_operator(
        "operator-change",
        format_args!("{uri}{from}"),
        outcome,
    );
    done
}

async fn route(request: Request) -> Answer {
    let Ok(mut response) = ROUTES.clone().oneshot(request).await;
    if let Some(refusal) = response.extensions_mut().remove() {
        return Err(refusal);
    }
    Ok(response.map(|body| {
        let length = body.size_hint().exact();
        Body::Streaming(body.into_data_stream().map_err(std::io::Error::other).boxed(), length)
    }))
}

/// A refusal travels as an extension of the response. `route` takes it out again, to be answered like any
/// other.
impl IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        Extension(self).into_response()
    }
}

impl FromRequestParts<()> for Cleared {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, (): &()) -> Result<Self, Refusal> {
        let Cleared { admin, clearance, options, before, socket } =
            Cleared::<Uri>::from_request_parts(head, &()).await?;
        let bad = |error: QueryRejection| Refusal::BadOption(Invalid::new(error.body_text()));
        Ok(Self {
            options: Query::try_from_uri(&options).map_err(bad)?.0,
            admin,
            clearance,
            before,
            socket,
        })
    }
}

impl FromRequestParts<()> for Cleared<Uri> {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, (): &()) -> Result<Self, Refusal> {
        head.extensions.remove().ok_or(Refusal::Anonymous)
    }
}

impl Cleared {
    fn selection(&self) -> Result<Selection, Refusal> {
        let Options { id, to, cause, .. } = &self.options;
        let id = id.as_deref().map(str::parse).transpose();
        Ok(Selection {
            id: id.map_err(|invalid: Invalid| Refusal::BadOption(invalid.within("id")))?,
            to: to.as_ref().map(|to| to.seen_from(&self.admin.service.me)),
            cause: *cause,
            before: self.before,
        })
    }
}

async fn peek(it: Cleared, Path(queue): Path<String>) -> Answer {
    json(messages::peek(&it.admin, queue.parse()?, it.options.max).await?)
}

async fn switch_queue(it: Cleared, Path((queue, switch)): Path<(String, String)>) -> Answer {
    let queue = queue.parse()?;
    let switch = read_switch(&switch)?;
    json(it.admin.node.switch_queue(queue, switch).await?)
}

async fn switch_link(it: Cleared, Path((neighbour, switch)): Path<(String, String)>) -> Answer {
    json(it.admin.peers.switch_link(neighbour.parse()?, read_switch(&switch)?).await?)
}

async fn open_link(it: Cleared, Path((neighbour, time)): Path<(String, String)>) -> Answer {
    let time = parse_duration(&time).map_err(Refusal::BadOption)?;
    json(it.admin.peers.open_link(neighbour.parse()?, time)?)
}

fn read_switch(word: &str) -> Result<Switch, Refusal> {
    match word {
        "pause" => Ok(Switch::Pause),
        "resume" => Ok(Switch::Resume),
        _ => Err(no_such_path()),
    }
}

async fn retry(Cleared { admin, .. }: Cleared) -> Answer {
    // The core is told first, so that whoever wakes finds the stuck messages back in their places.
    let told = admin.node.retry_now().await;
    admin.peers.retry_now();
    admin.service.hurry_pushes();
    json(told?)
}

async fn letters(it: Cleared) -> Answer {
    json(messages::letters(&it.admin, it.selection()?, it.options.after, it.options.max).await?)
}

async fn count_letters(it: Cleared) -> Answer {
    json(it.admin.service.operator_session().count_letters(it.selection()?).await?)
}

async fn letter(it: Cleared, Path(id): Path<String>) -> Answer {
    json(messages::letter(&it.admin, id.parse()?, it.options.after.unwrap_or(0)).await?)
}

async fn envelopes(it: Cleared, Path(id): Path<String>) -> Answer {
    json(messages::envelopes(&it.admin, id.parse()?).await?)
}

async fn trace(it: Cleared) -> Answer {
    json(journey::trace(&it.admin, it.options.id.unwrap_or_default()).await?)
}

async fn ping(it: Cleared, Path(node): Path<String>) -> Answer {
    json(journey::ping(&it.admin, node.parse()?).await?)
}

async fn start_recording(
    it: Cleared,
    Path((node, name)): Path<(String, String)>,
    headers: HeaderMap,
) -> Answer {
    record::start(&it.admin.service, format!("{name}@{node}").parse()?, &headers, &it.socket).await
}

async fn import(it: Cleared, headers: HeaderMap, body: axum::body::Body) -> Answer {
    json(peer::import(&it.admin.peers, Inbound::http(&headers, body), &it.admin.data).await?)
}

async fn export(it: Cleared, Path((to, max_bytes)): Path<(String, String)>) -> Answer {
    file(peer::export(&it.admin.peers, to.parse()?, max_bytes.parse().unwrap_or(u64::MAX)).await?)
}

fn no_such_path() -> Refusal {
    Refusal::NotFound("the operator API has no such path".into())
}

fn json(value: impl Serialize) -> Answer {
    let body =
        serde_json::to_vec(&value).map_err(|error| Refusal::Unavailable(error.to_string()))?;
    Ok(respond_as(StatusCode::OK, "application/json", body))
}

fn file(body: Body) -> Answer {
    Ok(respond_as(StatusCode::OK, "application/octet-stream", "").map(|_| body))
}

fn audited(outcome: String, value: impl Serialize) -> Answer {
    let mut response = json(value)?;
    response.extensions_mut().insert(Audited(outcome));
    Ok(response)
}
