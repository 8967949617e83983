//! Unmodified clients of one stack call services of another across three nodes, given only a
//! `?wsdl` URL. `tests/stacks/` holds their programs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::*;

const ALL_WENT_WELL: &str = "echo: Grüße <&>\nfault: out of stock\nupload: same\n";
const JAX_WS: &str = "/usr/share/java/jaxws-rt.jar";

fn program(name: &str) -> PathBuf {
    in_project("tests/stacks").join(name)
}

fn run(interpreter: impl AsRef<Path>, name: &str) -> Command {
    let mut command = Command::new(interpreter.as_ref());
    command.arg(program(name));
    command
}

fn python(name: &str) -> Command {
    run(in_project("target/stacks/python/bin/python"), name)
}

/// Generates stubs from a WSDL into `folder`, compiles `class` against them, and readies it to run.
fn java(folder: &Path, class: &str, package: &str, wsdl: &str) -> Command {
    succeeds(
        Command::new("wsimport")
            .args(["-quiet", "-extension", "-Xnocompile", "-p", package, wsdl])
            .current_dir(folder),
    );
    let path = format!("{JAX_WS}:{}", folder.display());
    let stubs = fs::read_dir(folder.join(package)).unwrap().map(|entry| entry.unwrap().path());
    let javac = || {
        let mut command = Command::new("javac");
        command.args(["-encoding", "UTF-8", "-proc:none", "-cp", &path, "-d"]).arg(folder);
        command
    };
    succeeds(javac().args(stubs));
    succeeds(javac().args(["-Xlint:all,-path", "-Werror"]).arg(program(&format!("{class}.java"))));
    let mut command = Command::new("java");
    command.args(["-Dfile.encoding=UTF-8", "-cp", &path, class]);
    command
}

/// A real service, as a process.
pub struct Depot {
    pub address: String,
    process: Child,
    command: Command,
    folder: TempDir,
}

impl Depot {
    fn start(command: impl FnOnce(&Path, u16) -> Command) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = command(folder.path(), port);
        let process =
            command.current_dir(in_project("fixtures/traffic")).stderr(log).spawn().unwrap();
        let depot = Self { address: format!("127.0.0.1:{port}"), process, command, folder };
        until("the service is up", || {
            Http::get("/depot?wsdl")
                .try_send(&depot.address)
                .is_ok_and(|answer| answer.status() == 200)
        });
        depot
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    fn restart(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
        self.process = self.command.spawn().unwrap();
    }

    /// Each key's numbers in the order of their running, with those that ran again at once left out.
    fn echoed(&self) -> BTreeMap<String, Vec<u32>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for line in self.log().lines() {
            if let Some((key, number)) =
                line.split_once("echoed: ").and_then(|(_, it)| it.split_once('/'))
            {
                keys.entry(key.to_owned()).or_default().extend(number.parse::<u32>());
            }
        }
        keys.values_mut().for_each(Vec::dedup);
        keys
    }

    pub fn php() -> Self {
        Self::start(|_, port| {
            let mut command = Command::new("php");
            command.args(["-S", &format!("127.0.0.1:{port}")]).arg(program("service.php"));
            command
        })
    }

    fn node() -> Self {
        Self::start(|_, port| {
            let mut command = run("node", "service.js");
            command.arg(port.to_string());
            command
        })
    }

    pub fn jax_ws() -> Self {
        Self::start(|folder, port| {
            let wsdl = in_project("fixtures/traffic/depot11.wsdl");
            let mut command = java(folder, "DepotService", "depot", wsdl.to_str().unwrap());
            command.arg(port.to_string());
            command
        })
    }

    fn serves(&self, stack: &str, client: impl FnOnce(&str) -> Command) {
        let (network, wsdl) = chain_to(&self.address);
        assert_eq!(succeeds(client(&wsdl).arg(&wsdl)), ALL_WENT_WELL);

        until("the one-way message arrives", || {
            self.log().contains(&format!("notified: from {stack}"))
        });
        assert_eq!(network.metric("branch", "accepted_total"), 4);
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// With the URL of the service's WSDL at the near end.
fn chain_to(address: &str) -> (Network, String) {
    let network =
        Network::chain(&format!("[nodes.hq.queues.depot]\ndeliver = 'http://{address}/depot'"));
    let wsdl = network.url("branch") + "/call/hq/depot?wsdl";
    (network, wsdl)
}

#[test]
#[ignore = "needs the SOAP stacks; .ci/run installs them"]
fn zeep_and_node_soap_call_jax_ws_with_mtom() {
    let depot = Depot::jax_ws();
    depot.serves("zeep", |_| python("zeep_client.py"));
    depot.serves("node", |_| run("node", "client.js"));
}

#[test]
#[ignore = "needs the SOAP stacks; .ci/run installs them"]
fn php_calls_node_soap() {
    Depot::node().serves("php", |_| run("php", "client.php"));
}

#[test]
#[ignore = "needs the SOAP stacks; .ci/run installs them"]
fn jax_ws_calls_php() {
    let folder = TempDir::new().unwrap();
    Depot::php().serves("jaxws", |wsdl| java(folder.path(), "DepotClient", "depot", wsdl));
}

#[test]
#[ignore = "needs the SOAP stacks and xmlsec1; .ci/run installs them"]
fn signed_requests_still_verify_at_the_service() {
    let depot = Depot::php();
    let behind = depot.address.clone();
    let tap =
        Service::start(move |request| request.try_send(&behind).unwrap().without("Connection"));
    let (network, wsdl) = chain_to(&tap.address);
    let [key, certificate, seen] =
        ["key.pem", "certificate.pem", "seen.xml"].map(|name| network.path(name));
    let pair = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    fs::write(&key, pair.serialize_pem()).unwrap();
    fs::write(&certificate, CertificateParams::default().self_signed(&pair).unwrap().pem())
        .unwrap();
    let verifies = |request: String| {
        fs::write(&seen, request).unwrap();
        let mut xmlsec = Command::new("xmlsec1");
        xmlsec.args([
            "--verify",
            "--id-attr:Id",
            "Body",
            "--id-attr:Id",
            "Timestamp",
            "--enabled-key-data",
            "rsa,key-name",
            "--pubkey-cert-pem",
        ]);
        xmlsec.args([&certificate, &seen]).output().unwrap().status.success()
    };
    for mut client in [python("zeep_client.py"), run("node", "client.js")] {
        assert_eq!(succeeds(client.arg(&wsdl).args([&key, &certificate])), "signed: Grüße <&>\n");
        let request = tap.posts().pop().unwrap().text();
        assert!(verifies(request.clone()), "{request}");
        assert!(!verifies(request.replace("Gr", "gr")));
    }
}

#[test]
#[ignore = "needs the SOAP stacks; .ci/run installs them"]
fn zeep_and_jax_ws_drive_the_queue_service_from_its_wsdl() {
    let (network, folder) = (Network::single(""), TempDir::new().unwrap());
    let wsdl = network.url("hq") + "/queue?wsdl";
    for port in ["QueueSoap11", "QueueSoap12"] {
        assert_has(
            succeeds(python("zeep_queue.py").args([&wsdl, port])),
            "fault: the lease has lapsed",
        );
    }
    let output = succeeds(java(folder.path(), "QueueClient", "queue", &wsdl).arg(&wsdl));
    assert_eq!(output, "TEXT true\nBINARY true\nBINARY true\nTEXT true\nBINARY true\n");
}

#[test]
#[ignore = "needs the SOAP stacks; .ci/run installs them"]
fn real_services_that_crash_hang_and_restart_get_everything_in_order() {
    const KEYS: u32 = 4;
    const PHASES: u32 = 4;
    const EACH: u32 = 100;
    for mut depot in [Depot::php(), Depot::node(), Depot::jax_ws()] {
        let network = Network::single(&format!(
            "[nodes.hq.queues.depot]\ndeliver = 'http://{}/depot'\norder = 'key'\nconcurrency = {KEYS}\ntimeout = '2s'\non_ambiguous_timeout = 'retry'",
            depot.address
        ));
        let echo = |key: &str, text: &str| {
            let body = format!("<Echo xmlns='urn:example:depot'><text>{text}</text></Echo>");
            let request =
                Http::post(&format!("/send/hq/depot?key={key}"), envelope_in(SOAP_11, "", &body));
            network.ask("hq", request.with("SOAPAction", "urn:example:depot:Echo")).id()
        };
        let pushes = |outcome: &str| {
            network.metric("hq", &format!("pushes_total{{queue=\"depot\",outcome=\"{outcome}\"}}"))
        };
        let switch = |verb| succeeds(network.operate("hq", verb).args(["queue", "depot"]));
        echo("poison", "fail");
        for phase in 0..PHASES {
            switch("pause");
            for number in phase * EACH..(phase + 1) * EACH {
                for key in 0..KEYS {
                    echo(&key.to_string(), &format!("{key}/{number}"));
                }
            }
            let before = pushes("delivered");
            switch("resume");
            until("the service is at work", || pushes("delivered") > before);
            if phase == 1 {
                // What it has not read when it is killed never runs.
                let before = pushes("unanswered");
                depot.signal(Signal::STOP);
                echo("late", "late/0");
                until("a push times out", || pushes("unanswered") > before);
            }
            depot.restart();
        }
        let all = Vec::from_iter(0..PHASES * EACH);
        let expected = BTreeMap::from_iter(
            (0..KEYS).map(|key| (key.to_string(), all.clone())).chain([("late".into(), vec![0])]),
        );
        until("only the poison is left", || pushes("delivered") > u64::from(KEYS * PHASES * EACH));
        assert_eq!(depot.echoed(), expected);
        assert_eq!(network.depth("hq", "depot") + network.metric("hq", "dead_letters"), 1);
    }
}
