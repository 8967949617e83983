//! What release 0.2 was the first to store: archives, proofs, sequences, far bindings and the
//! digests of messages. `fixtures/released/0.2/archives` has stores that it was killed on.
#![cfg(target_os = "linux")]

use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};

use crate::archive::archives;
use crate::released_stores::{STORES, ask, pack, post, seconds_now, state, unpack_into};
use crate::sequences::{destination, pushes};
use crate::support::*;

const SHOP: &str = "shop@branch";
const BILLING: &str = "billing@hq";
const RM: &str = "http://docs.oasis-open.org/ws-rx/wsrm/200702";

const TOPOLOGY: &str = r##"
fleet.watchers = ["hq"]

[nodes.branch]
apps.shop = { receive = ["#", "news@hq"], declare = ["news@hq"] }
queues.mine = {}
endpoints.numbered = { to = "numbered@hq", mode = "send", identity = "shop", reliable_messaging = true }

[nodes.hq]
apps.billing = { receive = ["#"] }
exchanges.news = { type = "fanout" }

[nodes.hq.queues]
numbered = {}
plain = {}
asked = {}
sealed.policy = { senders = ["shop@branch"], receivers = ["billing"], protection = "sign-encrypt" }
"##;

fn plan(service: &Service, reliable: &Service) -> Network {
    Network::plan_chain(&format!(
        "{TOPOLOGY}{}{}{}order = 'key'\n{}reliable_messaging = '1.1'",
        archives(&["branch", "hq"], ""),
        service.queue_named("depot"),
        Service::closed().queue_named("keyed"),
        reliable.queue_named("reliable"),
    ))
}

fn send_numbered(network: &Network, sequence: &str, number: u32) {
    let header = format!(
        "<Sequence xmlns='{RM}'><Identifier>{sequence}</Identifier><MessageNumber>{number}</MessageNumber></Sequence>"
    );
    let answer = network.ask_as(SHOP, Http::post("/numbered", note_with(&header, number)));
    assert_eq!(answer.status(), 200, "{}", answer.text());
}

fn call_with_a_message_id(network: &Network) -> Http {
    let envelope = note_with("<a:MessageID>urn:once</a:MessageID>", "good");
    network.ask_as(SHOP, Http::post("/call/hq/depot", envelope).with("X-Tenant", "north"))
}

fn dequeue(network: &Network, application: &str, queue: &str) -> Http {
    ask(network, application, "Dequeue", &format!("<queue>{queue}</queue><wait>1m</wait>"))
}

fn consume(network: &Network, application: &str, queue: &str) -> String {
    let taken = dequeue(network, application, queue);
    let lease = format!("<lease>{}</lease>", text_of(&taken.body, "lease"));
    ask(network, application, "Acknowledge", &lease);
    notes_in(&taken).concat()
}

fn proof(network: &Network, id: &Value) -> Http {
    network.ask_as(SHOP, Http::get(&format!("/messages/{}/proof", id.as_str().unwrap())))
}

/// Has the release write the stores, and gives the ids to ask about.
fn fill() -> (Network, Value) {
    let service = Service::start(|request| match request.text().contains("bad") {
        true => Http::answer(500, fault("Client", "no such part")),
        false => Http::answer(200, note("answered")),
    });
    let reliable = destination(|_| Some(Ok(true)));
    let network = plan(&service, &reliable);
    succeeds(&mut released(&network.keys_command()));
    for node in STORES {
        network.start_with(node, &mut released(&network.command(node)));
    }
    let send = |path, text| json!(post(&network, SHOP, path, text));

    let proven = send("/send/hq/depot?proof=true", "proven");
    let rejected = send("/send/hq/depot", "bad");
    let call = call_with_a_message_id(&network).id();
    until("the proof has come", || proof(&network, &proven).status() == 200);
    until("the service has refused", || state(&network, &rejected)["cause"] == "rejected");
    send("/send/hq/plain", "consumed");
    assert_eq!(consume(&network, BILLING, "plain"), "consumed");
    send("/send/hq/sealed", "sealed");
    send("/send/hq/keyed?key=north", "keyed");
    send("/send/hq/reliable", "first in order");
    until("it is pushed", || pushes(&reliable).len() == 1 && network.depth("hq", "reliable") == 0);
    let unanswered = send("/call/hq/asked?wait=1ms", "question");
    assert_eq!(consume(&network, BILLING, "asked"), "question");

    let binding = "<exchange>news@hq</exchange><binding><to>mine</to></binding>";
    ask(&network, SHOP, "Bind", binding);
    until("the binding has come", || {
        ask(&network, BILLING, "ListBindings", "<exchange>news</exchange>").text().contains("mine")
    });
    let create = format!(
        "<CreateSequence xmlns='{RM}'><AcksTo><a:Address>{WSA}/anonymous</a:Address></AcksTo></CreateSequence>"
    );
    let created = network.ask_as(SHOP, Http::post("/numbered", envelope_in(SOAP_11, "", &create)));
    let sequence = text_of(&created.body, "Identifier");
    send_numbered(&network, &sequence, 1);
    send_numbered(&network, &sequence, 3);
    network.wait_until_released("branch", "hq");
    released(&network.operate("hq", "fleet")).output().unwrap();
    // Its commit takes with it whatever the node had put off writing.
    post(&network, BILLING, "/send/hq/plain", "last");
    STORES.into_iter().for_each(|node| network.kill(node));
    let ids = json!({ "written": seconds_now(), "proven": proven, "rejected": rejected, "call": call,
        "unanswered": unanswered, "sequence": sequence });
    (network, ids)
}

/// Starts today's program on what `fill` left, and uses all of it.
fn drain(mut network: Network, ids: &Value) {
    let (service, reliable) = (Service::accepting(), destination(|_| Some(Ok(true))));
    network.change(
        &[
            service.queue_named("depot"),
            service.queue_named("keyed"),
            reliable.queue_named("reliable"),
        ]
        .concat(),
    );
    for node in STORES {
        network.start_with(node, &mut network.command_with_faults(node));
    }
    let id = |name: &str| ids[name].as_str().unwrap();

    assert_eq!(service.wait_for_notes(1), ["keyed"]);
    let retry = call_with_a_message_id(&network);
    assert_eq!((retry.id().as_str(), retry.text()), (id("call"), note("answered")));
    assert_has(proof(&network, &ids["proven"]).text(), "SignatureValue");
    for node in ["branch", "hq"] {
        assert_has(network.run(node, "archive search --where order=proven"), id("proven"));
        assert_has(network.run(node, "archive search --state dead-lettered"), id("rejected"));
        assert_has(network.run(node, &format!("archive show {}", id("call"))), &note("answered"));
    }
    assert_has(network.run("hq", &format!("dead-letters show {}", id("rejected"))), "no such part");
    network.run("hq", "dead-letters redrive --yes");
    assert_eq!(service.wait_for_notes(2), ["keyed", "bad"]);

    assert_eq!(consume(&network, BILLING, "sealed"), "sealed");
    assert_eq!(consume(&network, BILLING, "plain"), "last");
    send_numbered(&network, id("sequence"), 2);
    assert_eq!([(); 3].map(|()| consume(&network, BILLING, "numbered")), ["1", "2", "3"]);
    post(&network, SHOP, "/send/hq/reliable", "second in order");
    until("it is pushed", || pushes(&reliable).len() == 1);
    assert_has(&pushes(&reliable)[0], "second in order");
    post(&network, BILLING, "/send/hq/news", "news");
    assert_eq!(consume(&network, SHOP, "mine"), "news");

    let reply = format!(
        "<relatesTo>{}</relatesTo><payload>{}</payload>",
        id("unanswered"),
        BASE64.encode(note("late"))
    );
    ask(&network, BILLING, "Reply", &reply);
    let late = Http::get(&format!("/messages/{}/reply?wait=1m", id("unanswered")));
    assert_eq!(network.ask_as(SHOP, late).text(), note("late"));
}

#[test]
fn archives_sequences_and_dead_letters_of_release_0_2_stay_in_use() {
    let (network, ids) = unpack_into(plan(&Service::closed(), &Service::closed()), "0.2/archives");
    drain(network, &ids);
}

/// With `WAYSTATION_FIXTURES=DIR`, it also writes the fixture there.
#[test]
#[ignore = "builds the last release from the git history"]
fn so_do_those_that_the_release_writes_today() {
    let (network, ids) = fill();
    if let Some(folder) = std::env::var_os("WAYSTATION_FIXTURES") {
        pack(&network, &ids, &Path::new(&folder).join("archives"));
    }
    drain(network, &ids);
}
