//! How urgent a message is.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Invalid;

/// A message's priority, from 0 to 9. 9 goes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
#[serde(try_from = "u8")]
#[cbor(transparent)]
pub struct Priority(u8);

impl Priority {
    #[cfg(test)]
    pub(crate) const LOWEST: Self = Self(0);
    pub(crate) const HIGHEST: Self = Self(9);

    /// Sorts the most urgent first.
    pub(crate) fn rank(self) -> u8 {
        Self::HIGHEST.0 - self.0
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(4)
    }
}

impl TryFrom<u8> for Priority {
    type Error = Invalid;

    fn try_from(level: u8) -> Result<Self, Invalid> {
        if level > Self::HIGHEST.0 {
            return Err(Invalid::new(format!("{level} is not a priority from 0 to 9")));
        }
        Ok(Self(level))
    }
}

impl FromStr for Priority {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |_| Invalid::new(format!("{text:?} is not a priority from 0 to 9"));
        text.parse::<u8>().map_err(invalid)?.try_into()
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
