//! Holds what became of a request against what its fixture expects.

use std::collections::BTreeSet;

use super::fixture::Request;
use super::fixture::compare::{difference, lines};
use crate::envelope::fault::Problem;
use crate::model::{Address, Answer, Cause, Outcome, Payload};
use crate::recording::Expect;
use crate::soap::select::Path;

#[derive(Default)]
pub struct Observed {
    pub fault: Option<Problem>,
    pub reply: Option<Answer>,
    /// A live network's queues cannot be seen, so there this is `None`.
    pub arrivals: Option<Vec<Arrived>>,
    pub must_reach: Option<Address>,
    pub is_unconfirmed: bool,
    pub dead_letter: Option<(Cause, String)>,
    pub outcome: Option<(Outcome, String)>,
}

pub struct Arrived {
    pub queue: Address,
    pub payload: Payload,
    pub as_sent: Payload,
    pub is_overtaken: bool,
    pub is_rewritten: bool,
}

impl Observed {
    fn queues(&self) -> Option<BTreeSet<Address>> {
        Some(self.arrivals.as_ref()?.iter().map(|arrived| arrived.queue.clone()).collect())
    }
}

/// Broken promises, which `--update` cannot accept.
pub fn faults(request: &Request, observed: &Observed, ignored: &[Path]) -> Vec<String> {
    let mut faults = Vec::from_iter(
        observed.is_unconfirmed.then(|| "its node never confirmed that it arrived".to_owned()),
    );
    for Arrived { queue, payload, as_sent, is_overtaken, is_rewritten } in
        observed.arrivals.iter().flatten()
    {
        let readdressed = ["header:To", "header:ReplyTo/Address", "header:FaultTo/Address"]
            .into_iter()
            .flat_map(str::parse);
        let ignored = Vec::from_iter(
            ignored
                .iter()
                .cloned()
                .chain(readdressed.filter(|_| *is_rewritten && request.arrives.is_none())),
        );
        let changes = difference(request.arrives.as_ref().unwrap_or(as_sent), payload, &ignored);
        faults
            .extend(changes.map(|changes| format!("what arrived at {queue} differs:\n{changes}")));
        faults
            .extend(is_overtaken.then(|| format!("it arrived at {queue} behind a later message")));
    }
    if request.arrives.is_some() && observed.arrivals.as_ref().is_some_and(Vec::is_empty) {
        faults.push("`arrives` cannot be checked: it reached no queue that is read".into());
    }
    faults
}

pub fn unmet(request: &Request, observed: &Observed, ignored: &[Path]) -> Vec<String> {
    let expect = &request.expect;
    let mut unmet = Vec::new();
    let mut compare = |what: &str, expected: Option<String>, actual: Option<(String, String)>| {
        if expected.as_ref() != actual.as_ref().map(|(word, _)| word) {
            let actual = actual.map_or("none".into(), |(word, why)| format!("{word} ({why})"));
            unmet.push(format!(
                "{what}: expected {}, got {actual}",
                expected.as_deref().unwrap_or("none")
            ));
        }
    };
    compare(
        "fault",
        expect.fault.clone(),
        observed.fault.as_ref().map(|fault| (fault.code.clone(), fault.to_string())),
    );
    // A caller learns of a dead letter by its fault, so expecting that says it all.
    if expect.fault.is_none() || expect.dead_letter.is_some() {
        let actual = observed.dead_letter.clone().map(|(cause, why)| (cause.to_string(), why));
        compare("dead letter", expect.dead_letter.map(|cause| cause.to_string()), actual);
    }
    if let Some(outcome) = expect.outcome {
        compare(
            "outcome",
            Some(outcome.to_string()),
            observed.outcome.clone().map(|(outcome, why)| (outcome.to_string(), why)),
        );
    }
    let is_meant_to_arrive = expect.fault.is_none() && expect.dead_letter.is_none();
    let expected = expect.queues.clone().or_else(|| {
        observed.must_reach.clone().filter(|_| is_meant_to_arrive).map(|queue| [queue].into())
    });
    if let Some((expected, actual)) =
        expected.zip(observed.queues()).filter(|(expected, actual)| expected != actual)
    {
        let [expected, actual] = [expected, actual]
            .map(|queues| queues.iter().map(|queue| format!("{queue}\n")).collect::<String>());
        unmet.push(format!("the queues that got it differ:\n{}", lines(&expected, &actual)));
    }
    if let Some((expected, actual)) =
        request.reply.as_ref().or(request.answer.as_ref()).zip(observed.reply.as_ref())
    {
        unmet.extend(
            (expected.status != actual.status)
                .then(|| format!("status: expected {}, got {}", expected.status, actual.status)),
        );
        unmet.extend(
            difference(&expected.payload, &actual.payload, ignored)
                .map(|changes| format!("the reply differs:\n{changes}")),
        );
    } else if request.reply.is_some() {
        unmet.push("a reply was expected, and none came".into());
    }
    unmet
}

/// The expectations that these results meet, and the reply if it needs a file of its own.
pub fn accept(request: &Request, observed: &Observed) -> (Expect, Option<Answer>) {
    let is_known =
        |reply: &Answer| {
            request.reply.as_ref().or(request.answer.as_ref()).is_some_and(|known| {
                (known.status, &known.payload) == (reply.status, &reply.payload)
            })
        };
    let expect = Expect {
        queues: observed.queues().or_else(|| request.expect.queues.clone()),
        arrives: request.expect.arrives.clone(),
        reply: observed.reply.as_ref().and(request.expect.reply.clone()),
        fault: observed.fault.as_ref().map(|fault| fault.code.clone()),
        dead_letter: observed.dead_letter.as_ref().map(|(cause, _)| *cause),
        outcome: observed.outcome.as_ref().map(|(outcome, _)| *outcome),
    };
    (expect, observed.reply.clone().filter(|reply| !is_known(reply)))
}
