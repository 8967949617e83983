//! Random topologies, in which each of a few names is a queue, an exchange, a channel or nothing.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::node::simulation::network::EDGES;

/// They are few, so that requests often meet on one.
pub const NAMES: [&str; 4] = ["p", "q", "r", "s"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Queue,
    PushedQueue,
    Exchange,
    Channel,
    Nothing,
}

/// Gives each edge's settings under the name of the other edge, as `Network` asks for them.
pub fn random_edges(rng: &mut Rng) -> BTreeMap<&'static str, String> {
    use Use::*;
    let choices =
        [Queue, Queue, PushedQueue, PushedQueue, PushedQueue, Exchange, Channel, Nothing, Nothing];
    let uses = EDGES.map(|_| NAMES.map(|name| (name, rng.choice(choices).unwrap())));
    let mut targets = Vec::new();
    for (edge, uses) in EDGES.iter().zip(&uses) {
        let used = uses.iter().filter(|(_, it)| *it != Nothing);
        targets.extend(used.map(|(name, _)| format!("{{ to = '{name}@{edge}' }}")));
    }
    let mut edges = BTreeMap::new();
    for (other, uses) in EDGES.into_iter().rev().zip(uses) {
        let mut lines = vec!["reply_pool = 2".to_owned(), "apps.anonymous = {}".to_owned()];
        lines.extend(rng.choice(["2s", "1h"]).filter(|_| rng.bool()).map(archive));
        for (name, usage) in uses {
            lines.push(match usage {
                Queue | PushedQueue => format!("queues.{name} = {{ {} }}", queue(usage, rng)),
                Exchange => {
                    let count = rng.usize(..4);
                    let bindings = rng.choose_multiple(targets.iter().cloned(), count).join(", ");
                    format!("exchanges.{name} = {{ type = 'fanout', bindings = [{bindings}] }}")
                }
                Channel | Nothing => continue,
            });
        }
        let channels = uses.iter().filter(|(_, it)| *it == Channel).map(|(name, _)| {
            format!("{{ pattern = '{name}', publish = ['*@*'], subscribe = ['*'] }}")
        });
        lines.push(format!("channels = [{}]\n", Vec::from_iter(channels).join(", ")));
        edges.insert(other, lines.join("\n"));
    }
    edges
}

fn archive(keep: &str) -> String {
    format!("archive = {{ keep = '{keep}' }}")
}

fn queue(usage: Use, rng: &mut Rng) -> String {
    let mut keys = vec![rng.choice(["order = 'key'", "order = 'arrival'"]).unwrap()];
    if rng.u8(..4) == 0 {
        keys.push("max_length = 5");
    }
    if rng.u8(..4) > 0 {
        keys.push("owner = 'anonymous'");
    }
    if usage == Use::PushedQueue {
        keys.push("deliver = 'http://127.0.0.1:9'");
        keys.extend(rng.choice(["attempts = 2", "attempts = 9"]));
        keys.extend(rng.choice(["on_stuck = 'wait'", "on_stuck = 'overtake'"]));
    }
    keys.join(", ")
}
