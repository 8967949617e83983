//! The keys of channel patterns and of the channel service, their checks, and the mirrors' tree.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::check::Checker;
use super::logins::Secret;
use super::mistake::Place;
use super::values::{HttpUrl, duration};
use super::{Grantee, NodeSettings, Routes, Topology};
use crate::model::{Address, Name, NodeName, Pattern};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChannelSettings {
    pub pattern: Pattern,
    #[serde(default = "default_keep", deserialize_with = "duration")]
    pub keep: Duration,
    /// The most that one channel holds.
    #[serde(default = "default_buffer")]
    pub buffer: ByteSize,
    #[serde(default)]
    pub publish: Vec<Grantee>,
    #[serde(default)]
    pub subscribe: Vec<Grantee>,
    #[serde(default)]
    pub mirror: Vec<NodeName>,
}

fn default_keep() -> Duration {
    Duration::from_secs(30)
}

fn default_buffer() -> ByteSize {
    ByteSize::mib(16)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ChannelService {
    /// The web pages, besides the node's own, that may connect.
    pub origins: Vec<HttpUrl>,
    pub authenticator: Option<HttpUrl>,
    pub authenticator_ca: Option<Secret>,
    #[serde(deserialize_with = "duration")]
    pub authenticator_timeout: Duration,
    pub connections: usize,
    /// The most subscriptions on one connection.
    pub subscriptions: usize,
    pub channels: usize,
    /// The most memory for all buffers together.
    pub memory: ByteSize,
    pub frame_size: ByteSize,
    /// A second, for each application.
    pub publish_rate: u32,
}

impl Default for ChannelService {
    fn default() -> Self {
        Self {
            origins: Vec::new(),
            authenticator: None,
            authenticator_ca: None,
            authenticator_timeout: Duration::from_secs(5),
            connections: 5000,
            subscriptions: 1000,
            channels: 100_000,
            memory: ByteSize::mib(512),
            frame_size: ByteSize::mib(4),
            publish_rate: 20_000,
        }
    }
}

impl Topology {
    /// The patterns that cover a name. None covers the node's own names, a queue or an exchange.
    pub fn channel_patterns(&self, address: &Address) -> impl Iterator<Item = &ChannelSettings> {
        let name = address.name.clone();
        let is_free = |node: &&NodeSettings| {
            !(node.channels.is_empty()
                || name.is_nodes_choice()
                || node.queues.contains_key(&name)
                || node.exchanges.contains_key(&name))
        };
        let patterns = self
            .nodes
            .get(&address.node)
            .filter(is_free)
            .into_iter()
            .flat_map(|node| &node.channels);
        patterns.filter(move |settings| settings.pattern.matches(name.as_str()))
    }

    /// The first pattern says how a channel is kept and mirrored.
    pub fn channel(&self, address: &Address) -> Option<&ChannelSettings> {
        self.channel_patterns(address).next()
    }

    /// The node that a channel is a mirror of.
    pub fn channel_home(&self, mirror: &Address) -> Option<&NodeName> {
        let is_mirrored_from = |home: &&NodeName| {
            self.channel(&Address::new(&mirror.name, home))
                .is_some_and(|settings| settings.mirror.contains(&mirror.node))
        };
        self.nodes
            .iter()
            .filter(|(_, node)| !node.channels.is_empty())
            .map(|(name, _)| name)
            .find(is_mirrored_from)
    }

    /// Each mirror with its feeder: the last mirror on its way from home. So mirrors share links.
    pub fn mirror_tree(&self, home: &NodeName, mirrors: &[NodeName]) -> Vec<(NodeName, NodeName)> {
        let routes = Routes::from(self, home, |_| true);
        let with_feeder = |mirror: &NodeName| {
            let before =
                routes.path(mirror)?.into_iter().rev().skip(1).find(|node| mirrors.contains(node));
            Some((mirror.clone(), before.unwrap_or(home).clone()))
        };
        mirrors.iter().filter_map(with_feeder).collect()
    }
}

impl Checker<'_> {
    pub(super) fn channels(&mut self, place: &Place, home: &NodeName, node: &NodeSettings) {
        for (index, ChannelSettings { pattern, mirror, .. }) in node.channels.iter().enumerate() {
            let place = place.at(index);
            if pattern.to_string().parse().is_ok_and(|name: Name| name.is_reserved()) {
                self.report(
                    place.at("pattern"),
                    "names that start with `waystation.` are reserved",
                );
            }
            for other in mirror {
                let cause = match self.topology.node(other) {
                    Err(unknown) => unknown.to_string(),
                    Ok(_) if other == home => "a node cannot mirror its own channel".into(),
                    Ok(node) => match node
                        .channels
                        .iter()
                        .find(|its| its.pattern.matches(&pattern.to_string()))
                    {
                        None => format!(
                            "`{other}` needs a channel pattern of its own that covers {pattern}"
                        ),
                        Some(its) if !its.mirror.is_empty() => format!(
                            "`{other}` is a mirror, so list its mirrors here too, and none there"
                        ),
                        Some(_) => continue,
                    },
                };
                self.report(place.at("mirror"), cause);
            }
        }
    }
}
