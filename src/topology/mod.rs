//! The one file that describes a network: its shape, its checks and the routes that follow from it.

mod channels;
mod check;
mod conditions;
mod exchange;
mod file;
mod graph;
mod identities;
mod link;
mod mistake;
mod queue;
mod routes;
mod store;
mod values;

use std::path::Path;

use anyhow::Context;

pub use channels::{ChannelService, ChannelSettings, Grantee};
pub use file::{EndpointMode, EndpointSettings, NodeSettings, Topology};
pub use graph::Stroke;
pub use identities::AppSettings;
pub use link::{LinkSettings, Opening};
pub use mistake::Mistakes;
pub use queue::{Ambiguous, QueueSettings, Rewrite};
pub use routes::{MAX_HOPS, Routes};
pub use values::{HostPort, HttpUrl};

use crate::model::{Address, NodeName, Refusal, nearest};

impl Topology {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut topology = Self::parse(&text).map_err(|mistakes| mistakes.in_file(path))?;
        topology.folder = path.parent().unwrap_or(path).to_owned();
        Ok(topology)
    }

    pub fn parse(text: &str) -> Result<Self, Mistakes> {
        let topology = toml::from_str(text).map_err(|error| Mistakes::of_syntax(text, &error))?;
        match check::mistakes(&topology) {
            found if found.is_empty() => Ok(topology),
            found => Err(Mistakes::of_meaning(text, found)),
        }
    }

    pub fn node(&self, name: &NodeName) -> Result<&NodeSettings, Refusal> {
        self.nodes.get(name).ok_or_else(|| {
            let hint = nearest(name.as_str(), self.nodes.keys().map(NodeName::as_str));
            Refusal::UnknownAddress(format!("unknown node `{name}`{hint}"))
        })
    }

    /// `None` for a queue that is declared at run time, or not at all.
    pub fn queue(&self, address: &Address) -> Option<&QueueSettings> {
        self.nodes.get(&address.node)?.queues.get(&address.name)
    }

    pub fn link(&self, one: &NodeName, other: &NodeName) -> Option<&LinkSettings> {
        self.links.iter().find(|link| link.other_end(one) == Some(other))
    }

    pub fn neighbours<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = &'a NodeName> {
        self.links.iter().filter_map(move |link| link.other_end(node))
    }
}

#[cfg(test)]
mod tests;
