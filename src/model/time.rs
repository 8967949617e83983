//! Time as one node sees it. Only durations ever travel between nodes.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Invalid;

/// The longest duration that a user or a peer may state: ten years.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Milliseconds since 1970 on this node's clock.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
#[cbor(transparent)]
pub struct Timestamp(pub u64);

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

impl Timestamp {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = i64::try_from(self.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}

/// Reads `90s`, `7d` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(Invalid::new(format!("{text:?} is longer than the limit of 3650d"))),
        Err(error) => {
            Err(Invalid::new(format!("{text:?} is not a duration such as 90s or 7d: {error}")))
        }
    }
}

/// Serialises a duration as users write it.
pub mod duration_text {
    use super::{Deserialize, Duration, parse_duration};

    pub fn serialize<S: serde::Serializer>(
        duration: &Duration,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&humantime::format_duration(*duration).to_string())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Duration, D::Error> {
        parse_duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

pub mod optional_text {
    use super::{Deserialize, Duration, Serialize};

    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Text(#[serde(with = "super::duration_text")] Duration);

    pub fn serialize<S: serde::Serializer>(
        duration: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        duration.map(Text).serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|Text(duration)| duration))
    }
}

/// Waits that double up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub ceiling: Duration,
}

impl Backoff {
    /// The wait is up to a quarter shorter than nominal, so that nodes which failed together part ways.
    pub fn wait(self, earlier_failures: u32, rng: &mut fastrand::Rng) -> Duration {
        let nominal = self.first.saturating_mul(1 << earlier_failures.min(20)).min(self.ceiling);
        nominal.mul_f64(1.0 - rng.f64() / 4.0)
    }
}
