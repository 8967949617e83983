use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use proptest::prelude::*;

use super::Tally;
use crate::model::*;

const LIFETIME: Duration = Duration::from_secs(9);

fn criterion(condition: &Condition) -> Result<Criterion, Flaw> {
    Criterion::of(condition, &"a".parse().unwrap(), LIFETIME)
}

/// The rules as the manual states them, on the condition as written and the whole of what happened.
mod reference {
    use super::*;

    fn inheriting(member: &Condition, group: &Condition) -> Condition {
        Condition {
            event: member.event.or(group.event),
            within: member.within.or(group.within),
            receipts: member.receipts.or(group.receipts),
            ..member.clone()
        }
    }

    fn parties(leaf: &Condition, log: &[Report]) -> BTreeSet<String> {
        let is = |named: &Option<Target>, address: &Address| {
            named.as_ref().is_none_or(|named| named.to_string() == address.to_string())
        };
        let mut parties = BTreeSet::new();
        for report in log.iter().filter(|report| report.age <= leaf.within.unwrap_or(LIFETIME)) {
            match (&report.what, leaf.event.unwrap()) {
                (Happening::Arrived(queue), Event::Arrived) if is(&leaf.queue, queue) => {
                    parties.insert(queue.to_string());
                }
                (Happening::Handled { queue, recipient, event, manner, .. }, wanted)
                    if wanted != Event::Arrived
                        && (wanted == Event::Read || *event == Event::Processed)
                        && (leaf.receipts != Some(Manner::Explicit)
                            || *manner == Manner::Explicit)
                        && is(&leaf.queue, queue)
                        && is(&leaf.recipient, recipient) =>
                {
                    let is_unnamed = recipient.name.as_str() == "anonymous";
                    parties.insert(if is_unnamed {
                        format!("the reader of {queue}")
                    } else {
                        recipient.to_string()
                    });
                }
                _ => {}
            }
        }
        parties
    }

    pub fn holds(part: &Condition, log: &[Report]) -> bool {
        let is_count = |part: &Condition| part.at_least.or(part.at_most).is_some();
        let members = |part: &Condition| {
            Vec::from_iter(
                [&part.all, &part.any, &part.of]
                    .into_iter()
                    .flatten()
                    .map(|member| inheriting(member, part)),
            )
        };
        let own = members(part);
        let is_required = |member: &&Condition| {
            member.optional.map_or(!part.all.is_empty(), |optional| !optional)
        };
        let by_rule = if is_count(part) {
            let (mut counted, mut groups) = (BTreeSet::new(), 0);
            if own.is_empty() {
                counted = parties(part, log);
            }
            for member in &own {
                if members(member).is_empty()
                    && !is_count(member)
                    && member.means != Some(Meaning::Failure)
                {
                    counted.extend(parties(member, log));
                } else if holds(member, log) {
                    groups += 1;
                }
            }
            (part.at_least.unwrap_or(0)..=part.at_most.unwrap_or(u32::MAX))
                .contains(&(counted.len() as u32 + groups))
        } else if !part.any.is_empty() {
            own.iter().any(|member| holds(member, log))
        } else {
            !part.all.is_empty() || !parties(part, log).is_empty()
        };
        let is_true = by_rule && own.iter().filter(is_required).all(|member| holds(member, log));
        is_true != (part.means == Some(Meaning::Failure))
    }
}

fn any_condition(rng: &mut fastrand::Rng, depth: u32) -> Condition {
    let mut sometimes =
        |choices: &[&'static str]| rng.choice(choices).copied().filter(|_| rng.u8(..3) == 0);
    let mut part = Condition {
        event: sometimes(&["arrived", "read", "read", "processed"])
            .or((depth == 0).then_some("read"))
            .map(|word| word.parse().unwrap()),
        within: sometimes(&["2s", "4s", "6s"]).map(|text| parse_duration(text).unwrap()),
        receipts: sometimes(&["explicit", "implicit", "implicit"])
            .map(|word| word.parse().unwrap()),
        means: sometimes(&["failure", "success"]).map(|word| word.parse().unwrap()),
        optional: sometimes(&["true", "false"]).filter(|_| depth > 0).map(|word| word == "true"),
        ..Condition::default()
    };
    let [queue, recipient] =
        [sometimes(&["q@a", "r@a", "q@b", "q@c"]), sometimes(&["x@a", "y@a", "x@b"])];
    let kind = rng.u8(if depth < 3 { 0..7 } else { 3..7 });
    let mut members = || Vec::from_iter((0..rng.u8(1..4)).map(|_| any_condition(rng, depth + 1)));
    match kind {
        0 => part.all = members(),
        1 => part.any = members(),
        2 => part.of = members(),
        _ => [part.queue, part.recipient] = [queue, recipient].map(|text| text?.parse().ok()),
    }
    if matches!(kind, 2 | 3) {
        part.at_most = rng.bool().then(|| rng.u32(0..4));
        part.at_least = (part.at_most.is_none() || rng.bool()).then(|| rng.u32(1..4));
    }
    part
}

/// What a node could report of one message, in its order. `a` forwards to `b`, which forwards to `c`.
fn history(
    rng: &mut fastrand::Rng,
    node: &str,
    next: Option<&str>,
    start: u64,
) -> VecDeque<Report> {
    let address = |name: &str| format!("{name}@{node}").parse::<Address>().unwrap();
    let mut events = Vec::new();
    for queue in ["q", "r"].map(address) {
        let lost = |stage| Happening::Lost {
            queue: queue.clone(),
            reason: Reason { stage, ..Reason::new(Cause::Expired, "") },
        };
        match rng.u8(..6) {
            0 => continue,
            1 => events.push((start, lost(Stage::OnTheWay))),
            _ => {
                events.push((start, Happening::Arrived(queue.clone())));
                let mut age = start + 1;
                for _ in 0..rng.u8(..5) {
                    age += rng.u64(..2);
                    let recipient = address(rng.choice(["x", "y", "anonymous"]).unwrap());
                    let handled = |event, manner| Happening::Handled {
                        queue: queue.clone(),
                        recipient: recipient.clone(),
                        event,
                        manner,
                        subscriber: None,
                    };
                    events.push((age, handled(Event::Read, Manner::Implicit)));
                    match rng.u8(..6) {
                        0 => events.push((age, handled(Event::Processed, Manner::Explicit))),
                        1 => {
                            events.push((age, lost(Stage::InQueue)));
                            break;
                        }
                        2 => {
                            events.push((age + 1, handled(Event::Processed, Manner::Implicit)));
                            events.push((age + 2, handled(Event::Processed, Manner::Explicit)));
                            break;
                        }
                        _ => {}
                    }
                }
            }
        }
    }
    events.extend(next.map(|next| (start, Happening::Forwarded(next.parse().unwrap()))));
    events.push((start, Happening::Routed(node.parse().unwrap())));
    events.extend([rng.u64(1..9), 9].map(|age| (age, Happening::Silent(node.parse().unwrap()))));
    events.sort_by_key(|(age, _)| *age);
    events.into_iter().map(|(age, what)| Report { age: Duration::from_secs(age), what }).collect()
}

proptest! {
    #![proptest_config(crate::seeded(6000))]

    #[test]
    fn no_order_of_receipts_gives_a_verdict_that_the_reference_does_not(seed: u64) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let condition = std::iter::repeat_with(|| any_condition(rng, 0)).find(|condition| criterion(condition).is_ok()).unwrap();
        let root = criterion(&condition).unwrap();
        let mut nodes = vec![history(rng, "a", Some("b"), 0), history(rng, "b", Some("c"), 1), history(rng, "c", None, 3)];
        let whole = Vec::from_iter(nodes.iter().flatten().cloned());
        let expected = if reference::holds(&condition, &whole) { Outcome::Success } else { Outcome::Failure };

        let mut tally = Tally::new(&root, &"a".parse().unwrap());
        while let Some(node) = rng.choice(0..nodes.len()) {
            tally.add(&root, &nodes[node].pop_front().unwrap());
            nodes.retain(|reports| !reports.is_empty());
            let verdict = tally.verdict(&root).map(|(outcome, _)| outcome);
            prop_assert!(verdict == Some(expected) || (verdict.is_none() && !nodes.is_empty()), "{verdict:?} {condition:?} {whole:?}");
        }
    }
}

#[test]
fn silence_beyond_the_grace_is_never_a_success() {
    let root = criterion(&"at_most = 1\nevent = 'read'".parse().unwrap()).unwrap();
    let mut tally = Tally::new(&root, &"a".parse().unwrap());
    tally.add(&root, &Report { age: LIFETIME, what: Happening::Unanswered("a".parse().unwrap()) });
    assert_eq!(tally.verdict(&root).unwrap().0, Outcome::Failure);
}

#[test]
fn a_flaw_is_named_with_its_part() {
    for (text, expected) in [
        ("all = []", "the condition: it needs an `event`"),
        (
            "any = [{ event = 'read' }, { queue = 'q' }]",
            "part 2 of the condition: it needs an `event`",
        ),
        (
            "event = 'read'\nall = [{ all = [{ within = '0s' }] }]",
            "part 1.1 of the condition: `within`",
        ),
        ("event = 'read'\nat_least = 3\nat_most = 2", "`at_least` is above"),
        (
            "event = 'read'\nat_least = 2\nof = [{ recipient = 'x' }, { recipient = 'x' }]",
            "names only 1",
        ),
        ("event = 'read'\nat_most = 0\nof = [{ recipient = 'x', optional = false }]", "requires 1"),
        ("event = 'read'\nall = [{}, { means = 'failure' }]", "both to happen and not to"),
        ("event = 'read'\nall = [{ optional = true }]", "every member is optional"),
        ("event = 'read'\nall = [{}]\nany = [{}]", "a group has"),
        ("event = 'arrived'\nrecipient = 'x'", "arrives at a queue"),
        ("event = 'read'\nrecipient = 'x@a'\nqueue = 'q@b'", "another node"),
    ] {
        let flaw = criterion(&text.parse().unwrap()).expect_err(text).to_string();
        assert!(flaw.contains(expected), "{flaw}");
    }
}
