//! Our own envelopes, as `schemas/` defines them, and the one function that wraps bytes in them.
//!
//! It owns their wire format: it turns values into XML and back, and refuses what is malformed. It
//! keeps no state and opens no file or socket. Signing and sealing are left to `security`.

mod acknowledgement;
mod bulletin;
pub mod bundle;
pub mod channel;
pub mod compact;
pub mod dictionary;
mod far_binding;
pub mod fault;
pub mod hop;
mod notice;
pub mod outcome;
pub mod queue;
mod record;
pub mod statement;
#[cfg(test)]
mod tests;
pub mod transfer;
mod wrap;

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::model::{Capabilities, Invalid, MAX_DURATION, Sending, Timestamp};
use crate::soap::xml::{Element, Tag};

pub use wrap::{header_value, unwrap, wrap};

const QUEUE_NAMESPACE: &str = "urn:waystation:queue:1";
const NODE_URN: &str = "urn:waystation:node:";

/// Reads the value that follows `scheme` in an element's text.
fn urn_value<T: FromStr<Err: Display>>(element: &Element, scheme: &str) -> Result<T, Invalid> {
    let invalid = |cause: String| Invalid::new(cause).within(element.name);
    let value = element.text().strip_prefix(scheme);
    let value = value.ok_or_else(|| invalid(format!("does not start with {scheme}")))?;
    value.parse().map_err(|error: T::Err| invalid(error.to_string()))
}

/// Reads an attribute that counts milliseconds; an absent one is zero.
fn millis(element: &Element, name: &str) -> Result<Duration, Invalid> {
    Ok(Duration::from_millis(element.optional(name)?.unwrap_or(0)).min(MAX_DURATION))
}

/// Reads an attribute that holds a number in a stream.
fn number(element: &Element, name: &str) -> Result<u64, Invalid> {
    Some(element.required(name)?)
        .filter(|number| *number <= crate::model::Position::MAX_NUMBER)
        .ok_or_else(|| Invalid::new(format!("{}/@{name} is too large", element.name)))
}

fn write_sending(tag: Tag<'_>, sending: Sending) -> Tag<'_> {
    tag.optional("redelivered", sending.redelivered.map(|begun| begun.0))
}

fn sending(element: &Element) -> Result<Sending, Invalid> {
    Ok(Sending { redelivered: element.optional("redelivered")?.map(Timestamp) })
}

fn capabilities(header: &Element, namespace: &str) -> Option<Capabilities> {
    header.find(namespace, "Capabilities").map(|words| Capabilities::of_words(words.text()))
}
