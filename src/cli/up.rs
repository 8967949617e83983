//! `waystation up`: a whole network in one process.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::run::{ExposureFlag, become_server};
use crate::http::{self, Launch};
use crate::topology::Topology;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topology file
    file: PathBuf,
    /// Each node keeps its messages in a folder of its name here
    #[arg(long, value_name = "DIR", default_value = "waystation-data")]
    data: PathBuf,
    #[command(flatten)]
    exposure: ExposureFlag,
}

pub async fn execute(Arguments { file, data, exposure }: Arguments) -> anyhow::Result<()> {
    let topology = Arc::new(Topology::load(&file)?);
    let stop = become_server()?;
    let mut nodes = JoinSet::new();
    for name in topology.nodes.keys() {
        let name = name.clone();
        let launch = Launch {
            topology: topology.clone(),
            node: name.clone(),
            data: data.join(name.as_str()),
            exposure: exposure.get(),
        };
        let (span, stop) = (tracing::info_span!("node", %name), stop.clone());
        let node = async move {
            // When one node fails, all stop: half a network would only puzzle its user.
            let _all_stop = stop.clone().drop_guard();
            http::run(launch, stop).await.with_context(|| format!("node `{name}`"))
        };
        nodes.spawn(node.instrument(span));
    }
    nodes.join_all().await.into_iter().collect()
}
