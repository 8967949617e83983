//! Networks in which some nodes still run release 0.2, and neighbours that are older than that.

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

/// Release 0.2 does each of these only with a node that has announced the word for it.
fn use_announced_features(network: &Network, round: usize) {
    let shop = |request| network.ask_as("shop@branch", request);

    let key = format!("round{round}");
    let fields =
        format!("<exchange>prices@hq</exchange><binding><to>mine</to><key>{key}</key></binding>");
    assert_eq!(network.ask_as("reader@branch", operation("Bind", &fields)).status(), 200);
    until("the far binding is there", || {
        let list = operation("ListBindings", "<exchange>prices</exchange>");
        texts_of(&network.ask_as("desk@hq", list).body, "key").contains(&key)
    });

    let id = shop(Http::post("/send/hq/orders?proof=true", note("proved"))).id();
    assert_eq!(consume(network, "billing@hq", "orders", 1), ["proved"]);
    until("the proof has come", || {
        shop(Http::get(&format!("/messages/{id}/proof"))).status() == 200
    });

    let send_in_vain = || {
        let id =
            shop(Http::post("/send/hq/closed", note(round)).with("Idempotency-Key", &key)).id();
        let state = || shop(Http::get(&format!("/messages/{id}"))).json();
        until("it is a dead letter", || state()["state"] == "dead-lettered");
        id
    };
    assert_ne!(send_in_vain(), send_in_vain());
    assert_eq!(network.metric("hq", "dead_letters"), round as u64 + 1, "a resend replaces");
}

/// The releases of `hub`, `hq` and `branch`, by the reports that `hq` asks them for.
fn reported_versions(network: &Network) -> [String; 3] {
    let fleet: Value = serde_json::from_str(&network.run("hq", "fleet --json")).unwrap();
    NODES.map(|node| {
        let member = fleet["nodes"].as_array().unwrap().iter().find(|it| it["node"] == node);
        member.unwrap()["report"]["version"].as_str().unwrap_or("no report").into()
    })
}

fn plan(service: &Service, refusing: &Service) -> Network {
    let mut network = Network::plan_chain(&protected_orders("sign-encrypt"));
    network.change(&format!(
        "fleet.watchers = ['hq']
         [nodes.hq]
         queues.closed.deliver = '{}'
         exchanges.prices.type = 'topic'
         apps.desk.receive = ['prices']
         [nodes.hq.queues.quotes]
         deliver = '{}'
         deliver_as = 'billing'
         policy = {{ senders = ['shop@branch'], receivers = ['billing'], protection = 'sign-encrypt' }}
         [nodes.branch]
         queues = {{ news.owner = 'shop', mine = {{}} }}
         conditions.done.event = 'processed'
         apps.reader = {{ receive = ['prices@hq', 'mine'], declare = ['prices@hq'] }}",
        refusing.url(),
        service.url()
    ));
    network.with_keys()
}

/// Between them, the three orders pass through every mix of old and new.
#[test]
#[ignore = "builds the last release from the git history"]
fn a_chain_with_keys_works_at_every_step_of_an_upgrade_in_any_order() {
    for first in 0..NODES.len() {
        let service = Service::echoing();
        let refusing = Service::start(|_| Http::answer(400, ""));
        let network = plan(&service, &refusing);
        NODES
            .iter()
            .for_each(|node| network.start_with(node, &mut released(&network.command(node))));
        exchange_traffic(&network, 0);
        use_announced_features(&network, 0);
        let mut old = Vec::from(NODES);
        old.rotate_right(first);
        while let Some(node) = old.pop() {
            network.restart(node);
            exchange_traffic(&network, NODES.len() - old.len());
            use_announced_features(&network, NODES.len() - old.len());
            let release_of =
                |far| if old.contains(&far) { "0.2.0" } else { env!("CARGO_PKG_VERSION") };
            let expected = ["hub", "hq"].map(release_of);
            assert_eq!(versions(&network), expected, "with {old:?} old");
            until("each node has reported", || {
                reported_versions(&network) == NODES.map(release_of)
            });
        }
        assert_eq!(service.posts().len(), 4);
        assert_eq!(NODES.map(|node| network.metric(node, "dead_letters")), [0, 4, 0]);
    }
}

#[test]
#[ignore = "builds the last release from the git history"]
fn a_far_binding_that_the_last_release_held_back_is_sent_after_the_upgrade() {
    let network = Network::plan_chain(
        "[nodes.hq.exchanges.news]\ntype = 'topic'\n[nodes.branch.queues.mine]",
    );
    network.start_with("branch", &mut released(&network.command("branch")));
    let bind = operation(
        "Bind",
        "<exchange>news@hq</exchange><binding><to>mine</to><key>held</key></binding>",
    );
    assert_eq!(network.ask("branch", bind).status(), 200);
    network.terminate("branch");
    assert_eq!(network.rows("branch", "far_binding_notices"), 1);

    let network = network.started();
    until("the binding is there", || {
        let list = network.ask("hq", operation("ListBindings", "<exchange>news</exchange>"));
        texts_of(&list.body, "key") == ["held"]
    });
    network.terminate("branch");
    assert_eq!(network.rows("branch", "far_binding_notices"), 0);
}

#[tokio::test]
#[ignore = "builds release 0.1 from the git history"]
async fn a_neighbour_of_the_first_release_is_refused_by_name_and_messages_wait_for_its_upgrade() {
    for link in ["{ from = 'new', to = 'old' }", "{ from = 'old', to = 'new' }"] {
        let network = Network::plan(&[&format!(
            "links = [{link}]\n[nodes]\nnew.queues.orders = {{}}\nold.queues.orders = {{}}"
        )]);
        let send = |from, to: &str, text| {
            network.ask(from, Http::post(&format!("/send/{to}/orders"), note(text))).id();
        };
        network.start("new");
        send("new", "old", "before");
        network.start_with("old", &mut first_release(&network.command("old")));
        send("old", "new", "from the old one");
        until("the status names it", || network.run("new", "status").contains("upgrade old"));
        assert_has(network.log("new"), "upgrade old");
        send("new", "old", "after");
        let status: Value = serde_json::from_str(&network.run("new", "status --json")).unwrap();
        assert_eq!(status["links"][0]["status"], "down", "{link}");
        assert_eq!(status["links"][0]["items_sent"], 0, "{link}");
        assert_eq!(network.depth("new", "orders"), 0, "{link}");

        network.restart("old");
        let at_old = take(&mut network.client("old"), "orders", 2).await;
        assert_eq!(notes(&at_old), ["before", "after"], "{link}");
        let at_new = take(&mut network.client("new"), "orders", 1).await;
        assert_eq!(notes(&at_new), ["from the old one"], "{link}");
    }
}
