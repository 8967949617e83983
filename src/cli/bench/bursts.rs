//! What the node's largest bursts of work cost everyone else: a wide fanout, and the end of a gap.

use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::Report;
use super::envelopes::filler;
use crate::envelope::hop::{Hop, Operation};
use crate::envelope::queue::Outgoing;
use crate::harness::{Keys, Network, nodes_on_loopback, within};
use crate::model::{
    Address, Batch, Cargo, Content, Encoding, Freight, Header, Item, ItemKind, Label, Lane,
    Message, MessageId, NodeName, Position, Priority, Role, StreamId, StreamProgress, Target,
    Token, Transfer,
};
use crate::net::client::{Client, Settings};
use crate::security::codec::Codec;

const WIDTH: u64 = 1000;
const EARLY: u64 = 95_000;
const BATCH: usize = 500;
const TINY: ByteSize = ByteSize::b(200);
const PATIENCE: Duration = Duration::from_mins(10);

pub async fn measure(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    fan_out(data, report).await?;
    close_gap(data, report).await
}

async fn fan_out(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let queues = String::from_iter((0..WIDTH).map(|number| format!("queues.q{number} = {{}}\n")));
    let bindings = String::from_iter((0..WIDTH).map(|number| format!("{{ to = 'q{number}' }},")));
    let network = start(
        data,
        &format!("{queues}exchanges.wide = {{ type = 'fanout', bindings = [{bindings}] }}"),
    )
    .await?;
    let messages = vec![Outgoing::new("wide".parse::<Target>()?, filler(TINY)); WIDTH as usize];
    report.begin(format!("{WIDTH} messages to a fanout of {WIDTH}"));
    watch(&network, report, WIDTH * WIDTH, async {
        Ok(network.client("hq")?.enqueue(messages).await.map(drop)?)
    })
    .await
}

/// This program plays the origin, since no real one can be made to hold back its first message.
async fn close_gap(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let network = start(data, "queues.bench = {}").await?;
    let url = format!("http://{}/link", network.topology.node(&"hq".parse()?)?.listen).parse()?;
    let mut origin = Client::new(Settings::new(PATIENCE, 1 << 20));
    let mut forward = async |numbers: &[u64]| {
        let reply = origin.post(&url, hop(numbers)?.write(Encoding::Binary)).await?;
        anyhow::ensure!(reply.status.is_success(), "the node answered {}", reply.status);
        Ok(())
    };
    for numbers in Vec::from_iter(2..=EARLY + 1).chunks(BATCH) {
        forward(numbers).await?;
    }
    anyhow::ensure!(queued(&network).await? == 0, "messages were released ahead of the gap");
    report.begin(format!("{EARLY} early arrivals"));
    watch(&network, report, EARLY + 1, forward(&[1])).await
}

async fn start(data: &Path, settings: &str) -> anyhow::Result<Network> {
    let settings = |node: &str| {
        if node == "hq" { format!("queues.probe = {{}}\n{settings}\n") } else { String::new() }
    };
    let nodes = nodes_on_loopback([("branch", "app"), ("hq", "app")], settings)?;
    let network = Network::start(
        data,
        &format!("{nodes}\n[[links]]\nfrom = 'branch'\nto = 'hq'"),
        Keys::None,
        Vec::new(),
    )
    .await?;
    network.kill("branch")?;
    Ok(network)
}

fn hop(numbers: &[u64]) -> anyhow::Result<Hop> {
    let (sender, to): (Address, Address) = ("app@branch".parse()?, "bench@hq".parse()?);
    let (origin, destination): (NodeName, NodeName) = (sender.node.clone(), to.node.clone());
    let stream = StreamId(1);
    let priority = Priority::default();
    let payload = filler(TINY);
    let header = Header::new(sender, to, Role::OneWay, 6 * PATIENCE);
    let item = |&number: &u64| {
        let id = MessageId { position: Position { stream, number }, tag: 0 };
        let freight = Freight::Message(
            Message { id, header: header.clone().into(), payload: payload.clone() }.into(),
        );
        let content =
            Content::Numbered { number, progress: StreamProgress::from_floor(1), freight };
        let from = origin.clone();
        let to = destination.clone();
        let label = Label {
            kind: ItemKind::Message,
            origin: from.clone(),
            destination: to.clone(),
            stream,
            number,
            earlier: 0,
            uncounted: 0,
            priority,
            age: Duration::ZERO,
            lifetime: header.lifetime,
            path: Vec::new(),
        };
        Item {
            label,
            cargo: Cargo::Open(Transfer {
                from,
                to,
                stream,
                priority,
                content,
                capabilities: None,
                compression: Default::default(),
            }),
        }
    };
    let batch =
        Batch::of(Token::random(&mut fastrand::Rng::new()), numbers.iter().map(item).collect());
    let operation = Operation::Forward(Codec { me: &origin, keys: None }.encode(batch));
    Ok(Hop { from: origin, to: destination, instance: None, lane: Lane::MAIN, operation })
}

async fn queued(network: &Network) -> anyhow::Result<u64> {
    Ok(network.client("hq")?.queues().await?.iter().map(|queue| queue.depth).sum())
}

/// Another client keeps asking the writer for nothing, and notes its longest wait.
async fn watch(
    network: &Network,
    report: &mut Report,
    expected: u64,
    burst: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let mut client = network.client("hq")?;
    let queue = "probe".parse()?;
    let began = Instant::now();
    let mut waits = Vec::new();
    let probe = async {
        loop {
            let asked = Instant::now();
            client.peek(&queue, 1).await?;
            waits.push(asked.elapsed());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let work = async {
        burst.await?;
        within(PATIENCE, "every copy to be queued", async || {
            tokio::time::sleep(Duration::from_millis(250)).await;
            Ok(queued(network).await? == expected)
        })
        .await
    };
    tokio::select! { done = work => done, failed = probe => failed }?;
    waits.sort();
    report.rate("queued", expected as u32, began.elapsed());
    report.time(
        "another client's wait, median",
        waits.get(waits.len() / 2).copied().unwrap_or_default(),
    );
    report.time("another client's wait, longest", waits.last().copied().unwrap_or_default());
    report.memory("peak memory", network.usage("hq")?.memory);
    Ok(())
}
