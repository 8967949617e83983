//! Where a node's topology and keys come from: at the start, and again at each reload.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;

use crate::model::NodeName;
use crate::service::ActiveConfig;
use crate::topology::{HostPort, Topology};

/// Where a node's settings come from.
#[derive(Clone)]
pub struct Sources {
    pub topology: PathBuf,
    pub keys: Option<PathBuf>,
    pub addresses: Addresses,
}

/// In place of the topology's, for one of several processes that are the same node.
#[derive(Clone, Default, clap::Args)]
pub struct Addresses {
    /// In place of the node's `listen`, for a standby
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<HostPort>,
    /// In place of its `peer_listen`
    #[arg(long, value_name = "ADDRESS")]
    peer_listen: Option<HostPort>,
    /// In place of its `admin`
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<HostPort>,
    /// In place of its `plain_listen`
    #[arg(long, value_name = "ADDRESS")]
    plain_listen: Option<HostPort>,
}

impl Sources {
    pub fn topology(&self, me: &NodeName) -> anyhow::Result<Arc<Topology>> {
        let mut topology = Topology::load(&self.topology)?;
        let Addresses { listen, peer_listen, admin, plain_listen } = self.addresses.clone();
        ensure!(
            plain_listen.as_ref().is_none_or(HostPort::is_loopback),
            "--plain-listen must be loopback"
        );
        if let Some(node) = topology.nodes.get_mut(me) {
            node.listen = listen.unwrap_or_else(|| node.listen.clone());
            node.peer_listen = peer_listen.or(node.peer_listen.take());
            node.admin = admin.or(node.admin.take());
            node.plain_listen = plain_listen.or(node.plain_listen.take());
        }
        Ok(topology.into())
    }

    pub(super) fn reread(&self, me: &NodeName, old: &ActiveConfig) -> anyhow::Result<ActiveConfig> {
        let config = ActiveConfig::load(me, self.topology(me)?, self.keys.as_deref())?;
        ensure!(
            config.settings.has_place_of(&old.settings),
            "a change to this node's addresses or store needs a restart"
        );
        Ok(config)
    }
}
