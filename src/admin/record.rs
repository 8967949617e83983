//! Streams an address's traffic to a recorder, one JSON value on each line.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::edge::http::login;
use crate::engine::exchange::Survey;
use crate::engine::overview::Capture;
use crate::model::{AUTHORIZATION, Address, Message, MessageId, Priority, Refusal, Role};
use crate::net::server::{Response, respond_streaming};
use crate::net::{self, Socket};
use crate::recording::{self, Expect, StepKeys};
use crate::service::{ActiveConfig, Credentials, Service, Session};
use crate::topology::{Accept, EndpointMode};

/// The requests whose answers a recording still waits for.
const MAX_REMEMBERED: usize = 100_000;
const HEARTBEAT: Duration = Duration::from_secs(10);

/// A request with this header gets the values of HTTP headers, which are otherwise hidden.
pub const HEADER_VALUES: &str = "waystation-header-values";

/// What a recording shows of the HTTP headers that a queue passes on.
#[derive(Clone, Copy)]
pub(super) enum HeaderValues {
    Hidden,
    Shown,
}

impl HeaderValues {
    pub(super) fn asked_in(request: &HeaderMap) -> Self {
        match net::header(request, HEADER_VALUES).as_deref() {
            Some("show") => Self::Shown,
            _ => Self::Hidden,
        }
    }

    fn encode(self, mut capture: recording::Capture) -> String {
        capture.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(AUTHORIZATION));
        if let Self::Hidden = self {
            recording::hide_headers(&mut capture.headers);
        }
        STANDARD.encode(capture.to_bytes())
    }
}

/// `http` is a capture in base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recorded {
    Request { id: String, mode: EndpointMode, keys: Box<StepKeys>, http: String },
    Answer { id: String, http: String },
    Ended(String),
    Idle,
}

struct Recording {
    service: Arc<Service>,
    /// The application that may read the address, if that is protected.
    reader: Option<Session>,
    header_values: HeaderValues,
    seen: BTreeSet<MessageId>,
    first: Option<Instant>,
}

pub async fn start(
    service: &Arc<Service>,
    address: Address,
    headers: &HeaderMap,
    socket: &Socket,
) -> Result<Response, Refusal> {
    let config = service.config();
    config.rights.topology.node(&address.node)?;
    let reader = match config.rights.policy(&address) {
        Some(_) => Some(identify_reader(service, &address, headers, socket).await?),
        None => None,
    };
    service.audit.record_for_operator(
        "recording-started",
        &address,
        reader
            .as_ref()
            .map_or("by the operator".into(), |reader| format!("as {}", reader.address())),
    );
    let captures = service.live.recorders.open(address.clone());
    let recording = Recording {
        service: service.clone(),
        reader,
        header_values: HeaderValues::asked_in(headers),
        seen: BTreeSet::new(),
        first: None,
    };
    let lines = futures_util::stream::unfold(
        Some((recording, captures, socket.clone())),
        |state| async move {
            let (mut recording, mut captures, socket) = state?;
            let stopping = recording.service.tasks.stopping.clone();
            let recorded = tokio::select! {
                capture = captures.recv() => match capture {
                    Some((capture, _share)) => recording.note(capture).unwrap_or_else(|refusal| Recorded::Ended(refusal.to_string())),
                    None => Recorded::Ended("the recorder fell too far behind the traffic".into()),
                },
                () = tokio::time::sleep(HEARTBEAT) => Recorded::Idle,
                () = socket.hung_up() => return None,
                () = stopping.cancelled() => Recorded::Ended("the node is stopping".into()),
            };
            let text = Bytes::from(serde_json::to_string(&recorded).ok()? + "\n");
            Some((
                text,
                (!matches!(recorded, Recorded::Ended(_))).then_some((recording, captures, socket)),
            ))
        },
    );
    Ok(respond_streaming(HeaderMap::new(), lines))
}

/// The token makes an operator. Only a receiver's own credentials open a protected queue.
async fn identify_reader(
    service: &Arc<Service>,
    address: &Address,
    headers: &HeaderMap,
    socket: &Socket,
) -> Result<Session, Refusal> {
    let forbidden = |how: &str| {
        Refusal::Forbidden(format!(
            "{address} has a policy, so recording it needs the right to receive from it; {how}"
        ))
    };
    if address.node != service.me {
        return Err(forbidden("record on its own node"));
    }

    let given = net::header(headers, "waystation-receiver")
        .ok_or_else(|| forbidden("give a receiver's --user and --password-file"))?;
    let certificate = socket.peer_certificate.get().cloned();
    let reader = service.authenticate(Credentials { login: login(&given), certificate }).await?;
    reader.check_recording(&address.name).map(|()| reader)
}

impl Recording {
    fn note(&mut self, capture: Capture) -> Result<Recorded, Refusal> {
        match capture {
            Capture::Answer(id, answer) if self.seen.contains(&id) => {
                Ok(Recorded::answer(id, answer, self.header_values))
            }
            Capture::Answer(..) => Ok(Recorded::Idle),
            Capture::Message(mut delivery, condition, outcome_to) => {
                let config = self.service.config();
                match &self.reader {
                    Some(reader) => reader.open_recorded(&mut delivery)?,
                    None if delivery.message.header.seal.is_none() => delivery.unpack()?,
                    None => {
                        return Err(Refusal::Forbidden(
                            "the right to read these messages is gone".into(),
                        ));
                    }
                }
                if delivery.rest.is_some() {
                    return Err(too_large(delivery.message.id));
                }
                self.seen.insert(delivery.message.id);
                if self.seen.len() > MAX_REMEMBERED {
                    self.seen.pop_first();
                }
                let at = Some(Duration::from_millis(
                    self.first.get_or_insert_with(Instant::now).elapsed().as_millis() as u64,
                ));
                Ok(Recorded::request(
                    delivery.message,
                    StepKeys {
                        at,
                        condition,
                        outcome_to: outcome_to.map(Into::into),
                        ..StepKeys::default()
                    },
                    &config,
                    self.header_values,
                ))
            }
        }
    }
}

pub fn too_large(id: MessageId) -> Refusal {
    Refusal::TooLarge(format!("message {id} is over the 8 MiB that can be recorded"))
}

impl Recorded {
    pub(super) fn answer(
        id: MessageId,
        answer: crate::model::Answer,
        header_values: HeaderValues,
    ) -> Self {
        Self::Answer {
            id: id.to_string(),
            http: header_values.encode(recording::Capture::of_answer(answer)),
        }
    }

    pub(super) fn request(
        Message { id, header, payload }: Message,
        keys: StepKeys,
        config: &ActiveConfig,
        header_values: HeaderValues,
    ) -> Self {
        let topology = &config.rights.topology;
        let queues = Survey::of(topology, &header.to, header.key.as_str(), &header.properties)
            .ends
            .into_iter();
        let queues = topology
            .exchange(&header.to)
            .map(|_| queues.filter(|end| topology.queue(end).is_some()).collect());
        let mode =
            if header.role == Role::OneWay { EndpointMode::Send } else { EndpointMode::Call };
        let start = format!(
            "POST /{mode}/{}/{} HTTP/1.1",
            header.to.node,
            percent_encoding::utf8_percent_encode(
                header.to.name.as_str(),
                percent_encoding::CONTROLS
            )
        );
        let keys = StepKeys {
            accept: payload.is_other_media().then_some(Accept::Any),
            sender: Some(header.sender),
            to: Some(header.to),
            key: Some(String::from(header.key)).filter(|key| !key.is_empty()),
            priority: Some(header.priority).filter(|priority| *priority != Priority::default()),
            ttl: Some(header.lifetime).filter(|ttl| *ttl != topology.limits.ttl),
            delay: Some(header.delay).filter(|delay| !delay.is_zero()),
            properties: header.properties,
            expect: queues.map(|queues| Expect { queues: Some(queues), ..Expect::default() }),
            ..keys
        };
        let http = header_values.encode(recording::Capture {
            start,
            headers: header.http_headers,
            payload,
        });
        Recorded::Request { id: id.to_string(), mode, keys: keys.into(), http }
    }
}
