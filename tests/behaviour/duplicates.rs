//! A duplicate is the same id and the same content. Anything else is delivered or refused.

use base64::Engine;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use crate::support::*;

const FIXED_ID: &str = "<a:MessageID>urn:template</a:MessageID>";

fn is_duplicate(answer: &Http) -> bool {
    answer.header("Waystation-Duplicate") == Some("true")
}

#[track_caller]
fn assert_conflict(answer: &Http, cause: &str) {
    assert_eq!(problem_in(&answer.body).as_deref(), Some("conflict"), "{}", answer.text());
    assert_has(answer.text(), cause);
}

fn keyed(path: &str, text: impl std::fmt::Display) -> Http {
    Http::post(path, note(text)).with("Idempotency-Key", "order-7")
}

/// It answers with whichever status it is set to.
fn adjustable(status: u16) -> (Service, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let set = status.clone();
    (Service::start(move |_| Http::answer(set.load(SeqCst), "")), status)
}

#[test]
fn under_a_fixed_message_id_any_other_content_is_a_new_message_with_its_own_reply() {
    let service = Service::echoing();
    let network = Network::chain(&(service.queue() + "pass_headers = ['X-Tenant']"));
    let call = |query: &str, headers: &str, text| {
        Http::post(
            &format!("/call/hq/orders{query}"),
            note_with(&(FIXED_ID.to_owned() + headers), text),
        )
    };
    let requests = [
        call("", "", 1),
        call("", "", 2),
        call("?key=k", "", 1),
        call("?h.region=north", "", 1),
        call("", "<user>other</user>", 1),
        call("", "", 1).with("SOAPAction", "urn:other"),
        call("", "", 1).with("X-Tenant", "other"),
    ];
    for request in &requests {
        let first = network.ask("branch", request.clone());
        network.restart("branch");
        let again = network.ask("branch", request.clone().with("traceparent", "another span"));
        assert_eq!((is_duplicate(&first), is_duplicate(&again)), (false, true));
        assert_eq!((again.id(), &again.body), (first.id(), &request.body));
    }
    assert_eq!(service.posts().len(), requests.len());
    assert_eq!(network.metric("branch", "duplicates_total"), 1);
}

#[test]
fn under_a_fixed_message_id_only_the_senders_latest_message_can_be_repeated() {
    let network = Network::single("nodes.hq.queues = { door = {}, gate = {} }");
    let send = |sender: &str, queue: &str, text| {
        let login = format!("Basic {}", BASE64.encode(format!("{sender}:")));
        let request = Http::post(&format!("/send/hq/{queue}"), note_with(FIXED_ID, text));
        is_duplicate(&network.ask("hq", request.with("Authorization", &login)))
    };
    for (sender, queue, text, is_repeat) in [
        ("guard", "door", "lock", false),
        ("guard", "door", "unlock", false),
        ("guard", "door", "lock", false),
        ("other", "door", "unlock", false),
        ("guard", "gate", "lock", false),
        ("guard", "door", "lock", true),
        ("guard", "gate", "unlock", false),
        ("guard", "door", "lock", false),
    ] {
        assert_eq!(send(sender, queue, text), is_repeat, "{sender} {queue} {text}");
    }

    let with_a_key =
        Http::post("/send/hq/door", note_with(FIXED_ID, "unlock")).with("Idempotency-Key", "7");
    assert!(!send("anonymous", "door", "lock") && !is_duplicate(&network.ask("hq", with_a_key)));
    assert!(!send("anonymous", "door", "lock"));

    let message = |text| {
        let payload = BASE64.encode(note_with(FIXED_ID, text));
        format!("<message><to>gate</to><payload>{payload}</payload></message>")
    };
    let together = operation("Enqueue", &["lock", "unlock", "lock"].map(message).concat());
    assert_eq!([(); 2].map(|()| is_duplicate(&network.ask("hq", together.clone()))), [false, true]);
    assert_eq!(network.depth("hq", "gate"), 5);

    let enclosed = |text| {
        let request = enqueue("gate", text, "");
        let body = request.text().replace("<s:Header>", &format!("<s:Header>{FIXED_ID}"));
        is_duplicate(&network.ask("hq", Http::post("/queue", body)))
    };
    assert_eq!(["lock", "unlock", "lock", "lock"].map(enclosed), [false, false, false, true]);
}

#[test]
fn a_retry_with_another_request_id_or_cookie_neither_runs_nor_gets_anothers_reply() {
    for listed in ["", "pass_headers = ['*', 'Cookie', 'X-Request-Id']"] {
        let service = Service::echoing();
        let network = Network::single(&(service.queue() + listed));
        let by_message_id = Http::post("/call/hq/orders", note_with(FIXED_ID, 1));
        for request in [by_message_id.clone(), keyed("/call/hq/orders", 2)] {
            let call = |id: &str, cookie: &str, made_up: &str| {
                let request = request.clone().with("X-Request-Id", id).with("Cookie", cookie);
                network.ask("hq", request.with("X-Ticket", made_up))
            };
            let first = call("1", "user=a", "17");
            let retry = call("2", "user=a", "17");
            assert_eq!((retry.id(), retry.body), (first.id(), first.body));
            assert_conflict(&call("3", "user=b", "17"), "another cookie");
            assert_conflict(&call("4", "user=a", "18"), "another cookie or id");
            let stranger = request.clone().with("Cookie", "user=a").with("X-Ticket", "17");
            assert_conflict(
                &network.ask("hq", stranger.with("Authorization", "Bearer b")),
                "another cookie",
            );
        }
        assert_eq!(service.posts().len(), 2);
        for tenant in ["north", "south"] {
            let answer = network.ask("hq", by_message_id.clone().with("X-Tenant", tenant));
            assert!(answer.status() == 200 && !is_duplicate(&answer));
        }
    }
}

#[test]
fn other_content_under_a_used_key_is_a_conflict_even_in_the_last_byte_of_a_large_body() {
    let network = Network::single("[nodes.hq.queues.orders]");
    let send = |end| network.ask("hq", keyed("/send/hq/orders", " ".repeat(9 << 20) + end));
    let id = send("1").id();
    assert_conflict(&send("2"), &id);
    assert_eq!(send("1").id(), id);
    assert_eq!(network.depth("hq", "orders"), 1);
}

#[test]
fn a_request_of_the_queue_service_is_compared_with_itself_and_a_group_as_a_whole() {
    let network = Network::single("[nodes.hq.queues.orders]");
    let ask = |name, members: &[(&str, u32)]| {
        let message = |(id, text): &(&str, u32)| {
            format!(
                "<message><to>orders</to><payload>{}</payload>{id}</message>",
                BASE64.encode(note(text))
            )
        };
        network.ask("hq", operation(name, &String::from_iter(members.iter().map(message))))
    };
    let [one, two] = ["<id>one</id>", "<id>two</id>"];
    assert_conflict(&ask("Enqueue", &[(one, 1), (one, 2)]), "message 1 of this request");
    assert!(is_duplicate(&ask("Enqueue", &[(one, 1), (one, 1)])));
    assert_eq!(network.depth("hq", "orders"), 1);

    let group = ask("EnqueueGroup", &[(two, 1), ("", 2)]);
    let again = ask("EnqueueGroup", &[(two, 1), ("", 2)]);
    assert_eq!(
        (is_duplicate(&group), is_duplicate(&again), &again.body),
        (false, true, &group.body)
    );
    for other in [&[(two, 1), ("", 3)][..], &[(two, 1)], &[(two, 1), ("", 2), ("", 3)]] {
        assert_conflict(&ask("EnqueueGroup", other), "not all of its group");
    }
    assert_eq!(network.depth("hq", "orders"), 3);
}

#[test]
fn a_resend_takes_the_place_of_a_dead_letter_that_was_refused_or_never_ran() {
    let (service, status) = adjustable(400);
    let network = Network::chain(&service.queue());
    let send = |query: &str| network.ask("branch", keyed(&format!("/send/hq/orders{query}"), 1));
    network.wait_for_state(&send("").id(), "dead-lettered");

    let link = |verb| succeeds(network.operate("branch", verb).args(["link", "hub"]));
    link("pause");
    assert_eq!(
        network.wait_for_state(&send("?ttl=50ms").id(), "dead-lettered")["cause"],
        "expired"
    );
    link("resume");

    status.store(202, SeqCst);
    assert!(!is_duplicate(&send("")) && is_duplicate(&send("")));
    service.wait_for(2);
    assert_eq!(["branch", "hq"].map(|node| network.metric(node, "dead_letters")), [0, 0]);
}

#[test]
fn a_resend_is_a_conflict_if_the_message_or_a_copy_of_it_may_have_run() {
    let (service, _) = adjustable(500);
    let network = Network::chain(&format!(
        "{}attempts = 1\n[nodes.hq.queues.good]\n[nodes.hq.queues.bad]\n\
         [nodes.hq.exchanges.all]\ntype = 'fanout'\nbindings = [{{ to = 'good' }}, {{ to = 'bad' }}]",
        service.queue()
    ));
    let send = |to: &str| network.ask("branch", keyed(&format!("/send/hq/{to}"), 1));
    network.wait_for_state(&send("orders").id(), "dead-lettered");
    assert_conflict(&send("orders"), "may have run");

    let id = send("all").id();
    let taken = network.ask("hq", operation("Dequeue", "<queue>bad</queue><wait>60s</wait>"));
    network.ask(
        "hq",
        operation("Reject", &format!("<lease>{}</lease>", text_of(&taken.body, "lease"))),
    );
    network.wait_for_state(&id, "dead-lettered");
    assert_conflict(&send("all"), "other copies");
}

#[test]
fn a_resend_that_crosses_a_redrive_does_not_run() {
    let (service, status) = adjustable(400);
    let network = Network::chain(&service.queue());
    let send = || network.ask("branch", keyed("/send/hq/orders", 1));
    network.wait_for_state(&send().id(), "dead-lettered");
    network.kill("hub");
    status.store(202, SeqCst);
    let resend = send().id();
    succeeds(network.operate("hq", "dead-letters").args(["redrive", "--yes"]));
    service.wait_for(2);
    until("it is settled", || network.depth("hq", "orders") == 0);
    network.terminate("hq");
    ["hq", "hub"].into_iter().for_each(|node| network.start(node));
    assert_eq!(network.wait_for_state(&resend, "dead-lettered")["cause"], "superseded");
    assert_conflict(&send(), "may have run");
    assert_eq!((service.posts().len(), network.metric("hq", "dead_letters")), (2, 0));
}

#[test]
fn the_shell_tells_of_a_duplicate_and_a_live_replay_is_none() {
    let network = Network::single("[nodes.hq.queues.orders]");
    let (folder, url) = (network.path("fixture"), network.url("hq"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("order.xml"), note_with(FIXED_ID, 1)).unwrap();
    let steps = "[[steps]]\nsend = 'order.xml'\n".repeat(2);
    std::fs::write(folder.join("fixture.toml"), format!("version = 1\nto = 'orders@hq'\n{steps}"))
        .unwrap();
    let sent = waystation()
        .args(["send", "orders@hq", "order.xml", "order.xml", "--url", &url])
        .current_dir(&folder)
        .output();
    assert_has(String::from_utf8(sent.unwrap().stderr).unwrap(), "order.xml is a duplicate");
    for depth in [2, 3] {
        succeeds(waystation().arg("replay").arg(&folder).args(["--live", &url]));
        assert_eq!(network.depth("hq", "orders"), depth);
    }
}
