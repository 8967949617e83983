//! The archive: what it keeps, searches, redelivers, erases and refills.

use serde_json::Value;

use crate::support::*;

pub fn archives(nodes: &[&str], more: &str) -> String {
    nodes
        .iter()
        .map(|node| format!("[nodes.{node}.archive]\nindex.order = 'body:note'\n{more}\n"))
        .collect()
}

fn archive(network: &Network, node: &str, arguments: &str) -> std::process::Command {
    let mut command = network.operate(node, "archive");
    command.args(arguments.split_whitespace());
    command
}

fn search(network: &Network, node: &str, filters: &str) -> Vec<Value> {
    serde_json::from_str(&succeeds(&mut archive(
        network,
        node,
        &format!("search --json --max 100000 {filters}"),
    )))
    .unwrap()
}

fn orders(network: &Network, node: &str, filters: &str) -> Vec<String> {
    search(network, node, filters)
        .iter()
        .map(|found| found["index"]["order"].as_str().unwrap_or("-").to_owned())
        .collect()
}

fn wait_until_processed(network: &Network, count: usize) {
    until("the origin knows", || search(network, "branch", "--state processed").len() == count);
}

fn finds_every_way_and_outlives_restarts(stores: &str) {
    let service = Service::start(|request| {
        if request.text().contains("bad") {
            Http::answer(500, fault("Client", "no"))
        } else {
            Http::answer(200, note("answer"))
        }
    });
    let network =
        Network::chain(&(stores.to_owned() + &archives(&["branch", "hq"], "") + &service.queue()));
    let id = network.send(note(4711));
    network
        .ask(
            "branch",
            Http::post("/send/hq/orders?key=north", note("bad"))
                .with("SOAPAction", "\"urn:Order\""),
        )
        .id();
    let call = network.call(note(4712)).id();
    until("it is processed", || network.wait_for_state(&id, "delivered")["processed"].is_string());
    ["branch", "hub", "hq"].iter().for_each(|node| network.restart(node));
    for node in ["branch", "hq"] {
        for (filters, found) in [
            ("", "4711 bad 4712 answer"),
            ("--where order=4711", "4711"),
            ("--where order=471", ""),
            ("--key north", "bad"),
            ("--action urn:Order", "bad"),
            ("--to orders@hq --sender anonymous@branch --since 1h", "4711 bad 4712"),
            ("--until 1h", ""),
            ("--state processed", "4711"),
            ("--state dead-lettered", "bad"),
            ("--state replied", "4712"),
        ] {
            assert_eq!(orders(&network, node, filters).join(" "), found, "{filters} at {node}");
        }
        let second = &search(&network, node, "")[1]["number"];
        assert_eq!(orders(&network, node, &format!("--after {second}")), ["4712", "answer"]);
        let shown = succeeds(&mut archive(&network, node, &format!("show {call}")));
        [note(4712), note("answer"), "processed, and removed from orders".into()]
            .iter()
            .for_each(|part| assert_has(&shown, part));
        assert_has(
            succeeds(network.operate(node, "trace").arg("4711")),
            "processed, and removed from orders",
        );
    }
    assert_has(fails(&mut archive(&network, "hq", "search --where oder=1")), "no index `oder`");
    assert_has(fails(&mut archive(&network, "hub", "search")), "has no archive");
}

#[test]
fn both_ends_find_a_message_every_way_after_a_restart() {
    finds_every_way_and_outlives_restarts("");
}

#[test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
fn so_they_do_on_postgres() {
    let server = Postgres::new(free_port());
    finds_every_way_and_outlives_restarts(
        &crate::postgres::stores(&server.url(), &["branch", "hq"])
            .replace("nodes.branch.store", "[nodes.branch]\nstore")
            .replace("nodes.hq.store", "[nodes.hq]\nstore"),
    );
}

#[test]
fn every_accepted_message_is_in_it_once_through_kills_and_in_a_backup() {
    let network = Network::single(&(archives(&["hq"], "") + "[nodes.hq.queues.orders]"));
    let send = |number: u32| network.send_until_accepted("hq", &number.to_string(), note(number));
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| (0..600).for_each(send));
        for held in [100, 250, 400] {
            until("more have come", || network.metric("hq", "archive_messages") > held);
            network.restart("hq");
        }
        sending.join().unwrap();
    });
    network.back_up("hq");
    succeeds(waystation().args(["store", "check"]).arg(network.path("backup")));
    network.restore("hq");
    assert_eq!(
        orders(&network, "hq", ""),
        Vec::from_iter((0..600).map(|number| number.to_string()))
    );
}

#[test]
fn the_oldest_go_at_the_quota_which_is_said_and_all_go_after_keep() {
    let service = Service::accepting();
    let mut network = Network::single(&(archives(&["hq"], "quota = '20KB'") + &service.queue()));
    (0..60).for_each(|number| {
        drop(network.ask("hq", Http::post("/send/hq/orders", note(number))).id())
    });
    service.wait_for(60);
    let kept = orders(&network, "hq", "");
    assert!((10..40).contains(&kept.len()) && kept.last().unwrap() == "59", "{kept:?}");
    assert_has(network.troubles("hq"), "the archive is full");
    network.change("nodes.hq.archive.keep = '1s'");
    network.reload("hq");
    until("it is empty", || network.metric("hq", "archive_messages") == 0);
    network.terminate("hq");
    assert_eq!(
        ["bodies", "archive_values", "archive_id_ranges"].map(|table| network.rows("hq", table)),
        [0; 3]
    );
}

#[test]
fn what_is_sealed_stays_so_but_for_its_index() {
    let topology = protected_orders("sign-encrypt")
        + &archives(&["branch", "hq"], "").replace("body:note", "body:note/@id");
    let network = Network::plan_chain(&topology).with_keys().started();
    let body = envelope_in(SOAP_11, "", "<note id='4711'>a-secret-marker</note>");
    let id = network.ask_as("shop@branch", Http::post("/send/hq/orders", body)).id();
    network.wait_until_released("branch", "hq");
    for node in ["branch", "hq"] {
        assert_eq!(orders(&network, node, "--where order=4711"), ["4711"]);
        assert_has(succeeds(&mut archive(&network, node, &format!("show {id}"))), "(sealed");
        assert_has(
            fails(archive(&network, node, &format!("show {id} --out")).arg(network.path("out"))),
            "under the policy",
        );
        assert!(!reveals(&network.disk(node), "a-secret-marker"));
    }
}

#[tokio::test]
async fn only_its_destination_sends_a_sealed_message_to_another_queue() {
    let orders = protected_orders("sign-encrypt");
    let spare = orders[orders.find("[nodes.hq.queues").unwrap()..].replace("orders", "spare");
    let topology = orders + &spare + &archives(&["branch", "hq"], "");
    let network = Network::plan_chain(&topology).with_keys().started();
    let id = network.ask_as("shop@branch", Http::post("/send/hq/orders", note(1))).id();
    let mut billing = network.client_as("billing@hq");
    let lease = take(&mut billing, "orders", 1).await.remove(0).lease;
    billing.acknowledge(&[lease]).await.unwrap();
    wait_until_processed(&network, 1);
    let redeliver =
        |node| archive(&network, node, &format!("redeliver {id} --into spare@hq --yes"));
    assert_has(fails(&mut redeliver("branch")), "only `hq` can put it into another queue");
    succeeds(&mut redeliver("hq"));
    assert_eq!(notes(&take(&mut billing, "spare", 1).await), ["1"]);
}

#[test]
fn an_erased_message_leaves_a_record_and_none_of_its_bytes() {
    let service = Service::accepting();
    let network = Network::single(&(archives(&["hq"], "") + &service.queue()));
    let texts =
        ["kept-one".into(), "a-private-marker".into(), "x".repeat(300_000) + "a-private-marker"];
    let ids =
        texts.map(|text: String| network.ask("hq", Http::post("/send/hq/orders", note(text))).id());
    until("they are processed", || search(&network, "hq", "--state processed").len() == 3);
    network.restart("hq");
    ids[1..].iter().for_each(|id| {
        drop(succeeds(&mut archive(
            &network,
            "hq",
            &format!("erase {id} --reason by-request --yes"),
        )))
    });
    assert_eq!(orders(&network, "hq", ""), ["kept-one", "-", "-"]);
    assert_has(
        succeeds(&mut archive(&network, "hq", &format!("show {}", ids[1]))),
        "erased by an operator: by-request",
    );
    assert_has(network.audit("hq"), &ids[1]);
    assert!(
        !reveals(&network.disk("hq"), "a-private-marker")
            && reveals(&network.disk("hq"), "kept-one")
    );
    network.restart("hq");
}

#[test]
fn an_erasure_says_that_a_reply_is_still_kept_for_its_caller() {
    let service = Service::start(|_| Http::answer(200, note("answer")));
    let network = Network::single(&(archives(&["hq"], "") + &service.queue()));
    let call = Http::post("/call/hq/orders", note(1)).with("Idempotency-Key", "k");
    let send = Http::post("/send/hq/orders", note(2));
    let ids = [call, send].map(|request| network.ask("hq", request).id());
    until("both are through", || orders(&network, "hq", "--state processed").contains(&"2".into()));
    let said = ids.map(|id| network.run("hq", &format!("archive erase {id} --yes")));
    assert_eq!(said.map(|it| it.contains("still has it or its reply")), [true, false]);
}

#[test]
fn an_export_leaves_out_what_it_cannot_mask() {
    let network = Network::single(&(archives(&["hq"], "") + "[nodes.hq.queues.orders]"));
    let json =
        Http::post("/send/hq/orders?accept=any", "{}").with("Content-Type", "application/json");
    let envelope = || Http::post("/send/hq/orders", note("secret"));
    let ids = [envelope(), json, envelope()].map(|request| network.ask("hq", request).id());
    let mut export = archive(&network, "hq", "export --mask body:note --out");
    let output = export.arg(network.path("fixture")).output().unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), &format!("message {} is left out", ids[1]));
    assert_has(String::from_utf8_lossy(&output.stdout), "Wrote 2 requests");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn either_end_redelivers_a_search_in_order_and_writes_it_out() {
    let service = Service::accepting();
    let network = Network::chain(&(archives(&["branch", "hq"], "") + &service.queue()));
    let ids = Vec::from_iter((0..600).map(|number| network.send(note(number))));
    wait_until_processed(&network, 600);
    assert_has(
        succeeds(&mut archive(&network, "hq", "redeliver --to orders --dry-run")),
        "600 messages would be",
    );
    assert_has(fails(&mut archive(&network, "hq", "redeliver --count 599")), "nothing was sent");
    assert_has(fails(&mut archive(&network, "hq", "redeliver")), "--yes");
    succeeds(&mut archive(&network, "hq", "redeliver --count 600"));
    let notes = service.wait_for_notes(1200);
    assert_eq!(notes[600..], notes[..600]);
    succeeds(&mut archive(&network, "branch", "redeliver --where order=7 --yes"));
    let last = service.wait_for(1201).pop().unwrap();
    assert_eq!(
        (last.id(), last.header("Waystation-Repeat"), last.text()),
        (ids[7].clone(), Some("redelivery"), note(7))
    );
    succeeds(archive(&network, "hq", "export --where order=7 --out").arg(network.path("fixture")));
    assert!(
        std::fs::read_to_string(network.path("fixture/0001.http")).unwrap().ends_with(&note(7))
    );
}

#[tokio::test]
async fn a_restored_or_rebuilt_destination_gets_again_what_had_not_ended_there() {
    let exchange = "[nodes.branch.exchanges.fan]\ntype = 'fanout'\nbindings = [{ to = 'orders@hq' }]\n[nodes.hq.queues.orders]";
    let network = Network::chain(&(archives(&["branch"], "") + exchange));
    network.send(note(0));
    network.wait_until_released("branch", "hq");
    network.back_up("hq");
    let processed = network.send(note(1));
    let mut hq = network.client("hq");
    let leases = Vec::from_iter(take(&mut hq, "orders", 2).await.into_iter().map(|it| it.lease));
    hq.acknowledge(&leases).await.unwrap();
    wait_until_processed(&network, 2);
    let large = "3".repeat(400_000);
    let waiting = network.send(note(2));
    network.send(note(&large));
    network.wait_until_released("branch", "hq");
    network.restart("branch");
    network.ask("branch", Http::post("/send/branch/fan", note(4))).id();
    network.wait_until_released("branch", "hq");
    network.restart("branch");

    network.restore("hq");
    let again = take(&mut network.client("hq"), "orders", 3).await;
    assert!(notes(&again) == ["2", &large, "4"]);
    assert_eq!(again[0].message.properties["waystation.repeat"], "refill");
    network.wait_until_released("branch", "hq");
    network.rebuild("hq");
    network.send(note(5));
    assert!(notes(&take(&mut network.client("hq"), "orders", 4).await) == ["2", &large, "4", "5"]);
    [processed, waiting].iter().for_each(|id| drop(network.wait_for_state(id, "delivered")));
    assert_eq!(network.depth("hq", "orders"), 4);
    assert_has(network.troubles("branch"), "of them again");
}

/// `fan@hq` copies to the pushed queue `orders`, and to `audit`, which nobody reads.
fn fanned_out(service: &Service) -> Network {
    let fan = "[nodes.hq.queues.audit]\n[nodes.hq.exchanges.fan]\ntype = 'fanout'\n\
        bindings = [{ to = 'orders' }, { to = 'audit' }]\n";
    Network::chain(&(archives(&["branch", "hq"], "") + fan + &service.queue()))
}

fn send_to_fan(network: &Network) -> String {
    let id = network.ask("branch", Http::post("/send/hq/fan", note(1))).id();
    network.wait_until_released("branch", "hq");
    id
}

fn wait_for_news(network: &Network, id: &str, news: &str, times: usize) {
    let journey = || succeeds(&mut archive(network, "branch", &format!("show {id}")));
    until("the origin has heard", || journey().matches(news).count() >= times);
}

async fn waits_for_its_last_copy_through_a_refill(network: &Network, id: &str) {
    assert!(network.wait_for_state(id, "delivered")["processed"].is_null());
    network.rebuild("hq");
    let mut hq = network.client("hq");
    let lease = take(&mut hq, "audit", 1).await.remove(0).lease;
    hq.acknowledge(&[lease]).await.unwrap();
    until("it is processed", || network.wait_for_state(id, "delivered")["processed"].is_string());
}

#[tokio::test]
async fn a_copy_that_is_let_go_after_a_restore_does_not_stand_for_another() {
    let service = Service::accepting();
    let network = fanned_out(&service);
    network.run("hq", "pause queue orders");
    let id = send_to_fan(&network);
    network.back_up("hq");
    network.run("hq", "resume queue orders");
    wait_for_news(&network, &id, "removed from orders", 1);
    network.restore("hq");
    // The first ends the pause that the backup has, and the second lets go of what is in doubt.
    (0..2).for_each(|_| drop(network.run("hq", "resume queue orders")));
    wait_for_news(&network, &id, "removed from orders", 2);
    waits_for_its_last_copy_through_a_refill(&network, &id).await;
}

#[tokio::test]
async fn nor_does_a_redelivery() {
    let service = Service::accepting();
    let network = fanned_out(&service);
    let id = send_to_fan(&network);
    wait_for_news(&network, &id, "removed from orders", 1);
    assert_has(
        fails(&mut archive(&network, "branch", &format!("redeliver {id} -y"))),
        "still waiting",
    );
    network.run("branch", &format!("archive redeliver {id} --to orders@hq --yes"));
    wait_for_news(&network, &id, "removed from orders", 2);
    waits_for_its_last_copy_through_a_refill(&network, &id).await;
}

#[tokio::test]
async fn a_redelivery_changes_nothing_that_a_sender_is_told_and_is_refilled() {
    let service = Service::start(|_| Http::answer(200, note("answer")));
    let network = fanned_out(&service);
    let (id, call) = (network.send(note(1)), network.call(note(2)).id());
    wait_until_processed(&network, 1);
    network.wait_until_released("branch", "hq");
    network.run("branch", "archive redeliver --into typo@hq --count 2");
    [&id, &call].iter().for_each(|id| wait_for_news(&network, id, "ended as unroutable", 1));
    assert_eq!(orders(&network, "branch", "--state processed"), ["1"]);
    network.wait_for_state(&id, "delivered");
    network.wait_for_state(&call, "replied");

    network.run("branch", "archive redeliver --into audit@hq --count 2");
    network.wait_until_released("branch", "hq");
    network.rebuild("hq");
    assert_eq!(notes(&take(&mut network.client("hq"), "audit", 2).await), ["1", "2"]);

    network.wait_until_released("branch", "hq");
    network.kill("hub");
    network.terminate("branch");
    network.start("branch");
    network.run("branch", &format!("archive redeliver {id} --yes"));
    assert_has(
        fails(&mut archive(&network, "branch", &format!("redeliver {id} -y"))),
        "still waiting",
    );
    assert_has(network.run("branch", &format!("archive erase {id} --yes")), "still has it");
    network.run("branch", &format!("messages cancel {id} --yes"));
    network.wait_for_state(&id, "delivered");
}

#[tokio::test]
async fn each_redelivery_passes_a_far_exchange_and_ends_by_itself() {
    let service = Service::accepting();
    let mut network = fanned_out(&service);
    network.change(
        "nodes.branch.exchanges.near = { type = 'fanout', bindings = [{ to = 'fan@hq' }] }",
    );
    network.restart("branch");
    let id = network.ask("branch", Http::post("/send/branch/near", note(1))).id();
    let mut hq = network.client("hq");
    for (node, pushes) in [("branch", 1), ("branch", 2), ("hq", 3)] {
        let lease = take(&mut hq, "audit", 1).await.remove(0).lease;
        hq.acknowledge(&[lease]).await.unwrap();
        wait_for_news(&network, &id, "removed from orders", pushes);
        wait_for_news(&network, &id, "removed from audit", pushes);
        let only = if node == "hq" { "--to orders" } else { "" };
        network.run(node, &format!("archive redeliver {id} {only} --yes"));
    }
    wait_for_news(&network, &id, "removed from orders", 4);
    assert_eq!(network.depth("hq", "audit"), 0);
    wait_until_processed(&network, 1);
}

#[test]
fn a_copy_that_is_moved_to_its_siblings_queue_still_ends() {
    let service = Service::accepting();
    let network = fanned_out(&service);
    let id = send_to_fan(&network);
    network.run("hq", &format!("messages move {id} --queue audit --into orders --yes"));
    wait_until_processed(&network, 1);
}

#[test]
fn a_redelivery_to_one_queue_leaves_an_exchanges_others_alone() {
    let service = Service::accepting();
    let network = fanned_out(&service);
    let id = send_to_fan(&network);
    for (node, pushes) in [("hq", 1), ("branch", 2)] {
        wait_for_news(&network, &id, "removed from orders", pushes);
        network.run(node, "archive redeliver --to orders@hq --count 1");
        service.wait_for(pushes + 1);
        assert_eq!(network.depth("hq", "audit"), 1);
    }
}

#[tokio::test]
async fn a_redelivery_keeps_its_order_across_priorities() {
    let network = Network::single(&(archives(&["hq"], "") + "[nodes.hq.queues.orders]"));
    let mut hq = network.client("hq");
    for priority in [1, 9, 4] {
        let url = format!("/send/hq/orders?priority={priority}");
        network.ask("hq", Http::post(&url, note(priority))).id();
        let lease = take(&mut hq, "orders", 1).await.remove(0).lease;
        hq.acknowledge(&[lease]).await.unwrap();
    }
    network.run("hq", "archive redeliver --count 3");
    assert_eq!(notes(&take(&mut hq, "orders", 3).await), ["1", "9", "4"]);
}

#[test]
fn a_senders_resend_does_not_repeat_a_dead_letter_that_was_redelivered() {
    let network = Network::chain(&(archives(&["branch"], "") + "[nodes.hq.queues.orders]"));
    let send =
        || network.ask("branch", Http::post("/send/hq/typo", note(1)).with("Idempotency-Key", "k"));
    let id = send().id();
    network.wait_for_state(&id, "dead-lettered");
    network.wait_until_released("branch", "hq");
    network.run("branch", &format!("archive redeliver {id} --into orders@hq --yes"));
    assert_has(send().text(), "an operator has redelivered that");
}

#[tokio::test]
async fn nor_one_that_a_restore_has_brought_back() {
    let network = Network::chain(&(archives(&["branch"], "") + "[nodes.hq.queues.orders]"));
    let send = |key: &str| {
        network.ask("branch", Http::post("/send/hq/orders", note(key)).with("Idempotency-Key", key))
    };
    let ids = ["processed", "waiting"].map(|key| send(key).id());
    network.wait_until_released("branch", "hq");
    network.back_up("hq");
    let mut hq = network.client("hq");
    let leases = Vec::from_iter(take(&mut hq, "orders", 2).await.into_iter().map(|it| it.lease));
    hq.reject(&leases, "not yet").await.unwrap();
    ids.iter().for_each(|id| drop(network.wait_for_state(id, "dead-lettered")));
    network.restore("hq");
    let mut hq = network.client("hq");
    let lease = take(&mut hq, "orders", 1).await.remove(0).lease;
    hq.acknowledge(&[lease]).await.unwrap();
    wait_for_news(&network, &ids[0], "removed from orders", 1);

    until("it is processed", || {
        network.wait_for_state(&ids[0], "delivered")["processed"].is_string()
    });
    assert_eq!(send("processed").id(), ids[0]);
    let resend = send("waiting").id();
    assert_eq!(network.wait_for_state(&resend, "dead-lettered")["cause"], "superseded");
    assert_eq!(network.depth("hq", "orders"), 1);
}

#[test]
fn a_lost_call_can_be_redelivered() {
    let service = Service::accepting();
    let network = fanned_out(&service);
    let id = network.ask("branch", Http::post("/call/hq/audit?wait=1ms", note(1))).id();
    network.wait_until_released("branch", "hq");
    network.rebuild("hq");
    network.wait_for_state(&id, "dead-lettered");
    network.run("branch", "archive redeliver --state dead-lettered --into orders@hq --count 1");
    wait_until_processed(&network, 1);
}

#[test]
fn a_message_that_cannot_be_refilled_shows_why_it_is_dead() {
    let network = Network::chain(&(archives(&["branch"], "") + "[nodes.hq.queues.orders]"));
    let (erased, _kept) = (network.send(note(1)), network.send(note(2)));
    network.wait_until_released("branch", "hq");
    succeeds(&mut archive(&network, "branch", &format!("erase {erased} --reason asked --yes")));
    network.rebuild("hq");
    network.wait_for_state(&erased, "dead-lettered");
    assert_has(
        succeeds(&mut archive(&network, "branch", &format!("show {erased}"))),
        "reason: lost: its destination has gone back in time",
    );
    assert!(search(&network, "branch", "--where order=2")[0]["reason"].is_null());
}
