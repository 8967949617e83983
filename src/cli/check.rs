//! `waystation check`: a topology's mistakes, or its routes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use toml_edit::Key;

use super::{say, table};
use crate::model::NodeName;
use crate::topology::{Routes, Topology};

/// The routes grow with its square.
const MAX_NODES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topology file
    file: PathBuf,
    /// Show only this node and its routes
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Print the file with its templates filled in
    #[arg(long)]
    expand: bool,
}

pub fn execute(Arguments { file, node: only, expand }: &Arguments) -> anyhow::Result<()> {
    let (topology, keys) = Topology::load_with_keys(file)?;
    if let Some(node) = only {
        topology.node(node)?;
    }
    if *expand {
        return Ok(say!("{}", keys.to_string().trim_end()));
    }
    say!(
        "The topology is valid. Nodes: {}, links: {}.",
        topology.nodes.len(),
        topology.links.len()
    );
    for warning in topology.warnings() {
        say!("warning: {warning}");
    }
    advise_on_rules(&topology, only.as_ref())?;
    if only.is_none() && topology.nodes.len() > MAX_NODES_SHOWN {
        return summarise(&topology);
    }
    for (node, settings) in
        topology.nodes.iter().filter(|(node, _)| only.as_ref().is_none_or(|only| only == *node))
    {
        say!("\n{node} listens on {}", settings.listen);
        for (name, queue) in &settings.queues {
            match &queue.deliver {
                Some(urls) => say!("  queue {name}, pushed to {urls}"),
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

/// Prints the `receive` rules that applications lack, as lines for the file. Nodes that are alike
/// share one, since they most likely share a template.
fn advise_on_rules(topology: &Topology, only: Option<&NodeName>) -> anyhow::Result<()> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for rule in topology.missing_receive_rules() {
        if only.is_none_or(|only| *only == rule.application.node) {
            alike
                .entry((rule.application.name, rule.patterns))
                .or_default()
                .push(rule.application.node);
        }
    }
    if !alike.is_empty() {
        say!(
            "\nWith keys, receiving takes a rule, a policy or ownership, and these applications have no rule.\n\
             Put each line into the application's own table or its template, with only the names that it is to read.\n\
             Add a queue that is pushed if the application is to peek at it, or read its dead letters:"
        );
    }
    for ((application, patterns), nodes) in alike {
        let node = Key::new(nodes[0].as_str());
        let application = Key::new(application.as_str());
        say!("\n[nodes.{node}.apps.{application}]");
        if nodes.len() > 1 {
            say!("# The same goes for {}.", table::some_of(&nodes[1..]));
        }
        say!("receive = {}", toml_edit::Array::from_iter(patterns));
    }
    Ok(())
}

/// One row for each set of nodes that have the same neighbours and as many queues and applications.
fn summarise(topology: &Topology) -> anyhow::Result<()> {
    const MAX_ROWS: usize = 20;
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (name, node) in &topology.nodes {
        let neighbours = BTreeSet::from_iter(topology.neighbours(name));
        alike.entry((neighbours, node.queues.len(), node.apps.len())).or_default().push(name);
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|((neighbours, ..), nodes)| Reverse(neighbours.len() * nodes.len()));
    let rows = alike.iter().take(MAX_ROWS).map(|((neighbours, queues, apps), nodes)| {
        [table::some_of(nodes), table::some_of(neighbours), queues.to_string(), apps.to_string()]
    });
    say!("");
    table::print(["nodes", "linked to", "queues each", "apps each"], rows)?;
    if let others @ 1.. = alike.iter().skip(MAX_ROWS).map(|(_, nodes)| nodes.len()).sum::<usize>() {
        say!("and {others} more nodes");
    }
    Ok(say!("\nGive --node to see one node's queues and routes."))
}
