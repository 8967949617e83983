//! Nodes whose stores are in PostgreSQL, and their standbys.

use std::fs::{self, File};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const ORDERS: &str = "nodes.hq.queues.orders = {}";

pub fn stores(url: &str, nodes: &[&str]) -> String {
    nodes.iter().map(|node| format!("nodes.{node}.store = '{url}'\n")).collect()
}

fn ask(address: &str, request: &Http) -> Option<Http> {
    let stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    Http::converse(stream, &request.clone().with("Host", address).to_bytes()).ok()
}

/// Runs `mischief` while senders go round `addresses` until one says yes, and gives how many each
/// sent. The function that `mischief` is given waits until more have been accepted.
fn under_load(addresses: &[String], mischief: impl FnOnce(&dyn Fn())) -> Vec<usize> {
    let (accepted, is_over) = (&AtomicUsize::new(0), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let sender = |name: usize| {
            scope.spawn(move || {
                let mut addresses = addresses.iter().cycle().peekable();
                let send = |number: &usize| {
                    let text = format!("{name} {number}");
                    let request =
                        Http::post("/send/hq/orders", note(&text)).with("Idempotency-Key", &text);
                    until("a message is accepted", || {
                        let status =
                            ask(addresses.peek().unwrap(), &request).map(|answer| answer.status());
                        assert!(matches!(status, None | Some(202 | 503)), "{status:?}");
                        addresses.next_if(|_| status != Some(202)).is_none()
                    });
                    accepted.fetch_add(1, SeqCst);
                };
                (0..).take_while(|_| !is_over.load(SeqCst)).inspect(send).count()
            })
        };
        let senders = Vec::from_iter((0..4).map(sender));
        let let_some_pass = || {
            let goal = accepted.load(SeqCst) + 100;
            until("more are accepted", || accepted.load(SeqCst) >= goal);
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let_some_pass();
            mischief(&let_some_pass);
        }));
        is_over.store(true, SeqCst);
        outcome.unwrap();
        senders.into_iter().map(|sender| sender.join().unwrap()).collect()
    })
}

async fn assert_once_and_in_order(address: &str, counts: Vec<usize>) {
    let mut hq = waystation::Client::new(&format!("http://{address}")).unwrap();
    let arrived = notes(&take(&mut hq, "orders", counts.iter().sum()).await);
    assert!(hq.peek(&"orders".parse().unwrap(), 1).await.unwrap().is_empty());
    crate::crashes::assert_each_sender_in_order(&arrived, counts);
}

/// Two processes that are one node.
struct Pair<'a> {
    network: &'a Network,
    node: &'a str,
    addresses: [String; 2],
    processes: [Option<Running>; 2],
}

impl<'a> Pair<'a> {
    fn start(network: &'a Network, node: &'a str, addresses: [String; 2]) -> Self {
        let mut pair = Self { network, node, addresses, processes: [None, None] };
        (0..2).for_each(|which| pair.launch(which));
        pair
    }

    fn health(&self, which: usize) -> Option<u16> {
        ask(&self.addresses[which], &Http::get("/healthz")).map(|answer| answer.status())
    }

    fn launch(&mut self, which: usize) {
        let name = format!("{}{which}", self.node);
        let mut command = self.network.command_in(self.node, &name);
        command.args([
            "--listen",
            &self.addresses[which],
            "--admin",
            &format!("127.0.0.1:{}", free_port()),
        ]);
        let log = File::create(self.network.path(&format!("{name}.log"))).unwrap();
        self.processes[which] = Some(Running(command.stderr(log).spawn().unwrap()));
        until("it listens", || self.health(which).is_some());
    }

    fn active(&self) -> usize {
        let mut healths = [None; 2];
        until("one is active and one stands by", || {
            healths = [0, 1].map(|which| self.health(which));
            healths.contains(&Some(200)) && healths.contains(&Some(503))
        });
        usize::from(healths[1] == Some(200))
    }

    /// Gives the process that was signalled, once the other has taken over.
    fn depose(&mut self, signal: Signal) -> usize {
        let (leader, start) = (self.active(), Instant::now());
        self.signal(leader, signal);
        until("the standby takes over", || self.health(1 - leader) == Some(200));
        println!("{signal:?}: taken over in {:?}", start.elapsed());
        leader
    }

    fn signal(&self, which: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.processes[which].as_ref().unwrap().0), signal).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
async fn a_standby_takes_over_from_a_killed_or_frozen_process_which_then_accepts_nothing() {
    let server = Postgres::new(free_port());
    let [branch, hq] = [(); 2].map(|()| [(); 2].map(|()| format!("127.0.0.1:{}", free_port())));
    let link = format!(
        "links = [{{ from = 'branch', to = 'hq', url = ['http://{}', 'http://{}'] }}]",
        hq[0], hq[1]
    );
    let network = Network::plan(&[ORDERS, &stores(&server.url(), &["branch", "hq"]), &link]);
    let mut pairs =
        [Pair::start(&network, "branch", branch.clone()), Pair::start(&network, "hq", hq)];
    let counts = under_load(&branch, |let_some_pass| {
        for pair in &mut pairs {
            let killed = pair.depose(Signal::KILL);
            let_some_pass();
            pair.launch(killed);

            let standby = format!("{}{killed}", pair.node);
            succeeds(&mut network.operate(&standby, "reload"));
            assert_has(fails(&mut network.operate(&standby, "status")), "stands by");

            let frozen = pair.depose(Signal::STOP);
            let_some_pass();
            if pair.node == "hq" {
                until("the link has moved over", || {
                    ["branch0", "branch1"]
                        .iter()
                        .any(|log| network.log(log).contains("has taken over"))
                });
            }
            // It finds this request waiting when it wakes.
            let late = TcpStream::connect(&pair.addresses[frozen]).unwrap();
            std::io::Write::write_all(
                &mut &late,
                &Http::post("/send/hq/orders", note("late")).to_bytes(),
            )
            .unwrap();
            pair.signal(frozen, Signal::CONT);
            assert_ne!(Http::converse(late, b"").map(|answer| answer.status()).ok(), Some(202));
            assert_eq!(pair.active(), 1 - frozen);
        }
    });
    assert_once_and_in_order(&pairs[1].addresses[pairs[1].active()], counts).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
async fn service_resumes_after_a_crash_of_the_database_and_on_a_promoted_replica() {
    let mut primary = Postgres::new(free_port());
    let replica = Postgres::made_by(
        free_port(),
        "pg_basebackup",
        &["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", &primary.url()],
    );
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'").unwrap();
    primary.sql("SELECT pg_reload_conf()").unwrap();
    until("the replica is synchronous", || {
        primary.sql("SELECT sync_state FROM pg_stat_replication").unwrap() == "sync"
    });
    let url = primary.url().replace("/postgres", &format!(",127.0.0.1:{}/postgres", replica.port));
    let network = Network::chain(&format!("{ORDERS}\n{}", stores(&url, &["branch", "hq"])));
    let counts = under_load(&[network.address("branch")], |let_some_pass| {
        primary.stop();
        let refused = network.ask("branch", Http::post("/send/hq/orders", note("refused")));
        assert_eq!((refused.status(), refused.header("Retry-After")), (503, Some("1")));
        assert_eq!(text_of(&refused.body, "faultcode"), "s:Server");
        primary.start();
        let_some_pass();
        primary.stop();
        replica.sql("SELECT pg_promote()").unwrap();
        let_some_pass();
    });
    until("the destination serves", || network.ask("hq", Http::get("/healthz")).status() == 200);
    assert_once_and_in_order(&network.address("hq"), counts).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
async fn a_commit_whose_answer_is_lost_is_neither_refused_nor_doubled() {
    let server = Postgres::new(free_port());
    let network = Network::single(&format!("{ORDERS}\n{}", stores(&server.url(), &["hq"])));
    // With no replica to wait for, a commit is made and its answer never comes.
    let wait_for_replicas = |names: &str| {
        server.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'")).unwrap();
        server.sql("SELECT pg_reload_conf()").unwrap();
    };
    let (waiting, is_over) =
        ("FROM pg_stat_activity WHERE wait_event = 'SyncRep'", AtomicBool::new(false));
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let post = |number: &usize| {
                network.ask("hq", Http::post("/send/hq/orders", note(format!("0 {number}"))))
            };
            (0..)
                .take_while(|_| !is_over.load(SeqCst))
                .inspect(|number| assert_eq!(post(number).status(), 202))
                .count()
        });
        wait_for_replicas("absent");
        until("a commit is cut off", || {
            server.sql(&format!("SELECT pg_terminate_backend(pid) {waiting}")).unwrap() == "t"
        });
        wait_for_replicas("");
        until("it has resumed", || network.log("hq").contains("connected to PostgreSQL again"));
        is_over.store(true, SeqCst);
        sender.join().unwrap()
    });
    assert_once_and_in_order(&network.address("hq"), vec![sent]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
async fn a_store_moves_to_postgres_and_back() {
    let (server, mut network) = (Postgres::new(free_port()), Network::single(ORDERS));
    let on_sqlite = fs::read(network.path("topology.toml")).unwrap();
    let texts = ["first".into(), "x".repeat(1 << 20), "third".into()];
    let send = |network: &Network, text| {
        network
            .ask(
                "hq",
                Http::post("/send/hq/orders", note(text))
                    .with("Idempotency-Key", &format!("{text:.5}")),
            )
            .id()
    };
    let migrate = |network: &Network, to| {
        let mut command = waystation();
        command
            .args(["store", "migrate", "--node", "hq", "--to", to])
            .arg(network.path("topology.toml"))
            .arg("--data")
            .arg(network.path("hq"));
        command
    };
    let first = send(&network, &texts[0]);
    send(&network, &texts[1]);
    network.change(&stores(&server.url(), &["hq"]));
    assert_has(fails(&mut migrate(&network, "postgres")), "in use by another process");
    network.kill("hq");
    assert_has(fails(&mut network.command("hq")), "move it with `waystation store migrate`");
    assert_has(succeeds(&mut migrate(&network, "postgres")), "Copied and verified");
    fs::write(network.path("topology.toml"), &on_sqlite).unwrap();
    assert_has(fails(&mut network.command("hq")), "was moved to PostgreSQL");
    network.change("");

    network.start("hq");
    assert_eq!(send(&network, &texts[0]), first);
    send(&network, &texts[2]);
    network.kill("hq");
    assert_has(succeeds(&mut migrate(&network, "sqlite")), "the schema `waystation_hq$until_");
    assert_has(fails(&mut network.command_in("hq", "standby")), "was moved to SQLite");
    fs::write(network.path("topology.toml"), on_sqlite).unwrap();
    network.start("hq");
    assert!(notes(&take(&mut network.client("hq"), "orders", 3).await) == texts);
    assert_eq!(network.depth("hq", "orders"), 3);
}

#[test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
fn a_node_logs_in_over_tls_and_refuses_what_is_not_durable() {
    let mut server = Postgres::new(free_port());
    let [own, stranger] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    server.write("server.crt", own.cert.pem());
    server.write("server.key", own.signing_key.serialize_pem());
    server.write(
        "pg_hba.conf",
        "hostssl all node 127.0.0.1/32 scram-sha-256\nhost all waystation 127.0.0.1/32 trust",
    );
    server
        .sql("CREATE ROLE node LOGIN PASSWORD 'p@ss'; GRANT CREATE ON DATABASE postgres TO node")
        .unwrap();
    let mut set = |setting: &str| {
        server.sql(&format!("ALTER SYSTEM {setting}")).unwrap();
        server.sql("CHECKPOINT").unwrap();
        server.stop();
        server.start();
        server.url().replace("waystation@", "node@")
    };
    let store = stores(&set("SET ssl = on"), &["hq"]);
    let network = Network::plan(&[
        &store,
        "[nodes.hq]\nstore_password.file = 'password'\nstore_ca.file = 'ca.pem'",
    ]);
    let write = |name, text: &str| fs::write(network.path(name), text).unwrap();

    write("password", "wrong");
    write("ca.pem", &stranger.cert.pem());
    let log = File::create(network.path("hq.log")).unwrap();
    let distrusting = Running(network.command("hq").stderr(log).spawn().unwrap());
    until("it names the certificate", || network.log("hq").contains("invalid peer certificate"));
    drop(distrusting);
    write("ca.pem", &own.cert.pem());
    assert_has(fails(&mut network.command("hq")), "password authentication failed");
    write("password", "p@ss\r\n");
    network.start("hq");
    network.kill("hq");
    for setting in ["synchronous_commit", "fsync"] {
        set(&format!("SET {setting} = off"));
        assert_has(fails(&mut network.command("hq")), &format!("`{setting} = off`"));
    }
}

#[test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
fn a_password_goes_in_the_clear_only_where_the_url_allows_it() {
    let mut server = Postgres::new(free_port());
    let own = rcgen::generate_simple_self_signed(["elsewhere".into()]).unwrap();
    server.write("server.crt", own.cert.pem());
    server.write("server.key", own.signing_key.serialize_pem());
    server.write(
        "pg_hba.conf",
        "host all node 127.0.0.1/32 password\nhost all waystation 127.0.0.1/32 trust",
    );
    server
        .sql("CREATE ROLE node LOGIN PASSWORD 'p@ss'; GRANT CREATE ON DATABASE postgres TO node; SELECT pg_reload_conf()")
        .unwrap();
    // The query's port is the one that counts.
    let url = format!("postgres://node@127.0.0.1:{}/postgres?port={}", free_port(), server.port);
    let mut network =
        Network::plan(&[&stores(&url, &["hq"]), "nodes.hq.store_password.file = 'password'"]);
    fs::write(network.path("password"), "p@ss \n \n").unwrap();
    let sessions_use_tls = |server: &Postgres| {
        let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'node'";
        server.sql(sql).unwrap() == "t"
    };
    assert_has(fails(&mut network.command("hq")), "asks for the password in the clear");

    network.change(&stores(&format!("{url}&sslmode=disable"), &["hq"]));
    network.start("hq");
    assert!(!sessions_use_tls(&server));
    network.kill("hq");

    server.sql("ALTER SYSTEM SET ssl = on").unwrap();
    server.stop();
    server.start();
    network.change(&stores(&url, &["hq"]));
    network.start("hq");
    assert!(sessions_use_tls(&server));
}
