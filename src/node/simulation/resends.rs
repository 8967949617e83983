//! Senders resend and operators redrive, while a consumer rejects most of what it gets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::applications::{at, caller, edge_settings, edges, number, take};
use super::network::Network;
use super::{promises, seeds};
use crate::engine::Settlement;
use crate::engine::access::Caller;
use crate::engine::archive::Search;
use crate::engine::intake::{IdKind, OwnId, Submission};
use crate::engine::queue::{Disposal, Selection};
use crate::ledger::memory::MemoryStorage;
use crate::model::{Cause, Draft, Header, NodeName, Payload, Reason, Role};

#[derive(Default)]
struct History {
    accepted: BTreeSet<u64>,
    runs: BTreeMap<u64, u32>,
    resends: u32,
    superseded: u32,
}

const SHORT: Duration = Duration::from_millis(500);
const LONG: Duration = Duration::from_millis(1 << 30);

fn send(network: &mut Network, history: &mut History, number: u64, lifetime: Duration) {
    let [origin, far] = edges();
    let header = Header::new(at(&origin, "app"), at(&far, "work"), Role::OneWay, lifetime);
    let payload = Payload { body: number.to_string().into(), ..Payload::default() };
    let own_id = OwnId {
        text: number.to_string(),
        kind: IdKind::IdempotencyKey,
        content: [0; 32],
        headers: Default::default(),
        place: 0,
        without_credentials: None,
        also_under: None,
    };
    let (sender, submission) = (
        caller(&origin),
        Submission { own_id: Some(own_id), ..Draft { header: header.into(), payload }.into() },
    );
    match network.node(&origin).take_in(move |core| core.accept(&sender, submission)) {
        Some(Ok(admission)) => {
            history.resends +=
                u32::from(!history.accepted.insert(number) && !admission.is_duplicate);
        }
        Some(Err(refusal)) => {
            history.superseded += u32::from(refusal.to_string().contains("superseded"))
        }
        None => {}
    }
}

fn consume(network: &mut Network, history: &mut History, settlement: Settlement) {
    let [_, far] = edges();
    let (node, is_run) = (far.clone(), matches!(settlement, Settlement::Acknowledge));
    let settled = network.node(&far).run(move |core| {
        let taken = take(core, &node, "work", usize::MAX, None);
        Vec::from_iter(taken.into_iter().map(|(lease, delivery)| {
            core.settle(&caller(&node), vec![lease], &settlement).unwrap();
            number(delivery)
        }))
    });
    for number in settled.into_iter().flatten().filter(|_| is_run) {
        *history.runs.entry(number).or_default() += 1;
    }
}

fn redrive(network: &mut Network, node: &NodeName, cause: Option<Cause>) {
    let selection = Selection { cause, ..Selection::default() };
    let operator = Caller::operator(node);
    network
        .node(node)
        .run(move |core| drop(core.dispose(&operator, &selection, &Disposal::Redrive, 0)));
}

fn run(seed: u64) -> History {
    let (mut network, mut history) = (Network::new(seed, edge_settings, None), History::default());
    for step in 0..2000_u64 {
        let (edge, number) = (network.rng.choice(edges()).unwrap(), network.rng.u64(..=step / 100));
        match network.rng.u8(..60) {
            0..10 => {
                let lifetime = if network.rng.u8(..5) == 0 { SHORT } else { LONG };
                send(&mut network, &mut history, number, lifetime);
            }
            10..15 => consume(
                &mut network,
                &mut history,
                Settlement::Reject(Reason::new(Cause::Rejected, "")),
            ),
            15 => consume(&mut network, &mut history, Settlement::Acknowledge),
            16..19 => {
                // Nobody can know whether an unconfirmed message ran, so a careful operator leaves those.
                let cause = network.rng.choice([Cause::Rejected, Cause::Expired]);
                redrive(&mut network, &edge, cause);
            }
            _ => network.step(),
        }
    }
    network.mend_disks();
    for _ in 0..300 {
        network.flow_without("", Duration::from_secs(3));
        let is_quiet = network.is_quiet();
        consume(&mut network, &mut history, Settlement::Acknowledge);
        if is_quiet {
            break;
        }
    }
    let dead = promises::dead_letters(&mut network);
    for number in &history.accepted {
        let runs = history.runs.get(number).copied().unwrap_or(0);
        assert!(
            runs == 1 || (runs == 0 && dead.contains_key(number)),
            "seed {seed}: {number} ran {runs} times"
        );
    }
    history
}

#[test]
fn a_resend_and_a_redrive_never_both_run_and_neither_loses_the_message() {
    let histories = Vec::from_iter(seeds(25).map(run));
    assert!(histories.iter().any(|it| it.resends > 0));
    assert!((0..500).any(|seed| run(seed).superseded > 0));
}

#[test]
fn a_resend_that_expires_behind_a_gap_leaves_no_second_dead_letter() {
    let settings = |other: &str| edge_settings(other) + "archive = {}\n";
    for is_redriven_first in [true, false] {
        let (mut network, [_, far]) = (Network::chain(0, settings), edges());
        let mut history = History::default();
        send(&mut network, &mut history, 1, LONG);
        network.flow_briefly_without("", 30);
        consume(&mut network, &mut history, Settlement::Reject(Reason::new(Cause::Rejected, "")));
        network.flow_briefly_without("", 30);
        // The gap: a relay loses the next message with its disk.
        send(&mut network, &mut history, 2, LONG);
        network.flow_briefly_without("b", 2);
        network.start("a".parse().unwrap(), MemoryStorage::default());
        send(&mut network, &mut history, 1, SHORT);
        network.flow_briefly_without("b", 3);
        if is_redriven_first {
            redrive(&mut network, &far, None);
        }
        network.flow_briefly_without("ship", 50);
        redrive(&mut network, &far, None);
        consume(&mut network, &mut history, Settlement::Acknowledge);
        assert_eq!((history.resends, history.runs), (1, [(1, 1)].into()));
        let (node, operator) = (network.node(&far), Caller::operator(&far));
        let archived =
            node.run(move |core| core.archive().search(&operator, &Search::default(), 0).unwrap());
        assert_eq!(archived.unwrap().found.len(), 2);
    }
}

#[test]
fn content_under_an_id_that_is_known_to_be_fixed_is_a_retry_only_for_a_while() {
    let (mut network, [origin, far]) = (Network::chain(0, edge_settings), edges());
    let is_duplicate = |network: &mut Network, id: &str, content: u8| {
        let header = Header::new(at(&origin, "app"), at(&far, "work"), Role::OneWay, LONG);
        let draft = Draft { header: header.into(), payload: Payload::default() };
        let own_id = OwnId {
            text: id.into(),
            kind: IdKind::MessageId,
            content: [content; 32],
            headers: Default::default(),
            place: 0,
            without_credentials: None,
            also_under: None,
        };
        let (sender, submission) =
            (caller(&origin), Submission { own_id: Some(own_id), ..draft.into() });
        let admitted = network.node(&origin).take_in(move |core| core.accept(&sender, submission));
        admitted.unwrap().unwrap().is_duplicate
    };
    for (minutes_later, id, content, expected) in [
        (0, "unique", 1, false),
        (0, "fixed", 1, false),
        (0, "fixed", 2, false),
        (4, "fixed", 2, true),
        (2, "fixed", 2, false),
        (6, "fixed", 2, false),
        (0, "unique", 1, true),
    ] {
        network.sleep(Duration::from_mins(minutes_later));
        assert_eq!(is_duplicate(&mut network, id, content), expected, "{id} {content}");
    }
}
