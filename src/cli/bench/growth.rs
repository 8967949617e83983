//! What a hop and an idle node cost as a network grows.

use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::try_join_all;

use super::Report;
use super::envelopes::filler;
use super::receiver::Receiver;
use super::traffic::{Entrance, Traffic};
use crate::harness::{Keys, Network, nodes_on_loopback};
use crate::model::Address;

const MESSAGES: u32 = 100_000;
/// Every pair of spokes does the same, and so many pairs at once, whatever the size of the hub.
const TURN: u32 = 200;
const TURNS_AT_ONCE: usize = 5;
const IDLE: Duration = Duration::from_secs(10);

/// Starts a network whose nodes are `n0`, `n1` and so on.
async fn start(
    data: &Path,
    links: impl Iterator<Item = (usize, usize)>,
) -> anyhow::Result<Network> {
    let links = Vec::from_iter(links);
    let last = links.iter().map(|(from, to)| *from.max(to)).max().unwrap_or(0);
    let links = Vec::from_iter(
        links.iter().map(|(from, to)| format!("[[links]]\nfrom = 'n{from}'\nto = 'n{to}'\n")),
    );
    let names = Vec::from_iter((0..=last).map(|index| format!("n{index}")));
    let nodes = nodes_on_loopback(names.iter().map(|name| (name.as_str(), "shop")), |_| {
        "queues.bench = {}\n".into()
    })?;
    Network::start(data, &(nodes + &links.concat()), Keys::None, Vec::new()).await
}

async fn cross(network: &Network, from: usize, to: usize, messages: u32) -> anyhow::Result<()> {
    let traffic = Traffic::new(filler(ByteSize::kib(1)), 1);
    let to: Address = format!("bench@n{to}").parse()?;
    let mut receiver = Receiver::of(&traffic);
    let mut consumer = network.client(to.node.as_str())?;
    tokio::try_join!(
        traffic.send(
            || network.client(&format!("n{from}")),
            Entrance::Enqueue(100),
            &to,
            0..messages
        ),
        receiver.consume(&mut consumer, &to.name, messages)
    )
    .map(drop)
}

pub async fn chain(nodes: usize, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let network = start(data, (1..nodes).map(|node| (node, node - 1))).await?;
    cross(&network, 0, nodes - 1, 1).await?;
    report.begin(format!("chain of {nodes}"));
    let before = rest(&network, nodes, report).await?;
    cross(&network, 0, nodes - 1, MESSAGES).await?;
    report.cpu(
        "CPU a message and node",
        network.total_usage()?.cpu - before,
        MESSAGES * nodes as u32,
    );
    Ok(())
}

pub async fn hub(spokes: usize, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let network = start(data, (1..=spokes).map(|spoke| (spoke, 0))).await?;
    let pair = |turn: usize| (1 + turn % spokes, 1 + (turn + 1) % spokes);
    let at_once = TURNS_AT_ONCE.min(spokes - 1);
    let turns = async |turns: usize, messages: u32| {
        // Each lane has its own spokes, so no two turns share a queue.
        let lane = async |lane: usize| {
            for turn in (0..turns).filter(|turn| turn % spokes % at_once == lane) {
                let (from, to) = pair(turn);
                cross(&network, from, to, messages).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..at_once).map(lane)).await
    };
    turns(spokes, 1).await?;
    report.begin(format!("hub with {spokes} spokes"));
    let before = rest(&network, spokes + 1, report).await?;
    let hub = network.usage("n0")?.cpu;
    turns((MESSAGES / TURN) as usize, TURN).await?;
    report.cpu("CPU a message and node", network.total_usage()?.cpu - before, MESSAGES * 3);
    report.cpu("CPU a message on the hub", network.usage("n0")?.cpu - hub, MESSAGES);
    report.memory("peak memory of the hub", network.usage("n0")?.memory);
    Ok(())
}

/// Every origin and destination dials every relay, and every origin sends to every destination.
pub async fn spread(
    edges: usize,
    relays: usize,
    data: &Path,
    report: &mut Report,
) -> anyhow::Result<()> {
    let origins = 0..edges;
    let destinations = edges..2 * edges;
    let middle = 2 * edges..2 * edges + relays;
    let network =
        start(data, (0..2 * edges).flat_map(|edge| middle.clone().map(move |relay| (edge, relay))))
            .await?;
    let each = MESSAGES / (edges * edges) as u32;
    for shift in 0..edges {
        try_join_all(
            (0..edges)
                .map(|origin| cross(&network, origin, edges + (origin + shift) % edges, each)),
        )
        .await?;
    }
    report.begin(format!("{edges} by {relays} by {edges} nodes"));
    for (role, nodes) in [("origin", origins), ("relay", middle), ("destination", destinations)] {
        let used = nodes
            .map(|node| Ok(network.usage(&format!("n{node}"))?.cpu))
            .collect::<anyhow::Result<Vec<_>>>()?;
        report.cpu(
            format!("CPU a message of the network, busiest {role}"),
            used.into_iter().max().unwrap_or_default(),
            each * (edges * edges) as u32,
        );
    }
    Ok(())
}

/// Gives the CPU that all nodes have used by its end.
async fn rest(network: &Network, nodes: usize, report: &mut Report) -> anyhow::Result<Duration> {
    tokio::time::sleep(IDLE / 2).await;
    let before = network.total_usage()?.cpu;
    tokio::time::sleep(IDLE).await;
    let after = network.total_usage()?.cpu;
    report.time("CPU to start, a node", before / nodes as u32);
    report.time(format!("CPU in {IDLE:?} idle, a node"), (after - before) / nodes as u32);
    Ok(after)
}
