//! Calls from an application to a service two hops away, which answers each with its own request.

use std::num::NonZeroU32;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytesize::ByteSize;
use futures_util::future::try_join_all;
use hyper::StatusCode;
use tokio::net::TcpListener;

use super::envelopes::order;
use super::traffic::Traffic;
use super::{Report, TIMEOUT};
use crate::harness::{Keys, Network, policy_line};
use crate::model::{Address, Encoding, Payload, Protection, parse_duration};
use crate::net::server::{self, Handler, Request, Response, Tasks};
use crate::net::{self, Socket};

const LATENCY_SAMPLES: u32 = 300;
/// They wait for the links to open.
const WARM_UP: u32 = 20;

#[derive(clap::Parser)]
#[group(skip)]
pub struct Arguments {
    /// How many calls to make. A quarter as many are then made under `sign-encrypt`
    #[arg(long, default_value = "20000")]
    calls: NonZeroU32,
    /// The size of each request, and of its reply
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// How many connections call at once
    #[arg(long, default_value = "64", value_parser = clap::value_parser!(u32).range(1..=5000))]
    callers: u32,
    /// How long the service takes for each call
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    service_time: Duration,
}

impl Default for Arguments {
    fn default() -> Self {
        clap::Parser::parse_from(["call"])
    }
}

struct Echo {
    takes: Duration,
    runs: Arc<AtomicU32>,
}

impl Handler for Echo {
    async fn handle(&self, request: Request, _: &Socket) -> Response {
        let (head, body) = request.into_parts();
        let body =
            net::body::read_response(&head.headers, body, u64::MAX).await.unwrap_or_default();
        self.runs.fetch_add(u32::from(!body.is_empty()), Ordering::Relaxed);
        if !self.takes.is_zero() {
            tokio::time::sleep(self.takes).await;
        }
        let echo = Payload { soap_action: None, ..net::payload(&head.headers, body) };
        server::respond_with(StatusCode::OK, echo)
    }
}

pub async fn measure(load: &Arguments, data: &Path, report: &mut Report) -> anyhow::Result<()> {
    ensure!(load.size <= ByteSize::mib(64), "--size is over the limit of 64 MiB");
    let title = format!("calls of {}, {} callers", load.size, load.callers);
    report.begin(&title);
    measure_under(None, load.calls.get(), load, data, report).await?;
    report.begin(format!("{title}, {}", Protection::SignEncrypt));
    measure_under(Some(Protection::SignEncrypt), load.calls.get().div_ceil(4), load, data, report)
        .await
}

async fn measure_under(
    policy: Option<Protection>,
    calls: u32,
    load: &Arguments,
    data: &Path,
    report: &mut Report,
) -> anyhow::Result<()> {
    let tasks = Tasks::default();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut queue =
        format!("[nodes.hq.queues.bench]\ndeliver = 'http://{}/'\n", listener.local_addr()?);
    if let Some(policy) = policy {
        queue += &format!("deliver_as = 'billing'\n{}", policy_line(policy));
    }
    let runs = Arc::new(AtomicU32::new(0));
    server::serve(listener, Echo { takes: load.service_time, runs: runs.clone() }, &tasks);
    let _serving = tasks.stopping.drop_guard();
    let keys = if policy.is_some() { Keys::Issued } else { Keys::None };
    let chain = Network::chain(data, Encoding::Binary, keys, &queue).await?;

    let lone = Traffic::new(order(load.size), 1);
    let lone_calls = WARM_UP + LATENCY_SAMPLES.min(calls);
    let latencies = call_in_turn(&chain, &lone, 0..lone_calls).await?.split_off(WARM_UP as usize);

    let traffic = Traffic::new(order(load.size), load.callers);
    let callers = (0..load.callers).map(|first| call_in_turn(&chain, &traffic, first..calls));
    let before = chain.total_usage()?;
    let start = Instant::now();
    try_join_all(callers).await?;
    let taken = start.elapsed();
    let after = chain.total_usage()?;
    let (runs, made) = (runs.load(Ordering::Relaxed), lone_calls + calls);
    ensure!(runs == made, "the service ran {runs} calls, and {made} were made");

    report.rate("called, answered and verified", calls, taken);
    report.cpu("CPU a call, all nodes", after.cpu - before.cpu, calls);
    report.memory("peak memory, largest node", after.memory);
    report.latencies(latencies);
    Ok(())
}

/// Makes one caller's share of these calls, and gives the time that each took.
async fn call_in_turn(
    chain: &Network,
    traffic: &Traffic,
    numbers: Range<u32>,
) -> anyhow::Result<Vec<Duration>> {
    let to: Address = "bench@hq".parse()?;
    let mut client = chain.client("branch")?;
    let mut times = Vec::new();
    for number in numbers.step_by(traffic.senders as usize) {
        let start = Instant::now();
        let answer = client.call(&to, traffic.message(number), &traffic.options, TIMEOUT).await?;
        times.push(start.elapsed());
        let is_its_own = traffic.number_of(&answer.payload.body) == Some(number);
        ensure!(is_its_own, "call {number} got a reply that is not its own");
    }
    Ok(times)
}
