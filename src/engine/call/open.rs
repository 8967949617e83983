//! Requests that await their replies, each with its reply policy. A request is a row on disk, and
//! so costs no memory however long it is out.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, Expiring, ExpiringTable, Ledger, Table};
use crate::model::{MessageId, Name, ReplyKind, ReplyPolicy, Timestamp};
use crate::soap::Version;
use crate::soap::addressing::Relation;
use crate::topology::HttpUrl;

/// Where the caller wants a result, and where a fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct ReturnPath {
    #[n(0)]
    pub result: Destination,
    #[n(1)]
    pub fault: Destination,
    /// What a fault of the node's own needs in order to be understood.
    #[n(2)]
    pub version: Version,
    #[n(3)]
    pub relation: Option<Relation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Destination {
    #[n(0)]
    Connection,
    #[n(1)]
    Nowhere,
    #[n(2)]
    Callback(#[n(0)] Callback),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Callback {
    /// That of the allowed prefix, so one dead URL holds up only its own kind.
    #[n(0)]
    pub queue: Name,
    #[n(1)]
    pub url: HttpUrl,
}

impl ReturnPath {
    pub fn connection(version: Version) -> Self {
        Self {
            result: Destination::Connection,
            fault: Destination::Connection,
            version,
            relation: None,
        }
    }

    pub fn destination(&self, kind: ReplyKind) -> &Destination {
        match kind {
            ReplyKind::Result => &self.result,
            ReplyKind::Fault => &self.fault,
        }
    }
}

#[derive(Serialize, Encode, Decode)]
pub enum Way {
    #[n(0)]
    Caller(#[n(0)] Box<ReturnPath>),
    #[n(1)]
    Queue(#[n(0)] Name),
}

#[derive(Serialize, Encode, Decode)]
pub struct Call {
    #[n(0)]
    pub policy: ReplyPolicy,
    #[n(1)]
    pub way: Way,
    #[n(2)]
    pub fingerprint: Option<[u8; 32]>,
}

const COUNT: Table<(), u64> = Table::new("call_count").not_salvaged();
const CALLS: ExpiringTable<MessageId, Call> = ExpiringTable::new("calls", "call_deadlines");

pub const TABLES: &[&dyn AnyTable] = &[&CALLS.rows, &CALLS.deadlines, &COUNT];

pub struct OpenCalls {
    rows: Expiring<MessageId, Call>,
    count: u64,
}

impl OpenCalls {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self { rows: Expiring::load(ledger, CALLS), count: ledger.get(&COUNT, &()).unwrap_or(0) }
    }

    /// Counts the open calls anew after a salvage.
    pub fn recount(ledger: &mut Ledger) {
        let count = ledger.count(&CALLS.rows, crate::ledger::Span::all(), usize::MAX) as u64;
        ledger.put(&COUNT, &(), &count);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.rows.next_deadline()
    }

    pub fn take(&mut self, ledger: &mut Ledger, id: MessageId) -> Option<Call> {
        self.rows.take(ledger, &id).inspect(|_| self.set_count(ledger, self.count - 1))
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn get(&self, ledger: &mut Ledger, id: MessageId) -> Option<Call> {
        self.rows.get(ledger, &id)
    }

    pub fn open(&mut self, ledger: &mut Ledger, id: MessageId, call: Call, until: Timestamp) {
        assert!(self.rows.put(ledger, id, call, until).is_none(), "two calls have one id");
        self.set_count(ledger, self.count + 1);
    }

    pub fn ids_in(&self, ledger: &mut Ledger, span: crate::ledger::Span) -> Vec<MessageId> {
        ledger.scan(&CALLS.rows, span, usize::MAX).into_iter().map(|(id, _)| id).collect()
    }

    pub fn soonest(&self, ledger: &mut Ledger, limit: usize) -> Vec<(MessageId, Call)> {
        self.rows.soonest(ledger, limit)
    }

    pub fn take_due(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<(MessageId, Call)> {
        let due = self.rows.take_due(ledger, now);
        if !due.is_empty() {
            self.set_count(ledger, self.count - due.len() as u64);
        }
        due
    }

    fn set_count(&mut self, ledger: &mut Ledger, count: u64) {
        self.count = count;
        ledger.put(&COUNT, &(), &count);
    }
}
