//! What pending conditions cost their origin: while nothing happens, and for each receipt.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytesize::ByteSize;

use super::envelopes::filler;
use super::{Report, TIMEOUT};
use crate::client::Client;
use crate::envelope::queue::Outgoing;
use crate::harness::{Keys, Network, until};
use crate::model::{Address, Encoding, Outcome};

const PENDING: u64 = 100_000;
const SAMPLES: usize = 500;
const IDLE: Duration = Duration::from_secs(10);

pub async fn measure(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let topology = "[nodes.hq.queues]\nparked = {}\nlive = {}\n[nodes.branch.conditions.done]\nevent = 'processed'\nwithin = '1h'";
    let chain = Network::chain(data, Encoding::Binary, Keys::None, topology).await?;
    let mut branch = chain.client("branch")?;
    let mut hq = chain.client("hq")?;
    for pending in [0, PENDING] {
        let parked = watched("parked@hq")?;
        let mut last = None;
        for _ in 0..pending / 1000 {
            last = branch.enqueue(vec![parked.clone(); 1000]).await?.pop();
        }
        if let Some(last) = last {
            until("the last receipt", async || {
                Ok(!branch.outcome(last, Duration::ZERO).await?.log.is_empty())
            })
            .await?;
        }
        let median = receipt_time(&mut branch, &mut hq).await?;
        let before = chain.usage("branch")?;
        tokio::time::sleep(IDLE).await;
        let after = chain.usage("branch")?;
        report.begin(format!("{pending} pending conditions"));
        report.time("acknowledgement to outcome, p50", median);
        report.time(format!("the origin's CPU in {IDLE:?} idle"), after.cpu - before.cpu);
        report.memory("the origin's peak memory", after.memory);
    }
    Ok(())
}

fn watched(to: &str) -> anyhow::Result<Outgoing> {
    Ok(Outgoing {
        condition_name: Some("done".parse()?),
        ..Outgoing::new(to.parse::<Address>()?, filler(ByteSize::b(300)))
    })
}

async fn receipt_time(branch: &mut Client, hq: &mut Client) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        branch.enqueue(vec![watched("live@hq")?]).await?;
        for received in hq.dequeue(&"live".parse()?, 1, TIMEOUT, TIMEOUT).await? {
            let start = Instant::now();
            let leases = [received.lease];
            let (assessment, ()) = tokio::try_join!(
                branch.outcome(received.message.id, TIMEOUT),
                hq.acknowledge(&leases)
            )?;
            ensure!(
                assessment.outcome == Outcome::Success,
                "a condition ended as {}",
                assessment.outcome
            );
            times.push(start.elapsed());
        }
    }
    ensure!(times.len() == SAMPLES, "a message did not arrive");
    times.sort();
    Ok(times[SAMPLES / 2])
}
