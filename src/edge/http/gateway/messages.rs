//! `/messages/{id}`: what became of a message, for its sender.

use hyper::{StatusCode, Uri};
use serde_json::{Value, json};
use url::Url;

use super::call;
use super::cookies::{self, CookieScope};
use super::options::parse_wait;
use crate::engine::overview::Fate;
use crate::engine::record::State;
use crate::envelope::outcome::Assessment;
use crate::model::{Blame, MessageId, Reason, Refusal};
use crate::net::server::{Response, respond_as};
use crate::peer::Peers;
use crate::service::{CallEnd, Service, Session};

pub async fn state(peers: &Peers, session: Session, id: &str) -> Response {
    let fetch = async {
        let id = parse_id(id)?;
        let (mut fate, assessment) = session.fate(id).await?;
        if let Some(node) = fate.ask.take()
            && let Some(leg) = peers.ask_why_it_waits(&node, id).await
        {
            if let Some(letter) = &leg.dead_letter
                && let Ok(cause) = letter.cause.parse()
            {
                fate.state =
                    State::DeadLettered { at: node, reason: Reason::new(cause, &letter.detail) };
                fate.waits = None;
            } else if !leg.waits.is_empty() {
                fate.waits = Some(format!("at {node}, {}", leg.waits.join(", and ")));
            }
        }
        Ok(show(StatusCode::OK, &describe(id, fate, assessment)))
    };
    fetch.await.unwrap_or_else(|refusal| show_refusal(&refusal))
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

fn parse_id(id: &str) -> Result<MessageId, Refusal> {
    id.parse().map_err(|invalid| Refusal::NotFound(format!("{invalid}")))
}

async fn look_up(session: &Session, id: &str) -> Result<(MessageId, Value), Refusal> {
    let id = parse_id(id)?;
    let (fate, assessment) = session.fate(id).await?;
    Ok((id, describe(id, fate, assessment)))
}

fn describe(id: MessageId, fate: Fate, assessment: Option<Assessment>) -> Value {
    let mut body = match fate.state {
        State::InTransit => json!({ "state": "in-transit" }),
        State::Queued(at) | State::Unknown(at) => json!({ "state": "delivered", "at": at }),
        State::Published | State::Forgotten => json!({ "state": "delivered" }),
        State::Processed(at) => {
            let at = at.unwrap_or_else(|| std::time::SystemTime::now().into());
            json!({ "state": "delivered", "processed": at.to_string() })
        }
        State::Replied(kind) => json!({ "state": "replied", "reply": kind }),
        State::DeadLettered { at, reason } => {
            json!({ "state": "dead-lettered", "at": at, "cause": reason.cause, "reason": reason.detail })
        }
    };
    body["id"] = id.to_string().into();
    if let Some(waits) = fate.waits {
        body["waits"] = waits.into();
    }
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
