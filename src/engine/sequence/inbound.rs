//! The sequences in which applications send to this node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Numbers;
use crate::engine::archive::Labels;
use crate::engine::call::ReturnPath;
use crate::ledger::{AnyTable, Durability, Ledger, Span, StoredMessage, Table};
use crate::model::{Address, MessageId, Name, RmVersion, SequenceId, Timestamp};
use crate::topology::Limits;

const SEQUENCES: Table<SequenceId, Sequence> = Table::new("sequences");
/// Acknowledged messages that wait for a gap to be filled.
const HELD: Table<(SequenceId, u64), Held> = Table::new("sequence_held");
/// So that a request which comes again gets its first reply.
const CALLS: Table<(SequenceId, u64), Call> = Table::new("sequence_calls");

pub const TABLES: &[&dyn AnyTable] = &[&SEQUENCES, &HELD, &CALLS];

/// How far back a sequence remembers its calls. It is WCF's largest window.
const CALLS_KEPT: u64 = 4096;
/// WS-ReliableMessaging 1.1, section 3.7.
const MAX_NUMBER: u64 = i64::MAX as u64;

/// The standard's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    UnknownSequence,
    TooManySequences,
    GapTooWide,
    Closed,
    LastMessageExceeded,
    Rollover,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Terms {
    #[n(0)]
    pub endpoint: Name,
    #[n(1)]
    pub version: RmVersion,
    /// The identifier of the sequence that its maker has offered for replies.
    #[n(2)]
    pub offer: Option<String>,
    #[n(3)]
    pub lifetime: Option<Duration>,
}

/// How a request names a sequence. One that is another's, or of another endpoint, is unknown to it.
#[derive(Clone)]
pub struct Reference {
    pub id: SequenceId,
    pub endpoint: Name,
    pub version: RmVersion,
}

#[derive(Serialize, Encode, Decode)]
struct Sequence {
    #[n(0)]
    owner: Name,
    #[n(1)]
    terms: Terms,
    #[n(2)]
    created: Timestamp,
    #[n(3)]
    used: Timestamp,
    #[n(4)]
    received: Numbers,
    /// No higher number may come.
    #[n(5)]
    last: Option<u64>,
    #[n(6)]
    is_closed: bool,
    #[n(7)]
    replies: u64,
    #[n(8)]
    held: u64,
}

impl Sequence {
    fn end(&self, idle: Duration) -> Timestamp {
        self.terms
            .lifetime
            .into_iter()
            .map(|lifetime| self.created + lifetime)
            .fold(self.used + idle, Timestamp::min)
    }
}

/// What an answer says of a sequence.
#[derive(Clone, Debug)]
pub struct SequenceStanding {
    pub received: Numbers,
    pub is_closed: bool,
    pub offer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    Duplicate,
    Next,
    Early,
}

/// A message, and all else that accepting it will need. It has no id yet.
#[derive(Serialize, Encode, Decode)]
pub struct Held {
    #[n(0)]
    pub stored: StoredMessage,
    #[n(1)]
    pub path: Option<Box<ReturnPath>>,
    #[n(2)]
    pub certificate: Option<Vec<u8>>,
    #[n(3)]
    pub condition: Option<Name>,
    #[n(4)]
    pub outcome_to: Option<Address>,
    #[n(5)]
    pub labels: Option<Labels>,
}

#[derive(Serialize, Encode, Decode)]
struct Call {
    #[n(0)]
    #[serde(serialize_with = "crate::model::serde_text")]
    id: MessageId,
    /// The reply's number in the offered sequence.
    #[n(1)]
    reply: Option<u64>,
}

pub struct Inbound {
    sequences: BTreeMap<SequenceId, Sequence>,
    counts: BTreeMap<Name, usize>,
    /// Each sequence is here once, at or before its end.
    reviews: BTreeSet<(Timestamp, SequenceId)>,
    changed: BTreeSet<SequenceId>,
}

impl Inbound {
    /// The time for which the node was down is not held against a sequence.
    pub fn load(ledger: &mut Ledger, now: Timestamp) -> Self {
        let mut inbound = Self {
            sequences: BTreeMap::new(),
            counts: BTreeMap::new(),
            reviews: BTreeSet::new(),
            changed: BTreeSet::new(),
        };
        for (id, sequence) in ledger.all(&SEQUENCES) {
            inbound.add(id, Sequence { used: now, ..sequence }, now);
        }
        inbound
    }

    fn add(&mut self, id: SequenceId, sequence: Sequence, review: Timestamp) {
        *self.counts.entry(sequence.owner.clone()).or_default() += 1;
        self.reviews.insert((review, id));
        assert!(self.sequences.insert(id, sequence).is_none(), "two sequences have one id");
    }

    pub fn create(
        &mut self,
        ledger: &mut Ledger,
        id: SequenceId,
        owner: &Name,
        terms: Terms,
        limits: &Limits,
        now: Timestamp,
    ) -> Result<(), Fault> {
        if self.counts.get(owner).copied().unwrap_or(0) >= limits.sequences {
            return Err(Fault::TooManySequences);
        }
        let sequence = Sequence {
            owner: owner.clone(),
            terms,
            created: now,
            used: now,
            received: Numbers::default(),
            last: None,
            is_closed: false,
            replies: 0,
            held: 0,
        };
        ledger.insert(&SEQUENCES, &id, &sequence);
        let end = sequence.end(limits.sequence_idle);
        self.add(id, sequence, end);
        Ok(())
    }

    /// Every request must pass this first. It counts as a use.
    pub fn find(
        &mut self,
        reference: &Reference,
        owner: &Name,
        now: Timestamp,
    ) -> Result<SequenceId, Fault> {
        let is_meant = |it: &&mut Sequence| {
            (&it.owner, &it.terms.endpoint, it.terms.version)
                == (owner, &reference.endpoint, reference.version)
        };
        self.sequences
            .get_mut(&reference.id)
            .filter(is_meant)
            .ok_or(Fault::UnknownSequence)?
            .used = now;
        Ok(reference.id)
    }

    fn change(&mut self, id: SequenceId) -> &mut Sequence {
        self.changed.insert(id);
        self.sequences.get_mut(&id).expect("it was found in this command")
    }

    pub fn standing(&self, id: SequenceId) -> SequenceStanding {
        let Sequence { received, is_closed, terms, .. } = &self.sequences[&id];
        SequenceStanding {
            received: received.clone(),
            is_closed: *is_closed,
            offer: terms.offer.clone(),
        }
    }

    pub fn judge(
        &self,
        id: SequenceId,
        number: u64,
        is_last: bool,
        limits: &Limits,
    ) -> Result<Novelty, Fault> {
        let Sequence { received, last, is_closed, .. } = &self.sequences[&id];
        match number.saturating_sub(received.unbroken() + 1) {
            _ if received.contains(number) => Ok(Novelty::Duplicate),
            _ if *is_closed => Err(Fault::Closed),
            _ if number >= MAX_NUMBER => Err(Fault::Rollover),
            _ if last.is_some_and(|last| number > last)
                || (is_last && number < received.highest()) =>
            {
                Err(Fault::LastMessageExceeded)
            }
            0 => Ok(Novelty::Next),
            ahead if ahead <= limits.sequence_gap.into() => Ok(Novelty::Early),
            _ => Err(Fault::GapTooWide),
        }
    }

    /// From the commit on, the number is acknowledged. Gives the held messages that are now due.
    pub fn receive(
        &mut self,
        ledger: &mut Ledger,
        id: SequenceId,
        number: u64,
        is_last: bool,
        held: Option<Held>,
    ) -> Vec<(u64, Held)> {
        let sequence = self.change(id);
        assert!(number > 0 && !sequence.received.contains(number), "a number is taken twice");
        sequence.received.insert(number);
        sequence.last = sequence.last.or(is_last.then_some(number));
        if let Some(held) = held {
            ledger.insert(&HELD, &(id, number), &held);
            sequence.held += 1;
        }
        let through = sequence.received.unbroken();
        self.take_held(ledger, id, through)
    }

    fn take_held(&mut self, ledger: &mut Ledger, id: SequenceId, through: u64) -> Vec<(u64, Held)> {
        let sequence = self.change(id);
        if sequence.held == 0 {
            return Vec::new();
        }
        let due =
            ledger.scan(&HELD, Span::all().from(&(id, 0_u64)).through(&(id, through)), usize::MAX);
        due.iter().for_each(|(key, _)| ledger.delete(&HELD, key));
        sequence.held -= due.len() as u64;
        due.into_iter().map(|((_, number), held)| (number, held)).collect()
    }

    /// No gap can be filled any more, so it gives what has waited for one (section 2.4, `InOrder`).
    pub fn close(&mut self, ledger: &mut Ledger, id: SequenceId) -> Vec<(u64, Held)> {
        self.change(id).is_closed = true;
        self.take_held(ledger, id, u64::MAX)
    }

    /// Gives the messages that it still held.
    pub fn end(&mut self, ledger: &mut Ledger, id: SequenceId) -> Vec<(u64, Held)> {
        let held = self.close(ledger, id);
        ledger
            .scan(&CALLS, Span::prefix(&id), usize::MAX)
            .iter()
            .for_each(|(key, _)| ledger.delete(&CALLS, key));
        ledger.delete(&SEQUENCES, &id);
        if let Some(Sequence { owner, .. }) = self.sequences.remove(&id)
            && let Some(count @ 2..) = self.counts.remove(&owner)
        {
            self.counts.insert(owner, count - 1);
        }
        held
    }

    /// Ends the sequences that were made before this time, and gives what they held.
    pub fn end_all_before(&mut self, ledger: &mut Ledger, time: Timestamp) -> Vec<(u64, Held)> {
        let old = self.sequences.iter().filter(|(_, it)| it.created < time).map(|(id, _)| *id);
        Vec::from_iter(old).into_iter().flat_map(|id| self.end(ledger, id)).collect()
    }

    pub fn note_call(
        &mut self,
        ledger: &mut Ledger,
        sequence: SequenceId,
        number: u64,
        id: MessageId,
    ) {
        ledger.insert(&CALLS, &(sequence, number), &Call { id, reply: None });
        if number > CALLS_KEPT {
            ledger.with(Durability::Deferred, |ledger| {
                ledger.delete(&CALLS, &(sequence, number - CALLS_KEPT))
            });
        }
    }

    pub fn is_held(&self, id: SequenceId, number: u64) -> bool {
        self.sequences.get(&id).is_some_and(|it| !it.is_closed && number > it.received.unbroken())
    }

    pub fn call(&self, ledger: &mut Ledger, key: (SequenceId, u64)) -> Option<MessageId> {
        ledger.get(&CALLS, &key).map(|call| call.id)
    }

    /// Replies are numbered as they are first given, so that an empty one leaves no gap.
    pub fn number_reply(
        &mut self,
        ledger: &mut Ledger,
        key @ (id, _): (SequenceId, u64),
    ) -> Option<u64> {
        let call =
            ledger.get(&CALLS, &key).filter(|_| self.sequences[&id].terms.offer.is_some())?;
        call.reply.or_else(|| {
            let sequence = self.change(id);
            sequence.replies += 1;
            ledger.put(&CALLS, &key, &Call { reply: Some(sequence.replies), ..call });
            Some(sequence.replies)
        })
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.reviews.first().map(|(at, _)| *at)
    }

    /// Ends the sequences that are idle or past their lifetime, and gives what they held.
    pub fn tick(
        &mut self,
        ledger: &mut Ledger,
        idle: Duration,
        now: Timestamp,
    ) -> Vec<(u64, Held)> {
        let mut held = Vec::new();
        while self.next_deadline().is_some_and(|at| at <= now)
            && let Some((_, id)) = self.reviews.pop_first()
        {
            match self.sequences.get(&id).map(|sequence| sequence.end(idle)) {
                Some(end) if end > now => drop(self.reviews.insert((end, id))),
                Some(_) => held.extend(self.end(ledger, id)),
                None => {}
            }
        }
        held
    }

    /// Each sequence is written once a round, however many of its messages came.
    pub fn finish_round(&mut self, ledger: &mut Ledger) {
        for id in std::mem::take(&mut self.changed) {
            self.sequences
                .get(&id)
                .into_iter()
                .for_each(|sequence| ledger.put(&SEQUENCES, &id, sequence));
        }
        if self.reviews.len() > 2 * self.sequences.len() + 1000 {
            self.reviews.retain(|(_, id)| self.sequences.contains_key(id));
        }
    }

    /// Counts each endpoint's sequences, and the messages that wait in them for a gap.
    pub fn by_endpoint(&self) -> BTreeMap<&Name, (u64, u64)> {
        let mut totals = BTreeMap::<_, (u64, u64)>::new();
        for sequence in self.sequences.values() {
            let (open, held) = totals.entry(&sequence.terms.endpoint).or_default();
            (*open, *held) = (*open + 1, *held + sequence.held);
        }
        totals
    }
}
