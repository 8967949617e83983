//! SOAP faults in both versions.

use super::Version;
use super::addressing::Relation;
use super::xml::{Element, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultCode {
    VersionMismatch,
    MustUnderstand,
    /// `Client` in SOAP 1.1.
    Sender,
    /// `Server` in SOAP 1.1, and any code of a service's own making.
    Receiver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: FaultCode,
    pub reason: String,
}

impl Fault {
    /// Goes by local names alone: real stacks mix up the two versions' prefixes and shapes.
    pub fn read(fault: &Element) -> Self {
        fn text<'a>(fault: &'a Element, v11: &str, v12: &str) -> &'a str {
            let field = fault.children().find(|child| child.name == v11 || child.name == v12);
            field.map_or("", |field| field.children().next().unwrap_or(field).text())
        }
        let code = text(fault, "faultcode", "Code");
        let local = code.rsplit(':').next().unwrap_or(code);
        let code = match local.split('.').next().unwrap_or(local) {
            "Client" | "Sender" | "DataEncodingUnknown" => FaultCode::Sender,
            "VersionMismatch" => FaultCode::VersionMismatch,
            "MustUnderstand" => FaultCode::MustUnderstand,
            _ => FaultCode::Receiver,
        };
        Self { code, reason: text(fault, "faultstring", "Reason").to_owned() }
    }

    pub fn envelope(
        &self,
        version: Version,
        relation: Option<&Relation>,
        detail: impl FnOnce(&mut Writer),
    ) -> String {
        let code = match (self.code, version) {
            (FaultCode::VersionMismatch, _) => "s:VersionMismatch",
            (FaultCode::MustUnderstand, _) => "s:MustUnderstand",
            (FaultCode::Sender, Version::V11) => "s:Client",
            (FaultCode::Sender, Version::V12) => "s:Sender",
            (FaultCode::Receiver, Version::V11) => "s:Server",
            (FaultCode::Receiver, Version::V12) => "s:Receiver",
        };
        let fields = |xml: &mut Writer| match version {
            Version::V11 => {
                xml.tag("faultcode").text(code);
                xml.tag("faultstring").text(&self.reason);
                xml.tag("detail").children(detail);
            }
            Version::V12 => {
                xml.tag("s:Code").children(|xml| xml.tag("s:Value").text(code));
                xml.tag("s:Reason").children(|xml| {
                    xml.tag("s:Text").attribute("xml:lang", "en").text(&self.reason)
                });
                xml.tag("s:Detail").children(detail);
            }
        };
        Writer::document(|xml| {
            version.envelope(xml).children(|xml| {
                if let Some(relation) = relation {
                    xml.tag("s:Header").children(|xml| relation.write_fault_headers(xml));
                }
                xml.tag("s:Body").children(|xml| xml.tag("s:Fault").children(fields));
            });
        })
    }
}
