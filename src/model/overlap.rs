//! Which calls have no order among themselves.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Invalid;

/// Two calls from one node to one address have the same overlap if the first one's caller was still
/// waiting when the second came, or had its reply. They may therefore run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
#[cbor(transparent)]
pub struct Overlap(#[n(0)] pub u32);

impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for Overlap {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = u32::from_str_radix(text, 16);
        number.map(Self).map_err(|_| Invalid::new(format!("{text:?} is no overlap")))
    }
}
