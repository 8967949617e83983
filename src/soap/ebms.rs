//! The errors of ebXML Messaging and of its profile AS4. They stand in the SOAP header, and
//! usually come under status 200 with an empty body (ebMS 2.0 section 4.2, ebMS 3.0 section 6).

use super::head::with_head;
use super::xml::{Element, Start};
use crate::model::{Extent, Invalid, Payload};

/// The namespace of every version has this word.
const MARK: &str = "ebxml";
const MARK_IN_UTF16: &[u8] = b"e\0b\0x\0m\0l";

/// A quick test that spares most answers a second reading.
pub fn may_be_in(body: &[u8]) -> bool {
    [MARK.as_bytes(), MARK_IN_UTF16].iter().any(|mark| memchr::memmem::find(body, mark).is_some())
}

/// Describes the first error in the header that is more than a warning.
pub fn failure_in(payload: &Payload, extent: Extent) -> Result<Option<String>, Invalid> {
    let may_hold_errors = |block: &Start| {
        block.namespace.contains(MARK) && matches!(block.name, "Messaging" | "ErrorList")
    };
    with_head(payload, extent, may_hold_errors, |head| {
        head.blocks().find_map(|block| match block.name {
            "Messaging" => block
                .all(&block.namespace, "SignalMessage")
                .find_map(|signal| first_failure(signal, None)),
            "ErrorList" => failure_in_list(block),
            _ => None,
        })
    })
}

/// In ebMS 2.0 the list states the highest severity of its errors.
fn failure_in_list(list: &Element) -> Option<String> {
    let highest = attribute(list, "highestSeverity");
    let says_so_itself = highest.is_some_and(|severity| !is_warning(severity));
    first_failure(list, highest).or_else(|| says_so_itself.then(|| "no details".to_owned()))
}

/// An error of unknown severity counts as a failure, since a message must not be lost on a guess.
fn first_failure(parent: &Element, usual_severity: Option<&str>) -> Option<String> {
    let is_failure =
        |error: &&Element| !attribute(error, "severity").or(usual_severity).is_some_and(is_warning);
    parent.all(&parent.namespace, "Error").find(is_failure).map(describe)
}

fn is_warning(severity: &str) -> bool {
    severity.trim().eq_ignore_ascii_case("warning")
}

fn describe(error: &Element) -> String {
    let labels = ["errorCode", "shortDescription"].map(|name| attribute(error, name));
    let texts = ["Description", "ErrorDetail"]
        .map(|name| error.find(&error.namespace, name).map(Element::text));
    let words = labels.into_iter().chain(texts).flatten().filter(|text| !text.is_empty());
    Vec::from_iter(words).join(": ")
}

/// Version 2.0 puts its attributes in its namespace, and version 3.0 does not.
fn attribute<'a>(element: &'a Element, name: &str) -> Option<&'a str> {
    element.attribute_in(&element.namespace, name).or(element.attribute(name))
}
