//! `/messages/{id}`: what became of a message, for its sender.

use hyper::{StatusCode, Uri};
use serde_json::{Value, json};
use url::Url;

use super::call;
use super::cookies::{self, CookieScope};
use super::options::parse_wait;
use crate::engine::call::State;
use crate::envelope::outcome::Assessment;
use crate::model::{Blame, MessageId, Refusal};
use crate::net::server::{Response, respond_as};
use crate::service::{CallEnd, Service, Session};

pub async fn state(session: Session, id: &str) -> Response {
    match look_up(&session, id).await {
        Ok((_, body)) => show(StatusCode::OK, &body),
        Err(refusal) => show_refusal(&refusal),
    }
}

/// The signed document, or 404 with the message's state.
pub async fn proof(session: Session, uri: &Uri, id: &str) -> Response {
    let fetch = async {
        let mut query = url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes());
        let queue = query
            .find(|(name, _)| name == "queue")
            .map(|(_, queue)| queue.parse())
            .transpose()
            .map_err(Refusal::BadOption)?;
        let (id, mut state) = look_up(&session, id).await?;
        state["proof"] = "none has come; a message that was sent with `proof` gets one when it ends at its destination".into();
        Ok(session.proof(id, queue).await?.map_or_else(
            || show(StatusCode::NOT_FOUND, &state),
            |proof| respond_as(StatusCode::OK, "application/xml; charset=utf-8", proof),
        ))
    };
    fetch.await.unwrap_or_else(|refusal| show_refusal(&refusal))
}

/// The reply as the service gave it, or 404 with the message's state.
/// `url` is that of this request, as its client knows it.
pub async fn late_reply(
    service: &Service,
    session: Session,
    uri: &Uri,
    url: Url,
    id: &str,
) -> Response {
    let fetched = fetch(service, &session, uri, id).await;
    let mut response = fetched.unwrap_or_else(|refusal| show_refusal(&refusal));
    cookies::fit(response.headers_mut(), || CookieScope::of_one_path(url));
    response
}

async fn fetch(
    service: &Service,
    session: &Session,
    uri: &Uri,
    text: &str,
) -> Result<Response, Refusal> {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes());
    let wait = query.find(|(name, _)| name == "wait").map(|(_, wait)| parse_wait(&wait));
    let wait = wait.transpose().map_err(Refusal::BadOption)?.unwrap_or_default();
    let (id, _) = look_up(session, text).await?;
    let end = session.await_reply(id, wait).await;
    Ok(match end.inspect_err(|refusal| service.note_refusal(uri.path(), refusal))? {
        CallEnd::Replied(reply) => call::relay(session, id, *reply),
        _ => show(StatusCode::NOT_FOUND, &look_up(session, text).await?.1),
    })
}

async fn look_up(session: &Session, id: &str) -> Result<(MessageId, Value), Refusal> {
    let id = id.parse().map_err(|invalid| Refusal::NotFound(format!("{invalid}")))?;
    let (state, processed, assessment) = session.state(id).await?;
    let mut body = describe(id, &state, assessment);
    if let Some(at) = processed {
        body["processed"] = at.to_string().into();
    }
    Ok((id, body))
}

fn describe(id: MessageId, state: &State, assessment: Option<Assessment>) -> Value {
    let id = id.to_string();
    let mut body = match state {
        State::InTransit => json!({ "id": id, "state": "in-transit" }),
        State::Delivered => json!({ "id": id, "state": "delivered" }),
        State::Replied => json!({ "id": id, "state": "replied" }),
        State::DeadLettered { at, reason } => {
            json!({ "id": id, "state": "dead-lettered", "at": at, "cause": reason.cause, "reason": reason.detail })
        }
    };
    if let Some(assessment) = assessment {
        body["outcome"] = json!(assessment.outcome);
        body["condition"] = json!(assessment);
    }
    body
}

fn show(status: StatusCode, body: &Value) -> Response {
    respond_as(status, "application/json", format!("{body}\n"))
}

fn show_refusal(refusal: &Refusal) -> Response {
    let status = match (refusal, refusal.blame()) {
        (Refusal::NotFound(_), _) => StatusCode::NOT_FOUND,
        (Refusal::Conflict(_), _) => StatusCode::CONFLICT,
        (_, Blame::Sender) => StatusCode::BAD_REQUEST,
        (_, Blame::Node) => StatusCode::SERVICE_UNAVAILABLE,
    };
    show(status, &json!({ "error": refusal.code(), "reason": refusal.to_string() }))
}
