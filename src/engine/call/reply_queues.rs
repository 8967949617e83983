//! The queues that are set aside for one requester's replies, and for how long.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::engine::access::{Holding, Registry};
use crate::ledger::{AnyTable, Ledger, Span, Table, TimerTable, Timers};
use crate::model::{Closing, MessageId, Name, ReplyQueueSource, Timestamp};

const TENANCIES: Table<Name, Tenancy> = Table::new("reply_queues");
const REQUESTS: Table<(Name, MessageId), ()> = Table::new("reply_queue_requests");
const DEADLINES: TimerTable<Name> = Table::new("reply_queue_deadlines");

pub const TABLES: &[&dyn AnyTable] = &[&TENANCIES, &REQUESTS, &DEADLINES];

/// One requester's sole use of a queue.
#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub struct Tenancy {
    #[n(0)]
    pub requester: Name,
    #[n(1)]
    pub source: ReplyQueueSource,
    #[n(2)]
    pub closing: Closing,
    #[n(3)]
    pub until: Timestamp,
    /// The requests that have no reply yet.
    #[n(4)]
    pub awaited: u64,
}

pub struct ReplyQueues {
    tenancies: BTreeMap<Name, Tenancy>,
    timers: Timers<Name>,
}

impl ReplyQueues {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self {
            tenancies: ledger.all(&TENANCIES).into_iter().collect(),
            timers: Timers::load(ledger, DEADLINES),
        }
    }

    pub fn count(&self) -> usize {
        self.tenancies.len()
    }

    pub fn get(&self, queue: &Name) -> Option<&Tenancy> {
        self.tenancies.get(queue)
    }

    /// Begins a tenancy, or adds a request to the one that is there.
    pub fn expect(
        &mut self,
        ledger: &mut Ledger,
        queue: &Name,
        request: MessageId,
        mut tenancy: Tenancy,
    ) {
        if let Some(old) = self.tenancies.remove(queue) {
            self.timers.cancel(ledger, old.until, queue.clone());
            let until = old.until.max(tenancy.until);
            let closing = old.closing.max(tenancy.closing);
            tenancy = Tenancy { until, closing, ..old };
        }
        tenancy.awaited += 1;
        self.timers.add(ledger, tenancy.until, queue.clone());
        ledger.put(&TENANCIES, queue, &tenancy);
        ledger.insert(&REQUESTS, &(queue.clone(), request), &());
        self.tenancies.insert(queue.clone(), tenancy);
    }

    /// A request has its reply, or will never have one.
    pub fn stop_expecting(&mut self, ledger: &mut Ledger, queue: &Name, request: MessageId) {
        if let Some(tenancy) = self.tenancies.get_mut(queue)
            && ledger.take(&REQUESTS, &(queue.clone(), request)).is_some()
        {
            // A salvaged store may have lost the commit that counted it in.
            tenancy.awaited = tenancy.awaited.saturating_sub(1);
            ledger.put(&TENANCIES, queue, tenancy);
        }
    }

    /// Also gives the requests that still had no reply.
    pub fn end(&mut self, ledger: &mut Ledger, queue: &Name) -> Option<(Tenancy, Vec<MessageId>)> {
        let tenancy = self.tenancies.remove(queue)?;
        ledger.delete(&TENANCIES, queue);
        self.timers.cancel(ledger, tenancy.until, queue.clone());
        let requests = ledger.scan(&REQUESTS, Span::prefix(queue), tenancy.awaited as usize);
        requests.iter().for_each(|(key, ())| ledger.delete(&REQUESTS, key));
        Some((tenancy, requests.into_iter().map(|((_, id), ())| id).collect()))
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    pub fn take_due(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<Name> {
        self.timers.take_due(ledger, now)
    }
}

impl Registry for ReplyQueues {
    fn holding(&self, name: &Name) -> Option<Holding<'_>> {
        Some(Holding { owner: Some(&self.get(name)?.requester), ..Holding::default() })
    }
}
