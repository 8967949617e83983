//! Streams an address's traffic to a recorder, one JSON value on each line.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::{HeaderMap, header};
use serde::{Deserialize, Serialize};

use crate::exchange::Survey;
use crate::fixture::{Capture, Expect, StepKeys};
use crate::http::guard::Guard;
use crate::http::station::Station;
use crate::model::{Address, Message, MessageId, Priority, Refusal, Role};
use crate::net::server::{Response, respond_streaming};
use crate::net::{self, Line};
use crate::node::{Delivery, Sighting};
use crate::security::Right;
use crate::topology::EndpointMode;

/// The requests whose answers a recording still waits for.
const MAX_REMEMBERED: usize = 100_000;
const HEARTBEAT: Duration = Duration::from_secs(10);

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
    station: Arc<Station>,
    address: Address,
    /// For a protected address: the application that may read it, and the rights that said so.
    reader: Option<(Address, Arc<Guard>)>,
    seen: BTreeSet<MessageId>,
    first: Option<Instant>,
}

pub fn start(
    station: &Arc<Station>,
    address: Address,
    headers: &HeaderMap,
    line: &Line,
) -> Result<Response, Refusal> {
    let guard = station.guard();
    guard.rights.topology.node(&address.node)?;
    let reader = guard
        .rights
        .policy(&address)
        .map(|_| identify_reader(station, &guard, &address, headers, line))
        .transpose()?;
    station.audit.record(
        "recording-started",
        &address,
        reader.as_ref().map_or("by the operator".into(), |reader| format!("as {reader}")),
    );
    let sightings = station.live.taps.open(address.clone());
    let recording = Recording {
        station: station.clone(),
        address,
        reader: reader.map(|reader| (reader, guard)),
        seen: BTreeSet::new(),
        first: None,
    };
    let lines = futures_util::stream::unfold(
        Some((recording, sightings, line.clone())),
        |state| async move {
            let (mut recording, mut sightings, line) = state?;
            let stopping = recording.station.tasks.stopping.clone();
            let recorded = tokio::select! {
                sighting = sightings.recv() => match sighting {
                    Some((sighting, _share)) => recording.note(sighting, &line).unwrap_or_else(|refusal| Recorded::Ended(refusal.to_string())),
                    None => Recorded::Ended("the recorder fell too far behind the traffic".into()),
                },
                () = tokio::time::sleep(HEARTBEAT) => Recorded::Idle,
                () = line.hung_up() => return None,
                () = stopping.cancelled() => Recorded::Ended("the node is stopping".into()),
            };
            let text = Bytes::from(serde_json::to_string(&recorded).ok()? + "\n");
            Some((
                text,
                (!matches!(recorded, Recorded::Ended(_))).then_some((recording, sightings, line)),
            ))
        },
    );
    Ok(respond_streaming(HeaderMap::new(), lines))
}

/// The token makes an operator. Only a receiver's own credentials open a protected queue.
fn identify_reader(
    station: &Station,
    guard: &Guard,
    address: &Address,
    headers: &HeaderMap,
    line: &Line,
) -> Result<Address, Refusal> {
    let forbidden = |how: &str| {
        Refusal::Forbidden(format!(
            "{address} has a policy, so recording it needs the right to receive from it; {how}"
        ))
    };
    if address.node != station.me {
        return Err(forbidden("record on its own node"));
    }
    let mut credentials = HeaderMap::new();
    let given = net::header(headers, "waystation-receiver")
        .ok_or_else(|| forbidden("give a receiver's --user and --password-file"))?;
    net::add_header(&mut credentials, header::AUTHORIZATION, &given);
    let reader = guard.identify(&credentials, line)?;
    guard.rights.check(&reader, Right::Receive, &address.name).map(|()| reader)
}

impl Recording {
    fn note(&mut self, sighting: Sighting, line: &Line) -> Result<Recorded, Refusal> {
        match sighting {
            Sighting::Answer(id, answer) if self.seen.contains(&id) => Ok(Recorded::Answer {
                id: id.to_string(),
                http: STANDARD.encode(Capture::of_answer(answer).to_bytes()),
            }),
            Sighting::Answer(..) => Ok(Recorded::Idle),
            Sighting::Message(mut delivery, condition, outcome_to) => {
                let guard = self.station.guard();
                match &self.reader {
                    Some((reader, then)) if guard.still_knows(reader, then, line) => {
                        guard.rights.check(reader, Right::Receive, &self.address.name)?;
                        guard.get(&mut delivery, reader)?;
                    }
                    None if delivery.message.header.seal.is_none() => delivery.unpack()?,
                    _ => {
                        return Err(Refusal::Forbidden(
                            "the right to read these messages is gone".into(),
                        ));
                    }
                }
                if delivery.rest.is_some() {
                    return Err(Refusal::TooLarge(format!(
                        "message {} is over the 8 MiB that can be recorded",
                        delivery.message.id
                    )));
                }
                Ok(self.request(
                    *delivery,
                    StepKeys {
                        condition,
                        outcome_to: outcome_to.map(Into::into),
                        ..StepKeys::default()
                    },
                    &guard,
                ))
            }
        }
    }

    fn request(
        &mut self,
        Delivery { message: Message { id, header, payload }, .. }: Delivery,
        keys: StepKeys,
        guard: &Guard,
    ) -> Recorded {
        self.seen.insert(id);
        if self.seen.len() > MAX_REMEMBERED {
            self.seen.pop_first();
        }
        let topology = &guard.rights.topology;
        let queues =
            Survey::of(topology, &header.to, (&header.key, &header.properties)).ends.into_iter();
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
            at: Some(Duration::from_millis(
                self.first.get_or_insert_with(Instant::now).elapsed().as_millis() as u64,
            )),
            sender: Some(header.sender),
            to: Some(header.to),
            key: Some(header.key).filter(|key| !key.is_empty()),
            priority: Some(header.priority).filter(|priority| *priority != Priority::default()),
            ttl: Some(header.lifetime).filter(|ttl| *ttl != topology.limits.ttl),
            delay: Some(header.delay).filter(|delay| !delay.is_zero()),
            properties: header.properties,
            expect: queues.map(|queues| Expect { queues: Some(queues), ..Expect::default() }),
            ..keys
        };
        let http =
            STANDARD.encode(Capture { start, headers: header.http_headers, payload }.to_bytes());
        Recorded::Request { id: id.to_string(), mode, keys: keys.into(), http }
    }
}
