//! Drives the real writer's rounds and the real envelopes through seeded faults, on virtual time.
//!
//! `WAYSTATION_SEEDS=100000 cargo test --release simulation` makes a long run, and `100000..200000`
//! goes on from there.

mod applications;
mod bad_nights;
mod network;
mod packets;
mod process;
mod progress;
mod promises;
mod recipients;
mod relaying;
mod requests;
mod resends;
mod sequences;
mod service;
mod workers;

use std::time::Duration;

use self::applications::{Applications, History, Kind, edge_settings};
use self::network::{Network, RemovedRule};
use self::promises::Dead;
use self::service::Service;
use crate::engine::queue::Verdict;
use crate::model::{Cause, Outcome};

const STEPS: usize = 2400;

/// It fails with the first broken promise.
fn run(seed: u64, removed: Option<RemovedRule>) -> Result<(History, Dead), String> {
    let mut network = Network::new(seed, edge_settings, removed);
    let mut applications = Applications::default();
    for _ in 0..STEPS {
        match network.rng.u8(..3) {
            0 => applications.step(&mut network),
            _ => network.step(),
        }
    }
    applications.history.side_batches = network.side_batches.len();
    applications.history.runs = std::mem::take(&mut network.runs);
    let settled = heal_and_settle(&mut network, &mut applications);
    applications.history.restarts = std::mem::take(&mut network.restarts);
    let dead = promises::dead_letters(&mut network);
    let kept = promises::check(&applications.history, &dead);
    settled.map_err(|unsettled| format!("{unsettled}; {kept:?}"))?;
    kept?;
    promises::check_views(&mut network, &applications.history, &dead)?;
    promises::check_nothing_is_left(&mut network)?;
    Ok((applications.history, dead))
}

fn heal_and_settle(network: &mut Network, applications: &mut Applications) -> Result<(), String> {
    network.mend_disks();
    let mut quiet = 0;
    for turn in 0..300 {
        // The services mend last, since only a message that is barred for long is overtaken.
        let service = if turn < 20 { Service::Unreliable } else { Service::Healthy };
        network.flow_without("", Duration::from_secs(3));
        let is_quiet = network.is_quiet();
        quiet = if !applications.catch_up(network, service) && is_quiet { quiet + 1 } else { 0 };
        // An origin may yet ask for news that was lost with a relay.
        if quiet == 2 {
            return Ok(());
        }
    }
    Err("the network never settled".into())
}

/// Or else the promises about them would hold for want of cases.
#[test]
fn the_first_seeds_reach_every_kind_of_ending() {
    let runs = Vec::from_iter((0..8).map(|seed| run(seed, None).unwrap()));
    for cause in [
        Cause::Expired,
        Cause::Unconfirmed,
        Cause::Rejected,
        Cause::AttemptsExhausted,
        Cause::NoAnswer,
    ] {
        assert!(
            runs.iter().any(|(_, dead)| dead.values().flatten().any(|it| *it == cause)),
            "{cause}"
        );
    }
    let histories = || runs.iter().map(|(history, _)| history);
    for outcome in [Outcome::Success, Outcome::Failure] {
        assert!(
            histories().any(|it| it.outcomes.values().flatten().any(|it| *it == outcome)),
            "{outcome}"
        );
    }
    assert!(histories().filter(|history| history.runs > 0).count() > 4);
    assert!(histories().filter(|history| history.side_batches > 0).count() > 4);
    let was_overtaken = |(history, dead): &(History, Dead)| {
        dead.iter().any(|(number, causes)| {
            *causes == [Cause::AttemptsExhausted]
                && history.pushes[number].last() == Some(&Verdict::Blocked)
        })
    };
    assert!(runs.iter().any(was_overtaken));
    for in_time in [true, false] {
        let is_told = |seed| run(seed, None).unwrap().0.cancelled.values().any(|it| *it == in_time);
        assert!((0..100).any(is_told));
    }
    let replies = || histories().flat_map(|history| history.replies.values());
    assert!(replies().any(Option::is_some) && replies().any(Option::is_none));
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("WAYSTATION_SEEDS") else { return 0..usual };
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let [first, end] = [first, end].map(|seed| seed.parse().expect("a count or a range of seeds"));
    first..end
}

/// It uses all cores.
fn first_faults(usual: u64, run: impl Fn(u64) -> Result<(), String> + Sync) -> Vec<(u64, String)> {
    let seeds = seeds(usual);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |seed| {
        let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed)));
        caught.unwrap_or_else(|_| Err("it panicked".into()))
    };
    let faults = |core| {
        Vec::from_iter(
            seeds
                .clone()
                .skip(core)
                .step_by(cores)
                .filter_map(|seed| Some((seed, run(seed).err()?)))
                .take(3),
        )
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|core| scope.spawn(move || faults(core))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn accepted_messages_arrive_once_and_in_order_or_are_dead_lettered() {
    assert_eq!(first_faults(25, |seed| run(seed, None).map(drop)), []);
}

#[test]
fn removing_any_rule_breaks_a_promise() {
    let symptoms = [
        (RemovedRule::SyncBeforeAnswering, "lost"),
        (RemovedRule::ProbeForGaps, "never settled"),
        (RemovedRule::FollowTheEarlierStream, "out of order"),
        (RemovedRule::WaitForTheFloor, "lost"),
        (RemovedRule::KeepUntilReleased, "lost"),
        (RemovedRule::NoteBeforePushing, "twice unasked"),
        (RemovedRule::ReserveBeforePushing, "twice unasked"),
    ];
    std::thread::scope(|scope| {
        for (rule, symptom) in symptoms {
            let shows =
                move |seed| run(seed, Some(rule)).is_err_and(|broken| broken.contains(symptom));
            scope.spawn(move || assert!((0..40).any(shows), "nothing went wrong without {rule:?}"));
        }
    });
}

#[test]
fn a_days_outage_causes_no_resends() {
    let (mut network, mut applications) =
        (Network::chain(1, edge_settings), Applications::default());
    (0..200).for_each(|_| applications.send(&mut network, Kind::OneWay));
    (0..10).for_each(|_| network.flow_without("shore", Duration::ZERO));
    (0..24 * 60).for_each(|_| network.flow_without("shore", Duration::from_mins(1)));
    heal_and_settle(&mut network, &mut applications).unwrap();
    assert!(
        network.departures.len() > 150 && network.departures.values().all(|count| *count == 1),
        "{:?}",
        network.departures
    );
}
