//! Messages from an application to a consumer two hops away.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;

use super::envelopes::{filler, order};
use super::receiver::Receiver;
use super::traffic::{Entrance, Traffic, stamp};
use super::{Report, TIMEOUT};
use crate::harness::{Keys, Network, policy_line, until};
use crate::model::{Address, Encoding, Payload, Protection};

const LATENCY_SAMPLES: u32 = 1000;
/// They wait for the links to open.
const WARM_UP: usize = 20;

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// How many messages to send
    #[arg(long, default_value = "100000")]
    messages: NonZeroU32,
    /// The size of each envelope
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// Send envelopes that are one long text with no id, and not orders as SOAP stacks write them
    #[arg(long)]
    filler: bool,
    /// How many connections send at once, each waiting for its answer
    #[arg(long, default_value = "64", value_parser = clap::value_parser!(u32).range(1..=5000))]
    senders: u32,
    /// Use Enqueue with this many messages a request, and not /send
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    batch: Option<u16>,
    /// The encoding on the links: binary or text
    #[arg(long, default_value = "binary")]
    encoding: Encoding,
    /// Run with keys: TLS, and transfers sealed from node to node
    #[arg(long)]
    keys: bool,
    /// Also give the queue a policy: sign, encrypt or sign-encrypt
    #[arg(long, value_name = "PROTECTION")]
    policy: Option<Protection>,
    /// Keep all three stores in this PostgreSQL, in schemas that are dropped afterwards
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Give both ends an archive, with one index
    #[arg(long)]
    archive: bool,
    /// Ask for a proof of each message. The clock runs until the last has come
    #[arg(long, conflicts_with = "batch")]
    proof: bool,
}

impl Arguments {
    pub fn published(self) -> [Self; 5] {
        let tenth = NonZeroU32::new(self.messages.get() / 10).unwrap_or(self.messages);
        [
            self.clone(),
            Self { senders: 4, batch: Some(250), ..self.clone() },
            Self { size: ByteSize::kib(64), messages: tenth, ..self.clone() },
            Self { keys: true, ..self.clone() },
            Self { policy: Some(Protection::SignEncrypt), messages: tenth, ..self.clone() },
        ]
    }

    fn envelope(&self) -> Payload {
        if self.filler { filler(self.size) } else { order(self.size) }
    }

    fn title(&self) -> String {
        let traits = [
            Some(format!("{}, {} senders", self.size, self.senders)),
            self.filler.then(|| "filler".into()),
            self.batch.map(|batch| format!("batches of {batch}")),
            (self.encoding == Encoding::Text).then(|| "text".into()),
            self.keys.then(|| "keys".into()),
            self.store.as_ref().map(|_| "PostgreSQL".into()),
            self.archive.then(|| "archives".into()),
            self.proof.then(|| "proofs".into()),
            self.policy.map(|policy| policy.to_string()),
        ];
        Vec::from_iter(traits.into_iter().flatten()).join(", ")
    }
}

pub async fn measure(load: &Arguments, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    ensure!(load.size <= ByteSize::mib(64), "--size is over the limit of 64 MiB");
    let keys =
        if load.keys || load.proof || load.policy.is_some() { Keys::Issued } else { Keys::None };
    let queue =
        format!("[nodes.hq.queues.bench]\n{}", load.policy.map(policy_line).unwrap_or_default());
    let queue = queue
        + &["branch", "hq"]
            .map(|node| if load.archive { super::archive::settings(node) } else { String::new() })
            .concat();
    let run = fastrand::u32(..);
    let settings = |node: &str| match &load.store {
        Some(url) => format!(
            "store = {}\nstore_schema = 'waystation_bench_{run}_{node}'\n",
            toml::Value::from(url.as_str())
        ),
        None => String::new(),
    };
    let chain = Network::chain_with(data, load.encoding, settings, keys, &queue).await?;
    let measured = run_load(&chain, load, report).await;
    chain.drop_schemas().await.and(measured)
}

async fn run_load(chain: &Network, load: &Arguments, report: &mut Report) -> anyhow::Result<()> {
    let to: Address = "bench@hq".parse()?;
    let messages = load.messages.get();
    let latencies = latencies(chain, &to, load.envelope(), LATENCY_SAMPLES.min(messages)).await?;

    let mut traffic = Traffic::new(load.envelope(), load.senders);
    traffic.options.proof = load.proof;
    let mut receiver = Receiver::of(&traffic);
    let mut hq = chain.client("hq")?;
    let entrance = load.batch.map_or(Entrance::Send, |batch| Entrance::Enqueue(batch.into()));
    let before = chain.total_usage()?;
    let start = Instant::now();
    tokio::try_join!(
        traffic.send(|| chain.client("branch"), entrance, &to, 0..messages),
        receiver.consume(&mut hq, &to.name, messages)
    )?;
    if load.proof {
        // Proofs are signed and sent in order, so the others have come before this one's.
        let mut branch = chain.client("branch")?;
        let last = traffic.message(messages);
        let id = branch.send(&to, last, &traffic.options).await?;
        let lease = hq
            .dequeue(&to.name, 1, TIMEOUT, TIMEOUT)
            .await?
            .pop()
            .context("a message did not arrive")?
            .lease;
        hq.acknowledge(&[lease]).await?;
        until("the last proof", async || Ok(branch.proof(id).await?.is_some())).await?;
    }
    let taken = start.elapsed();
    let after = chain.total_usage()?;
    ensure!(hq.peek(&to.name, 1).await?.is_empty(), "more arrived than were sent");

    report.begin(load.title());
    report.rate("sent, verified and acknowledged", messages, taken);
    report.cpu("CPU a message, all nodes", after.cpu - before.cpu, messages);
    report.memory("peak memory, largest node", after.memory);
    report.latencies(latencies);
    Ok(())
}

/// Gives the times from before a `/send` until a waiting consumer has the message.
async fn latencies(
    chain: &Network,
    to: &Address,
    envelope: Payload,
    samples: u32,
) -> anyhow::Result<Vec<Duration>> {
    let mut hq = chain.client("hq")?;
    let traffic = Traffic::new(envelope, 1);
    let mut sender = traffic.sender(chain.client("branch")?, to).await?;
    let mut receiver = Receiver::of(&traffic);
    let mut times = Vec::new();
    let mut settler = hq.another();
    let mut lease = None;
    for number in 0..samples + WARM_UP as u32 {
        // The consumer begins to wait while the last message is acknowledged.
        let send = async {
            if let Some(lease) = lease {
                settler.acknowledge(&[lease]).await?;
            }
            let stamp = stamp(number);
            let start = Instant::now();
            sender.send(&stamp).await.map(|()| start)
        };
        let take = async {
            let taken = hq.dequeue(&to.name, 1, TIMEOUT, TIMEOUT).await?.pop();
            taken.context("a message did not arrive")
        };
        let both = tokio::time::timeout(2 * TIMEOUT, async { tokio::try_join!(take, send) });
        let (received, start) = both.await.context("a message had no answer")??;
        times.push(start.elapsed());
        receiver.check(&received.message.payload)?;
        lease = Some(received.lease);
    }
    settler.acknowledge(lease.as_slice()).await?;
    times.drain(..WARM_UP);
    Ok(times)
}
