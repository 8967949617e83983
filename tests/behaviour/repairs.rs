//! An operator sets aside, moves, cancels, mends and exports single messages.

use std::process::Command;
use std::sync::{Arc, Barrier};

use serde_json::Value;

use crate::support::*;

fn command(network: &Network, node: &str, words: &str) -> Command {
    let (subcommand, rest) = words.split_once(' ').unwrap();
    let mut command = network.operate(node, subcommand);
    command.args(rest.split(' ')).current_dir(network.path(""));
    command
}

fn wait_for_letters(network: &Network, node: &str, count: u64) {
    until("the dead letters are there", || network.metric(node, "dead_letters") == count);
}

fn wait_until_stuck(network: &Network) {
    until("the queue is stuck", || network.metric("hq", "queue_stuck{queue=\"orders\"}") == 1);
}

/// It turns down the notes that start with `bad`, and echoes the rest.
fn picky(status: u16) -> Service {
    Service::start(move |request| match request.text().contains("<note>bad") {
        true => Http::answer(status, ""),
        false => Http::answer(200, request.body.clone()),
    })
}

#[tokio::test]
async fn each_way_of_taking_a_message_out_frees_its_queue_tells_its_sender_and_lasts() {
    let service = picky(403);
    let network = Network::chain(&(service.queue() + "[nodes.hq.queues.spare]"));
    let [aside, moved, cancelled, _] =
        ["bad 1", "bad 2", "bad 3", "good"].map(|text| network.send(note(text)));
    network.wait_until_released("branch", "hq");
    wait_until_stuck(&network);
    let on_hq = |words: String| command(&network, "hq", &words);
    assert_has(fails(&mut on_hq(format!("messages move {moved} --into nowhere"))), "unknown queue");
    assert_has(fails(&mut on_hq(format!("messages cancel {cancelled}"))), "--yes");
    assert_has(
        succeeds(&mut on_hq(format!("messages cancel {cancelled} --yes"))),
        "Cancelled, in time",
    );
    succeeds(&mut on_hq(format!("messages set-aside {aside} --yes")));
    succeeds(&mut on_hq(format!("messages move {moved} --into spare")));
    until("the queue flows", || service.posts().iter().any(|post| post.text() == note("good")));
    assert_has(
        fails(&mut on_hq(format!("messages cancel {cancelled} --yes"))),
        "it was cancelled by an operator",
    );
    assert_has(
        fails(&mut on_hq(format!("messages cancel {aside} --yes"))),
        "it waits among the dead letters",
    );
    assert_has(fails(&mut on_hq("messages set-aside 1-1-1".into())), "no record of it");
    for (id, reason) in
        [(&aside, "an operator set it aside"), (&cancelled, "an operator cancelled it")]
    {
        assert_eq!(network.wait_for_state(id, "dead-lettered")["reason"], reason);
    }
    for done in [
        format!("{aside}/set-aside"),
        format!("{moved}/move?into=spare"),
        format!("{cancelled}/cancel"),
    ] {
        assert!(
            network
                .audit("hq")
                .lines()
                .any(|line| line.contains(&done) && line.contains("done: from orders@hq"))
        );
    }

    network.restart("hq");
    assert_eq!(network.metric("hq", "dead_letters"), 1);
    let report = succeeds(&mut on_hq(format!("messages move {moved} --into spare --json")));
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["handed_over"], "never");
    let message = take(&mut network.client("hq"), "spare", 1).await.remove(0).message;
    assert_eq!(
        (message.id.to_string(), &message.payload.body[..]),
        (moved, note("bad 2").as_bytes())
    );
}

#[test]
fn cancel_says_truly_whether_a_service_may_have_run_the_message() {
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let service = Service::start(move |request| {
        held.wait();
        match text_of(&request.body, "note").parse().unwrap() {
            500 => Http::answer(500, fault("Server", "busy")),
            status => Http::answer(status, ""),
        }
    });
    let network = Network::chain(&service.queue());
    let cancel = |id: &str| command(&network, "hq", &format!("messages cancel {id} --yes"));
    let taken = network.send(note(202));
    service.wait_for(1);
    assert_has(fails(&mut cancel(&taken)), "may be running it");
    gate.wait();
    assert_has(fails(&mut cancel(&taken)), "it was processed");

    let call = network.ask("branch", Http::post("/call/hq/orders?wait=0s", note(503))).id();
    service.wait_for(2);
    succeeds(&mut command(&network, "hq", "pause queue orders"));
    gate.wait();
    assert_has(succeeds(&mut cancel(&call)), "in time");
    assert_eq!(network.wait_for_state(&call, "dead-lettered")["cause"], "removed");

    succeeds(&mut command(&network, "hq", "resume queue orders"));
    let failed = network.send(note(500));
    service.wait_for(3);
    succeeds(&mut command(&network, "hq", "pause queue orders"));
    gate.wait();
    succeeds(&mut command(&network, "hq", &format!("messages set-aside {failed}")));
    succeeds(&mut command(&network, "hq", &format!("dead-letters redrive --id {failed}")));
    assert_has(succeeds(&mut cancel(&failed)), "but it may have run");
}

#[test]
fn an_origin_cancels_only_what_has_never_left() {
    let service = Service::accepting();
    let network = Network::plan_chain(&service.queue());
    ["hub", "branch"].iter().for_each(|node| network.start(node));
    let gone = network.send(note("gone"));
    until("the relay has it", || network.metric("hub", "custody_items{destination=\"hq\"}") > 0);
    succeeds(&mut command(&network, "branch", "pause link hub"));
    until("the link is down", || network.metric("branch", "link_up{neighbour=\"hub\"}") == 0);
    let [_, small, large, _] =
        ["first", "small", &" ".repeat(500_000), "last"].map(|text| network.send(note(text)));
    let cancel = |id: &str| command(&network, "branch", &format!("messages cancel {id} --yes"));
    assert_has(fails(&mut cancel(&gone)), "may have left for `hq`");
    [small, large].iter().for_each(|id| assert_has(succeeds(&mut cancel(id)), "in time"));
    network.restart("branch");
    network.start("hq");
    succeeds(&mut command(&network, "branch", "resume link hub"));
    network.wait_until_released("branch", "hq");
    assert_eq!(service.wait_for_notes(3), ["gone", "first", "last"]);
}

#[tokio::test]
async fn a_command_for_a_message_with_several_copies_asks_which() {
    let network = Network::single(
        "[nodes.hq]\nqueues = { a = {}, b = {} }\nexchanges.both = { type = 'fanout', bindings = [{ to = 'a' }, { to = 'b' }] }",
    );
    let id = network.ask("hq", Http::post("/send/hq/both", note("copy"))).id();
    assert_has(
        fails(&mut command(&network, "hq", &format!("messages cancel {id} --yes"))),
        "has copies in a, b",
    );
    succeeds(&mut command(&network, "hq", &format!("messages cancel {id} --yes --queue a")));
    assert_eq!(network.metric("hq", "queue_depth{queue=\"a\"}"), 0);
    assert_eq!(notes(&take(&mut network.client("hq"), "b", 1).await), ["copy"]);
}

#[test]
fn an_exported_letter_is_mended_into_a_new_message_that_names_it() {
    let service = picky(400);
    let network = Network::chain(&service.queue());
    let named = note_with("<a:MessageID>urn:fixed</a:MessageID>", "bad");
    let request =
        Http::post("/send/hq/orders?key=k", named.clone()).with("SOAPAction", "\"urn:order\"");
    let id = network.ask("branch", request).id();
    wait_for_letters(&network, "hq", 1);
    let on_hq = |words: &str| command(&network, "hq", &format!("dead-letters {words}"));
    assert_has(succeeds(&mut on_hq(&format!("show --id {id}"))), "<note>bad</note>");
    let line: Value =
        serde_json::from_str(&succeeds(&mut on_hq("export --cause rejected"))).unwrap();
    assert_eq!(
        (&line["body"]["text"], &line["message"]["key"]),
        (&named.as_str().into(), &"k".into())
    );
    succeeds(&mut on_hq("export --out letters"));
    let file = format!("letters/{}-{id}.xml", line["number"]);
    assert_eq!(std::fs::read_to_string(network.path(&file)).unwrap(), named);

    let mut mend = on_hq(&format!("redrive --id {id} --body {file}"));
    std::fs::write(network.path(&file), "<unclosed>").unwrap();
    assert_has(fails(&mut mend), "not SOAP");
    let text = named.replace("bad", "größer");
    let saved = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    std::fs::write(network.path(&file), &saved).unwrap();
    let said = succeeds(&mut mend);
    let mended = service.wait_for(2).remove(1);
    assert_eq!(
        mended.payload(),
        (Some("text/xml; charset=utf-16"), Some("\"urn:order\""), &saved[..])
    );
    assert_eq!(mended.header("Waystation-Mends"), Some(&*id));
    assert_eq!(mended.header("Waystation-Sender"), Some("waystation.operator@hq"));
    assert!(mended.id() != id && said.contains(&mended.id()));
    assert_has(fails(&mut mend), &format!("it was mended, and sent as {}", mended.id()));
    assert_has(network.audit("hq"), &format!("done: sent as {}", mended.id()));
    assert_has(network.audit("hq"), &format!("{id}/export"));
    assert_eq!((network.metric("hq", "dead_letters"), service.posts().len()), (0, 2));
}

#[test]
fn the_reply_to_a_mended_call_goes_to_the_original_caller() {
    let service = Service::closed();
    service.open(|request| {
        (!request.text().contains("<note>bad")).then(|| Http::answer(200, request.body.clone()))
    });
    let network = Network::chain(&service.queue());
    let id = network.call(note("bad")).id();
    std::fs::write(network.path("mended.xml"), note("good")).unwrap();
    succeeds(&mut command(
        &network,
        "hq",
        &format!("dead-letters redrive --id {id} --body mended.xml"),
    ));
    network.wait_for_state(&id, "replied");
    assert_eq!(
        network.ask("branch", Http::get(&format!("/messages/{id}/reply"))).text(),
        note("good")
    );
}

#[tokio::test]
async fn a_letter_is_redriven_into_another_queue_and_a_command_that_matches_nothing_says_why() {
    let network = Network::chain("nodes.hq.queues.orders = {}");
    let id = network.ask("branch", Http::post("/send/hq/odrers", note("astray"))).id();
    wait_for_letters(&network, "hq", 1);
    let on_hq = |words: &str| command(&network, "hq", &format!("dead-letters {words}"));
    assert_has(
        succeeds(&mut on_hq("redrive --to orders --yes")),
        "some with --to odrers@hq --cause unroutable",
    );
    assert_has(succeeds(&mut on_hq("redrive --yes")), "The rest stay");
    assert_has(fails(&mut on_hq("redrive --into nowhere --yes")), "unknown queue");
    assert_has(fails(&mut on_hq("redrive --into orders@hub --yes")), "only its origin");
    succeeds(&mut on_hq(&format!("redrive --id {id} --into orders")));
    assert_has(succeeds(&mut on_hq(&format!("redrive --id {id}"))), "it waits in the queue orders");
    assert_has(fails(&mut on_hq(&format!("show --id {id}"))), "it waits in the queue orders");
    assert_eq!(take(&mut network.client("hq"), "orders", 1).await[0].message.id.to_string(), id);
}

#[test]
fn redrives_at_the_same_time_send_one_message_even_if_it_dies_again_at_once() {
    let service = picky(400);
    let network = Network::plan(&["[nodes.hq]", &service.queue()]);
    network.start_with("hq", &mut network.command_with_faults("hq"));
    let id = network.ask("hq", Http::post("/send/hq/orders", note("bad"))).id();
    let request = || operation("RedriveDeadLetters", &format!("<filter><id>{id}</id></filter>"));
    let redrive = || text_of(&network.ask("hq", request()).body, "count");
    let wait_until_dead_after = |pushes| {
        service.wait_for(pushes);
        wait_for_letters(&network, "hq", 1);
    };
    wait_until_dead_after(1);

    // A redrive stays open for a moment, which lasts for as long as the node's timers stand still.
    std::fs::write(network.path("timers-stopped"), "").unwrap();
    std::thread::scope(|scope| {
        let first = scope.spawn(redrive);
        wait_until_dead_after(2);
        assert_eq!([redrive(), redrive()], ["0", "0"]);
        std::fs::remove_file(network.path("timers-stopped")).unwrap();
        assert_eq!(first.join().unwrap(), "1");
    });
    assert_eq!(service.posts().len(), 2);

    assert_eq!(redrive(), "1", "one that is asked for afterwards means the new letter");
    wait_until_dead_after(3);
}

#[tokio::test]
async fn no_repair_opens_or_forges_what_a_policy_seals() {
    let policy = |receiver| {
        format!(
            "policy = {{ senders = ['shop@branch', 'kiosk@branch'], receivers = ['{receiver}'], protection = 'sign' }}\n"
        )
    };
    let more = format!(
        "[nodes.hq.queues.open]\n[nodes.hq.queues.alike]\n{}[nodes.hq.queues.other]\n{}",
        policy("billing"),
        policy("stranger")
    );
    let network = Network::plan_chain(&(protected_orders("sign") + &more)).with_keys().started();
    let secret = "CARD-4111-1111-1111";
    let send = |queue, text| {
        network.ask_as("shop@branch", Http::post(&format!("/send/hq/{queue}"), note(text))).id()
    };
    let [sealed, dead, open] =
        [send("orders", secret), send("orders", secret), send("open", "open")];
    network.wait_until_released("branch", "hq");
    let on_hq = |words: String| command(&network, "hq", &words);
    std::fs::write(network.path("forged.xml"), note("forged")).unwrap();
    succeeds(&mut on_hq(format!("messages set-aside {dead}")));
    assert_has(
        fails(&mut on_hq(format!("messages move {open} --into orders"))),
        "only a sender can seal",
    );
    succeeds(&mut on_hq(format!("messages set-aside {open}")));
    for (words, refusal) in [
        (format!("messages move {sealed} --into open"), "has none"),
        (format!("messages move {sealed} --into other"), "not among the receivers"),
        (format!("dead-letters redrive --id {dead} --into open"), "has none"),
        (format!("dead-letters redrive --id {dead} --body forged.xml"), "under the policy"),
        (
            format!("dead-letters redrive --id {dead} --body forged.xml --into open"),
            "under the policy",
        ),
        (format!("dead-letters redrive --id {open} --into orders"), "only a sender can seal"),
        (format!("dead-letters redrive --id {open} --body forged.xml --into orders"), "policy"),
    ] {
        assert_has(fails(&mut on_hq(words)), refusal);
    }
    let exported = on_hq("dead-letters export".into()).output().unwrap();
    assert_eq!(exported.status.code(), Some(1));
    let exported = String::from_utf8(exported.stdout).unwrap();
    assert!(exported.lines().count() == 2 && !reveals(exported.as_bytes(), secret));
    let number =
        serde_json::from_str::<Value>(exported.lines().next().unwrap()).unwrap()["number"].clone();
    let token = std::fs::read_to_string(network.path("hq/operator.token")).unwrap();
    let request = Http::post(&format!("/api/dead-letters/{dead}/export/{number}"), "")
        .with("Authorization", &format!("Bearer {token}"));
    assert_eq!(request.try_send(&network.setting("hq", "admin")).unwrap().status(), 403);

    succeeds(&mut on_hq(format!("messages move {sealed} --into alike")));
    succeeds(&mut on_hq(format!("dead-letters redrive --id {dead} --into alike")));
    assert_eq!(notes(&take(&mut network.client_as("billing@hq"), "alike", 2).await), [secret; 2]);
}
