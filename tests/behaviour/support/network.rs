//! A topology whose nodes run as processes.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use toml::{Table, Value};
use waystation::{Client, Processes, metric_in};

use super::{Http, in_project, succeeds, until, waystation};

const CHAIN: &str = r#"links = [{ from = "branch", to = "hub" }, { from = "hq", to = "hub" }]
[nodes]
branch = {}
hub = {}
hq = {}"#;

/// Below the range from which the system picks for outgoing connections, so a node that is down
/// finds its port still free.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 20) as u16 * 1000;
    let mut candidates = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    // Connecting, not binding: a child that another thread forks could inherit a bound socket.
    candidates.find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err()).unwrap()
}

pub struct Network {
    topology: Table,
    processes: Processes,
    /// In seconds: for its TLS clients, and for the nodes that run with faults.
    pub clock_shift: i64,
}

impl Network {
    /// `branch > hub < hq`, running, with `more` merged into its topology.
    pub fn chain(more: &str) -> Self {
        Self::plan_chain(more).started()
    }

    pub fn plan_chain(more: &str) -> Self {
        Self::plan(&[CHAIN, more])
    }

    /// The one node `hq`, running.
    pub fn single(more: &str) -> Self {
        Self::plan(&["[nodes.hq]", more]).started()
    }

    /// Merges the parts of a topology, and gives each node its ports.
    pub fn plan(parts: &[&str]) -> Self {
        let mut topology = Table::new();
        parts.iter().for_each(|part| merge(&mut topology, part.parse().unwrap()));
        for (_, node) in topology["nodes"].as_table_mut().unwrap() {
            for key in ["listen", "admin"] {
                node.as_table_mut()
                    .unwrap()
                    .entry(key)
                    .or_insert_with(|| format!("127.0.0.1:{}", free_port()).into());
            }
        }
        let processes = Processes::new(waystation().get_program().into(), TempDir::new().unwrap());
        let mut network = Self { topology, processes, clock_shift: 0 };
        network.change("");
        network
    }

    /// Nodes see it when they next start.
    pub fn change(&mut self, more: &str) {
        merge(&mut self.topology, more.parse().unwrap());
        fs::write(self.path("topology.toml"), self.topology.to_string()).unwrap();
    }

    /// Takes a key out of the topology, such as `nodes.hq.queues.orders`.
    pub fn remove(&mut self, path: &str) {
        let (tables, key) = path.rsplit_once('.').unwrap();
        let table = tables
            .split('.')
            .fold(&mut self.topology, |table, name| table[name].as_table_mut().unwrap());
        table.remove(key).unwrap();
        self.change("");
    }

    pub fn started(self) -> Self {
        let mut nodes: Vec<_> = self.topology["nodes"].as_table().unwrap().keys().collect();
        nodes.sort_by_key(|node| *node != "hub");
        nodes.into_iter().for_each(|node| self.start(node));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.processes.path(name)
    }

    pub fn command(&self, node: &str) -> Command {
        self.command_in(node, node)
    }

    pub fn command_in(&self, node: &str, data: &str) -> Command {
        self.processes.command(node, &self.path(data))
    }

    /// With `tests/faults/preload.rs` in it.
    pub fn command_with_faults(&self, node: &str) -> Command {
        let library = self.path("faults.so");
        if !library.exists() {
            succeeds(
                Command::new("rustc")
                    .args(["--edition=2024", "--crate-type=cdylib", "-Dwarnings", "-o"])
                    .arg(&library)
                    .arg(in_project("tests/faults/preload.rs")),
            );
        }
        let mut command = self.command(node);
        command.env("LD_PRELOAD", library).env("FAULTS", self.path(""));
        command.env("CLOCK_SHIFT", self.clock_shift.to_string());
        command
    }

    pub fn start(&self, node: &str) {
        self.start_with(node, &mut self.command(node));
    }

    pub fn start_with(&self, node: &str, command: &mut Command) {
        self.processes.spawn(node, command).unwrap();
        until(&format!("`{node}` serves"), || {
            self.processes.check_start(node).unwrap();
            Http::get("/healthz")
                .try_send(&self.setting(node, "admin"))
                .is_ok_and(|answer| answer.status() == 200)
        });
    }

    pub fn pid(&self, node: &str) -> Pid {
        Pid::from_raw(self.processes.id(node).unwrap().cast_signed()).unwrap()
    }

    /// What an operator's command prints. Its words have no spaces.
    pub fn run(&self, node: &str, words: &str) -> String {
        let (subcommand, rest) = words.split_once(' ').unwrap_or((words, ""));
        succeeds(self.operate(node, subcommand).args(rest.split_whitespace()))
    }

    pub fn token(&self, node: &str, role: &str) -> String {
        fs::read_to_string(self.path(&format!("{node}/{role}.token"))).unwrap()
    }

    /// Sends SIGHUP, and gives the line that the node logs in answer.
    pub fn reload(&self, node: &str) -> String {
        let answers = || {
            Vec::from_iter(
                self.log(node)
                    .lines()
                    .filter(|line| line.contains("reloaded the") || line.contains("cannot reload"))
                    .map(str::to_owned),
            )
        };
        let earlier = answers().len();
        kill_process(self.pid(node), Signal::HUP).unwrap();
        until("the node has reloaded", || answers().len() > earlier);
        answers().remove(earlier)
    }

    pub fn wait_for_exit(&self, node: &str) -> ExitStatus {
        let mut status = None;
        until("the node ends", || {
            status = self.processes.reap(node).unwrap();
            status.is_some()
        });
        status.unwrap()
    }

    pub fn kill(&self, node: &str) {
        self.processes.kill(node).unwrap();
    }

    pub fn terminate(&self, node: &str) -> ExitStatus {
        kill_process(self.pid(node), Signal::TERM).unwrap();
        self.wait_for_exit(node)
    }

    pub fn restart(&self, node: &str) {
        self.kill(node);
        self.start(node);
    }

    /// Kills it, and starts it again with an empty disk.
    pub fn rebuild(&self, node: &str) {
        self.kill(node);
        fs::remove_dir_all(self.path(node)).unwrap();
        self.start(node);
    }

    pub fn back_up(&self, node: &str) {
        succeeds(
            waystation()
                .args(["store", "backup", "--data"])
                .arg(self.path(node))
                .arg("--out")
                .arg(self.path("backup")),
        );
    }

    /// Kills it, and starts it again from the last backup.
    pub fn restore(&self, node: &str) {
        self.kill(node);
        succeeds(
            waystation()
                .args(["store", "restore", "--yes", "--data"])
                .arg(self.path(node))
                .arg(self.path("backup")),
        );
        self.start(node);
    }

    pub fn troubles(&self, node: &str) -> String {
        let status = self.operate(node, "status").arg("--json").output().unwrap().stdout;
        let status: serde_json::Value = serde_json::from_slice(&status).unwrap();
        Vec::from_iter(status["troubles"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()))
            .join("\n")
    }

    pub fn setting(&self, node: &str, key: &str) -> String {
        self.topology["nodes"][node][key].as_str().unwrap().to_owned()
    }

    pub fn address(&self, node: &str) -> String {
        self.setting(node, "listen")
    }

    pub fn url(&self, node: &str) -> String {
        format!("http://{}", self.address(node))
    }

    pub fn client(&self, node: &str) -> Client {
        Client::new(&self.url(node)).unwrap()
    }

    #[track_caller]
    pub fn ask(&self, node: &str, request: Http) -> Http {
        request.try_send(&self.address(node)).unwrap()
    }

    /// Sends from `branch` to `orders@hq`, and gives the id.
    #[track_caller]
    pub fn send(&self, envelope: String) -> String {
        let answer = self.ask("branch", Http::post("/send/hq/orders", envelope));
        assert_eq!((answer.status(), answer.text().as_str()), (202, ""));
        answer.id()
    }

    /// Calls `orders@hq` from `branch`.
    #[track_caller]
    pub fn call(&self, envelope: String) -> Http {
        self.ask("branch", Http::post("/call/hq/orders", envelope))
    }

    /// Waits until `branch` reports this state of a message.
    #[track_caller]
    pub fn wait_for_state(&self, id: &str, state: &str) -> serde_json::Value {
        let look = || self.ask("branch", Http::get(&format!("/messages/{id}"))).json();
        until(&format!("{id} is {state}"), || look()["state"] == state);
        look()
    }

    /// One of the operator's commands, against a node.
    pub fn operate(&self, node: &str, subcommand: &str) -> Command {
        let mut command = waystation();
        command.arg(subcommand).arg("--data").arg(self.path(node));
        command
    }

    /// Sends until the node says yes. The key makes a retry after a lost answer harmless.
    pub fn send_until_accepted(&self, node: &str, key: &str, envelope: String) {
        let request = Http::post("/send/hq/orders", envelope).with("Idempotency-Key", key);
        super::until("a message is accepted", || {
            request.try_send(&self.address(node)).is_ok_and(|answer| answer.status() == 202)
        });
    }

    pub fn peak_memory(&self, node: &str) -> u64 {
        self.processes.usage(node).unwrap().memory.as_u64()
    }

    pub fn log(&self, node: &str) -> String {
        self.processes.log(node)
    }

    /// A series that is absent counts as 0.
    pub fn metric(&self, node: &str, series: &str) -> u64 {
        let page = Http::get("/metrics").try_send(&self.setting(node, "admin")).unwrap().text();
        metric_in(&page, series).unwrap()
    }

    /// Counts the rows of a table in the store of a node that is not running.
    pub fn rows(&self, node: &str, table: &str) -> u32 {
        let store = rusqlite::Connection::open(self.path(node).join("waystation.db")).unwrap();
        store.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    pub fn depth(&self, node: &str, queue: &str) -> u64 {
        self.metric(node, &format!("queue_depth{{queue=\"{queue}\"}}"))
    }

    #[track_caller]
    pub fn wait_until_released(&self, origin: &str, destination: &str) {
        let series = format!("unreleased_messages{{destination=\"{destination}\"}}");
        until("the origin has let go of everything", || self.metric(origin, &series) == 0);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for node in self.processes.running() {
            let _ = self.processes.kill(&node);
            let log = self.log(&node);
            if std::thread::panicking() {
                let last: Vec<_> = log.lines().rev().take(12).collect();
                eprintln!("--- {node}, newest first\n{}", last.join("\n"));
            } else {
                assert!(!log.contains("panicked"), "{log}");
            }
        }
    }
}

fn merge(into: &mut Table, more: Table) {
    for (key, value) in more {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
