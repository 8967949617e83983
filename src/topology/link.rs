//! The keys of a link.

use super::hours::{Hours, Opening, Zone, opening};
use std::num::NonZeroU32;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::logins::Password;
use super::values::{HttpUrl, duration, one_or_more};
use crate::model::{Encoding, NodeName, Timestamp};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    /// The side that dials.
    pub from: NodeName,
    pub to: NodeName,
    /// A node that has a standby has several URLs.
    #[serde(default, rename = "url", deserialize_with = "one_or_more")]
    pub urls: Vec<HttpUrl>,
    cost: Option<NonZeroU32>,
    #[serde(default)]
    pub encoding: Encoding,
    /// The link's traffic goes in bundles.
    #[serde(default)]
    pub offline: bool,
    /// A second, each way.
    pub rate: Option<ByteSize>,
    #[serde(default)]
    pub(super) hours: Vec<Hours>,
    #[serde(default)]
    pub(super) time_zone: Zone,
    pub proxy: Option<HttpUrl>,
    pub proxy_basic: Option<Password>,
    #[serde(default = "default_keepalive", deserialize_with = "duration")]
    pub keepalive: Duration,
}

/// The default is just under the minute after which many proxies close a quiet connection.
fn default_keepalive() -> Duration {
    Duration::from_secs(55)
}

impl LinkSettings {
    pub fn other_end(&self, node: &NodeName) -> Option<&NodeName> {
        [(&self.from, &self.to), (&self.to, &self.from)]
            .into_iter()
            .find_map(|(this, other)| (this == node).then_some(other))
    }

    /// By default a courier is the last resort.
    pub fn cost(&self) -> u64 {
        self.cost.map_or(if self.offline { 1000 } else { 1 }, |cost| cost.get().into())
    }

    pub fn opening(&self, now: Timestamp) -> Opening {
        opening(&self.hours, &self.time_zone, now)
    }

    /// When its hours next begin, if it is outside them.
    pub fn shut_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.opening(now).closed_for().map(|wait| now + wait)
    }
}
