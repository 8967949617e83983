//! What a command writes of messages is for its own user alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::archive::archives;
use crate::support::*;

/// Runs the program under the umask that hides nothing.
fn run_unmasked(network: &Network, words: &str) {
    succeeds(
        Command::new("sh")
            .args(["-c", "umask 0 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_waystation")])
            .args(words.split(' '))
            .env("WAYSTATION_URL", network.url("hq"))
            .current_dir(network.path("")),
    );
}

#[track_caller]
fn assert_private(path: &Path) {
    let mode = path.metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    for entry in fs::read_dir(path).into_iter().flatten() {
        assert_private(&entry.unwrap().path());
    }
}

#[test]
fn messages_exports_fixtures_reports_and_backups_are_private() {
    let network = Network::single(&(archives(&["hq"], "") + "[nodes.hq.queues.orders]"));
    let [taken, dead] =
        [1, 2].map(|text| network.ask("hq", Http::post("/send/hq/orders", note(text))).id());
    network.run("hq", &format!("messages set-aside {dead}"));
    fs::write(network.path("report"), "an earlier one").unwrap();
    fs::set_permissions(network.path("report"), Permissions::from_mode(0o666)).unwrap();
    for (out, words) in [
        ("received", "receive orders --out"),
        ("letters", "dead-letters export --data hq --out"),
        ("shown", &format!("archive show {taken} --data hq --out")),
        ("fixture", "archive export --data hq --out"),
        ("report", "replay fixture --topology topology.toml --junit"),
        ("backup", "store backup --data hq --out"),
        ("salvaged", "store salvage backup --out"),
    ] {
        run_unmasked(&network, &format!("{words} {out}"));
        assert_private(&network.path(out));
    }
}

#[test]
fn a_store_is_private_in_a_folder_that_is_shared() {
    let network = Network::plan(&["[nodes.hq.queues.orders]"]);
    fs::create_dir(network.path("hq")).unwrap();
    fs::set_permissions(network.path("hq"), Permissions::from_mode(0o1777)).unwrap();
    network.start("hq");
    network.ask("hq", Http::post("/send/hq/orders", note(1))).id();
    network.run("hq", "retry");
    for name in ["waystation.db", "waystation.db-wal", "waystation.log0", "audit.log"] {
        assert_private(&network.path("hq").join(name));
    }
}
