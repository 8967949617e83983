//! Adds up a message's reports one by one, and says what is certain so far. Its size follows the
//! condition and not the log, so the thousandth receipt costs what the first did.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::party::Party;
use crate::model::{
    Address, Criterion, Event, Happening, Leaf, Manner, Meaning, NodeName, Outcome, Reason, Report,
    Rule, Stage,
};

#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub struct Tally {
    /// The marks, by the index of their parts.
    #[n(0)]
    marks: Vec<Mark>,
    #[n(1)]
    nodes: BTreeMap<NodeName, Progress>,
}

#[derive(Clone, Debug, Default, Serialize, Encode, Decode)]
struct Mark {
    /// Who has met it; no more of them than it takes to decide.
    #[n(0)]
    parties: BTreeSet<Party>,
    /// For a leaf: the copies that could still meet it, and how the last of them ended.
    #[n(1)]
    copies: i64,
    #[n(2)]
    ending: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Encode, Decode)]
struct Progress {
    /// The age at which the first copy left for it.
    #[n(0)]
    involved: Option<Duration>,
    /// Copies sent to it, less those that it has routed.
    #[n(1)]
    unrouted: i64,
    #[n(2)]
    silent: Option<Duration>,
    #[n(3)]
    unanswered: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Confirmed,
    /// A node that did not answer is taken to have had nothing to say.
    Presumed,
}

/// Where one part stands.
pub struct EvaluationStanding<'a> {
    pub part: &'a Criterion,
    pub state: Outcome,
    pub detail: String,
}

impl Tally {
    pub fn new(root: &Criterion, addressed: &NodeName) -> Self {
        let first = Progress { involved: Some(Duration::ZERO), unrouted: 1, ..Progress::default() };
        Self {
            marks: vec![Mark::default(); root.walk().len()],
            nodes: [(addressed.clone(), first)].into(),
        }
    }

    pub fn add(&mut self, root: &Criterion, report: &Report) {
        let age = Some(report.age);
        let (Happening::Forwarded(node)
        | Happening::Routed(node)
        | Happening::Silent(node)
        | Happening::Unanswered(node)) = &report.what
        else {
            self.mark(root, report);
            return;
        };
        let progress = self.nodes.entry(node.clone()).or_default();
        match report.what {
            Happening::Forwarded(_) => {
                progress.unrouted += 1;
                progress.involved = progress.involved.into_iter().chain(age).min();
            }
            Happening::Routed(_) => progress.unrouted -= 1,
            Happening::Silent(_) => progress.silent = progress.silent.max(age),
            _ => progress.unanswered = progress.unanswered.max(age),
        }
    }

    /// Gives the party that has met the part by this report, if it is a leaf.
    fn mark(&mut self, part: &Criterion, report: &Report) -> Option<Party> {
        if let Rule::Leaf(leaf) = &part.rule {
            return self.marks[part.index].note(leaf, report);
        }
        for member in &part.members {
            let party = self.mark(member, report).filter(|_| member.counted_leaf().is_some());
            let parties = &mut self.marks[part.index].parties;
            if let Rule::Count { least, most } = part.rule
                && parties.len() < most.map_or(least, |most| most + 1) as usize
            {
                parties.extend(party);
            }
        }
        None
    }

    pub fn never_reached(&self, node: &NodeName, lifetime: Duration) -> bool {
        self.is_silent(node, lifetime, Evidence::Confirmed)
            && self.nodes.get(node).is_some_and(|progress| progress.unrouted > 0)
    }

    fn is_silent(&self, node: &NodeName, window: Duration, evidence: Evidence) -> bool {
        self.nodes.get(node).is_some_and(|progress| {
            let presumed = progress.unanswered.filter(|_| evidence == Evidence::Presumed);
            progress.silent.max(presumed) >= Some(window)
        })
    }

    /// The nodes that had a copy, or had one coming, by this age.
    fn involved(&self, window: Duration) -> impl Iterator<Item = &NodeName> {
        let in_time = move |(_, progress): &(_, &Progress)| {
            progress.involved.is_some_and(|age| age <= window)
        };
        self.nodes.iter().filter(in_time).map(|(node, _)| node)
    }

    /// Whether a report that meets it may yet come.
    fn is_open(&self, part: &Criterion, evidence: Evidence) -> bool {
        let (Rule::Leaf(leaf), mark) = (&part.rule, &self.marks[part.index]) else { return false };
        let is_routed = self.nodes.values().all(|progress| progress.unrouted <= 0);
        let knows_its_copies = is_routed || (leaf.queue.is_some() && mark.ending.is_some());
        let is_silent = |node| self.is_silent(node, leaf.window, evidence);
        let is_over =
            leaf.node().is_some_and(is_silent) || self.involved(leaf.window).all(is_silent);
        !(is_over || (knows_its_copies && mark.copies <= 0))
    }

    /// `None` while it is not certain.
    fn holds(&self, part: &Criterion, evidence: Evidence) -> Option<bool> {
        let members: Vec<_> =
            part.members.iter().map(|member| (member, self.holds(member, evidence))).collect();
        let by_rule = match part.rule {
            Rule::Leaf(_) if !self.marks[part.index].parties.is_empty() => Some(true),
            Rule::Leaf(_) => (!self.is_open(part, evidence)).then_some(false),
            Rule::All => Some(true),
            Rule::Any => {
                every(members.iter().map(|(_, holds)| holds.map(|holds| !holds))).map(|none| !none)
            }
            Rule::Count { least, most } => {
                let (low, high) = self.count(part, &members, evidence);
                let allowed = least as usize..=most.map_or(usize::MAX, |most| most as usize);
                let is_out = high < *allowed.start() || low > *allowed.end();
                (is_out || (allowed.contains(&low) && allowed.contains(&high))).then_some(!is_out)
            }
        };
        let required =
            members.iter().filter(|(member, _)| member.is_required).map(|(_, holds)| *holds);
        every(required.chain([by_rule])).map(|is_true| is_true == (part.means == Meaning::Success))
    }

    /// What the count is at least, and the most that it can become.
    fn count(
        &self,
        part: &Criterion,
        members: &[(&Criterion, Option<bool>)],
        evidence: Evidence,
    ) -> (usize, usize) {
        let parties = &self.marks[part.index].parties;
        let mut low = parties.len();
        let mut undecided = 0;
        let mut awaited = BTreeSet::new();
        for (member, holds) in members {
            match (member.counted_leaf(), holds) {
                (Some(leaf), _) if self.is_open(member, evidence) => {
                    let party = leaf
                        .sole_party()
                        .filter(|party| !party.name.is_anonymous() || leaf.event == Event::Arrived)
                        .map(Party::named);
                    awaited.extend(
                        party
                            .as_ref()
                            .is_none_or(|party| !parties.contains(party))
                            .then_some(party),
                    );
                }
                (None, Some(true)) => low += 1,
                (None, None) => undecided += 1,
                _ => {}
            }
        }
        (low, if awaited.contains(&None) { usize::MAX } else { low + undecided + awaited.len() })
    }

    /// The outcome and its reason, once it is certain. Silence from a node never makes a success.
    pub fn verdict(&self, root: &Criterion) -> Option<(Outcome, String)> {
        match (self.holds(root, Evidence::Confirmed), self.holds(root, Evidence::Presumed)) {
            (Some(true), _) => Some((Outcome::Success, "the condition holds".into())),
            (Some(false), _) => Some((Outcome::Failure, self.blame(root))),
            (None, None) => None,
            (None, Some(true)) if self.open_leaves(root).next().is_some() => None,
            (None, Some(_)) => {
                let mute =
                    self.nodes.iter().filter(|(_, progress)| progress.unanswered > progress.silent);
                let mute = Vec::from_iter(mute.map(|(node, _)| format!("`{node}`"))).join(", ");
                Some((
                    Outcome::Failure,
                    format!("unconfirmed: no word came from {mute} within the grace"),
                ))
            }
        }
    }

    /// Names the deepest part that makes a failed one fail.
    fn blame(&self, part: &Criterion) -> String {
        let is_culprit = |member: &&Criterion| {
            member.is_required
                && part.means == Meaning::Success
                && self.holds(member, Evidence::Confirmed) == Some(false)
        };
        let own = || {
            let place = if part.index == 0 {
                "the condition".into()
            } else {
                format!("part {}", part.path)
            };
            format!("{place} ({part}) failed: {}", self.standing(part).detail)
        };
        part.members.iter().find(is_culprit).map_or_else(own, |member| self.blame(member))
    }

    pub fn standing<'a>(&self, part: &'a Criterion) -> EvaluationStanding<'a> {
        let mark = &self.marks[part.index];
        let holds = self.holds(part, Evidence::Confirmed);
        let held = part
            .members
            .iter()
            .filter(|member| self.holds(member, Evidence::Confirmed) == Some(true));
        let detail = match (&part.rule, mark.parties.first()) {
            (Rule::All | Rule::Any, _) => {
                format!("{} of {} hold", held.count(), part.members.len())
            }
            (Rule::Count { .. }, _) => {
                format!(
                    "{} counted",
                    mark.parties.len()
                        + held.filter(|member| member.counted_leaf().is_none()).count()
                )
            }
            (Rule::Leaf(_), Some(party)) => format!("met by {party}"),
            (Rule::Leaf(_), None) if holds.is_none() => "no receipt yet".into(),
            (Rule::Leaf(_), None) if mark.copies > 0 => "it did not happen in time".into(),
            (Rule::Leaf(_), None) => mark.ending.clone().unwrap_or_else(|| {
                "no copy got there in time; the log shows any that were lost".into()
            }),
        };
        let state =
            holds.map_or(
                Outcome::Pending,
                |holds| if holds { Outcome::Success } else { Outcome::Failure },
            );
        EvaluationStanding { part, state, detail }
    }

    pub fn open_leaves<'a>(&self, root: &'a Criterion) -> impl Iterator<Item = &'a Leaf> {
        let open = root.walk().into_iter().filter(|part| self.is_open(part, Evidence::Presumed));
        open.filter_map(Criterion::leaf)
    }

    /// Whom to ask about the windows that have closed by this age, and up to which of them.
    pub fn unheard(&self, root: &Criterion, age: Duration) -> BTreeMap<NodeName, Duration> {
        let mut unheard = BTreeMap::new();
        for leaf in self.open_leaves(root).filter(|leaf| leaf.window < age) {
            let nodes = self.involved(leaf.window).chain(leaf.node());
            for node in nodes.filter(|node| !self.is_silent(node, leaf.window, Evidence::Presumed))
            {
                let window = unheard.entry(node.clone()).or_default();
                *window = leaf.window.max(*window);
            }
        }
        unheard
    }
}

impl Mark {
    fn note(&mut self, leaf: &Leaf, Report { age, what }: &Report) -> Option<Party> {
        let is_its = |queue: &Address| {
            leaf.queue.as_ref().is_none_or(|named| named == queue)
                && leaf.node().is_none_or(|node| *node == queue.node)
        };
        let follows_copies = leaf.event != Event::Arrived;
        let party = match what {
            Happening::Arrived(queue) if is_its(queue) && follows_copies => {
                self.copies += 1;
                None
            }
            Happening::Arrived(queue) if is_its(queue) => {
                self.ending = Some("it arrived too late".into());
                Some(Party::named(queue))
            }
            Happening::Handled { queue, recipient, event, manner, subscriber }
                if is_its(queue) && follows_copies =>
            {
                if (*event, *manner, leaf.receipts)
                    == (Event::Processed, Manner::Implicit, Manner::Implicit)
                {
                    self.copies -= 1;
                    let when = if *age > leaf.window { "too late" } else { "instead" };
                    self.ending = Some(format!("{recipient} processed it {when}"));
                }
                let is_who = leaf.recipient.as_ref().is_none_or(|named| named == recipient);
                (is_who && *event >= leaf.event && *manner >= leaf.receipts)
                    .then(|| Party::recipient(recipient, queue, *subscriber))
            }
            Happening::Lost { queue, reason: reason @ Reason { stage, .. } } if is_its(queue) => {
                self.copies -= i64::from(follows_copies && *stage == Stage::InQueue);
                self.ending = Some(format!("the copy for {queue} ended as {reason}"));
                None
            }
            _ => None,
        };
        let party = party.filter(|_| *age <= leaf.window)?;
        if self.parties.is_empty() {
            self.parties.insert(party.clone());
        }
        Some(party)
    }
}

/// "And", where `None` is not known yet.
fn every(values: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let values: Vec<_> = values.collect();
    if values.contains(&Some(false)) {
        Some(false)
    } else {
        (!values.contains(&None)).then_some(true)
    }
}
