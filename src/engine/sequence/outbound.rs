//! The sequences in which this node pushes to services.
//!
//! A sequence has at most one message that is not settled. So no priority, key or repair in the queue
//! can leave a gap before a later message, and a number is never given to two.
//!
//! A store cannot tell that it was restored or copied back, and a service acknowledges a used number
//! without running its message. So no sequence gets a new number after the store is loaded.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, Ledger, Table};
use crate::model::{MessageId, Name, RmVersion, Timestamp};
use crate::soap::Version;

const SEQUENCES: Table<(Name, u64), Sequence> = Table::new("push_sequences");

pub const TABLES: &[&dyn AnyTable] = &[&SEQUENCES];

/// Under the ten minutes after which WCF forgets a sequence.
const IDLE: Duration = Duration::from_mins(5);
/// A sequence that is given up is terminated with its queue's next push, unless that is later than this.
const KEPT_FOR_ENDING: Duration = Duration::from_hours(30 * 24);
/// A queue keeps at most this many for that, should its service never answer.
const MAX_GIVEN_UP: usize = 1000;
const REVIEW_INTERVAL: Duration = Duration::from_mins(1);
/// If the system's clock gains this much on the node's, the machine may be a resumed snapshot.
const CLOCK_LEAP: Duration = Duration::from_secs(2);

/// What all messages of a sequence must have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Binding {
    #[n(0)]
    pub url: String,
    #[n(1)]
    pub version: RmVersion,
    #[n(2)]
    pub soap: Version,
    /// The namespace of WS-Addressing.
    #[n(3)]
    pub addressing: String,
}

/// A sequence as the service knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Remote {
    #[n(0)]
    pub identifier: String,
    /// That of the sequence for its replies.
    #[n(1)]
    pub offer: Option<String>,
    /// The service has had an offer, without which it cannot send a reply.
    #[cbor(n(2), default)]
    pub is_for_calls: bool,
}

/// The message that is to get a number.
#[derive(Clone, Copy)]
pub struct Pushed {
    pub id: MessageId,
    pub expires: Timestamp,
    pub is_call: bool,
}

/// A sequence that takes no more messages, and that its service may still hold.
pub struct GivenUp {
    pub key: u64,
    pub binding: Binding,
    pub remote: Remote,
    pub replies: u64,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub remote: Remote,
    pub number: u64,
    /// The message has had no number in this sequence until now.
    pub is_new: bool,
    /// The service may have had it under this number before.
    pub is_resend: bool,
    /// The highest number of a reply, for acknowledging it.
    pub replies: u64,
}

#[derive(Serialize, Encode, Decode)]
struct Sequence {
    #[n(0)]
    binding: Binding,
    #[n(1)]
    remote: Remote,
    #[n(2)]
    last: u64,
    /// The message that has the last number.
    #[n(3)]
    unsettled: Option<Unsettled>,
    #[n(4)]
    replies: u64,
    /// It is given up then.
    #[n(5)]
    until: Timestamp,
    /// It is to take no further message.
    #[n(6)]
    is_spent: bool,
}

impl Sequence {
    fn is_given_up(&self) -> bool {
        self.is_spent && self.unsettled.is_none()
    }
}

#[derive(Serialize, Encode, Decode)]
struct Unsettled {
    #[n(0)]
    #[serde(serialize_with = "crate::model::serde_text")]
    id: MessageId,
    #[n(1)]
    may_have_arrived: bool,
}

#[derive(Default)]
struct Queue {
    sequences: BTreeMap<u64, Sequence>,
    by_message: BTreeMap<MessageId, u64>,
    /// The sequences that can take another message.
    free: Vec<u64>,
}

pub struct Outbound {
    queues: BTreeMap<Name, Queue>,
    next_review: Timestamp,
    /// What the system's clock would read if the node's read zero, as of the last round.
    clock_offset_ms: Option<i128>,
}

impl Outbound {
    pub fn load(ledger: &mut Ledger, now: Timestamp) -> Self {
        let mut queues = BTreeMap::<_, Queue>::new();
        for ((name, key), sequence) in ledger.all(&SEQUENCES) {
            let queue = queues.entry(name).or_default();
            if let Some(unsettled) = &sequence.unsettled {
                queue.by_message.insert(unsettled.id, key);
            }
            queue.sequences.insert(key, sequence);
        }
        let mut outbound = Self { queues, next_review: now, clock_offset_ms: None };
        outbound.retire_all();
        outbound
    }

    /// A message that is not settled keeps its number, which no other can have had.
    fn retire_all(&mut self) {
        for queue in self.queues.values_mut() {
            queue.free.clear();
            queue.sequences.values_mut().for_each(|sequence| sequence.is_spent = true);
        }
    }

    /// A snapshot that is resumed with its memory loads nothing, and only its clock gives it away.
    pub fn compare_clocks(&mut self, now: Timestamp, wall: Timestamp) {
        let offset = i128::from(wall.0) - i128::from(now.0);
        let gain = self.clock_offset_ms.replace(offset).map_or(0, |earlier| offset - earlier);
        if gain >= CLOCK_LEAP.as_millis() as i128 {
            self.retire_all();
        }
    }

    /// `None` if the service has to make a new sequence first, which is then given as `created`.
    pub fn assign(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        Pushed { id, expires, is_call }: Pushed,
        binding: Binding,
        created: Option<Remote>,
    ) -> Option<Assignment> {
        if self.sequence(name, id).is_some_and(|(_, it)| it.binding != binding) {
            self.give_up(ledger, name, id);
        }
        let queue = self.queues.entry(name.clone()).or_default();
        let key = match (queue.by_message.get(&id), created) {
            (Some(key), _) => *key,
            (None, Some(remote)) => {
                let key = ledger.next_serial();
                queue.sequences.insert(
                    key,
                    Sequence {
                        binding,
                        remote,
                        last: 0,
                        unsettled: None,
                        replies: 0,
                        until: expires,
                        is_spent: false,
                    },
                );
                key
            }
            (None, None) => {
                let fits =
                    |it: &Sequence| it.binding == binding && (it.remote.is_for_calls || !is_call);
                queue.free.remove(queue.free.iter().rposition(|key| fits(&queue.sequences[key]))?)
            }
        };
        queue.by_message.insert(id, key);
        let sequence = queue.sequences.get_mut(&key)?;
        let earlier = sequence.unsettled.replace(Unsettled { id, may_have_arrived: true });
        sequence.last += u64::from(earlier.is_none());
        sequence.until = expires + IDLE;
        ledger.put(&SEQUENCES, &(name.clone(), key), sequence);
        Some(Assignment {
            remote: sequence.remote.clone(),
            number: sequence.last,
            is_new: earlier.is_none(),
            is_resend: earlier.is_some_and(|it| it.may_have_arrived),
            replies: sequence.replies,
        })
    }

    fn sequence(&mut self, name: &Name, id: MessageId) -> Option<(u64, &mut Sequence)> {
        let queue = self.queues.get_mut(name)?;
        let key = *queue.by_message.get(&id)?;
        Some((key, queue.sequences.get_mut(&key)?))
    }

    fn update(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        id: MessageId,
        change: impl FnOnce(&mut Sequence),
    ) {
        if let Some((key, sequence)) = self.sequence(name, id) {
            change(sequence);
            ledger.put(&SEQUENCES, &(name.clone(), key), sequence);
        }
    }

    /// The only push of it so far was turned away. It keeps its number.
    pub fn note_unseen(&mut self, ledger: &mut Ledger, name: &Name, id: MessageId) {
        self.update(ledger, name, id, |it| {
            it.unsettled = Some(Unsettled { id, may_have_arrived: false })
        });
    }

    pub fn note_reply(&mut self, ledger: &mut Ledger, name: &Name, id: MessageId, number: u64) {
        self.update(ledger, name, id, |it| it.replies = it.replies.max(number));
    }

    /// The sequence ends with this message.
    pub fn note_spent(&mut self, ledger: &mut Ledger, name: &Name, id: MessageId) {
        self.update(ledger, name, id, |it| it.is_spent = true);
    }

    /// The service is done with this number. If the message goes again, it does so under another.
    pub fn settle(&mut self, ledger: &mut Ledger, name: &Name, id: MessageId, now: Timestamp) {
        if self.sequence(name, id).is_some_and(|(_, it)| it.is_spent) {
            return self.give_up(ledger, name, id);
        }
        self.update(ledger, name, id, |it| (it.unsettled, it.until) = (None, now + IDLE));
        if let Some(queue) = self.queues.get_mut(name) {
            queue.free.extend(queue.by_message.remove(&id));
        }
    }

    fn give_up(&mut self, ledger: &mut Ledger, name: &Name, id: MessageId) {
        self.update(ledger, name, id, |it| (it.is_spent, it.unsettled) = (true, None));
        let Some(queue) = self.queues.get_mut(name) else { return };
        queue.by_message.remove(&id);
        let mut given_up = queue.sequences.iter().filter(|(_, it)| it.is_given_up()).rev();
        if let Some((&oldest, _)) = given_up.nth(MAX_GIVEN_UP) {
            self.forget(ledger, name, oldest);
        }
    }

    pub fn given_up(&self, name: &Name) -> Vec<GivenUp> {
        let sequences = self.queues.get(name).into_iter().flat_map(|queue| &queue.sequences);
        let describe = |(&key, it): (&u64, &Sequence)| GivenUp {
            key,
            binding: it.binding.clone(),
            remote: it.remote.clone(),
            replies: it.replies,
        };
        sequences.filter(|(_, it)| it.is_given_up()).map(describe).collect()
    }

    pub fn forget(&mut self, ledger: &mut Ledger, name: &Name, key: u64) {
        if self.queues.get_mut(name).is_some_and(|queue| queue.sequences.remove(&key).is_some()) {
            ledger.delete(&SEQUENCES, &(name.clone(), key));
        }
    }

    /// The service no longer has this message's sequence, or has it from another time.
    pub fn abandon(&mut self, ledger: &mut Ledger, name: &Name, id: MessageId) {
        if let Some(queue) = self.queues.get_mut(name)
            && let Some(key) = queue.by_message.remove(&id)
        {
            queue.sequences.remove(&key);
            ledger.delete(&SEQUENCES, &(name.clone(), key));
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        (!self.queues.is_empty()).then_some(self.next_review)
    }

    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) {
        if now < self.next_review {
            return;
        }
        self.next_review = now + REVIEW_INTERVAL;
        self.queues.retain(|name, Queue { sequences, by_message, free }| {
            for (key, sequence) in sequences.iter_mut() {
                if sequence.until <= now && !sequence.is_given_up() {
                    (sequence.is_spent, sequence.unsettled) = (true, None);
                    ledger.put(&SEQUENCES, &(name.clone(), *key), sequence);
                }
            }
            by_message.retain(|_, key| !sequences[key].is_given_up());
            free.retain(|key| !sequences[key].is_given_up());
            sequences
                .extract_if(.., |_, it| it.until + KEPT_FOR_ENDING <= now)
                .for_each(|(key, _)| ledger.delete(&SEQUENCES, &(name.clone(), key)));
            !sequences.is_empty()
        });
    }

    /// By queue: its sequences, and the messages in them that are not settled.
    pub fn by_queue(&self) -> impl Iterator<Item = (&Name, (u64, u64))> {
        let count =
            |it: &Queue| ((it.free.len() + it.by_message.len()) as u64, it.by_message.len() as u64);
        self.queues
            .iter()
            .map(move |(name, it)| (name, count(it)))
            .filter(|(_, (open, _))| *open > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::memory::MemoryStorage;

    const NOW: Timestamp = Timestamp(1_000_000);

    fn queue() -> Name {
        "orders".parse().unwrap()
    }

    fn id(message: u32) -> MessageId {
        format!("1-{message}-1").parse().unwrap()
    }

    /// Gives the message's number. It opens a sequence if there is none to use.
    fn push(outbound: &mut Outbound, ledger: &mut Ledger, message: u32) -> u64 {
        let binding = Binding {
            url: String::new(),
            version: RmVersion::V11,
            soap: Version::V12,
            addressing: String::new(),
        };
        let mut assign = |created| {
            outbound.assign(
                ledger,
                &queue(),
                Pushed { id: id(message), expires: NOW, is_call: false },
                binding.clone(),
                created,
            )
        };
        let remote = Remote { identifier: message.to_string(), offer: None, is_for_calls: false };
        assign(None).or_else(|| assign(Some(remote))).unwrap().number
    }

    #[test]
    fn after_a_start_a_sequence_serves_only_its_unsettled_message() {
        let ledger = &mut Ledger::open(Box::new(MemoryStorage::default()));
        let mut outbound = Outbound::load(ledger, NOW);
        push(&mut outbound, ledger, 1);
        outbound.settle(ledger, &queue(), id(1), NOW);
        assert_eq!(push(&mut outbound, ledger, 2), 2);

        let mut outbound = Outbound::load(ledger, NOW);
        assert_eq!(push(&mut outbound, ledger, 2), 2);
        outbound.settle(ledger, &queue(), id(2), NOW);
        assert_eq!(push(&mut outbound, ledger, 3), 1);
    }

    #[test]
    fn a_leap_of_the_systems_clock_ends_the_sequences() {
        let ledger = &mut Ledger::open(Box::new(MemoryStorage::default()));
        let mut outbound = Outbound::load(ledger, NOW);
        let numbers = [(1, 0), (2, 1), (3, 60), (4, 60)].map(|(message, seconds_ahead)| {
            outbound.compare_clocks(NOW, NOW + Duration::from_secs(seconds_ahead));
            let number = push(&mut outbound, ledger, message);
            outbound.settle(ledger, &queue(), id(message), NOW);
            number
        });
        assert_eq!(numbers, [1, 2, 1, 2]);
    }
}
