//! Counting conditions, through real nodes, against a plain count of who read.

use std::collections::BTreeSet;
use std::time::Duration;

use super::applications::{at, caller, edges, take};
use super::network::Network;
use crate::engine::access::{Caller, Proof};
use crate::engine::condition::ConditionRequest;
use crate::engine::intake::Submission;
use crate::model::{Condition, Draft, Event, Header, Manner, Outcome, Payload, Role, Watched};

const WINDOW: Duration = Duration::from_secs(600);

/// From `all`, a message reaches three queues and a channel on each edge.
fn settings(other: &str) -> String {
    format!(
        "queues = {{ q0 = {{}}, q1 = {{}}, q2 = {{}} }}\n\
channels = [{{ pattern = 'news', publish = ['*@*'], subscribe = ['*'] }}]\n\
exchanges.near = {{ type = 'fanout', bindings = [{{ to = 'q0' }}, {{ to = 'q1' }}, {{ to = 'q2' }}, {{ to = 'news' }}] }}\n\
exchanges.all = {{ type = 'fanout', bindings = [{{ to = 'near' }}, {{ to = 'near@{other}' }}] }}\n"
    )
}

/// It gives the outcome, and the one that the model expects.
fn run(seed: u64) -> (Outcome, Outcome) {
    let (mut network, [origin, far]) = (Network::chain(seed, settings), edges());
    let mut rng = network.rng.fork();
    let (least, span, manner) =
        (rng.u32(1..7), rng.u32(..4), rng.choice([Manner::Implicit, Manner::Explicit]).unwrap());
    let condition = Condition {
        event: Some(Event::Read),
        within: Some(WINDOW),
        receipts: Some(manner),
        at_least: Some(least),
        at_most: Some(least + span),
        ..Condition::default()
    };
    let header = Header::new(at(&origin, "app"), at(&far, "all"), Role::OneWay, 10 * WINDOW);
    let submission = Submission {
        condition_request: ConditionRequest::of(None, Some(condition), None),
        ..Draft {
            header: header.into(),
            payload: Payload { body: "1".into(), ..Payload::default() },
        }
        .into()
    };
    let sender = caller(&origin);
    let id = network
        .node(&origin)
        .take_in(move |core| core.accept(&sender, submission))
        .unwrap()
        .unwrap()
        .id();
    (0..20).for_each(|_| network.flow_without("", Duration::from_millis(10)));

    let mut counted = BTreeSet::new();
    for node in edges() {
        let home = node.clone();
        let copies = network
            .node(&node)
            .run(move |core| {
                ["q0", "q1", "q2"]
                    .map(|queue| take(core, &home, queue, 1, None).remove(0).1.watched.unwrap())
            })
            .unwrap();
        let post = Watched { queue: at(&node, "news"), ..copies[0].clone() };
        let readings = copies.into_iter().chain(vec![post; rng.usize(..4)]);
        for (place, copy) in readings.enumerate() {
            let Some(name) = rng
                .choice([None, None, Some("x"), Some("y"), Some("anonymous"), Some("anonymous")])
                .unwrap()
            else {
                continue;
            };
            let reader = Caller { address: at(&node, name), proof: Proof::Word };
            // A queue may hand its copy out again.
            let (times, sends_receipt) = (if place < 3 { rng.u8(1..3) } else { 1 }, rng.bool());
            network.node(&node).run(move |core| {
                (0..times).for_each(|_| core.conditions().note_read(&copy, &reader.address));
                if sends_receipt {
                    core.conditions().confirm(&reader, id, Event::Read).unwrap();
                }
            });
            if sends_receipt || manner == Manner::Implicit {
                counted.insert((node.clone(), name, (name == "anonymous").then_some(place)));
            }
        }
    }
    (0..40).for_each(|_| network.flow_without("", WINDOW / 10));
    let sender = caller(&origin);
    let assessment = network
        .node(&origin)
        .run(move |core| core.conditions().assessment(&sender, id, 0))
        .unwrap()
        .unwrap()
        .unwrap();
    let holds = (least..=least + span).contains(&(counted.len() as u32));
    (assessment.outcome, if holds { Outcome::Success } else { Outcome::Failure })
}

#[test]
fn each_unnamed_reader_counts_one_and_each_named_one_once() {
    let mut seen = BTreeSet::new();
    for seed in super::seeds(25).flat_map(|seed| 6 * seed..6 * seed + 6) {
        let (outcome, expected) = run(seed);
        assert_eq!(outcome, expected, "seed {seed}");
        seen.insert(outcome);
    }
    assert_eq!(seen.len(), 2);
}
