//! Once and in order, whatever happens to the nodes.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;

use crate::support::*;

const SENDERS: usize = 8;

fn send_surely(network: &Network, text: &str) {
    network.send_until_accepted("branch", text, note(text));
}

#[tokio::test]
async fn thousands_of_messages_outlive_kills_of_every_node_and_a_wiped_relay() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    outlive_kills(&network, || network.rebuild("hub")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
async fn so_they_do_on_postgres() {
    let server = Postgres::new(free_port());
    let network = Network::chain(
        &(crate::postgres::stores(&server.url(), &["branch", "hub", "hq"])
            + "nodes.hq.queues.orders = {}"),
    );
    let rebuild_relay = || {
        network.kill("hub");
        server.sql("DROP SCHEMA waystation_hub CASCADE").unwrap();
        succeeds(
            waystation().args(["store", "accept-loss", "--yes", "--data"]).arg(network.path("hub")),
        );
        network.start("hub");
    };
    outlive_kills(&network, rebuild_relay).await;
}

async fn outlive_kills(network: &Network, rebuild_relay: impl Fn()) {
    let (accepted, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let counts: Vec<usize> = std::thread::scope(|scope| {
        let (accepted, is_over) = (&accepted, &is_over);
        let sender = |name| {
            let numbers =
                (0..).take_while(move |_| !is_over.load(SeqCst) && accepted.load(SeqCst) < 100_000);
            scope.spawn(move || {
                numbers
                    .inspect(|number| {
                        send_surely(network, &format!("{name} {number}"));
                        accepted.fetch_add(1, SeqCst);
                    })
                    .count()
            })
        };
        let senders: Vec<_> = (0..SENDERS).map(sender).collect();
        let let_some_pass = || {
            let goal = accepted.load(SeqCst) + 250;
            until("more are accepted", || accepted.load(SeqCst) >= goal);
        };
        for _ in 0..2 {
            for node in ["branch", "hub", "hq"] {
                let_some_pass();
                network.restart(node);
            }
            // With the destination away, the relay surely holds messages when its disk goes.
            network.kill("hq");
            let_some_pass();
            until("the relay holds messages", || {
                network.metric("hub", "custody_items{destination=\"hq\"}") > 100
            });
            rebuild_relay();
            network.start("hq");
            let_some_pass();
            rebuild_relay();
        }
        is_over.store(true, SeqCst);
        senders.into_iter().map(|sender| sender.join().unwrap()).collect()
    });

    network.wait_until_released("branch", "hq");
    let total = counts.iter().sum();
    assert!(total >= 2500);
    assert_eq!(network.depth("hq", "orders"), total as u64);
    let arrived = notes(&take(&mut network.client("hq"), "orders", total).await);
    assert_each_sender_in_order(&arrived, counts);
}

pub fn assert_each_sender_in_order(arrived: &[String], counts: Vec<usize>) {
    for (name, count) in counts.into_iter().enumerate() {
        let numbers = arrived.iter().filter_map(|text| text.strip_prefix(&format!("{name} ")));
        assert!(
            numbers.map(|number| number.parse::<usize>().unwrap()).eq(0..count),
            "sender {name}"
        );
    }
}

#[tokio::test]
async fn an_origin_that_is_rebuilt_or_restored_is_not_taken_for_a_repeater() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    let send =
        |numbers: std::ops::Range<u32>| numbers.for_each(|number| drop(network.send(note(number))));
    send(0..20);
    network.wait_until_released("branch", "hq");

    // The copy holds messages that are delivered after it is made.
    network.kill("hub");
    send(20..40);
    network.kill("branch");
    succeeds(
        std::process::Command::new("cp")
            .arg("-R")
            .arg(network.path("branch"))
            .arg(network.path("copy")),
    );
    network.start("hub");
    network.start("branch");
    send(40..60);
    network.wait_until_released("branch", "hq");

    network.rebuild("branch");
    send(60..80);
    network.wait_until_released("branch", "hq");

    network.kill("branch");
    std::fs::remove_dir_all(network.path("branch")).unwrap();
    std::fs::rename(network.path("copy"), network.path("branch")).unwrap();
    network.start("branch");
    send(80..100);
    network.wait_until_released("branch", "hq");

    assert_eq!(network.depth("hq", "orders"), 100);
    let expected: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 100).await), expected);
}

#[tokio::test]
async fn a_backlog_outlives_kills_in_the_middle_of_its_checkpoints() {
    let network = Network::single("[nodes.hq.queues.orders]");
    let text = |number: usize| format!("{number:08}").repeat(5000);
    let is_over = AtomicBool::new(false);
    let send = |number: &usize| {
        network.send_until_accepted("hq", &number.to_string(), note(text(*number)))
    };
    // Commits go to the log, so only a checkpoint writes to the database.
    let written =
        || std::fs::metadata(network.path("hq/waystation.db-wal")).unwrap().modified().ok();
    let sent = std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let numbers = (0..5000).take_while(|_| !is_over.load(SeqCst));
            numbers.inspect(send).count()
        });
        for _ in 0..3 {
            let before = written();
            until("a checkpoint is under way", || written() != before);
            network.restart("hq");
        }
        is_over.store(true, SeqCst);
        sending.join().unwrap()
    });
    let taken = take(&mut network.client("hq"), "orders", sent).await;
    assert!(notes(&taken).into_iter().eq((0..sent).map(text)));
    assert_eq!(network.depth("hq", "orders"), sent as u64);
}

#[test]
fn sigterm_lets_a_push_finish_and_exits_with_zero() {
    let (release, released) = mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let service = Service::start(move |_| {
        let _ = released.lock().unwrap().recv();
        Http::answer(202, "")
    });
    let network = Network::chain(&service.queue());
    network.send(note("first"));
    service.wait_for(1);
    std::thread::scope(|scope| {
        let stopping = scope.spawn(|| network.terminate("hq"));
        until("it stops listening", || {
            std::net::TcpStream::connect(network.address("hq")).is_err()
        });
        drop(release);
        assert_eq!(stopping.join().unwrap().code(), Some(0));
    });
    network.start("hq");
    network.send(note("second"));
    assert_eq!(service.wait_for_notes(2), ["first", "second"]);
}

#[test]
fn a_message_that_cannot_leave_in_time_is_dead_lettered_at_its_origin() {
    let network = Network::plan_chain("[nodes.hq.queues.orders]");
    network.start("branch");
    let id = network.ask("branch", Http::post("/send/hq/orders?ttl=100ms", note("late"))).id();
    let state = network.wait_for_state(&id, "dead-lettered");
    assert_eq!((state["at"].as_str(), state["cause"].as_str()), (Some("branch"), Some("expired")));

    let next = network.send(note("next"));
    network.start("hub");
    network.start("hq");
    network.wait_for_state(&next, "delivered");
    assert_eq!(network.depth("hq", "orders"), 1);
}

#[test]
fn a_data_folder_in_use_or_of_a_newer_format_is_refused() {
    let network = Network::single("");
    assert_has(fails(&mut network.command("hq")), "in use by another process");
    network.terminate("hq");
    let store = rusqlite::Connection::open(network.path("hq/waystation.db")).unwrap();
    store.pragma_update(None, "user_version", 99).unwrap();
    drop(store);
    assert_has(fails(&mut network.command("hq")), "format version 99, which is newer");
}

#[test]
fn a_store_that_is_another_nodes_or_lacks_a_file_is_refused_and_left_as_it_is() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    network.kill("hq");
    assert_has(fails(&mut network.command_in("hub", "hq")), "the store is that of node `hq`");
    let check = |path| fails(waystation().args(["store", "check"]).arg(network.path(path)));
    assert_has(check("hq/waystation.db"), "not whole without the other files");
    for (file, complaint) in
        [("hq/waystation.log1", "log1 is missing"), ("hq/waystation.db", "is missing or empty")]
    {
        std::fs::rename(network.path(file), network.path("aside")).unwrap();
        assert_has(fails(&mut network.command("hq")), complaint);
        assert_has(check("hq"), complaint);
        std::fs::rename(network.path("aside"), network.path(file)).unwrap();
    }
    network.start("hq");
    assert_has(fails(network.operate("hq", "status").args(["--node", "hub"])), "no such node");
}
