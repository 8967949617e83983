//! The same senders and messages, with WS-ReliableMessaging and without.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use futures_util::future::try_join_all;
use url::Url;

use super::envelopes::filler_with;
use super::receiver::Receiver;
use super::traffic::Traffic;
use super::{Report, TIMEOUT};
use crate::harness::{Keys, Network};
use crate::model::{Address, Encoding, Payload};
use crate::net::client::{Client, Settings};
use crate::soap::Version;
use crate::soap::addressing::{WSA, anonymous};

const MESSAGES: u32 = 100_000;
const SENDERS: u32 = 64;
const RM: &str = "http://docs.oasis-open.org/ws-rx/wsrm/200702";
const EMPTY_HEADER: &str = "<s:Header></s:Header>";

async fn create(client: &mut Client, url: &Url) -> anyhow::Result<String> {
    let soap = Version::V11.namespace();
    let address = anonymous(WSA);
    let request = format!(
        "<Envelope xmlns='{soap}'><Body><CreateSequence xmlns='{RM}'><AcksTo><Address xmlns='{WSA}'>{address}</Address></AcksTo></CreateSequence></Body></Envelope>"
    );
    let answer = client
        .post(url, Payload { body: request.into(), ..Payload::default() }.labelled(Version::V11))
        .await?;
    let answer = String::from_utf8_lossy(&answer.payload.body).into_owned();
    answer
        .split(['<', '>'])
        .find(|text| text.starts_with("urn:uuid:"))
        .map(str::to_owned)
        .context(answer.clone())
}

async fn send(traffic: &Traffic, url: &Url, first: u32) -> anyhow::Result<()> {
    let mut client = Client::new(Settings::new(TIMEOUT, 1 << 20));
    let sequence =
        if url.path() == "/reliable" { Some(create(&mut client, url).await?) } else { None };
    for (message, number) in (first..MESSAGES).step_by(SENDERS as usize).zip(1..) {
        let mut payload = traffic.message(message);
        if let Some(id) = &sequence {
            let header = format!(
                "<s:Header><Sequence xmlns='{RM}'><Identifier>{id}</Identifier><MessageNumber>{number}</MessageNumber></Sequence></s:Header>"
            );
            payload.body = str::from_utf8(&payload.body)?.replacen(EMPTY_HEADER, &header, 1).into();
        }
        let answer = client.post(url, payload).await?;
        ensure!(answer.status.is_success(), "the node answered {}", answer.status);
    }
    Ok(())
}

pub async fn measure(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let more = "[nodes.hq.queues.bench]\n[nodes.branch.endpoints]\n\
        plain = { to = 'bench@hq', mode = 'send' }\nreliable = { to = 'bench@hq', mode = 'send', reliable_messaging = true }";
    let traffic = Traffic::new(filler_with(ByteSize::kib(1), EMPTY_HEADER), SENDERS);
    let to: Address = "bench@hq".parse()?;
    for (path, title) in [("plain", "64 plain senders"), ("reliable", "64 sequences")] {
        let chain = Network::chain(data, Encoding::Binary, Keys::None, more).await?;
        let url = chain.url("branch")?.join(path)?;
        let mut hq = chain.client("hq")?;
        let mut receiver = Receiver::of(&traffic);
        let start = Instant::now();
        tokio::try_join!(
            try_join_all((0..SENDERS).map(|first| send(&traffic, &url, first))),
            receiver.consume(&mut hq, &to.name, MESSAGES)
        )?;
        report.begin(title);
        report.rate("sent, verified and acknowledged", MESSAGES, start.elapsed());
    }
    Ok(())
}
