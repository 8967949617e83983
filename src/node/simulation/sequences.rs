//! A client numbers its messages for one edge, and the other edge numbers them for a service.
//! Requests and answers are lost and repeated at both ends, and any node may die.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::applications::{at, caller, edges, number, take, with_parts};
use super::network::Network;
use super::promises::promise;
use crate::engine::Settlement;
use crate::engine::queue::Return;
use crate::engine::sequence::{Binding, Numbered, Numbers, Reference, Remote, Terms};
use crate::model::{Header, RmVersion, Role};
use crate::soap::Version;

const MESSAGES: u64 = 25;

#[derive(Default)]
struct Ends {
    acknowledged: Numbers,
    /// What the service has had in each of its sequences.
    taken: BTreeMap<String, BTreeSet<u64>>,
    runs: Vec<u64>,
    duplicates: u32,
}

fn sequence() -> Reference {
    Reference { id: [1; 16], endpoint: "orders".parse().unwrap(), version: RmVersion::V11 }
}

impl Ends {
    /// Any number near the front, whether or not it is acknowledged.
    fn send(&mut self, network: &mut Network) {
        let ([ship, shore], front) = (edges(), self.acknowledged.unbroken());
        let number = network.rng.u64(front.saturating_sub(2)..front + 6).clamp(1, MESSAGES);
        let header = Header::new(
            at(&ship, "app"),
            at(&shore, "work"),
            Role::OneWay,
            Duration::from_hours(100),
        );
        let Some(draft) = with_parts(network, header, &format!("{number:04}")) else { return };
        let (sender, numbered) =
            (caller(&ship), Numbered { sequence: sequence(), number, is_last: false });
        let taken = network
            .node(&ship)
            .take_in(move |core| core.accept_numbered(&sender, &numbered, Some(draft.into())));
        if let Some(Ok(taken)) = taken.filter(|_| network.rng.u8(..4) > 0) {
            self.acknowledged = taken.standing.received;
        }
    }

    fn push(&mut self, network: &mut Network) {
        let ([_, shore], identifier) = (edges(), network.rng.u64(..).to_string());
        let (node, pusher) = (shore.clone(), caller(&shore));
        let assigned = network.node(&shore).run(move |core| {
            let (lease, delivery) = take(core, &node, "work", 1, None).pop()?;
            let binding = Binding {
                url: String::new(),
                version: RmVersion::V11,
                soap: Version::V12,
                addressing: String::new(),
            };
            let mut assign = |created| {
                core.sequences()
                    .assign_number(&caller(&node), &lease, binding.clone(), created)
                    .unwrap()
            };
            let assignment = assign(None).or_else(|| {
                assign(Some(Remote { identifier, offer: None, is_for_calls: false }))
            })?;
            Some((lease, assignment, number(delivery)))
        });
        let Some((lease, assignment, message)) = assigned.flatten() else { return };
        let arrives = network.rng.u8(..5) > 0;
        if arrives {
            let taken = self.taken.entry(assignment.remote.identifier).or_default();
            assert!(assignment.number <= taken.len() as u64 + 1, "a gap holds a message up");
            match taken.insert(assignment.number) {
                true => self.runs.push(message),
                false => self.duplicates += 1,
            }
        }
        network.step();
        let is_heard = arrives && network.rng.u8(..4) > 0;
        let settlement = if is_heard {
            Settlement::Acknowledge
        } else {
            Settlement::Release(Return::ToItsPlace)
        };
        network.node(&shore).run(move |core| drop(core.settle(&pusher, vec![lease], &settlement)));
    }
}

fn run(seed: u64) -> Result<u32, String> {
    let (mut network, mut ends) =
        (Network::small(seed, |_| "queues.work = {}\n".into(), None), Ends::default());
    let ([ship, _], Reference { id, endpoint, version }) = (edges(), sequence());
    let (sender, terms) = (caller(&ship), Terms { endpoint, version, offer: None, lifetime: None });
    network
        .node(&ship)
        .run(move |core| core.sequences().create(&sender, id, terms))
        .unwrap()
        .unwrap();
    for _ in 0..400 {
        match network.rng.u8(..4) {
            0 => ends.send(&mut network),
            1 => ends.push(&mut network),
            _ => network.step(),
        }
    }
    for _ in 0..1000 {
        network.mend_disks();
        if ends.acknowledged.unbroken() == MESSAGES && network.is_quiet() {
            break;
        }
        ends.send(&mut network);
        network.flow_without("", Duration::from_millis(500));
        ends.push(&mut network);
    }
    promise!(ends.runs.iter().copied().eq(1..=MESSAGES), "the service ran {:?}", ends.runs);
    Ok(ends.duplicates)
}

#[test]
fn numbered_messages_run_once_and_in_order_from_inside_one_application_to_the_other() {
    assert_eq!(super::first_faults(40, |seed| run(seed).map(drop)), []);
    assert!(run(0).unwrap() > 0);
}
