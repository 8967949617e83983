//! A topology's network on loopback, with temporary data, links that can be cut, and nothing outside.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use toml::{Table, Value};

use super::Settings;
use super::fixture::{Action, Fixture, StepSource};
use super::stand_in::StandIn;

use crate::engine::overview::Stats;
use crate::harness::{Keys, Network, free_address, within};
use crate::model::{Address, Name, NodeName, Status};
use crate::recording::StepKeys;
use crate::topology::{Routes, Topology};

struct Wire {
    ends: BTreeSet<NodeName>,
    is_cut: watch::Sender<bool>,
    _relay: AbortOnDropHandle<()>,
}

pub struct Stage {
    pub network: Network,
    /// The topology as its author wrote it.
    pub topology: Topology,
    pub stand_in: StandIn,
    pub unread: BTreeSet<Address>,
    wires: Vec<Wire>,
    default_sender: Option<Address>,
    timeout: Duration,
}

fn tables<'a>(
    parent: &'a mut Table,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Table)> + use<'a> {
    let inner = parent.get_mut(key).and_then(Value::as_table_mut).into_iter().flatten();
    inner.filter_map(|(name, value)| Some((name, value.as_table_mut()?)))
}

impl Stage {
    pub async fn set(file: &Path, fixture: &Fixture, settings: &Settings) -> anyhow::Result<Self> {
        let (topology, mut table) = Topology::load_with_keys(file)?;
        table.remove("fleet");
        check_names(&topology, fixture, settings)?;
        let keys = if topology.policies().next().is_some() { Keys::Issued } else { Keys::None };
        let mut listeners = BTreeMap::new();
        for (name, node) in tables(&mut table, "nodes") {
            node.retain(|key, _| {
                !matches!(key, "peer_listen" | "plain_listen" | "public_url" | "disk_quota")
                    && !key.starts_with("store")
            });
            if let Some(service) = node.get_mut("channel_service").and_then(Value::as_table_mut) {
                service.retain(|key, _| !key.starts_with("authenticator"));
            }
            // A fixture names an endpoint by its path alone, so the first of each path stands for all hosts.
            if let Some(endpoints) = node.get_mut("endpoints").and_then(Value::as_table_mut) {
                let mut paths = std::collections::BTreeSet::new();
                endpoints.retain(|name, endpoint| {
                    if let Some(keys) = endpoint.as_table_mut() {
                        keys.retain(|key, _| !matches!(key, "host" | "acknowledge"));
                    }
                    paths.insert(
                        endpoint
                            .get("path")
                            .and_then(Value::as_str)
                            .map_or_else(|| format!("/{name}"), String::from),
                    )
                });
            }
            let listen = free_address()?;
            node.extend([
                ("listen".into(), listen.to_string().into()),
                ("admin".into(), free_address()?.to_string().into()),
            ]);
            listeners.insert(name.clone(), listen);
            if let Some(apps) = node.entry("apps").or_insert(Table::new().into()).as_table_mut() {
                apps.entry(Name::anonymous().to_string()).or_insert(Table::new().into());
            }
            for (queue, settings) in tables(node, "queues") {
                push_to_stand_in(
                    &format!("{queue}@{name}").parse()?,
                    settings,
                    &topology,
                    fixture,
                )?;
            }
        }
        let mut wires = Vec::new();
        let links = table
            .get_mut("links")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter_map(Value::as_table_mut);
        for (link, settings) in links.zip(&topology.links) {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let is_cut = watch::Sender::new(false);
            link.retain(|key, _| matches!(key, "from" | "to" | "encoding"));
            link.insert("cost".into(), settings.cost().cast_signed().into());
            link.insert("url".into(), format!("http://{}", listener.local_addr()?).into());
            let relay =
                tokio::spawn(relay(listener, listeners[settings.to.as_str()], is_cut.subscribe()));
            wires.push(Wire {
                ends: [settings.from.clone(), settings.to.clone()].into(),
                is_cut,
                _relay: AbortOnDropHandle::new(relay),
            });
        }
        let stand_in = StandIn::start().await?;

        let flags = vec!["--stand-in".into(), stand_in.address.to_string()];
        let network =
            Network::start(&std::env::temp_dir(), &table.to_string(), keys, flags).await?;
        let unread = fixture.unread.clone();
        let default_sender = settings.from.clone();
        Ok(Self {
            network,
            topology,
            stand_in,
            unread,
            wires,
            default_sender,
            timeout: settings.timeout,
        })
    }

    pub fn sender(
        &self,
        keys: &StepKeys,
        to: Option<&Address>,
        path: &str,
    ) -> anyhow::Result<Address> {
        let anonymous = |node: &NodeName| Address::new(&Name::anonymous(), node);
        let path = path.split('?').next().unwrap_or(path);
        let by_endpoint = || {
            let mut nodes = self.topology.nodes.iter();
            nodes
                .find(|(_, node)| {
                    node.endpoints.iter().any(|(name, endpoint)| endpoint.path(name) == path)
                })
                .map(|(name, _)| anonymous(name))
        };
        let farthest = |to: &Address| {
            let routes = Routes::from(&self.topology, &to.node, |_| true);
            self.topology
                .nodes
                .keys()
                .rev()
                .max_by_key(|node| routes.to(node).map(|route| route.cost))
                .map(anonymous)
        };
        let by_address = |to: &Address| {
            self.topology
                .policy(to)
                .and_then(|policy| policy.senders.first().cloned())
                .or_else(|| farthest(to))
        };
        let sender = keys
            .sender
            .clone()
            .or_else(|| self.default_sender.clone())
            .or_else(|| to.map_or_else(by_endpoint, by_address));
        sender.with_context(|| {
            format!("no node has an endpoint at {path}; give --to, or `to` in fixture.toml")
        })
    }

    /// Traffic first goes as far as it can, so that a scenario means the same on every run.
    pub async fn apply(&mut self, action: &Action) -> anyhow::Result<()> {
        self.settle().await?;
        match action {
            Action::Cut(ends) | Action::Restore(ends) => {
                let wire = self
                    .wires
                    .iter()
                    .find(|wire| wire.ends == ends.clone().into())
                    .context("the topology has no such link")?;
                wire.is_cut.send_replace(matches!(action, Action::Cut(_)));
            }
            Action::Kill(node) => self.network.kill(node.as_str())?,
            Action::Start(node) => self.network.launch(node.as_str()).await?,
            Action::Wipe(node) => {
                if self.network.is_running(node.as_str()) {
                    self.network.kill(node.as_str())?;
                }
                self.network.wipe(node.as_str())?;
                self.network.launch(node.as_str()).await?;
            }
            Action::Post(_) => {}
        }
        Ok(())
    }

    pub async fn heal(&mut self) -> anyhow::Result<()> {
        self.settle().await?;
        self.wires.iter().for_each(|wire| _ = wire.is_cut.send_replace(false));
        for node in self.topology.nodes.keys() {
            if !self.network.is_running(node.as_str()) {
                self.network.launch(node.as_str()).await?;
            }
        }
        self.settle().await
    }

    /// Two calm looks with no activity between them show that nothing slipped past the first.
    async fn settle(&mut self) -> anyhow::Result<()> {
        let works = |wire: &&Wire| {
            !*wire.is_cut.borrow()
                && wire.ends.iter().all(|end| self.network.is_running(end.as_str()))
        };
        let working = Vec::from_iter(self.wires.iter().filter(works));
        let is_whole = working.len() == self.wires.len();
        let is_calm = |node: &NodeName, stats: &Stats| {
            let should_work = |neighbour: &NodeName| {
                working.iter().any(|wire| wire.ends.contains(node) && wire.ends.contains(neighbour))
            };
            stats
                .links
                .iter()
                .filter(|link| should_work(&link.neighbour))
                .all(|link| link.health.status == Status::Up && link.backlog == 0)
                && stats.queues.iter().all(|queue| {
                    queue.status.depth == 0
                        || self.unread.contains(&Address::new(&queue.status.name, node))
                })
                && (!is_whole || stats.unreleased.values().all(|count| *count == 0))
        };
        let running =
            self.topology.nodes.keys().filter(|node| self.network.is_running(node.as_str()));
        let mut admins = running
            .map(|node| Ok((node, self.network.admin(node.as_str())?)))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let mut last = None;
        let look = async || {
            let mut activity = Some(0);
            for (node, admin) in &mut admins {
                let stats: Stats = admin.get(&["status"]).await?;
                activity = activity
                    .filter(|_| stats.routing_backlog == 0 && is_calm(node, &stats))
                    .map(|sum| sum + stats.activity);
            }
            Ok(activity.is_some() && std::mem::replace(&mut last, activity) == activity)
        };
        within(self.timeout, "the traffic to settle", look).await
    }
}

fn check_names(topology: &Topology, fixture: &Fixture, settings: &Settings) -> anyhow::Result<()> {
    for step in &fixture.steps {
        let nodes = match &step.action {
            Action::Cut(ends) | Action::Restore(ends) => ends.to_vec(),
            Action::Kill(node) | Action::Wipe(node) | Action::Start(node) => vec![node.clone()],
            Action::Post(request) => {
                let is_plain = topology.policies().next().is_none();
                ensure!(
                    request.source != StepSource::Neighbour || is_plain,
                    "{}: a hop replays only on a topology with no policy",
                    step.place
                );
                step.keys
                    .sender
                    .iter()
                    .chain(&settings.from)
                    .map(|sender| sender.node.clone())
                    .collect()
            }
        };
        nodes
            .iter()
            .try_for_each(|node| topology.node(node).map(drop))
            .with_context(|| step.place.clone())?;
    }
    let stranger =
        fixture.readers.keys().chain(&fixture.unread).find(|queue| topology.queue(queue).is_none());
    stranger.map_or(Ok(()), |queue| {
        anyhow::bail!("{}: the topology has no queue {queue}", fixture.folder.display())
    })
}

/// The stand-in is every queue's consumer too, so it sees each arrival as a service would.
fn push_to_stand_in(
    queue: &Address,
    settings: &mut Table,
    topology: &Topology,
    fixture: &Fixture,
) -> anyhow::Result<()> {
    const PACE: [&str; 5] = ["concurrency", "rate_limit", "hours", "time_zone", "retry_for"];
    const LOGINS: [&str; 5] = ["basic", "digest", "ntlm", "oauth2", "headers"];
    const WAY: [&str; 4] = ["proxy", "proxy_basic", "ca", "client_certificate"];
    settings.retain(|key, _| !(PACE.contains(&key) || LOGINS.contains(&key) || WAY.contains(&key)));
    if let Some(wsdl) = settings.remove("wsdl").as_ref().and_then(Value::as_str) {
        settings.insert(
            "wsdl".into(),
            std::path::absolute(topology.folder.join(wsdl))?.display().to_string().into(),
        );
    }
    if fixture.unread.contains(queue) {
        settings.retain(|key, _| !matches!(key, "deliver" | "success"));
        return Ok(());
    }
    settings.entry("deliver").or_insert("http://consumer.invalid/".into());
    settings.insert("attempts".into(), 1.into());
    if let Some(reader) = fixture.readers.get(queue) {
        settings.insert("deliver_as".into(), reader.to_string().into());
    } else if let Some(receiver) =
        topology.policy(queue).as_ref().and_then(|policy| policy.receivers.first())
    {
        settings.entry("deliver_as").or_insert(receiver.name.to_string().into());
    }
    Ok(())
}

async fn relay(listener: TcpListener, to: std::net::SocketAddr, is_cut: watch::Receiver<bool>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let mut is_cut = is_cut.clone();
        tokio::spawn(async move {
            let carry = async {
                let mut far = TcpStream::connect(to).await?;
                near.set_nodelay(true).and(far.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut near, &mut far).await
            };
            tokio::select! {
                biased;
                () = async { drop(is_cut.wait_for(|is_cut| *is_cut).await) } => {}
                _ = carry => {}
            }
        });
    }
}
