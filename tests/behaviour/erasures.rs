//! An erased message is in none of its store's files.

use std::fs;

use crate::archive::archives;
use crate::postgres::stores;
use crate::support::*;

const SECRET: &str = "a-private-marker";

/// Text that does not compress, so that it takes as much room in a store as it seems to.
fn noise(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}

fn restart_cleanly(network: &Network) {
    network.terminate("hq");
    network.start("hq");
}

/// Archives messages among a backlog that then drains, so that SQLite merges and frees their pages.
/// It gives their ids.
fn secrets_among_a_backlog(network: &Network, service: &Service) -> Vec<String> {
    let send = |node, to: &str, text: String| {
        network.ask(node, Http::post(&format!("/send/{to}"), note(text))).id()
    };
    let mut ids = Vec::new();
    for _ in 0..20 {
        ids.push(send("hq", "hq/orders", SECRET.to_owned() + &noise(400)));
        for _ in 0..8 {
            send("branch", "far/inbox", noise(2000));
        }
        until("the backlog is at the relay", || {
            network.metric("branch", "custody_items{destination=\"far\"}") == 0
        });
    }
    service.wait_for(ids.len());
    restart_cleanly(network);
    network.start("far");
    network.wait_until_released("branch", "far");
    restart_cleanly(network);
    ids
}

fn relay_with_an_archive(service: &Service) -> Network {
    let network = Network::plan(&[
        "links = [{ from = 'branch', to = 'hq' }, { from = 'far', to = 'hq' }]
         nodes = { branch = {}, far.queues.inbox = {}, hq.archive = {}, hq.queues.bulk = {} }",
        &service.queue(),
    ]);
    network.start("hq");
    network.start("branch");
    network
}

#[test]
fn no_free_page_and_no_later_backup_has_it() {
    let service = Service::accepting();
    let network = relay_with_an_archive(&service);
    let ids = secrets_among_a_backlog(&network, &service);
    assert!(reveals(&network.disk("hq"), SECRET));
    for id in ids {
        assert_eq!(
            network.run("hq", &format!("archive erase {id} --yes")),
            format!("Erased {id}.\n")
        );
    }
    network.back_up("hq");
    assert!(!reveals(&network.disk("hq"), SECRET));
    assert!(!reveals(&fs::read(network.path("backup")).unwrap(), SECRET));
    network.restart("hq");
}

#[test]
fn a_large_store_keeps_no_free_page_and_is_compacted_when_its_node_is_stopped() {
    let service = Service::accepting();
    let network = relay_with_an_archive(&service);
    let filler = note(noise(1 << 20));
    for _ in 0..100 {
        network.ask("hq", Http::post("/send/hq/bulk", filler.clone())).id();
    }
    let ids = secrets_among_a_backlog(&network, &service);
    for id in ids {
        assert_has(network.run("hq", &format!("archive erase {id} --yes")), "store compact");
    }
    network.back_up("hq");
    let backup = rusqlite::Connection::open(network.path("backup")).unwrap();
    assert_eq!(backup.pragma_query_value(None, "freelist_count", |row| row.get(0)), Ok(0));

    let mut compact = waystation();
    compact.args(["store", "compact", "--data"]).arg(network.path("hq"));
    assert_has(fails(&mut compact), "in use");
    network.kill("hq");
    succeeds(&mut compact);
    assert!(memchr::memmem::find(&network.disk("hq"), SECRET.as_bytes()).is_none());
    network.start("hq");
    assert_eq!(network.depth("hq", "bulk"), 100);
}

#[test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
fn no_table_in_postgres_has_it() {
    let (server, service) = (Postgres::new(free_port()), Service::accepting());
    let store = stores(&server.url(), &["hq"]);
    let network = Network::plan(&[&store, &archives(&["hq"], ""), &service.queue()]).started();
    let ids = ["before", SECRET, "after"]
        .map(|text| network.ask("hq", Http::post("/send/hq/orders", note(text))).id());
    service.wait_for(3);
    restart_cleanly(&network);
    let tables_have = |text| {
        server.sql("CHECKPOINT").unwrap();
        let folder = server.sql("SHOW data_directory").unwrap() + "/base";
        let files = files_in(folder.as_ref());
        files.values().any(|bytes| memchr::memmem::find(bytes, str::as_bytes(text)).is_some())
    };
    assert!(tables_have(SECRET));
    assert_has(network.run("hq", &format!("archive erase {} --yes", ids[1])), "write-ahead log");
    assert!(!tables_have(SECRET) && tables_have("<note>before"));
    network.ask("hq", Http::post("/send/hq/orders", note("later"))).id();
    service.wait_for(4);
}
