//! `waystation check`: a topology's mistakes, or its routes.

use crate::model::NodeName;
use std::path::PathBuf;

use super::say;
use crate::topology::{Routes, Topology};

/// The routes grow with its square.
const MAX_NODES_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topology file
    file: PathBuf,
    /// Show only this node and its routes
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
}

pub fn execute(Arguments { file, node: only }: &Arguments) -> anyhow::Result<()> {
    let topology = Topology::load(file)?;
    say!(
        "The topology is valid. Nodes: {}, links: {}.",
        topology.nodes.len(),
        topology.links.len()
    );
    for warning in topology.warnings() {
        say!("warning: {warning}");
    }
    only.as_ref().map(|node| topology.node(node)).transpose()?;
    if only.is_none() && topology.nodes.len() > MAX_NODES_SHOWN {
        say!("Give --node to see one node's routes.");
        return Ok(());
    }
    for (node, settings) in
        topology.nodes.iter().filter(|(node, _)| only.as_ref().is_none_or(|only| only == *node))
    {
        say!("\n{node} listens on {}", settings.listen);
        for (name, queue) in &settings.queues {
            match &queue.deliver {
                Some(url) => say!("  queue {name}, pushed to {}", url.0),
                None => say!("  queue {name}"),
            }
        }
        for (name, exchange) in &settings.exchanges {
            say!(
                "  {} exchange {name}, bindings: {}",
                exchange.kind,
                exchange.bindings(node).count()
            );
        }
        for channels in &settings.channels {
            say!(
                "  channels {}, kept for {}",
                channels.pattern,
                humantime::format_duration(channels.keep)
            );
        }
        let routes = Routes::from(&topology, node, |_| true);
        for other in topology.nodes.keys() {
            let Some((route, path)) = routes.to(other).zip(routes.path(other)) else { continue };
            let path: Vec<_> = path.iter().map(|hop| hop.as_str()).collect();
            say!("  to {other}: {node} > {} (cost {})", path.join(" > "), route.cost);
        }
    }
    Ok(())
}
