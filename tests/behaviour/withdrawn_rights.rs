//! What acts later for a caller is judged again when it acts.

use std::io::Write;
use std::sync::{Arc, Barrier};

use crate::support::*;

fn done(network: &Network, application: &str, request: Http) -> Http {
    let answer = network.ask_as(application, request);
    assert!(answer.status() < 300, "{}", answer.text());
    answer
}

fn waiting(network: &Network, application: &str, queue: &str) -> Vec<String> {
    notes_in(&done(
        network,
        application,
        operation("Peek", &format!("<queue>{queue}</queue><max>99</max>")),
    ))
}

fn reload(network: &mut Network, change: &str) {
    network.change(change);
    assert_has(network.reload("hq"), "reloaded");
}

#[test]
fn a_declared_binding_or_alternate_leads_nowhere_while_its_declarers_lack_the_rights() {
    let rules = |name: &str, more: &str| {
        format!(
            "[nodes.hq.apps.{name}]\nsend = ['shop.#', {more}]\nreceive = ['shop.#', {more}]\ndeclare = ['shop.#', {more}]\n"
        )
    };
    let all = "'events', 'orders'";
    let rest = "[nodes.hq]\napps.feed.receive = ['orders']\nqueues.orders = {}\nexchanges.events.type = 'fanout'\n";
    let mut network =
        Network::plan(&[rest, &rules("shop", all), &rules("heir", all)]).with_keys().started();
    let bind = |exchange, to| {
        operation(
            "Bind",
            &format!("<exchange>{exchange}</exchange><binding><to>{to}</to></binding>"),
        )
    };
    for request in [
        operation("DeclareQueue", "<name>shop.in</name>"),
        operation("DeclareExchange", "<name>shop.out</name><type>fanout</type>"),
        operation(
            "DeclareExchange",
            "<name>shop.rest</name><type>direct</type><alternate>orders</alternate>",
        ),
        bind("events", "shop.in"),
        bind("shop.out", "orders"),
    ] {
        done(&network, "shop@hq", request);
    }
    let arrivals = |network: &Network, text: &str| {
        for exchange in ["events", "shop.out", "shop.rest"] {
            done(network, "feed@hq", enqueue(exchange, text, ""));
        }
        [("shop@hq", "shop.in"), ("feed@hq", "orders")].map(|(reader, queue)| {
            waiting(network, reader, queue).iter().filter(|it| *it == text).count()
        })
    };
    assert_eq!(arrivals(&network, "before"), [1, 2]);

    reload(&mut network, &rules("shop", ""));
    assert_eq!(arrivals(&network, "withdrawn"), [0, 0]);
    assert_eq!(network.metric("hq", "dead_letters"), 3);
    assert_has(network.log("hq"), "3 declared bindings or alternates are suspended");
    network.restart("hq");
    assert_eq!(arrivals(&network, "restarted"), [0, 0]);

    done(&network, "heir@hq", bind("shop.out", "orders"));
    assert_eq!(arrivals(&network, "adopted"), [0, 1]);
    reload(&mut network, &rules("shop", all));
    assert_eq!(arrivals(&network, "restored"), [1, 2]);
}

#[test]
fn a_queue_that_loses_its_policy_is_for_that_policys_receivers_until_it_is_empty() {
    let policy =
        "policy = { senders = ['shop'], receivers = ['billing'], protection = 'sign-encrypt' }";
    let topology = format!(
        "[nodes.hq]\napps = {{ shop = {{}}, billing = {{}}, guest.receive = ['#'] }}\nqueues.leaves.{policy}\nqueues.stays.{policy}"
    );
    let mut network = Network::plan(&[&topology]).with_keys().started();
    let queues = ["leaves", "stays"];
    queues.iter().for_each(|queue| drop(done(&network, "shop@hq", enqueue(queue, "sealed", ""))));
    network.kill("hq");
    network.remove("nodes.hq.queues.leaves");
    network.remove("nodes.hq.queues.stays.policy");
    network.start("hq");
    for queue in queues {
        let dequeue = operation("Dequeue", &format!("<queue>{queue}</queue>"));
        assert_has(network.ask_as("guest@hq", dequeue.clone()).text(), "until it is empty");
        let taken = done(&network, "billing@hq", dequeue);
        assert_eq!(notes_in(&taken), ["sealed"]);
        let lease = format!("<lease>{}</lease>", text_of(&taken.body, "lease"));
        done(&network, "billing@hq", operation("Acknowledge", &lease));
        done(&network, "shop@hq", enqueue(queue, "open", ""));
        assert_eq!(waiting(&network, "guest@hq", queue), ["open"]);
    }
}

#[test]
fn the_letters_of_a_queue_that_is_gone_are_not_for_everyone() {
    let topology = "[nodes.branch.apps.shop]\n[nodes.hq]\n\
        apps = { billing = {}, guest = {}, desk = {}, clerk = { receive = ['never'] } }\n\
        queues.orders.policy = { senders = ['shop@branch'], receivers = ['billing'], protection = 'sign' }";
    let mut network = Network::plan_chain(topology).with_keys().started();
    let temporary = text_of(
        &done(&network, "desk@hq", operation("DeclareQueue", "<idle>1ms</idle>")).body,
        "name",
    );
    until("it is gone", || {
        !done(&network, "desk@hq", operation("ListQueues", "")).text().contains(&temporary)
    });
    for (to, fields) in [("orders", "<ttl>1s</ttl>"), ("never", ""), (&temporary, "")] {
        done(&network, "shop@branch", enqueue(&format!("{to}@hq"), "", fields));
    }
    until("they are all dead", || network.metric("hq", "dead_letters") == 3);
    network.remove("nodes.hq.queues.orders");
    reload(&mut network, "");
    let seen_by = |application| {
        texts_of(&done(&network, application, operation("ListDeadLetters", "")).body, "to")
    };
    assert_eq!(
        ["billing@hq", "clerk@hq", "guest@hq"].map(seen_by),
        [&["orders@hq"][..], &["never@hq"], &[]]
    );
}

#[test]
fn what_is_under_way_gets_nothing_once_its_right_or_its_credentials_are_withdrawn() {
    let revoke = |network: &mut Network| {
        drop(succeeds(network.keys_command().args(["--revoke", "shop@hq"])))
    };
    let forbid =
        |network: &mut Network| network.change("nodes.hq.apps.shop = { send = [], receive = [] }");
    for (withdraw, code) in
        [(&revoke as &dyn Fn(&mut Network), "unauthenticated"), (&forbid, "forbidden")]
    {
        let gate = Arc::new(Barrier::new(2));
        let held = gate.clone();
        let service = Service::start(move |_| {
            held.wait();
            Http::answer(200, note("the reply"))
        });
        let mut network = Network::plan(&[
            "[nodes.hq]\napps = { shop.receive = ['inbox'], feed.receive = ['inbox'] }\nqueues.inbox = {}",
            &service.queue(),
        ])
        .with_keys()
        .started();
        let dequeue = operation("Dequeue", "<queue>inbox</queue><wait>1m</wait>");
        // Each request, and how many of its bytes come only afterwards.
        let requests = [
            (Http::post("/call/hq/orders", note("call")), 0),
            (dequeue.clone(), 0),
            (dequeue, 10),
            (Http::post("/send/hq/inbox", note("small")), 10),
            (Http::post("/send/hq/inbox", note(" ".repeat(9 << 20))), 10),
        ];
        let under_way = requests.map(|(request, late)| {
            let mut bytes = network.signed_in("shop@hq", request).to_bytes();
            let (rest, mut stream) = (bytes.split_off(bytes.len() - late), network.connect("hq"));
            stream.write_all(&bytes).and_then(|()| stream.flush()).unwrap();
            (stream, rest)
        });
        service.wait_for(1);
        withdraw(&mut network);
        reload(&mut network, "");
        done(&network, "feed@hq", enqueue("inbox", "later", ""));
        gate.wait();
        let answers = under_way.map(|(stream, rest)| Http::converse(stream, &rest).unwrap());
        assert_has(answers[0].text(), "the call was accepted");
        assert_eq!(answers.map(|answer| problem_in(&answer.body).unwrap_or_default()), [code; 5]);
        assert_eq!(waiting(&network, "feed@hq", "inbox"), ["later"]);
    }
}
