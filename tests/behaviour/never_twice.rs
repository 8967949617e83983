//! A message that a service may have run is not pushed again unless someone asks.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};

use crate::support::*;

/// It echoes, but holds each note that starts with "slow" until the sender is dropped.
fn slow_service() -> (Service, Sender<()>) {
    let (release, released) = channel();
    let released = Mutex::new(released);
    let service = Service::start(move |request| {
        if request.text().contains("<note>slow") {
            let _ = released.lock().unwrap().recv();
        }
        Http::answer(200, request.body.clone())
    });
    (service, release)
}

fn call_without_waiting(network: &Network, text: &str) -> Http {
    let request = Http::post("/call/hq/orders?wait=0s", note(text));
    network.ask("branch", request.with("Idempotency-Key", text))
}

#[test]
fn a_kill_leaves_the_one_message_under_way_in_doubt_and_repeats_none_of_its_run() {
    let (service, release) = slow_service();
    let network = Network::chain(&service.queue());
    network.run("hq", "pause queue orders");
    let texts =
        Vec::from_iter((0..60).map(|it| if it == 40 { "slow".into() } else { it.to_string() }));
    let ids = Vec::from_iter(texts.iter().map(|text| network.send(note(text))));
    until("all wait", || network.depth("hq", "orders") == 60);
    network.run("hq", "resume queue orders");
    service.wait_for(41);
    network.restart("hq");
    drop(release);

    let state = network.wait_for_state(&ids[40], "dead-lettered");
    assert_eq!(state["cause"], "no-answer");
    until("the queue is empty", || network.depth("hq", "orders") == 0);
    assert_eq!(service.wait_for_notes(60), texts);
    assert_eq!(network.metric("hq", "dead_letters"), 1);

    network.run("hq", &format!("dead-letters redrive --id {}", ids[40]));
    assert_eq!(service.wait_for_notes(61)[60], "slow");
}

#[test]
fn after_a_power_cut_no_note_is_believed() {
    let (service, _release) = slow_service();
    let network = Network::chain(&service.queue());
    let id = network.send(note("slow"));
    service.wait_for(1);
    network.kill("hq");
    std::fs::remove_file(network.path("hq/waystation.pushes")).unwrap();
    network.start("hq");
    assert_eq!(network.wait_for_state(&id, "dead-lettered")["cause"], "no-answer");
    network.send(note("next"));
    assert_eq!(service.wait_for_notes(2), ["slow", "next"]);
}

#[test]
fn a_call_that_was_under_way_is_never_called_expired_and_its_resend_is_refused() {
    let (service, _release) = slow_service();
    let network = Network::chain(&service.queue());
    let id = call_without_waiting(&network, "slow").id();
    service.wait_for(1);
    network.restart("hq");
    assert_eq!(network.wait_for_state(&id, "dead-lettered")["cause"], "no-answer");
    assert_eq!(problem_in(&call_without_waiting(&network, "slow").body).unwrap(), "conflict");
    assert_eq!(service.posts().len(), 1);
}

#[test]
fn a_service_that_can_take_a_repeat_gets_one_after_a_kill() {
    let (service, release) = slow_service();
    let network = Network::chain(&(service.queue() + "on_ambiguous_timeout = 'retry'"));
    let id = call_without_waiting(&network, "slow").id();
    service.wait_for(1);
    network.restart("hq");
    drop(release);
    network.wait_for_state(&id, "replied");
    assert_eq!(service.wait_for_notes(2), ["slow", "slow"]);
}

#[tokio::test]
async fn a_message_that_a_consumer_had_before_a_kill_is_known_to_have_been_taken() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    let id = network.send(note("order"));
    take(&mut network.client("hq"), "orders", 1).await;
    network.restart("hq");
    assert_has(network.run("hq", &format!("messages cancel {id} --yes")), "may have run");
}

#[cfg(target_os = "linux")]
#[test]
fn a_failing_disk_runs_a_call_once_and_its_reply_is_kept_until_the_disk_works() {
    let (service, release) = slow_service();
    let network = Network::plan_chain(&service.queue());
    network.start("hub");
    network.start("branch");
    network.start_with("hq", &mut network.command_with_faults("hq"));
    let id = call_without_waiting(&network, "slow").id();
    service.wait_for(1);
    std::fs::write(network.path("fail-sync"), "").unwrap();
    drop(release);
    until("commits have failed again and again", || {
        network.log("hq").matches("commit failed").count() >= 3
    });
    std::fs::remove_file(network.path("fail-sync")).unwrap();
    network.wait_for_state(&id, "replied");
    assert_eq!(service.posts().len(), 1);
}

#[test]
fn a_reload_costs_no_attempt_and_keeps_the_time_since_which_a_queue_is_stuck() {
    let service = Service::start(|_| Http::answer(429, "").with("Retry-After", "600"));
    let network = Network::chain(&service.queue());
    network.send(note("order"));
    let stuck_since = || {
        let status: serde_json::Value =
            serde_json::from_str(&network.run("hq", "status --json")).unwrap();
        let mut queues = status["queues"].as_array().unwrap().iter();
        queues.find(|it| it["name"] == "orders").unwrap()["stall"]["since"].clone()
    };
    until("the queue is stuck", || !stuck_since().is_null());
    let before = stuck_since();
    for _ in 0..3 {
        assert_has(network.reload("hq"), "reloaded");
    }
    // The time is worked out from two clocks, which round apart.
    assert!(stuck_since().as_u64().unwrap().abs_diff(before.as_u64().unwrap()) <= 2);
    assert_eq!(service.posts().len(), 1);
}

/// Calls, and hangs up once the node has the call, as a client does that times out.
fn abandon(network: &Network, request: &Http) {
    let accepted = || {
        network.metric("branch", "accepted_total") + network.metric("branch", "duplicates_total")
    };
    let before = accepted();
    let address = network.address("branch");
    let mut stream = std::net::TcpStream::connect(&address).unwrap();
    std::io::Write::write_all(&mut stream, &request.clone().with("Host", &address).to_bytes())
        .unwrap();
    until("the node has it", || accepted() > before);
    let hang_ups = || network.log("branch").matches("the caller has hung up").count();
    let before = hang_ups();
    drop(stream);
    if !request.path().contains("wait=") {
        until("the node has seen it go", || hang_ups() > before);
    }
}

fn payment() -> Http {
    Http::post("/call/hq/orders", note("pay"))
}

#[test]
fn retries_through_an_outage_join_their_first_call_even_across_a_restart() {
    let service = Service::echoing();
    let network = Network::chain(&service.queue());
    network.kill("hub");
    abandon(&network, &payment());
    abandon(&network, &payment());
    network.restart("branch");
    std::thread::scope(|scope| {
        let last = scope.spawn(|| network.ask("branch", payment()));
        until("it has joined", || network.metric("branch", "duplicates_total") == 1);
        network.start("hub");
        assert_eq!(last.join().unwrap().text(), note("pay"));
    });
    assert_eq!(network.call(note("pay")).text(), note("pay"));
    assert_eq!(service.wait_for_notes(2), ["pay", "pay"]);
}

#[test]
fn a_call_joins_none_that_differs_or_has_a_wait_of_its_own_or_was_not_the_latest() {
    let service = Service::echoing();
    let network = Network::chain(&service.queue());
    network.kill("hub");
    let calls = [
        payment(),
        payment().with("Cookie", "session=other"),
        Http::post("/call/hq/orders", note("undo")),
        payment(),
        Http::post("/call/hq/orders?wait=50s", note("pay")),
        Http::post("/call/hq/orders?wait=50s", note("pay")),
    ];
    calls.iter().for_each(|call| abandon(&network, call));
    network.start("hub");
    assert_eq!(service.wait_for_notes(6), ["pay", "pay", "undo", "pay", "pay", "pay"]);
}

#[test]
fn equal_calls_whose_callers_both_wait_both_run() {
    let service = Service::echoing();
    let network = Network::chain(&service.queue());
    network.kill("hub");
    std::thread::scope(|scope| {
        for count in 1..=2 {
            scope.spawn(|| assert_eq!(network.ask("branch", payment()).status(), 200));
            until("it is accepted", || network.metric("branch", "accepted_total") == count);
        }
        network.start("hub");
    });
    assert_eq!(service.posts().len(), 2);
}

#[test]
fn what_was_refused_for_its_credentials_can_be_sent_again_with_fresh_ones_and_nothing_else_can() {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let noted = ran.clone();
    let service = Service::start(move |request| match request.header("Authorization") {
        Some("Bearer stale") => Http::answer(401, ""),
        _ if request.start.starts_with("GET") => Http::answer(404, ""),
        _ => {
            noted.lock().unwrap().push(text_of(&request.body, "note"));
            Http::answer(200, note("private"))
        }
    });
    let network = Network::chain(&(service.queue() + "pass_headers = ['Authorization']"));
    let ask = |way: &str, token: &str| {
        let request = Http::post(&format!("/{way}/hq/orders"), note(way));
        let bearer = format!("Bearer {token}");
        network.ask("branch", request.with("Idempotency-Key", way).with("Authorization", &bearer))
    };
    assert_eq!(ask("call", "stale").status(), 401);
    assert_eq!(ask("call", "fresh").text(), note("private"));
    assert_eq!(ask("call", "fresh").header("Waystation-Duplicate"), Some("true"));
    assert_eq!(problem_in(&ask("call", "another").body).unwrap(), "conflict");

    network.wait_for_state(&ask("send", "stale").id(), "dead-lettered");
    assert_eq!(ask("send", "fresh").status(), 202);
    until("it has run", || ran.lock().unwrap().len() == 2);
    assert_eq!(problem_in(&ask("send", "another").body).unwrap(), "conflict");
    assert_eq!(*ran.lock().unwrap(), ["call", "send"]);
    assert_eq!(network.metric("hq", "dead_letters"), 0);
}
