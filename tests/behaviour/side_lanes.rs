//! A long link opens more connections while several callers use it, and keeps every promise.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

const CALLERS: usize = 6;

/// `branch` dials `hq` over a round trip of 200 ms. `keys` are those of the link.
fn long_link(service: &Service, keys: &str) -> (Network, Wire) {
    let topology = service.queue() + &service.queue_named("notes");
    let (network, [wire]) = Network::wired(&topology, [("branch", "hq", keys)]);
    wire.conditions().delay = Duration::from_millis(100);
    (network, wire)
}

/// Callers and a one-way sender go on until `watch` returns. It can read the count of calls.
/// Each message must run once, and the one-way messages in order.
fn keep_busy(network: &Network, service: &Service, watch: impl FnOnce(&AtomicUsize)) {
    let (is_over, calls, notes) =
        (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..CALLERS {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let number = calls.fetch_add(1, SeqCst);
                    // Callers that keep in step would always share a batch.
                    std::thread::sleep(Duration::from_millis(number as u64 * 37 % 90));
                    assert_eq!(network.call(note(number)).text(), note(number));
                }
            });
        }
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                network
                    .ask("branch", Http::post("/send/hq/notes", note(notes.fetch_add(1, SeqCst))))
                    .id();
                std::thread::sleep(Duration::from_millis(40));
            }
        });
        let watched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| watch(&calls)));
        is_over.store(true, SeqCst);
        watched.unwrap();
    });
    let (calls, notes) = (calls.into_inner(), notes.into_inner());
    service.wait_for(calls + notes);
    let numbers = |path| {
        let number = |post: &Http| text_of(&post.body, "note").parse::<usize>().unwrap();
        Vec::from_iter(service.posts_to(path).iter().map(number))
    };
    assert_eq!(numbers("notes"), Vec::from_iter(0..notes));
    assert_eq!(numbers("service").len(), calls);
    assert_eq!(BTreeSet::from_iter(numbers("service")).len(), calls);
}

#[test]
fn callers_on_a_long_link_get_more_lanes_and_a_cut_loses_nothing() {
    let service = Service::echoing();
    let (network, wire) = long_link(&service, "");
    let network = network.started();
    keep_busy(&network, &service, |_| {
        until("side lanes are open", || wire.connections() >= 8);
        wire.cut();
        wire.conditions().is_cut = false;
        until("they are open again", || wire.connections() >= 8);
    });
}

#[test]
fn a_link_with_a_rate_keeps_to_its_two_connections() {
    let service = Service::echoing();
    let (network, wire) = long_link(&service, "rate = '10MB'");
    network.start("hq");
    network.start("branch");
    keep_busy(&network, &service, |calls| until("many calls", || calls.load(SeqCst) > 40));
    assert_eq!(wire.connections(), 2);
}

#[test]
#[ignore = "builds the last release from the git history"]
fn a_neighbour_of_release_0_2_is_asked_once_for_each_way_and_gets_no_side_lane() {
    let service = Service::echoing();
    let (network, wire) = long_link(&service, "");
    network.start_with("hq", &mut released(&network.command("hq")));
    network.start("branch");
    keep_busy(&network, &service, |calls| {
        until("it has been asked", || wire.connections() > 2);
        let before = calls.load(SeqCst);
        until("many more calls", || calls.load(SeqCst) > before + 40);
    });
    assert!(wire.connections() <= 4, "{}", wire.connections());
}
