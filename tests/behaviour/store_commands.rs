//! `store check` changes nothing, and `store restore` destroys nothing unasked.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

fn store(network: &Network, words: &str) -> Command {
    let mut command = waystation();
    command.arg("store").args(words.split(' ')).current_dir(network.path(""));
    command
}

/// `hq` has a backup, and was killed with one message that the backup lacks.
fn killed_after_a_backup() -> Network {
    let network = Network::plan(&[
        "links = [{ from = 'branch', to = 'hq' }]\nnodes = { branch = {}, hq.queues.orders = {} }",
    ])
    .started();
    for node in ["branch", "hq"] {
        succeeds(&mut store(&network, &format!("backup --data {node} --out {node}.backup")));
    }
    network.ask("hq", Http::post("/send/hq/orders", note("the only copy"))).id();
    network.kill("hq");
    network.terminate("branch");
    network
}

#[test]
fn reading_a_store_changes_no_file_and_no_mode() {
    let network = killed_after_a_backup();
    fs::create_dir(network.path("other")).unwrap();
    fs::remove_file(network.path("branch/lock")).unwrap();
    let folders = ["hq", "branch", "other"].map(|name| network.path(name));
    for folder in &folders {
        fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
    }
    let before = files_in(&network.path(""));
    for command in ["check", "dump"] {
        for path in ["hq", "branch", "hq.backup"] {
            succeeds(&mut store(&network, &format!("{command} {path}")));
        }
        assert_has(fails(&mut store(&network, &format!("{command} other"))), "holds no store");
    }
    assert_has(succeeds(&mut store(&network, "dump hq")), "the only copy");
    assert!(files_in(&network.path("")) == before);
    for folder in folders {
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o755);
    }
}

#[test]
fn a_restore_refuses_another_nodes_backup_and_asks_before_it_deletes_logs() {
    let network = killed_after_a_backup();
    let refuses = |words: &str, cause: &str| {
        let before = files_in(&network.path("hq"));
        assert_has(fails(&mut store(&network, words)), cause);
        assert!(files_in(&network.path("hq")) == before);
    };
    let wrong = "restore branch.backup --yes --data hq";
    // A node with no `admin` address leaves no such note of its name.
    fs::remove_file(network.path("hq/node")).unwrap();
    refuses(wrong, "is a backup of node `branch`, and hq is the folder of node `hq`");
    fs::remove_file(network.path("hq/waystation.db")).unwrap();
    refuses(wrong, "the folder of node `hq`");
    refuses("restore hq.backup --data hq", "give --yes");
    succeeds(&mut store(&network, "restore hq.backup --yes --data hq"));
    network.start("hq");
}

#[tokio::test]
async fn a_copy_of_a_data_folder_is_restored_whole_and_left_as_it_was() {
    let network = killed_after_a_backup();
    fs::rename(network.path("hq"), network.path("copy")).unwrap();
    let before = files_in(&network.path("copy"));
    succeeds(&mut store(&network, "restore copy --data hq"));
    assert!(files_in(&network.path("copy")) == before);
    network.start("hq");
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 1).await), ["the only copy"]);
}

#[test]
fn a_write_that_was_cut_off_is_undone_in_a_copy() {
    let network = killed_after_a_backup();
    let database = rusqlite::Connection::open(network.path("branch/waystation.db")).unwrap();
    // With so small a cache, the unfinished change reaches the file.
    let unfinished = "PRAGMA journal_mode = persist; PRAGMA cache_size = 1; BEGIN;
        DELETE FROM owner; INSERT INTO bodies VALUES (1, 0, zeroblob(1000000))";
    database.execute_batch(unfinished).unwrap();
    succeeds(Command::new("cp").args(["-R", "branch", "crashed"]).current_dir(network.path("")));
    let before = files_in(&network.path("crashed"));
    assert_has(succeeds(&mut store(&network, "check crashed")), "is sound");
    assert!(files_in(&network.path("crashed")) == before);
}
