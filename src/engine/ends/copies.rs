//! Counts the copies that share a ticket, so that a message ends with its last one.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::survivors::Survivors;
use crate::ledger::{Ledger, Span, StoreError, StoredMessage, Table};
use crate::model::{End, NodeName, Position, StreamId, Stretch, Ticket};

/// A ticket that has one copy, as most do, has no row.
pub const SHARED: Table<(NodeName, Position), Shared> =
    Table::new("shared_tickets").since_format(3);

#[derive(Serialize, Encode, Decode)]
pub struct Shared {
    #[n(0)]
    copies: u64,
    /// The worst end among the copies that have ended.
    #[n(1)]
    end: End,
    /// The tickets of the dead letters whose place this message has taken. They end as it does.
    #[n(2)]
    carried: Vec<Ticket>,
}

/// Numbers of one stream that have ended in this round.
pub struct Ended {
    pub origin: NodeName,
    pub stream: StreamId,
    pub stretch: Stretch,
}

pub struct Copies {
    may_be_shared: bool,
    /// The copies that have ended in this round.
    ended: Vec<(Ticket, End)>,
}

fn key(ticket: &Ticket) -> (NodeName, Position) {
    (ticket.origin.clone(), ticket.position)
}

impl Copies {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self { may_be_shared: ledger.count(&SHARED, Span::all(), 1) > 0, ended: Vec::new() }
    }

    /// After a salvage, a message that has lost some of its copies ends with the last that is left.
    pub fn recount(ledger: &mut Ledger, survivors: &Survivors) -> Result<(), StoreError> {
        ledger.visit_all(&SHARED, |ledger, ticket, shared| match survivors.copies(&ticket) {
            0 => ledger.delete(&SHARED, &ticket),
            copies if copies < shared.copies => {
                ledger.put(&SHARED, &ticket, &Shared { copies, end: End::Missing, ..shared });
            }
            _ => {}
        })
    }

    /// Every copy of a message leaves its node through here.
    pub fn end(&mut self, ledger: &mut Ledger, mut stored: StoredMessage, end: End) {
        self.lose_sight(&mut stored, end);
        ledger.release(stored);
    }

    /// Counts a copy as ended although it lives on.
    pub fn lose_sight(&mut self, stored: &mut StoredMessage, end: End) {
        if let Some(ticket) = stored.ticket.take() {
            self.hand_in(ticket, end);
        }
    }

    pub fn hand_in(&mut self, ticket: Ticket, end: End) {
        self.ended.push((ticket, end));
    }

    /// An exchange has put these copies in the place of the one that had the ticket.
    pub fn multiply<'a>(
        &mut self,
        ledger: &mut Ledger,
        ticket: Ticket,
        copies: impl ExactSizeIterator<Item = &'a mut StoredMessage>,
    ) {
        match copies.len() as u64 {
            0 => return self.hand_in(ticket, End::Passed),
            1 => {}
            count => self.change(ledger, &ticket, |shared| shared.copies += count - 1),
        }
        copies.for_each(|copy| copy.ticket = Some(ticket.clone()));
    }

    /// The message with the ticket `heir` runs in the place of a dead one.
    pub fn carry(&mut self, ledger: &mut Ledger, heir: &Ticket, dead: Ticket) {
        self.change(ledger, heir, |shared| shared.carried.push(dead));
    }

    fn change(&mut self, ledger: &mut Ledger, ticket: &Ticket, change: impl FnOnce(&mut Shared)) {
        let alone = Shared { copies: 1, end: End::Passed, carried: Vec::new() };
        let mut shared = ledger.take(&SHARED, &key(ticket)).unwrap_or(alone);
        change(&mut shared);
        ledger.insert(&SHARED, &key(ticket), &shared);
        self.may_be_shared = true;
    }

    /// Gives the numbers whose last copy has ended, with neighbours joined.
    pub fn take_ended(&mut self, ledger: &mut Ledger) -> Vec<Ended> {
        let mut all = Vec::new();
        while let Some((ticket, mut end)) = self.ended.pop() {
            if self.may_be_shared
                && let Some(mut shared) = ledger.take(&SHARED, &key(&ticket))
            {
                end = end.max(shared.end);
                if shared.copies > 1 {
                    (shared.copies, shared.end) = (shared.copies - 1, end);
                    ledger.insert(&SHARED, &key(&ticket), &shared);
                    continue;
                }
                self.ended.extend(shared.carried.into_iter().map(|dead| (dead, end)));
            }
            let stretch = Stretch { numbers: ticket.numbers(), end };
            all.push(Ended { origin: ticket.origin, stream: ticket.position.stream, stretch });
        }
        all.sort_by_key(|it| (it.stream, *it.stretch.numbers.start()));
        all.dedup_by(|later, earlier| {
            let follows = (later.stream, &later.origin, later.stretch.end)
                == (earlier.stream, &earlier.origin, earlier.stretch.end)
                && earlier.stretch.numbers.end() + 1 == *later.stretch.numbers.start();
            if follows {
                earlier.stretch.numbers =
                    *earlier.stretch.numbers.start()..=*later.stretch.numbers.end();
            }
            follows
        });
        all
    }
}
