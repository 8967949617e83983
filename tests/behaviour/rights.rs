//! Callers by actions by objects: before a reload, after it, and after a revocation.

use std::collections::BTreeMap;

use base64::Engine;

use crate::support::*;

const TOPOLOGY: &str = "
[nodes.hq]
channel_service.frame_size = '4KiB'
channels = [{ pattern = 'news', publish = ['shop'], subscribe = ['desk'] }]
queues.open = {}
queues.owned = { owner = 'desk' }
queues.secret.policy = { senders = ['shop'], receivers = ['billing'], protection = 'sign' }
queues.sink = {}
exchanges.fan = { type = 'direct' }
exchanges.loud = { type = 'fanout', bindings = [{ to = 'news' }] }
[nodes.hq.apps]
shop = { receive = [] }
guest = {}
mute = { send = [], receive = [] }
billing = {}
desk = {}
clerk = { receive = ['open', 'fan'], declare = ['fan'], delete = ['open', 'fan'] }";

const CALLERS: [&str; 6] = ["shop", "guest", "mute", "billing", "desk", "clerk"];
const OBJECTS: [&str; 5] = ["open", "owned", "secret", "fan", "news"];

/// Who may. What is not listed, nobody may. `shop` has sent every dead letter.
const BEFORE: &str = "
send open: shop guest billing desk clerk
send owned: shop guest billing desk clerk
send secret: shop
send fan: shop guest billing desk clerk
send news: shop
peek open: clerk
peek owned: desk
peek secret: billing
dequeue open: clerk
dequeue owned: desk
dequeue secret: billing
purge open: clerk
bind fan: clerk
read-letter open: shop clerk
read-letter owned: shop desk
read-letter secret: shop billing
read-letter fan: shop clerk
read-letter news: shop desk
redrive-letter open: shop clerk
redrive-letter owned: shop desk
redrive-letter secret: shop billing
redrive-letter fan: shop clerk
redrive-letter news: shop desk
purge-letter open: shop clerk
purge-letter owned: shop
purge-letter secret: shop
purge-letter fan: shop clerk
purge-letter news: shop";

const RELOAD: &str = "
[nodes.hq]
channels = [{ pattern = 'news', publish = ['shop'], subscribe = ['guest'] }]
queues.secret.policy.receivers = ['desk']
apps.shop.send = ['open', 'secret', 'fan']
apps.desk.receive = ['secret']
apps.guest.receive = ['open']
apps.clerk = { receive = ['fan'], declare = [], delete = [] }";

/// For letters from before the reload.
const AFTER: &str = "
send open: shop guest billing desk clerk
send owned: guest billing desk clerk
send secret: shop
send fan: shop guest billing desk clerk
peek open: guest
peek secret: desk
dequeue open: guest
dequeue secret: desk
read-letter open: shop guest
read-letter owned: shop
read-letter secret: shop desk
read-letter fan: shop
read-letter news: shop guest
redrive-letter open: shop guest
redrive-letter secret: shop desk
redrive-letter fan: shop
purge-letter open: shop
purge-letter owned: shop
purge-letter secret: shop
purge-letter fan: shop
purge-letter news: shop";

const ACTIONS: [&str; 8] =
    ["send", "peek", "dequeue", "purge", "bind", "read-letter", "redrive-letter", "purge-letter"];

fn request(action: &str, object: &str, letter: &str) -> Http {
    let (queue, filter) =
        (format!("<queue>{object}</queue>"), format!("<filter><id>{letter}</id></filter>"));
    match action {
        "send" => enqueue(object, "", ""),
        "peek" => operation("Peek", &queue),
        "dequeue" => operation("Dequeue", &queue),
        "purge" => operation("PurgeQueue", &queue),
        "bind" => operation(
            "Bind",
            &format!(
                "<exchange>{object}</exchange><binding><to>sink</to><key>bound</key></binding>"
            ),
        ),
        "read-letter" => operation("ReadDeadLetter", &format!("<id>{letter}</id>")),
        "redrive-letter" => operation("RedriveDeadLetters", &filter),
        _ => operation("PurgeDeadLetters", &filter),
    }
}

/// By object: one for each attempt that could use one up.
fn make_letters(network: &Network) -> BTreeMap<&'static str, Vec<String>> {
    let (before, count) = (network.metric("hq", "dead_letters"), 2 * CALLERS.len() + 1);
    let letter = |object| {
        let request = match object {
            "news" => enqueue("loud", " ".repeat(5000), ""),
            object => enqueue(object, "", "<ttl>1ms</ttl>"),
        };
        text_of(&network.ask_as("shop@hq", request).body, "id")
    };
    let letters =
        OBJECTS.map(|object| (object, Vec::from_iter((0..count).map(|_| letter(object)))));
    until("they are all dead", || {
        network.metric("hq", "dead_letters") == before + (count * OBJECTS.len()) as u64
    });
    letters.into()
}

fn table(network: &Network, mut letters: BTreeMap<&str, Vec<String>>) -> String {
    let mut table = String::new();
    for (action, object) in
        ACTIONS.into_iter().flat_map(|action| OBJECTS.map(|object| (action, object)))
    {
        let letters = letters.get_mut(object).unwrap();
        let is_allowed = |caller: &&str| {
            let uses_one_up = matches!(action, "redrive-letter" | "purge-letter");
            let letter = if uses_one_up { letters.pop().unwrap() } else { letters[0].clone() };
            let answer = network.ask_as(&format!("{caller}@hq"), request(action, object, &letter));
            answer.status() == 200 && !(uses_one_up && text_of(&answer.body, "count") == "0")
        };
        let allowed = Vec::from_iter(CALLERS.into_iter().filter(is_allowed));
        if !allowed.is_empty() {
            table += &format!("\n{action} {object}: {}", allowed.join(" "));
        }
    }
    table
}

#[test]
fn each_caller_may_do_exactly_what_the_rules_in_force_allow() {
    let mut network = Network::plan(&[TOPOLOGY]).with_keys().started();
    let (first, second) = (make_letters(&network), make_letters(&network));
    let letter = first["open"][0].clone();
    assert_eq!(table(&network, first), BEFORE);
    assert_has(network.audit("hq"), "no `delete` rule of guest@hq covers `open`");

    network.change(RELOAD);
    assert_has(network.reload("hq"), "reloaded");
    assert_eq!(table(&network, second), AFTER);

    let requests =
        ACTIONS.map(|action| network.signed_in("shop@hq", request(action, "open", &letter)));
    succeeds(network.keys_command().args(["--revoke", "shop@hq"]));
    network.reload("hq");
    for request in requests {
        let answer = request.send_over_tls(&network.address("hq"), network.client_config(None));
        assert_eq!(answer.unwrap().status(), 401);
    }
}

const SECRET: &str = "CARD-4111-1111-1111";

#[tokio::test]
async fn no_token_and_no_log_shows_what_is_under_a_policy_or_said_about_it() {
    let service = Service::start(|request| {
        Http::answer(500, fault("Client", &text_of(&request.body, "note")))
    });
    let policy =
        "policy = { senders = ['shop@branch'], receivers = ['billing'], protection = 'sign' }";
    let topology = format!(
        "{}deliver_as = 'billing'\npass_headers = ['X-Api-Key']\n{policy}\n[nodes.hq.queues.taken]\n{policy}\n\
         [nodes.hq.queues.later]\n[nodes.hq.apps.billing]\n\
         [nodes.branch]\napps.shop = {{}}\nqueues.outcomes = {{}}\nconditions.done.event = 'processed'",
        service.queue()
    );
    let mut network = Network::plan_chain(&topology).with_keys().started();
    let mut ids = Vec::from(["orders", "taken", "later"].map(|queue| {
        let path = format!("/send/hq/{queue}?condition=done&outcome_to=outcomes");
        network
            .ask_as("shop@branch", Http::post(&path, note(SECRET)).with("X-Api-Key", SECRET))
            .id()
    }));
    let message = format!(
        "<message><to>taken@hq</to><payload>{}</payload></message>",
        BASE64.encode(note(SECRET))
    );
    let requested = network.ask_as("shop@branch", operation("Request", &message));
    ids.push(text_of(&requested.body, "id"));
    let mut billing = network.client_as("billing@hq");
    let leases =
        Vec::from_iter(take(&mut billing, "taken", 2).await.into_iter().map(|it| it.lease));
    billing.reject(&leases, SECRET).await.unwrap();
    for id in [&ids[0], &ids[1], &ids[3]] {
        let state = || network.ask_as("shop@branch", Http::get(&format!("/messages/{id}"))).text();
        until("its sender has the whole reason", || state().contains(SECRET));
    }
    until("both outcomes are in", || {
        network.metric("branch", "queue_depth{queue=\"outcomes\"}") == 2
    });
    network.change(&format!("nodes.hq.queues.later.{policy}"));
    network.reload("hq");

    let reply_queue = text_of(&requested.body, "replyQueue");
    let mut paths =
        Vec::from(["status", "dead-letters", "conditions", "reply-policies"].map(String::from));
    paths.extend(
        ["orders", "taken", "later", "outcomes", &reply_queue].map(|it| format!("queues/{it}")),
    );
    paths.extend(ids.iter().flat_map(|id| {
        ["dead-letters/", "envelopes/", "trace?id="].map(|path| format!("{path}{id}"))
    }));
    let mut answered = 0;
    for node in ["branch", "hq"] {
        let token = std::fs::read_to_string(network.path(node).join("observer.token")).unwrap();
        for path in &paths {
            let request = Http::get(&format!("/api/{path}"))
                .with("Authorization", &format!("Bearer {token}"));
            let answer = request.try_send(&network.setting(node, "admin")).unwrap();
            assert!(!reveals(&answer.body, SECRET), "{node} {path}: {}", answer.text());
            answered += usize::from(answer.status() == 200);
        }
        assert!(!(network.log(node) + &network.audit(node)).contains(SECRET));
    }
    assert_eq!(answered, 32);
}

#[test]
fn an_exchange_is_its_first_declarers_to_read() {
    let apps = "[nodes.hq.apps]\nfirst.declare = ['#']\nsecond.declare = ['#']";
    let network = Network::plan(&[apps]).with_keys().started();
    let ask = |application: &str, name, fields: &str| {
        network.ask_as(&format!("{application}@hq"), operation(name, fields)).status()
    };
    for application in ["first", "second", "first"] {
        assert_eq!(ask(application, "DeclareExchange", "<name>x</name><type>fanout</type>"), 200);
        assert_eq!(ask(application, "DeclareQueue", &format!("<name>{application}</name>")), 200);
    }
    network.restart("hq");
    let bind = |application| {
        ask(
            application,
            "Bind",
            &format!("<exchange>x</exchange><binding><to>{application}</to></binding>"),
        )
    };
    assert_eq!(["first", "second"].map(bind), [200, 500]);
}

#[test]
fn check_prints_the_rules_that_let_an_application_receive_as_it_could_in_0_2() {
    let mut network = Network::plan(&[TOPOLOGY]).with_keys();
    let advice = |network: &Network| {
        let said = succeeds(waystation().arg("check").arg(network.path("topology.toml")));
        let lines =
            said.lines().filter(|line| line.starts_with('[') || line.starts_with("receive"));
        Vec::from_iter(lines).join("\n")
    };
    assert_has(advice(&network), "[nodes.hq.apps.desk]\nreceive = [\"open\", \"owned\", \"sink\"]");
    network.change(&advice(&network));
    assert_eq!(advice(&network), "");
    network.start("hq");
    for queue in ["open", "secret"] {
        assert_eq!(network.ask_as("billing@hq", request("peek", queue, "")).status(), 200);
    }
}
