//! A condition that has been checked, with all that its groups pass down filled in.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::{Address, Condition, Event, Invalid, Manner, Meaning, NodeName};

const MAX_PARTS: usize = 1000;
const MAX_DEPTH: usize = 16;
const MAX_COUNT: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Criterion {
    /// Its place in a walk of the tree, parents first.
    pub index: usize,
    pub path: Path,
    pub rule: Rule,
    pub means: Meaning,
    pub is_required: bool,
    pub members: Vec<Criterion>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    Leaf(Leaf),
    All,
    Any,
    Count { least: u32, most: Option<u32> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub queue: Option<Address>,
    pub recipient: Option<Address>,
    pub event: Event,
    pub window: Duration,
    pub receipts: Manner,
}

/// The way from the root: each step's key, and the member's index under it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(pub Vec<(&'static str, usize)>);

#[derive(Debug)]
pub struct Flaw {
    pub path: Path,
    pub cause: String,
}

impl Leaf {
    /// The one node that can report on it, if it names one.
    pub fn node(&self) -> Option<&NodeName> {
        self.queue.as_ref().or(self.recipient.as_ref()).map(|address| &address.node)
    }

    /// Whom it counts, if that can be only one. An arrival counts its queue.
    pub fn sole_party(&self) -> Option<&Address> {
        if self.event == Event::Arrived { self.queue.as_ref() } else { self.recipient.as_ref() }
    }
}

impl Criterion {
    pub fn of(condition: &Condition, home: &NodeName, lifetime: Duration) -> Result<Self, Flaw> {
        let above = Inherited { event: None, window: lifetime, receipts: Manner::Implicit };
        let root = Builder { home, parts: 0 }.part(condition, Path::default(), above, true)?;
        if !root.is_required {
            return Err(Flaw { path: root.path, cause: "only a member can be optional".into() });
        }
        Ok(root)
    }

    /// Itself and all below it, in the order of their indexes.
    pub fn walk(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.members.iter().flat_map(Self::walk)).collect()
    }

    pub fn leaf(&self) -> Option<&Leaf> {
        if let Rule::Leaf(leaf) = &self.rule { Some(leaf) } else { None }
    }

    /// In a count, such a member adds its recipients. Any other adds one when it holds.
    pub fn counted_leaf(&self) -> Option<&Leaf> {
        self.leaf().filter(|_| self.means == Meaning::Success)
    }

    fn impossibility(&self) -> Option<String> {
        let required = || self.members.iter().filter(|member| member.is_required);
        let is_opposed = |one: &&Self| {
            required().any(|other| other.rule == one.rule && other.means != one.means)
        };
        if let Some(one) = required().filter(|one| one.leaf().is_some()).find(is_opposed) {
            return Some(format!("part {} is required both to happen and not to", one.path));
        }
        let parties = |members: &mut dyn Iterator<Item = &Self>| {
            let mut named = BTreeSet::new();
            let is_new = |member: &&Self| {
                member.counted_leaf().is_none_or(|leaf| named.insert(leaf.sole_party().cloned()))
            };
            (members.filter(is_new).count(), named.contains(&None))
        };
        match &self.rule {
            Rule::Leaf(leaf) => leaf.impossibility(),
            Rule::All if required().next().is_none() => Some("every member is optional".into()),
            Rule::All | Rule::Any => None,
            &Rule::Count { least, most } => {
                let (possible, is_open_ended) = parties(&mut self.members.iter());
                let (needed, may_overlap) = parties(&mut required());
                if least.max(most.unwrap_or(0)) > MAX_COUNT {
                    Some(format!("a count is at most {MAX_COUNT}"))
                } else if most.is_some_and(|most| least > most) {
                    Some("`at_least` is above `at_most`".into())
                } else if least == 0 && most.is_none() {
                    Some("`at_least = 0` asks for nothing".into())
                } else if !is_open_ended && least as usize > possible {
                    Some(format!("it asks for {least} recipients, and names only {possible}"))
                } else {
                    let needed = needed - usize::from(may_overlap && needed > 1);
                    most.filter(|most| needed > *most as usize)
                        .map(|most| format!("it allows {most} recipients, and requires {needed}"))
                }
            }
        }
    }
}

impl Leaf {
    fn impossibility(&self) -> Option<String> {
        let needs_recipient = self.recipient.is_some() || self.receipts == Manner::Explicit;
        match (&self.queue, &self.recipient) {
            _ if self.window.is_zero() => Some("`within` must be above zero".into()),
            _ if self.event == Event::Arrived && needs_recipient => Some(
                "a message arrives at a queue; of a recipient, ask `read` or `processed`".into(),
            ),
            (Some(queue), Some(recipient)) if queue.node != recipient.node => {
                Some(format!("{recipient} cannot read from {queue}, which is on another node"))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
struct Inherited {
    event: Option<Event>,
    window: Duration,
    receipts: Manner,
}

struct Builder<'a> {
    home: &'a NodeName,
    parts: usize,
}

impl Builder<'_> {
    fn part(
        &mut self,
        condition: &Condition,
        path: Path,
        above: Inherited,
        is_required: bool,
    ) -> Result<Criterion, Flaw> {
        let flaw = |cause: &str| Flaw { path: path.clone(), cause: cause.into() };
        let index = self.parts;
        self.parts += 1;
        if self.parts > MAX_PARTS || path.0.len() > MAX_DEPTH {
            return Err(flaw(&format!(
                "over the limit of {MAX_PARTS} parts or {MAX_DEPTH} levels"
            )));
        }
        let Condition { queue, recipient, at_least, at_most, all, any, of, .. } = condition;
        let own = Inherited {
            event: condition.event.or(above.event),
            window: condition.within.unwrap_or(above.window),
            receipts: condition.receipts.unwrap_or(above.receipts),
        };
        let count = at_least
            .or(*at_most)
            .map(|_| Rule::Count { least: at_least.unwrap_or(0), most: *at_most });
        let is_named = queue.is_some() || recipient.is_some();
        let unlisted = [Condition {
            queue: queue.clone(),
            recipient: recipient.clone(),
            ..Condition::default()
        }];
        let (rule, key, members) = match (&all[..], &any[..], &of[..], count) {
            ([], [], [], None) => {
                let [queue, recipient] =
                    [queue, recipient].map(|target| Some(target.as_ref()?.seen_from(self.home)));
                let event = own.event.ok_or_else(|| {
                    flaw("it needs an `event`, or members in `all`, `any` or `of`")
                })?;
                (
                    Rule::Leaf(Leaf {
                        queue,
                        recipient,
                        event,
                        window: own.window,
                        receipts: own.receipts,
                    }),
                    "",
                    &[][..],
                )
            }
            ([], [], [], Some(count)) => (count, "of", &unlisted[..]),
            _ if is_named => {
                return Err(flaw("`queue` and `recipient` belong to a member, not to its group"));
            }
            (members, [], [], None) => (Rule::All, "all", members),
            ([], members, [], None) => (Rule::Any, "any", members),
            ([], [], members, Some(count)) => (count, "of", members),
            _ => {
                return Err(flaw(
                    "a group has `all`, or `any`, or `of` with `at_least` or `at_most`",
                ));
            }
        };
        let members = members.iter().enumerate().map(|(place, member)| {
            let path = Path([&path.0[..], &[(key, place)]].concat());
            self.part(member, path, own, rule == Rule::All)
        });
        let part = Criterion {
            members: members.collect::<Result<_, _>>()?,
            index,
            path: path.clone(),
            rule,
            means: condition.means.unwrap_or_default(),
            is_required: condition.optional.map_or(is_required, |is_optional| !is_optional),
        };
        part.impossibility().map_or(Ok(part), |cause| Err(flaw(&cause)))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.0.iter().map(|(_, place)| (place + 1).to_string())).join("."))
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path.0[..] {
            [] => write!(f, "the condition: {}", self.cause),
            _ => write!(f, "part {} of the condition: {}", self.path, self.cause),
        }
    }
}

impl From<Flaw> for super::Refusal {
    fn from(flaw: Flaw) -> Self {
        Self::BadOption(Invalid::new(flaw.to_string()))
    }
}

/// This part alone, without its members.
impl fmt::Display for Criterion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.means == Meaning::Failure {
            f.write_str("not ")?;
        }
        match &self.rule {
            Rule::All => f.write_str("all of"),
            Rule::Any => f.write_str("any of"),
            Rule::Count { least, most: None } => write!(f, "at least {least} of"),
            Rule::Count { least: 0, most: Some(most) } => write!(f, "at most {most} of"),
            Rule::Count { least, most: Some(most) } => write!(f, "{least} to {most} of"),
            Rule::Leaf(Leaf { queue, recipient, event, window, receipts }) => {
                if *receipts == Manner::Explicit {
                    f.write_str("reported ")?;
                }
                write!(f, "{event}")?;
                if let Some(recipient) = recipient {
                    write!(f, " by {recipient}")?;
                }
                if let Some(queue) = queue {
                    write!(f, " at {queue}")?;
                }
                write!(f, " within {}", humantime::format_duration(*window))
            }
        }
    }
}
