//! Every view of a message says the same, and what is true.

use serde_json::Value;

use crate::archive::archives;
use crate::support::*;

fn told(network: &Network, id: &str) -> Value {
    network.ask("branch", Http::get(&format!("/messages/{id}"))).json()
}

#[track_caller]
fn wait_to_be_told(network: &Network, id: &str, field: &str, part: &str) {
    let is_told = || told(network, id)[field].as_str().is_some_and(|text| text.contains(part));
    until(&format!("`{field}` has `{part}`"), is_told);
}

fn refusing() -> Service {
    Service::start(|request| match request.text().contains("<note>bad") {
        true => Http::answer(500, fault("Client", "no")),
        false => Http::answer(202, ""),
    })
}

#[test]
fn a_sender_is_told_why_its_message_waits_until_it_is_processed() {
    let service = Service::closed();
    let network = Network::chain(&service.queue());
    network.kill("hq");
    let id = network.send(note(1));
    wait_to_be_told(&network, &id, "waits", "on its way to hq");
    network.start("hq");
    wait_to_be_told(
        &network,
        &id,
        "waits",
        "at hq, in the queue orders, behind 0; its service fails",
    );
    assert!(told(&network, &id)["processed"].is_null());
    service.open(|_| Some(Http::answer(202, "")));
    wait_to_be_told(&network, &id, "processed", "T");
    assert!(told(&network, &id)["waits"].is_null());
}

#[tokio::test]
async fn a_delayed_or_leased_message_says_so() {
    let network = Network::chain("nodes.hq.queues.orders = {}");
    let delayed = network.ask("branch", Http::post("/send/hq/orders?delay=1h", note(1))).id();
    let leased = network.send(note(2));
    let mut hq = network.client("hq");
    take(&mut hq, "orders", 1).await;
    for (id, why) in [(&delayed, "delayed for"), (&leased, "with a consumer")] {
        wait_to_be_told(&network, id, "waits", why);
        assert_has(network.run("branch", &format!("trace {id}")), why);
    }
}

#[test]
fn each_copy_of_a_fanout_has_its_own_state_and_the_message_has_the_worst() {
    let (picky, willing) = (refusing(), Service::accepting());
    let fan = "[nodes.hq.exchanges.fan]\ntype = 'fanout'\nbindings = [{ to = 'orders' }, { to = 'audit' }]\n";
    let queues = picky.queue() + &willing.queue_named("audit");
    let network = Network::chain(&(archives(&["branch", "hq"], "") + fan + &queues));
    network.run("hq", "pause queue audit");
    let id = network.ask("branch", Http::post("/send/hq/fan", note("bad"))).id();
    network.wait_for_state(&id, "dead-lettered");
    network.run("hq", "resume queue audit");
    for node in ["branch", "hq"] {
        let state = |filter: &str| {
            let found = network.run(node, &format!("archive search --json {filter}"));
            serde_json::from_str::<Value>(&found).unwrap()[0]["state"].clone()
        };
        until("the last copy has ended", || state("--to audit@hq") == "processed");
        assert_eq!([state("--to orders@hq"), state("")], ["dead-lettered"; 2], "at {node}");
    }
    assert_eq!(told(&network, &id)["state"], "dead-lettered");
}

#[test]
fn an_id_with_a_wrong_digit_names_no_message() {
    let service = Service::accepting();
    let network = Network::chain(&service.queue());
    let id = network.send(note(1));
    wait_to_be_told(&network, &id, "processed", "T");
    let wrong = format!("{}{}", &id[..id.len() - 1], if id.ends_with('0') { 1 } else { 0 });
    assert_eq!(network.ask("branch", Http::get(&format!("/messages/{wrong}"))).status(), 404);
    let trace = network.operate("branch", "trace").arg(&wrong).output().unwrap().stdout;
    assert!(!String::from_utf8_lossy(&trace).contains("processed"));
}

#[tokio::test]
async fn an_outcome_that_is_processed_says_nothing_of_its_message() {
    let topology = "[nodes.hq.queues.orders]\n[nodes.branch.queues.outcomes]\n\
        [nodes.branch.conditions.done]\nevent = 'arrived'\n";
    let network = Network::chain(&(archives(&["branch"], "") + topology));
    let url = "/send/hq/orders?condition=done&outcome_to=outcomes";
    let id = network.ask("branch", Http::post(url, note(1))).id();
    let mut branch = network.client("branch");
    let lease = take(&mut branch, "outcomes", 1).await.remove(0).lease;
    branch.acknowledge(&[lease]).await.unwrap();
    assert!(told(&network, &id)["processed"].is_null());
    for view in ["trace", "archive show"] {
        let said = network.run("branch", &format!("{view} {id}"));
        assert!(!said.contains("processed"), "{said}");
    }
}

#[test]
fn a_message_that_has_expired_at_its_origin_waits_for_no_link() {
    let network = Network::chain("nodes.hq.queues.orders = {}");
    network.kill("hub");
    let id = network.ask("branch", Http::post("/send/hq/orders?ttl=200ms", note(1))).id();
    assert!(network.wait_for_state(&id, "dead-lettered")["waits"].is_null());
    let trace = network.operate("branch", "trace").arg(&id).output().unwrap().stdout;
    let trace = String::from_utf8_lossy(&trace);
    assert!(trace.contains("dead") && !trace.contains("for the link"), "{trace}");
}

#[test]
fn a_mended_message_is_processed_at_its_origin_too() {
    let service = refusing();
    let network = Network::chain(&service.queue());
    let id = network.send(note("bad"));
    network.wait_for_state(&id, "dead-lettered");
    until("its origin keeps it", || network.metric("branch", "spare_copies") == 1);
    std::fs::write(network.path("mended.xml"), note("good")).unwrap();
    let mut mend = network.operate("hq", "dead-letters");
    succeeds(mend.args(["redrive", "--id", &id, "--body"]).arg(network.path("mended.xml")));
    wait_to_be_told(&network, &id, "processed", "T");
}

#[test]
fn a_call_that_got_a_fault_says_so() {
    let service = refusing();
    let network = Network::chain(&service.queue());
    let id = network.call(note("bad")).id();
    assert_eq!(network.wait_for_state(&id, "replied")["reply"], "fault");
}

#[test]
fn a_redelivery_and_a_dead_letter_are_one_record() {
    let service = Service::accepting();
    let mut network = Network::chain(&(archives(&["branch"], "") + "[nodes.hq.queues.other]\n"));
    let id = network.send(note(1));
    network.wait_for_state(&id, "dead-lettered");
    network.change(&service.queue());
    network.reload("hq");
    network.run("branch", &format!("archive redeliver {id} --yes"));
    wait_to_be_told(&network, &id, "processed", "T");
    assert_eq!((network.metric("hq", "dead_letters"), service.posts().len()), (0, 1));
}

#[test]
fn counts_are_of_applications_messages() {
    let network = Network::chain("fleet.watchers = ['branch']\nnodes.hq.queues.orders = {}");
    network.kill("hq");
    network.send(note("x".repeat(5_000_000)));
    network.send(note(2));
    for node in ["branch", "hub"] {
        let status = || network.operate(node, "status").output().unwrap().stdout;
        until("it counts two", || {
            String::from_utf8_lossy(&status()).contains("2 messages wait for hq")
        });
    }
    assert_eq!(network.metric("branch", "unreleased_messages{destination=\"hq\"}"), 2);
}

#[test]
fn a_message_stays_dead_until_the_letters_of_all_its_copies_are_redriven() {
    let is_mended = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let seen = is_mended.clone();
    let service = Service::start(move |_| match seen.load(std::sync::atomic::Ordering::SeqCst) {
        true => Http::answer(202, ""),
        false => Http::answer(500, fault("Client", "no such article")),
    });
    let network = Network::chain(&format!(
        "[nodes.hq.exchanges.orders]\ntype = 'fanout'\n\
         bindings = [{{ to = 'a' }}, {{ to = 'b' }}, {{ to = 'c@hub' }}]\n{}{}{}",
        service.queue_named("a"),
        service.queue_named("b"),
        service.queue_named("c").replace("nodes.hq", "nodes.hub"),
    ));
    let id = network.send(note(1));
    let letters = |node| network.metric(node, "dead_letters");
    until("all three are dead", || letters("hq") == 2 && letters("hub") == 1);
    is_mended.store(true, std::sync::atomic::Ordering::SeqCst);
    let place = |redriven_at| {
        network.wait_until_released(redriven_at, "branch");
        network.ask("branch", Http::get(&format!("/messages/{id}"))).json()["at"].clone()
    };
    network.run("hub", "dead-letters redrive --yes");
    until("only hq has letters", || place("hub") == "hq");
    network.run("hq", "dead-letters redrive --to a@hq --yes");
    service.wait_for(5);
    assert_eq!(place("hq"), "hq");
    network.run("hq", "dead-letters redrive --yes");
    until("it is processed", || network.wait_for_state(&id, "delivered")["processed"].is_string());
}
