//! Lets a retry join the call that its client has given up on.
//!
//! A client with no id of its own times out in an outage and calls again, as it would with the
//! service itself. Its first call still waits here, so the retry takes that one's place as its caller.

use std::collections::BTreeSet;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use serde::Serialize;

use super::Intake;
use crate::engine::round::Round;
use crate::ledger::ExpiringTable;
use crate::model::{Address, Header, MessageId};

/// A sender, the address that it calls, and its client's machine.
pub type Line = (Address, Address, u64);

pub const LATEST_CALLS: ExpiringTable<Line, LatestCall> =
    ExpiringTable::new("latest_calls", "latest_call_deadlines").since_format(3);

#[derive(Serialize, Encode, Decode)]
pub struct LatestCall {
    #[n(0)]
    id: MessageId,
    #[cbor(n(1), with = "minicbor::bytes")]
    digest: [u8; 32],
    #[n(2)]
    caller: u64,
}

/// The client that a message has come from.
#[derive(Clone)]
pub struct ClientTrace {
    /// A digest of its network address.
    pub machine: u64,
    /// It is set for a call that can join another, and be joined.
    pub call: Option<JoinableCall>,
}

#[derive(Clone)]
pub struct JoinableCall {
    /// A digest of all that the call asks, and of its credentials and cookies.
    pub digest: [u8; 32],
    /// Its caller's number among the [`WaitingCallers`].
    pub caller: u64,
}

/// The callers that are still there to get a reply. After a restart nobody is.
#[derive(Default)]
pub struct WaitingCallers(Mutex<BTreeSet<u64>>);

/// A caller counts as waiting until this is dropped.
pub struct WaitingCaller {
    pub number: u64,
    among: Arc<WaitingCallers>,
}

impl WaitingCallers {
    pub fn enter(self: &Arc<Self>) -> WaitingCaller {
        // Numbers are stored, so those of two processes must differ.
        let number = fastrand::u64(..);
        self.0.lock().insert(number);
        WaitingCaller { number, among: self.clone() }
    }
}

impl Drop for WaitingCaller {
    fn drop(&mut self) {
        self.among.0.lock().remove(&self.number);
    }
}

impl ClientTrace {
    pub fn line(&self, header: &Header) -> Line {
        (header.sender.clone(), header.to.clone(), self.machine)
    }
}

impl Intake {
    /// Gives the client's latest message to this address, if that is the same call and its caller has gone.
    pub(super) fn abandoned_call(
        &self,
        round: &mut Round,
        header: &Header,
        client: &ClientTrace,
    ) -> Option<MessageId> {
        let digest = client.call.as_ref()?.digest;
        let latest = self.latest_calls.get(&mut round.ledger, &client.line(header))?;
        let has_gone = !self.callers.0.lock().contains(&latest.caller);
        (latest.digest == digest && has_gone).then_some(latest.id)
    }

    /// Any other message ends the chance to join, or "lock, unlock, lock" would lose its last step.
    pub fn note_latest(
        &mut self,
        round: &mut Round,
        line: Line,
        call: Option<JoinableCall>,
        id: MessageId,
    ) {
        let until = round.now + round.topology().limits.ttl;
        match call {
            Some(JoinableCall { digest, caller }) => {
                let latest = LatestCall { id, digest, caller };
                self.latest_calls.put(&mut round.ledger, line, latest, until)
            }
            None => self.latest_calls.take(&mut round.ledger, &line),
        };
    }
}
