//! What operators and their monitoring see.

mod fleet;

use crate::engine::overview::LinkStats;
use hyper::StatusCode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Admin;
use crate::engine::overview::QueueStats;
use crate::model::{Refusal, Status};
use crate::net::server::{Response, respond_as};
use crate::service::Labels;

pub async fn metrics(admin: &Admin) -> Result<Response, Refusal> {
    let stats = admin.node.stats().await?;
    let counters = &admin.service.counters;
    let mut registry = Registry::with_prefix("waystation");
    registry.register(
        "accepted",
        "Messages taken from applications, duplicates included",
        counters.accepted.clone(),
    );
    registry.register(
        "duplicates",
        "Messages that the node already had",
        counters.duplicates.clone(),
    );
    registry.register("refused", "Requests turned away", counters.refused.clone());
    registry.register("pushes", "Attempts to push a message to a service", counters.pushes.clone());
    registry.register(
        "stale_timestamps",
        "Messages handed over after their own wsu:Expires",
        counters.stale_timestamps.clone(),
    );
    registry.register(
        "channel_encodings",
        "Channel messages encoded for their subscribers",
        counters.channel_encodings.clone(),
    );
    for (name, help, value) in [
        (
            "unmatched_dropped",
            "Messages that matched no binding, and that their exchange dropped",
            stats.unmatched_dropped,
        ),
        (
            "unmatched_evicted",
            "Expired dead letters that matched no binding, whose bodies were given up for room",
            stats.unmatched_evicted,
        ),
    ] {
        let counter = prometheus_client::metrics::counter::Counter::<u64>::default();
        counter.inc_by(value);
        registry.register(name, help, counter);
    }
    let channels = admin.service.live.channels.statuses();
    for (name, help, value) in [
        ("troubles", "The warnings in this node's status", stats.troubles.len() as u64),
        ("channels", "Channels that hold a message or are followed", channels.len() as u64),
        (
            "channel_bytes",
            "What their buffers hold",
            channels.iter().map(|channel| channel.bytes).sum(),
        ),
        (
            "channel_subscriptions",
            "Subscriptions to them",
            channels.iter().map(|channel| channel.subscribers as u64).sum(),
        ),
        (
            "channel_connections",
            "WebSockets and event streams",
            admin.service.live.channels.connections() as u64,
        ),
        (
            "archive_messages",
            "Messages in the archive",
            stats.archive.as_ref().map_or(0, |it| it.messages),
        ),
        (
            "archive_bytes",
            "What they count for against its quota",
            stats.archive.as_ref().map_or(0, |it| it.bytes),
        ),
        (
            "spare_copies",
            "Messages from this node that have arrived, and have not ended",
            stats.spare_copies,
        ),
        ("dead_letters", "Dead letters kept on this node", stats.dead_letters),
        (
            "routing_backlog",
            "Messages that wait for an exchange to make their copies",
            stats.routing_backlog,
        ),
        (
            "pending_conditions",
            "Messages and groups whose outcome is not certain yet",
            stats.pending_conditions,
        ),
        ("reply_policies", "Requests from this node that await a reply", stats.reply_policies),
        (
            "reply_queues",
            "Queues that are set aside for one requester's replies",
            stats.reply_queues,
        ),
    ] {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.cast_signed());
        registry.register(name, help, gauge);
    }
    let stalls = || {
        stats.queues.iter().filter_map(|queue| Some((&queue.status.name, queue.stall.as_ref()?)))
    };
    let stuck = Family::<Labels, Gauge>::default();
    for (queue, stall) in stalls() {
        let answer = stall.status.map_or("none".into(), |status| status.to_string());
        let labels =
            vec![("queue", queue.to_string()), ("message", stall.id.clone()), ("answer", answer)];
        stuck.get_or_create(&labels).set(stats.now.since(stall.since).as_secs().cast_signed());
    }
    registry.register("queue_stuck_seconds", "How long a queue's first failing message has failed. To free the queue: waystation messages set-aside MESSAGE", stuck);
    let (open, waiting) = <(Family<Labels, Gauge>, Family<Labels, Gauge>)>::default();
    for it in &stats.sequences {
        let labels = vec![(it.side.as_str(), it.name.to_string())];
        open.get_or_create(&labels).set(it.open.cast_signed());
        waiting.get_or_create(&labels).set(it.waiting.cast_signed());
    }
    registry.register("sequences", "Open WS-ReliableMessaging sequences", open);
    registry.register(
        "sequence_waiting",
        "Their messages that wait for a gap to be filled, or for a service's acknowledgement",
        waiting,
    );
    let mut gauges = |name, help, label, values: Vec<(String, u64)>| {
        let family = Family::<Labels, Gauge>::default();
        for (key, value) in values {
            family.get_or_create(&vec![(label, key)]).set(value.cast_signed());
        }
        registry.register(name, help, family);
    };
    let queues = stats.queues.iter();
    let custody = stats.custody.iter();
    gauges(
        "queue_depth",
        "Messages in a queue, leased ones included",
        "queue",
        queues.clone().map(|queue| (queue.status.name.to_string(), queue.status.depth)).collect(),
    );
    gauges(
        "queue_leased",
        "Messages that a consumer or a push holds",
        "queue",
        queues.map(|queue| (queue.status.name.to_string(), queue.status.leased)).collect(),
    );
    let failing = |queue: &QueueStats| {
        (
            queue.status.name.to_string(),
            queue.stall.as_ref().map_or(0, |stall| stall.messages as u64),
        )
    };
    gauges(
        "queue_stuck",
        "Messages in a queue whose last push failed",
        "queue",
        stats.queues.iter().map(failing).collect(),
    );
    let seconds = |born: Option<_>| born.map_or(0, |born| stats.now.since(born).as_secs());
    gauges(
        "queue_oldest_seconds",
        "The age of the message at a queue's front",
        "queue",
        stats
            .queues
            .iter()
            .map(|queue| (queue.status.name.to_string(), seconds(queue.oldest)))
            .collect(),
    );
    let links = stats.links.iter().map(|link| (link.neighbour.to_string(), link));
    gauges(
        "link_backlog",
        "Messages and parts whose next hop it is",
        "neighbour",
        links.clone().map(|(name, link)| (name, link.backlog)).collect(),
    );
    gauges(
        "link_oldest_seconds",
        "The age of the oldest of them",
        "neighbour",
        links.map(|(name, link)| (name, seconds(link.oldest))).collect(),
    );
    let expiries = admin.service.config().expiries().into_iter();
    gauges(
        "certificate_expiry_timestamp_seconds",
        "When each of this node's certificates expires",
        "name",
        expiries.map(|it| (it.name, crate::model::Timestamp::from(it.at).0 / 1000)).collect(),
    );
    gauges(
        "link_up",
        "1 while the link to a neighbour works",
        "neighbour",
        stats
            .links
            .iter()
            .filter(|link| !link.offline)
            .map(|link| (link.neighbour.to_string(), u64::from(link.health.status == Status::Up)))
            .collect(),
    );
    let shut = |link: &LinkStats| (link.neighbour.to_string(), link.shut_until.is_some().into());
    gauges(
        "link_shut",
        "1 while a link is outside its hours",
        "neighbour",
        stats.links.iter().map(shut).collect(),
    );
    gauges(
        "custody_items",
        "Items not yet handed to a neighbour",
        "destination",
        custody.clone().map(|(to, items, _)| (to.to_string(), *items)).collect(),
    );
    gauges(
        "custody_bytes",
        "The size of those items",
        "destination",
        custody.map(|(to, _, bytes)| (to.to_string(), *bytes)).collect(),
    );
    gauges(
        "unreleased_messages",
        "This node's messages that their destination has not yet confirmed",
        "destination",
        stats.unreleased.iter().map(|(to, count)| (to.to_string(), *count)).collect(),
    );

    fleet::register(&mut registry, &super::fleet::stored(admin).await?);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Refusal::Unavailable(error.to_string()))?;
    Ok(respond_as(
        StatusCode::OK,
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
        text,
    ))
}
