//! A purge or a redrive takes only the dead letters that it has counted, and loses none that it was to keep.

use std::sync::Arc;

use crate::support::*;

/// Enqueues messages that the service refuses, and waits until they are dead letters.
fn add_letters(network: &Network, count: usize) {
    let before = network.metric("hq", "dead_letters");
    let message = format!(
        "<message><to>orders</to><payload>{}</payload></message>",
        base64::Engine::encode(&BASE64, note("bad"))
    );
    assert_eq!(network.ask("hq", operation("Enqueue", &message.repeat(count))).status(), 200);
    until("they are dead", || network.metric("hq", "dead_letters") == before + count as u64);
}

/// Runs the command through a proxy, which lets 7 more letters die just before the node is told to act.
fn run_while_letters_arrive(network: &Arc<Network>, words: &str) -> String {
    let behind = Arc::downgrade(network);
    let proxy = Service::start(move |request| {
        let network = behind.upgrade().unwrap();
        if request.path().ends_with("/purge") || request.path().contains("/redrive") {
            add_letters(&network, 7);
        }
        request.try_send(&network.setting("hq", "admin")).unwrap()
    });
    let mut command = network.operate("hq", "dead-letters");
    command.args(words.split(' ')).args(["--yes", "--admin", &format!("http://{}", proxy.address)]);
    succeeds(command.current_dir(network.path("")))
}

#[test]
fn letters_that_come_after_the_count_stay_however_many_were_counted() {
    let service = Service::start(|_| Http::answer(500, fault("Client", "no")));
    let network = Arc::new(Network::single(&(service.queue() + "[nodes.hq.queues.spare]")));
    for (words, said) in [("purge", "Purged 1100."), ("redrive --into spare", "Redrove 1107.")] {
        add_letters(&network, 550);
        add_letters(&network, 550);
        assert_has(run_while_letters_arrive(&network, words), said);
        assert_eq!(network.metric("hq", "dead_letters"), 7);
    }
    assert_has(run_while_letters_arrive(&network, "purge --export letters"), "Purged 7.");
    assert_eq!(files_in(&network.path("letters")).len(), 2 * 7);
    assert_eq!(network.metric("hq", "dead_letters"), 7);
}

#[test]
fn an_export_that_lacks_a_body_fails_and_nothing_is_purged() {
    let topology = protected_orders("sign-encrypt") + "[nodes.hq.queues.open]";
    let network = Network::plan_chain(&topology).with_keys().started();
    for queue in ["orders", "open"] {
        let id = network
            .ask_as("shop@branch", Http::post(&format!("/send/hq/{queue}"), note(queue)))
            .id();
        until("it has arrived", || network.depth("hq", queue) == 1);
        network.run("hq", &format!("messages set-aside {id}"));
    }
    let letters = |words: &str| {
        let mut command = network.operate("hq", "dead-letters");
        command.args(words.split(' ')).current_dir(network.path(""));
        command
    };
    assert_has(fails(&mut letters("export --out all")), "lacks the bodies of 1 of its 2");
    assert!(files_in(&network.path("all")).values().any(|body| *body == note("open").as_bytes()));
    assert_has(fails(&mut letters("purge --yes --export again")), "nothing was purged");
    assert_eq!(network.metric("hq", "dead_letters"), 2);
    assert_has(succeeds(&mut letters("purge --yes --export some --to open")), "Purged 1.");
}
