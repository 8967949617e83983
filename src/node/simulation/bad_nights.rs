//! A destination that is restored or rebuilt, machines that boot with any clock, and disks that fill.
//! On half of the nights the origin has an archive, and then nothing may be lost. On half of those,
//! an exchange copies each message to two queues, which are read at different times. On half of all
//! nights the queues are pushed, and then no restore may run a message twice unasked.
//! These nights are short, so that a great many can be run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::applications::{at, caller, edges, number, take, with_parts};
use super::network::{Network, RemovedRule};
use super::packets::Envelopes;
use super::promises::{dead_letters, promise};
use crate::engine::Settlement;
use crate::engine::access::Caller;
use crate::engine::archive::{Search, Standing};
use crate::engine::record::State;
use crate::ledger::memory::{Disk, MemoryStorage};
use crate::model::{Cause, Header, MessageId, NodeName, Role, Switch};

const STEPS: usize = 160;
/// Of the destination's disk, and the most that a message has, in bytes.
const CAPACITY: u64 = 14;
const LARGEST: usize = 16;
/// In one of so many nights, envelopes go through XML. The number is
/// odd, so that every kind of night has its turn.
const WRITTEN_ONE_IN: u64 = 25;

#[derive(Default)]
struct Night {
    /// The messages by their numbers, with their sizes.
    sent: BTreeMap<u64, (MessageId, usize)>,
    /// As the destination's own database has them, which is restored with the node.
    processed: Vec<Processed>,
    backups: Vec<(Disk, Vec<Processed>)>,
    has_gone_back: bool,
    /// What was processed in any of its pasts.
    ever_processed: BTreeSet<Processed>,
    has_archive: bool,
    has_exchange: bool,
    is_pushed: bool,
    /// The origin may have given up spare copies for room.
    origin_was_full: bool,
    /// An operator has let the messages go that are in doubt.
    was_let_go: bool,
    /// The messages that their origin has ever called processed.
    known_processed: BTreeSet<u64>,
    /// Their destination went back before their origin knew that they had arrived, so no node can tell
    /// them from messages that never did.
    unconfirmed: BTreeSet<u64>,
    /// What a service has run again, although nobody asked for that.
    ran_twice: Vec<Processed>,
}

/// A queue, and a message's number.
type Processed = (&'static str, u64);

impl Night {
    fn queues(&self) -> &'static [&'static str] {
        if self.has_exchange { &["work", "audit"] } else { &["work"] }
    }

    fn step(&mut self, network: &mut Network) {
        let [_, shore] = edges();
        let node = network.rng.choice(network.nodes.keys()).unwrap().clone();
        match network.rng.u8(..100) {
            0..14 => self.send(network),
            14..22 => {
                let queue = network.rng.choice(self.queues()).unwrap();
                self.consume(network, queue)
            }
            22..30 => network.flow_without("", Duration::from_millis(600)),
            30..32 => self
                .backups
                .push((network.nodes[&shore].storage.disk().clone(), self.processed.clone())),
            32..34 => {
                let empty = (Disk { capacity: Some(CAPACITY), ..Disk::default() }, Vec::new());
                let storage = MemoryStorage::default();
                (*storage.disk(), self.processed) = network
                    .rng
                    .choice(self.backups.iter().chain([&empty]).collect::<Vec<_>>())
                    .unwrap()
                    .clone();
                // A later backup would be of another past.
                self.backups.retain(|(_, processed)| self.processed.starts_with(processed));
                self.has_gone_back = true;
                self.note_what_is_known(network);
                network.restore(shore, storage);
            }
            34..36 => network.boots += 1,
            36..38 => network.node(&node).wall.0 = network.rng.u64(..1 << 42),
            38..42 => {
                let mut disk = network.nodes[&node].storage.disk();
                (disk.capacity, disk.is_filled) =
                    (disk.capacity.or(Some(1 << 30)), network.rng.u8(..3) == 0);
                self.origin_was_full |= disk.is_filled && node != shore;
            }
            _ => network.step(),
        }
    }

    fn send(&mut self, network: &mut Network) {
        let ([ship, shore], count) = (edges(), self.sent.len() as u64 + 1);
        let header = Header::new(
            at(&ship, "app"),
            at(&shore, if self.has_exchange { "fan" } else { "work" }),
            Role::OneWay,
            Duration::from_hours(100),
        );
        let size = if network.rng.u8(..3) == 0 { network.rng.usize(4..=LARGEST) } else { 2 };
        let Some(draft) = with_parts(network, header, &format!("{count:0size$}")) else { return };
        let sender = caller(&ship);
        if let Some(Ok(accepted)) =
            network.node(&ship).take_in(move |core| core.accept(&sender, draft.into()))
        {
            self.sent.insert(count, (accepted.id(), size));
        }
    }

    fn consume(&mut self, network: &mut Network, queue: &'static str) {
        let [_, shore] = edges();
        let is_pushed = self.is_pushed;
        let taken = network.node(&shore.clone()).run(move |core| {
            let taken = match is_pushed {
                false => take(core, &shore, queue, usize::MAX, None),
                true => {
                    let run = core.queues().reserve(
                        &caller(&shore),
                        &queue.parse().unwrap(),
                        99,
                        u64::MAX,
                    );
                    run.unwrap().map_or(Vec::new(), |run| run.messages)
                }
            };
            let (leases, deliveries): (_, Vec<_>) = taken.into_iter().unzip();
            core.settle(&caller(&shore), leases, &Settlement::Acknowledge).unwrap();
            deliveries
        });
        for delivery in taken.into_iter().flatten() {
            let is_a_refill = delivery.message.header.repeat.is_some();
            let copy = (queue, number(delivery));
            let is_asked =
                (is_a_refill || self.was_let_go) && !self.known_processed.contains(&copy.1);
            let is_asked = is_asked || self.unconfirmed.contains(&copy.1);
            if !self.ever_processed.insert(copy) && self.is_pushed && !is_asked {
                self.ran_twice.push(copy);
            }
            self.processed.push(copy);
        }
    }

    fn state(network: &mut Network, id: MessageId) -> Option<State> {
        let [ship, _] = edges();
        let sender = caller(&ship);
        network.node(&ship).run(move |core| core.overview().fate(&sender, id).unwrap().state)
    }

    fn note_what_is_known(&mut self, network: &mut Network) {
        for (number, (id, _)) in &self.sent {
            match Self::state(network, *id) {
                Some(State::Processed(_)) => _ = self.known_processed.insert(*number),
                Some(State::InTransit) | None => _ = self.unconfirmed.insert(*number),
                Some(_) => {}
            }
        }
    }

    /// An operator lets go of what is held, once every origin has had time to answer.
    fn let_go(&mut self, network: &mut Network) {
        let [_, shore] = edges();
        self.was_let_go = true;
        for queue in self.queues() {
            network
                .node(&shore)
                .run(move |core| core.queues().switch(&queue.parse().unwrap(), Switch::Resume));
        }
    }

    /// Until it has been quiet for long enough for any audit.
    fn heal_and_settle(&mut self, network: &mut Network) -> Result<(), String> {
        network.mend_disks();
        let mut quiet = 0;
        for turn in 0..400 {
            network.flow_without("", Duration::from_secs(20));
            if turn == 30 {
                self.let_go(network);
            }
            self.queues().iter().for_each(|queue| self.consume(network, queue));
            quiet = if network.is_quiet() { quiet + 1 } else { 0 };
            // News of a start may first have to bring back the version that it must outbid.
            if quiet == 2 * network.nodes.len() {
                return Ok(());
            }
        }
        let held = network
            .nodes
            .values_mut()
            .map(|process| process.run(|core| core.overview().stats()).unwrap());
        Err(format!(
            "the network never settled: {:?}",
            Vec::from_iter(held.map(|it| (it.node, it.custody, it.unreleased, it.troubles)))
        ))
    }

    /// It gives the causes for which messages did not arrive.
    fn check(&self, network: &mut Network) -> Result<BTreeSet<&'static str>, String> {
        for queue in self.queues() {
            let own = self.processed.iter().filter(|(name, _)| name == queue);
            promise!(own.is_sorted_by(|a, b| a < b), "twice or out of order: {:?}", self.processed);
        }
        promise!(self.ran_twice.is_empty(), "ran twice unasked: {:?}", self.ran_twice);
        let ([ship, shore], mut causes) = (edges(), BTreeSet::new());
        let dead = dead_letters(network);
        for (number, &(id, size)) in &self.sent {
            let copies = || self.queues().iter().map(|queue| (*queue, *number));
            let is_there = copies().any(|it| self.processed.contains(&it));
            let was_everywhere = copies().all(|it| self.ever_processed.contains(&it));
            let standing = match Self::state(network, id).unwrap() {
                State::Processed(_) => {
                    promise!(was_everywhere, "{number} is called processed, and is gone");
                    promise!(
                        !dead.contains_key(number),
                        "{number} is processed, and a dead letter too"
                    );
                    Standing::Processed
                }
                State::DeadLettered { reason, .. } => {
                    let is_true = match reason.cause {
                        Cause::Lost => self.has_gone_back && !self.has_archive,
                        Cause::Refused => size as u64 >= CAPACITY,
                        _ => false,
                    };
                    promise!(is_true && !is_there, "{number} ended as {reason}");
                    promise!(
                        dead.contains_key(number) || self.origin_was_full,
                        "{number} is lost, and its body is gone"
                    );
                    causes.insert(reason.cause.as_str());
                    Standing::DeadLettered
                }
                state => return Err(format!("{number} is {state:?}, and may be one that is gone")),
            };
            if self.has_archive {
                let (operator, search) =
                    (Caller::operator(&ship), Search { id: Some(id), ..Search::default() });
                let found = network
                    .node(&ship)
                    .run(move |core| core.archive().search(&operator, &search, 0));
                let shown = found.unwrap().unwrap().found[0].state;
                promise!(
                    shown == standing,
                    "{number} is {standing} to its sender, and {shown} in the archive"
                );
            }
        }
        let spares = network.node(&ship).run(|core| core.overview().stats().spare_copies);
        promise!(spares == Some(0), "{ship} keeps spare copies of what has ended");
        network.sleep(Duration::from_hours(101));
        network.sleep(Duration::from_secs(1));
        promise!(network.nodes[&shore].storage.disk().bodies.is_empty(), "{shore} leaks bodies");
        Ok(causes)
    }
}

fn run(seed: u64, removed: Option<RemovedRule>) -> Result<BTreeSet<&'static str>, String> {
    let mut night = Night {
        has_archive: seed % 4 >= 2,
        has_exchange: seed % 4 == 3,
        is_pushed: seed % 8 >= 4,
        ..Night::default()
    };
    let settings = |other: &str| {
        let queue = if night.is_pushed { "{ deliver = 'http://127.0.0.1:9' }" } else { "{}" };
        let fan =
            "exchanges.fan = { type = 'fanout', bindings = [{ to = 'work' }, { to = 'audit' }] }";
        let archive = if night.has_archive && other == "shore" { "archive = {}" } else { "" };
        format!("queues.work = {queue}\nqueues.audit = {queue}\n{fan}\n{archive}\n")
    };
    let mut network = Network::small(seed, settings, removed);
    if !seed.is_multiple_of(WRITTEN_ONE_IN) {
        network.envelopes = Envelopes::Unwritten(Vec::new());
    }
    network.nodes[&edges()[1]].storage.disk().capacity = Some(CAPACITY);
    (0..STEPS).for_each(|_| night.step(&mut network));
    night.heal_and_settle(&mut network)?;
    night.check(&mut network)
}

#[test]
fn no_message_that_is_gone_is_called_delivered_and_nothing_wedges() {
    assert_eq!(super::first_faults(200, |seed| run(seed, None).map(drop)), []);
}

#[test]
fn the_first_seeds_lose_and_refuse_messages_and_each_rule_is_needed() {
    let causes = BTreeSet::from_iter((0..40).flat_map(|seed| run(seed, None).unwrap()));
    assert_eq!(causes, ["lost", "refused"].into());
    for (rule, symptom) in [
        (RemovedRule::SayWhatWasConfirmed, ""),
        (RemovedRule::TellOfEnds, "is gone"),
        (RemovedRule::DoubtARestore, "twice unasked"),
    ] {
        let shows = |seed| run(seed, Some(rule)).is_err_and(|broken| broken.contains(symptom));
        assert!((0..400).any(shows), "nothing went wrong without {rule:?}");
    }
}

#[test]
fn an_acknowledgement_that_comes_after_the_news_of_a_rebuild_is_checked() {
    let (mut network, [ship, shore]) =
        (Network::chain(0, |_| "queues.work = {}\n".into()), edges());
    let (mut night, relay) = (Night::default(), "a".parse::<NodeName>().unwrap());
    network.flow_briefly_without("", 10);
    (0..2).for_each(|_| night.send(&mut network));
    network.flow_briefly_without("shore", 3);
    network.flow_briefly_without("ship", 10);
    network.offer(&(relay.clone(), ship));
    let late = network.wire.pop().unwrap();

    night.has_gone_back = true;
    [shore, relay].into_iter().for_each(|it| network.start(it, MemoryStorage::default()));
    network.flow_briefly_without("", 25);
    network.deliver(late);
    network.flow_briefly_without("", 200);
    assert_eq!(night.check(&mut network), Ok(["lost"].into()));
}

#[test]
fn a_copy_that_came_back_to_its_origin_is_not_refilled_in_place_of_the_original() {
    fn settings(other: &str) -> String {
        let fan = format!("{{ type = 'fanout', bindings = [{{ to = 'work@{other}' }}] }}");
        format!("queues.work = {{}}\nexchanges.fan = {fan}\n")
    }
    let (mut network, [_, shore]) = (Network::chain(0, settings), edges());
    let mut night = Night { has_exchange: true, ..Night::default() };
    night.send(&mut network);
    // So the archive's only entry under this id is that of the copy.
    network.reload(|other| settings(other) + "archive = {}\n").unwrap();
    network.flow_briefly_without("", 200);

    network.start(shore, MemoryStorage::default());
    network.flow_briefly_without("", 400);
    let state = Night::state(&mut network, night.sent[&1].0).unwrap();
    assert!(matches!(state, State::DeadLettered { reason, .. } if reason.cause == Cause::Lost));
}
