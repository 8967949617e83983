//! A message's key. It is text on the wire and in the store, and its queue says what it means.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Address, Invalid};

pub(super) const MAX_KEY_BYTES: usize = 255;

pub type Properties = BTreeMap<String, String>;

/// Properties, passed HTTP headers, media type and action together.
pub const MAX_LABEL_BYTES: usize = 16 * 1024;

/// Checks a text that will become an HTTP header again, each character standing for one byte. Those
/// who write such a text and those who read it both ask here.
pub fn check_header_value(name: &str, value: &str) -> Result<(), Invalid> {
    let is_header_byte = |c: &char| matches!(c, '\t' | ' '..='~' | '\u{80}'..='\u{FF}');
    let flaw = match value.chars().find(|c| !is_header_byte(c)) {
        Some(c) => format!("holds {c:?}, which an HTTP header cannot carry"),
        None if value.len() > MAX_LABEL_BYTES => {
            format!("is over the limit of {MAX_LABEL_BYTES} bytes")
        }
        None => return Ok(()),
    };
    Err(Invalid::new(format!("the {name} {flaw}")))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
#[cbor(transparent)]
pub struct HeaderKey(String);

/// A routing key, a callback's URL, an outcome's address, or a query.
pub trait KeyMeaning: fmt::Display + FromStr<Err = Invalid> {}

impl KeyMeaning for RoutingKey {}
impl KeyMeaning for Address {}

impl HeaderKey {
    pub fn of(meaning: &impl KeyMeaning) -> Self {
        Self(meaning.to_string())
    }

    /// Takes a key off the wire, where its meaning is not known yet.
    pub fn from_wire(text: String) -> Self {
        Self(text)
    }

    pub fn read<T: KeyMeaning>(&self) -> Result<T, Invalid> {
        self.0.parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<HeaderKey> for String {
    fn from(HeaderKey(text): HeaderKey) -> Self {
        text
    }
}

/// What a sender gives, and bindings match.
pub struct RoutingKey(String);

impl FromStr for RoutingKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_KEY_BYTES {
            return Err(Invalid::new(format!(
                "the key is over the limit of {MAX_KEY_BYTES} bytes"
            )));
        }
        if text.contains(is_control) {
            return Err(Invalid::new("the key holds a control character"));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for RoutingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What XML cannot carry.
pub(super) fn is_control(c: char) -> bool {
    c.is_control() && !"\t\n\r".contains(c) || matches!(c, '\u{FFFE}' | '\u{FFFF}')
}
