//! What a search by value costs as an archive grows, and the memory of its nodes.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytesize::ByteSize;

use super::Report;
use super::envelopes::filler;
use super::receiver::Receiver;
use super::traffic::{Entrance, Traffic};
use crate::admin::ArchivedView;
use crate::harness::{Keys, Network};
use crate::model::{Address, Encoding};

const SEARCHES: usize = 1000;

pub fn settings(node: &str) -> String {
    format!("[nodes.{node}.archive]\nindex.order = 'body:Order/@id'\n")
}

/// The two sizes take turns at each search, so that a machine whose speed drifts favours neither.
pub async fn measure(most: u32, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let mut archives = [Filled::with(most / 10, data).await?, Filled::with(most, data).await?];
    let mut admins = [archives[0].chain.admin("hq")?, archives[1].chain.admin("hq")?];
    for _ in 0..SEARCHES {
        for (archive, admin) in archives.iter_mut().zip(&mut admins) {
            let order = format!("{:010}", fastrand::u32(..archive.messages));
            let mut url = admin.url(&["archive"]);
            let start = Instant::now();
            url.query_pairs_mut().append_pair("where", &format!("order={order}"));
            let found: Vec<ArchivedView> =
                admin.send(hyper::Method::GET, url, bytes::Bytes::new().into()).await?;
            archive.searches.push(start.elapsed());
            ensure!(
                found.len() == 1 && found[0].index.values().eq([&order]),
                "the search for {order} found {} messages",
                found.len()
            );
        }
    }
    for Filled { chain, messages, filled_in, mut searches } in archives {
        searches.sort();
        report.begin(format!("archives of {messages}"));
        report.rate("sent, verified and acknowledged", messages, filled_in);
        report.time("a search by value, median", searches[SEARCHES / 2]);
        report.time("a search by value, longest", searches[SEARCHES - 1]);
        report.memory("peak memory, largest node", chain.total_usage()?.memory);
    }
    Ok(())
}

/// A network with an archive at both ends.
struct Filled {
    chain: Network,
    messages: u32,
    filled_in: Duration,
    searches: Vec<Duration>,
}

impl Filled {
    async fn with(messages: u32, data: &Path) -> anyhow::Result<Self> {
        let more = settings("branch") + &settings("hq") + "[nodes.hq.queues.bench]";
        let chain = Network::chain(data, Encoding::Binary, Keys::None, &more).await?;
        let traffic = Traffic::new(filler(ByteSize::kib(1)), 64);
        let to: Address = "bench@hq".parse()?;
        let mut receiver = Receiver::of(&traffic);
        let mut hq = chain.client("hq")?;
        let start = Instant::now();
        tokio::try_join!(
            traffic.send(|| chain.client("branch"), Entrance::Send, &to, 0..messages),
            receiver.consume(&mut hq, &to.name, messages)
        )?;
        Ok(Self { chain, messages, filled_in: start.elapsed(), searches: Vec::new() })
    }
}
