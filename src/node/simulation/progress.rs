//! The promise of progress: with any quotas, once the faults end and the consumers work, all that was
//! accepted drains. Two edges fill up with messages and fanouts for each other.

use std::collections::BTreeSet;
use std::time::Duration;

use super::applications::{at, caller, edges, number, take, with_parts};
use super::network::{Network, RemovedRule};
use super::packets::Envelopes;
use super::promises::{dead_letters, promise};
use crate::engine::Settlement;
use crate::model::{Cause, Header, NodeName, Refusal, Role};

const STEPS: usize = 200;
/// The most bytes that a message has. It fits into every quota.
const LARGEST: usize = 22;
const QUOTAS: std::ops::Range<u64> = 24..80;

fn settings(other: &str, quota: u64) -> String {
    let back = format!("{{ type = 'fanout', bindings = [{{ to = 'work@{other}' }}] }}");
    format!("disk_quota = '{quota}B'\nqueues.work = {{}}\nexchanges.back = {back}\n")
}

#[derive(Default)]
struct Traffic {
    tried: u64,
    accepted: BTreeSet<u64>,
    processed: BTreeSet<u64>,
    refusals: u32,
}

impl Traffic {
    fn send(&mut self, network: &mut Network, from: &NodeName, to: &NodeName) {
        self.tried += 1;
        let queue = if network.rng.u8(..4) == 0 { "back" } else { "work" };
        let lifetime = Duration::from_hours(100);
        let header = Header::new(at(from, "app"), at(to, queue), Role::OneWay, lifetime);
        let size = if network.rng.u8(..5) == 0 { network.rng.usize(4..=LARGEST) } else { 3 };
        let Some(draft) = with_parts(network, header, &format!("{:0size$}", self.tried)) else {
            return;
        };
        let sender = caller(from);
        match network.node(from).take_in(move |core| core.accept(&sender, draft.into())) {
            Some(Ok(_)) => _ = self.accepted.insert(self.tried),
            Some(Err(Refusal::Full(_))) => self.refusals += 1,
            _ => {}
        }
    }

    fn consume(&mut self, network: &mut Network, node: &NodeName) {
        let here = node.clone();
        let taken = network.node(node).run(move |core| {
            let (leases, deliveries): (_, Vec<_>) =
                take(core, &here, "work", usize::MAX, None).into_iter().unzip();
            core.settle(&caller(&here), leases, &Settlement::Acknowledge).unwrap();
            deliveries
        });
        self.processed.extend(taken.into_iter().flatten().map(number));
    }
}

/// It gives how often a sender was told `full`.
fn run(seed: u64, removed: Option<RemovedRule>) -> Result<u32, String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let [ship, shore] = edges();
    let (ship_quota, shore_quota) = (rng.u64(QUOTAS), rng.u64(QUOTAS));
    let quota_facing = |other: &str| if other == "shore" { ship_quota } else { shore_quota };
    let mut network = Network::small(seed, |other| settings(other, quota_facing(other)), removed);
    network.envelopes = Envelopes::Unwritten(Vec::new());
    for edge in edges() {
        network.nodes[&edge].storage.disk().capacity = Some(1 << 30);
    }

    let remove_reserve = |network: &Network| {
        if removed == Some(RemovedRule::KeepAReserve) {
            for (edge, quota) in [(&ship, ship_quota), (&shore, shore_quota)] {
                let mut disk = network.nodes[edge].storage.disk();
                disk.is_filled = disk.used() >= quota;
            }
        }
    };

    let mut traffic = Traffic::default();
    let outage = rng.usize(..STEPS);
    for step in 0..STEPS {
        remove_reserve(&network);
        match network.rng.u8(..10) {
            0..2 => traffic.send(&mut network, &ship, &shore),
            2..4 => traffic.send(&mut network, &shore, &ship),
            _ if step < outage => {}
            4 => network.flow_without("", Duration::from_millis(600)),
            _ => network.step(),
        }
    }

    network.mend_disks();
    for _ in 0..400 {
        remove_reserve(&network);
        network.flow_without("", Duration::from_secs(20));
        edges().iter().for_each(|edge| traffic.consume(&mut network, edge));
        if network.is_quiet() {
            let missing = Vec::from_iter(traffic.accepted.difference(&traffic.processed));
            promise!(missing.is_empty(), "never processed: {missing:?}");
            return Ok(traffic.refusals);
        }
    }
    Err(format!("it never drained under quotas of {ship_quota} and {shore_quota}"))
}

#[test]
fn whatever_was_accepted_drains_under_any_quotas() {
    assert_eq!(super::first_faults(200, |seed| run(seed, None).map(drop)), []);
}

#[test]
fn the_first_seeds_fill_their_nodes_and_wedge_without_the_reserve() {
    assert!((0..10).all(|seed| run(seed, None).unwrap() > 0));
    let wedges = |seed| {
        run(seed, Some(RemovedRule::KeepAReserve)).is_err_and(|it| it.contains("never drained"))
    };
    assert!((0..10).any(wedges));
}

/// Release 0.2 could store such a message, as the reply of a service with a long header.
#[test]
fn a_message_that_no_node_can_read_is_a_dead_letter_at_its_origin_and_its_stream_goes_on() {
    let mut network = Network::chain(0, |_| "queues.work = {}\n".into());
    let [ship, shore] = edges();
    for number in 1..=3 {
        let lifetime = Duration::from_hours(100);
        let header = Header::new(at(&ship, "app"), at(&shore, "work"), Role::OneWay, lifetime);
        let mut draft = with_parts(&mut network, header, &number.to_string()).unwrap();
        draft.payload.content_type = (number == 2).then(|| "x".repeat(17_000));
        let sender = caller(&ship);
        network
            .node(&ship)
            .take_in(move |core| core.accept(&sender, draft.into()))
            .unwrap()
            .unwrap();
    }
    network.envelopes = Envelopes::MaybeUnreadable;
    (0..20).for_each(|_| network.flow_without("", Duration::from_secs(1)));

    let mut traffic = Traffic::default();
    traffic.consume(&mut network, &shore);
    assert_eq!(traffic.processed, [1, 3].into());
    assert_eq!(dead_letters(&mut network), [(2, vec![Cause::Refused])].into());
}
