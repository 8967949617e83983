//! Changes single values in an envelope, and no other byte of the message.

use super::Version;
use super::addressing::Return;
use super::inspect::{EnvelopeText, inspect};
use super::select::Path;
use super::xml::{Element, Writer};
use crate::model::{Invalid, Payload};
use std::ops::Range;

pub const MASK: &str = "***";

pub struct Readdress {
    /// The new `wsa:To`.
    pub to: Option<String>,
    /// Whether a `ReplyTo` or `FaultTo` with a URL becomes the anonymous address.
    pub answer_on_connection: bool,
}

/// A header that is signed, or that cannot be read, stays as it is.
pub fn readdress(payload: &Payload, change: &Readdress) -> Payload {
    let is_asked = change.to.is_some() || change.answer_on_connection;
    is_asked.then(|| edited(payload, change)).flatten().unwrap_or_else(|| payload.clone())
}

fn edited(payload: &Payload, change: &Readdress) -> Option<Payload> {
    let summary = inspect(payload).ok()?;
    let addressing = &summary.addressing;
    let returns = [&addressing.reply_to, &addressing.fault_to].into_iter().flatten();
    let returns = returns.filter(|endpoint| {
        change.answer_on_connection && matches!(endpoint.leads(), Return::Url(_))
    });
    let mut edits: Vec<_> = returns.map(|endpoint| (endpoint, endpoint.anonymous)).collect();
    edits.extend(addressing.to.as_ref().zip(change.to.as_deref()));
    // An empty element may have no place for text.
    edits.retain(|(endpoint, _)| !summary.signs(endpoint) && !endpoint.span.is_empty());
    let envelope = EnvelopeText::of(payload).ok()??;
    Some(splice(
        payload,
        &envelope,
        edits.into_iter().map(|(endpoint, address)| (endpoint.span.clone(), address)).collect(),
    ))
}

/// Hides the values at these paths.
pub fn mask(payload: &Payload, paths: &[Path]) -> Result<Payload, Invalid> {
    if paths.is_empty() {
        return Ok(payload.clone());
    }
    let envelope =
        EnvelopeText::of(payload)?.ok_or_else(|| Invalid::new("its envelope is not XML text"))?;
    let text = &envelope.decoded.text;
    let root = Element::parse(&envelope.decoded.text)?;
    Ok(splice(
        payload,
        &envelope,
        paths.iter().flat_map(|path| path.spans(text, &root)).map(|span| (span, MASK)).collect(),
    ))
}

/// Puts text in place of spans of the envelope. One that is inside another is passed over.
fn splice(
    payload: &Payload,
    envelope: &EnvelopeText,
    mut edits: Vec<(Range<usize>, &str)>,
) -> Payload {
    if edits.is_empty() {
        return payload.clone();
    }
    edits.sort_by_key(|(span, _)| span.start);
    let old = &envelope.decoded.text;
    let mut done = 0;
    let text = Writer::document(|xml| {
        for (span, new) in edits {
            if let Some(unchanged) = old.get(done..span.start) {
                xml.raw().push_str(unchanged);
                xml.text(new);
                done = span.end;
            }
        }
        xml.raw().push_str(&old[done..]);
    });
    let before = &payload.body[..envelope.span.start];
    let after = &payload.body[envelope.span.end..];
    payload.clone().with_body([before, &envelope.decoded.encode(&text), after].concat().into())
}

/// A SOAP 1.1 response has no `SOAPAction`, and needs one when it is posted to a callback.
pub fn state_action(payload: &mut Payload) {
    if let Ok(summary) = inspect(payload)
        && summary.version == Version::V11
    {
        payload
            .soap_action
            .get_or_insert_with(|| format!("\"{}\"", summary.action.unwrap_or_default()));
    }
}
