//! Keeps out of a store what was written for another store of the same node.
//!
//! An old copy of a message can wait in a backup, at a relay or on a courier's disk, and look just
//! like the next message. But each transfer names the life of this node that its origin last heard
//! from. If this store has not lived that life, the stream releases nothing until the origin has heard
//! from it. The origin's word then shows which numbers it accounts for.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Inbox, RELEASING, STREAMS, StreamKey};
use crate::engine::transfer::CONTROL_LIFETIME;
use crate::ledger::{Durability, Ledger, Table};
use crate::model::{Mark, NodeName, Timestamp};

pub const LIVES: Table<(), Lives> = Table::new("inbox_lives").since_format(3);

/// To an origin that has heard only of an earlier start than so many, the store seems restored.
const MAX_LIVES: usize = 1000;

/// The starts of this store, since it last went back in time.
#[derive(Default, Serialize, Encode, Decode)]
pub struct Lives {
    /// The oldest comes first.
    #[n(0)]
    lives: Vec<u32>,
    /// When it went back, for as long as a copy from before then can be on its way.
    #[n(1)]
    restored: Option<Timestamp>,
    #[serde(skip)]
    #[cbor(skip)]
    is_stored: bool,
}

impl Lives {
    /// Adds this life to the stored ones.
    pub fn begin(ledger: &mut Ledger, life: u32, now: Timestamp) -> Self {
        let mut all = ledger.get(&LIVES, &()).unwrap_or_default();
        all.restored.take_if(|at| now.since(*at) > CONTROL_LIFETIME);
        all.lives.push(life);
        all.lives.drain(..all.lives.len().saturating_sub(MAX_LIVES));
        all
    }

    /// This waits until an origin is told of this life, so that a node can start on a disk that takes
    /// no write. An origin that had heard of a life which was never stored would suspect a restore.
    pub fn store(&mut self, ledger: &mut Ledger) {
        if !std::mem::replace(&mut self.is_stored, true) {
            ledger.with(Durability::Synced, |ledger| ledger.put(&LIVES, &(), self));
        }
    }

    /// Whether a transfer with this mark may have been meant for another store. An origin that sends
    /// no mark could never show what it knows, so nothing waits for it.
    pub fn is_foreign(&self, heard: Option<Mark>) -> bool {
        match heard {
            None => false,
            Some(Mark { life: 0, .. }) => self.restored.is_some(),
            Some(Mark { life, .. }) => !self.lives.iter().rev().any(|own| *own == life),
        }
    }
}

impl Inbox {
    /// The lives in a backup went on after it was made, so they prove nothing any more.
    pub fn note_restore(&mut self, ledger: &mut Ledger, now: Timestamp) {
        self.lives = Lives { lives: vec![self.life], restored: Some(now), is_stored: false };
        self.lives.store(ledger);
        for stream in self.touched.values_mut() {
            stream.awaits_word = self.lives.is_foreign(stream.heard);
        }
        self.review_waiting(ledger);
    }

    /// Has the round look at each stream that holds messages back, so that its origin is asked.
    pub(super) fn review_waiting(&mut self, ledger: &mut Ledger) {
        for (source, stream) in ledger.all(&STREAMS) {
            if stream.early_messages > 0 && self.lives.is_foreign(stream.heard) {
                self.stream(ledger, &source);
            }
        }
    }

    /// Takes in how much an origin has heard. A late transfer does not undo its knowledge of this life.
    pub(super) fn hear_mark(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        mark: Option<Mark>,
    ) {
        let life = self.life;
        let is_foreign = self.lives.is_foreign(mark);
        let stream = self.stream(ledger, source);
        if is_foreign && stream.heard.is_some_and(|known| known.life == life) {
            // The origin may itself have gone back to that mark, so all news is told again.
            stream.heard = Some(Mark { life, count: 0 });
        } else {
            stream.heard = mark;
            stream.awaits_word = is_foreign;
        }
    }

    /// The origins whose messages wait here until they have heard from this store.
    pub fn uninformed(&self) -> BTreeSet<&NodeName> {
        self.awaiting_word.iter().map(|(origin, _)| origin).collect()
    }

    /// An operator takes the risk that the messages which wait for their origins' word have run.
    pub fn release_without_word(&mut self, ledger: &mut Ledger) {
        for source in std::mem::take(&mut self.awaiting_word) {
            self.hear_mark(ledger, &source, Some(Mark { life: self.life, count: 0 }));
            ledger.put(&RELEASING, &source, &());
            self.releasing.insert(source);
        }
    }
}
