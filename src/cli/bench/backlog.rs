//! What a backlog costs the nodes that hold it: first the origin and the relay, then the destination.

use std::path::Path;
use std::time::Instant;

use bytesize::ByteSize;

use super::Report;
use super::envelopes::filler;
use super::receiver::Receiver;
use super::traffic::{Entrance, Traffic};
use crate::harness::{Keys, Network, within};
use crate::model::{Address, Encoding};

const MAX_SAMPLE: u32 = 50_000;

pub async fn measure(backlog: u32, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let chain =
        Network::chain(data, Encoding::Binary, Keys::None, "[nodes.hq.queues.bench]").await?;
    let traffic = Traffic::new(filler(ByteSize::kib(1)), 64);
    let to: Address = "bench@hq".parse()?;
    let sample = backlog.min(MAX_SAMPLE);
    let total = backlog + sample;
    report.begin(format!("backlog of {backlog}"));

    chain.kill("hq")?;
    for (numbers, figure) in [
        (0..sample, Some("intake, from empty")),
        (sample..backlog, None),
        (backlog..total, Some("intake, behind the backlog")),
    ] {
        let start = Instant::now();
        traffic.send(|| chain.client("branch"), Entrance::Send, &to, numbers).await?;
        figure.inspect(|figure| report.rate(figure, sample, start.elapsed()));
    }
    for node in ["branch", "hub"] {
        restart(&chain, node, report).await?;
    }
    chain.launch("hq").await?;
    let has_arrived = async || {
        Ok(chain.client("hq")?.queues().await?.iter().any(|queue| queue.depth >= total.into()))
    };
    let start = Instant::now();
    within(super::TIMEOUT * total.div_ceil(MAX_SAMPLE), "the backlog to move", has_arrived).await?;
    report.rate("from the relay to the queue", total, start.elapsed());
    restart(&chain, "hq", report).await?;

    let mut receiver = Receiver::of(&traffic);
    let mut hq = chain.client("hq")?;
    for (count, figure) in [
        (sample, Some("drain, ahead of the backlog")),
        (backlog, None),
        (total, Some("drain, to empty")),
    ] {
        let start = Instant::now();
        receiver.consume(&mut hq, &to.name, count).await?;
        figure.inspect(|figure| report.rate(figure, sample, start.elapsed()));
    }
    report.memory("peak memory since, largest node", chain.total_usage()?.memory);
    Ok(())
}

async fn restart(chain: &Network, node: &str, report: &mut Report) -> anyhow::Result<()> {
    report.memory(format!("peak memory of {node}"), chain.usage(node)?.memory);
    chain.kill(node)?;
    let start = Instant::now();
    chain.launch(node).await?;
    report.time(format!("start of {node} after a kill"), start.elapsed());
    Ok(())
}
