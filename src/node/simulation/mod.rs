//! Drives real cores and the real envelopes through seeded faults, on virtual time.
//!
//! `WAYSTATION_SEEDS=100000 cargo test --release simulation` makes a long run.

mod network;

use std::collections::BTreeSet;

use network::{Network, RemovedRule};

/// 136: probes and acknowledgements filled a relay's quota. 800: a link that had slowed flapped for ever.
const SEEDS_THAT_FOUND_FAULTS: [u64; 2] = [136, 800];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("WAYSTATION_SEEDS")
        .map_or(25, |count| count.parse().expect("a number of seeds"))
}

/// The first broken promise, if there is one.
fn run(seed: u64, removed: Option<RemovedRule>) -> Result<(), String> {
    let mut network = Network::new(seed, removed);
    network.run_with_faults(1500);
    network.heal_and_settle()?;

    let dead = network.dead_letters();
    for (lane, accepted) in &network.accepted {
        let delivered = network.delivered.get(lane).map_or(&[][..], Vec::as_slice);
        if !delivered.is_sorted_by(|earlier, later| earlier < later) {
            return Err(format!("{lane:?} arrived out of order, or twice: {delivered:?}"));
        }
        let delivered = BTreeSet::from_iter(delivered);
        for sent in accepted.iter().filter(|sent| !delivered.contains(&sent.number)) {
            if !(sent.is_short_lived && dead.contains(&sent.number)) {
                return Err(format!("{lane:?} lost {}", sent.number));
            }
        }
        if delivered.iter().any(|number| accepted.iter().all(|sent| sent.number != **number)) {
            return Err(format!("{lane:?} delivered a message that was refused"));
        }
    }
    network.check_nothing_is_left()
}

#[test]
fn accepted_messages_arrive_once_and_in_order_or_are_dead_lettered() {
    let (seeds, cores) = (
        seeds().chain(SEEDS_THAT_FOUND_FAULTS),
        std::thread::available_parallelism().map_or(1, usize::from),
    );
    let faults = |core| {
        seeds
            .clone()
            .skip(core)
            .step_by(cores)
            .filter_map(|seed| Some((seed, run(seed, None).err()?)))
            .take(3)
            .collect::<Vec<_>>()
    };
    let broken: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|core| scope.spawn(move || faults(core))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(broken, []);
}

#[test]
fn removing_any_rule_breaks_a_promise() {
    for (rule, symptom) in [
        (RemovedRule::SyncBeforeAnswering, "lost"),
        (RemovedRule::ProbeForGaps, "never settled"),
        (RemovedRule::FollowTheEarlierStream, "out of order"),
        (RemovedRule::WaitForTheFloor, "lost"),
        (RemovedRule::KeepUntilReleased, "lost"),
    ] {
        let shows = |seed| run(seed, Some(rule)).is_err_and(|broken| broken.contains(symptom));
        assert!((0..40).any(shows), "nothing went wrong without {rule:?}");
    }
}

#[test]
fn a_days_outage_causes_no_resends() {
    let mut network = Network::chain(1);
    (0..200).for_each(|_| network.send());
    (0..10).for_each(|_| network.flow_without("shore", std::time::Duration::ZERO));
    (0..24 * 60).for_each(|_| network.flow_without("shore", std::time::Duration::from_mins(1)));
    network.heal_and_settle().unwrap();
    assert!(
        network.departures.len() > 150 && network.departures.values().all(|count| *count == 1),
        "{:?}",
        network.departures
    );
}
