//! The keys of a link.

use std::num::NonZeroU32;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::queue::Basic;
use super::values::{HttpUrl, duration};
use crate::model::{Encoding, Invalid, NodeName, Timestamp};

const DAY: u64 = 24 * 3600;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    /// The side that dials.
    pub from: NodeName,
    pub to: NodeName,
    /// Several for a node that has a standby.
    #[serde(default, rename = "url", deserialize_with = "one_or_more")]
    pub urls: Vec<HttpUrl>,
    cost: Option<NonZeroU32>,
    #[serde(default)]
    pub encoding: Encoding,
    /// Its traffic goes in bundles.
    #[serde(default)]
    pub offline: bool,
    /// A second, each way.
    pub rate: Option<ByteSize>,
    #[serde(default)]
    hours: Vec<Hours>,
    pub proxy: Option<HttpUrl>,
    pub proxy_basic: Option<Basic>,
    #[serde(default = "default_keepalive", deserialize_with = "duration")]
    pub keepalive: Duration,
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<HttpUrl>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a URL, or a list of them")]
    enum Texts {
        One(String),
        More(Vec<String>),
    }
    let texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::More(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(serde::de::Error::custom)).collect()
}

/// Just under the minute after which many proxies close a quiet connection.
fn default_keepalive() -> Duration {
    Duration::from_secs(55)
}

/// Seconds of the day in UTC. It may run past midnight.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Hours {
    start: u64,
    length: u64,
}

impl TryFrom<String> for Hours {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let second = |time: &str| match time.trim() {
            "24:00" => Some(DAY),
            time => u64::try_from(
                time.parse::<jiff::civil::Time>()
                    .ok()?
                    .duration_since(jiff::civil::Time::MIN)
                    .as_secs(),
            )
            .ok(),
        };
        let span = text
            .split_once('-')
            .and_then(|(start, end)| second(start).zip(second(end)))
            .filter(|(start, end)| start != end);
        let (start, end) = span.ok_or_else(|| {
            Invalid::new(format!("{text:?} is not a span of the day such as 22:00-06:00"))
        })?;
        Ok(Self { start, length: if end > start { end - start } else { end + DAY - start } })
    }
}

pub enum Opening {
    OpenFor(Duration),
    ClosedFor(Duration),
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
        let since_start = |hours: &Hours| (now.0 / 1000 + DAY - hours.start) % DAY;
        let open = self
            .hours
            .iter()
            .filter_map(|hours| hours.length.checked_sub(since_start(hours)))
            .filter(|left| *left > 0)
            .max();
        match (open, self.hours.iter().map(|hours| DAY - since_start(hours)).min()) {
            (None, Some(wait)) => Opening::ClosedFor(Duration::from_secs(wait)),
            (open, _) => Opening::OpenFor(open.map_or(Duration::MAX, Duration::from_secs)),
        }
    }
}
