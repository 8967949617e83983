//! Random sequences of all that applications, push workers and operators can ask, on a handful of
//! names, between reloads, restores, power cuts and failed commits. Any request may be refused. But no
//! assertion may fail, each queue's stored counts must equal its entries, and no body may be left
//! behind or go missing.

mod application;
mod operator;
mod topology;
mod user;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::time::Duration;

use self::user::User;
use super::applications::edges;
use super::network::Network;
use super::promises::promise;
use crate::engine::Core;
use crate::engine::access::Caller;
use crate::engine::queue::{Census, Disposal, Selection};
use crate::ledger::memory::{Disk, MemoryStorage};
use crate::model::{NodeName, Refusal, Switch};

const STEPS: usize = 600;

/// One kind of request. Its weight says how often it is chosen.
struct Request {
    name: &'static str,
    weight: usize,
    ask: Ask,
}

type Ask = fn(&mut User, &mut Core) -> Result<(), Refusal>;

const fn request(name: &'static str, weight: usize, ask: Ask) -> Request {
    Request { name, weight, ask }
}

fn all_requests() -> impl Iterator<Item = &'static Request> {
    [application::REQUESTS, worker::REQUESTS, operator::REQUESTS].into_iter().flatten()
}

struct Run {
    network: Network,
    users: BTreeMap<NodeName, User>,
    /// Each request is here as often as its weight says.
    choices: Vec<&'static Request>,
    served: BTreeSet<&'static str>,
    /// A calm run has no reloads or restores, so more can build up in it.
    is_calm: bool,
    backups: BTreeMap<NodeName, Disk>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut network = Network::small(seed, |_| String::new(), None);
        // Each run favours some requests and names, and so goes deeper with those.
        let mut choices = Vec::new();
        for request in all_requests() {
            let favour = network.rng.choice([1, 1, 1, 6]).unwrap();
            choices.extend(std::iter::repeat_n(request, request.weight * favour));
        }
        let names = &topology::NAMES[..network.rng.usize(1..=topology::NAMES.len())];
        let users = edges().map(|edge| (edge.clone(), User::new(edge, names)));
        let is_calm = network.rng.bool();
        let mut run = Self {
            network,
            users: users.into(),
            choices,
            served: BTreeSet::new(),
            is_calm,
            backups: BTreeMap::new(),
        };
        run.reload();
        run
    }

    fn step(&mut self) {
        let edge = self.network.rng.choice(edges()).unwrap();
        match self.network.rng.u8(..200) {
            0..4 if !self.is_calm => self.reload(),
            4 => self.network.cut_power(edge),
            5 => self.network.node(&edge).storage.disk().fails_next_commit = true,
            6..8 if !self.is_calm => self.back_up_or_restore(edge),
            8..32 => {
                let pause = self.network.rng.choice([1, 20, 20, 300, 1000]).unwrap();
                self.network.flow_without("", Duration::from_millis(pause));
            }
            _ => self.ask(&edge),
        }
    }

    /// Several requests may share a round, as they do on a busy node.
    fn ask(&mut self, edge: &NodeName) {
        let rng = &mut self.network.rng;
        let count = rng.choice([1, 2, 3, 6]).unwrap();
        let requests = Vec::from_iter((0..count).map(|_| *rng.choice(&self.choices).unwrap()));
        let mut user = User { rng: rng.fork(), ..self.users[edge].clone() };
        let answered = self.network.node(edge).run(move |core| {
            let served = requests.iter().filter(|it| (it.ask)(&mut user, core).is_ok());
            (Vec::from_iter(served.map(|it| it.name)), user)
        });
        if let Some((served, user)) = answered {
            self.served.extend(served);
            self.users.insert(edge.clone(), user);
        }
    }

    fn back_up_or_restore(&mut self, edge: NodeName) {
        if let Some(backup) = self.backups.remove(&edge) {
            let storage = MemoryStorage::default();
            *storage.disk() = backup;
            match self.network.rng.bool() {
                true => self.network.restore(edge, storage),
                false => self.network.start(edge, storage),
            }
        } else {
            let backup = self.network.node(&edge).storage.disk().clone();
            self.backups.insert(edge, backup);
        }
    }

    fn reload(&mut self) {
        let mut rng = self.network.rng.fork();
        let is_taken = (0..100).any(|_| {
            let settings = topology::random_edges(&mut rng);
            self.network.reload(|other| settings[other].clone()).is_ok()
        });
        assert!(is_taken, "no random topology is valid");
        for (edge, user) in &mut self.users {
            let queues = self.network.topology.nodes[edge].queues.iter();
            let pushed = queues.filter(|(_, it)| it.deliver.is_some());
            user.replace_workers(pushed.map(|(name, _)| name.clone()).collect());
        }
    }

    fn check_counts(&self) -> Result<(), String> {
        for edge in edges() {
            let mut census = Census::default();
            for (table, rows) in &self.network.nodes[&edge].storage.disk().tables {
                rows.iter().for_each(|(key, row)| census.note(table, key, row));
            }
            let differences = census.differences();
            promise!(differences.is_empty(), "at {edge}, {differences:?}");
        }
        Ok(())
    }

    /// Once every lifetime is over and the dead letters are purged, nothing may hold a body.
    fn check_nothing_is_left(&mut self) -> Result<(), String> {
        let network = &mut self.network;
        network.mend_disks();
        // An archive that has left the topology keeps its entries for good.
        network.reload(|_| "archive = { keep = '1s' }\n".into())?;
        for edge in edges() {
            network.cut_power(edge.clone());
            network.node(&edge).run(|core| {
                for neighbour in core.links().paused_links() {
                    core.links().switch_link(&neighbour, Switch::Resume).unwrap();
                }
            });
        }
        for _ in 0..4 {
            network.flow_briefly_without("", 6);
            network.sleep(Duration::from_hours(100 * 24));
        }
        for edge in edges() {
            let (operator, all) = (Caller::operator(&edge), Selection::default());
            let purge = move |core: &mut Core| core.dispose(&operator, &all, &Disposal::Purge, 0);
            network.node(&edge).run(purge).unwrap().unwrap();
        }
        // Origins keep their spare copies until they have heard of that.
        (0..20).for_each(|_| network.flow_without("", Duration::from_secs(1)));
        for edge in edges() {
            let left = network.nodes[&edge].storage.disk().bodies.len();
            promise!(left == 0, "{edge} has {left} bodies that belong to nothing");
        }
        self.check_counts()
    }
}

/// Gives the names of the requests that were served at least once.
fn run(seed: u64) -> Result<BTreeSet<&'static str>, String> {
    let outcome = catch_unwind(|| {
        let mut run = Run::new(seed);
        for _ in 0..STEPS / 10 {
            (0..10).for_each(|_| run.step());
            run.check_counts()?;
        }
        run.check_nothing_is_left()?;
        Ok(run.served)
    });
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default()))
    })
}

#[test]
fn no_sequence_of_requests_stops_a_node_or_leaves_its_store_wrong() {
    assert_eq!(super::first_faults(80, |seed| run(seed).map(drop)), []);
}

/// Or else a request could be refused every time, and test nothing.
#[test]
fn the_first_seeds_serve_every_kind_of_request() {
    let mut unserved = BTreeSet::from_iter(all_requests().map(|it| it.name));
    let is_complete = (0..40).any(|seed| {
        unserved = &unserved - &run(seed).unwrap();
        unserved.is_empty()
    });
    assert!(is_complete, "never served: {unserved:?}");
}
