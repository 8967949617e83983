//! What operators and senders are shown of a node: journeys, totals, troubles and the network.
//! It only looks at the other subjects.

mod fleet;
mod journal;
mod network;
mod recorders;
mod sender;
mod stats;
mod trace;
mod troubles;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::journal::Journal;
use self::troubles::Troubles;
use crate::engine::archive::Archiving;
use crate::engine::call::Calls;
use crate::engine::channel::Channels;
use crate::engine::condition::Conditions;
use crate::engine::delivery::Delivery;
use crate::engine::event::{MessageEvent, Removal, Step, Subject};
use crate::engine::exchange::Exchanges;
use crate::engine::intake::Intake;
use crate::engine::intake::WaitingCallers;
use crate::engine::queue::Broker;
use crate::engine::queue::PushNotes;
use crate::engine::round::{Round, WakeKey};
use crate::engine::sequence::{Inbound, Outbound};
use crate::engine::transfer::{Setback, Transport};
use crate::ledger::{Snapshot, StoredMessage};
use crate::model::{Address, Answer, MessageId, Name, Refusal, Role, Timestamp};

pub use self::network::{LinkCondition, NetworkView, Reach};
pub use self::recorders::{Capture, Recorders};
pub use self::sender::Fate;
pub use self::stats::{LinkStats, QueueStats, Stats, Waiting};
pub use self::trace::Leg;

/// Beyond this many unwritten ones, the dead letters are record enough.
const MAX_INCIDENTS: usize = 10_000;

/// A message from another node that a policy or a rule refused.
pub struct Incident {
    pub id: MessageId,
    pub sender: Address,
    pub cause: String,
}

/// What a core shares with the connections, in memory. It outlasts a commit that fails.
#[derive(Default)]
pub struct Live {
    pub channels: Arc<Channels>,
    pub recorders: Recorders,
    pub push_notes: Arc<PushNotes>,
    pub callers: Arc<WaitingCallers>,
    /// The store is known to be from an earlier time, and the core has yet to commit what follows from that.
    pub was_restored: AtomicBool,
}

/// The counts of messages since the start.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub accepted: u64,
    pub processed: u64,
    pub unmatched_dropped: u64,
    pub unmatched_evicted: u64,
}

/// A view of the whole node, for those who only look.
pub struct Overview<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) monitor: &'a mut Monitor,
    pub(in crate::engine) archiving: &'a mut Archiving,
    pub(in crate::engine) transport: &'a Transport,
    pub(in crate::engine) intake: &'a Intake,
    pub(in crate::engine) broker: &'a Broker,
    pub(in crate::engine) exchanges: &'a Exchanges,
    pub(in crate::engine) calls: &'a Calls,
    pub(in crate::engine) conditions: &'a Conditions,
    pub(in crate::engine) inbound: &'a Inbound,
    pub(in crate::engine) outbound: &'a Outbound,
}

impl Overview<'_> {
    pub fn snapshot(&mut self) -> Result<Snapshot, Refusal> {
        self.round.ledger.upkeep().snapshot().map_err(|error| Refusal::Conflict(error.to_string()))
    }

    /// Ends the warnings about the past. Those whose cause lasts come again.
    pub fn acknowledge(&mut self) {
        Setback::acknowledge(&mut self.round.ledger);
        self.monitor.acknowledge();
    }

    pub fn take_incidents(&mut self) -> Option<Vec<Incident>> {
        Some(std::mem::take(&mut self.monitor.incidents)).filter(|incidents| !incidents.is_empty())
    }
}

pub struct Monitor {
    journal: Journal,
    totals: Totals,
    troubles: Troubles,
    incidents: Vec<Incident>,
    /// Recorders see them once they are committed.
    captures: Vec<Capture>,
    live: Arc<Live>,
}

impl Monitor {
    pub fn new(live: Arc<Live>) -> Self {
        Self {
            journal: Journal::default(),
            totals: Totals::default(),
            troubles: Troubles::default(),
            incidents: Vec::new(),
            captures: Vec::new(),
            live,
        }
    }

    /// What follows from a restore is decided in the first round, and so is on disk by now.
    pub fn note_commit(&self) {
        self.live.was_restored.store(false, Ordering::Relaxed);
    }

    pub fn into_live(self) -> Arc<Live> {
        self.live
    }

    pub fn reconfigure(&mut self) {
        self.troubles = Troubles::default();
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.troubles.next_deadline()
    }

    pub fn tick(&mut self, round: &Round) {
        self.troubles.tick(round.now);
    }

    pub fn finish_round(&mut self, round: &mut Round) {
        for trouble in round.troubles.drain(..) {
            self.troubles.note(trouble, round.now);
        }
    }

    pub fn observe(&mut self, round: &Round, MessageEvent { subject, step, .. }: MessageEvent) {
        let is_counted = matches!(subject, Subject::Counted(_));
        match step {
            Step::Routed
            | Step::ReadBy(..)
            | Step::Confirmed(..)
            | Step::Lost(_)
            | Step::Unconfirmed(_)
            | Step::Copied(_) => return,
            _ if !is_counted => {}
            Step::Accepted => self.totals.accepted += 1,
            Step::Processed(..) => self.totals.processed += 1,
            Step::Removed(Removal::Dropped) => self.totals.unmatched_dropped += 1,
            Step::Removed(Removal::Evicted) => self.totals.unmatched_evicted += 1,
            _ => {}
        }
        self.journal.note(subject, step, round.now);
    }

    pub fn acknowledge(&mut self) {
        self.troubles = Troubles::default();
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn troubles(&self) -> Vec<String> {
        self.troubles.shown()
    }

    pub fn note_incident(&mut self, round: &mut Round, stored: &StoredMessage, cause: &Refusal) {
        if self.incidents.len() < MAX_INCIDENTS {
            let id = stored.message.id;
            let sender = stored.message.header.sender.clone();
            self.incidents.push(Incident { id, sender, cause: cause.to_string() });
            round.wake(WakeKey::Incidents);
        }
    }

    /// `asked` gives the name of the message's condition, and the address of its outcome.
    pub fn capture(
        &mut self,
        round: &mut Round,
        stored: &StoredMessage,
        asked: impl FnOnce(&mut Round) -> (Option<Name>, Option<Address>),
    ) {
        let header = &stored.message.header;
        let recorders = &self.live.recorders;
        match header.role {
            Role::OneWay | Role::Request { .. } if recorders.has_one_for(&header.to) => {
                let (condition, outcome_to) = asked(round);
                let delivery = Delivery::load(round, stored);
                self.captures.push(Capture::Message(delivery.into(), condition, outcome_to));
            }
            Role::Reply { relates_to, status, .. }
                if header.seal.is_none() && recorders.has_any() =>
            {
                let mut reply = Delivery::load(round, stored);
                if reply.unpack().is_ok() && reply.rest.is_none() {
                    let headers = header.http_headers.clone();
                    let payload = reply.message.payload;
                    self.captures
                        .push(Capture::Answer(relates_to, Answer { status, headers, payload }));
                }
            }
            _ => {}
        }
    }

    pub fn show_captures(&mut self) {
        self.captures.drain(..).for_each(|capture| self.live.recorders.show(&capture));
    }
}
