//! A receiver binds its own queue, at its own node, to an exchange on another.

use std::time::Duration;

use waystation::{Binding, BindingState, Declaration, Name, QueueKind, Target};

use crate::support::*;

const NEWS: &str = "[nodes.hq.exchanges.news]\ntype = 'topic'\n[nodes.branch.queues.mine]\n";

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

fn keys_at_hq(network: &Network) -> Vec<String> {
    texts_of(&network.ask("hq", operation("ListBindings", "<exchange>news</exchange>")).body, "key")
}

#[tokio::test]
async fn requests_wait_out_an_outage_and_a_kill_and_keep_their_order() {
    let network = Network::plan_chain(NEWS);
    ["branch", "hq"].into_iter().for_each(|node| network.start(node));
    let (mut client, news) = (network.client("branch"), target("news@hq"));
    let binding = |key: &str| Binding::new(target("mine")).with_key(key);
    let results = [
        client.bind_at(&news, binding("old")).await,
        client.unbind_at(&news, binding("old")).await,
        client.bind_at(&news, binding("*.stock")).await,
        client.bindings_at(&news, 0).await,
        client.bind_at(&target("nwes@hq"), binding("a")).await,
    ]
    .map(Result::unwrap);
    assert!(results.iter().all(|result| result.state == Some(BindingState::Pending)));
    network.restart("branch");
    network.start("hub");
    let (mut client, ids) =
        (network.client("branch"), results.map(|result| result.request.unwrap()));
    let listed = client.binding_result(ids[3], PATIENCE).await.unwrap();
    assert_eq!(listed.bindings, [Binding::new(target("mine@branch")).with_key("*.stock")]);
    assert_eq!(
        client.binding_result(ids[0], Duration::ZERO).await.unwrap().state,
        Some(BindingState::Done)
    );
    assert_eq!(code_of(client.binding_result(ids[4], PATIENCE).await), "unknown-address");
    let mut other = network.client("branch").with_basic("other", "");
    assert_eq!(code_of(other.binding_result(ids[0], Duration::ZERO).await), "not-found");
    network.ask("hq", Http::post("/send/hq/news?key=usd.stock", note("up"))).id();
    assert_eq!(notes(&take(&mut client, "mine", 1).await), ["up"]);
}

#[tokio::test]
async fn a_temporary_queues_far_bindings_go_with_it_even_through_an_outage() {
    let network = Network::chain(NEWS);
    let mut client = network.client("branch");
    let mut declaration = Declaration::new(QueueKind::Temporary);
    declaration.idle = Duration::from_secs(4);
    let queue: Name = client.declare_queue(None, declaration).await.unwrap().name;
    client.bind_at(&target("news@hq"), Binding::new(queue.clone()).with_key("gone")).await.unwrap();
    client
        .bind_at(&target("news@hq"), Binding::new(target("mine")).with_key("stays"))
        .await
        .unwrap();
    until("both are bound", || keys_at_hq(&network).len() == 2);
    network.kill("hub");
    until("the queue is gone", || {
        !network.ask("branch", operation("ListQueues", "")).text().contains(&queue.to_string())
    });
    network.restart("branch");
    network.start("hub");
    until("its binding is gone", || keys_at_hq(&network) == ["stays"]);
}

#[tokio::test]
async fn the_far_node_judges_the_rights_and_judges_them_again_at_a_reload() {
    let apps = "[nodes.branch.apps.reader]\nreceive = ['news@hq', 'mine']\ndeclare = ['news@hq']\n[nodes.branch.apps.local]\ndeclare = ['#']\n[nodes.hq.apps.desk]";
    let mut network = Network::plan_chain(&format!("{NEWS}{apps}")).with_keys().started();
    let bind = async |application, to| {
        let mut client = network.client_as(application);
        let id = client
            .bind_at(&target("news@hq"), Binding::new(target(to)).with_key("#"))
            .await?
            .request
            .unwrap();
        client.binding_result(id, PATIENCE).await
    };
    assert_has(
        bind("local@branch", "mine").await.unwrap_err().to_string(),
        "at `hq`: no `declare` rule of local@branch covers `news@hq`",
    );
    assert_eq!(code_of(bind("reader@branch", "other@hub").await), "forbidden");
    assert_eq!(code_of(bind("reader@branch", "missing").await), "unknown-address");
    bind("reader@branch", "mine").await.unwrap();
    // `branch` does not list `hq` among its forwarders, but it has asked for these.
    network.ask_as("desk@hq", Http::post("/send/hq/news", note(1))).id();
    assert_eq!(notes(&take(&mut network.client_as("reader@branch"), "mine", 1).await), ["1"]);

    network.change("[nodes.branch.apps.reader]\ndeclare = []");
    network.reload("hq");
    let id = network.ask_as("desk@hq", Http::post("/send/hq/news", note(2))).id();
    assert_eq!(
        network.ask_as("desk@hq", Http::get(&format!("/messages/{id}"))).json()["cause"],
        "unroutable"
    );
}

#[test]
fn the_shell_binds_lists_and_asks_after_what_was_pending() {
    let network =
        Network::chain("[nodes.hq.exchanges.sorter]\ntype = 'headers'\n[nodes.branch.queues.mine]");
    let run = |words: &str| {
        succeeds(waystation().args(words.split(' ')).args(["--url", &network.url("branch")]))
    };
    let binding = "sorter@hq mine --header a=<1> --present b --match any";
    assert_eq!(run(&format!("bind {binding} --wait 60s")), "done\n");
    assert_has(run("bindings sorter@hq --wait 60s"), "any of a=<1>, b");
    network.kill("hub");
    let id = run(&format!("unbind {binding}")).trim().strip_prefix("pending ").unwrap().to_owned();
    network.start("hub");
    assert_eq!(run(&format!("bindings --request {id} --wait 60s")), "done\n");
    assert!(!run("bindings sorter@hq --wait 60s").contains("mine"));
}
