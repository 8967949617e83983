//! Probes tell an outage from a bad message, so that an outage costs as few messages as it can.

use std::sync::Barrier;

use crate::support::*;

fn page(status: u16) -> Http {
    Http::answer(status, "<html><body>Back at six</body></html>").with("Content-Type", "text/html")
}

fn send_numbers(network: &Network, numbers: std::ops::Range<u32>) {
    numbers.for_each(|number| drop(network.send(note(number))));
}

fn wait_for_probes(service: &Service, more: usize) {
    let goal = service.probes().len() + more;
    until("the node has probed", || service.probes().len() >= goal);
}

fn drain(network: &Network) {
    network.wait_until_released("branch", "hq");
    until("the queue is empty", || network.depth("hq", "orders") == 0);
}

#[test]
fn a_maintenance_page_or_a_login_holds_the_queue_in_order_and_says_why() {
    let login = Http::answer(302, "").with("Location", "/login?from=orders");
    for (front, shown) in [(page(200), "200 with a web page"), (login, "leads to /login")] {
        let service = Service::accepting();
        service.hide_behind(Some(front));
        let network = Network::chain(&service.queue());
        send_numbers(&network, 0..3);
        wait_for_probes(&service, 3);
        let status = network.run("hq", "status");
        assert!(status.matches(shown).count() == 2, "{status}");
        service.hide_behind(None);
        drain(&network);
        assert_eq!(service.wait_for_notes(4), ["0", "0", "1", "2"]);
        assert_eq!(network.metric("hq", "dead_letters"), 0);
    }
}

#[test]
fn a_probe_names_no_operation_and_has_no_body() {
    let service = Service::start(|_| page(200));
    let network = Network::chain(&service.queue());
    let request = Http::post("/send/hq/orders", note("order")).with("SOAPAction", "\"Order\"");
    network.wait_for_state(&network.ask("branch", request).id(), "dead-lettered");
    let json =
        Http::post("/send/hq/orders?accept=any", "{}").with("Content-Type", "application/json");
    network.wait_for_state(&network.ask("branch", json).id(), "dead-lettered");
    let probes = service.probes();
    let methods = Vec::from_iter(probes.iter().map(|it| it.start.split(' ').next().unwrap()));
    assert_eq!(methods, ["POST", "OPTIONS"]);
    assert!(probes.iter().all(|it| it.body.is_empty() && it.header("SOAPAction").is_none()));
}

#[test]
fn a_gateway_with_no_back_end_costs_one_message_through_a_restart_and_later_none() {
    let service = Service::accepting();
    service.hide_behind(Some(page(502)));
    let network = Network::chain(&service.queue());
    send_numbers(&network, 0..4);
    wait_for_probes(&service, 3);
    network.restart("hq");
    wait_for_probes(&service, 2);
    service.hide_behind(None);
    drain(&network);
    assert_eq!(network.metric("hq", "dead_letters"), 1);

    // A start is an idle spell.
    network.terminate("hq");
    service.hide_behind(Some(page(502)));
    network.start("hq");
    send_numbers(&network, 4..6);
    wait_for_probes(&service, 2);
    service.hide_behind(None);
    drain(&network);
    assert_eq!(service.wait_for_notes(6), ["0", "1", "2", "3", "4", "5"]);
    assert_eq!(network.metric("hq", "dead_letters"), 1);
}

#[test]
fn a_service_that_is_not_deployed_keeps_calls_waiting_but_a_json_apis_404_is_its_reply() {
    let service = Service::echoing();
    service.hide_behind(Some(page(404)));
    let network = Network::chain(&service.queue());
    let id = network.ask("branch", Http::post("/call/hq/orders?wait=0s", note("pay"))).id();
    wait_for_probes(&service, 2);
    service.hide_behind(None);
    network.wait_for_state(&id, "replied");
    let reply = network.ask("branch", Http::get(&format!("/messages/{id}/reply")));
    assert_eq!(reply.text(), note("pay"));

    let as_json = |http: Http| http.with("Content-Type", "application/json");
    service.hide_behind(Some(as_json(Http::answer(404, r#"{"error": "no such customer"}"#))));
    let reply = network.ask("branch", as_json(Http::post("/call/hq/orders?accept=any", "{}")));
    assert_eq!((reply.status(), reply.json()["error"].as_str()), (404, Some("no such customer")));
}

#[test]
fn a_service_that_hangs_costs_a_handful_of_messages() {
    let never = Barrier::new(1000);
    let service = Service::start(move |_| {
        never.wait();
        Http::answer(202, "")
    });
    let network = Network::chain(&(service.queue() + "timeout = '200ms'"));
    send_numbers(&network, 0..50);
    until("the queue rests", || network.run("hq", "status").contains("rests"));
    let dead = network.metric("hq", "dead_letters");
    assert!((3..=5).contains(&dead), "{dead}");
}

#[test]
fn an_operator_can_have_a_message_tried_on_a_service_that_fails_every_probe() {
    let service = Service::accepting();
    service.hide_behind(Some(page(500)));
    let network = Network::chain(&service.queue());
    send_numbers(&network, 0..2);
    wait_for_probes(&service, 3);
    assert_eq!(service.posts().len(), 1);
    assert_has(network.run("hq", "status"), "waystation resume queue orders");
    network.run("hq", "resume queue orders");
    assert_eq!(service.wait_for_notes(2), ["0", "1"]);
}
