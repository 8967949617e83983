//! The messages that a restore has brought back. Each may have run since the backup was made.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Queues;
use crate::engine::queue::Entry;
use crate::engine::queue::fifo::{Doubt, ENTRIES, Place};
use crate::ledger::{Ledger, Span, Table};
use crate::model::Name;

/// Release 0.2 did not store that it had handed a message over. Its entries have serials up to this.
pub const UNRECORDED: Table<(), Unrecorded> = Table::new("queue_unrecorded").since_format(3);

#[derive(Serialize, Encode, Decode)]
pub struct Unrecorded(#[n(0)] pub u64);

/// Who must wait for the messages from before a start, while the node asks their origins about them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiters {
    Nobody,
    Services,
    Everybody,
}

impl Queues {
    /// Puts in doubt every message with a serial up to this one.
    pub fn doubt(&mut self, ledger: &mut Ledger, through: u64) {
        for (name, queue) in self.queues.iter_mut().filter(|(name, _)| !name.is_reserved()) {
            let is_doubted = queue.doubt.as_ref().is_some_and(|it| it.through >= through);
            let count = |rank: &u8| {
                let span =
                    Span::prefix(&(name.clone(), *rank)).through(&(name.clone(), *rank, through));
                ledger.count(&ENTRIES, span, usize::MAX) as u64
            };
            let messages = if is_doubted { 0 } else { queue.counts().keys().map(count).sum() };
            if messages > 0 {
                queue.doubt = Some(Doubt { through, messages, is_held: true });
                ledger.put(&super::QUEUES, name, queue);
            }
        }
    }

    pub fn doubted(&self) -> impl Iterator<Item = &Name> {
        self.queues.iter().filter(|(_, queue)| queue.doubt.is_some()).map(|(name, _)| name)
    }

    /// Counts the messages in doubt that no operator has let go.
    pub fn unreleased_doubts(&self, name: &Name) -> u64 {
        let doubt = self.queues.get(name).and_then(|queue| queue.doubt.as_ref());
        doubt.filter(|doubt| doubt.is_held).map_or(0, |doubt| doubt.messages)
    }

    pub fn let_doubts_go(&mut self, ledger: &mut Ledger, name: &Name) {
        if let Some(queue) = self.queues.get_mut(name)
            && let Some(doubt) = &mut queue.doubt
        {
            doubt.is_held = false;
            ledger.put(&super::QUEUES, name, queue);
            self.stirred.insert(name.clone());
        }
    }

    /// Whether the store might not show that the message was handed over.
    pub fn may_hide_a_hand_over(&self, (name, (_, serial)): &(Name, Place)) -> bool {
        let doubt = self.queues.get(name).and_then(|queue| queue.doubt.as_ref());
        *serial <= doubt.map_or(0, |doubt| doubt.through).max(self.unrecorded)
    }

    pub fn make_wait(&mut self, waiters: Waiters) {
        if std::mem::replace(&mut self.waiters, waiters) > waiters {
            self.stirred.extend(self.backlogged.iter().cloned());
        }
    }

    pub(super) fn must_wait(&self, name: &Name, taker: Waiters) -> bool {
        self.waiters >= taker && self.backlogged.contains(name)
    }

    /// Gives a page of the entries of all queues.
    pub fn entries_after(
        &self,
        ledger: &mut Ledger,
        last: Option<&(Name, Place)>,
        limit: usize,
    ) -> Vec<((Name, Place), Entry)> {
        let span =
            last.map_or(Span::all(), |last| Span::all().after(&crate::ledger::Key::to_bytes(last)));
        ledger.scan(&ENTRIES, span, limit)
    }
}
