//! One channel, many WebSocket subscribers, and a steady publisher two hops away.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use tokio::task::JoinSet;

use super::envelopes::filler;
use super::{Report, TIMEOUT};
use crate::client::ChannelSocket;
use crate::envelope::channel::{Frame, Subscribe};
use crate::harness::{Keys, Network};
use crate::model::{Encoding, Options};

const SUBSCRIBERS: usize = 1000;
const RATE: u32 = 100;
const SECONDS: u32 = 30;

pub async fn measure(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let topology = "[[nodes.hq.channels]]\npattern = 'prices'\nkeep = '5s'\npublish = ['*@branch']\nsubscribe = ['*']";
    let chain = Network::chain(data, Encoding::Binary, Keys::None, topology).await?;
    let mut subscribers = JoinSet::new();
    for _ in 0..SUBSCRIBERS {
        let mut socket = chain.client("hq")?.channels().await?;
        socket.ask(Frame::Subscribe(Subscribe { channel: "prices".parse()?, from: None })).await?;
        subscribers.spawn(follow(socket));
    }
    report.begin(format!("{SUBSCRIBERS} subscribers, {RATE} messages/s"));
    let mut branch = chain.client("branch")?;
    let to = "prices@hq".parse()?;
    let payload = filler(ByteSize::kib(1));
    let mut pace = tokio::time::interval(Duration::from_secs(1) / RATE);
    let start = Instant::now();
    let idle = chain.usage("hq")?;
    for number in 1..=RATE * SECONDS {
        pace.tick().await;
        branch.send(&to, payload.clone(), &Options::default()).await?;
        if number % (10 * RATE) == 0 {
            report.memory(
                format!("peak memory after {} s", number / RATE),
                chain.usage("hq")?.memory,
            );
        }
    }
    let digests = tokio::time::timeout(TIMEOUT, subscribers.join_all())
        .await
        .context("a subscriber fell behind")?;
    let digests = digests.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    let time = start.elapsed();
    ensure!(
        digests.windows(2).all(|pair| pair[0] == pair[1]),
        "the subscribers did not all see the same"
    );
    report.rate("to each, with no gap", RATE * SECONDS, time);
    let encodings = chain.metric("hq", "channel_encodings_total").await? as f64;
    report.add("encodings", encodings / f64::from(RATE * SECONDS), "a message");
    report.add("CPU", (chain.usage("hq")?.cpu - idle.cpu).div_duration_f64(time), "cores");
    Ok(())
}

/// Parsing every frame would measure the subscribers and not the node, so they are hashed.
async fn follow(mut socket: ChannelSocket) -> anyhow::Result<u64> {
    let mut digest = DefaultHasher::new();
    for _ in 0..RATE * SECONDS {
        let frame = socket.next_unread().await?;
        ensure!(frame.len() > 1024, "a subscriber was told of a gap");
        digest.write(&frame);
    }
    Ok(digest.finish())
}
