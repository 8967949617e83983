//! The processes of a topology's nodes, with their folder and their logs. Nothing here waits for a
//! node to serve, so it suits callers with a runtime and callers without.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::platform::usage::Usage;

const NOT_RUNNING: &str = "the node is not running";

/// The folder has `topology.toml`, and `keys` if the nodes are to run with keys. Dropping this kills
/// the nodes, and then deletes the folder.
pub struct Processes {
    program: PathBuf,
    running: Mutex<BTreeMap<String, Child>>,
    folder: TempDir,
}

#[doc(hidden)]
impl Processes {
    pub fn new(program: PathBuf, folder: TempDir) -> Self {
        Self { program, running: Mutex::default(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The command that runs a node, to which a caller may add before it calls `spawn`.
    pub fn command(&self, node: &str, data: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("run").arg(self.path("topology.toml"));
        command.args(["--node", node, "--data"]).arg(data);
        if self.path("keys").exists() {
            command.arg("--keys").arg(self.path("keys").join(node));
        }
        command
    }

    pub fn spawn(&self, node: &str, command: &mut Command) -> anyhow::Result<()> {
        ensure!(self.id(node).is_none(), "`{node}` is running already");
        let log = File::options().create(true).append(true).open(self.log_file(node))?;
        let process = command.stderr(log).spawn()?;
        self.running.lock().insert(node.to_owned(), process);
        Ok(())
    }

    /// Fails with the node's log if it has ended while it was starting.
    pub fn check_start(&self, node: &str) -> anyhow::Result<()> {
        ensure!(self.reap(node)?.is_none(), "`{node}` did not start: {}", self.log(node));
        Ok(())
    }

    /// Says how the node ended, if it has. It then no longer counts as running.
    pub fn reap(&self, node: &str) -> anyhow::Result<Option<ExitStatus>> {
        let mut running = self.running.lock();
        let status = running.get_mut(node).context(NOT_RUNNING)?.try_wait()?;
        Ok(status.inspect(|_| drop(running.remove(node))))
    }

    pub fn kill(&self, node: &str) -> anyhow::Result<()> {
        let mut process = self.running.lock().remove(node).context(NOT_RUNNING)?;
        Ok(process.kill().and_then(|()| process.wait()).map(drop)?)
    }

    pub fn running(&self) -> Vec<String> {
        self.running.lock().keys().cloned().collect()
    }

    pub fn id(&self, node: &str) -> Option<u32> {
        self.running.lock().get(node).map(Child::id)
    }

    pub fn usage(&self, node: &str) -> anyhow::Result<Usage> {
        Usage::of(self.id(node).context(NOT_RUNNING)?)
    }

    pub fn log_file(&self, node: &str) -> PathBuf {
        self.path(&format!("{node}.log"))
    }

    pub fn log(&self, node: &str) -> String {
        std::fs::read_to_string(self.log_file(node)).unwrap_or_default()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.running().iter().for_each(|node| drop(self.kill(node)));
    }
}

/// Finds a series on a node's page of metrics. One that is absent counts as 0.
pub fn metric_in(page: &str, series: &str) -> anyhow::Result<u64> {
    let value = page.lines().find_map(|line| line.strip_prefix(&format!("waystation_{series} ")));
    Ok(value.map_or(Ok(0), str::parse)?)
}
