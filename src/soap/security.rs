//! The little that a tunnel needs from an application's own WS-Security header.

use super::xml::{Element, Start};
use crate::model::Timestamp;

pub const WSU: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-utility-1.0.xsd";
pub const WSSE: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd";
pub const DSIG: &str = "http://www.w3.org/2000/09/xmldsig#";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
    /// The ids that its signatures refer to.
    signed_ids: Vec<String>,
    /// A signature covers the whole document, selects by XPath, or is itself encrypted.
    may_sign_anything: bool,
    pub expires: Option<Timestamp>,
}

impl Security {
    pub fn owns(block: &Start) -> bool {
        matches!(block.name, "Security" | "Signature")
    }

    pub fn note(&mut self, element: &Element) {
        match (&*element.namespace, element.name) {
            (WSU, "Expires") => {
                let expires = element.text().parse::<jiff::Timestamp>().ok();
                self.expires =
                    self.expires.or(expires
                        .map(|time| Timestamp(time.as_millisecond().try_into().unwrap_or(0))));
            }
            (DSIG, "Reference") => match element.attribute("URI").unwrap_or("") {
                uri if uri.is_empty() || uri.starts_with("#xpointer") => {
                    self.may_sign_anything = true
                }
                uri => self.signed_ids.extend(uri.strip_prefix('#').map(str::to_owned)),
            },
            (_, "EncryptedData") => self.may_sign_anything = true,
            _ => element.children().for_each(|child| self.note(child)),
        }
    }

    pub fn signs_any(&self, ids: &[String]) -> bool {
        self.may_sign_anything || ids.iter().any(|id| self.signed_ids.contains(id))
    }
}

/// The ids by which a signature could refer to an element.
pub fn ids_of(start: &Start) -> impl Iterator<Item = String> {
    let ids = start.attributes.iter().filter(|attribute| attribute.name.eq_ignore_ascii_case("id"));
    ids.map(|attribute| attribute.value.to_string())
}
