//! `waystation bench`: the loads behind the published figures. `docs/performance.md` has the methods.

mod relay;
mod routing;

use super::network::interruptible;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    other: Option<Workload>,
    #[command(flatten)]
    relay: relay::Arguments,
}

#[derive(clap::Subcommand)]
enum Workload {
    /// The cost of routing with 100 bindings, and with 100,000
    Routing,
}

pub async fn execute(Arguments { other, relay }: Arguments) -> anyhow::Result<()> {
    match other {
        None => interruptible(relay::measure(relay)).await,
        Some(Workload::Routing) => routing::measure(),
    }
}
