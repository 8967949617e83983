//! The side of a link that is dialled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::watch;

use super::{new_turn, next_batch, take_batch};
use crate::envelope::hop::{Hop, Operation};
use crate::forward::{Loss, Turn};
use crate::http::station::Station;
use crate::model::{Encoding, Invalid, NodeName, Refusal};
use crate::net::server::{MAX_WAIT, Request, Response, respond_with};
use crate::net::{self, Line};
use crate::topology::Topology;

/// A proxy may close the connection after each answer; that is no lost link.
const TIME_TO_CALL_AGAIN: Duration = Duration::from_secs(2);

struct Caller {
    encoding: Encoding,
    /// Its latest `Collect`, and the connection that it came on.
    latest: watch::Sender<Option<(Turn, Line)>>,
}

/// The neighbours that dial this node.
pub struct Callers(BTreeMap<NodeName, Caller>);

impl Callers {
    pub fn new(me: &NodeName, topology: &Topology) -> Self {
        let links = topology.links.iter().filter(|link| link.to == *me && !link.offline);
        Self(
            links
                .map(|link| {
                    (
                        link.from.clone(),
                        Caller { encoding: link.encoding, latest: watch::Sender::new(None) },
                    )
                })
                .collect(),
        )
    }
}

pub async fn answer(station: &Station, request: Request, line: &Line) -> Result<Response, Refusal> {
    let certified = station.guard().identify_peer(line)?.cloned();
    let (head, body) = request.into_parts();
    let (body, share) =
        station.peer_budget.read(&head.headers, body, station.max_envelope_bytes()).await?;
    let Hop { from, to, operation } = Hop::read(&net::payload(&head.headers, body))?;
    if let Some(certified) = certified.filter(|certified| *certified != from) {
        return Err(Refusal::Forbidden(format!("`{certified}` cannot speak as `{from}`")));
    }
    let me = &station.me;
    if to != *me {
        return Err(Refusal::UnknownAddress(format!(
            "`{from}` dialled `{to}`, but this is `{me}`"
        )));
    }
    let no_link = || {
        Refusal::Forbidden(format!("the topology of `{me}` has no link from `{from}` to `{me}`"))
    };
    let caller = station.callers.0.get(&from).ok_or_else(no_link)?;
    let operation = match operation {
        Operation::Forward(batch) => Operation::ForwardResponse(take_batch(station, batch).await?),
        Operation::Collect { wait, receipt } => {
            drop(share);
            let turn = new_turn();
            caller.latest.send_replace(Some((turn, line.clone())));
            tokio::select! {
                biased;
                batch = next_batch(station, &from, turn, receipt, wait.min(MAX_WAIT)) => Operation::CollectResponse(batch?),
                () = line.hung_up() => {
                    station.node.run(move |core| core.lose_link(&from, Some(turn), hung_up())).await?;
                    return Ok(respond_with(StatusCode::OK, Default::default()));
                }
            }
        }
        other => return Err(Invalid::new(format!("{} is not a request", other.name())).into()),
    };
    Ok(respond_with(StatusCode::OK, Hop { from: to, to: from, operation }.write(caller.encoding)))
}

fn hung_up() -> Loss {
    Loss { cause: "it hung up, and has not dialled again".into(), retry_in: None }
}

/// Declares the link lost when its caller stops calling.
pub async fn watch_caller(station: Arc<Station>, neighbour: NodeName) {
    let Some(caller) = station.callers.0.get(&neighbour) else { return };
    let mut calls = caller.latest.subscribe();
    loop {
        let latest = calls.borrow_and_update().clone();
        let silence = async {
            let Some((turn, line)) = latest else { return std::future::pending().await };
            line.closed.cancelled().await;
            tokio::time::sleep(TIME_TO_CALL_AGAIN).await;
            turn
        };
        tokio::select! {
            biased;
            _ = calls.changed() => {}
            turn = silence => {
                caller.latest.send_if_modified(|latest| latest.take_if(|(latest, _)| *latest == turn).is_some());
                let neighbour = neighbour.clone();
                let _ = station.node.run(move |core| core.lose_link(&neighbour, Some(turn), hung_up())).await;
            }
        }
    }
}
