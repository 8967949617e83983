//! What must hold of a history, once the network has healed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::applications::{ATTEMPTS, History, KEYS, Kind, Sent, WINDOW, at, caller, edges, number};
use super::network::Network;
use crate::engine::Core;
use crate::engine::access::Caller;
use crate::engine::queue::{Disposal, Selection, Verdict};
use crate::engine::record::State;
use crate::ledger::Clock;
use crate::ledger::memory::Disk;
use crate::model::{Address, Cause, Outcome, Timestamp};

/// By message: why each of its dead letters is one.
pub type Dead = BTreeMap<u64, Vec<Cause>>;

macro_rules! promise {
    ($holds:expr, $($broken:tt)+) => {
        if !$holds {
            return Err(format!($($broken)+));
        }
    };
}
pub(super) use promise;

pub fn dead_letters(network: &mut Network) -> Dead {
    let mut dead = Dead::new();
    for (node, process) in &mut network.nodes {
        let mut after = 0;
        let next = |after| {
            let operator = Caller::operator(node);
            move |core: &mut Core| {
                core.queues().read_dead_letter(&operator, &Selection::default(), after)
            }
        };
        while let Some(whole) = process.run(next(after)).unwrap().unwrap().found {
            dead.entry(number(whole.delivery)).or_default().push(whole.letter.reason.cause);
            after = whole.letter.number;
        }
    }
    dead
}

pub fn check(history: &History, dead: &Dead) -> Result<(), String> {
    promise!(history.shared.is_empty(), "two consumers held {:?} at once", history.shared);
    check_order(history)?;
    for (number, sent) in &history.sent {
        let causes = dead.get(number).map_or(&[][..], Vec::as_slice);
        let cancelled = history.cancelled.get(number);
        promise!(
            cancelled != Some(&true) || !history.seen.contains(number),
            "{number} was not cancelled in time"
        );
        check_pushes(sent, history.pushes.get(number).map_or(&[], Vec::as_slice), causes)
            .map_err(|broken| format!("{number} {broken}"))?;
        promise!(
            !causes.contains(&Cause::Expired) || !history.seen.contains(number),
            "{number} is said never to have run, but it may have"
        );
        let is_excused = cancelled.is_some() || causes.iter().any(|cause| may_end_as(sent, *cause));
        for queue in queues_of(sent) {
            let processed = history.processed.get(&queue).into_iter().flatten();
            let times = Vec::from_iter(processed.filter(|(it, _)| it == number).map(|(_, at)| *at));
            promise!(times.len() < 2 || may_repeat(sent), "{queue} got {number} twice");
            promise!(!times.is_empty() || is_excused, "{queue} lost {number}: {causes:?}");
            let is_in_doubt = |cause: &Cause| {
                *cause == Cause::Unconfirmed
                    || (*cause == Cause::NoAnswer && matches!(sent.kind, Kind::Pushed(_)))
            };
            let was_given_up = cancelled.is_some() || !causes.iter().all(is_in_doubt);
            promise!(
                sent.kind == Kind::FannedOut
                    || may_repeat(sent)
                    || times.is_empty()
                    || !was_given_up,
                "{number} was processed, and is a dead letter too: {causes:?}"
            );
            if sent.kind == Kind::Conditional {
                let is_timely = times.iter().any(|at| greatest_age(history, sent, *at) < WINDOW);
                match history.outcomes[number].as_slice() {
                    [Outcome::Success] => {}
                    [Outcome::Failure] => {
                        promise!(!is_timely, "{number} failed, though it was in time")
                    }
                    outcomes => return Err(format!("{number} had the outcomes {outcomes:?}")),
                }
            }
        }
        if sent.kind == Kind::Call {
            let Some(reply) = history.replies.get(number) else {
                return Err(format!("the call {number} still waits"));
            };
            // A caller may have been told `delivery-unconfirmed`, whose letter was later taken back.
            promise!(
                reply.map_or(is_excused || sent.is_short_lived, |it| it == *number),
                "the call {number} got {reply:?}"
            );
        }
    }
    Ok(())
}

/// Each sender is told what the services and consumers saw, and what the dead letters say.
pub fn check_views(network: &mut Network, history: &History, dead: &Dead) -> Result<(), String> {
    for (number, sent) in &history.sent {
        let (id, sender) = (sent.id, caller(&sent.origin));
        let fate = network.node(&sent.origin).run(move |core| core.overview().fate(&sender, id));
        let state = fate.unwrap().map_err(|refusal| refusal.to_string())?.state;
        let was_processed = queues_of(sent).iter().all(|queue| {
            history.processed.get(queue).is_some_and(|all| all.iter().any(|(it, _)| it == number))
        });
        let is_dead = dead.contains_key(number) || history.cancelled.contains_key(number);
        let is_true = match &state {
            State::Processed(_) => was_processed && !is_dead,
            State::Replied(_) => was_processed,
            State::DeadLettered { .. } => is_dead,
            _ => false,
        };
        promise!(
            is_true,
            "the sender of {number} is told {state:?}; it is {:?}, and a dead letter for {:?}",
            sent.kind,
            dead.get(number)
        );
    }
    Ok(())
}

/// Each restart of a node that holds it adds the clock's margin, and any node that keeps its disk may.
fn greatest_age(history: &History, sent: &Sent, at: Timestamp) -> Duration {
    let restarts = history.restarts.iter().filter(|it| (sent.at..=at).contains(it)).count();
    at.since(sent.at) + Clock::UPTIME_ERROR * restarts as u32
}

/// No service runs a message twice unasked. Only its own word that it has failed asks for that.
fn check_pushes(sent: &Sent, verdicts: &[Verdict], causes: &[Cause]) -> Result<(), String> {
    let runs = Vec::from_iter(verdicts.iter().copied().filter(|it| !it.is_outage()));
    let before_the_last = runs.split_last().map_or(&[][..], |(_, earlier)| earlier);
    promise!(
        may_repeat(sent) || before_the_last.iter().all(|it| *it == Verdict::Failed),
        "ran twice unasked: {verdicts:?}"
    );
    promise!(runs.len() <= ATTEMPTS as usize, "ran too often: {verdicts:?}");
    let blocks = verdicts.iter().filter(|it| **it == Verdict::Blocked).count();
    let has_had_its_chance =
        runs.len() == ATTEMPTS as usize || (may_overtake(sent) && blocks > ATTEMPTS as usize);
    // There a power cut costs an attempt, even if the service never got the message.
    let was_given_up = causes.contains(&Cause::AttemptsExhausted) && !may_repeat(sent);
    promise!(has_had_its_chance || !was_given_up, "was given up too soon: {verdicts:?}");
    Ok(())
}

fn may_repeat(sent: &Sent) -> bool {
    sent.kind == Kind::Pushed("repeating")
}

fn may_overtake(sent: &Sent) -> bool {
    matches!(sent.kind, Kind::Pushed("overtaking" | "both"))
}

fn check_order(history: &History) -> Result<(), String> {
    for (queue, processed) in &history.processed {
        let mut latest = BTreeMap::new();
        for (number, _) in processed {
            let Some(sent) = history.sent.get(number) else {
                return Err(format!("{queue} got {number}, which was refused"));
            };
            let key = matches!(sent.kind, Kind::Pushed("keyed" | "both")).then_some(number % KEYS);
            // Only one that was blocked for all of its attempts is ever overtaken.
            let blocks = history
                .pushes
                .get(number)
                .into_iter()
                .flatten()
                .filter(|it| **it == Verdict::Blocked);
            if may_overtake(sent) && blocks.count() >= ATTEMPTS as usize {
                continue;
            }
            let earlier = latest.insert((&sent.origin, sent.priority, key), number);
            promise!(
                sent.kind == Kind::Leased || may_repeat(sent) || earlier <= Some(number),
                "{queue} got {number} out of order"
            );
        }
    }
    Ok(())
}

fn queues_of(sent: &Sent) -> Vec<Address> {
    let far = edges().into_iter().find(|edge| *edge != sent.origin).unwrap();
    match sent.kind {
        Kind::OneWay | Kind::Conditional => vec![at(&far, "work")],
        Kind::Leased => vec![at(&far, "leased")],
        Kind::Pushed(queue) => vec![at(&far, queue)],
        Kind::Call => vec![at(&far, "calls")],
        Kind::FannedOut => vec![at(&sent.origin, "copies"), at(&far, "copies")],
    }
}

fn may_end_as(sent: &Sent, cause: Cause) -> bool {
    match cause {
        Cause::Expired | Cause::Unconfirmed | Cause::NoAnswer if sent.is_short_lived => true,
        Cause::Rejected => matches!(sent.kind, Kind::Leased | Kind::Pushed(_)),
        Cause::AttemptsExhausted | Cause::NoAnswer => matches!(sent.kind, Kind::Pushed(_)),
        Cause::QueueFull => sent.kind == Kind::FannedOut,
        _ => false,
    }
}

/// Once the dead letters are purged and the replies forgotten, only early arrivals that a probe has
/// yet to pass may still hold a body.
pub fn check_nothing_is_left(network: &mut Network) -> Result<(), String> {
    for (node, process) in &mut network.nodes {
        let (operator, all) = (Caller::operator(node), Selection::default());
        process
            .run(move |core| core.dispose(&operator, &all, &Disposal::Purge, 0).map(drop))
            .unwrap()
            .unwrap();
    }
    // Origins keep their spare copies until they have heard of that.
    (0..30).for_each(|_| network.flow_without("", Duration::from_secs(3)));
    [48, 1].into_iter().for_each(|hours| network.sleep(Duration::from_hours(hours)));
    let registered = BTreeSet::from_iter(crate::store::table_names());
    for (node, process) in &network.nodes {
        let Disk { tables, bodies, .. } = &*process.storage.disk();
        let strangers = Vec::from_iter(tables.keys().filter(|table| !registered.contains(*table)));
        promise!(strangers.is_empty(), "the registry has no {strangers:?}");
        let rows = |table| tables.get(table).into_iter().flatten();
        // A place holder is one byte and its checksum.
        let early = rows("inbox_early").filter(|(_, row)| row.len() > 5).count();
        promise!(bodies.len() == rows("parts").count() + early, "{node} leaks bodies");
        for index in [
            "queue_index",
            "queue_keys",
            "queue_key_entries",
            "queue_heads",
            "pushes",
            "shared_tickets",
        ] {
            promise!(rows(index).count() == 0, "{node} leaks rows of {index}");
        }
    }
    Ok(())
}
