//! The one file that describes a network: its shape, its checks and the routes that follow from it.
//! `docs/topology.md` explains each key.
//!
//! It reads that file and the secrets that the file names, and writes nothing.

mod archive;
mod channels;
mod check;
mod conditions;
mod endpoint;
mod exchange;
mod fleet;
mod grantee;
mod graph;
mod headers;
mod hours;
mod identities;
mod limits;
mod link;
mod logins;
mod mistake;
mod queue;
mod queue_check;
mod receivers;
mod routes;
mod store;
mod template;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::Deserialize;
use toml::de::Deserializer;

use self::exchange::ExchangeSettings;
use self::fleet::FleetSettings;
use self::store::PostgresUrl;
use self::template::{Expanded, Inherited};
use crate::model::{Address, Compression, Condition, Name, NodeName, Refusal, nearest};

pub use archive::ArchiveSettings;
pub use channels::{ChannelService, ChannelSettings};
pub use endpoint::{Accept, EndpointMode, EndpointSettings};
pub use grantee::Grantee;
pub use graph::Stroke;
pub use headers::PassedHeaders;
pub use hours::Opening;
pub use identities::AppSettings;
pub use limits::Limits;
pub use link::LinkSettings;
pub use logins::{HeaderSetting, OAuth2, Secret};
pub use mistake::Mistakes;
pub use queue::{Ambiguous, OnStuck, Order, QueueSettings, Rewrite, Workers};
pub use routes::{MAX_HOPS, Routes};
pub use values::{HostName, HostPort, HttpUrl};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    /// The version of the file format, which is 1 when absent.
    version: Option<u32>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub nodes: BTreeMap<NodeName, NodeSettings>,
    #[serde(default)]
    pub links: Vec<LinkSettings>,
    /// What the paths in the file are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
    #[serde(default)]
    pub fleet: FleetSettings,
    /// The same for two files that differ only in layout, comments and templates.
    #[serde(skip)]
    pub digest: String,
    #[serde(skip)]
    inherited: Inherited,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSettings {
    pub listen: HostPort,
    pub peer_listen: Option<HostPort>,
    pub admin: Option<HostPort>,
    /// This listener serves applications on the node's own machine that have no TLS.
    pub plain_listen: Option<HostPort>,
    /// Where applications find it, if that is through a proxy.
    pub public_url: Option<HttpUrl>,
    pub store: Option<PostgresUrl>,
    pub store_password: Option<Secret>,
    pub store_ca: Option<Secret>,
    store_schema: Option<NodeName>,
    /// The node's store takes no new messages beyond this size.
    pub disk_quota: Option<ByteSize>,
    pub archive: Option<ArchiveSettings>,
    /// What other nodes do to the messages for it.
    #[serde(default)]
    pub compression: Compression,
    certificate_name: Option<String>,
    /// Further names by which applications reach it, for its certificate.
    #[serde(default)]
    hosts: Vec<String>,
    /// How many reply queues it keeps ready to lend.
    #[serde(default)]
    pub reply_pool: u16,
    /// URL prefixes to which this node may deliver replies.
    #[serde(default)]
    pub reply_urls: Vec<HttpUrl>,
    #[serde(default)]
    pub queues: BTreeMap<Name, QueueSettings>,
    #[serde(default)]
    pub exchanges: BTreeMap<Name, ExchangeSettings>,
    /// The nodes whose declared bindings may bring messages from other nodes' applications.
    #[serde(default)]
    pub forwarders: Vec<NodeName>,
    #[serde(default)]
    pub endpoints: BTreeMap<Name, EndpointSettings>,
    #[serde(default)]
    pub apps: BTreeMap<Name, AppSettings>,
    #[serde(default)]
    pub conditions: BTreeMap<Name, Condition>,
    #[serde(default)]
    pub channels: Vec<ChannelSettings>,
    #[serde(default)]
    pub channel_service: ChannelService,
}

impl NodeSettings {
    pub fn peer_address(&self) -> &HostPort {
        self.peer_listen.as_ref().unwrap_or(&self.listen)
    }

    /// Each listener, with its key.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, &HostPort)> {
        let all = [
            ("listen", Some(&self.listen)),
            ("peer_listen", self.peer_listen.as_ref()),
            ("admin", self.admin.as_ref()),
            ("plain_listen", self.plain_listen.as_ref()),
        ];
        all.into_iter().filter_map(|(key, address)| Some((key, address?)))
    }
}

impl Topology {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Ok(Self::load_with_keys(path)?.0)
    }

    /// Loads the file, and also gives its keys and values, with its templates expanded.
    pub fn load_with_keys(path: &Path) -> anyhow::Result<(Self, toml::Table)> {
        let text = crate::platform::files::read_text(path)?;
        let (topology, keys) = Self::read(&text).map_err(|mistakes| mistakes.in_file(path))?;
        Ok((Self { folder: path.parent().unwrap_or(path).to_owned(), ..topology }, keys))
    }

    pub fn parse(text: &str) -> Result<Self, Mistakes> {
        Ok(Self::read(text)?.0)
    }

    fn read(text: &str) -> Result<(Self, toml::Table), Mistakes> {
        let Expanded { root, inherited } = template::expand(text)?;
        let values = || Deserializer::from(root.clone());
        let syntax = |error| Mistakes::of_syntax(text, &error);
        let topology = Self::deserialize(values()).map_err(syntax)?;
        let keys = toml::Table::deserialize(values()).map_err(syntax)?;
        let digest = format!("{:08x}", crc32fast::hash(keys.to_string().as_bytes()));
        let mut topology = Self { inherited, digest, ..topology };
        topology.expand_groups();
        match check::mistakes(&topology) {
            found if found.is_empty() => Ok((topology, keys)),
            found => Err(Mistakes::of_meaning(text, root.into_inner(), found)),
        }
    }

    /// A listener that a template gives to many nodes, each on a machine of its own. No link dials it.
    fn is_machine_local(&self, node: &NodeName, key: &str) -> bool {
        let peer_key = match self.nodes[node].peer_listen {
            Some(_) => "peer_listen",
            None => "listen",
        };
        let dials = |link: &LinkSettings| link.to == *node && link.urls.is_empty() && !link.offline;
        self.inherited.has(node.as_str(), key) && !(key == peer_key && self.links.iter().any(dials))
    }

    pub fn node(&self, name: &NodeName) -> Result<&NodeSettings, Refusal> {
        self.nodes.get(name).ok_or_else(|| {
            let hint = nearest(name.as_str(), self.nodes.keys().map(NodeName::as_str));
            Refusal::UnknownAddress(format!("unknown node `{name}`{hint}"))
        })
    }

    /// Gives the headers that travel with a message. Only a queue in the topology has a list of its
    /// own. Other messages carry the usual headers, and each queue behind an exchange picks its own.
    pub fn passed_headers(&self, to: &Address) -> &PassedHeaders {
        self.queue(to).map_or(PassedHeaders::USUAL, |queue| &queue.pass_headers)
    }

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
