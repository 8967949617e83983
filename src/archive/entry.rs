//! One message in an archive, with what has happened to it.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::StoredMessage;
use crate::model::{
    Address, Extent, MessageId, Milestone, Name, NodeName, Payload, Position, Repeat, Timestamp,
    keywords,
};
use crate::soap::select::Selector;
use crate::topology::ArchiveSettings;

/// A longer value is kept, and searched for, by its start.
const MAX_VALUE_BYTES: usize = 255;
/// Beyond them a wide fanout's events are only counted.
const MAX_EVENTS: usize = 100;
/// What a message's rows take beside its body and its labels, at most.
const ROW_BYTES: u64 = 600;

keywords! {
    pub enum Direction {
        Sent = "sent",
        Received = "received",
        /// From an application of this node to another.
        Local = "local",
    }
}

keywords! {
    /// What the archive has of a message's body.
    pub enum BodyState {
        Kept = "kept",
        /// It would have taken over half of the quota.
        TooLarge = "too-large",
        Erased = "erased",
    }
}

/// What is read out of a message to search by. It is in the clear, whatever the message's seal.
#[derive(Clone, Default, Serialize, Encode, Decode)]
pub struct Labels {
    #[n(0)]
    pub action: Option<String>,
    #[n(1)]
    pub values: Vec<(Name, String)>,
}

impl Labels {
    pub fn of(payload: &Payload, extent: Extent, settings: &ArchiveSettings) -> Self {
        let find =
            |selector: &Selector| selector.find(payload, extent).map(|value| searchable(&value));
        Self {
            action: find(&Selector::Action),
            values: settings
                .index
                .iter()
                .filter_map(|(name, selector)| Some((name.clone(), find(selector)?)))
                .collect(),
        }
    }
}

pub fn searchable(value: &str) -> String {
    value[..value.floor_char_boundary(MAX_VALUE_BYTES)].replace('\0', " ")
}

#[derive(Clone, PartialEq, Serialize, Encode, Decode)]
pub struct Event {
    /// By the system's clock of the node that has the archive.
    #[n(0)]
    pub at: Timestamp,
    /// Where it happened, if that was on another node.
    #[n(1)]
    pub node: Option<NodeName>,
    #[n(2)]
    pub what: Milestone,
}

#[derive(Clone, Serialize, Encode, Decode)]
pub struct Entry {
    /// It holds the body, which is empty unless that is kept.
    #[n(0)]
    pub stored: StoredMessage,
    #[n(1)]
    pub direction: Direction,
    /// When it came, by the system's clock and by the node's own time.
    #[n(2)]
    pub at: Timestamp,
    #[n(3)]
    pub kept_since: Timestamp,
    #[n(4)]
    pub labels: Labels,
    #[n(5)]
    pub body: BodyState,
    #[n(6)]
    pub events: Vec<Event>,
    /// How many of its copies have not ended, as far as this node has heard.
    #[n(7)]
    pub open_copies: i64,
    /// Of the application's body.
    #[n(8)]
    pub size: u64,
    #[n(9)]
    pub reply: Option<MessageId>,
    /// Other numbers under which this node has sent it, each with the address of a copy.
    #[n(10)]
    pub carried: Vec<(Position, Option<Address>)>,
}

impl Entry {
    pub fn new(
        stored: StoredMessage,
        direction: Direction,
        labels: Labels,
        (at, kept_since): (Timestamp, Timestamp),
    ) -> Self {
        Self {
            size: stored.size(),
            stored,
            direction,
            at,
            kept_since,
            labels,
            body: BodyState::Kept,
            events: Vec::new(),
            open_copies: 1,
            reply: None,
            carried: Vec::new(),
        }
    }

    pub fn id(&self) -> MessageId {
        self.stored.message.id
    }

    pub fn note(&mut self, event: Event) {
        self.open_copies += event.what.change();
        self.events.truncate(MAX_EVENTS - 1);
        self.events.push(event);
    }

    /// The message as it is sent again. It keeps its age, by which its seal is judged.
    pub fn again(&mut self, why: Repeat, at: Timestamp) -> StoredMessage {
        self.open_copies = self.open_copies.max(1);
        self.note(Event { at, node: None, what: Milestone::Repeated(why) });
        let mut stored = StoredMessage { was_handed_over: true, ..self.stored.clone() };
        stored.message.header.repeat = Some(why);
        stored
    }

    pub fn has_ended(&self) -> bool {
        self.open_copies <= 0
    }

    /// Once all of its copies have ended: when the last was processed.
    pub fn processed(&self) -> Option<&Event> {
        self.events
            .iter()
            .rfind(|event| matches!(event.what, Milestone::Processed(..)))
            .filter(|_| self.has_ended())
    }

    /// In words, with the time of each step.
    pub fn journey(&self) -> Vec<(Timestamp, String)> {
        let first = match self.direction {
            Direction::Received => format!("arrived from {}", self.stored.message.header.sender),
            Direction::Sent | Direction::Local => "accepted".into(),
        };
        let later = self.events.iter().map(|Event { at, node, what }| {
            (*at, node.as_ref().map_or(what.to_string(), |node| format!("at {node}: {what}")))
        });
        [(self.at, first)].into_iter().chain(later).collect()
    }

    /// What it counts for against the quota.
    pub fn bytes(&self) -> u64 {
        let message = &self.stored.message;
        let key = self.key_value();
        let values = self.labels.values.iter().chain(&key);
        let values: usize =
            values.map(|(name, value)| 2 * (name.as_str().len() + value.len())).sum();
        ROW_BYTES
            + self.stored.body().bytes
            + (message.header.label_bytes(&message.payload) + values) as u64
    }

    pub(super) fn index_keys(&self) -> impl Iterator<Item = (Name, String)> {
        self.labels.values.iter().cloned().chain(self.key_value())
    }

    fn key_value(&self) -> Option<(Name, String)> {
        let key = self.stored.message.header.key.as_str();
        (!key.is_empty()).then(|| (key_index(), searchable(key)))
    }
}

/// That of routing keys.
pub fn key_index() -> Name {
    Name::reserved("key")
}
