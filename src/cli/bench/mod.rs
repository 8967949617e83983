//! `waystation bench`: the loads behind the published figures. `docs/performance.md` has the methods.

mod channels;
mod conditions;
mod relay;
mod routing;

use std::time::Duration;

use bytesize::ByteSize;

use super::network::interruptible;
use crate::model::Payload;
use crate::soap::Version;
use crate::soap::xml::Writer;

const PATIENCE: Duration = Duration::from_secs(30);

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
    /// The cost of 100,000 pending delivery conditions
    Conditions,
    /// 1,000 subscribers on one channel
    Channels,
}

pub async fn execute(Arguments { other, relay }: Arguments) -> anyhow::Result<()> {
    super::run::allow_many_connections();
    match other {
        None => interruptible(relay::measure(relay)).await,
        Some(Workload::Routing) => routing::measure(),
        Some(Workload::Channels) => interruptible(channels::measure()).await,
        Some(Workload::Conditions) => interruptible(conditions::measure()).await,
    }
}

fn envelope(size: ByteSize) -> Payload {
    let write = |filler: &str| {
        Writer::document(|xml| {
            Version::V11.envelope(xml).children(|xml| {
                xml.tag("s:Body")
                    .children(|xml| xml.tag("Order").attribute("xmlns", "urn:bench").text(filler))
            });
        })
    };
    let filler = std::iter::repeat_with(fastrand::alphanumeric)
        .take((size.as_u64() as usize).saturating_sub(write("").len()));
    Payload {
        content_type: Some(Version::V11.content_type()),
        soap_action: Some("\"urn:bench/Order\"".into()),
        body: write(&filler.collect::<String>()).into(),
    }
}
