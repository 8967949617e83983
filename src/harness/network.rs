//! A throwaway network of real processes, for `demo`, `bench` and `replay`.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::processes::{Processes, metric_in};
use crate::admin::Clearance;
use crate::client::Client;
use crate::client::admin::Admin;
use crate::model::{Address, Encoding, Name, Protection};
use crate::net::client as http;
use crate::platform::files::{self, read_text};
use crate::platform::process;
use crate::platform::usage::Usage;
use crate::security::distribution::{Orders, maintain};
use crate::store::{Access, Candidate};
use crate::topology::{HttpUrl, NodeSettings, Topology};

const POLL: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_mins(1);

/// Whether a network runs with keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    Issued,
    None,
}

pub struct Network {
    processes: Processes,
    pub topology: Arc<Topology>,
    keys: Keys,
    flags: Vec<String>,
}

/// A closed connection is left on the port. For a minute the system then gives it to nobody who
/// asks for any port, while a node can still listen on it.
pub fn free_address() -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let _client = TcpStream::connect(listener.local_addr()?)?;
    drop(listener.accept()?);
    listener.local_addr()
}

/// The nodes of a topology on free ports, each with its one application and its further settings.
pub fn nodes_on_loopback<'a>(
    nodes: impl IntoIterator<Item = (&'a str, &'a str)>,
    settings: impl Fn(&str) -> String,
) -> std::io::Result<String> {
    let node = |(node, application)| {
        let listen = free_address()?;
        let admin = free_address()?;
        Ok(format!(
            "[nodes.{node}]\nlisten = '{listen}'\nadmin = '{admin}'\napps.{application} = {{ receive = ['*'] }}\n{}",
            settings(node)
        ))
    };
    nodes.into_iter().map(node).collect()
}

impl Network {
    /// `branch > hub < hq`, and then `more` of the topology.
    pub async fn chain(
        parent: &Path,
        encoding: Encoding,
        keys: Keys,
        more: &str,
    ) -> anyhow::Result<Self> {
        Self::chain_with(parent, encoding, |_: &str| String::new(), keys, more).await
    }

    pub async fn chain_with(
        parent: &Path,
        encoding: Encoding,
        settings: impl Fn(&str) -> String,
        keys: Keys,
        more: &str,
    ) -> anyhow::Result<Self> {
        let nodes = nodes_on_loopback(
            [("branch", "shop"), ("hub", "monitor"), ("hq", "billing")],
            settings,
        )?;
        let links = ["branch", "hq"].map(|edge| {
            format!("[[links]]\nfrom = '{edge}'\nto = 'hub'\nencoding = '{encoding}'\n")
        });
        Self::start(parent, &(nodes + &links.concat() + more), keys, Vec::new()).await
    }

    /// Every node needs an `admin` address.
    pub async fn start(
        parent: &Path,
        text: &str,
        keys: Keys,
        flags: Vec<String>,
    ) -> anyhow::Result<Self> {
        let folder = files::private_scratch_folder(parent);
        let folder =
            folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let topology = Arc::new(Topology::parse(text)?);
        let processes = Processes::new(std::env::current_exe()?, folder);
        let network = Self { processes, topology: topology.clone(), keys, flags };
        std::fs::write(network.processes.path("topology.toml"), text)?;
        if keys == Keys::Issued {
            maintain(&topology, &network.processes.path("keys"), &Orders::default())?;
        }
        // Those that are dialled first, so that no first attempt fails.
        let mut nodes = Vec::from_iter(topology.nodes.keys());
        nodes.sort_by_key(|node| topology.links.iter().any(|link| link.from == **node));
        for node in nodes {
            network.launch(node.as_str()).await?;
        }
        Ok(network)
    }

    pub fn data(&self, node: &str) -> PathBuf {
        self.processes.path("data").join(node)
    }

    fn settings(&self, node: &str) -> anyhow::Result<&NodeSettings> {
        Ok(self.topology.node(&node.parse()?)?)
    }

    /// Gives the node's URL in a network without keys.
    pub fn url(&self, node: &str) -> anyhow::Result<url::Url> {
        Ok(format!("http://{}", self.settings(node)?.listen).parse()?)
    }

    /// Gives a client that speaks as the node's first application.
    pub fn client(&self, node: &str) -> anyhow::Result<Client> {
        let name = self.settings(node)?.apps.keys().next().cloned().unwrap_or_else(Name::anonymous);
        self.client_as(&Address { name, node: node.parse()? })
    }

    pub fn client_as(&self, Address { name, node }: &Address) -> anyhow::Result<Client> {
        let address = &self.topology.node(node)?.listen;
        if self.keys == Keys::None {
            return Ok(Client::new(&format!("http://{address}"))?.with_basic(name.as_str(), ""));
        }
        let read =
            |name: &str| read_text(&self.processes.path("keys").join(node.as_str()).join(name));
        let client = Client::new(&format!("https://{address}"))?.with_ca(&read("ca.pem")?)?;
        // One that the topology does not have is refused, as it would be.
        Ok(client
            .with_basic(name.as_str(), &read(&format!("apps/{name}.password")).unwrap_or_default()))
    }

    fn admin_url(&self, node: &str) -> anyhow::Result<HttpUrl> {
        Ok(format!(
            "http://{}",
            self.settings(node)?.admin.as_ref().context("the node has no `admin`")?
        )
        .parse()?)
    }

    pub fn admin(&self, node: &str) -> anyhow::Result<Admin> {
        Admin::new(self.admin_url(node)?, &self.data(node).join(Clearance::Operator.file()), None)
    }

    async fn page(&self, node: &str, path: &str) -> anyhow::Result<String> {
        let reply = http::Client::new(http::Settings::new(TIMEOUT, 1 << 30))
            .get(&self.admin_url(node)?.0.join(path)?)
            .await?;
        ensure!(reply.status.is_success(), "`{node}` answered {}", reply.status);
        Ok(String::from_utf8(reply.payload.body.into())?)
    }

    pub async fn metric(&self, node: &str, series: &str) -> anyhow::Result<u64> {
        metric_in(&self.page(node, "/metrics").await?, series)
    }

    /// Returns when the node serves.
    pub async fn launch(&self, node: &str) -> anyhow::Result<()> {
        // A failure to start then quotes no earlier run.
        let _ = std::fs::remove_file(self.processes.log_file(node));
        let mut command = self.processes.command(node, &self.data(node));
        self.processes.spawn(node, command.args(&self.flags))?;
        until(&format!("`{node}` to start"), async || {
            self.processes.check_start(node)?;
            Ok(self.page(node, "/healthz").await.is_ok())
        })
        .await
    }

    pub fn is_running(&self, node: &str) -> bool {
        self.processes.id(node).is_some()
    }

    pub fn usage(&self, node: &str) -> anyhow::Result<Usage> {
        self.processes.usage(node)
    }

    /// The CPU of all running nodes, and the memory of the largest.
    pub fn total_usage(&self) -> anyhow::Result<Usage> {
        self.processes.running().iter().try_fold(Usage::default(), |total, node| {
            let Usage { cpu, memory } = self.usage(node)?;
            Ok(Usage { cpu: total.cpu + cpu, memory: total.memory.max(memory) })
        })
    }

    pub fn kill(&self, node: &str) -> anyhow::Result<()> {
        self.processes.kill(node)
    }

    /// Ends the nodes, and removes what they have in PostgreSQL.
    pub async fn drop_schemas(self) -> anyhow::Result<()> {
        for node in self.topology.nodes.keys() {
            self.kill(node.as_str())?;
            if let Some(access) = Access::of(&self.topology, node)? {
                tokio::task::spawn_blocking(|| Candidate::new(access).drop_schema()).await??;
            }
        }
        Ok(())
    }

    pub fn wipe(&self, node: &str) -> std::io::Result<()> {
        std::fs::remove_dir_all(self.data(node))
    }
}

/// A queue's policy that lets `branch`'s application send to that of `hq`.
pub fn policy_line(protection: Protection) -> String {
    format!(
        "policy = {{ senders = ['shop@branch'], receivers = ['billing'], protection = '{protection}' }}\n"
    )
}

pub async fn until(
    what: &str,
    holds: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    within(TIMEOUT, what, holds).await
}

pub async fn within(
    timeout: Duration,
    what: &str,
    mut holds: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let poll = async {
        while !holds().await? {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    };
    tokio::time::timeout(timeout, poll)
        .await
        .with_context(|| format!("gave up waiting for {what}"))?
}

/// Ends `job` at SIGINT or SIGTERM by dropping it, so that its nodes and their folder go too.
pub async fn interruptible<T>(job: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    process::stop_request()?.run_until_cancelled(job).await.context("interrupted")?
}
