//! SIGHUP: reads rights and certificates again. If anything is wrong, the old ones stay.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::Signal;

use super::guard::Guard;
use super::station::Station;
use crate::topology::Topology;

/// Where a node's settings come from.
#[derive(Clone)]
pub struct Sources {
    pub topology: PathBuf,
    pub keys: Option<PathBuf>,
}

pub async fn on_hangup(station: Arc<Station>, sources: Sources, mut hangups: Signal) {
    while hangups.recv().await.is_some() {
        match reload(&station, &sources).await {
            Ok(()) => tracing::info!("reloaded rights and certificates"),
            Err(error) => {
                tracing::error!(cause = ?format!("{error:#}"), "cannot reload; nothing has changed")
            }
        }
    }
}

async fn reload(station: &Station, sources: &Sources) -> anyhow::Result<()> {
    let topology = Arc::new(Topology::load(&sources.topology)?);
    let guard = Arc::new(Guard::load(&station.me, topology, sources.keys.as_deref())?);
    let rights = guard.rights.clone();
    station.guards.send_replace(guard);
    // No commit can undo this: the core keeps its rights when it goes back to the disk.
    let _ = station.node.run(|core| core.change_rights(rights)).await;
    Ok(())
}
