//! `trace` and `ping`: a node asks the others, over the relay's own links.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::Admin;
use crate::engine::overview::Leg;
use crate::model::{MessageId, NodeName, Query, Refusal, Timestamp};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Journey {
    pub id: String,
    pub stops: Vec<Stop>,
    /// The ids of later messages that have the value which was searched for.
    pub others: Vec<String>,
    /// The nodes that could not be asked. They are listed only if the message's origin was not found.
    pub unreachable: Vec<NodeName>,
}

#[derive(Serialize, Deserialize)]
pub struct Stop {
    pub node: NodeName,
    pub answered: bool,
    /// What happened to the message there, with times by the clock of the node that asked.
    pub events: Vec<(Timestamp, String)>,
    pub waits: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Echo {
    pub node: NodeName,
    pub round_trip_ms: Option<f64>,
    /// The node's release, or why that is not known.
    pub version: Option<String>,
}

/// Follows a message both ways. Only if that does not lead to its origin is every node asked.
pub async fn trace(admin: &Admin, wanted: String) -> Result<Journey, Refusal> {
    let me = &admin.service.me;
    let network = admin.node.network().await?;
    let reachable = Vec::from_iter(network.reachable().filter(|node| *node != me).cloned());
    let (id, others) = find(admin, wanted, &reachable).await?;
    let mut legs = Legs::from([(me.clone(), Some(dated(admin.node.leg(id).await?)))]);
    follow(admin, id, &mut legs).await;
    let mut unreachable = Vec::new();
    let mut silent = Vec::new();
    if origin(&legs).is_none() {
        let unasked =
            Vec::from_iter(reachable.iter().filter(|it| !legs.contains_key(*it)).cloned());
        visit(admin, id, unasked.clone(), &mut legs).await;
        silent.extend(unasked.into_iter().filter(|node| legs[node].is_none()));
        follow(admin, id, &mut legs).await;
    }
    if origin(&legs).is_none() {
        let nodes = network.nodes.into_keys();
        unreachable.extend(nodes.filter(|node| !matches!(legs.get(node), Some(Some(_)))));
    }
    // A silent node is a stop only if the message leads there.
    silent.retain(|node| !named(&legs).any(|named| named == node));
    legs.retain(|node, _| !silent.contains(node));
    if legs.values().flatten().any(|(leg, _)| leg.disowns_it) {
        legs.clear();
        unreachable.clear();
    }
    let mut stops = in_order(legs);
    stops.retain(|stop| !(stop.answered && stop.events.is_empty() && stop.waits.is_empty()));
    let others = others.iter().map(ToString::to_string).collect();
    Ok(Journey { id: id.to_string(), stops, others, unreachable })
}

/// Each node's answer and when it came, since its times count back from then. A node that did not answer has
/// `None`.
type Legs = BTreeMap<NodeName, Option<(Leg, Timestamp)>>;

fn dated(leg: Leg) -> (Leg, Timestamp) {
    (leg, SystemTime::now().into())
}

fn origin(legs: &Legs) -> Option<&NodeName> {
    legs.iter()
        .find(|(_, leg)| leg.as_ref().is_some_and(|(leg, _)| leg.is_origin))
        .map(|(node, _)| node)
}

fn named(legs: &Legs) -> impl Iterator<Item = &NodeName> {
    legs.values().flatten().flat_map(|(leg, _)| leg.onward.iter().chain(&leg.back))
}

/// The first message that is meant, and any later ones.
async fn find(
    admin: &Admin,
    wanted: String,
    others: &[NodeName],
) -> Result<(MessageId, Vec<MessageId>), Refusal> {
    let mut asked = "this node";
    let mut ids = admin.node.find_ids(wanted.clone()).await?;
    let may_ask = admin.service.config().rights.check_watcher(&admin.service.me).is_ok();
    if let Some(query) = Query::find(&wanted).filter(|_| ids.is_empty() && may_ask) {
        let ask = async |node| {
            let json = admin.peers.ask(node, query.clone(), TIMEOUT).await.ok()?;
            serde_json::from_slice::<Vec<String>>(&json).ok()
        };
        for id in join_all(others.iter().map(ask)).await.into_iter().flatten().flatten() {
            ids.extend(id.parse().ok().filter(|id| !ids.contains(id)));
        }
        asked = "any node that answered";
    }
    let (first, later) = ids.split_first().ok_or_else(|| {
        Refusal::NotFound(format!(
            "{wanted:?} was not found: it is no message id, and no sender's own id or indexed value on {asked}"
        ))
    })?;
    Ok((*first, later.to_vec()))
}

async fn follow(admin: &Admin, id: MessageId, legs: &mut Legs) {
    while let next = BTreeSet::from_iter(named(legs).filter(|it| !legs.contains_key(*it)).cloned())
        && !next.is_empty()
    {
        visit(admin, id, Vec::from_iter(next), legs).await;
    }
}

async fn visit(admin: &Admin, id: MessageId, nodes: Vec<NodeName>, legs: &mut Legs) {
    let ask = async |node: NodeName| {
        let answer = admin.peers.ask(&node, Query::Trace(id), TIMEOUT).await.ok();
        let leg = answer.and_then(|json| serde_json::from_slice::<Leg>(&json).ok());
        (node, leg.map(dated))
    };
    legs.extend(join_all(nodes.into_iter().map(ask)).await);
}

/// Orders the stops along the message's way, from its origin or from where it was first seen.
fn in_order(mut legs: Legs) -> Vec<Stop> {
    let first_seen = |node| legs[node].as_ref()?.0.events.first().map(|(ago, _)| *ago);
    let mut starts = Vec::from_iter(legs.keys());
    let origin = origin(&legs);
    starts.sort_by_key(|node| Reverse((origin == Some(node), first_seen(*node))));
    let starts = Vec::from_iter(starts.into_iter().cloned());
    let mut stops = Vec::new();
    for start in starts {
        let mut next = VecDeque::from([start]);
        while let Some(node) = next.pop_front() {
            let Some(leg) = legs.remove(&node) else { continue };
            next.extend(leg.iter().flat_map(|(leg, _)| leg.onward.clone()));
            stops.push(stop(node, leg));
        }
    }
    stops
}

fn stop(node: NodeName, leg: Option<(Leg, Timestamp)>) -> Stop {
    let answered = leg.is_some();
    let (Leg { events, waits, .. }, now) = leg.unwrap_or_default();
    Stop {
        node,
        answered,
        waits,
        events: events
            .into_iter()
            .map(|(ago, event)| (now - Duration::from_millis(ago), event))
            .collect(),
    }
}

/// Measures the time to each node on the route and back, commits included.
pub async fn ping(admin: &Admin, to: NodeName) -> Result<Vec<Echo>, Refusal> {
    admin.service.topology().node(&to)?;
    let echo = |node: NodeName| async move {
        let start = Instant::now();
        let answer = admin.peers.ask(&node, Query::Ping, TIMEOUT).await;
        let round_trip_ms = answer.ok().map(|_| start.elapsed().as_secs_f64() * 1000.0);
        let version = match round_trip_ms {
            Some(_) => Some(match admin.peers.ask(&node, Query::Version, TIMEOUT).await {
                Ok(version) => String::from_utf8_lossy(&version).into_owned(),
                Err(cause) => format!("unknown: {cause}"),
            }),
            None => None,
        };
        Echo { node, round_trip_ms, version }
    };
    Ok(join_all(admin.node.way_to(to).await?.into_iter().map(echo)).await)
}
