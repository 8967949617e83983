//! The keys of a topology file, and their defaults. `docs/topology.md` explains each.

use super::exchange::ExchangeSettings;
use super::queue::Secret;
use super::store::PostgresUrl;
use crate::soap::select::Selector;
use std::collections::BTreeMap;

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::values::{HostPort, HttpUrl, duration, some_duration};
use super::{AppSettings, ChannelService, ChannelSettings, LinkSettings, QueueSettings};
use crate::model::{
    Compression, Condition, Name, NodeName, Priority, Properties, Target, keywords,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    /// Of the file format; 1 when absent.
    pub(super) version: Option<u32>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub nodes: BTreeMap<NodeName, NodeSettings>,
    #[serde(default)]
    pub links: Vec<LinkSettings>,
    /// What the paths in the file are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub message_size: ByteSize,
    /// What one node holds for one destination.
    pub destination_quota: ByteSize,
    #[serde(deserialize_with = "duration")]
    pub ttl: Duration,
    #[serde(deserialize_with = "duration")]
    pub repeat_window: Duration,
    /// How long an origin waits for a node that it has asked about a deadline.
    #[serde(deserialize_with = "duration")]
    pub grace: Duration,
    /// How long an outcome and its receipts are kept.
    #[serde(deserialize_with = "duration")]
    pub delivery_log: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: ByteSize::gib(2),
            destination_quota: ByteSize::gib(8),
            ttl: Duration::from_hours(7 * 24),
            repeat_window: Duration::from_hours(24),
            grace: Duration::from_hours(1),
            delivery_log: Duration::from_hours(7 * 24),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSettings {
    pub listen: HostPort,
    pub peer_listen: Option<HostPort>,
    pub admin: Option<HostPort>,
    pub store: Option<PostgresUrl>,
    pub store_password: Option<Secret>,
    pub store_ca: Option<Secret>,
    pub(super) store_schema: Option<NodeName>,
    /// Its store takes no new messages beyond it.
    pub disk_quota: Option<ByteSize>,
    /// What other nodes do to the messages for it.
    #[serde(default)]
    pub compression: Compression,
    pub(super) certificate_name: Option<String>,
    /// Further names by which applications reach it, for its certificate.
    #[serde(default)]
    pub(super) hosts: Vec<String>,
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
        ];
        all.into_iter().filter_map(|(key, address)| Some((key, address?)))
    }
}

keywords! {
    #[derive(Default)]
    pub enum EndpointMode {
        #[default]
        Call = "call",
        Send = "send",
    }
}

/// A plain path that stands for an address and options.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndpointSettings {
    path: Option<String>,
    pub to: Target,
    #[serde(default)]
    pub mode: EndpointMode,
    /// The application that every caller of this path is taken for.
    pub identity: Option<Name>,
    pub key: Option<String>,
    pub priority: Option<Priority>,
    #[serde(default, deserialize_with = "some_duration")]
    pub ttl: Option<Duration>,
    #[serde(default, deserialize_with = "some_duration")]
    pub delay: Option<Duration>,
    #[serde(default, deserialize_with = "some_duration")]
    pub wait: Option<Duration>,
    #[serde(default)]
    pub properties: Properties,
    pub condition: Option<Name>,
    pub outcome_to: Option<Target>,
    pub key_from: Option<Selector>,
    #[serde(default)]
    pub properties_from: BTreeMap<String, Selector>,
}

impl EndpointSettings {
    pub fn path(&self, name: &Name) -> String {
        self.path.clone().unwrap_or_else(|| format!("/{name}"))
    }
}
