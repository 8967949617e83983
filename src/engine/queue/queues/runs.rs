//! Reservations: the record, made before a push starts, that a service may get a message.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Queues, ReceiveLimits, Waiters};
use crate::engine::queue::Entry;
use crate::engine::queue::fifo::{ENTRIES, Holder, Loan, Place};
use crate::ledger::{Durability, Ledger, Span, Table};
use crate::model::{Lease, Name, Refusal, Timestamp, Token};
use crate::topology::Workers;

pub const RESERVATIONS: Table<(Name, Place), Reservation> = Table::new("pushes").since_format(3);

/// It lasts as long as a worker's lease on the message.
#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct Reservation {
    #[n(0)]
    pub token: Token,
    #[n(1)]
    pub run: RunTerms,
    /// The message's place in the run.
    #[n(2)]
    pub index: u8,
}

/// What the reservations of one run have in common.
#[derive(Clone, Copy, Serialize, Encode, Decode)]
pub struct RunTerms {
    /// It is random, so that no note of a run from before a restore can be taken for this one's.
    #[n(0)]
    pub id: u64,
    /// The id of the notes that follow the run.
    #[n(1)]
    pub notes: u64,
    /// Its messages go in WS-ReliableMessaging sequences, where the service knows a repeat.
    #[n(2)]
    pub is_sequenced: bool,
}

#[derive(Default)]
pub struct Reserved {
    pub messages: Vec<(Lease, Entry)>,
    /// Another worker could start while this one has them.
    pub leaves_room: bool,
}

impl Queues {
    /// Leases again what workers had, so that nobody else gets it before its fate is known.
    pub(super) fn lease_reserved(&mut self, ledger: &mut Ledger) {
        for (key, Reservation { token, run, .. }) in ledger.all(&RESERVATIONS) {
            match self.queues.get_mut(&key.0).filter(|_| ledger.get(&ENTRIES, &key).is_some()) {
                Some(queue) => {
                    let holder = Holder::Worker(run.id);
                    queue.lease(token, Loan { place: key.1, until: None, holder });
                }
                None => self.unreserved.push(key),
            }
        }
    }

    /// Leases a run to a worker, unless the other workers' runs must end first.
    pub fn reserve(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        limits: ReceiveLimits,
        workers: Workers,
        run: RunTerms,
        now: Timestamp,
    ) -> Result<Reserved, Refusal> {
        let new_run = self.queue(name)?.new_run(workers);
        let Some(mut new_run) = new_run.filter(|_| !self.must_wait(name, Waiters::Services)) else {
            return Ok(Reserved::default());
        };
        self.delete_unreserved(ledger);
        let admits = |entry: &Entry| new_run.admits(&entry.stored.message.header);
        let taken = self.lend(ledger, name, limits, Some(run.id), admits, now)?;
        let leaves_room = self.queues.get_mut(name).is_some_and(|it| it.begin_run(run.id, new_run));
        let durability = self.queue(name)?.durability(Durability::Synced);
        for ((lease, _), index) in taken.iter().zip(0..) {
            let key = (name.clone(), self.check_lease(lease)?);
            let reservation = Reservation { token: lease.token, run, index };
            ledger.with(durability, |ledger| ledger.insert(&RESERVATIONS, &key, &reservation));
        }
        Ok(Reserved { messages: taken, leaves_room })
    }

    /// Gives the reservations of one queue or of all, in the order of their messages.
    pub fn reservations(
        &mut self,
        ledger: &mut Ledger,
        queue: Option<&Name>,
    ) -> Vec<(Lease, Reservation)> {
        self.delete_unreserved(ledger);
        let rows = ledger.scan(&RESERVATIONS, queue.map_or(Span::all(), Span::prefix), usize::MAX);
        rows.into_iter().map(|((queue, _), it)| (Lease { queue, token: it.token }, it)).collect()
    }

    /// A removal that is lost leaves a message that did not run to the notes, which say so.
    pub(super) fn delete_unreserved(&mut self, ledger: &mut Ledger) {
        for key in self.unreserved.drain(..) {
            ledger.with(Durability::Deferred, |ledger| ledger.delete(&RESERVATIONS, &key));
        }
    }
}
