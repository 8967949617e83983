//! Networks in which some nodes still run the last release, and what each learns of the others.

use serde_json::{Value, json};

use crate::support::*;

const NODES: [&str; 3] = ["hub", "hq", "branch"];

fn capabilities(network: &Network, node: &str) -> Value {
    let status = succeeds(network.operate(node, "status").arg("--json"));
    serde_json::from_str::<Value>(&status).unwrap()["capabilities"].clone()
}

/// What `branch` is told of the release of `hub`, and of that of `hq`.
fn versions(network: &Network) -> Vec<String> {
    let echoes = succeeds(network.operate("branch", "ping").args(["hq", "--json"]));
    let echoes: Vec<Value> = serde_json::from_str(&echoes).unwrap();
    echoes.iter().map(|echo| echo["version"].as_str().unwrap_or("not asked").into()).collect()
}

#[test]
fn nodes_learn_what_their_neighbours_and_far_ends_know_and_keep_it_through_a_restart() {
    let network = Network::chain("nodes.hq.queues.orders = {}");
    let known = json!([
        "audits",
        "bulletins",
        "compact",
        "description-digest",
        "far-bindings",
        "fleet",
        "late-replies",
        "pieces",
        "proofs",
        "resend",
        "runs",
        "updates",
        "version-query"
    ]);
    until("the hub has spoken", || capabilities(&network, "branch") == json!({ "hub": known }));
    network.wait_for_state(&network.send(note(1)), "delivered");
    assert_eq!(capabilities(&network, "hq"), json!({ "branch": known, "hub": known }));
    assert_eq!(versions(&network), [env!("CARGO_PKG_VERSION"); 2]);
    network.kill("hub");
    network.restart("branch");
    assert_eq!(capabilities(&network, "branch"), json!({ "hq": known, "hub": known }));
}

/// A sealed message under a condition, a large one, a sealed call, and a message the other way.
fn exchange_traffic(network: &Network, round: usize) {
    let large = format!("{round}{}", "x".repeat(600_000));
    let send = |text: &str| {
        let post = Http::post("/send/hq/orders?condition=done", note(text));
        network.ask_as("shop@branch", post).id()
    };
    let ids = [send("small"), send(&large)];
    assert_eq!(consume(network, "billing@hq", "orders", 2), ["small", &large]);
    for id in ids {
        let state = || network.ask_as("shop@branch", Http::get(&format!("/messages/{id}"))).json();
        until("its condition holds", || state()["outcome"] == "success");
    }
    let answer = network.ask_as("shop@branch", Http::post("/call/hq/quotes", note(round)));
    assert_eq!((answer.status(), answer.text()), (200, note(round)));
    network.ask_as("billing@hq", Http::post("/send/branch/news", note(round))).id();
    assert_eq!(consume(network, "shop@branch", "news", 1), [round.to_string()]);
}

fn consume(network: &Network, application: &str, queue: &str, count: usize) -> Vec<String> {
    let take = |_| {
        let fields = format!("<queue>{queue}</queue><wait>60s</wait>");
        let answer = network.ask_as(application, operation("Dequeue", &fields));
        let lease = format!("<lease>{}</lease>", text_of(&answer.body, "lease"));
        assert_eq!(network.ask_as(application, operation("Acknowledge", &lease)).status(), 200);
        notes_in(&answer)
    };
    (0..count).flat_map(take).collect()
}

fn plan(service: &Service) -> Network {
    Network::plan_chain(&format!(
        "{}\n[nodes.hq.queues.quotes]\ndeliver = '{}'\ndeliver_as = 'billing'\n\
         policy = {{ senders = ['shop@branch'], receivers = ['billing'], protection = 'sign-encrypt' }}\n\
         [nodes.branch.queues.news]\nowner = 'shop'\n[nodes.branch.conditions.done]\nevent = 'processed'",
        protected_orders("sign-encrypt"),
        service.url()
    ))
    .with_keys()
}

/// Between them, the three orders pass through every mix of old and new.
#[test]
#[ignore = "builds the last release from the git history"]
fn a_chain_with_keys_works_at_every_step_of_an_upgrade_in_any_order() {
    for first in 0..NODES.len() {
        let service = Service::echoing();
        let network = plan(&service);
        NODES
            .iter()
            .for_each(|node| network.start_with(node, &mut released(&network.command(node))));
        exchange_traffic(&network, 0);
        let mut old = Vec::from(NODES);
        old.rotate_right(first);
        while let Some(node) = old.pop() {
            network.restart(node);
            exchange_traffic(&network, NODES.len() - old.len());
            let release_of =
                |far| if old.contains(&far) { "0.2.0" } else { env!("CARGO_PKG_VERSION") };
            let expected = ["hub", "hq"].map(release_of);
            assert_eq!(versions(&network), expected, "with {old:?} old");
        }
        assert_eq!(service.posts().len(), 4);
        assert!(NODES.iter().all(|node| network.metric(node, "dead_letters") == 0));
    }
}

fn wait_for_silence(network: &Network) {
    network.wait_until_released("branch", "hq");
    network.wait_until_released("hq", "branch");
    for node in NODES {
        let held = |to| network.metric(node, &format!("custody_items{{destination=\"{to}\"}}"));
        until("it holds nothing", || held("hq") + held("branch") == 0);
    }
}

/// With nothing left on its way, `hq` has no cause of its own to speak to `branch`.
fn upgrade_in_silence(network: &Network) {
    wait_for_silence(network);
    // After a kill it might repeat its last acknowledgement.
    network.terminate("hq");
    network.start("hq");
    until("each has heard of the other", || {
        [("branch", "hq"), ("hq", "branch")]
            .iter()
            .all(|(node, far)| capabilities(network, node)[far].get(0).is_some())
    });
    assert_eq!(network.troubles("hq"), "");
}

#[test]
#[ignore = "builds release 0.1 from the git history"]
fn a_destination_that_is_rebuilt_with_the_new_release_is_found_to_have_lost_its_messages() {
    let network = Network::plan_chain("nodes.hq.queues.orders = {}");
    ["hub", "branch"].into_iter().for_each(|node| network.start(node));
    network.start_with("hq", &mut first_release(&network.command("hq")));
    // At a ping's own priority, and in an earlier stream than the ping's.
    let id = network.ask("branch", Http::post("/send/hq/orders?priority=9", note(1))).id();
    network.wait_for_state(&id, "delivered");
    wait_for_silence(&network);
    network.terminate("branch");
    network.rebuild("hq");
    network.start("branch");
    until("the loss is known", || {
        network.troubles("branch").contains("`hq` has gone back in time")
    });
}

#[test]
#[ignore = "builds release 0.1 from the git history"]
fn a_resend_is_refused_until_the_node_with_the_dead_letter_can_replace_it() {
    let service = Service::start(|_| Http::answer(400, ""));
    let network = Network::plan_chain(&service.queue());
    network.start("branch");
    ["hub", "hq"]
        .into_iter()
        .for_each(|node| network.start_with(node, &mut first_release(&network.command(node))));
    let send = || {
        network.ask("branch", Http::post("/send/hq/orders", note(1)).with("Idempotency-Key", "7"))
    };
    network.wait_for_state(&send().id(), "dead-lettered");
    assert_has(send().text(), "lacks `resend`; upgrade that node");
    upgrade_in_silence(&network);
    network.wait_for_state(&send().id(), "dead-lettered");
    assert_eq!((service.posts().len(), network.metric("hq", "dead_letters")), (2, 1));
}

#[test]
#[ignore = "builds release 0.1 from the git history"]
fn a_far_binding_is_refused_by_name_until_the_exchanges_node_is_upgraded() {
    let network = Network::plan_chain(
        "[nodes.hq.exchanges.news]\ntype = 'fanout'\n[nodes.branch.queues.mine]",
    );
    network.start("branch");
    ["hub", "hq"]
        .into_iter()
        .for_each(|node| network.start_with(node, &mut first_release(&network.command(node))));
    let bind = || {
        let mut command = waystation();
        command.args(["bind", "news@hq", "mine", "--wait", "60s", "--url", &network.url("branch")]);
        command
    };
    assert_has(fails(&mut bind()), "lacks `far-bindings`; upgrade that node");
    assert_eq!(network.metric("hq", "dead_letters"), 0);
    upgrade_in_silence(&network);
    succeeds(&mut bind());
}
