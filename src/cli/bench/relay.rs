//! Messages from `/send` to a queue two hops away.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use tokio::task::JoinSet;

use crate::cli::network::{Network, policy_line, until};
use crate::cli::say;
use crate::client::Client;
use crate::model::{Address, Encoding, MessageId, Options, Payload, Protection};
use crate::security::Callers;

use super::{PATIENCE, envelope};

const LATENCY_SAMPLES: u32 = 300;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// How many messages to send
    #[arg(long, default_value = "100000")]
    messages: NonZeroU32,
    /// The size of each envelope
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// How many connections send at once, each waiting for its 202
    #[arg(long, default_value = "256")]
    senders: NonZeroU32,
    /// The encoding on the links: binary or text
    #[arg(long, default_value = "binary")]
    encoding: Encoding,
    /// Run with keys: TLS, and transfers sealed from node to node
    #[arg(long)]
    keys: bool,
    /// Also give the queue a policy: sign, encrypt or sign-encrypt
    #[arg(long, value_name = "PROTECTION")]
    policy: Option<Protection>,
    /// A folder on the disk to measure [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn measure(
    Arguments { messages, size, senders, encoding, keys, policy, data }: Arguments,
) -> anyhow::Result<()> {
    ensure!(size <= ByteSize::mib(64), "--size is over the limit of 64 MiB");
    let (messages, senders) = (messages.get(), senders.get().min(messages.get()));
    let (callers, protection) = match policy {
        Some(protection) => (Callers::Checked, format!("keys and {protection}")),
        None if keys => (Callers::Checked, "keys".into()),
        None => (Callers::TakenAtTheirWord, "no keys".into()),
    };
    let chain = Network::chain(
        &data.unwrap_or_else(std::env::temp_dir),
        encoding,
        callers,
        &format!("[nodes.hq.queues.bench]\n{}", policy.map(policy_line).unwrap_or_default()),
    )
    .await?;
    let (to, payload): (Address, _) = ("bench@hq".parse()?, envelope(size));
    let mut hq = chain.client("hq")?;
    say!(
        "{messages} messages of {} bytes, {senders} senders, three nodes, {encoding} links, {protection}, synced at every hop",
        payload.body.len()
    );

    let latencies = latencies(&mut chain.client("branch")?, &mut hq, &to, &payload).await?;
    let percentile =
        |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1000.0;
    say!(
        "one at a time   {:.2} ms median, {:.2} ms p99, from /send to a waiting consumer",
        percentile(50),
        percentile(99)
    );

    let rate = |start: Instant| f64::from(messages) / start.elapsed().as_secs_f64();
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for sender in 0..senders {
        let share = (messages + senders - 1 - sender) / senders;
        tasks.spawn(send(chain.client("branch")?, to.clone(), payload.clone(), share));
    }
    let sent = tasks.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    say!("accepted        {:.0} messages/s", rate(start));
    until("the messages to arrive", async || {
        Ok(hq.queues().await?.iter().any(|queue| queue.depth >= messages.into()))
    })
    .await?;
    say!(
        "end to end      {:.0} messages/s, from the first /send to the last commit at the destination",
        rate(start)
    );

    let start = Instant::now();
    let arrived = drain(&mut hq, &to, &payload).await?;
    say!("dequeued        {:.0} messages/s, acknowledged", rate(start));
    verify(&sent, &arrived)?;
    say!("verified        each arrived once, unchanged, in its sender's order");
    Ok(())
}

/// Sorted. The first message, which waits for the links to open, is left out.
async fn latencies(
    branch: &mut Client,
    hq: &mut Client,
    to: &Address,
    payload: &Payload,
) -> anyhow::Result<Vec<Duration>> {
    let (mut times, options) = (Vec::new(), Options::default());
    for _ in 0..=LATENCY_SAMPLES {
        let start = Instant::now();
        let (received, _) = tokio::try_join!(
            hq.dequeue(&to.name, 1, PATIENCE, PATIENCE),
            branch.send(to, payload.clone(), &options)
        )?;
        times.push(start.elapsed());
        hq.acknowledge(&[received.first().context("a message did not arrive")?.lease.clone()])
            .await?;
    }
    times.remove(0);
    times.sort();
    Ok(times)
}

async fn send(
    mut client: Client,
    to: Address,
    payload: Payload,
    count: u32,
) -> anyhow::Result<Vec<MessageId>> {
    let mut ids = Vec::new();
    for _ in 0..count {
        ids.push(client.send(&to, payload.clone(), &Options::default()).await?);
    }
    Ok(ids)
}

async fn drain(
    hq: &mut Client,
    queue: &Address,
    expected: &Payload,
) -> anyhow::Result<Vec<MessageId>> {
    let mut arrived = Vec::new();
    loop {
        let batch = hq.dequeue(&queue.name, 1000, Duration::ZERO, PATIENCE).await?;
        if batch.is_empty() {
            return Ok(arrived);
        }
        ensure!(
            batch.iter().all(|received| received.message.payload == *expected),
            "a message changed on its way"
        );
        arrived.extend(batch.iter().map(|received| received.message.id));
        hq.acknowledge(&batch.into_iter().map(|received| received.lease).collect::<Vec<_>>())
            .await?;
    }
}

fn verify(sent: &[Vec<MessageId>], arrived: &[MessageId]) -> anyhow::Result<()> {
    let total: usize = sent.iter().map(Vec::len).sum();
    ensure!(arrived.len() == total, "{total} were sent and {} arrived", arrived.len());
    let places: HashMap<_, _> = arrived.iter().zip(0..).collect();
    for ids in sent {
        let order = ids.iter().map(|id| places.get(id).with_context(|| format!("{id} was lost")));
        ensure!(
            order.collect::<Result<Vec<&u64>, _>>()?.is_sorted(),
            "a sender's messages arrived out of order"
        );
    }
    Ok(())
}
