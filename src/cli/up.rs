//! `waystation up`: a whole network in one process.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::run::ExposureFlag;
use crate::daemon;
use crate::daemon::{Addresses, Launch, Sources};
use crate::platform::process::become_server;
use crate::topology::Topology;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topology file
    file: PathBuf,
    /// Each node keeps its messages in a folder of its name here
    #[arg(long, value_name = "DIR", default_value = "waystation-data")]
    data: PathBuf,
    /// The folder that `waystation keys` made
    #[arg(long, value_name = "DIR", conflicts_with = "insecure")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    exposure: ExposureFlag,
}

pub async fn execute(Arguments { file, data, keys, exposure }: Arguments) -> anyhow::Result<()> {
    let topology = Arc::new(Topology::load(&file)?);
    let stop = become_server()?;
    let mut nodes = JoinSet::new();
    for name in topology.nodes.keys() {
        let name = name.clone();
        let launch = Launch {
            topology: topology.clone(),
            sources: Sources {
                topology: file.clone(),
                keys: keys.as_ref().map(|keys| keys.join(name.as_str())),
                addresses: Addresses::default(),
            },
            node: name.clone(),
            data: data.join(name.as_str()),
            exposure: exposure.get(),
            stand_in: None,
        };
        let span = tracing::info_span!("node", %name);
        let stop = stop.clone();
        let node = async move {
            // When one node fails, all stop: half a network would only puzzle its user.
            let _all_stop = stop.clone().drop_guard();
            daemon::run(launch, stop).await.with_context(|| format!("node `{name}`"))
        };
        nodes.spawn(node.instrument(span));
    }
    nodes.join_all().await.into_iter().collect()
}
