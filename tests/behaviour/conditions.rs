//! The sender says what success means, and is told the outcome.

use std::time::Duration;

use waystation::{Assessment, Client, Event, MessageId, Name, Outcome, Outgoing, Received, Target};

use crate::support::*;

const TOPOLOGY: &str = "[nodes.branch]\nqueues.outcomes = {}\n[nodes.hub]\nqueues.archive = {}\n\
    [nodes.hq]\nqueues = { orders = {}, audit = {} }\n\
    exchanges.events = { type = 'fanout', bindings = [{ to = 'orders' }, { to = 'audit' }, { to = 'archive@hub' }] }\n";

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

fn message(to: &str, condition: &str) -> Outgoing {
    let mut message = Outgoing::new(target(to), note_payload("order"));
    message.condition = Some(condition.parse().unwrap());
    message
}

async fn send(branch: &mut Client, to: &str, condition: &str) -> MessageId {
    let mut message = message(to, condition);
    message.outcome_to = Some(target("outcomes"));
    branch.enqueue(vec![message]).await.unwrap()[0]
}

struct Reader(Client, Received);

async fn read(network: &Network, application: &str, queue: &str) -> Reader {
    let (user, node) = application.split_once('@').unwrap();
    let mut client = network.client(node).with_basic(user, "");
    let received = take(&mut client, queue, 1).await.remove(0);
    Reader(client, received)
}

impl Reader {
    async fn acknowledge(mut self) -> Client {
        self.0.acknowledge(&[self.1.lease]).await.unwrap();
        self.0
    }

    async fn release(mut self) {
        self.0.release(&[self.1.lease], None).await.unwrap();
    }
}

async fn decided(branch: &mut Client, id: MessageId, expected: Outcome) -> Assessment {
    let assessment = branch.outcome(id, PATIENCE).await.unwrap();
    assert_eq!(assessment.outcome, expected, "{assessment:#?}");
    assessment
}

/// Waits until the log has this many of an event, and sees that it has decided nothing.
fn still_pending_after(network: &Network, id: MessageId, event: &str, count: usize) {
    let look = || network.ask("branch", Http::get(&format!("/messages/{id}"))).json();
    until(&format!("{count} are {event}"), || {
        look()["condition"]["log"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["event"] == event)
            .count()
            >= count
    });
    assert_eq!(look()["outcome"], "pending");
}

#[tokio::test]
async fn named_recipients_have_their_own_windows_and_an_optional_one_is_not_awaited() {
    let network = Network::chain(TOPOLOGY);
    let branch = &mut network.client("branch");
    let condition = |window| {
        format!(
            "within = '1h'\nall = [{{ recipient = 'billing@hq', event = 'processed' }}, \
             {{ recipient = 'keeper@hub', event = 'read', within = '{window}' }}, \
             {{ recipient = 'auditor@hq', event = 'read', optional = true }}]"
        )
    };
    let id = send(branch, "events@hq", &condition("10m")).await;
    read(&network, "billing@hq", "orders").await.acknowledge().await;
    still_pending_after(&network, id, "processed", 1);
    read(&network, "keeper@hub", "archive").await;
    let states = Vec::from_iter(
        decided(branch, id, Outcome::Success).await.parts.iter().map(|part| part.state),
    );
    assert_eq!(states, [Outcome::Success, Outcome::Success, Outcome::Success, Outcome::Pending]);
    let shown =
        succeeds(waystation().args(["outcome", &id.to_string(), "--url", &network.url("branch")]));
    assert_has(&shown, "  ✓ 2 read by keeper@hub within 10m");
    assert_has(&shown, "processed by billing@hq at orders@hq");

    let late = send(branch, "events@hq", &condition("500ms")).await;
    read(&network, "billing@hq", "orders").await.acknowledge().await;
    assert_has(
        decided(branch, late, Outcome::Failure).await.reason.unwrap(),
        "part 2 (read by keeper@hub within 500ms)",
    );
    let outcomes = take(branch, "outcomes", 2).await;
    let said = Vec::from_iter(
        outcomes
            .iter()
            .map(|got| ["id", "outcome"].map(|field| text_of(&got.message.payload.body, field))),
    );
    assert_eq!(said, [[id.to_string(), "success".into()], [late.to_string(), "failure".into()]]);
}

#[tokio::test]
async fn counts_are_of_distinct_readers_and_have_an_upper_bound() {
    let network = Network::chain(TOPOLOGY);
    let branch = &mut network.client("branch");
    let id = send(branch, "orders@hq", "at_least = 5\nevent = 'read'").await;
    for reader in ["a", "a", "a", "a", "a", "b", "c", "d"] {
        read(&network, &format!("{reader}@hq"), "orders").await.release().await;
    }
    still_pending_after(&network, id, "read", 4);
    read(&network, "e@hq", "orders").await.acknowledge().await;
    decided(branch, id, Outcome::Success).await;

    let id = send(branch, "orders@hq", "at_most = 1\nevent = 'read'").await;
    read(&network, "a@hq", "orders").await.release().await;
    still_pending_after(&network, id, "read", 1);
    read(&network, "b@hq", "orders").await.acknowledge().await;
    decided(branch, id, Outcome::Failure).await;

    // Once its only copy is gone, nobody else can read it.
    let id = send(branch, "orders@hq", "at_most = 1\nevent = 'read'").await;
    read(&network, "a@hq", "orders").await.acknowledge().await;
    decided(branch, id, Outcome::Success).await;
    let id = send(branch, "orders@hq", "means = 'failure'\nevent = 'read'\nwithin = '300ms'").await;
    decided(branch, id, Outcome::Success).await;
}

#[tokio::test]
async fn a_pending_condition_can_be_changed_or_stopped() {
    let network = Network::chain(TOPOLOGY);
    let branch = &mut network.client("branch");
    let id = send(
        branch,
        "orders@hq",
        "event = 'read'\nall = [{ recipient = 'a@hq' }, { recipient = 'b@hq' }]",
    )
    .await;
    read(&network, "a@hq", "orders").await.release().await;
    read(&network, "c@hq", "orders").await.release().await;
    still_pending_after(&network, id, "read", 2);
    let by_c = || "recipient = 'c@hq'".parse().unwrap();
    assert_eq!(code_of(branch.replace_condition(id, "3", by_c()).await), "bad-option");
    assert_eq!(
        code_of(network.client("branch").with_basic("other", "").stop_evaluation(id).await),
        "not-found"
    );
    assert_eq!(branch.replace_condition(id, "2", by_c()).await.unwrap().outcome, Outcome::Success);
    assert_eq!(code_of(branch.stop_evaluation(id).await), "conflict");

    let id = send(branch, "audit@hq", "event = 'processed'").await;
    branch.replace_condition(id, "", "event = 'read'".parse().unwrap()).await.unwrap();
    assert_eq!(branch.stop_evaluation(id).await.unwrap().outcome, Outcome::Stopped);
    read(&network, "a@hq", "audit").await;
    network.wait_until_released("hq", "branch");
    decided(branch, id, Outcome::Stopped).await;
}

#[tokio::test]
async fn a_group_has_one_outcome() {
    let network = Network::chain(TOPOLOGY);
    let branch = &mut network.client("branch");
    let mut messages =
        vec![message("orders@hq", "event = 'processed'"), message("archive@hub", "event = 'read'")];
    messages[0].id = Some("order-1".into());
    let to = Some(target("audit@hq"));
    let sent = branch.enqueue_group(messages.clone(), to.clone()).await.unwrap();
    assert_eq!(branch.enqueue_group(messages.clone(), to.clone()).await.unwrap(), sent);
    read(&network, "a@hq", "orders").await.acknowledge().await;
    decided(branch, sent.ids[0], Outcome::Success).await;
    assert_eq!(branch.outcome(sent.group, Duration::ZERO).await.unwrap().outcome, Outcome::Pending);
    read(&network, "a@hub", "archive").await;
    let outcome = read(&network, "a@hq", "audit").await.1.message.payload.body;
    assert_eq!(
        [text_of(&outcome, "id"), text_of(&outcome, "outcome")],
        [sent.group.to_string(), "success".into()]
    );

    messages[0] = message("missing@hq", "event = 'arrived'");
    let group = branch.enqueue_group(messages, None).await.unwrap().group;
    assert_has(decided(branch, group, Outcome::Failure).await.reason.unwrap(), "unroutable");
}

#[tokio::test]
async fn a_receipt_that_an_outage_delays_still_counts_and_the_grace_bounds_the_wait() {
    let mut network = Network::chain(TOPOLOGY);
    let branch = &mut network.client("branch");
    let id = send(branch, "orders@hq", "event = 'processed'\nwithin = '3s'").await;
    let reader = read(&network, "billing@hq", "orders").await;
    network.kill("hub");
    reader.acknowledge().await;
    assert_eq!(branch.outcome(id, Duration::from_secs(4)).await.unwrap().outcome, Outcome::Pending);
    // This one never leaves, which the origin can tell by itself.
    let stuck = send(branch, "orders@hq", "event = 'arrived'\nwithin = '100ms'").await;
    decided(branch, stuck, Outcome::Failure).await;
    network.start("hub");
    decided(branch, id, Outcome::Success).await;

    network.kill("hq");
    let mut brief = message("orders@hq", "event = 'read'\nwithin = '1h'");
    brief.ttl = Some(Duration::from_secs(1));
    let brief = branch.enqueue(vec![brief]).await.unwrap()[0];
    network.wait_for_state(&brief.to_string(), "dead-lettered");
    network.start("hq");
    decided(branch, brief, Outcome::Failure).await;

    network.change("limits.grace = '300ms'");
    network.restart("branch");
    let branch = &mut network.client("branch");
    let id = send(branch, "audit@hq", "event = 'processed'\nwithin = '3s'").await;
    still_pending_after(&network, id, "arrived", 1);
    network.kill("hq");
    assert_has(
        decided(branch, id, Outcome::Failure).await.reason.unwrap(),
        "unconfirmed: no word came from `hq`",
    );
}

#[tokio::test]
async fn killing_the_origin_among_its_receipts_gives_each_outcome_once() {
    let network = Network::chain(TOPOLOGY);
    let (branch, hq) = (&mut network.client("branch"), &mut network.client("hq"));
    let mut message = message("orders@hq", "event = 'processed'");
    message.outcome_to = Some(target("audit@hq"));
    let ids = branch.enqueue(vec![message; 600]).await.unwrap();
    for batch in take(hq, "orders", 600).await.chunks(100) {
        let pending = network.metric("branch", "pending_conditions");
        hq.acknowledge(&Vec::from_iter(batch.iter().map(|got| got.lease.clone()))).await.unwrap();
        until("a receipt is in", || network.metric("branch", "pending_conditions") < pending);
        network.restart("branch");
    }
    let told = take(hq, "audit", 600).await;
    let told = Vec::from_iter(
        told.iter()
            .map(|got| text_of(&got.message.payload.body, "id").parse::<MessageId>().unwrap()),
    );
    assert_eq!(std::collections::BTreeSet::from_iter(told), ids.into_iter().collect());
    network.wait_until_released("branch", "hq");
    assert_eq!(network.depth("hq", "audit"), 600);
}

#[tokio::test]
async fn an_explicit_receipt_is_the_recipients_own() {
    let network = Network::chain(TOPOLOGY);
    let branch = &mut network.client("branch");
    let condition =
        "recipient = 'billing@hq'\nevent = 'processed'\nreceipts = 'explicit'".parse().unwrap();
    branch.define_condition(&name("booked"), condition).await.unwrap();
    network.restart("branch");
    let id = network
        .ask("branch", Http::post("/send/hq/orders?condition=booked", note(1)))
        .id()
        .parse()
        .unwrap();
    let mut billing = read(&network, "billing@hq", "orders").await.acknowledge().await;
    still_pending_after(&network, id, "processed", 1);
    let other =
        network.client("hq").with_basic("other", "").send_receipt(id, Event::Processed).await;
    assert_eq!(code_of(other), "not-found");
    billing.send_receipt(id, Event::Processed).await.unwrap();
    decided(branch, id, Outcome::Success).await;

    branch.delete_condition(&name("booked")).await.unwrap();
    assert_has(
        network.ask("branch", Http::post("/send/hq/orders?condition=booked", note(1))).text(),
        "unknown condition",
    );
    let impossible = "event = 'read'\nany = [{}, { queue = 'events@hq' }]".parse().unwrap();
    let refusal = branch.define_condition(&name("x"), impossible).await.unwrap_err();
    assert_has(refusal.to_string(), "part 2 of the condition: events@hq is an exchange");

    let plain = network.send(note(2));
    network.wait_for_state(&plain, "delivered");
    assert!(decided(branch, plain.parse().unwrap(), Outcome::Success).await.log.is_empty());
}

#[tokio::test]
async fn a_push_gives_receipts_with_keys_and_the_outcome_is_sealed_for_its_queue() {
    let service = Service::closed();
    let more = format!(
        "deliver = '{}'\ndeliver_as = 'billing'\n[nodes.hq.queues.outcomes]\n\
         policy = {{ senders = ['shop@branch'], receivers = ['billing'], protection = 'sign-encrypt' }}\n\
         [nodes.branch.conditions]\ndone = {{ recipient = 'billing@hq', event = 'processed' }}\n\
         quick = {{ event = 'read', within = '1s' }}\n\
         [nodes.branch.endpoints.orders]\nto = 'orders@hq'\nmode = 'send'\ncondition = 'done'\noutcome_to = 'outcomes@hq'",
        service.url()
    );
    let network = Network::plan_chain(&(protected_orders("encrypt") + &more)).with_keys().started();
    let shop = &mut network.client_as("shop@branch");
    let post = |path, text| {
        network.ask_as("shop@branch", Http::post(path, note(text))).id().parse().unwrap()
    };
    decided(shop, post("/send/hq/orders?condition=quick", "unread"), Outcome::Failure).await;

    service.open(|request| {
        Some(if request.text().contains("bad") {
            Http::answer(500, fault("Client", "no"))
        } else {
            Http::answer(202, "")
        })
    });
    decided(shop, post("/orders", "good"), Outcome::Success).await;
    assert_has(
        decided(shop, post("/orders", "bad"), Outcome::Failure).await.reason.unwrap(),
        "rejected",
    );
    let told = take(&mut network.client_as("billing@hq"), "outcomes", 2).await;
    assert_eq!(
        Vec::from_iter(told.iter().map(|got| text_of(&got.message.payload.body, "outcome"))),
        ["success", "failure"]
    );
    assert_has(
        network.ask_as("kiosk@branch", Http::post("/orders", note(1))).text(),
        "the outcome's address",
    );
}
