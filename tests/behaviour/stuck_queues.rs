//! One bad message stops nobody else, or else an operator is told how to free its queue.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex};

use crate::support::*;

fn send(network: &Network, key: &str, text: &str) -> String {
    network.ask("hq", Http::post(&format!("/send/hq/orders?key={key}"), note(text))).id()
}

/// It bars the notes that start with `bad`, and gives the others that it has taken.
fn firewalled(status: u16) -> (Service, impl Fn() -> Vec<String>) {
    let taken = Arc::new(Mutex::new(Vec::new()));
    let noted = taken.clone();
    let service = Service::start(move |request| match text_of(&request.body, "note") {
        text if text.starts_with("bad") => {
            Http::answer(status, "<html><h1>Request blocked</h1></html>")
        }
        text => {
            noted.lock().unwrap().push(text);
            Http::answer(202, "")
        }
    });
    (service, move || taken.lock().unwrap().clone())
}

#[test]
fn a_queue_that_waits_says_so_everywhere_with_the_command_that_frees_it() {
    let (service, taken) = firewalled(403);
    let network = Network::single(&(service.queue() + "attempts = 1"));
    let [bad, _] = ["bad", "good"].map(|text| send(&network, "", text));
    until("the log says so", || network.log("hq").contains("the queue is stuck"));
    let command = format!("waystation messages set-aside {bad}");
    let [status, queues] = ["status", "queues"].map(|it| succeeds(&mut network.operate("hq", it)));
    assert_has(&status, "Request blocked");
    for told in [status, queues, network.log("hq")] {
        assert_has(&told, "the service answered 403");
        assert_has(&told, &command);
    }
    let metrics = Http::get("/metrics").try_send(&network.setting("hq", "admin")).unwrap().text();
    assert_has(
        metrics,
        &format!("queue_stuck_seconds{{queue=\"orders\",message=\"{bad}\",answer=\"403\"}}"),
    );
    assert_eq!((network.metric("hq", "queue_stuck{queue=\"orders\"}"), taken()), (1, vec![]));
    succeeds(network.operate("hq", "messages").args(["set-aside", &bad]));
    until("the queue flows", || taken() == ["good"]);
    assert_eq!(network.metric("hq", "queue_stuck{queue=\"orders\"}"), 0);
}

/// Many queues are woken at once, so that some worker is likely to be quicker than the command.
#[test]
fn retry_ends_the_wait_that_a_service_asked_for_and_the_stuck_message_goes_first() {
    const RETRIES: usize = 10;
    let is_back = Arc::new(AtomicBool::new(false));
    let seen = is_back.clone();
    let service = Service::start(move |request| {
        let attempt = request.header("Waystation-Attempt").unwrap();
        match seen.load(SeqCst) {
            true => Http::answer(202, ""),
            false => {
                Http::answer(503, format!("down at attempt {attempt}.")).with("Retry-After", "3600")
            }
        }
    });
    let queues = Vec::from_iter((0..40).map(|number| format!("q{number}")));
    let network =
        Network::single(&String::from_iter(queues.iter().map(|it| service.queue_named(it))));
    for queue in &queues {
        for text in ["stuck", "behind"] {
            network.ask("hq", Http::post(&format!("/send/hq/{queue}"), note(text))).id();
        }
    }
    for round in 1..=RETRIES {
        until("every queue backs off anew", || {
            let shown = network.run("hq", "queues --json");
            shown.matches(&format!("down at attempt {round}.")).count() == queues.len()
        });
        is_back.store(round == RETRIES, SeqCst);
        network.run("hq", "retry");
    }
    service.wait_for((RETRIES + 2) * queues.len());
    let expected = [vec!["stuck"; RETRIES + 1], vec!["behind"]].concat();
    for queue in &queues {
        let pushed = service.posts_to(queue);
        assert_eq!(Vec::from_iter(pushed.iter().map(|it| text_of(&it.body, "note"))), expected);
    }
}

#[test]
fn a_redirect_is_shown_and_not_followed() {
    let service = Service::accepting();
    service.hide_behind(Some(Http::answer(302, "").with("Location", "/new-home?session=secret")));
    let network = Network::single(&service.queue());
    send(&network, "", "");
    until("it is shown", || {
        succeeds(&mut network.operate("hq", "queues")).contains("which leads to /new-home. ")
    });
    assert!(service.requests().iter().all(|request| request.path() == "/service"));
}

#[test]
fn with_overtaking_blocked_messages_are_dead_lettered_once_the_service_takes_another() {
    for (status, order) in [(403, "arrival"), (404, "key"), (502, "arrival")] {
        let (service, taken) = firewalled(status);
        let network = Network::single(&format!(
            "{}attempts = 2\non_stuck = 'overtake'\norder = '{order}'",
            service.queue()
        ));
        ["1", "bad", "bad too", "2", "3", "4"]
            .iter()
            .for_each(|text| drop(send(&network, "same", text)));
        until("the queue is empty", || network.metric("hq", "queue_depth{queue=\"orders\"}") == 0);
        assert_eq!(
            (taken(), network.metric("hq", "dead_letters")),
            (["1", "2", "3", "4"].map(String::from).into(), 2)
        );
        assert_eq!(network.metric("hq", "queue_stuck{queue=\"orders\"}"), 0);
    }
}

#[test]
fn with_overtaking_a_service_that_bars_everything_for_a_time_loses_nothing() {
    let (is_back, taken) =
        (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::<u32>::new())));
    let (seen, noted) = (is_back.clone(), taken.clone());
    let service = Service::start(move |request| {
        let number =
            seen.load(SeqCst).then(|| text_of(&request.body, "note").parse::<u32>().unwrap());
        noted.lock().unwrap().extend(number);
        Http::answer(if number.is_some() { 202 } else { 404 }, "")
    });
    let network = Network::single(&(service.queue() + "attempts = 1\non_stuck = 'overtake'"));
    (0..30).for_each(|number| drop(send(&network, "", &number.to_string())));
    until("it has looked as far as it may", || {
        network.metric("hq", "queue_stuck{queue=\"orders\"}") == 17
    });
    is_back.store(true, SeqCst);
    until("all are taken", || taken.lock().unwrap().len() == 30);
    assert!(taken.lock().unwrap()[1..].is_sorted(), "{taken:?}");
    assert_eq!(network.metric("hq", "dead_letters"), 0);
}

#[test]
fn stuck_keys_hold_only_themselves_though_they_outnumber_the_workers_and_the_node_restarts() {
    let (service, taken) = firewalled(403);
    let network = Network::single(&(service.queue() + "order = 'key'\nconcurrency = 2"));
    for key in ["w", "x", "y", "z"] {
        ["bad", "behind"].iter().for_each(|text| drop(send(&network, key, text)));
    }
    network.terminate("hq");
    network.start("hq");
    let sent =
        Vec::from_iter((10..40).map(|number| format!("{}{number}", ["a", "b", "c"][number % 3])));
    sent.iter().for_each(|text| drop(send(&network, &text[..1], text)));
    until("the other keys are through", || taken().len() == sent.len());
    for key in ["a", "b", "c"] {
        assert!(
            taken()
                .iter()
                .filter(|it| it.starts_with(key))
                .eq(sent.iter().filter(|it| it.starts_with(key)))
        );
    }
    until("the four are stuck", || network.metric("hq", "queue_stuck{queue=\"orders\"}") == 4);
    assert_has(succeeds(&mut network.operate("hq", "status")), "and 3 more");
}

#[test]
fn keys_go_at_once_but_never_two_messages_of_one() {
    let (together, running) = (Barrier::new(3), Mutex::new(BTreeSet::new()));
    let service = Service::start(move |request| {
        let key = text_of(&request.body, "note");
        let is_alone = running.lock().unwrap().insert(key.clone());
        together.wait();
        running.lock().unwrap().remove(&key);
        Http::answer(if is_alone { 202 } else { 400 }, "")
    });
    let network = Network::single(&(service.queue() + "order = 'key'\nconcurrency = 8"));
    ["a", "b", "c"].iter().flat_map(|key| [key; 10]).for_each(|key| drop(send(&network, key, key)));
    until("the queue is empty", || network.metric("hq", "queue_depth{queue=\"orders\"}") == 0);
    assert_eq!((service.posts().len(), network.metric("hq", "dead_letters")), (30, 0));
}

#[tokio::test]
async fn consumers_get_one_message_of_a_key_at_a_time_also_from_an_earlier_backlog() {
    let mut network = Network::single("nodes.hq.queues.orders = {}");
    ["a1", "a2", "b1", "a3"].iter().for_each(|text| drop(send(&network, &text[..1], text)));
    network.change("nodes.hq.queues.orders.order = 'key'");
    network.reload("hq");
    let (mut consumer, queue) = (network.client("hq"), "orders".parse().unwrap());
    for due in [&["a1", "b1"][..], &["a2"], &["a3"]] {
        let taken = consumer.dequeue(&queue, 10, PATIENCE, PATIENCE).await.unwrap();
        assert_eq!(notes(&taken), due);
        assert!(
            consumer.dequeue(&queue, 10, Default::default(), PATIENCE).await.unwrap().is_empty()
        );
        consumer.acknowledge(&[taken[0].lease.clone()]).await.unwrap();
    }
}
