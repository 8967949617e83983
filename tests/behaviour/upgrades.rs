//! A store's way from format 1 to today's, and what `store check` and `store dump` say of it.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::postgres::stores;
use crate::released_stores::{Past, STORES, drain, drain_from, unpack};
use crate::support::*;

const FORMAT: u32 = 3;
const UPGRADED: &str = "the store has format";

fn store(job: &str, network: &Network, path: &str) -> Command {
    let mut command = waystation();
    command.args(["store", job]).arg(network.path(path));
    command
}

fn lines(dump: &str) -> Vec<Value> {
    dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What users have stored, without the tables that an upgrade adds.
fn contents(dump: &mut Command) -> Vec<String> {
    let is_own = |table: &str| table != "upgrade" && !table.ends_with("_index");
    let rows = lines(&succeeds(dump)).into_iter();
    let rows = rows.filter(|line| line["table"].as_str().is_some_and(is_own));
    let mut rows = Vec::from_iter(rows.map(|row| row.to_string()));
    rows.sort();
    rows
}

fn format_of(dump: &mut Command) -> Value {
    lines(&succeeds(dump))[0]["format"].clone()
}

/// Says whether the upgrade was over by then.
fn kill_at_sync(network: &Network, node: &str, sync: u32) -> bool {
    let mut command = network.command_with_faults(node);
    let command = command.env("DIE_AT_SYNC", sync.to_string()).stderr(Stdio::piped());
    let mut process = Running(command.spawn().unwrap());
    let log = std::io::BufReader::new(process.0.stderr.take().unwrap());
    std::io::BufRead::lines(log)
        .map(Result::unwrap)
        .any(|line| line.contains(UPGRADED) || line.contains("serving"))
}

#[test]
fn a_kill_at_any_sync_of_an_upgrade_loses_nothing() {
    let (network, _) = unpack("0.1/killed");
    let before = contents(&mut store("dump", &network, "hq"));
    let copy = |from, to| {
        succeeds(Command::new("cp").arg("-r").args([network.path(from), network.path(to)]))
    };
    copy("hq", "original");
    let mut formats = Vec::new();
    while !kill_at_sync(&network, "hq", formats.len() as u32 + 1) {
        assert_eq!(contents(&mut store("dump", &network, "hq")), before, "at {}", formats.len());
        formats.push(format_of(&mut store("dump", &network, "hq")));
        fs::remove_dir_all(network.path("hq")).unwrap();
        copy("original", "hq");
    }
    let halfway = formats.iter().filter(|format| **format == FORMAT).count();
    assert!(formats[0] == 1 && halfway > 15, "{formats:?}");
}

#[test]
fn an_upgrade_that_is_killed_again_and_again_resumes_and_drains_whole() {
    let (network, ids) = unpack("0.1/killed");
    for node in STORES {
        // Later each time, since a start has syncs of its own.
        let kills = (5..100).position(|sync| kill_at_sync(&network, node, sync)).unwrap();
        assert!(kills > 0 || node == "hub");
        assert_has(succeeds(&mut store("check", &network, node)), "is sound");
    }
    drain(&network, &ids);
}

/// Cuts the last byte off a row's record, and gives it a checksum that holds.
fn reshape_last_entry(network: &Network) {
    let store = rusqlite::Connection::open(network.path("hq/waystation.db")).unwrap();
    let last = "SELECT key, value FROM queue_entries ORDER BY key DESC LIMIT 1";
    let (key, mut row): (Vec<u8>, Vec<u8>) =
        store.query_row(last, [], |row| row.try_into()).unwrap();
    row.truncate(row.len() - 5);
    row.extend(crc32fast::hash(&[&key[..], &row].concat()).to_be_bytes());
    store.execute("UPDATE queue_entries SET value = ? WHERE key = ?", [row, key]).unwrap();
}

#[test]
fn a_store_that_cannot_be_upgraded_keeps_its_format() {
    let (network, _) = unpack("0.1/stopped");
    reshape_last_entry(&network);
    assert_has(
        fails(&mut network.command_with_faults("hq")),
        "cannot upgrade the store: a row of `queue_entries`",
    );
    let dump = store("dump", &network, "hq").output().unwrap();
    assert_eq!(lines(&String::from_utf8_lossy(&dump.stdout))[0]["format"], 1);
}

#[test]
fn an_intact_row_that_cannot_be_read_stops_the_node_and_stays() {
    let network = Network::single("nodes.hq.queues.orders = {}");
    (0..40).for_each(|number| {
        drop(network.ask("hq", Http::post("/send/hq/orders", note(number))).id())
    });
    network.terminate("hq");
    reshape_last_entry(&network);
    assert_has(
        fails(&mut store("check", &network, "hq")),
        "is intact, but this Waystation cannot read it",
    );
    let dump = store("dump", &network, "hq").output().unwrap();
    let faults = lines(&String::from_utf8_lossy(&dump.stdout))
        .into_iter()
        .filter(|line| line["fault"].is_string());
    assert_eq!((dump.status.code(), faults.count()), (Some(1), 1));

    network.start("hq");
    let answer = network.ask("hq", operation("Dequeue", "<queue>orders</queue><max>100</max>"));
    assert_eq!((answer.status(), network.wait_for_exit("hq").code()), (503, Some(1)));
    assert_has(network.log("hq"), "`queue_entries` is intact");
    assert_eq!(["queue_entries", "damaged_rows"].map(|table| network.rows("hq", table)), [40, 0]);
}

#[test]
fn a_dump_has_what_only_the_log_holds_and_changes_nothing() {
    let network = Network::single("nodes.hq.queues.orders = {}");
    let id = network.ask("hq", Http::post("/send/hq/orders?key=k", note("ø"))).id();
    assert_has(fails(&mut store("dump", &network, "hq")), "in use by another process");
    network.kill("hq");
    let dump = succeeds(waystation().args(["store", "dump", "--data"]).arg(network.path("hq")));
    let row = |table: &str| lines(&dump).into_iter().find(|line| line["table"] == table).unwrap();
    let message = &row("queue_entries")["record"]["stored"]["message"];
    assert_eq!(
        (message["id"].as_str(), message["header"]["key"].as_str()),
        (Some(&*id), Some("k"))
    );
    assert_eq!(
        (&row("bodies")["key"], &row("bodies")["text"]),
        (&message["payload"]["body"]["id"], &note("ø").into())
    );
    assert_eq!(succeeds(&mut store("dump", &network, "hq")), dump);
}

#[test]
fn a_backup_of_format_1_is_checked_and_restored_as_it_is() {
    let (network, ids) = unpack("0.1/killed");
    fs::rename(network.path("hq"), network.path("copy")).unwrap();
    succeeds(store("restore", &network, "copy").arg("--data").arg(network.path("hq")));
    assert_eq!(format_of(&mut store("dump", &network, "hq/waystation.db")), 1);
    drain_from(&network, &ids, Past::Restored);
}

#[test]
#[ignore = "builds release 0.1 from the git history"]
fn the_release_refuses_a_store_whose_upgrade_has_begun() {
    let (network, _) = unpack("0.1/stopped");
    let has_begun = |sync| {
        assert!(!kill_at_sync(&network, "hq", sync));
        format_of(&mut store("dump", &network, "hq")) == FORMAT
    };
    assert!((1..100).any(has_begun));
    let mut command = first_release(&network.command_with_faults("hq"));
    assert_has(fails(&mut command), &format!("format version {FORMAT}, which is newer"));
}

#[test]
#[ignore = "needs PostgreSQL, and builds release 0.1 from the git history"]
fn a_store_in_postgres_is_upgraded_through_a_kill() {
    let (server, (mut network, ids)) = (Postgres::new(free_port()), unpack("0.1/killed"));
    network.change(&stores(&server.url(), &STORES));
    for node in STORES {
        let mut migrate = first_release(&store("migrate", &network, "topology.toml"));
        succeeds(
            migrate.args(["--to", "postgres", "--node", node, "--data"]).arg(network.path(node)),
        );
    }
    // The release leaves commits in the log.
    let mut command = first_release(&network.command_with_faults("hq"));
    network.start_with("hq", &mut command);
    network.ask_as("billing@hq", operation("DeclareQueue", "<name>billing.logged</name>"));
    network.kill("hq");
    let dump = || {
        let mut command = store("dump", &network, "topology.toml");
        command.args(["--node", "hq"]);
        command
    };
    let before = contents(&mut dump());
    assert_has(before.concat(), "billing.logged");

    let stumble = "CREATE FUNCTION stumble() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'halfway'; END $$;
        CREATE TRIGGER stumble BEFORE UPDATE ON waystation_hq.readers EXECUTE FUNCTION stumble()";
    server.sql(stumble).unwrap();
    let process = Running(network.command_with_faults("hq").stderr(Stdio::null()).spawn().unwrap());
    until("it is halfway", || {
        server.sql("SELECT count(*) > 0 FROM waystation_hq.queue_index") == Ok("t".into())
    });
    drop(process);
    assert_eq!(server.sql("SELECT count(*) FROM waystation_hq.upgrade").unwrap(), "1");
    assert_eq!((contents(&mut dump()), format_of(&mut dump())), (before, FORMAT.into()));
    server.sql("DROP FUNCTION stumble CASCADE").unwrap();
    drain(&network, &ids);
    assert_has(
        succeeds(store("check", &network, "topology.toml").args(["--node", "hq"])),
        "is sound",
    );
}
