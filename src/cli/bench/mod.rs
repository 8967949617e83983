//! `waystation bench`: the loads behind the published figures. `docs/performance.md` has the methods.

mod archive;
mod backlog;
mod bursts;
mod call;
mod channels;
mod conditions;
mod envelopes;
mod growth;
mod keys;
mod push;
mod receiver;
mod relay;
mod report;
mod routing;
mod sender;
mod sequences;
mod traffic;

use std::path::PathBuf;
use std::time::Duration;

use self::report::Report;
use crate::harness::interruptible;
use crate::platform::process;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    other: Option<Workload>,
    #[command(flatten)]
    relay: relay::Arguments,
    /// A folder on the disk to measure [default: the temporary folder]
    #[arg(long, value_name = "DIR", global = true)]
    data: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Workload {
    /// The relay in each of its published forms, `push` and `call`
    Suite,
    /// Calls to a service, plain and protected
    Call(call::Arguments),
    /// Ordered pushes to a service that answers at once
    Push,
    /// Order by key: what keys gain with a slow service, and what a stuck key's backlog costs
    Keys {
        #[arg(default_value = "1000000", value_parser = clap::value_parser!(u32).range(1..))]
        backlog: u32,
    },
    /// Intake, restarts, memory and drain with a backlog
    Backlog {
        #[arg(default_value = "100000", value_parser = clap::value_parser!(u32).range(1000..))]
        messages: u32,
    },
    /// Searches and memory, in archives of this many messages and of a tenth as many
    Archive {
        #[arg(default_value = "1000000", value_parser = clap::value_parser!(u32).range(1000..))]
        messages: u32,
    },
    /// The stall and the memory of a wide fanout, and of releasing many early arrivals
    Bursts,
    /// The cost of a hop in a chain of nodes
    Chain {
        #[arg(default_value = "30", value_parser = clap::value_parser!(u16).range(2..=64))]
        nodes: u16,
    },
    /// The cost of a hop between the spokes of a hub
    Hub {
        #[arg(default_value = "500", value_parser = clap::value_parser!(u16).range(2..=2000))]
        spokes: u16,
    },
    /// How work spreads over edge nodes, and over relays on equal paths
    Spread {
        /// Origins, and as many destinations
        #[arg(value_parser = clap::value_parser!(u8).range(1..=30))]
        edges: u8,
        #[arg(value_parser = clap::value_parser!(u8).range(1..=30))]
        relays: u8,
    },
    /// The cost of routing with 100 bindings, and with 100,000
    Routing,
    /// 64 WS-ReliableMessaging sequences, beside 64 plain senders
    Sequences,
    /// The cost of 100,000 pending delivery conditions
    Conditions,
    /// 1,000 subscribers on one channel
    Channels,
}

pub async fn execute(Arguments { other, relay, data, json }: Arguments) -> anyhow::Result<()> {
    process::allow_many_connections();
    let data = &data.unwrap_or_else(std::env::temp_dir);
    let mut report = Report::default();
    interruptible(async {
        let report = &mut report;
        match other {
            None => relay::measure(&relay, data, report).await,
            Some(Workload::Suite) => {
                for relay in relay.published() {
                    relay::measure(&relay, data, report).await?;
                }
                push::measure(data, report).await?;
                call::measure(&call::Arguments::default(), data, report).await
            }
            Some(Workload::Call(load)) => call::measure(&load, data, report).await,
            Some(Workload::Push) => push::measure(data, report).await,
            Some(Workload::Keys { backlog }) => keys::measure(backlog, data, report).await,
            Some(Workload::Backlog { messages }) => backlog::measure(messages, data, report).await,
            Some(Workload::Chain { nodes }) => growth::chain(nodes.into(), data, report).await,
            Some(Workload::Hub { spokes }) => growth::hub(spokes.into(), data, report).await,
            Some(Workload::Spread { edges, relays }) => {
                growth::spread(edges.into(), relays.into(), data, report).await
            }
            Some(Workload::Archive { messages }) => archive::measure(messages, data, report).await,
            Some(Workload::Bursts) => bursts::measure(data, report).await,
            Some(Workload::Sequences) => sequences::measure(data, report).await,
            Some(Workload::Routing) => routing::measure(report),
            Some(Workload::Channels) => channels::measure(data, report).await,
            Some(Workload::Conditions) => conditions::measure(data, report).await,
        }
    })
    .await?;
    if json { report.print_json() } else { report.print_table() }
}
