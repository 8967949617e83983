//! `waystation run`: one node, until it is told to stop.

use std::path::PathBuf;

use crate::daemon;
use crate::daemon::{Addresses, Exposure, Launch, Sources};
use crate::model::NodeName;
use crate::platform::process::become_server;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topology file
    file: PathBuf,
    /// Which of its nodes this is
    #[arg(long, value_name = "NAME")]
    node: NodeName,
    /// Where the node keeps its messages; made if it is missing
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// This node's own folder from `waystation keys`
    #[arg(long, value_name = "DIR", conflicts_with = "insecure")]
    keys: Option<PathBuf>,
    /// Send every request that is meant for a service here instead, as `replay` does
    #[arg(long, value_name = "ADDRESS", hide = true)]
    stand_in: Option<std::net::SocketAddr>,
    #[command(flatten)]
    exposure: ExposureFlag,
    #[command(flatten)]
    addresses: Addresses,
}

#[derive(clap::Args)]
pub struct ExposureFlag {
    /// Serve plain HTTP beyond loopback, where anyone who can connect can read and send
    #[arg(long)]
    insecure: bool,
}

impl ExposureFlag {
    pub fn get(&self) -> Exposure {
        if self.insecure { Exposure::Insecure } else { Exposure::LoopbackOnly }
    }
}

pub async fn execute(
    Arguments { file, node, data, keys, stand_in, exposure, addresses }: Arguments,
) -> anyhow::Result<()> {
    let sources = Sources { topology: file, keys, addresses };
    let topology = sources.topology(&node)?;
    daemon::run(
        Launch { topology, sources, node, data, stand_in, exposure: exposure.get() },
        become_server()?,
    )
    .await
}
