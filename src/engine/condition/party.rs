//! Who counts once.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::model::{Address, Name, NodeName};

/// A recipient, or for an arrival a queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Encode, Decode)]
pub struct Party {
    #[n(0)]
    name: Name,
    #[n(1)]
    node: NodeName,
    /// Recipients without a name are told apart by their queue, or by their number on a channel.
    #[n(2)]
    place: Option<(Name, Option<u32>)>,
}

impl Party {
    pub fn named(Address { name, node }: &Address) -> Self {
        Self { name: name.clone(), node: node.clone(), place: None }
    }

    pub fn recipient(address: &Address, queue: &Address, subscriber: Option<u32>) -> Self {
        Self {
            place: address.name.is_anonymous().then(|| (queue.name.clone(), subscriber)),
            ..Self::named(address)
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.node)
    }
}
