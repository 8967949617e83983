//! SOAP faults in both versions.

use super::Version;
use super::addressing::Relation;
use super::xml::{Element, Writer};

/// The namespaces of WS-Security and WS-Addressing start so, and WCF's stand-in for the latter. All
/// but one of their codes are subcodes of `Sender` in SOAP 1.2, and stand alone in SOAP 1.1.
const OF_SENDER_CODES: [&str; 5] = [
    "http://docs.oasis-open.org/wss/",
    "http://schemas.xmlsoap.org/ws/2002/07/secext",
    "http://www.w3.org/2005/08/addressing",
    "http://schemas.xmlsoap.org/ws/2004/08/addressing",
    "http://schemas.microsoft.com/ws/2005/05/addressing/none",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultCode {
    VersionMismatch,
    MustUnderstand,
    /// SOAP 1.1 calls this `Client`.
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
    /// Goes by local names: real stacks mix up the two versions' prefixes and shapes. `outer` gives
    /// the namespace of a prefix that is declared outside the fault.
    pub fn read(fault: &Element, outer: impl Fn(&str) -> Option<String>) -> Self {
        let field = |v11, v12| {
            let field = fault.children().find(|child| child.name == v11 || child.name == v12)?;
            Some([field.children().next().unwrap_or(field), field, fault])
        };
        let code = field("faultcode", "Code");
        let reason = field("faultstring", "Reason");
        let name = code.map_or("", |[value, ..]| value.text());
        let (prefix, local) = name.rsplit_once(':').unwrap_or(("", name));
        let mut declared = code.into_iter().flatten().flat_map(|element| &element.declarations);
        let namespace = declared.find(|(it, _)| *it == prefix).map(|(_, uri)| uri.to_string());
        let is_standard = match namespace.or_else(|| outer(prefix)) {
            Some(namespace) => OF_SENDER_CODES.iter().any(|start| namespace.starts_with(start)),
            None => ["wsse", "wsu", "wsa"].contains(&prefix),
        };
        let code = match local.split('.').next().unwrap_or(local) {
            "Client" | "Sender" | "DataEncodingUnknown" => FaultCode::Sender,
            "VersionMismatch" => FaultCode::VersionMismatch,
            "MustUnderstand" => FaultCode::MustUnderstand,
            "EndpointUnavailable" | "Server" | "Receiver" => FaultCode::Receiver,
            _ if is_standard => FaultCode::Sender,
            _ => FaultCode::Receiver,
        };
        Self { code, reason: reason.map_or("", |[text, ..]| text.text()).to_owned() }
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
                let upgrade = self.code == FaultCode::VersionMismatch;
                if upgrade || relation.is_some() {
                    xml.tag("s:Header").children(|xml| {
                        if let Some(relation) = relation {
                            relation.write_fault_headers(xml);
                        }
                        if upgrade {
                            write_upgrade(xml);
                        }
                    });
                }
                xml.tag("s:Body").children(|xml| xml.tag("s:Fault").children(fields));
            });
        })
    }
}

/// SOAP 1.2 part 1, section 5.4.7 and appendix A.
fn write_upgrade(xml: &mut Writer) {
    xml.tag("u:Upgrade").attribute("xmlns:u", Version::V12.namespace()).children(|xml| {
        for version in [Version::V12, Version::V11] {
            xml.tag("u:SupportedEnvelope")
                .attribute("xmlns:v", version.namespace())
                .attribute("qname", "v:Envelope")
                .empty();
        }
    });
}
