//! A client gets the far service's own answer, or a fault that says what became of its request.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use waystation::{Error, Execution, Options, Outgoing};

use crate::support::*;

#[test]
fn every_recorded_answer_comes_back_unchanged_and_a_fault_is_not_retried() {
    let service = Service::start(|request| {
        Http::read(&mut &recording(&text_of(&request.body, "note"))[..])
            .unwrap()
            .without("Connection")
            .without("Content-Encoding")
    });
    let network = Network::chain(&service.queue());
    let files = std::fs::read_dir(in_project("fixtures/traffic"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = files.filter(|name| name.contains("response")).collect();
    assert!(names.len() > 25);
    for name in &names {
        let (recorded, got) =
            (Http::read(&mut &recording(name)[..]).unwrap(), network.call(note(name)));
        assert_eq!(
            (got.status(), got.payload()),
            (recorded.status(), recorded.payload()),
            "{name}"
        );
    }
    assert_eq!(service.posts().len(), names.len());
}

#[test]
fn a_call_that_spans_restarts_of_the_relay_gets_its_reply() {
    let gate = Arc::new(Barrier::new(2));
    let service_gate = gate.clone();
    let service = Service::start(move |_| {
        service_gate.wait();
        Http::answer(200, note("done"))
    });
    let network = Network::chain(&service.queue());
    network.kill("hub");
    std::thread::scope(|scope| {
        let call = scope.spawn(|| network.call(note("slow")));
        until("the call is stored", || network.metric("branch", "accepted_total") == 1);
        network.start("hub");
        service.wait_for(1);
        network.kill("hub");
        gate.wait();
        until("the reply is stored", || network.depth("hq", "orders") == 0);
        network.start("hub");
        assert_eq!(call.join().unwrap().text(), note("done"));
    });
    assert_eq!(service.posts().len(), 1);
}

#[tokio::test]
async fn a_late_reply_is_fetched_by_id_or_by_repeating_the_request() {
    let service = Service::echoing();
    let network = Network::chain(&service.queue());
    network.kill("hub");
    let request = envelope_in(SOAP_12, "<a:MessageID>urn:once</a:MessageID>", "<note>late</note>");
    let fault = network.ask("branch", Http::post("/call/hq/orders?wait=50ms", request.clone()));
    assert_eq!((fault.status(), text_of(&fault.body, "Value").as_str()), (500, "s:Receiver"));
    assert_has(text_of(&fault.body, "Text"), &fault.id());
    assert_has(fault.text(), "execution=\"possible\"");
    network.wait_for_state(&fault.id(), "in-transit");

    let (mut client, id) = (network.client("branch"), fault.id().parse().unwrap());
    assert!(client.late_reply(id, Duration::ZERO).await.unwrap().is_none());
    network.restart("branch");
    network.start("hub");
    let late = network.client("branch").late_reply(id, PATIENCE).await.unwrap().unwrap();
    assert_eq!(late.payload.body, request);
    assert_eq!(network.call(request.clone()).text(), request);
    assert_eq!(service.posts().len(), 1);
    network.wait_for_state(&fault.id(), "replied");

    let as_another =
        Http::get(&format!("/messages/{id}/reply")).with("Authorization", "Basic c2hvcDp4");
    assert_eq!(network.ask("branch", as_another).status(), 404);
}

#[test]
fn a_listed_one_way_action_is_accepted_with_the_link_down() {
    let service = Service::accepting();
    let network = Network::plan_chain(&(service.queue() + "one_way = ['urn:notify']"));
    network.start("branch");
    let call = |action| {
        network.ask(
            "branch",
            Http::post("/call/hq/orders?wait=50ms", note(action))
                .with("SOAPAction", &format!("\"{action}\"")),
        )
    };
    let (one_way, two_way) = (call("urn:notify"), call("urn:echo"));
    assert_eq!((one_way.status(), one_way.body.len(), two_way.status()), (202, 0, 500));
}

#[tokio::test]
async fn an_unanswered_call_is_repeated_only_where_the_queue_says_so() {
    let service = Service::closed();
    let count = AtomicUsize::new(0);
    service.open(move |_| {
        (count.fetch_add(1, SeqCst) >= 2).then(|| Http::answer(200, note("at last")))
    });
    let retrying = service.queue().replace("orders", "retrying") + "on_ambiguous_timeout = 'retry'";
    let network = Network::chain(&(service.queue() + &retrying));
    let mut client = network.client("branch");
    let mut call = async |to: &str| {
        client.call(&to.parse().unwrap(), note_payload(1), &Options::default(), PATIENCE).await
    };

    let Err(Error::Fault(problem)) = call("orders@hq").await else { panic!("no fault") };
    assert_eq!(
        (problem.code.as_str(), problem.call.unwrap().1),
        ("no-answer", Execution::Possible)
    );
    assert_eq!(call("retrying@hq").await.unwrap().payload.body, note("at last"));
    assert_eq!(service.posts().len(), 3);

    let Err(Error::Fault(problem)) = call("missing@hq").await else { panic!("no fault") };
    assert_eq!((problem.code.as_str(), problem.call.unwrap().1), ("unroutable", Execution::Never));
}

#[tokio::test]
async fn a_consumer_replies_to_a_call_and_to_an_enqueued_request() {
    let network = Network::chain("[nodes.hq.queues.orders]\n[nodes.branch.queues.replies]");
    let (mut branch, mut hq) = (network.client("branch"), network.client("hq"));
    let mut serve = async || {
        let request = take(&mut hq, "orders", 1).await.remove(0);
        hq.reply(
            &request.lease,
            waystation::Payload::of_envelope(fault("Client", "sold out"), None).unwrap(),
        )
        .await
        .unwrap();
    };
    let (to, options) = ("orders@hq".parse().unwrap(), Options::default());
    let (answer, ()) = tokio::join!(branch.call(&to, note_payload(1), &options, PATIENCE), serve());
    assert_eq!(
        answer.map(|answer| (answer.status, answer.payload.body)).unwrap(),
        (500, fault("Client", "sold out").into())
    );

    let mut request = Outgoing::new(to, note_payload(2));
    request.reply_to = Some("replies".parse().unwrap());
    let ids = branch.enqueue(vec![request]).await.unwrap();
    serve().await;
    assert_eq!(take(&mut branch, "replies", 1).await[0].message.relates_to, Some(ids[0]));
    assert_eq!(network.depth("hq", "orders"), 0);
}

#[tokio::test]
async fn a_named_endpoint_stands_for_an_address_and_options() {
    let network = Network::chain(
        "[nodes.hq.queues.orders]\n[nodes.branch.endpoints.orders]\npath = '/Orders.svc'\nto = 'orders@hq'\nmode = 'send'\npriority = 8\nproperties = { site = 'north' }",
    );
    assert_eq!(network.ask("branch", Http::post("/Orders.svc", note(1))).status(), 202);
    let message = take(&mut network.client("hq"), "orders", 1).await.remove(0).message;
    assert_eq!(
        (message.priority.to_string().as_str(), message.properties["site"].as_str()),
        ("8", "north")
    );
}
