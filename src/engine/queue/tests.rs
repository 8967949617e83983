use std::collections::BTreeMap;

use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;

use super::*;
use crate::ledger::memory::MemoryStorage;
use crate::ledger::{Ledger, Span};
use crate::model::{Header, HeaderKey, Lease, Message, Payload, QueueKind, Refusal, Role};

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    ledger: Ledger,
    queues: Queues,
    name: Name,
    now: Timestamp,
}

impl Bench {
    fn on(mut ledger: Ledger) -> Self {
        let now = Timestamp(1_000_000);
        let queues = Queues::load(&mut ledger, [].into(), fastrand::Rng::with_seed(1), now);
        Self { ledger, queues, name: "work".parse().unwrap(), now }
    }

    fn new(kind: QueueKind) -> Self {
        let mut bench = Self::on(Ledger::open(Box::new(MemoryStorage::default())));
        bench
            .queues
            .declare(
                &mut bench.ledger,
                &bench.name,
                Declaration::new(kind),
                &Name::anonymous(),
                bench.now,
            )
            .unwrap();
        bench
    }

    fn restart(mut self) -> Self {
        self.queues.finish_round(&mut self.ledger);
        self.ledger.commit().unwrap();
        Self::on(Ledger::open(self.ledger.into_storage()))
    }

    fn put(&mut self, text: &str, adjust: impl FnOnce(&mut Header)) {
        let address = "work@here".parse::<crate::model::Address>().unwrap();
        let mut header = Header::new(address.clone(), address, Role::OneWay, 100 * SECOND);
        adjust(&mut header);
        let payload = Payload { body: Bytes::from(text.to_owned()), ..Payload::default() };
        let stored = self.ledger.keep(
            Message { id: "1-1-1".parse().unwrap(), header: header.into(), payload },
            self.now,
        );
        self.queues.put(&mut self.ledger, &self.name, stored, self.now);
    }

    fn take(&mut self, messages: usize) -> (Vec<Lease>, Vec<(Bytes, u32)>) {
        let limits = ReceiveLimits { messages, bytes: u64::MAX, lease: Some(10 * SECOND) };
        let taken = self.queues.take(&mut self.ledger, &self.name, limits, self.now).unwrap();
        taken
            .into_iter()
            .map(|(lease, entry)| {
                (lease, (self.ledger.body(entry.stored.body()).unwrap(), entry.deliveries))
            })
            .unzip()
    }

    fn depth(&self) -> u64 {
        self.queues.status(&self.name).unwrap().depth
    }

    fn texts(&mut self) -> Vec<Bytes> {
        self.take(100).1.into_iter().map(|(text, _)| text).collect()
    }

    fn order(&mut self, order: Order) {
        let declaration = Declaration::new(QueueKind::Durable);
        let configured =
            Configured { is_pushed: false, declaration, owner: None, receivers: None, order };
        self.queues.configure(&mut self.ledger, [(self.name.clone(), configured)].into());
    }

    /// Returns how many messages expired.
    fn wait(&mut self, seconds: u32) -> usize {
        self.now = self.now + seconds * SECOND;
        let expired = self.queues.tick(&mut self.ledger, self.now).len();
        self.queues.finish_round(&mut self.ledger);
        expired
    }
}

#[test]
fn higher_priorities_go_first_and_equals_keep_their_order() {
    let mut bench = Bench::new(QueueKind::Durable);
    for (text, priority) in [("a", 4), ("b", 0), ("c", 9), ("d", 4)] {
        bench.put(text, |header| header.priority = priority.try_into().unwrap());
    }
    assert_eq!(bench.restart().texts(), ["c", "a", "d", "b"]);
}

#[test]
fn a_lapsed_lease_returns_the_message_to_its_place_and_cannot_settle() {
    let mut bench = Bench::new(QueueKind::Durable);
    ["a", "b", "c"].into_iter().for_each(|text| bench.put(text, |_| ()));
    let (leases, _) = bench.take(2);
    bench.queues.renew(&leases[1], bench.now + 60 * SECOND).unwrap();
    bench.wait(10);
    assert_eq!(bench.take(9).1, [("a".into(), 2), ("c".into(), 1)]);
    assert_eq!(
        bench.queues.settle(&mut bench.ledger, &leases[0]).unwrap_err(),
        Refusal::StaleLease
    );
    assert!(bench.queues.settle(&mut bench.ledger, &leases[1]).is_ok());
}

#[test]
fn a_delayed_message_holds_up_no_other() {
    let mut bench = Bench::new(QueueKind::Durable);
    bench.put("later", |header| header.delay = 5 * SECOND);
    bench.put("now", |_| ());
    assert_eq!(bench.texts(), ["now"]);
    bench.wait(5);
    assert_eq!(bench.texts(), ["later"]);
}

#[test]
fn a_message_expires_only_once_its_consumer_lets_go() {
    let mut bench = Bench::new(QueueKind::Durable);
    bench.put("held", |header| header.lifetime = 2 * SECOND);
    bench.put("waiting", |header| header.lifetime = 2 * SECOND);
    bench.take(1);
    assert_eq!([bench.wait(2), bench.wait(2), bench.wait(6)], [1, 0, 1]);
    assert_eq!(bench.queues.status(&bench.name).unwrap().depth, 0);
}

#[test]
fn an_in_memory_queue_outlives_a_restart_but_its_messages_do_not() {
    let mut bench = Bench::new(QueueKind::InMemory);
    bench.put("gone", |_| ());
    let mut bench = bench.restart();
    bench.put("new", |_| ());
    assert_eq!(bench.queues.status(&bench.name).unwrap().depth, 1);
    assert_eq!(bench.texts(), ["new"]);
}

#[test]
fn an_in_memory_queue_that_the_topology_takes_over_keeps_its_messages_and_leases() {
    let mut bench = Bench::new(QueueKind::InMemory);
    ["settled", "held", "waiting"].into_iter().for_each(|text| bench.put(text, |_| ()));
    bench.put("delayed", |header| header.delay = 5 * SECOND);
    let (leases, _) = bench.take(2);
    bench.order(Order::default());
    bench.queues.settle(&mut bench.ledger, &leases[0]).unwrap();
    let mut bench = bench.restart();
    assert_eq!(bench.depth(), 3);
    bench.wait(5);
    assert_eq!(bench.texts(), ["held", "waiting", "delayed"]);
}

#[test]
fn a_delay_in_a_deleted_queue_leaves_no_row_in_the_way_of_its_successors() {
    let mut bench = Bench::new(QueueKind::Durable);
    for kind in [QueueKind::InMemory, QueueKind::Durable, QueueKind::Durable] {
        bench.put("delayed", |header| header.delay = 5 * SECOND);
        bench.ledger.commit().unwrap();
        let Bench { ledger, queues, name, now } = &mut bench;
        assert_eq!(queues.delete(ledger, name, 10).len(), 1);
        queues.declare(ledger, name, Declaration::new(kind), &Name::anonymous(), *now).unwrap();
    }
}

/// Makes a stored queue that has so many messages, and counts one more.
fn miscounted(messages: usize) -> Bench {
    let mut bench = Bench::new(QueueKind::Durable);
    (0..=messages).for_each(|_| bench.put("", |_| ()));
    let (first, _) = bench.ledger.scan(&fifo::ENTRIES, Span::all(), 1).remove(0);
    bench.ledger.delete(&fifo::ENTRIES, &first);
    bench.restart()
}

#[test]
fn a_wrong_count_is_corrected_after_a_start() {
    for messages in [0, 3] {
        let mut bench = miscounted(messages);
        assert!(bench.queues.next_deadline().is_some_and(|at| at <= bench.now));
        bench.queues.finish_round(&mut bench.ledger);
        assert_eq!(bench.restart().depth(), messages as u64);
    }
}

#[test]
fn a_long_queues_wrong_count_is_corrected_as_it_drains() {
    let mut bench = miscounted(12_000);
    let depths = [0, 11_000, 0].map(|purged| {
        bench.queues.purge(&mut bench.ledger, &bench.name, purged);
        bench.queues.finish_round(&mut bench.ledger);
        bench.depth()
    });
    assert_eq!(depths, [12_001, 1001, 1000]);
}

fn keyed(key: impl ToString) -> impl FnOnce(&mut Header) {
    move |header| header.key = HeaderKey::from_wire(key.to_string())
}

#[test]
fn a_backlog_is_indexed_in_steps_when_its_queue_gets_an_order_and_through_a_restart() {
    let mut bench = Bench::new(QueueKind::Durable);
    (0..2500).for_each(|number| bench.put(&number.to_string(), keyed(number / 1000)));
    bench.order(Order::Key);
    bench.wait(0);
    assert_eq!(bench.texts(), ["0"]);
    let mut bench = bench.restart();
    bench.put("late", keyed(2));
    while bench.queues.next_deadline().is_some_and(|at| at <= bench.now) {
        bench.wait(0);
    }
    assert_eq!(bench.texts(), ["0", "1000", "2000"]);
}

#[test]
fn a_message_that_is_released_with_a_delay_keeps_its_key_waiting() {
    let mut bench = Bench::new(QueueKind::Durable);
    bench.order(Order::Key);
    [("a1", "a"), ("a2", "a"), ("b1", "b")]
        .into_iter()
        .for_each(|(text, key)| bench.put(text, keyed(key)));
    let lease = bench.take(1).0.remove(0);
    bench
        .queues
        .release(&mut bench.ledger, &lease, Return::Delayed(5 * SECOND), bench.now)
        .unwrap();
    assert_eq!(bench.queues.check_lease(&lease), Err(Refusal::StaleLease));
    assert_eq!(bench.texts(), ["b1"]);
    bench.wait(5);
    assert_eq!(bench.texts(), ["a1"]);
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    /// The model is a list, in which a message is due if it is the first of a key with none leased.
    #[test]
    fn a_keyed_queue_hands_out_exactly_what_is_due(steps in prop::collection::vec((0..12u8, 0..4u8, 3..5u8), 1..150)) {
        let mut bench = Bench::new(QueueKind::Durable);
        bench.order(Order::Key);
        let (mut waiting, mut held) = (BTreeMap::new(), Vec::<(Lease, (u8, usize))>::new());
        for (number, (step, choice, priority)) in steps.into_iter().enumerate() {
            let chosen = (!held.is_empty()).then(|| usize::from(choice) % held.len());
            match (step, chosen) {
                (0..4, _) => {
                    waiting.insert((9 - priority, number), choice);
                    bench.put(&number.to_string(), |header| {
                        keyed(choice)(header);
                        header.priority = priority.try_into().unwrap();
                    });
                }
                (4..7, Some(chosen)) => {
                    let (lease, place) = held.swap_remove(chosen);
                    bench.queues.settle(&mut bench.ledger, &lease).unwrap();
                    waiting.remove(&place);
                }
                (7, Some(chosen)) => {
                    let lease = held.swap_remove(chosen).0;
                    bench.queues.release(&mut bench.ledger, &lease, Return::ToItsPlace, bench.now).unwrap();
                }
                (8, Some(chosen)) => bench.queues.renew(&held[chosen].0, bench.now + SECOND).unwrap(),
                (9, _) => {
                    bench.queues.end_leases(&bench.name);
                    held.clear();
                }
                _ => {
                    let mut busy = Vec::from_iter(held.iter().map(|(_, place)| waiting[place]));
                    let is_due = |(_, key): &(_, &u8)| !busy.contains(key) && { busy.push(**key); true };
                    let due = waiting.iter().filter(is_due).map(|(place, _)| *place);
                    let due = Vec::from_iter(due.take(usize::from(choice) + 1));
                    let (leases, taken) = bench.take(usize::from(choice) + 1);
                    let taken = Vec::from_iter(taken.into_iter().map(|(text, _)| text));
                    prop_assert_eq!(taken, Vec::from_iter(due.iter().map(|(_, number)| number.to_string())));
                    held.extend(leases.into_iter().zip(due));
                }
            }
        }
    }
}
