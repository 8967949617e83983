//! Stores, bundles and key folders that releases 0.1 and 0.2 wrote. `fixtures/released/` has them,
//! and `fill` is what made them.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use serde_json::{Value, json};

use crate::support::*;

pub const STORES: [&str; 3] = ["branch", "hub", "hq"];

const TOPOLOGY: &str = r##"
links = [{ from = "branch", to = "hub" }, { from = "hq", to = "hub" },
         { from = "ship", to = "hq", offline = true }, { from = "hq", to = "spare" }]
[nodes.hub]
[nodes.spare]
[nodes.ship.apps.crew]

[nodes.branch]
apps.shop = { declare = ["shop.#"], receive = ["#"] }
queues = { back = {}, outcomes = {} }
exchanges.relay = { type = "fanout", bindings = [{ to = "events@hq" }] }
conditions.done = { event = "processed" }
conditions.quick = { event = "read", within = "200ms" }

[nodes.hq]
apps.billing = { declare = ["billing.#"], receive = ["#"] }
exchanges.events = { type = "fanout", bindings = [{ to = "left" }, { to = "right" }] }

[nodes.hq.queues]
orders.policy = { senders = ["shop@branch"], receivers = ["billing"], protection = "sign-encrypt" }
plain = {}
left = {}
right = {}
held = {}
asked = {}
cargo = {}
"##;

fn plan(service: &Service) -> Network {
    Network::plan(&[TOPOLOGY, &format!("nodes.hq.queues.depot.deliver = '{}'", service.url())])
}

fn large() -> String {
    "large ".repeat(60_000)
}

pub fn seconds_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed()
}

#[track_caller]
pub fn post(network: &Network, application: &str, path: &str, text: &str) -> String {
    let key = format!("{text:.20}");
    network.ask_as(application, Http::post(path, note(text)).with("Idempotency-Key", &key)).id()
}

#[track_caller]
pub fn ask(network: &Network, application: &str, name: &str, fields: &str) -> Http {
    let answer = network.ask_as(application, operation(name, fields));
    assert_eq!(answer.status(), 200, "{name}: {}", answer.text());
    answer
}

fn payload(text: &str) -> String {
    format!("<payload>{}</payload>", BASE64.encode(note(text)))
}

pub fn state(network: &Network, id: &Value) -> Value {
    network.ask_as("shop@branch", Http::get(&format!("/messages/{}", id.as_str().unwrap()))).json()
}

/// Has the release put a row into every table, and ends each node with `end`. Gives the ids to ask about.
fn fill(end: impl Fn(&Network, &str)) -> (Network, Value) {
    let service = Service::start(|request| match request.path() {
        "/service?wsdl" => Http::answer(200, recording("depot11.wsdl")),
        "/depot.xsd" => Http::answer(200, recording("depot.xsd")),
        _ if request.text().contains("bad") => Http::answer(500, fault("Client", "no such part")),
        _ => Http::answer(200, note("answered")),
    });
    let network = plan(&service);
    succeeds(&mut released(&network.keys_command()));
    let start = |node| network.start_with(node, &mut released(&network.command(node)));
    let operate = |node, command, arguments: &[&str]| {
        succeeds(released(&network.operate(node, command)).args(arguments))
    };
    let shop = |path, text: &str| post(&network, "shop@branch", path, text);
    let damage = |node, table: &str| {
        assert!(network.terminate(node).success());
        let store = rusqlite::Connection::open(network.path(node).join("waystation.db")).unwrap();
        assert_eq!(store.execute(&format!("UPDATE {table} SET value = x'00'"), []).unwrap(), 1);
        drop(store);
        start(node);
    };

    start("branch");
    let lost = json!(shop("/send/hq/plain", "lost"));
    damage("branch", "outbox_messages");
    ["hub", "hq", "ship"].into_iter().for_each(start);
    until("the damage is found", || state(&network, &lost)["cause"] == "damaged");

    let first = shop("/send/hq/plain?key=k&h.region=north", "first");
    shop("/send/hq/plain", &large());
    shop("/send/hq/plain?priority=9", "urgent");
    shop("/send/hq/held?delay=1d", "delayed");
    shop("/send/hq/held", "held");
    shop("/send/branch/relay", "copied");
    let sealed = shop("/send/hq/orders?condition=done&outcome_to=outcomes", "sealed");
    let quick = json!(shop("/send/hq/plain?condition=quick", "unread"));
    let rejected = json!(shop("/send/hq/depot", "bad"));
    let replied = shop("/call/hq/depot", "good");
    let call = shop("/call/hq/asked?wait=1ms", "question");
    let message = format!("<message><to>orders@hq</to>{}</message>", payload("request"));
    let reply_queue =
        text_of(&ask(&network, "shop@branch", "Request", &message).body, "replyQueue");
    let condition = "<name>shop.seen</name><condition><event>read</event></condition>";
    ask(&network, "shop@branch", "DefineCondition", condition);
    assert_eq!(network.ask_as("shop@branch", Http::get("/call/hq/depot?wsdl")).status(), 200);
    until("the service has refused", || state(&network, &rejected)["cause"] == "rejected");
    until("the window has closed", || state(&network, &quick)["outcome"] == "failure");

    for (name, fields) in [
        ("DeclareQueue", "<name>billing.in</name><maxLength>5</maxLength>"),
        ("DeclareExchange", "<name>billing.x</name><type>direct</type><alternate>left</alternate>"),
        (
            "Bind",
            "<exchange>billing.x</exchange><binding><to>billing.in</to><key>a</key></binding>",
        ),
        ("Dequeue", "<queue>orders</queue><wait>1m</wait><lease>1h</lease>"),
    ] {
        ask(&network, "billing@hq", name, fields);
    }
    operate("hq", "pause", &["queue", "held"]);
    operate("hq", "pause", &["link", "spare"]);
    let bundle = |name| network.path(name).display().to_string();
    post(&network, "crew@ship", "/send/hq/cargo", "shipped");
    operate("ship", "bundle", &["export", "--to", "hq", "--out", &bundle("first.bundle")]);
    operate("hq", "bundle", &["import", &bundle("first.bundle")]);
    operate("hq", "bundle", &["export", "--to", "ship", "--out", &bundle("back.bundle")]);
    post(&network, "crew@ship", "/send/hq/cargo", "bundled");
    operate("ship", "bundle", &["export", "--to", "hq", "--out", &bundle("ship.bundle")]);

    // The relay loses one message, so the next comes early.
    network.wait_until_released("branch", "hq");
    network.terminate("hq");
    let send_to_relay = |text| {
        let held = || network.metric("hub", "custody_bytes{destination=\"hq\"}");
        let before = held();
        shop("/send/hq/plain", text);
        until("the relay has it", || held() > before);
    };
    send_to_relay("resent");
    network.kill("hub");
    fs::remove_dir_all(network.path("hub")).unwrap();
    start("hub");
    send_to_relay("early");
    let (mut upload, log) = (network.connect("branch"), network.path("branch/waystation.log0"));
    let huge = Http::post("/send/hq/plain", note("unfinished ".repeat(1 << 20)));
    upload.write_all(&network.signed_in("shop@branch", huge).to_bytes()[..1_200_000]).unwrap();
    until("the upload has begun", || {
        let logs = [&log, &log.with_extension("log1")].map(|log| fs::read(log).unwrap()).concat();
        memchr::memmem::find(&logs, b"unfinished").is_some()
    });
    shop("/send/branch/back", "last at branch");
    end(&network, "branch");
    start("hq");
    until("the early one has come", || {
        network.metric("hub", "custody_bytes{destination=\"hq\"}") == 0
    });
    post(&network, "billing@hq", "/send/branch/back", "relayed");
    until("the relay has it", || {
        network.metric("hub", "custody_bytes{destination=\"branch\"}") > 0
    });
    post(&network, "billing@hq", "/send/hq/right", "last at hq");
    end(&network, "hq");
    end(&network, "hub");
    let ids = json!({ "written": seconds_now(), "lost": lost, "first": first, "sealed": sealed, "quick": quick,
        "rejected": rejected, "replied": replied, "call": call, "reply_queue": reply_queue });
    (network, ids)
}

/// Starts today's program on what `fill` left, and takes everything out.
pub fn drain(network: &Network, ids: &Value) {
    drain_from(network, ids, Past::Whole);
}

#[derive(PartialEq)]
pub enum Past {
    Whole,
    /// `hq` was restored, so a message that had left its origin and is not there may have run.
    Restored,
}

pub fn drain_from(network: &Network, ids: &Value, past: Past) {
    let start = |node| network.start_with(node, &mut network.command_with_faults(node));
    let (shop, billing) = ("shop@branch", "billing@hq");
    let take = |application, queue: &str, count| {
        let (mut notes, mut leases) = (Vec::new(), Vec::new());
        while notes.len() < count {
            let fields = format!("<queue>{queue}</queue><max>99</max><wait>1m</wait>");
            let answer = ask(network, application, "Dequeue", &fields);
            assert!(answer.text().contains("<lease>"), "`{queue}` gave only {notes:?}");
            notes.extend(notes_in(&answer));
            leases.extend(
                texts_of(&answer.body, "lease").iter().map(|it| format!("<lease>{it}</lease>")),
            );
        }
        (notes, leases)
    };

    start("branch");
    let wsdl = network.ask_as(shop, Http::get("/call/hq/depot?wsdl"));
    assert_has(wsdl.text(), "urn:example:depot");
    start("hub");
    start("hq");
    assert_eq!(post(network, shop, "/send/hq/plain?key=k&h.region=north", "first"), ids["first"]);
    assert_eq!(post(network, shop, "/call/hq/depot", "good"), ids["replied"]);
    assert_eq!(state(network, &ids["lost"])["cause"], "damaged");
    assert_eq!(state(network, &ids["quick"])["outcome"], "failure");
    assert_has(state(network, &ids["rejected"])["reason"].to_string(), "no such part");
    let trace = succeeds(network.operate("hq", "trace").arg(ids["first"].as_str().unwrap()));
    assert_has(trace, "in the queue plain, behind 1");
    let first = ask(network, billing, "Peek", "<queue>plain</queue><max>2</max>");
    assert_eq!(texts_of(&first.body, "key"), ["", "k"]);
    assert_has(first.text(), "north");
    let large = large();
    let mut plain = ["urgent", "first", &large, "unread", "resent", "early"];
    if past == Past::Restored {
        until("it is given up", || network.log("branch").contains("cause=lost"));
        network.run("branch", "dead-letters redrive --cause lost --yes");
        plain.swap(4, 5);
    }
    assert!(take(billing, "plain", 6).0 == plain);
    assert_eq!(take(billing, "right", 2).0, ["copied", "last at hq"]);
    assert_eq!(take(shop, "back", 2).0, ["last at branch", "relayed"]);

    let (notes, leases) = take(billing, "orders", 2);
    assert_eq!(notes, ["sealed", "request"]);
    ask(network, billing, "Acknowledge", &leases[0]);
    ask(network, billing, "Reply", &(leases[1].clone() + &payload("granted")));
    assert_eq!(take(shop, ids["reply_queue"].as_str().unwrap(), 1).0, ["granted"]);
    until("the condition holds", || state(network, &ids["sealed"])["outcome"] == "success");
    until("its outcome is sent", || network.depth("branch", "outcomes") == 1);
    let (_, leases) = take(billing, "asked", 1);
    ask(network, billing, "Reply", &(leases[0].clone() + &payload("late")));
    let late = Http::get(&format!("/messages/{}/reply?wait=1m", ids["call"].as_str().unwrap()));
    assert_eq!(network.ask_as(shop, late).text(), note("late"));

    let letter = format!("<id>{}</id>", ids["rejected"].as_str().unwrap());
    let letter = ask(network, billing, "ReadDeadLetter", &letter);
    assert_eq!(notes_in(&letter), ["bad"]);
    assert_eq!(text_of(&letter.body, "answerStatus"), "500");
    assert_has(ask(network, shop, "ListConditions", "").text(), "shop.seen");
    post(network, billing, "/send/hq/billing.x?key=a", "bound");
    let binding =
        "<exchange>billing.x</exchange><binding><to>billing.in</to><key>a</key></binding>";
    ask(network, billing, "Unbind", binding);
    network.kill("hq");
    start("hq");
    post(network, billing, "/send/hq/billing.x?key=a", "unbound");
    assert_eq!(take(billing, "billing.in", 1).0, ["bound"]);
    assert_eq!(take(billing, "left", 2).0, ["copied", "unbound"]);

    assert_has(succeeds(&mut network.operate("hq", "status")), "paused");
    assert_has(succeeds(&mut network.operate("hq", "queues")), "paused");
    succeeds(network.operate("hq", "resume").args(["queue", "held"]));
    assert_eq!(take(billing, "held", 1).0, ["held"]);
    assert_eq!(network.depth("hq", "held"), 2);
    succeeds(network.operate("hq", "bundle").arg("import").arg(network.path("ship.bundle")));
    assert_eq!(take(billing, "cargo", 2).0, ["shipped", "bundled"]);
    network.wait_until_released("branch", "hq");
    network.wait_until_released("hq", "branch");
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return vec![folder.to_owned()] };
    entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

fn write_file(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// A network that stands as `fill` left it.
pub fn unpack(fixture: &str) -> (Network, Value) {
    unpack_into(plan(&Service::closed()), fixture)
}

/// Gives the network a fixture's files, and sets its clocks back to the day that they were written.
pub fn unpack_into(mut network: Network, fixture: &str) -> (Network, Value) {
    let folder = in_project("fixtures/released").join(fixture);
    for file in files_under(&folder) {
        let (mut name, mut content) =
            (file.strip_prefix(&folder).unwrap().to_owned(), fs::read(&file).unwrap());
        if name.extension().is_some_and(|extension| extension == "gz") {
            let packed = std::mem::take(&mut content);
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut content).unwrap();
            name.set_extension("");
        }
        write_file(&network.path("").join(name), &content);
    }
    let ids: Value = serde_json::from_slice(&fs::read(network.path("ids.json")).unwrap()).unwrap();
    network.clock_shift = ids["written"].as_i64().unwrap() + 1 - seconds_now();
    (network, ids)
}

pub fn pack(network: &Network, ids: &Value, folder: &Path) {
    write_file(&folder.join("ids.json"), format!("{ids:#}\n").as_bytes());
    let keys = STORES.iter().flat_map(|node| files_under(&network.path("keys").join(node)));
    let others = ["keys/ca.pem", "ship.bundle"].map(|name| network.path(name));
    let others = others.into_iter().filter(|file| file.exists());
    let place = |file: &Path| folder.join(file.strip_prefix(network.path("")).unwrap());
    keys.chain(others).for_each(|file| write_file(&place(&file), &fs::read(&file).unwrap()));
    for file in STORES.iter().flat_map(|node| files_under(&network.path(node))) {
        if file.file_stem().unwrap() == "waystation" {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
            packer.write_all(&fs::read(&file).unwrap()).unwrap();
            write_file(&place(&file).with_added_extension("gz"), &packer.finish().unwrap());
        }
    }
}

#[test]
fn stores_that_release_0_1_closed_have_every_table_filled_and_drain_whole() {
    let (network, ids) = unpack("0.1/stopped");
    let names: BTreeSet<String> = {
        let store = rusqlite::Connection::open(network.path("hq/waystation.db")).unwrap();
        let mut names =
            store.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
        names.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let is_empty = |table: &&String| STORES.iter().all(|node| network.rows(node, table) == 0);
    assert_eq!((names.len(), names.iter().find(is_empty)), (51, None));
    drain(&network, &ids);
}

#[test]
fn stores_that_release_0_1_was_killed_on_drain_whole() {
    let (network, ids) = unpack("0.1/killed");
    drain(&network, &ids);
}

#[test]
fn stores_that_release_0_2_closed_or_was_killed_on_drain_whole() {
    for fixture in ["0.2/stopped", "0.2/killed"] {
        let (network, ids) = unpack(fixture);
        drain(&network, &ids);
    }
}

/// With `WAYSTATION_FIXTURES=DIR`, it also writes the fixtures there.
#[test]
#[ignore = "builds the last release from the git history"]
fn what_the_release_writes_today_drains_whole() {
    let stop = |network: &Network, node: &str| assert!(network.terminate(node).success());
    for (name, (network, ids)) in [("stopped", fill(stop)), ("killed", fill(Network::kill))] {
        if let Some(folder) = std::env::var_os("WAYSTATION_FIXTURES") {
            pack(&network, &ids, &Path::new(&folder).join(name));
        }
        drain(&network, &ids);
    }
}
