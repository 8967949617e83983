//! A full node is never stuck, and nothing waits unsaid.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

/// Text that no link can compress.
fn noise(bytes: usize) -> String {
    let mut rng = fastrand::Rng::new();
    String::from_iter((0..bytes).map(|_| rng.alphanumeric()))
}

/// Sends until the node is full, and gives how many messages it took.
fn fill(network: &Network, node: &str, path: &str) -> usize {
    let send = || network.ask(node, Http::post(path, note(noise(50_000)))).status();
    let taken = (0..1000).take_while(|_| send() == 202).count();
    assert!((50..1000).contains(&taken), "{taken}");
    taken
}

fn two_edges(service: &Service, quota: &str) -> Network {
    let edge = |node| {
        format!(
            "[nodes.{node}]\ndisk_quota = '{quota}'\nqueues.orders.deliver = '{}'\n",
            service.url()
        )
    };
    let network = Network::plan_chain(&(edge("branch") + &edge("hq")));
    ["branch", "hq"].into_iter().for_each(|node| network.start(node));
    network
}

#[test]
fn two_edges_that_are_full_for_each_other_drain() {
    let service = Service::accepting();
    let network = two_edges(&service, "8MiB");
    let sent =
        fill(&network, "branch", "/send/hq/orders") + fill(&network, "hq", "/send/branch/orders");
    network.start("hub");
    assert_eq!(service.wait_for(sent).len(), sent);
}

#[test]
fn large_messages_that_cross_both_arrive() {
    let service = Service::accepting();
    let network = two_edges(&service, "16MiB");
    for (from, to) in [("branch", "hq"), ("hq", "branch")] {
        let large = Http::post(&format!("/send/{to}/orders"), note(noise(12 << 20)));
        assert_eq!(network.ask(from, large).status(), 202);
    }
    network.start("hub");
    assert!(service.wait_for(2).iter().all(|push| push.body.len() > 12 << 20));
}

#[test]
fn a_node_that_is_full_of_calls_sends_their_large_replies() {
    let service = Service::closed();
    let network = Network::chain(&format!(
        "nodes.hq.disk_quota = '4MiB'\nnodes.hq.queues.orders.deliver = '{}'",
        service.url()
    ));
    let call = |_| {
        network.ask("branch", Http::post("/call/hq/orders?wait=1ms", note(noise(100_000)))).id()
    };
    let ids = Vec::from_iter((0..60).map(call));
    until("it is full", || network.troubles("hq").contains("at its quota"));
    service.open(|_| Some(Http::answer(200, note(noise(300_000)))));
    network.run("hq", "retry");
    network.wait_for_state(&ids[59], "replied");
}

#[test]
fn an_origin_that_is_full_for_one_node_hears_from_the_others() {
    let service = Service::echoing();
    let more = "nodes.branch.disk_quota = '8MiB'\nnodes.hub.queues.orders = {}\n";
    let network =
        Network::plan_chain(&format!("{more}nodes.hub.queues.echo.deliver = '{}'", service.url()));
    network.start("branch");
    let unroutable = network.ask("branch", Http::post("/send/hub/missing", note(1))).id();
    let call = network.ask("branch", Http::post("/call/hub/echo?wait=1ms", note(2))).id();
    fill(&network, "branch", "/send/hq/orders");
    network.start("hub");
    assert_eq!(network.wait_for_state(&unroutable, "dead-lettered")["cause"], "unroutable");
    network.wait_for_state(&call, "replied");
}

#[test]
fn a_quota_counts_the_backlog_beside_an_archive_and_a_reload_raises_it() {
    let mut network =
        Network::single("[nodes.hq]\ndisk_quota = '8MiB'\nqueues.orders = {}\narchive = {}");
    assert!(fill(&network, "hq", "/send/hq/orders") < 200);
    network.change("nodes.hq.disk_quota = '16MiB'");
    assert_has(network.reload("hq"), "reloaded the");
    assert!(fill(&network, "hq", "/send/hq/orders") < 200);
}

#[test]
fn notes_on_dropped_messages_give_way_to_new_ones() {
    let network = Network::chain(
        "nodes.branch.disk_quota = '4MiB'\nnodes.hq.exchanges.events = { type = 'topic', unmatched = 'drop' }",
    );
    let payload = BASE64_STANDARD.encode(note(1));
    let batch =
        format!("<message><to>events@hq</to><payload>{payload}</payload></message>").repeat(500);
    for _ in 0..60 {
        until("it has room", || {
            network.ask("branch", operation("Enqueue", &batch)).status() == 200
        });
    }
    assert_has(network.troubles("branch"), "the oldest notes on ended messages");
}

#[test]
fn a_collected_reply_gives_way_and_its_call_does_not_run_again() {
    let service = Service::start(|_| Http::answer(200, note(noise(100_000))));
    let network = Network::chain(&format!("nodes.branch.disk_quota = '4MiB'\n{}", service.queue()));
    let call = |number: usize| {
        let request = Http::post("/call/hq/orders", note(number));
        network.ask("branch", request.with("Idempotency-Key", &number.to_string()))
    };
    for number in 0..80 {
        until("it has room", || call(number).status() == 200);
    }
    assert_has(call(0).text(), "has run, and its reply was collected");
    assert_eq!(service.posts().len(), 80);
}

#[test]
fn large_replies_come_whatever_the_quota_and_give_way_once_they_are_fetched() {
    let service = Service::start(|_| Http::answer(200, note(noise(500_000))));
    let network = Network::chain(&format!("nodes.branch.disk_quota = '4MiB'\n{}", service.queue()));
    network.run("hq", "pause queue orders");
    let call =
        |number| network.ask("branch", Http::post("/call/hq/orders?wait=0s", note(number))).id();
    let ids = Vec::from_iter((0..30).map(call));
    network.run("hq", "resume queue orders");
    network.wait_for_state(&ids[29], "replied");
    for id in ids {
        assert_eq!(
            network.ask("branch", Http::get(&format!("/messages/{id}/reply"))).status(),
            200
        );
    }
    let send = || network.ask("branch", Http::post("/send/hq/orders", note(1))).status();
    until("it has room", || send() == 202);
}

#[test]
fn a_reply_with_a_header_that_no_node_could_read_is_refused_where_it_is_made() {
    let service = Service::start(|request| match request.text().contains("odd") {
        true => Http::answer(200, note(1))
            .with("Content-Type", &format!("text/xml; x={}", noise(17_000))),
        false => Http::answer(200, note(2)),
    });
    let network = Network::chain(&service.queue());
    assert_has(network.call(note("odd")).text(), "over the limit of 16384 bytes");
    assert_eq!(network.call(note("plain")).status(), 200);
}

#[test]
fn a_renamed_queue_is_named_until_its_messages_are_moved() {
    let service = Service::closed();
    let mut network = Network::chain(&service.queue());
    (0..5).for_each(|number| drop(network.send(note(number))));
    until("they wait", || network.depth("hq", "orders") == 5);
    network.remove("nodes.hq.queues.orders");
    network.change(&service.queue_named("billing"));
    network.reload("hq");
    network.restart("hq");
    assert_has(network.troubles("hq"), "nothing pushes its 5 messages");

    service.open(|_| Some(Http::answer(202, "")));
    assert_has(network.run("hq", "messages move --all --queue orders --into billing"), "Moved 5");
    assert_eq!(service.wait_for_notes(5), ["0", "1", "2", "3", "4"]);
    assert_eq!(network.troubles("hq"), "");
}

#[test]
fn a_pause_ends_with_its_queue() {
    let network = Network::single("nodes.hq = {}");
    let ask = |name, fields| network.ask("hq", operation(name, fields));
    ask("DeclareQueue", "<name>work</name>");
    network.run("hq", "pause queue work");
    ask("DeleteQueue", "<queue>work</queue>");
    ask("DeclareQueue", "<name>work</name>");
    network.ask("hq", enqueue("work", 1, ""));
    assert_eq!(notes_in(&ask("Dequeue", "<queue>work</queue>")), ["1"]);
}

#[test]
fn among_many_queues_the_total_is_right_and_a_paused_one_shows() {
    let names = Vec::from_iter((0..1100).map(|number| format!("q{number}")));
    let queues = String::from_iter(names.iter().map(|name| format!("queues.{name} = {{}}\n")));
    let bindings = String::from_iter(names.iter().map(|name| format!("{{ to = '{name}' }},")));
    let network = Network::single(&format!(
        "[nodes.hq]\n{queues}queues.zero = {{}}\nexchanges.all = {{ type = 'fanout', bindings = [{bindings}] }}"
    ));
    network.ask("hq", Http::post("/send/hq/all", note(1))).id();
    network.run("hq", "pause queue zero");
    let status =
        String::from_utf8(network.operate("hq", "status").output().unwrap().stdout).unwrap();
    assert_has(&status, "hq: 1100 queued");
    assert_has(&status, "the queue zero is paused");
}
