//! What a node remembers of a watched message in order to report on it.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, ExpiringTable};
use crate::model::{Event, MessageId, Name, Timestamp, Watched};

pub const READERS: ExpiringTable<(MessageId, Name), Reader> =
    ExpiringTable::new("readers", "reader_deadlines");
pub const LATEST_BIRTHS: ExpiringTable<MessageId, Timestamp> =
    ExpiringTable::new("latest_births", "latest_birth_deadlines");

pub const TABLES: &[&dyn AnyTable] =
    &[&READERS.rows, &READERS.deadlines, &LATEST_BIRTHS.rows, &LATEST_BIRTHS.deadlines];

/// What one application has had of one message.
#[derive(Default, Serialize, Encode, Decode)]
pub struct Reader {
    #[n(0)]
    pub copies: Vec<Watched>,
    #[n(1)]
    pub reported: BTreeSet<Event>,
    /// If it has no name, it stands for many. By the place of their copy.
    #[cbor(n(2), default)]
    unnamed: BTreeMap<usize, Unnamed>,
}

#[derive(Default, Serialize, Encode, Decode)]
struct Unnamed {
    /// 0 for a queue, whose copy has one reader however often it is handed out.
    #[n(0)]
    subscribers: u32,
    #[n(1)]
    receipts: BTreeMap<Event, u32>,
}

impl Reader {
    /// Gives the number of one more subscriber.
    pub fn add_unnamed_subscriber(&mut self, place: usize) -> u32 {
        let count = &mut self.unnamed.entry(place).or_default().subscribers;
        *count = count.saturating_add(1);
        *count
    }

    /// A receipt with no name speaks for the first reader who has not sent it yet, and for no other.
    pub fn add_unnamed_receipt(&mut self, event: Event) -> Option<(Watched, Option<u32>)> {
        self.copies.iter().enumerate().find_map(|(place, copy)| {
            let Unnamed { subscribers, receipts } = self.unnamed.entry(place).or_default();
            let sent = receipts.entry(event).or_default();
            (*sent < (*subscribers).max(1)).then(|| {
                *sent += 1;
                (copy.clone(), Some(*sent).filter(|_| *subscribers > 0))
            })
        })
    }
}
