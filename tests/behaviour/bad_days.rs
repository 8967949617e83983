//! Full disks, failing disks, damaged rows, wrong clocks and crowds.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::queue_service::outgoing;
use crate::support::*;

const ORDERS: &str = "nodes.hq.queues.orders = {}";

fn start_with_faults(network: &Network, node: &str) {
    network.start_with(node, &mut network.command_with_faults(node));
}

fn during<T>(network: &Network, fault: &str, body: impl FnOnce() -> T) -> T {
    fs::write(network.path(fault), "").unwrap();
    let result = body();
    fs::remove_file(network.path(fault)).unwrap();
    result
}

fn post(network: &Network, node: &str, text: impl std::fmt::Display) -> Http {
    network.ask(node, Http::post("/send/hq/orders", note(text)))
}

#[tokio::test]
async fn nothing_is_acknowledged_before_its_sync_or_after_a_failed_one() {
    let network = Network::plan_chain(ORDERS);
    ["hub", "hq"].into_iter().for_each(|node| network.start(node));
    start_with_faults(&network, "branch");
    std::thread::scope(|scope| {
        let sending = during(&network, "hold-sync", || {
            let sending = scope.spawn(|| post(&network, "branch", 0));
            for _ in 0..20 {
                until("the sync is held", || fs::remove_file(network.path("held")).is_ok());
            }
            assert!(!sending.is_finished());
            sending
        });
        assert_eq!(sending.join().unwrap().status(), 202);
    });
    for fault in ["fail-sync", "disk-full"] {
        let refused = during(&network, fault, || post(&network, "branch", fault));
        assert_eq!((refused.status(), refused.header("Retry-After")), (503, Some("1")));
    }
    until("intake resumes", || post(&network, "branch", 1).status() == 202);
    network.wait_until_released("branch", "hq");

    // A destination that cannot sync confirms nothing, so the origin keeps the message.
    network.terminate("branch");
    network.start("branch");
    network.kill("hq");
    start_with_faults(&network, "hq");
    during(&network, "fail-sync", || {
        network.send(note(2));
        until("its commits fail", || network.log("hq").matches("a commit failed").count() > 3);
        assert_eq!(network.metric("branch", "unreleased_messages{destination=\"hq\"}"), 1);
    });
    network.wait_until_released("branch", "hq");
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 3).await), ["0", "1", "2"]);
    assert_eq!(network.depth("hq", "orders"), 3);
}

#[tokio::test]
async fn a_full_store_refuses_keeps_what_it_has_drains_and_resumes() {
    for limit in ["disk_quota = '12MB'", ""] {
        let network = Network::plan(&[ORDERS, &format!("[nodes.hq]\n{limit}")]);
        let start = || {
            let (node, mut shell) = (network.command("hq"), Command::new("sh"));
            let script = if limit.is_empty() {
                "ulimit -f 48000; exec \"$0\" \"$@\""
            } else {
                "exec \"$0\" \"$@\""
            };
            network.start_with(
                "hq",
                shell.args(["-c", script]).arg(node.get_program()).args(node.get_args()),
            );
        };
        start();
        let filler = "x".repeat(100_000);
        let stored =
            (0..1000).take_while(|_| post(&network, "hq", &filler).status() == 202).count();
        assert!((100..140).contains(&stored), "{stored}");
        network.kill("hq");
        start();
        let cause = if limit.is_empty() { "disk is nearly full" } else { "at its quota" };
        assert_has(post(&network, "hq", 1).text(), &format!("{cause}; try again later"));
        let mut hq = network.client("hq");
        let leases =
            Vec::from_iter(take(&mut hq, "orders", stored).await.into_iter().map(|got| got.lease));
        hq.acknowledge(&leases).await.unwrap();
        until("intake resumes", || post(&network, "hq", 1).status() == 202);
        until("the space is back", || {
            fs::metadata(network.path("hq/waystation.db")).unwrap().len() < 5 << 20
        });
    }
}

fn damage(network: &Network, node: &str, sql: &str) {
    assert!(network.terminate(node).success());
    assert_eq!(
        rusqlite::Connection::open(network.path(node).join("waystation.db"))
            .unwrap()
            .execute(sql, [])
            .unwrap(),
        1
    );
}

#[tokio::test]
async fn a_damaged_message_is_set_aside_and_the_rest_flow() {
    let network = Network::plan_chain(ORDERS);
    let body = |number| {
        format!(
            "UPDATE bodies SET bytes = x'00' WHERE instr(bytes, CAST('<note>{number}<' AS BLOB))"
        )
    };
    network.start("branch");
    let ids = Vec::from_iter((0..6).map(|number| network.send(note(number))));
    damage(&network, "branch", &body(1));
    network.start("branch");
    network.start("hub");
    assert_eq!(network.wait_for_state(&ids[1], "dead-lettered")["cause"], "damaged");
    until("the relay has them", || network.metric("hub", "custody_items{destination=\"hq\"}") >= 6);
    damage(&network, "hub", &body(2));
    network.start("hub");
    network.start("hq");
    network.wait_until_released("branch", "hq");
    damage(&network, "hq", &body(3));
    network.start("hq");
    damage(
        &network,
        "hq",
        "UPDATE queue_entries SET value = x'00' WHERE key = (SELECT min(key) FROM queue_entries)",
    );
    network.start("hq");
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 3).await), ["2", "4", "5"]);
    assert_eq!(network.wait_for_state(&ids[3], "dead-lettered")["cause"], "damaged");
    assert_has(network.log("hq"), "moved to the table damaged_rows");
    assert_eq!(network.depth("hq", "orders"), 3);

    damage(&network, "hq", "UPDATE serial SET value = x'00'");
    assert_has(fails(&mut network.command("hq")), "damaged record in its table `serial`");
    fs::write(network.path("hq/waystation.db"), [7; 8192]).unwrap();
    assert_has(fails(&mut network.command("hq")), "not a database");
}

#[test]
fn a_damaged_row_gives_back_its_share_of_the_origins_quota() {
    let network = Network::plan_chain(&format!("limits.destination_quota = '100KB'\n{ORDERS}"));
    let filler = "x".repeat(60_000);
    network.start("branch");
    network.send(note(&filler));
    network.send(note("intact"));
    assert_has(post(&network, "branch", &filler).text(), "holds its quota");
    damage(
        &network,
        "branch",
        "UPDATE outbox_messages SET value = x'00' WHERE key = (SELECT min(key) FROM outbox_messages)",
    );
    for node in ["branch", "hub", "hq"] {
        network.start(node);
    }
    network.wait_until_released("branch", "hq");
    assert_eq!(post(&network, "branch", &filler).status(), 202);
}

#[tokio::test]
async fn a_damaged_row_leaves_none_of_a_large_backlog_unconfirmed() {
    const BACKLOG: u64 = 2400;
    let network = Network::plan_chain(ORDERS);
    network.start("branch");
    network.start("hub");
    for _ in 0..BACKLOG / 800 {
        network.client("branch").enqueue(vec![outgoing("orders@hq", "late"); 800]).await.unwrap();
    }
    until("the relay has them", || {
        network.metric("hub", "custody_items{destination=\"hq\"}") >= BACKLOG
    });
    damage(
        &network,
        "branch",
        "UPDATE outbox_messages SET value = x'00' WHERE key = (SELECT min(key) FROM outbox_messages)",
    );
    // So that one acknowledgement covers them all.
    network.start("hq");
    until("they have arrived", || network.depth("hq", "orders") == BACKLOG);
    network.start("branch");
    network.wait_until_released("branch", "hq");
}

#[tokio::test]
async fn a_relays_wrong_or_stepping_clock_expires_nothing() {
    let network = Network::plan_chain(ORDERS);
    network.start("branch");
    let send =
        |number| network.ask("branch", Http::post("/send/hq/orders?ttl=1h", note(number))).id();
    let is_held = |count| {
        until("the relay holds it", || {
            network.metric("hub", "custody_items{destination=\"hq\"}") >= count
        })
    };
    during(&network, "day-behind", || {
        start_with_faults(&network, "hub");
        send(0);
        is_held(1);
    });
    during(&network, "day-ahead", || {
        send(1);
        is_held(2);
        network.kill("hub");
        start_with_faults(&network, "hub");
        send(2);
        network.start("hq");
        network.wait_until_released("branch", "hq");
    });
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 3).await), ["0", "1", "2"]);
}

#[test]
fn crowds_of_idle_slow_and_huge_senders_leave_honest_clients_served() {
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: most, maximum: most },
    )
    .unwrap();
    let network = Network::single(ORDERS);
    let connect = || TcpStream::connect(network.address("hq")).unwrap();
    let _idle = Vec::from_iter((0..3000).map(|_| connect()));
    let begin = |length: u64, sent: usize| {
        let (mut stream, start) = (connect(), note("x".repeat(sent)));
        let head = format!(
            "POST /send/hq/orders HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        );
        let _ = stream.write_all(&[head.as_bytes(), &start.as_bytes()[..sent]].concat());
        stream
    };
    let _slow = Vec::from_iter((0..200).map(|_| begin(8_000_000, 10)));
    let _huge = Vec::from_iter((0..60).map(|_| begin(2 << 30, 2 << 20)));
    until("the surplus is refused", || {
        network.metric("hq", "refused_total{cause=\"unavailable\"}") >= 44
    });
    assert_eq!(post(&network, "hq", "honest").status(), 202);
    assert_eq!(post(&network, "hq", "x".repeat(1 << 20)).status(), 202);
    assert!(network.peak_memory("hq") < 400 << 20, "{}", network.peak_memory("hq") >> 20);
}

#[test]
fn a_failing_disk_shows_in_the_health_check_and_the_status_until_it_works_again() {
    let network = Network::plan(&[ORDERS]);
    start_with_faults(&network, "hq");
    let health = || network.ask("hq", Http::get("/healthz"));
    during(&network, "fail-sync", || {
        assert_eq!(post(&network, "hq", 1).status(), 503);
        assert!((0..5).all(|_| health().status() == 503));
        until("status says why", || {
            let status = network.operate("hq", "status").output().unwrap();
            String::from_utf8_lossy(&status.stdout)
                .contains("cannot write to its disk: the store failed: Input/output error")
        });
    });
    until("it is healthy with no traffic", || health().status() == 200);
}

#[tokio::test]
async fn an_edges_clock_that_is_wrong_at_a_start_or_is_corrected_expires_nothing() {
    let network = Network::plan(&[ORDERS]);
    let send = |number, ttl| {
        network.ask("hq", Http::post(&format!("/send/hq/orders?ttl={ttl}"), note(number))).id()
    };
    during(&network, "day-behind", || {
        start_with_faults(&network, "hq");
        send(0, "1h");
    });
    send(1, "1h");
    for fault in ["none", "day-ahead", "day-behind"] {
        network.kill("hq");
        during(&network, fault, || start_with_faults(&network, "hq"));
        assert_eq!(network.depth("hq", "orders"), 2);
    }
    send(2, "1h");
    send(3, "1ms");
    until("time still passes", || network.metric("hq", "dead_letters") == 1);
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 3).await), ["0", "1", "2"]);
}
