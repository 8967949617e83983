//! A destination that has gone back in time, with origins that have no archive.

use crate::support::*;

const ORDERS: &str = "nodes.hq.queues.orders = {}";

fn send_all(network: &Network, numbers: std::ops::Range<u32>) -> Vec<String> {
    let ids = numbers.map(|number| network.send(note(number))).collect();
    network.wait_until_released("branch", "hq");
    ids
}

fn wait_until_processed(network: &Network, id: &str) {
    until("it is processed", || network.wait_for_state(id, "delivered")["processed"].is_string());
}

#[tokio::test]
async fn what_is_lost_is_a_dead_letter_at_its_origin_and_one_redrive_sends_it_all_in_order() {
    let network = Network::chain(ORDERS);
    let kept = send_all(&network, 0..3);
    network.back_up("hq");
    let mut lost = send_all(&network, 3..6);
    network.restart("branch");
    lost.extend(send_all(&network, 6..8));
    assert_eq!(network.metric("branch", "spare_copies"), 8);
    network.restore("hq");
    for id in &lost {
        let state = network.wait_for_state(id, "dead-lettered");
        assert_eq!((&state["cause"], &state["at"]), (&"lost".into(), &"branch".into()));
    }
    kept.iter().for_each(|id| drop(network.wait_for_state(id, "delivered")));
    for node in ["branch", "hq"] {
        network.restart(node);
        assert_has(network.troubles(node), "`hq` has gone back in time, and lost ");
        assert_has(network.troubles(node), " 5 messages from `branch`");
        network.run(node, "acknowledge");
        assert!(!network.troubles(node).contains("gone back"));
    }

    network.run("branch", "dead-letters redrive --cause lost --yes");
    let mut hq = network.client("hq");
    let taken = take(&mut hq, "orders", 8).await;
    assert_eq!(notes(&taken), Vec::from_iter((0..8).map(|number| number.to_string())));
    hq.acknowledge(&Vec::from_iter(taken.into_iter().map(|it| it.lease))).await.unwrap();
    kept.iter().chain(&lost).for_each(|id| wait_until_processed(&network, id));
    until("no spare copy is left", || network.metric("branch", "spare_copies") == 0);
    network.terminate("branch");
    assert_eq!(network.rows("branch", "bodies WHERE instr(bytes, '<note>')"), 0);
}

#[test]
fn a_loss_is_taken_back_when_the_real_store_returns() {
    let network = Network::chain(ORDERS);
    let ids = send_all(&network, 0..3);
    network.terminate("hq");
    network.start_with("hq", &mut network.command_in("hq", "not-mounted"));
    ids.iter().for_each(|id| drop(network.wait_for_state(id, "dead-lettered")));
    network.restart("hq");
    ids.iter().for_each(|id| drop(network.wait_for_state(id, "delivered")));
    assert_eq!(network.metric("branch", "dead_letters"), 0);
    assert_eq!((network.depth("hq", "orders"), network.metric("branch", "spare_copies")), (3, 3));
}

#[test]
fn a_dead_letter_that_seemed_lost_is_one_at_its_destination_again() {
    let service = Service::start(|_| Http::answer(500, fault("Client", "no such article")));
    let network = Network::chain(&service.queue());
    let id = send_all(&network, 0..1).remove(0);
    let place = || network.wait_for_state(&id, "dead-lettered")["at"].clone();
    assert_eq!(place(), "hq");
    network.terminate("hq");
    network.start_with("hq", &mut network.command_in("hq", "not-mounted"));
    until("its origin has the letter", || place() == "branch");
    network.restart("hq");
    until("the loss is taken back", || network.metric("branch", "dead_letters") == 0);
    // Its origin must know by itself.
    network.terminate("hq");
    assert_eq!(place(), "hq");
}

/// The backup has the notes 0 to 3 in a pushed queue. Its service has since taken the first two.
fn restored_after_two_have_run(service: &Service) -> Network {
    let network = Network::chain(&service.queue());
    let ids = send_all(&network, 0..4);
    network.back_up("hq");
    let is_restored = network.path("restored");
    service.open(move |request| {
        let is_early = ["0", "1"].contains(&&*text_of(&request.body, "note"));
        Some(Http::answer(if is_early || is_restored.exists() { 202 } else { 503 }, ""))
    });
    wait_until_processed(&network, &ids[1]);
    network
}

#[test]
fn a_restored_queue_drops_what_has_run_and_holds_the_rest_for_an_operator() {
    let service = Service::closed();
    let network = restored_after_two_have_run(&service);
    network.kill("hub");
    network.restore("hq");
    std::fs::write(network.path("restored"), "").unwrap();
    let before = service.posts().len();
    assert_has(
        network.troubles("hq"),
        "4 of its messages are in doubt (no word has come yet from `branch`",
    );
    network.start("hub");
    until("the origin has answered", || {
        network.troubles("hq").contains("2 of its messages are in doubt;")
    });
    network.restart("hq");
    assert_has(network.troubles("hq"), "2 of its messages are in doubt");
    assert_eq!(service.posts().len(), before);
    network.run("hq", "resume queue orders");
    assert_eq!(service.wait_for_notes(before + 2)[before..], ["2", "3"]);
}

#[test]
fn a_restored_queue_needs_no_operator_if_all_of_it_has_ended() {
    let service = Service::closed();
    let network = Network::chain(&service.queue());
    let ids = send_all(&network, 0..3);
    network.back_up("hq");
    service.open(|_| Some(Http::answer(202, "")));
    wait_until_processed(&network, &ids[2]);
    network.restore("hq");
    network.send(note(3));
    assert_eq!(service.wait_for_notes(4), ["0", "1", "2", "3"]);
}

#[test]
fn a_folder_that_is_copied_back_by_hand_runs_nothing_again_either() {
    let service = Service::closed();
    let network = Network::chain(&service.queue());
    let ids = send_all(&network, 0..3);
    network.terminate("hq");
    succeeds(
        std::process::Command::new("cp").arg("-a").args(["hq", "copy"].map(|it| network.path(it))),
    );
    network.start("hq");
    service.open(|_| Some(Http::answer(202, "")));
    wait_until_processed(&network, &ids[2]);
    network.terminate("hq");
    network.start_with("hq", &mut network.command_in("hq", "copy"));
    network.send(note(3));
    assert_eq!(service.wait_for_notes(4), ["0", "1", "2", "3"]);
}

/// The link from `branch` to `hq` is a courier.
fn by_courier(service: &Service) -> Network {
    let links = "links = [{ from = 'branch', to = 'hq', offline = true }]";
    Network::plan(&[links, "nodes.branch = {}", &service.queue()]).started()
}

/// Gives the bundle, which stays on the courier's disk.
fn carry(network: &Network, from: &str, to: &str) -> std::path::PathBuf {
    let bundle = network.path(&format!("{}.bundle", fastrand::u64(..)));
    succeeds(network.operate(from, "bundle").args(["export", "--to", to, "--out"]).arg(&bundle));
    import(network, to, &bundle);
    bundle
}

fn import(network: &Network, node: &str, bundle: &std::path::Path) {
    succeeds(network.operate(node, "bundle").arg("import").arg(bundle));
}

fn carry_until_processed(network: &Network, id: &str) {
    until("its origin has heard of its end", || {
        carry(network, "branch", "hq");
        carry(network, "hq", "branch");
        network.ask("branch", Http::get(&format!("/messages/{id}"))).json()["processed"].is_string()
    });
}

#[test]
fn an_old_bundle_runs_nothing_again_after_a_restore_or_in_a_folder_that_was_copied_back() {
    for is_by_hand in [false, true] {
        let service = Service::accepting();
        let network = by_courier(&service);
        let id = network.send(note(0));
        let first = carry(&network, "branch", "hq");
        carry_until_processed(&network, &id);
        network.back_up("hq");
        network.terminate("hq");
        let folders = ["hq", "copy"].map(|it| network.path(it));
        succeeds(std::process::Command::new("cp").arg("-a").args(&folders));
        network.start("hq");
        // The answer to a duplicate tells the origin of this start.
        import(&network, "hq", &first);
        carry(&network, "hq", "branch");
        // This is the very message that the backup expects next.
        let id = network.send(note(1));
        let old = carry(&network, "branch", "hq");
        carry_until_processed(&network, &id);

        if is_by_hand {
            network.terminate("hq");
            std::fs::remove_dir_all(&folders[0]).unwrap();
            std::fs::rename(&folders[1], &folders[0]).unwrap();
            network.start("hq");
        } else {
            network.restore("hq");
        }
        import(&network, "hq", &old);
        assert_has(network.troubles("hq"), "messages from `branch` wait until it has heard");
        network.restart("hq");
        carry_until_processed(&network, &network.send(note(2)));
        assert_eq!(service.wait_for_notes(3), ["0", "1", "2"]);
    }
}

#[test]
fn what_waits_for_its_origin_after_a_restore_is_shown_and_an_operator_can_let_it_in() {
    let service = Service::accepting();
    let network = by_courier(&service);
    network.back_up("hq");
    network.restore("hq");
    network.send(note(0));
    carry(&network, "branch", "hq");
    network.restart("hq");
    assert_has(network.troubles("hq"), "messages from `branch` wait until it has heard");
    assert_eq!(network.depth("hq", "orders") + service.posts().len() as u64, 0);
    network.run("hq", "acknowledge");
    assert_eq!(service.wait_for_notes(1), ["0"]);
    assert!(!network.troubles("hq").contains("wait until"));
}

#[test]
fn spare_copies_give_way_and_make_no_sender_wait() {
    let network = Network::chain(&format!("{ORDERS}\nnodes.branch.disk_quota = '8MiB'"));
    for _ in 0..200 {
        network.send(note("x".repeat(100_000)));
        network.wait_until_released("branch", "hq");
    }
    assert!((1..84).contains(&network.metric("branch", "spare_copies")));
    assert_has(network.troubles("branch"), "the oldest spare copies were given up");
}

#[test]
fn a_second_machine_under_one_name_is_refused_and_both_are_named() {
    let (first, second) = (Service::accepting(), Service::accepting());
    let mut network = Network::chain(&first.queue());
    let listens = [network.address("hq"), format!("127.0.0.1:{}", free_port())];
    wait_until_processed(&network, &network.send(note(0)));
    network.change(&format!(
        "[nodes.hq]\nlisten = '{}'\nadmin = '127.0.0.1:{}'\n{}",
        listens[1],
        free_port(),
        second.queue()
    ));
    let mut twin = network.command_in("hq", "twin");
    let _twin = Running(twin.stderr(std::process::Stdio::null()).spawn().unwrap());
    until("the hub has noticed", || network.troubles("hub").contains("two machines run as `hq`"));
    listens.iter().for_each(|address| assert_has(network.troubles("hub"), address));
    let status = || network.operate("twin", "status").output().unwrap().stdout;
    until("the second is told", || {
        String::from_utf8_lossy(&status()).contains("two machines run as `hq`")
    });
    (1..20).for_each(|number| drop(network.send(note(number))));
    assert_eq!((first.wait_for(20).len(), second.posts().len()), (20, 0));
}

#[test]
fn a_call_whose_request_was_lost_ends() {
    let network = Network::chain(ORDERS);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| network.call(note(1)));
        until("it is queued", || network.depth("hq", "orders") == 1);
        network.wait_until_released("branch", "hq");
        network.rebuild("hq");
        assert_has(call.join().unwrap().text(), "gone back in time");
    });
}

#[test]
fn a_plain_restart_is_no_loss() {
    let network = Network::chain(ORDERS);
    let mut ids = Vec::new();
    for node in ["hq", "branch", "hub", "hq"] {
        ids.extend(send_all(&network, 0..3));
        network.restart(node);
    }
    ids.extend(send_all(&network, 0..1));
    ids.iter().for_each(|id| drop(network.wait_for_state(id, "delivered")));
    assert_eq!(["branch", "hq"].map(|node| network.troubles(node)), ["", ""]);
}

#[test]
fn what_ran_unheard_before_a_restore_is_not_resent() {
    let service = Service::accepting();
    let network = Network::chain(&service.queue());
    wait_until_processed(&network, &network.send(note(0)));
    network.back_up("hq");
    network.run("hq", "pause link hub");
    let id = network.send(note(1));
    let backlog = |node| network.metric(node, "custody_items{destination=\"hq\"}");
    until("only the hub has it", || backlog("hub") == 1 && backlog("branch") == 0);
    network.run("branch", "pause link hub");
    network.run("hq", "resume link hub");
    service.wait_for(2);
    until("the hub has let go", || backlog("hub") == 0);
    network.rebuild("hub");
    network.restore("hq");
    network.run("branch", "resume link hub");
    assert_eq!(network.wait_for_state(&id, "dead-lettered")["cause"], "lost");
    network.send(note(2));
    assert_eq!(service.wait_for_notes(3), ["0", "1", "2"]);
}
