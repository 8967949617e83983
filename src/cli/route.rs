//! `waystation route`: where a message would go, and why, by the topology alone.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::connection::property;
use super::say;
use crate::engine::exchange::Survey;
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
    let Survey { steps, ends } = Survey::of(&topology, &start, &key, &properties);
    for step in steps {
        say!("{step}");
    }
    if ends.is_empty() {
        say!(
            "No queue gets it: it would be dead-lettered, or dropped if an exchange says so, and its sender told."
        );
    } else {
        say!(
            "One copy goes to each of: {}",
            Vec::from_iter(BTreeSet::from_iter(ends.iter().map(Address::to_string))).join(", ")
        );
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
