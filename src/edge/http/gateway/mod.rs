//! `/send` and `/call`: the way in for applications that know nothing of Waystation. It turns a
//! plain request into a message and a reply into a plain response, through the caller's session.

mod call;
mod cookie_owners;
mod cookies;
mod messages;
mod options;
mod tickets;
mod wsdl;

use std::pin::pin;
use std::sync::Arc;

use hyper::header::{self, ACCEPT, CONTENT_TYPE, COOKIE, FORWARDED, HeaderName};
use hyper::http::request::Parts;
use hyper::{HeaderMap, StatusCode};

use self::cookies::CookieScope;
use super::site::{Door, under};
use super::{HttpEdge, passing};
use crate::edge::wsrm;
use crate::engine::Admission;
use crate::engine::call::ReturnPath;
use crate::engine::intake::{Expecting, WaitingCaller};
use crate::model::{AUTHORIZATION, Invalid, MessageId, Refusal};
use crate::net::body::Inbound;
use crate::net::server::{Request, Response, respond, respond_with};
use crate::net::{self, DUPLICATE, MESSAGE_ID, SOAP_ACTION, TRACE_HEADERS};
use crate::service::{Client, EmptyBody, Joinable, NewMessage, Session};
use crate::soap::Version;
use crate::soap::dialect::{Dialect, Refused};
use crate::soap::inspect::Summary;
use crate::topology::{EndpointMode, PassedHeaders};

pub use self::cookie_owners::CookieOwners;
pub use self::messages::{late_reply, proof, state};
pub use self::options::{Entrance, accept_in};
pub use self::tickets::ticket_in;
pub use self::wsdl::{respond_wsdl, wsdl};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A wrong address is refused only after the envelope is read, to answer in its SOAP version.
pub async fn post(
    edge: &Arc<HttpEdge>,
    session: &Session,
    request: Request,
    entrance: Result<Entrance, Refusal>,
    door: Door<'_>,
    dialect: Dialect,
) -> Result<Response, Refused> {
    let (head, body) = request.into_parts();
    let labels = net::payload(&head.headers, ());
    let body = Inbound::http(&head.headers, body);
    let topology = &door.config.rights.topology;
    let passes_logins = |it: &Entrance| {
        it.mode == EndpointMode::Call && topology.passed_headers(&it.to).passes(AUTHORIZATION)
    };
    let empty = match entrance.as_ref().is_ok_and(passes_logins) {
        true => EmptyBody::OpensALogin,
        false => EmptyBody::Mistake,
    };
    let mut envelope = match (session.read(labels, body, &dialect, empty).await, &entrance) {
        // The body may be just what the path that was meant would take.
        (Err(Refused { refusal: Refusal::Malformed(_), .. }), Err(unknown)) => {
            return Err(dialect.refuse(unknown.clone()));
        }
        (read, _) => read?,
    };
    let dialect = envelope.summary.as_deref().map_or(dialect, Summary::dialect);
    let accept = async {
        check_single(&head.headers)?;
        let Entrance {
            mode,
            to,
            options,
            wait,
            has_own_wait,
            reliable,
            endpoint,
            lends_an_identity,
            ..
        } = entrance?
            .with_message(&envelope.payload, envelope.summary.as_deref())
            .with_query(head.uri.query(), topology)?;
        let sequenced =
            reliable.as_ref().map(|_| wsrm::Request::take(&mut envelope)).transpose()?;
        if mode == EndpointMode::Call
            && sequenced.as_ref().is_some_and(wsrm::Request::opens_a_sequence)
        {
            // So that its one-way operations need not wait for the far service.
            edge.descriptions.learn_in_background(edge, &to);
        }
        let path = match (mode, &envelope.summary) {
            (EndpointMode::Send, _) => None,
            (EndpointMode::Call, Some(summary)) => {
                Box::pin(call::return_path(edge, &to, summary)).await?
            }
            (EndpointMode::Call, None) => Some(ReturnPath::connection(Version::V12)),
        };
        let mut http_headers =
            passed_headers(topology.passed_headers(&to), session, &head.headers, &dialect);
        edge.cookie_owners.withhold(topology, &to, &mut http_headers);
        let mut message = NewMessage {
            idempotency_key: net::header(&head.headers, IDEMPOTENCY_KEY),
            http_headers,
            foreign_login: net::header(&head.headers, AUTHORIZATION)
                .filter(|_| !session.is_by_login()),
            expecting: path.clone().map(|path| Expecting::Call(path.into())),
            ..NewMessage::new(to.clone(), envelope, options)
        };
        let (mut response, is_duplicate) = match reliable.zip(sequenced) {
            Some((endpoint, request)) => {
                let url = under(&door.root(&head), head.uri.path());
                let url = url.as_str();
                let limits = &topology.limits;
                let message = request.carries_a_message().then_some(message);
                let destination =
                    wsrm::Destination { session, endpoint: &endpoint, url, limits, wait };
                let description = Box::pin(edge.descriptions.learnt(edge, &to));
                let outcome = Box::pin(destination.answer(&request, message, description)).await?;
                let response = match outcome.id {
                    Some(id) if outcome.has_a_reply => call::relay(session, id, outcome.reply),
                    Some(id) => naming(id, call::respond_as_service(session, outcome.reply)),
                    None => call::respond_as_service(session, outcome.reply),
                };
                (response, outcome.is_duplicate)
            }
            None => {
                let waiting = (message.awaits_a_reply() && !has_own_wait)
                    .then(|| edge.service.live.callers.enter());
                message.client = Some(client_of(&head, waiting.as_ref()));
                let awaiting = message.awaits_a_reply().then(|| edge.service.overlaps.begin(&to));
                message.overlap = awaiting.as_ref().map(|it| it.overlap);
                let submitting = pin!(session.submit(message));
                let Admission { accepted, is_duplicate } =
                    call::watching_the_caller(door.socket, awaiting.as_ref(), submitting).await?;
                let response = match path {
                    None => match endpoint.and_then(|it| door.config.acknowledgements.get(&it)) {
                        Some(answer) => {
                            naming(accepted.id(), respond_with(StatusCode::OK, answer.clone()))
                        }
                        None => stored(accepted.id()),
                    },
                    Some(path) => {
                        let id = call::id_of(accepted)?;
                        let late_reply_at = || match endpoint.as_ref().filter(|_| lends_an_identity)
                        {
                            Some(endpoint) => {
                                let url = under(&door.root(&head), head.uri.path());
                                format!(
                                    "{}?reply={}",
                                    url.path(),
                                    tickets::issue(door.config, endpoint, id)
                                )
                            }
                            None => format!("/messages/{id}/reply"),
                        };
                        let caller = call::Connected {
                            session,
                            socket: door.socket,
                            wait,
                            waiting,
                            awaiting,
                            late_reply_at: &late_reply_at,
                        };
                        let answer =
                            Box::pin(call::answer(edge, caller, id, &to, &path, &dialect)).await;
                        answer.unwrap_or_else(|refusal| {
                            let refusal = refusal.within(format_args!(
                                "the call was accepted, but the reply to {id} is withheld"
                            ));
                            naming(id, edge.refuse(head.uri.path(), dialect.refuse(refusal)))
                        })
                    }
                };
                (response, is_duplicate)
            }
        };
        edge.cookie_owners.note(topology, &to, response.headers());
        cookies::fit(response.headers_mut(), || CookieScope::of_service(&to, &door, &head));
        if is_duplicate {
            net::add_header(response.headers_mut(), DUPLICATE, "true");
        }
        Ok(response)
    };
    accept.await.map_err(|refusal| dialect.refuse(refusal))
}

fn client_of(head: &Parts, waiting: Option<&WaitingCaller>) -> Client {
    let with_headers = |mut text: String, names: [HeaderName; 2]| {
        for value in names.iter().flat_map(|name| head.headers.get_all(name)) {
            text.extend(["\n", &String::from_utf8_lossy(value.as_bytes())]);
        }
        text
    };
    let peer = net::server::peer().map(|address| address.to_string()).unwrap_or_default();
    Client {
        machine: with_headers(peer, [FORWARDED, FORWARDED_FOR]),
        call: waiting.map(|waiting| Joinable {
            terms: with_headers(head.uri.to_string(), [header::AUTHORIZATION, COOKIE]),
            caller: waiting.number,
        }),
    }
}

/// Only one of each can be carried, and the node must not choose.
fn check_single(headers: &HeaderMap) -> Result<(), Invalid> {
    let differs = |name: &HeaderName| {
        headers.get_all(name).iter().skip(1).any(|value| Some(value) != headers.get(name))
    };
    match [CONTENT_TYPE, SOAP_ACTION, IDEMPOTENCY_KEY].into_iter().find(differs) {
        Some(name) => Err(Invalid::new(format!("the request has {name} headers that differ"))),
        None => Ok(()),
    }
}

fn passed_headers(
    rule: &PassedHeaders,
    session: &Session,
    headers: &HeaderMap,
    dialect: &Dialect,
) -> Vec<(String, String)> {
    let mut passed = passing::pick(rule, headers);
    // A SOAP service has one form of answer. Any other may have several, and `Accept` picks one.
    if *dialect == Dialect::Http && rule.has_usual() && !rule.passes(ACCEPT.as_str()) {
        let accepted = net::select_headers(headers, &[ACCEPT.to_string()]);
        passed.extend(accepted.into_iter().filter(|(_, media)| media != "*/*"));
    }
    passed.retain(|(name, _)| !TRACE_HEADERS.iter().any(|trace| trace.eq_ignore_ascii_case(name)));
    passed.retain(|(name, _)| !(name.eq_ignore_ascii_case(AUTHORIZATION) && session.is_by_login()));
    passed.extend(
        TRACE_HEADERS
            .into_iter()
            .filter_map(|name| Some((name.into(), net::header(headers, name)?))),
    );
    passed
}

fn stored(id: MessageId) -> Response {
    naming(id, respond(StatusCode::ACCEPTED, HeaderMap::new(), ""))
}

fn naming(id: MessageId, mut response: Response) -> Response {
    net::add_header(response.headers_mut(), MESSAGE_ID, &id.to_string());
    response
}
