//! Changes WS-Addressing headers where a queue asks for it, and no other byte of the message.

use super::Version;
use super::addressing::Return;
use super::inspect::{EnvelopeText, inspect};
use super::xml::Writer;
use crate::model::Payload;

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
    edits.sort_by_key(|(endpoint, _)| std::cmp::Reverse(endpoint.span.start));

    let envelope = EnvelopeText::of(payload).ok()?.filter(|_| !edits.is_empty())?;
    let mut text = envelope.decoded.text.to_string();
    for (endpoint, address) in edits {
        text.replace_range(endpoint.span.clone(), &Writer::document(|xml| xml.text(address)));
    }
    let (before, after) =
        (&payload.body[..envelope.span.start], &payload.body[envelope.span.end..]);
    Some(
        payload.clone().with_body([before, &envelope.decoded.encode(&text), after].concat().into()),
    )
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
