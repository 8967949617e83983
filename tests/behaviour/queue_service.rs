//! The queue service, through the typed client and as plain SOAP.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use base64::Engine;
use waystation::{
    Cause, Client, Declaration, Filter, Lease, Name, Outgoing, QueueKind, Received, Target,
};

use crate::support::*;

const NOW: Duration = Duration::ZERO;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn outgoing(to: &str, text: impl std::fmt::Display) -> Outgoing {
    Outgoing::new(to.parse::<Target>().unwrap(), note_payload(text))
}

fn leases(received: &[Received]) -> Vec<Lease> {
    received.iter().map(|received| received.lease.clone()).collect()
}

async fn filled(count: u32) -> (Network, Client) {
    let network = Network::single("[nodes.hq.queues.orders]");
    let mut client = network.client("hq");
    client.enqueue((0..count).map(|number| outgoing("orders", number)).collect()).await.unwrap();
    (network, client)
}

#[tokio::test]
async fn enqueue_takes_all_or_none() {
    let (network, mut client) = filled(1).await;
    let mut broken = outgoing("orders", 2);
    broken.payload.body = "<open".into();
    assert_has(
        client.enqueue(vec![outgoing("orders", 1), broken]).await.unwrap_err().to_string(),
        "message 2: payload",
    );
    assert_eq!(
        code_of(client.enqueue(vec![outgoing("orders", 1), outgoing("missing", 2)]).await),
        "unknown-address"
    );
    assert_eq!(code_of(client.enqueue(Vec::new()).await), "bad-option");
    assert_eq!(network.depth("hq", "orders"), 1);

    let mut once = outgoing("orders", 3);
    once.id = Some("three".into());
    let ids = client.enqueue(vec![once.clone(), once]).await.unwrap();
    assert_eq!((ids[0], network.depth("hq", "orders")), (ids[1], 2));
}

#[tokio::test]
async fn a_lapsed_lease_returns_the_message_to_its_place_and_cannot_acknowledge() {
    let (network, mut client) = filled(2).await;
    let first = client.dequeue(&name("orders"), 1, NOW, Duration::from_millis(50)).await.unwrap();
    until("the lease lapses", || network.metric("hq", "queue_leased{queue=\"orders\"}") == 0);
    let again = take(&mut client, "orders", 2).await;
    assert_eq!(notes(&again), ["0", "1"]);
    assert_eq!((again[0].delivery_count, again[1].delivery_count), (2, 1));
    assert_eq!(
        code_of(client.acknowledge(&[again[1].lease.clone(), first[0].lease.clone()]).await),
        "stale-lease"
    );
    assert_eq!(network.depth("hq", "orders"), 2);
    client.acknowledge(&leases(&again)).await.unwrap();
    network.restart("hq");
    assert_eq!(network.depth("hq", "orders"), 0);
}

#[tokio::test]
async fn messages_that_are_settled_together_keep_their_order() {
    let (network, mut client) = filled(20).await;
    let in_order = Vec::from_iter((0..20).map(|number| number.to_string()));
    let held = take(&mut client, "orders", 20).await;
    client.release(&leases(&held), Some(Duration::from_millis(10))).await.unwrap();
    let delayed = take(&mut client, "orders", 20).await;
    assert_eq!(notes(&delayed), in_order);

    client.reject(&leases(&delayed), "not yet").await.unwrap();
    network.run("hq", "dead-letters redrive --yes");
    assert_eq!(notes(&take(&mut client, "orders", 20).await), in_order);
}

#[tokio::test]
async fn release_renew_peek_and_delay_do_as_they_say() {
    let (_network, mut client) = filled(3).await;
    let held = take(&mut client, "orders", 2).await;
    assert_eq!(client.peek(&name("orders"), 10).await.unwrap().len(), 1);
    let start = Instant::now();
    client.release(&leases(&held[..1]), Some(Duration::from_secs(2))).await.unwrap();
    client.release(&leases(&held[1..]), None).await.unwrap();
    let again = take(&mut client, "orders", 3).await;
    assert_eq!(notes(&again), ["1", "2", "0"]);
    assert!(start.elapsed() >= Duration::from_millis(1990));

    client.renew(&leases(&again[..1]), Duration::from_millis(10)).await.unwrap();
    assert_eq!(notes(&take(&mut client, "orders", 1).await), ["1"]);

    let mut delayed = outgoing("orders", "delayed");
    delayed.delay = Some(Duration::from_secs(1));
    client.enqueue(vec![delayed, outgoing("orders", "prompt")]).await.unwrap();
    assert_eq!(notes(&take(&mut client, "orders", 2).await), ["prompt", "delayed"]);
}

#[tokio::test]
async fn consumers_share_a_queue_and_never_hold_the_same_message() {
    let (network, _) = filled(400).await;
    let mut consumers = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let mut client = network.client("hq");
        consumers.spawn(async move {
            let mut seen = Vec::new();
            for _ in 0..10 {
                seen.extend(notes(&take(&mut client, "orders", 5).await));
            }
            seen
        });
    }
    assert_eq!(BTreeSet::from_iter(consumers.join_all().await.concat()).len(), 400);
}

#[tokio::test]
async fn declared_queues_last_as_their_kind_says() {
    let (network, mut client) = filled(3).await;
    let mut limited = Declaration::new(QueueKind::Durable);
    limited.max_length = 1.try_into().ok();
    client.declare_queue(Some(&name("kept")), limited).await.unwrap();
    client
        .declare_queue(Some(&name("quick")), Declaration::new(QueueKind::InMemory))
        .await
        .unwrap();
    client.enqueue(vec![outgoing("kept", 1), outgoing("quick", 1)]).await.unwrap();
    assert_eq!(code_of(client.enqueue(vec![outgoing("kept", 2)]).await), "full");
    assert_eq!(code_of(client.declare_queue(Some(&name("quick")), limited).await), "conflict");
    assert_eq!(
        code_of(client.declare_queue(Some(&name("waystation.mine")), limited).await),
        "forbidden"
    );

    let mut brief = Declaration::new(QueueKind::Temporary);
    brief.idle = Duration::from_millis(100);
    let temporary = client.declare_queue(None, brief).await.unwrap().name;
    while client.queues().await.unwrap().iter().any(|queue| queue.name == temporary) {}

    network.restart("hq");
    let mut client = network.client("hq");
    let depths: Vec<_> = client
        .queues()
        .await
        .unwrap()
        .iter()
        .map(|queue| format!("{} {}", queue.name, queue.depth))
        .collect();
    assert_eq!(depths, ["kept 1", "orders 3", "quick 0"]);
    assert_eq!(client.purge_queue(&name("orders")).await.unwrap(), 3);
    assert_eq!(client.delete_queue(&name("kept")).await.unwrap(), 1);
    assert_eq!(code_of(client.delete_queue(&name("orders")).await), "conflict");
    assert_eq!(code_of(client.peek(&name("kept"), 1).await), "unknown-address");
}

#[tokio::test]
async fn dead_letters_are_listed_read_redriven_and_purged() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    let ids = [0, 1, 2].map(|number| network.send(note(number)));
    let mut hq = network.client("hq");
    let held = take(&mut hq, "orders", 3).await;
    hq.reject(&leases(&held), "no <such> account").await.unwrap();
    assert_eq!(network.wait_for_state(&ids[0], "dead-lettered")["reason"], "no <such> account");

    let page = hq.dead_letters(&Filter::default(), 0, 2).await.unwrap();
    assert_eq!((page.len(), page[0].cause), (2, Cause::Rejected));
    assert_eq!(hq.dead_letters(&Filter::default(), page[1].number, 2).await.unwrap().len(), 1);
    let id = ids[0].parse().unwrap();
    assert_eq!(hq.read_dead_letter(id).await.unwrap().message.payload.body, note(0));

    let mut only = Filter::default();
    only.id = Some(id);
    assert_eq!(hq.redrive_dead_letters(&only).await.unwrap(), 1);
    assert_eq!(take(&mut hq, "orders", 1).await[0].message.id, id);
    network.wait_for_state(&ids[0], "delivered");
    assert_eq!(hq.purge_dead_letters(&Filter::default()).await.unwrap(), 2);
    assert_eq!(code_of(hq.read_dead_letter(id).await), "not-found");
}

#[tokio::test]
async fn plain_soap_gets_plain_soap_and_mistakes_are_named() {
    let (network, _) = filled(1).await;
    let ask = |headers: &str, operation: &str, fields: &str| {
        let body =
            format!("<q:{operation} xmlns:q='urn:waystation:queue:1'>{fields}</q:{operation}>");
        network.ask("hq", Http::post("/queue", envelope_in(SOAP_11, headers, &body)))
    };
    let answer = ask(
        "<a:Action s:mustUnderstand='1'>x</a:Action>",
        "Dequeue",
        "<q:queue> orders </q:queue>",
    );
    assert_eq!(answer.header("Content-Type"), Some("text/xml; charset=utf-8"));
    assert_has(answer.text(), "encoding=\"text\"");
    for (headers, operation, fields, cause) in [
        ("", "Dequeu", "", "`Dequeue`"),
        ("", "Dequeue", "", "needs `queue`"),
        ("", "Dequeue", "<queue>orders</queue>", "must be in the namespace"),
        ("", "Dequeue", "<q:queue>orders</q:queue><q:wiat>1s</q:wiat>", "`wait`"),
        ("", "Dequeue", "<q:queue>orders</q:queue><q:max>1001</q:max>", "1 to 1000"),
        ("<x xmlns='urn:x' s:mustUnderstand='1'/>", "ListQueues", "", "not understood"),
    ] {
        assert_has(text_of(&ask(headers, operation, fields).body, "faultstring"), cause);
    }
    assert_has(
        network.ask("hq", Http::get("/queue?wsdl")).text(),
        &format!("location=\"{}/queue\"", network.url("hq")),
    );
}

fn with_header(request: Http, header: &str) -> Http {
    Http {
        body: request.text().replace("<s:Header>", &format!("<s:Header>{header}")).into(),
        ..request
    }
}

#[test]
fn an_enqueue_is_answered_by_its_addressing_and_known_again_by_it() {
    let network = Network::single("[nodes.hq.queues.orders]");
    let message = |text| {
        format!(
            "<message><to>orders</to><payload>{}</payload></message>",
            BASE64.encode(note(text))
        )
    };
    let put = |texts: [u8; 2]| {
        network.ask(
            "hq",
            with_header(
                operation("Enqueue", &texts.map(message).concat()),
                "<a:MessageID s:mustUnderstand='1'>urn:7</a:MessageID>",
            ),
        )
    };
    let (first, again, other) = (put([1, 1]), put([1, 1]), put([1, 2]));
    assert_eq!(text_of(&first.body, "RelatesTo"), "urn:7");
    assert_eq!(text_of(&first.body, "Action"), "urn:waystation:queue:1:Queue:EnqueueResponse");
    assert_eq!(texts_of(&first.body, "id"), texts_of(&again.body, "id"));
    assert_eq!(
        [&first, &again, &other].map(|it| it.header("Waystation-Duplicate")),
        [None, Some("true"), None]
    );
    assert_eq!(network.depth("hq", "orders"), 4);
    assert!(!network.ask("hq", operation("ListQueues", "")).text().contains("Action"));
}

#[test]
fn a_username_token_is_credentials() {
    let network = Network::plan_chain(&protected_orders("sign")).with_keys().started();
    let ask = |password: &str, kind: &str, more: &str| {
        let token = format!(
            "<w:UsernameToken><w:Username>shop</w:Username><w:Password Type='#{kind}'>{password}</w:Password></w:UsernameToken>"
        );
        let header = format!(
            "<w:Security s:mustUnderstand='1' xmlns:w='http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd'>{token}{more}</w:Security>"
        );
        let request = with_header(enqueue("orders@hq", "x".repeat(200_000), ""), &header);
        request.send_over_tls(&network.address("branch"), network.client_config(None)).unwrap()
    };
    let password = network.password("shop@branch");
    assert_eq!(ask(&password, "PasswordText", "").status(), 200);
    assert_eq!(ask("wrong", "PasswordText", "").status(), 401);
    assert_has(ask(&password, "PasswordDigest", "").text(), "cannot check a PasswordDigest");
    assert_eq!(
        problem_in(&ask(&password, "PasswordText", "<w:Other/>").body).unwrap(),
        "must-understand"
    );
    assert!(!network.log("branch").contains(&password));
}

#[tokio::test]
async fn messages_with_equal_delays_keep_their_order_across_the_relay() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    let (mut client, to) = (network.client("branch"), "orders@hq".parse().unwrap());
    let mut options = waystation::Options::default();
    options.delay = Some(std::time::Duration::from_millis(700));
    for number in 0..1500 {
        client.send(&to, note_payload(number), &options).await.unwrap();
    }
    let expected = Vec::from_iter((0..1500).map(|number| number.to_string()));
    assert!(notes(&take(&mut network.client("hq"), "orders", 1500).await) == expected);
}

/// Sends a request whose reply is to come to `queue`, until that is closed.
fn keep_for_replies(network: &Network, queue: &str) {
    let payload = BASE64.encode(note("ask"));
    let message = format!("<to>far@hq</to><payload>{payload}</payload><replyTo>{queue}</replyTo>");
    let fields = format!("<message>{message}</message><close>by-requester</close>");
    assert_eq!(network.ask("hq", operation("Request", &fields)).status(), 200);
}

fn close_reply_queue(network: &Network, queue: &str) {
    let closed =
        network.ask("hq", operation("CloseReplyQueue", &format!("<queue>{queue}</queue>")));
    assert_eq!(closed.status(), 200, "{}", closed.text());
}

const OWN_QUEUE: &str = "owner = 'anonymous'\n[nodes.hq.apps.anonymous]\n[nodes.hq.queues.far]";

#[test]
fn closing_a_reply_queue_leaves_a_push_that_backs_off_alone() {
    let service = Service::start(|_| Http::answer(503, ""));
    let network = Network::single(&(service.queue() + OWN_QUEUE));
    network.ask("hq", enqueue("orders", "waits", ""));
    service.wait_for(3);
    keep_for_replies(&network, "orders");
    close_reply_queue(&network, "orders");
    service.wait_for(service.posts().len() + 2);
    assert_eq!(network.depth("hq", "orders"), 1);
}

#[tokio::test]
async fn closing_a_reply_queue_ends_no_lease_on_a_message_that_is_no_reply() {
    let network = Network::single(&format!("[nodes.hq.queues.orders]\n{OWN_QUEUE}"));
    let mut client = network.client("hq");
    client.enqueue(vec![outgoing("orders", "held")]).await.unwrap();
    let held = take(&mut client, "orders", 1).await;
    keep_for_replies(&network, "orders");
    close_reply_queue(&network, "orders");
    client.acknowledge(&leases(&held)).await.unwrap();
}
