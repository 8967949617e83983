//! A running node: its listeners, links and pushes, around the single writer.

mod admin;
mod audit;
mod bulk;
mod channels;
mod delivery;
mod gateway;
mod guard;
pub mod operator;
mod peers;
mod protection;
mod queue_service;
mod reload;
mod routes;
mod station;
mod sweep;

use self::channels::PrivateChannel;
use crate::security::folder::{NodeFolder, Readers, read_text, write};
use std::path::Path;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::delivery::{STAND_IN_FOR, Verdict};
use self::guard::Guard;
pub use self::reload::Sources;
use self::routes::{Audience, Routes};
use self::station::Station;
use crate::model::NodeName;
use crate::net::server::{self, Tasks};
use crate::node::{Live, Writer};
use crate::store::SqliteStore;
use crate::topology::{HostPort, Topology};

/// How long requests and pushes that are under way get to finish.
const DRAIN: Duration = Duration::from_secs(10);

pub struct Launch {
    pub topology: Arc<Topology>,
    pub sources: Sources,
    pub node: NodeName,
    pub data: PathBuf,
    pub exposure: Exposure,
    /// For a replay: it gets every request that is meant for a service.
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
    let hangups = signal(SignalKind::hangup())?;
    let settings = topology.node(me)?;
    for (key, address) in settings.listeners() {
        ensure!(
            address.is_loopback()
                || sources.keys.is_some()
                || matches!(exposure, Exposure::Insecure),
            "`{key}` of node `{me}` is {address}, which is not loopback; without keys anyone who can connect could read and send, so give it --keys, or else --insecure"
        );
    }
    let guard = Guard::load(me, topology.clone(), sources.keys.as_deref())?;
    let store = SqliteStore::open(data, settings.disk_quota.map(|quota| quota.as_u64()))?;
    let mut listeners = vec![(
        bind(&settings.listen).await?,
        if settings.peer_listen.is_some() {
            Audience::Applications
        } else {
            Audience::ApplicationsAndPeers
        },
    )];
    for (address, audience) in
        [(&settings.peer_listen, Audience::Peers), (&settings.admin, Audience::Operators)]
    {
        if let Some(address) = address {
            listeners.push((bind(address).await?, audience));
        }
    }

    if let Some(admin) = &settings.admin {
        announce(data, admin, sources)?;
    }
    let tasks = Tasks { stopping: stop.child_token(), ..Tasks::default() };
    let (live, (private_channel, challenges)) = (Arc::<Live>::default(), PrivateChannel::new());
    let writer = Writer::start(
        me.clone(),
        guard.rights.clone(),
        live.clone(),
        Box::new(store),
        tasks.stopping.clone().drop_guard(),
    )?;
    let station = Arc::new(Station::new(
        &launch,
        guard,
        writer.node.clone(),
        (live, private_channel),
        tasks.clone(),
    )?);
    tasks.spawn_until_stop(channels::sweep(station.clone()));
    tasks.spawn_until_stop(PrivateChannel::serve(station.clone(), challenges));
    tasks.spawn_until_stop(reload::on_hangup(station.clone(), hangups));
    tasks.spawn_until_stop(reload::warn_daily(station.clone()));
    tasks.spawn_until_stop(audit::record_incidents(station.clone()));
    let started = start(&station, listeners).await;
    if started.is_ok() {
        tracing::info!(listen = %station.guard().settings.listen, data = %data.display(), "serving");
        tasks.stopping.cancelled().await;
    }

    tasks.stopping.cancel();
    tasks.tracker.close();
    if tokio::time::timeout(DRAIN, tasks.tracker.wait()).await.is_err() {
        tracing::warn!("some requests or pushes did not finish; the pushes will be made again");
    }
    tokio::task::spawn_blocking(|| writer.stop()).await??;
    started.inspect(|()| tracing::info!("stopped"))
}

async fn start(
    station: &Arc<Station>,
    listeners: Vec<(TcpListener, Audience)>,
) -> anyhow::Result<()> {
    station.paused_links.send_replace(station.node.run(crate::node::Core::paused_links).await?);
    station.crew.lock().await.relieve(station, delivery::Shift::plan(station, &station.guard())?);
    delivery::start(station);
    for (listener, audience) in listeners {
        server::serve(listener, Routes::new(station.clone(), audience), &station.tasks);
    }
    Ok(())
}

async fn bind(address: &HostPort) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address.to_string())
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Leaves in the data folder what the command line needs to reach the operator API.
fn announce(data: &Path, admin: &HostPort, sources: &Sources) -> anyhow::Result<()> {
    let keys = sources.keys.clone().map(NodeFolder).filter(|_| !admin.is_loopback());
    keys.iter().try_for_each(|keys| {
        write(&data.join("ca.pem"), &read_text(&keys.ca())?, Readers::Anyone)
    })?;
    let host = if admin.is_wildcard() { "localhost".into() } else { admin.host.to_string() };
    let scheme = if keys.is_some() { "https" } else { "http" };
    write(
        &data.join(operator::URL_FILE),
        &format!("{scheme}://{host}:{}\n", admin.port),
        Readers::Anyone,
    )
}
