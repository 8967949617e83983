//! Standbys, hours, what counts as an answer, and the URLs that clients already have.

use std::fs;

use crate::support::*;

fn both(first: &Service, second: &Service) -> String {
    format!("nodes.hq.queues.orders.deliver = ['{}', '{}']", first.url(), second.url())
}

#[test]
fn a_standby_gets_the_messages_until_the_first_is_back() {
    let (first, standby) = (Service::closed(), Service::accepting());
    let network = Network::chain(&both(&first, &standby));
    (0..3).for_each(|number| drop(network.send(note(number))));
    assert_eq!(standby.wait_for_notes(3), ["0", "1", "2"]);
    first.open(|_| Some(Http::answer(202, "")));
    until("the first has one", || {
        network.call(note("later")).status() == 202 && !first.posts().is_empty()
    });
    let at_the_standby = standby.posts().len();
    network.call(note("last"));
    assert_eq!(standby.posts().len(), at_the_standby);
}

#[test]
fn a_message_that_the_first_may_have_run_does_not_go_to_the_standby() {
    let (first, standby) = (Service::closed(), Service::accepting());
    first.open(|_| None);
    let network = Network::chain(&both(&first, &standby));
    assert_eq!(
        network.wait_for_state(&network.send(note(1)), "dead-lettered")["cause"],
        "no-answer"
    );
    assert!(standby.posts().is_empty());
}

#[test]
fn a_queue_waits_for_its_hours_and_says_so() {
    let service = Service::accepting();
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let mut network =
        Network::chain(&format!("{}hours = ['{hour:02}:00-{hour:02}:30']", service.queue()));
    let id = network.send(note(1));
    until("it waits", || {
        network.run("hq", "status").contains("1 messages wait in orders, whose hours begin in")
    });
    assert_has(network.run("hq", &format!("trace {id}")), "the queue's hours begin at");
    assert!(service.requests().is_empty());
    network.remove("nodes.hq.queues.orders.hours");
    network.reload("hq");
    service.wait_for(1);
}

#[test]
fn retry_for_takes_the_place_of_attempts() {
    let service = Service::start(|_| Http::answer(500, fault("Server", "in maintenance")));
    let network = Network::chain(&(service.queue() + "attempts = 1\nretry_for = '1s'"));
    let state = network.wait_for_state(&network.send(note(1)), "dead-lettered");
    assert_has(state["reason"].as_str().unwrap(), "after 1s, ");
    assert!(service.posts().len() >= 3);
}

#[test]
fn a_2xx_without_its_success_is_a_refusal() {
    let service = Service::start(|request| match request.path() {
        "/json" => Http::answer(200, request.body.clone()).with("Content-Type", "application/json"),
        _ => Http::answer(200, request.body.clone()),
    });
    let network = Network::chain(&format!(
        "{}success = {{ 'body:note' = 'true' }}\n{}success = {{ 'json:/result/ok' = 'true' }}",
        service.queue(),
        service.queue_named("json")
    ));
    for (value, is_refused) in [("true", false), ("false", true)] {
        let json =
            Http::post("/send/hq/json?accept=any", format!(r#"{{"result":{{"ok":{value}}}}}"#));
        for id in [
            network.send(note(value)),
            network.ask("branch", json.with("Content-Type", "application/json")).id(),
        ] {
            let state = || network.ask("branch", Http::get(&format!("/messages/{id}"))).json();
            until("it has ended", || {
                state()["processed"].is_string() || state()["cause"] == "rejected"
            });
            assert_eq!(state()["cause"] == "rejected", is_refused);
        }
    }
}

#[test]
fn a_sender_gets_its_acknowledgement_and_the_service_the_key_and_properties() {
    let service = Service::accepting();
    let endpoint = "nodes.branch.endpoints.notify = { to = 'orders@hq', mode = 'send', acknowledge = 'ack.xml' }\n";
    let network = Network::plan_chain(&(endpoint.to_owned() + &service.queue()));
    assert_has(fails(&mut network.command("branch")), "ack.xml");
    fs::write(network.path("ack.xml"), note("true")).unwrap();
    network.start("branch");
    let query = format!("key=k1&h.Region=S%C3%BCd%0A100%25&h.long={}", "x".repeat(5000));
    let request =
        Http::post(&format!("/notify?{query}"), note(1)).with("Waystation-Property-Role", "admin");
    let answer = network.ask("branch", request);
    assert_eq!((answer.status(), answer.text()), (200, note("true")));

    ["hub", "hq"].into_iter().for_each(|node| network.start(node));
    let push = service.wait_for(1).remove(0);
    assert_eq!(push.header("Waystation-Key"), Some("k1"));
    assert_eq!(push.header("Waystation-Property-Region"), Some("S%C3%BCd%0A100%25"));
    assert_eq!(push.header("Waystation-Properties-Left-Out"), Some("1"));
    assert_eq!(push.header("Waystation-Property-Role"), None);
}

#[test]
fn a_client_may_send_its_services_own_query_but_no_other_value() {
    let service = Service::echoing();
    let network = Network::chain(&format!(
        "nodes.hq.queues.orders.deliver = '{}?sap-client=100'",
        service.url()
    ));
    let call =
        |query| network.ask("branch", Http::post(&format!("/call/hq/orders?{query}"), note(1)));
    assert_eq!(call("sap-client=100&priority=9").status(), 200);
    assert_has(call("sap-client=200").text(), "has another value in the `deliver`");
}

#[test]
fn a_stranger_fetches_its_late_reply_by_its_ticket_and_no_other() {
    let service = Service::closed();
    let endpoint = "[nodes.branch]\napps.till = {}\nendpoints.depot = { to = 'orders@hq', identity = 'till', wait = '1ms' }\n";
    let network =
        Network::plan_chain(&(endpoint.to_owned() + &service.queue())).with_keys().started();
    let ask = |request: Http| {
        request.send_over_tls(&network.address("branch"), network.client_config(None)).unwrap()
    };
    let advice = |number| {
        let fault = text_of(&ask(Http::post("/depot", note(number))).body, "faultstring");
        fault.split_once("later from ").unwrap().1.split([' ', ';']).next().unwrap().to_owned()
    };
    let (mine, anothers) = (advice(1), advice(2));
    service.open(|request| Some(Http::answer(200, request.body.clone())));
    assert_eq!(ask(Http::get(&format!("{mine}&wait=30s"))).text(), note(1));
    let (id, _) = anothers.split_once('.').unwrap();
    let (_, code) = mine.split_once('.').unwrap();
    assert_eq!(ask(Http::get(&format!("{id}.{code}"))).status(), 404);
    assert!(!network.log("branch").contains(code));
}

#[test]
fn json_is_enqueued_and_routed_by_a_pointer_and_a_wrong_path_is_named() {
    let network = Network::single(
        "[nodes.hq]\nqueues.orders = {}\nendpoints.api = { to = 'orders', mode = 'send', accept = 'any', key_from = 'json:/crate' }",
    );
    let json = |path| {
        network
            .ask("hq", Http::post(path, r#"{"crate": 7}"#).with("Content-Type", "application/json"))
    };
    assert_eq!(json("/api").status(), 202);
    assert_has(json("/api/7").text(), "nothing is at the path");
    let message =
        "<message><to>orders</to><payload contentType='application/json'>e30=</payload></message>";
    assert_eq!(network.ask("hq", operation("Enqueue", message)).status(), 200);
    let peeked = network.ask("hq", operation("Peek", "<queue>orders</queue><max>9</max>"));
    assert_eq!(texts_of(&peeked.body, "key")[0], "7");
    assert_eq!(texts_of(&peeked.body, "payload").len(), 2);
}
