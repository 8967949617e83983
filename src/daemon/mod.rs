//! A running node: its listeners, links and pushes, around the single writer.
//!
//! It opens the store and the ports, joins the other folders, and decides nothing about a message.

mod active;
mod listeners;
mod routes;
mod sources;
mod standby;
mod workers;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;

use self::active::ActiveNode;
use self::listeners::Listeners;
use crate::admin;
use crate::model::NodeName;
use crate::platform::files::read_text;
use crate::platform::process::ReloadRequests;
use crate::security::folder::{NodeFolder, Readers, write};
use crate::service::ActiveConfig;
use crate::store::{self, Access, Sqlite};
use crate::topology::{HostPort, Topology};

pub use self::sources::{Addresses, Sources};

pub struct Launch {
    pub topology: Arc<Topology>,
    pub sources: Sources,
    pub node: NodeName,
    pub data: PathBuf,
    pub exposure: Exposure,
    /// In a replay, this address gets every request that is meant for a service.
    pub stand_in: Option<std::net::SocketAddr>,
}

#[derive(Clone, Copy)]
pub enum Exposure {
    LoopbackOnly,
    /// The operator accepts that anyone who can connect can do anything.
    Insecure,
}

/// Runs a node until `stop`, and then drains it.
pub async fn run(launch: Launch, stop: CancellationToken) -> anyhow::Result<()> {
    let Launch { topology, sources, node: me, data, exposure, .. } = &launch;
    // From here on, a request to reload does not end the process.
    let _hangups = ReloadRequests::listen()?;
    let settings = topology.node(me)?;
    for (key, address) in settings.listeners() {
        ensure!(
            address.is_loopback()
                || sources.keys.is_some()
                || matches!(exposure, Exposure::Insecure),
            "`{key}` of node `{me}` is {address}, which is not loopback; without keys anyone who can connect could read and send, so give it --keys, or else --insecure"
        );
    }
    let config = Arc::new(ActiveConfig::load(me, topology.clone(), sources.keys.as_deref())?);
    let listen = async || {
        let listeners = Listeners::bind(settings).await?;
        if let Some(admin) = &settings.admin {
            announce(data, me, admin, sources)?;
        }
        anyhow::Ok(listeners)
    };
    if Access::of(topology, me)?.is_some() {
        let _lock = store::lock(data)?;
        ensure!(
            !data.join(store::FILE).exists(),
            "{} holds a SQLite store, and the topology names PostgreSQL; move it with `waystation store migrate`",
            data.display()
        );
        standby::take_turns(&launch, config, &listen().await?, &stop).await?;
    } else {
        let store = Sqlite::open(data)?;
        let mut active =
            ActiveNode::begin(&launch, config, store::claim(Box::new(store), me)?, &stop)?;
        let served = async { active.serve(&launch, &listen().await?).await }.await;
        active.drain().await.and(served)?;
    }
    tracing::info!("stopped");
    Ok(())
}

/// Leaves in the data folder what the command line needs to reach the operator API.
fn announce(data: &Path, me: &NodeName, admin: &HostPort, sources: &Sources) -> anyhow::Result<()> {
    let keys = sources.keys.clone().map(NodeFolder).filter(|_| !admin.is_loopback());
    if let Some(keys) = &keys {
        write(&data.join("ca.pem"), &read_text(&keys.ca())?, Readers::Anyone)?;
    }
    write(&data.join(admin::NODE_FILE), &format!("{me}\n"), Readers::Anyone)?;
    let host = if admin.is_wildcard() { "localhost".into() } else { admin.host.to_string() };
    let scheme = if keys.is_some() { "https" } else { "http" };
    write(
        &data.join(admin::URL_FILE),
        &format!("{scheme}://{host}:{}\n", admin.port),
        Readers::Anyone,
    )
}
