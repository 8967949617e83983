//! A delivery condition as its author writes it, and what its evaluation can come to.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Invalid, Target, keywords};

keywords! {
    /// What happens to a copy of a message. Each includes those before it.
    #[non_exhaustive]
    pub enum Event {
        /// It has entered a queue or a channel.
        Arrived = "arrived",
        /// It was handed to a recipient.
        Read = "read",
        /// The recipient has finished with it.
        Processed = "processed",
    }
}

keywords! {
    /// How a receipt came about.
    #[derive(Default)]
    pub enum Manner {
        /// A dequeue, a push or an acknowledgement counts as the receipt.
        #[default]
        Implicit = "implicit",
        /// The recipient reported it.
        Explicit = "explicit",
    }
}

keywords! {
    /// What it means when a part of a condition comes true.
    #[derive(Default)]
    pub enum Meaning {
        /// The part holds.
        #[default]
        Success = "success",
        /// The part fails. It holds once it can no longer come true.
        Failure = "failure",
    }
}

keywords! {
    /// Where an evaluation stands. All but the first are final.
    #[non_exhaustive]
    pub enum Outcome {
        /// The outcome is not certain yet.
        Pending = "pending",
        /// The condition holds.
        Success = "success",
        /// It does not, or a node that could tell was silent beyond the grace.
        Failure = "failure",
        /// Its sender ended it.
        Stopped = "stopped",
    }
}

/// A tree that says what success means for a message. It is a leaf unless it has members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Condition {
    /// A leaf counts only the copy in this queue.
    #[n(0)]
    pub queue: Option<Target>,
    /// A leaf counts only this application.
    #[n(1)]
    pub recipient: Option<Target>,
    /// What must happen. It passes down to members.
    #[n(2)]
    pub event: Option<Event>,
    /// The age of the message by which the condition must hold. It passes down; the default is the
    /// message's lifetime.
    #[serde(with = "super::time::optional_text")]
    #[n(3)]
    pub within: Option<Duration>,
    /// With `Explicit`, only what a recipient reports counts. It passes down.
    #[n(4)]
    pub receipts: Option<Manner>,
    /// The fewest distinct recipients.
    #[n(5)]
    pub at_least: Option<u32>,
    /// The most distinct recipients.
    #[n(6)]
    pub at_most: Option<u32>,
    /// Whether its group can do without it. The default is no in `all`, and yes elsewhere.
    #[n(7)]
    pub optional: Option<bool>,
    /// States it as success or as failure.
    #[n(8)]
    pub means: Option<Meaning>,
    /// Members that must all hold.
    #[n(9)]
    pub all: Vec<Condition>,
    /// Members of which one must hold.
    #[n(10)]
    pub any: Vec<Condition>,
    /// Members whose recipients `at_least` and `at_most` count.
    #[n(11)]
    pub of: Vec<Condition>,
}

impl Condition {
    /// What stands in when a sender wants an outcome and names no condition.
    pub(crate) fn arrival() -> Self {
        Self { event: Some(Event::Arrived), ..Self::default() }
    }

    /// `path` counts members from 1, as in `2.1`. The empty one is the whole.
    pub(crate) fn part_mut(&mut self, path: &str) -> Result<&mut Self, Invalid> {
        let found = super::words(path).try_fold(self, |group, number| {
            let mut members = group.all.iter_mut().chain(&mut group.any).chain(&mut group.of);
            members.nth(number.parse::<usize>().ok()?.checked_sub(1)?)
        });
        found.ok_or_else(|| Invalid::new(format!("the condition has no part {path:?}")))
    }
}

/// Reads the form that a topology has: `all = [{ queue = "orders@hq", event = "read" }]`.
impl std::str::FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        toml::from_str(text).map_err(|error| Invalid::new(error.to_string()))
    }
}
