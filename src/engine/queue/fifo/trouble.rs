//! What a queue remembers of pushes that have failed. None of it is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Place;
use crate::model::{Answer, Reason, Timestamp, Token};

/// The wait before a message's next push. It is a part of the message's lease, and ends with it.
pub struct BackOff {
    pub until: Timestamp,
    pub holds: Holds,
    /// The dead letter that the message becomes then, if its life ends before its next push.
    pub ending: Option<Ending>,
}

/// Why a message is dead-lettered, and the service's last answer.
pub struct Ending {
    pub reason: Reason,
    pub answer: Option<Answer>,
}

/// What a message holds up while it backs off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    ItsWorker,
    ItsKey,
    /// The next message is tried, to see whether the service takes others.
    Nothing,
}

/// Why a queue's pushes are not getting through: the trouble of its first message that has any.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stall {
    pub id: String,
    pub cause: String,
    pub since: Timestamp,
    pub next_attempt: Timestamp,
    /// The status of the service's last answer.
    pub status: Option<u16>,
    /// The first words of that answer, unless the message is sealed.
    pub answer: Option<String>,
    /// How many of the queue's messages are in trouble.
    #[serde(default)]
    pub messages: usize,
    #[serde(default)]
    pub remedy: String,
}

/// A message whose last attempt failed. It is remembered until the message leaves its place.
pub struct Failing {
    pub stall: Stall,
    pub in_a_row: u32,
    /// How often in a row it was blocked.
    pub blocks: u32,
    /// The queue's `taken` at its last failure.
    pub taken_before: u64,
}

#[derive(Default)]
pub struct Troubles {
    pub failing: BTreeMap<Place, Failing>,
    /// The leases whose back-off lets others pass, and ends when the service takes one of those.
    pub overtaken: BTreeMap<Place, Token>,
    /// How many messages the service has taken.
    pub taken: u64,
}
