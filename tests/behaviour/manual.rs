//! The manual's `sh` and `python` examples run as they are written, but for their ports.

use crate::interoperability::Depot;
use std::process::Command;

use crate::support::*;

/// The page's examples, each with its language.
fn examples(page: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(in_project(page)).unwrap();
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let runnable = blocks.filter(|(language, _)| matches!(*language, "sh" | "python"));
    runnable.map(|(language, code)| (language.to_owned(), code.to_owned())).collect()
}

/// Starts the example topology on free ports, and returns what the page's examples print.
fn run(topology: &str, page: &str) -> String {
    let depot = Depot::php();
    let mut addresses = vec![(9000, depot.address.clone())];
    let node_ports = [7401, 7402, 7403, 7501, 7503];
    addresses.extend(node_ports.map(|port| (port, format!("127.0.0.1:{}", free_port()))));
    let moved = |text: &str| {
        let replace = |text: String, (port, address): &(u16, String)| {
            text.replace(&format!("127.0.0.1:{port}"), address)
        };
        addresses.iter().fold(text.to_owned(), replace)
    };
    let text = std::fs::read_to_string(in_project(topology)).unwrap();
    let network = Network::plan(&[&moved(&text)]);
    let network = if text.contains("--keys") { network.with_keys() } else { network }.started();
    let moved =
        |code: &str| moved(code).replace("waystation-keys", network.path("keys").to_str().unwrap());

    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_waystation")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let output = |(language, code): (String, String)| {
        let mut command = match language.as_str() {
            "sh" => Command::new("sh"),
            _ => Command::new(in_project("target/stacks/python/bin/python")),
        };
        command.arg(if language == "sh" { "-ec" } else { "-c" }).arg(moved(&code));
        command.current_dir(in_project("")).env("PATH", &path);
        succeeds(command.env("WAYSTATION_URL", network.url("branch")))
    };
    examples(page).into_iter().map(output).collect()
}

#[test]
#[ignore = "needs curl, PHP and zeep; .ci/run installs them"]
fn the_examples_run() {
    for (topology, page, printed) in [
        ("topology/chain.toml", "README.md", "Crate 7 has shipped"),
        ("topology/chain.toml", "docs/calls.md", "Is crate 7 there?"),
        ("topology/chain.toml", "docs/queue-service.md", "EchoResponse"),
        ("topology/exchanges.toml", "docs/exchanges.md", "Crate 7 has shipped"),
        ("topology/conditions.toml", "docs/conditions.md", "<outcome>success"),
        ("topology/channels.toml", "docs/channels.md", "WebSocket: b'<"),
        ("topology/chain.toml", "docs/replay.md", "unsorted@hq"),
        ("topology/protected.toml", "docs/security.md", "Crate 7 has shipped"),
    ] {
        assert_has(run(topology, page), printed);
    }
}
