//! Messages that wait at their origin travel on together.

use std::time::Duration;

use waystation::{Outgoing, Target};

use crate::support::*;

fn order(text: impl std::fmt::Display) -> Outgoing {
    Outgoing::new("orders@hq".parse::<Target>().unwrap(), note_payload(text))
}

/// A stream's first message never joins a run, so it is delivered before `hq` goes down.
fn cut_off_after_one_message(network: Network) -> Network {
    network.wait_for_state(&network.send(note("first")), "delivered");
    network.kill("hq");
    network
}

fn wait_until_the_hub_has(network: &Network, messages: u64) {
    until("the hub has them", || {
        network.metric("hub", "custody_items{destination=\"hq\"}") >= messages
    });
}

#[tokio::test]
async fn a_relay_stores_a_run_once_but_counts_and_traces_each_of_its_messages() {
    let network = cut_off_after_one_message(Network::chain("nodes.hq.queues.orders = {}"));
    let mut messages = Vec::from_iter((0..600).map(order));
    for (message, number) in messages.iter_mut().zip(0..) {
        message.key = Some(format!("key {}", number / 3));
        message.payload.soap_action = (number % 5 == 0).then(|| format!("\"urn:{number}\""));
    }
    let ids = network.client("branch").enqueue(messages.clone()).await.unwrap();
    wait_until_the_hub_has(&network, 600);
    let journey = network.run("branch", &format!("trace {}", ids[300]));
    assert_has(&journey, "received from branch");
    assert_has(&journey, "waits for the link to hq");
    network.terminate("hub");
    assert!(network.rows("hub", "custody_items") < 20);

    // So that they can only come from the relay's disk.
    network.kill("branch");
    ["hub", "hq"].into_iter().for_each(|node| network.start(node));
    let received = take(&mut network.client("hq"), "orders", 601).await;
    let got =
        received.into_iter().skip(1).map(|it| (it.message.id, it.message.key, it.message.payload));
    let sent = messages.into_iter().zip(ids).map(|(it, id)| (id, it.key.unwrap(), it.payload));
    assert!(got.eq(sent));
}

#[tokio::test]
async fn each_member_keeps_its_own_lifetime() {
    let network = cut_off_after_one_message(Network::chain("nodes.hq.queues.orders = {}"));
    let mut messages = Vec::from_iter(["brief", "lasting", "brief too", "last"].map(order));
    [0, 2].into_iter().for_each(|at| messages[at].ttl = Some(Duration::from_secs(2)));
    let ids = network.client("branch").enqueue(messages).await.unwrap();
    wait_until_the_hub_has(&network, 4);
    network.wait_for_state(&ids[2].to_string(), "dead-lettered");
    network.start("hq");
    let received = take(&mut network.client("hq"), "orders", 3).await;
    assert_eq!(notes(&received), ["first", "lasting", "last"]);
    assert_eq!(network.metric("branch", "dead_letters"), 2);
}

#[test]
fn a_small_batch_cannot_claim_any_number_of_messages() {
    let network = Network::chain("nodes.hq.queues.orders = {}");
    let forward = |runs: usize| {
        let run = "<Item kind='message' origin='branch' destination='hq' stream='0000000000000001' \
                   number='256' earlier='255' priority='4' age='0' lifetime='1'><Transfer/></Item>";
        let envelope = envelope_in(
            SOAP_12,
            "<a:To>urn:waystation:node:hub</a:To><a:From><a:Address>urn:waystation:node:branch</a:Address></a:From>",
            &format!(
                "<Forward xmlns='urn:waystation:forward:1' batch='0000000000000001'>{}</Forward>",
                run.repeat(runs)
            ),
        );
        network.ask("hub", Http::post("/link", envelope))
    };
    assert_has(forward(32).text(), "ForwardResponse");
    assert_has(forward(64).text(), "a batch's runs have over 16000 messages");
}
