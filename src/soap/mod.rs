//! SOAP as the standards and real stacks have it. It knows nothing of relays.
//!
//! It reads and writes bytes that it is given, and opens no socket.

pub mod addressing;
pub mod answer;
mod charset;
pub mod dialect;
pub mod digest;
mod ebms;
pub mod fault;
pub mod head;
pub mod inspect;
pub mod label;
pub mod media;
pub mod mime;
pub mod outline;
pub mod package;
pub mod rewrite;
pub mod secrets;
pub mod security;
pub mod select;
pub mod wsdl;
pub mod xml;

use xml::Writer;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    minicbor::Encode,
    minicbor::Decode,
)]
pub enum Version {
    #[n(0)]
    V11,
    #[n(1)]
    V12,
}

impl Version {
    pub const fn namespace(self) -> &'static str {
        match self {
            Self::V11 => "http://schemas.xmlsoap.org/soap/envelope/",
            Self::V12 => "http://www.w3.org/2003/05/soap-envelope",
        }
    }

    pub fn of_namespace(namespace: &str) -> Option<Self> {
        [Self::V11, Self::V12].into_iter().find(|version| version.namespace() == namespace)
    }

    pub const fn media_type(self) -> &'static str {
        match self {
            Self::V11 => "text/xml",
            Self::V12 => "application/soap+xml",
        }
    }

    pub fn content_type(self) -> String {
        format!("{}; charset=utf-8", self.media_type())
    }

    /// Starts an envelope whose own elements have the prefix `s`.
    pub fn envelope(self, xml: &mut Writer) -> xml::Tag<'_> {
        xml.tag("s:Envelope").attribute("xmlns:s", self.namespace())
    }
}
