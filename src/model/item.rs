//! What neighbours hand to each other.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Capabilities, ItemKind, NodeName, Priority, StreamId, Token, Transfer, keywords};

/// The little that a relay needs to know of an item. A destination trusts none of it but the age.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub kind: ItemKind,
    pub origin: NodeName,
    pub destination: NodeName,
    pub stream: StreamId,
    /// A probe has the number that it travels behind; an acknowledgement has 0.
    pub number: u64,
    /// In a run, how many messages come before the one with that number.
    pub earlier: u8,
    /// How many of its numbers are no application's message, but a part, a void or the nodes' own.
    pub uncounted: u16,
    pub priority: Priority,
    /// The sum of the times for which each node held it.
    pub age: Duration,
    pub lifetime: Duration,
    /// The relays that it has passed.
    pub path: Vec<NodeName>,
}

impl Label {
    pub fn numbers(&self) -> RangeInclusive<u64> {
        self.number.saturating_sub(self.earlier.into())..=self.number
    }
}

keywords! {
    #[derive(Default)]
    pub enum Form {
        /// The transfer envelope, and the application's.
        #[default]
        Plain = "plain",
        /// A key envelope that many transfers share, and both envelopes as one ciphertext.
        Sealed = "sealed",
        /// This form exists only on a link: sealed, with the digest of a key envelope that the
        /// neighbour has.
        Abridged = "abridged",
    }
}

/// A transfer as relays carry it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    pub form: Form,
    pub header: Bytes,
    pub payload: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost every message an allocation")]
pub enum Cargo {
    /// A transfer is open only at its two ends.
    Open(Transfer),
    Encoded(Parts),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item<C = Cargo> {
    pub label: Label,
    pub cargo: C,
}

keywords! {
    #[derive(Default)]
    pub enum Status {
        Up = "up",
        #[default]
        Down = "down",
    }
}

/// What one node last said about its link to a neighbour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkState {
    pub reporter: NodeName,
    pub neighbour: NodeName,
    /// Compared only with other versions of the same report.
    pub version: u64,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch<C = Cargo> {
    pub id: Token,
    pub items: Vec<Item<C>>,
    pub link_states: Vec<LinkState>,
    /// The words that its sender announces. They come with link states, and so whenever a link begins.
    pub capabilities: Option<Capabilities>,
}

impl Batch {
    /// Whether it has items, and says nothing of its sender's own.
    pub fn is_only_relayed(&self) -> bool {
        let is_relayed = |item: &Item| matches!(item.cargo, Cargo::Encoded(_));
        self.link_states.is_empty() && !self.items.is_empty() && self.items.iter().all(is_relayed)
    }
}

impl<C> Batch<C> {
    pub fn of(id: Token, items: Vec<Item<C>>) -> Self {
        Self { id, items, link_states: Vec::new(), capabilities: None }
    }

    /// Whether its sender runs release 0.1, the only one that sends link states without its words.
    pub fn is_from_the_first_release(&self) -> bool {
        !self.link_states.is_empty() && self.capabilities.is_none()
    }

    /// The same batch with other cargo.
    pub fn map<D>(self, mut convert: impl FnMut(&Item<C>) -> D) -> Batch<D> {
        let items =
            self.items.into_iter().map(|item| Item { cargo: convert(&item), label: item.label });
        Batch {
            id: self.id,
            items: items.collect(),
            link_states: self.link_states,
            capabilities: self.capabilities,
        }
    }
}

keywords! {
    /// Why a neighbour left an item with its sender.
    pub enum Declined {
        Full = "full",
        Unroutable = "unroutable",
    }
}

impl Declined {
    pub fn explain(self, neighbour: &NodeName) -> String {
        match self {
            Self::Full => format!("`{neighbour}` has no room for more"),
            Self::Unroutable => {
                format!("the topology of `{neighbour}` lacks a node that this node's has")
            }
        }
    }
}

/// Says that a batch is on the receiver's disk, but for the items listed by their index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Receipt {
    #[n(0)]
    pub batch: Token,
    #[n(1)]
    pub declined: Vec<(usize, Declined)>,
}
