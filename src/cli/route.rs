//! `waystation route`: where a message would go, and why, by the topology alone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::connection::property;
use super::say;
use crate::exchange::{Router, Step};
use crate::model::{Address, Name, Target, nearest};
use crate::topology::Topology;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topology file
    file: PathBuf,
    /// An exchange or a queue, as name@node
    address: Target,
    /// The routing key
    #[arg(long, default_value = "")]
    key: String,
    /// A property; may be repeated
    #[arg(long = "header", visible_alias = "property", value_name = "NAME=VALUE", value_parser = property)]
    headers: Vec<(String, String)>,
}

pub fn execute(Arguments { file, address, key, headers }: Arguments) -> anyhow::Result<()> {
    let topology = Topology::load(&file)?;
    let start = resolve(&topology, &address)?;
    let properties = headers.into_iter().collect();
    let (mut nodes, mut ends, mut steps) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    let mut waiting = VecDeque::from([(start.node.clone(), BTreeSet::from([start.name.clone()]))]);
    while let Some((node, entrances)) = waiting.pop_front() {
        let (router, visited) = nodes
            .entry(node.clone())
            .or_insert_with(|| (Router::new(&node, &topology), BTreeSet::new()));
        let routed = router.route(&entrances, (&key, &properties), visited, |step| {
            steps.push(match step {
                Step::Matched(name, kind, binding) => {
                    format!("{name}@{node} > {}  ({kind}: {})", binding.to, binding.test(kind))
                }
                Step::Unmatched(name, Some(to)) => {
                    format!("{name}@{node} > {to}  (its alternate: no binding matches)")
                }
                Step::Unmatched(name, None) => format!("{name}@{node}: no binding matches"),
            });
        });
        ends.extend(routed.here.iter().map(|name| Address::new(name, &node).to_string()));
        waiting.extend(routed.afar);
    }
    for step in steps {
        say!("{step}");
    }
    if ends.is_empty() {
        say!("No queue gets it: it would be dead-lettered, and its sender told.");
    } else {
        say!("One copy goes to each of: {}", Vec::from_iter(ends).join(", "));
    }
    Ok(())
}

/// A bare name will do where only one node has it.
fn resolve(topology: &Topology, target: &Target) -> anyhow::Result<Address> {
    let exists = |address: &Address| {
        topology.queue(address).is_some()
            || topology.exchange(address).is_some()
            || topology.channel(address).is_some()
    };
    let meant = BTreeSet::from_iter(topology.nodes.keys().map(|node| target.seen_from(node)));
    let mut found = meant.iter().filter(|address| exists(address));
    if let Some(address) = found.next() {
        ensure!(found.next().is_none(), "several nodes have `{target}`; write it as name@node");
        return Ok(address.clone());
    }
    let mut known = Vec::new();
    for address in &meant {
        let node = topology.node(&address.node)?;
        known.extend(node.queues.keys().chain(node.exchanges.keys()).map(Name::as_str));
    }
    let hint =
        meant.first().map(|address| nearest(address.name.as_str(), known)).unwrap_or_default();
    bail!("the topology has no exchange or queue `{target}`{hint}")
}
