//! The WS-Addressing headers of an application's envelope, in versions 1.0 and 2004/08.

use std::ops::Range;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::security::ids_of;
use super::xml::{Element, Writer};

pub const WSA: &str = "http://www.w3.org/2005/08/addressing";
pub const WSA_2004: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing";
const ANONYMOUS: &str = "http://www.w3.org/2005/08/addressing/anonymous";
const ANONYMOUS_2004: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous";
const NONE: &str = "http://www.w3.org/2005/08/addressing/none";

/// How a version says "on the same connection".
pub fn anonymous(namespace: &str) -> &'static str {
    if namespace == WSA { ANONYMOUS } else { ANONYMOUS_2004 }
}

pub fn is_anonymous(address: &str) -> bool {
    [ANONYMOUS, ANONYMOUS_2004, ""].contains(&address)
}

/// A header that holds an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: String,
    /// How this header's version of WS-Addressing says "on the same connection".
    pub anonymous: &'static str,
    /// Where the address is in the envelope's text.
    pub span: Range<usize>,
    /// The ids by which a signature could refer to it.
    pub ids: Vec<String>,
}

/// Where a `ReplyTo` or `FaultTo` asks for the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return<'a> {
    SameConnection,
    Nowhere,
    Url(&'a str),
}

impl Endpoint {
    fn read(header: &Element, address: &Element) -> Self {
        Self {
            address: address.text().to_owned(),
            anonymous: anonymous(&header.namespace),
            span: address.content.clone(),
            ids: ids_of(header).chain(ids_of(address)).collect(),
        }
    }

    pub fn leads(&self) -> Return<'_> {
        match self.address.as_str() {
            address if is_anonymous(address) => Return::SameConnection,
            NONE => Return::Nowhere,
            url => Return::Url(url),
        }
    }
}

/// What an answer must take from its request's headers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Relation {
    #[n(0)]
    namespace: String,
    /// The request's `MessageID`; empty if it had none.
    #[n(1)]
    id: String,
}

impl Relation {
    pub fn write_fault_headers(&self, xml: &mut Writer) {
        let action = if self.namespace == WSA { "soap/fault" } else { "fault" };
        self.write_headers(xml, &format!("{}/{action}", self.namespace));
    }

    pub fn write_headers(&self, xml: &mut Writer, action: &str) {
        let Self { namespace, id } = self;
        xml.tag("Action").attribute("xmlns", namespace).text(action);
        if !id.is_empty() {
            xml.tag("RelatesTo").attribute("xmlns", namespace).text(id);
        }
        // Only in 2004/08 is there no default for it.
        if namespace == WSA_2004 {
            xml.tag("To").attribute("xmlns", namespace).text(ANONYMOUS_2004);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addressing {
    pub action: Option<String>,
    pub message_id: Option<String>,
    /// The namespace of the message's WS-Addressing headers, if it has any.
    pub namespace: Option<&'static str>,
    pub to: Option<Endpoint>,
    pub reply_to: Option<Endpoint>,
    pub fault_to: Option<Endpoint>,
}

impl Addressing {
    pub fn owns(namespace: &str) -> bool {
        namespace == WSA || namespace == WSA_2004
    }

    pub fn relation(&self) -> Option<Relation> {
        Some(Relation {
            namespace: self.namespace?.into(),
            id: self.message_id.clone().unwrap_or_default(),
        })
    }

    pub fn note(&mut self, header: &Element) {
        self.namespace = Some(if header.namespace == WSA { WSA } else { WSA_2004 });
        let text = || Some(header.text().to_owned()).filter(|text| !text.is_empty());
        let reference = || Some(Endpoint::read(header, header.find(&header.namespace, "Address")?));
        match header.name {
            "Action" => self.action = text(),
            "MessageID" => self.message_id = text(),
            "To" => self.to = Some(Endpoint::read(header, header)),
            "ReplyTo" => self.reply_to = reference(),
            "FaultTo" => self.fault_to = reference(),
            _ => {}
        }
    }
}
