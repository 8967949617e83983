//! Requests that a consumer has acknowledged and may still answer, and those whose requesters
//! have stopped waiting.

use minicbor::{Decode, Encode};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::ledger::{AnyTable, Expiring, ExpiringTable, Ledger, Span, Table};
use crate::model::{Lease, Message, MessageId, Name, NodeName, ReplyPolicy, Timestamp};

/// The key has the queue too, since an exchange makes copies.
const REQUESTS: ExpiringTable<(MessageId, Name), Unanswered> =
    ExpiringTable::new("unanswered", "unanswered_deadlines");
const BY_LEASE: Table<[u8; 32], MessageId> = Table::new("unanswered_leases");
/// The calls that were abandoned, each with the node that said so.
const ABANDONED: ExpiringTable<MessageId, NodeName> =
    ExpiringTable::new("abandoned", "abandoned_deadlines");

pub const TABLES: &[&dyn AnyTable] =
    &[&REQUESTS.rows, &REQUESTS.deadlines, &BY_LEASE, &ABANDONED.rows, &ABANDONED.deadlines];

/// The most copies that a fanout makes.
const MAX_COPIES: usize = 10_000;

/// All that it takes to answer a request.
#[derive(Clone, Serialize, Encode, Decode)]
pub struct Unanswered {
    #[n(0)]
    pub request: Message<()>,
    #[n(1)]
    pub born: Timestamp,
    #[n(2)]
    pub policy: ReplyPolicy,
    /// The digest of the lease by which it was taken.
    #[n(3)]
    lease: [u8; 32],
}

impl Unanswered {
    pub fn new(
        mut request: Message<()>,
        born: Timestamp,
        policy: ReplyPolicy,
        lease: &Lease,
    ) -> Self {
        request.header.http_headers.clear();
        Self { request, born, policy, lease: digest(lease) }
    }

    pub fn expires(&self) -> Timestamp {
        self.born + self.request.header.lifetime
    }

    fn key(&self) -> (MessageId, Name) {
        (self.request.id, self.request.header.to.name.clone())
    }
}

fn digest(lease: &Lease) -> [u8; 32] {
    Sha256::digest(lease.to_string()).into()
}

pub struct UnansweredRequests {
    requests: Expiring<(MessageId, Name), Unanswered>,
    abandoned: Expiring<MessageId, NodeName>,
}

impl UnansweredRequests {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self {
            requests: Expiring::load(ledger, REQUESTS),
            abandoned: Expiring::load(ledger, ABANDONED),
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.requests.next_deadline().into_iter().chain(self.abandoned.next_deadline()).min()
    }

    /// Gives those whose lifetime has ended.
    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<Unanswered> {
        self.abandoned.take_due(ledger, now);
        let ended =
            Vec::from_iter(self.requests.take_due(ledger, now).into_iter().map(|(_, it)| it));
        ended.iter().for_each(|it| ledger.delete(&BY_LEASE, &it.lease));
        ended
    }

    pub fn add(&mut self, ledger: &mut Ledger, unanswered: Unanswered) {
        self.remove(ledger, &unanswered);
        ledger.put(&BY_LEASE, &unanswered.lease, &unanswered.request.id);
        let key = unanswered.key();
        let until = unanswered.expires();
        self.requests.put(ledger, key, unanswered, until);
    }

    pub fn remove(&mut self, ledger: &mut Ledger, unanswered: &Unanswered) {
        if let Some(old) = self.requests.take(ledger, &unanswered.key()) {
            ledger.delete(&BY_LEASE, &old.lease);
        }
    }

    pub fn by_lease(&self, ledger: &mut Ledger, lease: &Lease) -> Option<Unanswered> {
        let id = ledger.get(&BY_LEASE, &digest(lease))?;
        self.requests.get(ledger, &(id, lease.queue.clone()))
    }

    pub fn copies(&self, ledger: &mut Ledger, id: MessageId) -> Vec<Unanswered> {
        ledger
            .scan(&REQUESTS.rows, Span::prefix(&id), MAX_COPIES)
            .into_iter()
            .map(|(_, (_, it))| it)
            .collect()
    }

    pub fn note_abandoned(
        &mut self,
        ledger: &mut Ledger,
        id: MessageId,
        by: NodeName,
        until: Timestamp,
    ) {
        self.abandoned.put(ledger, id, by, until);
    }

    pub fn is_abandoned(&self, ledger: &mut Ledger, request: &Message<()>) -> bool {
        self.abandoned.get(ledger, &request.id).is_some_and(|by| by == request.header.sender.node)
    }
}
