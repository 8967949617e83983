//! The connections of one link.

use std::fmt;
use std::str::FromStr;

use super::Invalid;

/// A lane carries one batch at a time. Every link has its main lane. A long link opens side lanes, so
/// that a small batch need not wait a round trip for the receipt of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(u8);

impl Lane {
    pub const MAIN: Self = Self(0);
    /// The most lanes in each direction, with the main one.
    pub const COUNT: u8 = 8;

    pub fn sides() -> impl DoubleEndedIterator<Item = Self> {
        (1..Self::COUNT).map(Self)
    }

    pub fn is_main(self) -> bool {
        self == Self::MAIN
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Lane {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.parse().ok().filter(|number| *number < Self::COUNT);
        number.map(Self).ok_or_else(|| Invalid::new(format!("a link has no lane {text:?}")))
    }
}
