//! Exchanges across three nodes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use waystation::{Binding, Declaration, ExchangeKind, Filter, Name, Options, QueueKind, Target};

use crate::support::*;

fn send(network: &Network, path: &str, text: impl std::fmt::Display) -> String {
    network.ask("branch", Http::post(path, note(text))).id()
}

/// What a queue holds once it holds this many.
async fn held(network: &Network, address: &str, count: usize) -> Vec<String> {
    let (queue, node) = address.split_once('@').unwrap();
    let found = notes(&take(&mut network.client(node), queue, count).await);
    assert_eq!(network.depth(node, queue), count as u64, "{address}");
    found
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn to(target: &str) -> Binding {
    Binding::new(target.parse::<Target>().unwrap())
}

#[tokio::test]
async fn each_type_routes_as_rabbitmq_does() {
    let network = Network::chain(
        "[nodes.hq]
        queues = { a = {}, b = {}, c = {}, rest = {} }
        [nodes.hq.exchanges]
        direct = { type = 'direct', alternate = 'rest', bindings = [{ to = 'a', key = 'k' }, { to = 'b', key = 'k' }] }
        fanout = { type = 'fanout', bindings = [{ to = 'a' }, { to = 'c', key = 'ignored' }, { to = 'direct' }] }
        topic = { type = 'topic', bindings = [{ to = 'b', key = '*.stock.#' }, { to = 'b', key = 'usd.*' }] }
        headers = { type = 'headers', bindings = [{ to = 'c', headers = { x-match = 'any', pages = 7 }, present = ['urgent'] }] }",
    );
    for (path, text) in [
        ("direct?key=k", "direct"),
        ("direct?key=other", "alternate"),
        ("fanout?key=k", "fanout"),
        ("topic?key=usd.stock", "topic"),
        ("headers?h.pages=7", "value"),
        ("headers?h.urgent=", "presence"),
    ] {
        send(&network, &format!("/send/hq/{path}"), text);
    }
    let lost = network.wait_for_state(
        &send(&network, "/send/hq/topic?key=stock.nasdaq", "lost"),
        "dead-lettered",
    );
    assert_eq!((lost["cause"].as_str(), lost["at"].as_str()), (Some("unroutable"), Some("hq")));

    assert_eq!(held(&network, "a@hq", 2).await, ["direct", "fanout"]);
    assert_eq!(held(&network, "b@hq", 3).await, ["direct", "fanout", "topic"]);
    assert_eq!(held(&network, "c@hq", 3).await, ["fanout", "value", "presence"]);
    assert_eq!(held(&network, "rest@hq", 1).await, ["alternate"]);

    let mut hq = network.client("hq");
    hq.bind(&name("topic"), to("rest").with_key("#")).await.unwrap();
    assert_eq!(hq.redrive_dead_letters(&Filter::default()).await.unwrap(), 1);
    assert_eq!(notes(&take(&mut hq, "rest", 1).await), ["lost"]);
}

#[tokio::test]
async fn far_bindings_that_cycle_and_meet_give_each_queue_one_copy_in_order() {
    let everywhere = "{ type = 'fanout', bindings = [{ to = 'x@branch' }, { to = 'x@hub' }, { to = 'x@hq' }, { to = 'q' }, { to = 'shared@hq' }] }";
    let nodes = ["branch", "hub", "hq"].map(|node| {
        format!(
            "[nodes.{node}]\nqueues = {{ q = {{}}, shared = {{}} }}\nexchanges.x = {everywhere}\n"
        )
    });
    let network = Network::chain(&nodes.concat());
    let sent: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let ids: Vec<_> = sent.iter().map(|text| send(&network, "/send/hub/x", text)).collect();
    for _ in 0..3 {
        for (from, to) in [
            ("branch", "hub"),
            ("hub", "hq"),
            ("hub", "branch"),
            ("hq", "branch"),
            ("branch", "hq"),
            ("hq", "hub"),
        ] {
            network.wait_until_released(from, to);
        }
    }
    let first = network.client("hq").peek(&name("q"), 1).await.unwrap().remove(0);
    assert_eq!(
        (first.id.to_string(), first.sender.to_string()),
        (ids[0].clone(), "anonymous@branch".into())
    );
    assert_eq!(
        (first.exchange.unwrap().to_string(), first.forwarded_by.is_some()),
        ("x@hub".into(), true)
    );
    for queue in ["q@branch", "q@hub", "q@hq", "shared@hq"] {
        assert_eq!(held(&network, queue, 50).await, sent, "{queue}");
    }
    assert!(["branch", "hub", "hq"].iter().all(|node| network.metric(node, "dead_letters") == 0));
}

#[test]
fn far_targets_share_one_transfer_and_copies_share_one_body() {
    let network = Network::plan_chain(
        "nodes.branch.exchanges.x = { type = 'fanout', bindings = [{ to = 'a@hq' }, { to = 'b@hq' }, { to = 'c@hq' }] }
        nodes.hq.queues = { a = {}, b = {}, c = {} }",
    );
    network.start("branch");
    send(&network, "/send/branch/x", 1);
    assert_eq!(network.metric("branch", "unreleased_messages{destination=\"hq\"}"), 1);
    ["hub", "hq"].iter().for_each(|node| network.start(node));
    network.wait_until_released("branch", "hq");
    network.terminate("hq");
    assert_eq!(["queue_entries", "bodies"].map(|table| network.rows("hq", table)), [3, 1]);
}

#[test]
fn a_kill_during_fan_out_leaves_all_copies_or_none() {
    let queues: Vec<_> = (0..40).map(|number| format!("q{number}")).collect();
    let bindings: String = queues.iter().map(|queue| format!("{{ to = '{queue}' }},")).collect();
    let declared: String = queues.iter().map(|queue| format!("queues.{queue} = {{}}\n")).collect();
    let network = Network::chain(&format!(
        "[nodes.hq]\n{declared}exchanges.x = {{ type = 'fanout', bindings = [{bindings}] }}"
    ));
    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            (0..)
                .take_while(|_| !is_done.load(Ordering::Relaxed))
                .inspect(|number| drop(send(&network, "/send/hq/x", number)))
                .count()
        });
        let depths_on_disk = Vec::from_iter((0..4).map(|_| {
            let before = network.depth("hq", "q0");
            until("more has arrived", || network.depth("hq", "q0") > before + 20);
            network.kill("hq");
            // The tables alone are not the store, which also has its log.
            let dump = succeeds(waystation().args(["store", "dump"]).arg(network.path("hq")));
            network.start("hq");
            ["queue_entries", "bodies"]
                .map(|table| dump.matches(&format!(r#""table":"{table}""#)).count())
        }));
        is_done.store(true, Ordering::Relaxed);
        assert!(
            depths_on_disk.iter().all(|&[entries, bodies]| entries > 0
                && entries % 40 == 0
                && entries / 40 <= bodies),
            "{depths_on_disk:?}"
        );
        sender.join().unwrap()
    });
    network.wait_until_released("branch", "hq");
    until("every copy is made", || network.metric("hq", "routing_backlog") == 0);
    assert!(queues.iter().all(|queue| network.depth("hq", queue) == sent as u64));
}

#[tokio::test]
async fn declared_exchanges_and_bindings_survive_a_restart_and_go_with_their_targets() {
    let network = Network::chain(
        "nodes.hq.queues.orders = {}\nnodes.branch.exchanges.fixed = { type = 'fanout', bindings = [{ to = 'orders@hq' }] }",
    );
    let (mut branch, events) = (network.client("branch"), name("events"));
    branch.declare_exchange(&events, ExchangeKind::Topic, None).await.unwrap();
    branch
        .declare_queue(Some(&name("local")), Declaration::new(QueueKind::InMemory))
        .await
        .unwrap();
    for binding in
        [to("orders@hq").with_key("a.#"), to("local").with_key("#"), to("local").with_key("#")]
    {
        branch.bind(&events, binding).await.unwrap();
    }
    assert_eq!(
        code_of(branch.declare_exchange(&events, ExchangeKind::Direct, None).await),
        "conflict"
    );
    assert_eq!(
        code_of(branch.declare_exchange(&name("local"), ExchangeKind::Direct, None).await),
        "conflict"
    );
    assert_eq!(
        code_of(branch.declare_queue(Some(&events), Declaration::new(QueueKind::Durable)).await),
        "conflict"
    );
    assert_eq!(code_of(branch.bind(&events, to("missing")).await), "unknown-address");
    assert_eq!(code_of(branch.unbind(&name("fixed"), to("orders@hq")).await), "conflict");
    assert_eq!(code_of(branch.delete_exchange(&name("fixed")).await), "conflict");

    network.restart("branch");
    let mut branch = network.client("branch");
    send(&network, "/send/branch/events?key=a.b", "both");
    assert_eq!(
        [held(&network, "orders@hq", 1).await, held(&network, "local@branch", 1).await],
        [["both"]; 2]
    );
    branch.delete_queue(&name("local")).await.unwrap();
    let [left] = &branch.bindings(&events, 0).await.unwrap()[..] else {
        panic!("one binding should be left")
    };
    branch.unbind(&events, left.clone()).await.unwrap();
    assert_eq!(branch.exchanges().await.unwrap()[0].bindings, 0);
    branch.delete_exchange(&events).await.unwrap();
    network.terminate("branch");
    assert_eq!(["exchanges", "bindings"].map(|table| network.rows("branch", table)), [0, 0]);
}

#[tokio::test]
async fn an_endpoint_derives_the_key_and_properties() {
    let network = Network::single(
        "[nodes.hq]
        queues.q = {}
        [nodes.hq.endpoints.in]
        to = 'q'
        mode = 'send'
        key_from = 'body:Order/Line/Region'
        properties = { absent = 'default' }
        properties_from = { action = 'action', element = 'body-element', tenant = 'header:Tenant', id = 'body:*/@id', absent = 'body:No' }",
    );
    let body = "<o:Order xmlns:o='urn:o' id='7'><Region>no</Region><Line/><Line><Region> n&amp;rth </Region></Line></o:Order>";
    let request = Http::post(
        "/in?h.id=query",
        envelope_in(SOAP_11, "<t:Tenant xmlns:t='urn:t'>acme</t:Tenant>", body),
    );
    network.ask("hq", request.with("SOAPAction", "\"urn:act\"")).id();
    let message = take(&mut network.client("hq"), "q", 1).await.remove(0).message;
    let expected = [
        ("absent", "default"),
        ("action", "urn:act"),
        ("element", "Order"),
        ("id", "query"),
        ("tenant", "acme"),
    ];
    assert_eq!(
        (message.key.as_str(), message.properties),
        ("n&rth", expected.map(|(name, value)| (name.into(), value.into())).into())
    );
}

const PROTECTED: &str = "[nodes.branch.apps]
    shop = {}
    [nodes.hub]
    apps = { clerk = { declare = ['#'], send = ['open'] }, plain = {} }
    exchanges.open = { type = 'fanout' }
    [nodes.hub.exchanges.sealed]
    type = 'fanout'
    bindings = [{ to = 'orders@hq' }]
    policy = { senders = ['shop@branch'], receivers = ['billing@hq'], protection = 'sign-encrypt' }
    [nodes.hq]
    apps.billing = {}
    queues.plain.owner = 'billing'
    queues.orders.policy = { senders = ['shop@branch'], receivers = ['billing'], forwarders = ['hub'], protection = 'sign-encrypt' }";

#[tokio::test]
async fn a_sealed_call_passes_an_exchange_on_a_node_that_cannot_read_it() {
    let network = Network::plan_chain(PROTECTED).with_keys().started();
    let (mut shop, mut billing) =
        (network.client_as("shop@branch"), network.client_as("billing@hq"));
    let (address, options) = ("sealed@hub".parse().unwrap(), Options::default());
    let respond = async {
        let request = take(&mut billing, "orders", 1).await.remove(0);
        billing.reply(&request.lease, request.message.payload).await.unwrap();
    };
    let (answer, ()) = tokio::join!(
        shop.call(&address, note_payload("a-marker-for-billing"), &options, PATIENCE),
        respond
    );
    assert_eq!(text_of(&answer.unwrap().payload.body, "note"), "a-marker-for-billing");
    assert!(!reveals(&network.disk("hub"), "a-marker-for-billing"));
}

#[tokio::test]
async fn a_binding_gets_round_no_policy_and_no_right() {
    let mut network = Network::plan_chain(PROTECTED).with_keys().started();
    let (mut clerk, open) = (network.client_as("clerk@hub"), name("open"));
    let own = clerk.declare_queue(None, Declaration::new(QueueKind::Temporary)).await.unwrap().name;
    assert_eq!(
        code_of(network.client_as("plain@hub").bind(&open, to("plain@hq")).await),
        "forbidden"
    );
    for (exchange, target) in
        [("open", "plain@hq"), ("open", "orders@hq"), ("sealed", &own.to_string())]
    {
        assert_eq!(
            code_of(clerk.bind(&name(exchange), to(target)).await),
            "forbidden",
            "{exchange} {target}"
        );
    }

    network.change("nodes.hub.apps.clerk = { send = ['#@*'], receive = ['open'] }");
    network.reload("hub");
    clerk.bind(&open, to("plain@hq")).await.unwrap();
    let send = |text| network.ask_as("shop@branch", Http::post("/send/hub/open", note(text))).id();
    send("unvouched");
    until("hq refuses to take hub's word", || {
        network.audit("hq").contains("`hub` may not forward")
    });
    network.change("nodes.hq.forwarders = ['hub']");
    network.reload("hq");
    network.ask_as("shop@branch", Http::post("/send/hub/open", note("vouched"))).id();
    let taken = network
        .client_as("billing@hq")
        .dequeue(&name("plain"), 9, PATIENCE, Duration::from_secs(9))
        .await
        .unwrap();
    assert_eq!(notes(&taken), ["vouched"]);
}

#[test]
fn check_names_a_binding_that_cannot_work_and_route_explains() {
    for (change, cause) in [
        ("nodes.hub.exchanges.open.bindings = [{ to = 'orders@hq' }]", "needs one that covers it"),
        ("nodes.hub.exchanges.open.bindings = [{ to = 'plian@hq' }]", "did you mean `plain`"),
        (
            "nodes.hub.exchanges.open.bindings = [{ to = 'open', headers = { a = 'b' } }]",
            "does not look at headers",
        ),
        (
            "nodes.hub.exchanges.sealed.policy.protection = 'sign'",
            "orders@hq asks for sign-encrypt",
        ),
        ("nodes.hq.queues.orders.policy.forwarders = []", "must name `hub`"),
        ("nodes.hq.exchanges.plain.type = 'direct'", "is a queue already"),
    ] {
        let mut network = Network::plan_chain(PROTECTED);
        network.change(change);
        assert_has(fails(waystation().arg("check").arg(network.path("topology.toml"))), cause);
    }
    let network = Network::plan_chain(
        "nodes.hq.exchanges.h = { type = 'headers', bindings = [{ to = 'h', match = 'any', present = ['x-a'] }] }",
    );
    assert_has(
        succeeds(waystation().arg("check").arg(network.path("topology.toml"))),
        "so it matches nothing",
    );

    let page = std::fs::read_to_string(in_project("docs/exchanges.md")).unwrap();
    let (command, shown) = page
        .split("$ waystation ")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
        .split_once('\n')
        .unwrap();
    assert_eq!(succeeds(waystation().args(command.split(' ')).current_dir(in_project(""))), shown);
}

#[test]
fn what_matches_nothing_gives_way_past_its_lifetime_or_is_dropped_and_its_sender_told() {
    let network = Network::single(
        "[nodes.hq]\ndisk_quota = '8MiB'\n[nodes.hq.queues.orders]\n[nodes.hq.exchanges]\nnews = { type = 'fanout' }\nnoise = { type = 'fanout', unmatched = 'drop' }",
    );
    let send = |target: &str| {
        network.ask("hq", Http::post(&format!("/send/hq/{target}"), note("x".repeat(100_000))))
    };
    let state = |id: &str| network.ask("hq", Http::get(&format!("/messages/{id}"))).json();
    assert_has(state(&send("noise").id())["reason"].as_str().unwrap(), "was dropped");
    assert_eq!(
        (network.metric("hq", "unmatched_dropped_total"), network.metric("hq", "dead_letters")),
        (1, 0)
    );

    let (alive, first) = (send("news").id(), send("news?ttl=300ms").id());
    let body = |id: &str| {
        text_of(
            &network.ask("hq", operation("ReadDeadLetter", &format!("<id>{id}</id>"))).body,
            "payload",
        )
        .len()
    };
    assert!(body(&first) > 100_000);
    for _ in 0..200 {
        until("there is room", || send("news?ttl=300ms").status() == 202);
    }
    until("other traffic is taken", || send("orders").status() == 202);
    assert!(network.metric("hq", "unmatched_evicted_total") > 100 && body(&alive) > 100_000);
    assert_has(network.log("hq"), "given up for room");
    let redriven = network
        .ask("hq", operation("RedriveDeadLetters", &format!("<filter><id>{first}</id></filter>")));
    assert!(!redriven.text().contains("<count>1"), "{}", redriven.text());
}

#[tokio::test]
async fn a_wide_fanout_that_is_killed_halfway_makes_every_copy_once_and_in_order() {
    let queues = String::from_iter((0..200).map(|n| format!("q{n} = {{}}\n")));
    let bindings = String::from_iter((0..200).map(|n| format!("{{ to = 'q{n}' }},")));
    let network = Network::single(&format!(
        "[nodes.hq.queues]\n{queues}[nodes.hq.exchanges.wide]\ntype = 'fanout'\nbindings = [{bindings}]"
    ));
    let message = |n| {
        waystation::Outgoing::new("wide".parse::<waystation::Target>().unwrap(), note_payload(n))
    };
    network.client("hq").enqueue((0..300).map(message).collect()).await.unwrap();
    assert!(network.metric("hq", "routing_backlog") > 0);
    network.restart("hq");
    let mut client = network.client("hq");
    client.enqueue(vec![message(300)]).await.unwrap();
    assert!(
        notes(&take(&mut client, "q199", 301).await)
            .into_iter()
            .eq((0..=300).map(|n| n.to_string()))
    );
    assert!(client.queues().await.unwrap().iter().all(|queue| queue.depth == 301));
}
