//! The commands, as a newcomer uses them.

use std::fs;
use std::process::Stdio;

use crate::support::*;

#[test]
fn the_demo_runs() {
    assert_has(succeeds(waystation().arg("demo")), "once, in order, byte for byte");
}

#[test]
fn the_bench_reports_its_figures_as_json() {
    let printed =
        succeeds(waystation().args(["bench", "--messages", "200", "--senders", "7", "--json"]));
    let figures: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(figures[0]["unit"], "messages/s");
    assert!(figures[0]["value"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_bench_runs_with_keys_and_with_proofs() {
    for flag in ["--keys", "--proof"] {
        let printed = succeeds(waystation().args(["bench", "--messages", "20", flag]));
        assert_has(printed, "sent, verified and acknowledged");
    }
}

#[test]
fn the_bench_times_calls_plain_and_protected() {
    let printed = succeeds(waystation().args(["bench", "call", "--calls", "40", "--callers", "7"]));
    assert_has(&printed, "7 callers, sign-encrypt");
    assert_eq!(printed.matches("called, answered and verified").count(), 2);
}

#[test]
fn every_example_topology_is_valid() {
    for entry in fs::read_dir(in_project("topology")).unwrap() {
        succeeds(waystation().arg("check").arg(entry.unwrap().path()));
    }
    assert_has(
        succeeds(waystation().arg("check").arg(in_project("topology/chain.toml"))),
        "branch > hub > hq",
    );
}

#[test]
fn a_topology_reads_the_same_however_it_was_saved_and_a_typo_gets_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let check = |bytes: Vec<u8>| {
        fs::write(folder.path().join("net.toml"), bytes).unwrap();
        let mut command = waystation();
        command.arg("check").arg(folder.path().join("net.toml"));
        command
    };
    let text = fs::read_to_string(in_project("topology/chain.toml")).unwrap();
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let clean = succeeds(&mut check(text.into()));
    assert_eq!(
        succeeds(&mut check(windows.encode_utf16().flat_map(u16::to_le_bytes).collect())),
        clean
    );
    assert_eq!(succeeds(&mut check(windows.into())), clean);

    assert_has(fails(&mut check(b"[nodes.a]\n# M\xFCnchen".into())), "line 2 is not valid UTF-8");
    let unmarked = "[nodes.a]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_has(fails(&mut check(unmarked)), "UTF-16 without a byte order mark");

    let message =
        fails(&mut check("[nodes.a]\nlisten = '127.0.0.1:1'\nadmn = '127.0.0.1:2'".into()));
    assert_has(&message, "net.toml, line 3");
    assert_has(&message, "`admin`");
}

#[test]
fn a_listener_beyond_loopback_needs_consent() {
    let network = Network::plan(&["[nodes.hq]\nlisten = '0.0.0.0:1'"]);
    assert_has(fails(&mut network.command("hq")), "not loopback");
}

#[test]
fn send_call_and_receive_work_against_up() {
    let service = Service::echoing();
    let network = Network::plan_chain(&(service.queue() + "[nodes.hq.queues.inbox]"));
    let mut up = waystation();
    up.arg("up").arg(network.path("topology.toml")).arg("--data").arg(network.path("data"));
    network.start_with("hq", &mut up);
    until("branch serves", || Http::get("/healthz").try_send(&network.address("branch")).is_ok());
    let file = network.path("note.xml");
    fs::write(&file, note("Grüße")).unwrap();
    let at = |node, words: &[&str]| {
        let mut command = waystation();
        command
            .args(words)
            .env("WAYSTATION_URL", network.url(node))
            .stdin(Stdio::from(fs::File::open(&file).unwrap()));
        command
    };

    assert_eq!(
        succeeds(&mut at("branch", &["call", "orders@hq", "--action", "urn:echo"])),
        note("Grüße")
    );
    assert_eq!(service.posts()[0].header("SOAPAction"), Some("\"urn:echo\""));
    assert_eq!(
        succeeds(at("branch", &["send", "inbox@hq"]).args([&file, &file])).lines().count(),
        2
    );
    assert_eq!(
        succeeds(&mut at("hq", &["receive", "inbox", "--count", "2"])),
        note("Grüße").repeat(2)
    );
    assert_has(fails(&mut at("hq", &["receive", "inbox", "--wait", "10ms"])), "no message came");
    assert_has(fails(at("branch", &["send", "inbox@hx"]).arg(&file)), "unknown node");
    assert_eq!(network.terminate("hq").code(), Some(0));
}

#[test]
fn a_password_file_works_however_it_was_saved_or_its_fault_is_named() {
    let network =
        Network::plan(&["[nodes.hq]\napps.shop = {}\nqueues.orders = {}"]).with_keys().started();
    fs::write(network.path("note.xml"), note(1)).unwrap();
    let send_with = |password: Vec<u8>| {
        fs::write(network.path("password"), password).unwrap();
        let mut command = waystation();
        command
            .args(
                "send orders@hq note.xml --ca keys/ca.pem --user shop --password-file password"
                    .split(' '),
            )
            .args(["--url", &format!("https://{}", network.address("hq"))])
            .current_dir(network.path(""));
        command
    };
    let password = network.password("shop@hq");
    let pasted = format!("\u{FEFF}{password} \r\n  \r\n");
    succeeds(&mut send_with(pasted.encode_utf16().flat_map(u16::to_le_bytes).collect()));
    succeeds(&mut send_with(pasted.into()));
    assert_has(fails(&mut send_with(format!("shop\n{password}").into())), "several lines");
    assert_has(fails(&mut send_with(b"\n".into())), "password is empty");
    assert_has(fails(&mut send_with(b"Gr\xFC\xDFe".into())), "not valid UTF-8");
}
