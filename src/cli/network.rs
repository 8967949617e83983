//! A throwaway chain of three real processes, `branch > hub < hq`, for `demo` and `bench`.

use super::usage::Usage;
use crate::net::client as http;
use crate::security::Callers;
use crate::security::authority::{Orders, maintain};
use crate::topology::Topology;
use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::client::Client;
use crate::model::{Encoding, Protection};

/// Each with its one application.
const NODES: [(&str, &str); 3] = [("branch", "shop"), ("hub", "monitor"), ("hq", "billing")];
const POLL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_mins(1);

pub struct Chain {
    /// Dropped first, which kills the nodes before their folder goes.
    processes: BTreeMap<&'static str, Child>,
    addresses: BTreeMap<&'static str, (SocketAddr, SocketAddr, &'static str)>,
    callers: Callers,
    folder: TempDir,
}

impl Chain {
    /// `queues` is the part of the topology that follows its nodes and links.
    pub async fn start(
        parent: &Path,
        encoding: Encoding,
        callers: Callers,
        queues: &str,
    ) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("waystation-").tempdir_in(parent);
        let folder =
            folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let (mut text, mut addresses, mut reserved) = (String::new(), BTreeMap::new(), Vec::new());
        for (node, application) in NODES {
            let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
            let (address, admin) = (listeners[0].local_addr()?, listeners[1].local_addr()?);
            text += &format!(
                "[nodes.{node}]\nlisten = '{address}'\nadmin = '{admin}'\napps.{application} = {{}}\n"
            );
            addresses.insert(node, (address, admin, application));
            reserved.push(listeners);
        }
        for edge in ["branch", "hq"] {
            text +=
                &format!("[[links]]\nfrom = \"{edge}\"\nto = \"hub\"\nencoding = \"{encoding}\"\n");
        }
        drop(reserved);
        let mut chain = Self { processes: BTreeMap::new(), addresses, callers, folder };
        std::fs::write(chain.path("topology.toml"), text + queues)?;
        if callers == Callers::Checked {
            maintain(
                &Topology::load(&chain.path("topology.toml"))?.into(),
                &chain.path("keys"),
                &Orders::default(),
            )?;
        }
        for node in ["hub", "hq", "branch"] {
            chain.launch(node).await?;
        }
        Ok(chain)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn client(&self, node: &str) -> anyhow::Result<Client> {
        let (address, _, application) = self.addresses[node];
        if self.callers == Callers::TakenAtTheirWord {
            return Ok(Client::new(&format!("http://{address}"))?);
        }
        let read = |name: &str| std::fs::read_to_string(self.path("keys").join(node).join(name));
        let client = Client::new(&format!("https://{address}"))?.with_ca(&read("ca.pem")?)?;
        Ok(client.with_basic(application, &read(&format!("apps/{application}.password"))?))
    }

    /// Returns when the node serves.
    pub async fn launch(&mut self, node: &'static str) -> anyhow::Result<()> {
        let log = self.path(&format!("{node}.log"));
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("run")
            .arg(self.path("topology.toml"))
            .args(["--node", node, "--data"])
            .arg(self.path(node));
        if self.callers == Callers::Checked {
            command.arg("--keys").arg(self.path("keys").join(node));
        }
        let mut process =
            command.stderr(std::fs::File::create(&log)?).kill_on_drop(true).spawn()?;
        let mut client = self.client(node)?;
        until(&format!("`{node}` to start"), async || {
            if process.try_wait()?.is_some() {
                bail!("`{node}` did not start: {}", std::fs::read_to_string(&log)?);
            }
            Ok(client.queues().await.is_ok())
        })
        .await?;
        self.processes.insert(node, process);
        Ok(())
    }

    pub async fn metric(&self, node: &str, series: &str) -> anyhow::Result<u64> {
        let url = format!("http://{}/metrics", self.addresses[node].1).parse()?;
        let page =
            http::Client::new(http::Settings::new(PATIENCE, 1 << 30)).get(&url).await?.payload.body;
        let value = str::from_utf8(&page)?
            .lines()
            .find_map(|line| line.strip_prefix(&format!("waystation_{series} ")));
        Ok(value.map_or(Ok(0), str::parse)?)
    }

    pub fn usage(&self, node: &str) -> anyhow::Result<Usage> {
        Usage::of(self.processes.get(node).and_then(Child::id).context("the node is not running")?)
    }

    pub async fn kill(&mut self, node: &str) -> anyhow::Result<()> {
        Ok(self.processes.remove(node).context("the node is not running")?.kill().await?)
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
    mut holds: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let poll = async {
        while !holds().await? {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, poll)
        .await
        .with_context(|| format!("gave up waiting for {what}"))?
}

/// Ends `job` at SIGINT or SIGTERM by dropping it, so that its nodes and their folder go too.
pub async fn interruptible(job: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    super::run::on_signal()?.run_until_cancelled(job).await.context("interrupted")?
}
