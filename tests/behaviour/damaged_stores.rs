//! A node whose files are not whole refuses to start, and a salvage keeps what is left.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::support::*;

const COUNT: usize = 300;

fn files_in(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let stores = fs::read_dir(folder)
        .unwrap()
        .flatten()
        .map(|file| (file.file_name().into_string().unwrap(), file.path()));
    stores
        .filter(|(name, _)| name.starts_with("waystation."))
        .map(|(name, path)| (name, fs::read(path).unwrap()))
        .filter(|(_, bytes)| !bytes.is_empty())
        .collect()
}

/// It gives the name of the log that has this note, and where.
fn find_in_logs(folder: &Path, number: usize) -> (String, usize) {
    let wanted = format!("<note>{number}-");
    files_in(folder)
        .into_iter()
        .filter(|(name, _)| name.contains(".log"))
        .find_map(|(name, bytes)| Some((name, memchr::memmem::rfind(&bytes, wanted.as_bytes())?)))
        .unwrap()
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// Gives the salvage's report, and the numbers that the node then delivers.
async fn salvage_after(harm: impl FnOnce(&Path), cause: &str) -> (String, Vec<usize>) {
    // A small quota makes short logs, so the messages are spread over all of the files.
    let network = Network::single("[nodes.hq]\ndisk_quota = '16MB'\nqueues.orders = {}");
    for number in 0..COUNT {
        network
            .ask(
                "hq",
                Http::post("/send/hq/orders", note(format!("{number}-{}", "x".repeat(8000)))),
            )
            .id();
    }
    network.kill("hq");
    let (folder, new) = (network.path("hq"), network.path("new"));
    harm(&folder);
    let before = files_in(&folder);
    let refusal = fails(&mut network.command("hq"));
    assert_has(&refusal, cause);
    assert_has(refusal, "waystation store salvage");
    fails(waystation().args(["store", "check"]).arg(&folder));
    let report =
        succeeds(waystation().args(["store", "salvage"]).arg(&folder).arg("--out").arg(&new));
    assert!(files_in(&folder) == before, "the original was changed");
    succeeds(waystation().args(["store", "check"]).arg(&new));
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(new, folder).unwrap();
    network.start("hq");
    network.ask("hq", Http::post("/send/hq/orders", note(format!("{COUNT}-")))).id();
    let (mut client, mut numbers) = (network.client("hq"), Vec::new());
    while numbers.last() != Some(&COUNT) {
        let taken = take(&mut client, "orders", 1).await;
        numbers.push(notes(&taken)[0].split('-').next().unwrap().parse().unwrap());
        client.acknowledge(&[taken[0].lease.clone()]).await.unwrap();
    }
    numbers.pop();
    assert!(numbers.is_sorted_by(|a, b| a < b));
    assert_eq!(network.depth("hq", "orders"), 0);
    (report, numbers)
}

#[tokio::test]
async fn one_damaged_commit_costs_only_its_own_message() {
    let flip = |folder: &Path| {
        let (log, at) = find_in_logs(folder, COUNT - 3);
        edit(&folder.join(log), |bytes| bytes[at] ^= 1);
    };
    let (report, numbers) = salvage_after(flip, "log1 is damaged").await;
    assert_eq!(numbers, Vec::from_iter((0..COUNT).filter(|number| *number != COUNT - 3)));
    assert_has(report, "gone: 1 of the 300 messages that the queue `orders` last counted");
}

#[tokio::test]
async fn a_log_that_is_cut_short_keeps_all_before_the_cut() {
    let cut = |folder: &Path| {
        let (log, at) = find_in_logs(folder, COUNT - 1);
        edit(&folder.join(log), |bytes| bytes.truncate(at));
    };
    let (report, numbers) = salvage_after(cut, "cut short").await;
    assert_eq!(numbers, Vec::from_iter(0..COUNT - 1));
    assert_has(report, "gone: the commits");
}

#[tokio::test]
async fn without_the_database_the_logs_messages_are_kept() {
    let (report, numbers) = salvage_after(
        |folder| fs::remove_file(folder.join("waystation.db")).unwrap(),
        "is missing or empty",
    )
    .await;
    assert!(numbers.len() > 50 && numbers.last() == Some(&(COUNT - 1)), "{numbers:?}");
    assert_has(report, &format!("kept: {} messages in the queue `orders`", numbers.len()));
}

#[tokio::test]
async fn damage_to_the_first_pages_costs_no_message() {
    // These are the list of the tables, and then also the pointer map and the root of the bodies.
    for damaged in [8192..16384, 0..3 * 16384] {
        let overwrite = |folder: &Path| {
            // SQLite's own log may hold a sound copy of these pages, until it is closed.
            let file = folder.join("waystation.db");
            let database = rusqlite::Connection::open(&file).unwrap();
            database.query_row("SELECT count(*) FROM log", [], |_| Ok(())).unwrap();
            drop(database);
            edit(&file, |bytes| bytes[damaged].fill(0xFF));
        };
        let (report, numbers) = salvage_after(overwrite, "waystation.db or").await;
        assert_eq!(numbers, Vec::from_iter(0..COUNT), "{report}");
    }
}

#[tokio::test]
async fn what_a_destination_loses_by_damage_is_redriven_from_its_origin() {
    let network = Network::chain("nodes.hq.queues.orders = {}");
    let ids = Vec::from_iter((0..3).map(|number| network.send(note(number))));
    network.wait_until_released("branch", "hq");
    assert!(network.terminate("hq").success());
    let (folder, new) = (network.path("hq"), network.path("new"));
    let harm = "DELETE FROM queue_entries WHERE key = (SELECT min(key) FROM queue_entries);
        DELETE FROM bodies WHERE instr(bytes, CAST('<note>1<' AS BLOB));";
    rusqlite::Connection::open(folder.join("waystation.db")).unwrap().execute_batch(harm).unwrap();
    succeeds(waystation().args(["store", "salvage"]).arg(&folder).arg("--out").arg(&new));
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(new, folder).unwrap();
    network.start("hq");

    assert_eq!(network.wait_for_state(&ids[0], "dead-lettered")["cause"], "lost");
    let mut client = network.client("hq");
    assert_eq!(notes(&take(&mut client, "orders", 1).await), ["2"]);
    until("the origin has both", || network.metric("branch", "dead_letters") == 2);
    network.run("branch", "dead-letters redrive --yes");
    assert_eq!(notes(&take(&mut client, "orders", 2).await), ["0", "1"]);
}

#[test]
fn a_missing_wal_is_named_and_a_salvage_keeps_what_the_logs_still_have() {
    let network = Network::single("nodes.hq.queues.orders = {}");
    let wal = network.path("hq/waystation.db-wal");
    (0..5).for_each(|_| {
        drop(network.ask("hq", Http::post("/send/hq/orders", note("a-marker"))).id())
    });
    until("they are in it", || reveals(&fs::read(&wal).unwrap(), "a-marker"));
    network.ask("hq", Http::post("/send/hq/orders", note("later"))).id();
    network.kill("hq");
    fs::remove_file(wal).unwrap();
    assert_has(
        fails(waystation().args(["store", "check"]).arg(network.path("hq"))),
        "db-wal is missing or damaged",
    );
    let report = succeeds(
        waystation()
            .args(["store", "salvage"])
            .arg(network.path("hq"))
            .arg("--out")
            .arg(network.path("new")),
    );
    assert_has(report, "messages in the queue `orders`");
}

#[test]
fn a_database_that_is_copied_alone_after_a_crash_is_not_called_sound() {
    let network = Network::single("nodes.hq.queues.orders = {}");
    network.terminate("hq");
    network.start("hq");
    network.ask("hq", Http::post("/send/hq/orders", note(1))).id();
    network.kill("hq");
    fs::copy(network.path("hq/waystation.db"), network.path("copy.db")).unwrap();
    assert_has(
        fails(waystation().args(["store", "check"]).arg(network.path("copy.db"))),
        "not stopped cleanly",
    );
}

#[tokio::test]
async fn a_salvaged_origin_sends_what_it_has_and_tells_of_the_rest() {
    let network = Network::plan_chain("nodes.hq.queues.orders = {}");
    network.start("branch");
    let ids = Vec::from_iter((0..5).map(|number| network.send(note(format!("{number}-")))));
    network.kill("branch");
    let (folder, old) = (network.path("branch"), network.path("old"));
    let (log, at) = find_in_logs(&folder, 2);
    edit(&folder.join(log), |bytes| bytes[at] ^= 1);
    fs::rename(&folder, &old).unwrap();
    succeeds(waystation().args(["store", "salvage"]).arg(&old).arg("--out").arg(&folder));
    let network = network.started();
    assert_eq!(
        notes(&take(&mut network.client("hq"), "orders", 4).await),
        ["0-", "1-", "3-", "4-"]
    );
    assert_eq!(network.wait_for_state(&ids[2], "dead-lettered")["cause"], "damaged");
}

#[test]
fn a_wrong_count_is_reported_by_a_check_and_corrected_by_a_start_and_stops_no_restore() {
    let network = Network::single("[nodes.hq.queues.orders]");
    for number in 0..3 {
        network.ask("hq", Http::post("/send/hq/orders", note(number))).id();
    }
    network.back_up("hq");
    let backup = rusqlite::Connection::open(network.path("backup")).unwrap();
    let first = "SELECT min(key) FROM queue_entries";
    backup.execute(&format!("DELETE FROM queue_entries WHERE key = ({first})"), []).unwrap();
    drop(backup);
    assert_has(
        fails(waystation().args(["store", "check"]).arg(network.path("backup"))),
        "the queue `orders` counts 3 messages, but has 2",
    );
    network.restore("hq");
    until("the count is right", || network.depth("hq", "orders") == 2);
    network.terminate("hq");
    succeeds(waystation().args(["store", "check"]).arg(network.path("hq")));
}
