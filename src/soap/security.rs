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
    pub token: Option<UsernameToken>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct UsernameToken {
    pub name: String,
    /// A token that has only a digest of the password gives `None`.
    pub password: Option<String>,
}

impl std::fmt::Debug for UsernameToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("UsernameToken")
    }
}

impl UsernameToken {
    fn read(token: &Element) -> Option<Self> {
        let name = token.find(WSSE, "Username")?.text().to_owned();
        let password = token.find(WSSE, "Password");
        let is_text = password
            .and_then(|it| it.attribute("Type"))
            .is_none_or(|kind| kind.ends_with("PasswordText"));
        let password = is_text.then(|| password.map_or("", Element::raw_text).to_owned());
        (!name.is_empty()).then_some(Self { name, password })
    }
}

impl Security {
    pub fn owns(block: &Start) -> bool {
        matches!(block.name, "Security" | "Signature")
    }

    /// Whether it holds no more than a name, a password and a time.
    pub fn is_only_a_login(block: &Element) -> bool {
        block.is(WSSE, "Security")
            && block.children().all(|it| it.is(WSSE, "UsernameToken") || it.is(WSU, "Timestamp"))
    }

    pub fn note(&mut self, element: &Element) {
        match (&*element.namespace, element.name) {
            (WSU, "Expires") => {
                let expires = element.text().parse::<jiff::Timestamp>().ok();
                self.expires =
                    self.expires.or(expires
                        .map(|time| Timestamp(time.as_millisecond().try_into().unwrap_or(0))));
            }
            (WSSE, "UsernameToken") if self.token.is_none() => {
                self.token = UsernameToken::read(element)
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
