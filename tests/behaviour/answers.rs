//! A service's answer is judged by its content as well as its status.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};

use waystation::{Cause, Filter};

use crate::support::*;

/// Gives these answers in turn, and then accepts everything.
fn scripted(answers: Vec<Http>) -> Service {
    let next = AtomicUsize::new(0);
    Service::start(move |_| {
        answers.get(next.fetch_add(1, SeqCst)).cloned().unwrap_or(Http::answer(202, ""))
    })
}

#[test]
fn any_success_is_a_delivery() {
    let service = scripted(vec![
        Http::answer(200, ""),
        Http::answer(204, ""),
        Http::answer(200, note("thanks")),
    ]);
    let network = Network::chain(&service.queue());
    (0..4).for_each(|number| drop(network.send(note(number))));
    assert_eq!(service.wait_for_notes(4), ["0", "1", "2", "3"]);
    assert_eq!(network.metric("hq", "dead_letters"), 0);
}

#[tokio::test]
async fn a_senders_fault_is_dead_lettered_at_once_with_the_answer() {
    let answers = vec![
        Http::answer(500, fault("Client", "no")),
        Http::answer(200, fault("Client.Authentication", "no")),
        Http::read(&mut &recording("gsoap-response-12-clientfault.http")[..])
            .unwrap()
            .without("Connection"),
        Http::answer(415, "not this type"),
    ];
    let service = scripted(answers.clone());
    let network = Network::chain(&service.queue());
    let ids: Vec<_> = (0..5).map(|number| network.send(note(number))).collect();
    assert_eq!(service.wait_for_notes(5), ["0", "1", "2", "3", "4"]);
    for (id, answer) in ids.iter().zip(answers) {
        let letter = network.client("hq").read_dead_letter(id.parse().unwrap()).await.unwrap();
        assert_eq!(
            (letter.summary.cause, letter.answer_status),
            (Cause::Rejected, Some(answer.status()))
        );
        assert_eq!(letter.answer.unwrap().body, answer.body);
        assert_eq!(network.wait_for_state(id, "dead-lettered")["at"], "hq");
    }
}

#[tokio::test]
async fn good_always_refused_good_delivers_both_good_messages() {
    let service = Service::start(|request| match text_of(&request.body, "note").as_str() {
        "bad" => Http::answer(500, fault("Server", "it broke")),
        _ => Http::answer(202, ""),
    });
    let network = Network::chain(&(service.queue() + "attempts = 3"));
    let [_, bad, _] = ["good", "bad", "also good"].map(|text| network.send(note(text)));
    assert_eq!(service.wait_for_notes(5), ["good", "bad", "bad", "bad", "also good"]);
    assert_has(
        network.wait_for_state(&bad, "dead-lettered")["reason"].as_str().unwrap(),
        "it broke",
    );
    let letters = network.client("hq").dead_letters(&Filter::default(), 0, 10).await.unwrap();
    assert_eq!(
        letters.iter().map(|letter| letter.cause).collect::<Vec<_>>(),
        [Cause::AttemptsExhausted]
    );
}

#[test]
fn an_outage_uses_up_no_attempts() {
    let statuses = [401, 403, 404, 405, 407, 408, 410, 421, 425, 429, 503];
    let service = scripted(
        statuses
            .iter()
            .flat_map(|status| [Http::answer(*status, ""), Http::answer(202, "")])
            .collect(),
    );
    let network = Network::chain(&(service.queue() + "attempts = 1"));
    statuses.iter().for_each(|status| drop(network.send(note(status))));
    let twice: Vec<_> =
        statuses.iter().flat_map(|status| [status.to_string(), status.to_string()]).collect();
    assert_eq!(service.wait_for_notes(twice.len()), twice);
    assert_eq!(network.metric("hq", "dead_letters"), 0);
}

#[test]
fn a_service_that_is_down_gets_what_is_still_alive_and_holds_up_no_other() {
    let (down, up) = (Service::closed(), Service::accepting());
    let network =
        Network::chain(&(down.queue() + "attempts = 1\n" + &up.queue().replace("orders", "other")));
    let short = network.ask("branch", Http::post("/send/hq/orders?ttl=1s", note("short"))).id();
    network.send(note("long"));
    network.ask("branch", Http::post("/send/hq/other", note("other")));
    up.wait_for(1);
    network.wait_for_state(&short, "dead-lettered");
    down.open(|_| Some(Http::answer(202, "")));
    assert_eq!(down.wait_for_notes(1), ["long"]);
}

#[test]
fn retry_after_and_the_rate_limit_hold_pushes_back() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let service = Service::start(move |_| {
        let mut times = noted.lock().unwrap();
        times.push(Instant::now());
        if times.len() == 1 {
            Http::answer(503, "").with("Retry-After", "2")
        } else {
            Http::answer(202, "")
        }
    });
    let network = Network::chain(&(service.queue() + "rate_limit = 5"));
    (0..6).for_each(|number| drop(network.send(note(number))));
    until("all are pushed", || times.lock().unwrap().len() == 7);
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_secs(2));
    assert!(times[6] - times[0] >= Duration::from_secs(3));
}

#[test]
fn concurrency_pushes_several_at_once() {
    let together = Barrier::new(3);
    let service = Service::start(move |_| {
        together.wait();
        Http::answer(202, "")
    });
    let network = Network::chain(&(service.queue() + "concurrency = 3"));
    (0..6).for_each(|number| drop(network.send(note(number))));
    service.wait_for(6);
}

#[tokio::test]
async fn a_failure_in_a_run_of_quick_pushes_keeps_the_order_and_repeats_only_itself() {
    let failed = std::sync::Mutex::new(std::collections::BTreeSet::new());
    let service = Service::start(move |request| {
        let number: u32 = text_of(&request.body, "note").parse().unwrap();
        Http::answer(
            if number % 100 == 50 && failed.lock().unwrap().insert(number) { 503 } else { 202 },
            "",
        )
    });
    let network = Network::single(&service.queue());
    let message = |number| {
        waystation::Outgoing::new(
            "orders".parse::<waystation::Target>().unwrap(),
            note_payload(number),
        )
    };
    network.client("hq").enqueue((0..300).map(message).collect()).await.unwrap();
    let due = (0..300)
        .flat_map(|number| vec![number.to_string(); if number % 100 == 50 { 2 } else { 1 }]);
    assert_eq!(service.wait_for_notes(303), Vec::from_iter(due));
}
