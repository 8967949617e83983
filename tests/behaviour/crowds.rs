//! A node's memory and descriptors stay bounded, whatever its clients do.
#![cfg(target_os = "linux")]

use std::io::{BufReader, Write};
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::support::*;

const ORDERS: &str = "nodes.hq.queues.orders = {}";
const MOST_MEMORY: u64 = 256 << 20;

fn cap(network: &Network, node: &str, resource: Resource, most: u64) {
    let limit = Rlimit { current: Some(most), maximum: Some(most) };
    prlimit(Some(network.pid(node)), resource, limit).unwrap();
}

/// Opens connections, and sends the same bytes on each.
fn crowd(network: &Network, count: usize, bytes: &[u8]) -> Vec<TcpStream> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let connect = |_| {
        let mut line = TcpStream::connect(network.address("hq")).unwrap();
        // The node may have refused it already.
        let _ = line.write_all(bytes);
        line
    };
    (0..count).map(connect).collect()
}

fn assert_bounded(network: &Network, node: &str) {
    let peak = network.peak_memory(node);
    assert!(peak < MOST_MEMORY, "{node} took {} MiB", peak >> 20);
}

fn send_large(network: &Network) -> u16 {
    network.ask("hq", Http::post("/send/hq/orders", note("x".repeat(100_000)))).status()
}

#[test]
fn readers_that_stall_make_way_for_others() {
    let network = Network::single(ORDERS);
    (0..45).for_each(|_| assert_eq!(send_large(&network), 202));
    let peek = || operation("Peek", "<queue>orders</queue><max>100</max>");
    let request = peek().with("Host", &network.address("hq")).to_bytes();
    let _stalled = crowd(&network, 150, &request);
    until("another reader is served", || network.ask("hq", peek()).status() == 200);
    assert_bounded(&network, "hq");
}

#[test]
fn uploads_that_stall_make_way_for_others() {
    let network = Network::single(ORDERS);
    let upload = Http::post("/send/hq/orders", note("x".repeat(1_000_000)));
    let request = upload.with("Host", &network.address("hq")).to_bytes();
    let _stalled = crowd(&network, 8000, &request[..75_000]);
    assert_eq!(network.ask("hq", Http::post("/send/hq/orders", note(1))).status(), 202);
    until("another upload is taken", || send_large(&network) == 202);
    assert_bounded(&network, "hq");
}

#[test]
fn callers_that_have_gone_give_up_their_connections() {
    let network = Network::single(ORDERS);
    cap(&network, "hq", Resource::Nofile, 256);
    let call = Http::post("/call/hq/orders?wait=5m", note(1));
    let request = call.with("Host", &network.address("hq")).to_bytes();
    (0..10).for_each(|_| drop(crowd(&network, 100, &request)));
    assert_eq!(send_large(&network), 202);
}

#[test]
fn idle_connections_leave_the_store_its_descriptors() {
    let network = Network::single(ORDERS);
    cap(&network, "hq", Resource::Nofile, 256);
    let send = Http::post("/send/hq/orders", note("x".repeat(50_000)));
    let request = send.with("Host", &network.address("hq")).without("Connection").to_bytes();
    let mut sender = BufReader::new(TcpStream::connect(network.address("hq")).unwrap());
    let _idle = crowd(&network, 300, b"");
    for _ in 0..400 {
        sender.get_mut().write_all(&request).unwrap();
        assert_eq!(Http::read(&mut sender).unwrap().status(), 202);
    }
}

#[test]
fn in_memory_queues_have_a_limit() {
    let network = Network::chain(ORDERS);
    cap(&network, "hq", Resource::Data, 300 << 20);
    network.ask("hq", operation("DeclareQueue", "<name>fast</name><kind>in-memory</kind>"));
    let mut rng = fastrand::Rng::with_seed(0);
    let mut send = |node, bytes| {
        let mut body = vec![0; bytes];
        rng.fill(&mut body);
        let request = Http::post("/send/hq/fast?accept=any", body);
        network.ask(node, request.with("Content-Type", "application/octet-stream"))
    };
    let too_large = send("branch", 160 << 20).id();
    let state = network.wait_for_state(&too_large, "dead-lettered");
    assert_has(state["reason"].as_str().unwrap(), "an in-memory queue takes at most");
    let taken = (0..100).take_while(|_| send("hq", 2 << 20).status() == 202).count();
    assert!((28..=32).contains(&taken), "{taken}");
    assert_bounded(&network, "hq");
}

#[test]
fn a_fanout_to_many_far_queues_reaches_each_once_in_little_memory() {
    const QUEUES: u64 = 10_000;
    let names = Vec::from_iter((0..QUEUES).map(|number| format!("price-list-{number}")));
    let queues = String::from_iter(names.iter().map(|name| format!("queues.{name} = {{}}\n")));
    let bindings = String::from_iter(names.iter().map(|name| format!("{{ to = '{name}@hq' }},")));
    let network = Network::plan_chain(&format!(
        "[nodes.branch]\nexchanges.all = {{ type = 'fanout', bindings = [{bindings}] }}\n[nodes.hq]\n{queues}"
    ));
    network.start("branch");
    let send = |number| network.ask("branch", Http::post("/send/branch/all", note(number))).id();
    (0..10).for_each(|number| drop(send(number)));
    ["hub", "hq"].into_iter().for_each(|node| network.start(node));
    until("every queue has each", || network.run("hq", "status").contains("hq: 100000 queued"));
    ["branch", "hub", "hq"].into_iter().for_each(|node| assert_bounded(&network, node));
}
