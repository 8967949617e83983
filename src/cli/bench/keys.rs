//! Order by key: many keys beside a stuck one, and a slow service with one key and with many.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytesize::ByteSize;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

use super::envelopes::filler;
use super::{Report, TIMEOUT};
use crate::envelope::queue::Outgoing;
use crate::harness::{Keys, Network, nodes_on_loopback, within};
use crate::model::{Address, Payload};
use crate::net::server::{self, Handler, Request, Response, Tasks};
use crate::net::{self, Socket};

const MANY_KEYS: u32 = 100_000;
const CONCURRENCY: u32 = 32;
const SLOW: Duration = Duration::from_millis(10);
const MESSAGES_PER_KEY: u32 = 400;
const STUCK: &str = "stuck";

/// A message's action is its key, a slash, and its number in that key.
#[derive(Default)]
struct Arrivals {
    due: HashMap<String, u32>,
    count: u32,
    out_of_order: u32,
}

struct Service {
    delay: Duration,
    arrivals: Arc<Mutex<Arrivals>>,
}

impl Handler for Service {
    async fn handle(&self, request: Request, _: &Socket) -> Response {
        let (head, body) = request.into_parts();
        let _ = net::body::read_response(&head.headers, body, u64::MAX).await;
        let action = net::payload(&head.headers, ()).soap_action.unwrap_or_default();
        let Some((key, number)) = action.split_once('/').filter(|(key, _)| *key != STUCK) else {
            return server::respond_with(StatusCode::FORBIDDEN, Payload::default());
        };
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let mut arrivals = self.arrivals.lock();
        let due = arrivals.due.entry(key.to_owned()).or_default();
        let is_due = number == std::mem::replace(due, *due + 1).to_string();
        arrivals.count += 1;
        arrivals.out_of_order += u32::from(!is_due);
        server::respond_with(StatusCode::ACCEPTED, Payload::default())
    }
}

/// One node, whose queue is pushed in order by key.
struct Rig {
    network: Network,
    arrivals: Arc<Mutex<Arrivals>>,
    _serving: DropGuard,
}

impl Rig {
    async fn start(data: &Path, delay: Duration) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let tasks = Tasks::default();
        let queue = format!(
            "queues.bench = {{ deliver = 'http://{}/', order = 'key', concurrency = {CONCURRENCY} }}\n",
            listener.local_addr()?
        );
        let arrivals = Arc::<Mutex<Arrivals>>::default();
        server::serve(listener, Service { delay, arrivals: arrivals.clone() }, &tasks);
        let topology = nodes_on_loopback([("hq", "shop")], |_| queue.clone())?;
        let network = Network::start(data, &topology, Keys::None, Vec::new()).await?;
        Ok(Self { network, arrivals, _serving: tasks.stopping.drop_guard() })
    }

    async fn switch(&self, verb: &str) -> anyhow::Result<()> {
        let mut admin = self.network.admin("hq")?;
        admin
            .send(Method::POST, admin.url(&["queues", "bench", verb]), bytes::Bytes::new().into())
            .await
    }

    /// Each is a key and a number. The queue stays paused.
    async fn fill(&self, messages: impl Iterator<Item = (String, u32)>) -> anyhow::Result<()> {
        self.switch("pause").await?;
        let mut client = self.network.client("hq")?;
        let to = "bench@hq".parse::<Address>()?;
        let template = filler(ByteSize::kib(1));
        let mut messages = messages.map(|(key, number)| {
            let payload =
                Payload { soap_action: Some(format!("{key}/{number}")), ..template.clone() };
            Outgoing { key: Some(key), ..Outgoing::new(to.clone(), payload) }
        });
        while let batch @ [_, ..] = &Vec::from_iter(messages.by_ref().take(1000))[..] {
            client.enqueue(batch.to_vec()).await?;
        }
        Ok(())
    }

    async fn drain(&self, count: u32) -> anyhow::Result<Duration> {
        let start = Instant::now();
        self.switch("resume").await?;
        within(5 * TIMEOUT, "the pushes", async || Ok(self.arrivals.lock().count >= count)).await?;
        ensure!(self.arrivals.lock().out_of_order == 0, "a key's messages came out of order");
        Ok(start.elapsed())
    }
}

pub async fn measure(backlog: u32, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    report.begin("a service that takes 10 ms");
    for keys in [1, CONCURRENCY] {
        let rig = Rig::start(data, SLOW).await?;
        let count = keys * MESSAGES_PER_KEY;
        rig.fill((0..count).map(|number| ((number % keys).to_string(), number / keys))).await?;
        report.rate(format!("keys: {keys}"), count, rig.drain(count).await?);
    }
    for stuck in [1, backlog] {
        report.begin(format!("{MANY_KEYS} keys, and {stuck} behind a stuck one"));
        let rig = Rig::start(data, Duration::ZERO).await?;
        rig.fill((0..=stuck).map(|number| (STUCK.to_owned(), number))).await?;
        rig.fill((0..MANY_KEYS).map(|key| (key.to_string(), 0))).await?;
        // So that the figures are those of finding and pushing, from a cold start.
        rig.network.kill("hq")?;
        rig.network.launch("hq").await?;
        report.rate("pushed", MANY_KEYS, rig.drain(MANY_KEYS).await?);
        let usage = rig.network.usage("hq")?;
        report.cpu("CPU a message", usage.cpu, MANY_KEYS);
        report.memory("peak memory", usage.memory);
    }
    Ok(())
}
