//! The protocol's faults (1.1 section 4, and the same section of 1.0).

use super::wire::{Versions, block, is_ours};
use crate::engine::sequence::Fault;
use crate::model::{Payload, RmVersion};
use crate::soap::Version;
use crate::soap::addressing::WSA;
use crate::soap::head::Head;
use crate::soap::xml::{Element, Writer};
use crate::topology::Limits;

pub const REFUSED: &str = "CreateSequenceRefused";
const UNKNOWN: &str = "UnknownSequence";
const TERMINATED: &str = "SequenceTerminated";
const CLOSED: &str = "SequenceClosed";
const LAST_EXCEEDED: &str = "LastMessageNumberExceeded";
const ROLLOVER: &str = "MessageNumberRollover";

pub struct ProtocolFault {
    pub code: &'static str,
    pub reason: String,
    /// The sequence that it is about.
    pub identifier: Option<String>,
}

impl ProtocolFault {
    pub fn refusal(reason: impl Into<String>) -> Self {
        Self { code: REFUSED, reason: reason.into(), identifier: None }
    }

    pub fn of(fault: Fault, identifier: &str, version: RmVersion, limits: &Limits) -> Self {
        let (code, reason) = match fault {
            Fault::TooManySequences => {
                return Self::refusal(format!(
                    "this caller has {} sequences open, which is the limit; terminate one",
                    limits.sequences
                ));
            }
            Fault::UnknownSequence => (
                UNKNOWN,
                format!(
                    "this caller has no such sequence on this endpoint; one ends when it expires, or after {} without use",
                    humantime::format_duration(limits.sequence_idle)
                ),
            ),
            Fault::GapTooWide => (
                TERMINATED,
                format!(
                    "the message is over {} ahead of the first that is missing, so its sequence is terminated",
                    limits.sequence_gap
                ),
            ),
            Fault::LastMessageExceeded if version == RmVersion::V10 => {
                (LAST_EXCEEDED, "a message's number is above that of the last message".into())
            }
            Fault::Closed | Fault::LastMessageExceeded => {
                (CLOSED, "the sequence is closed, and takes no new messages".into())
            }
            Fault::Rollover => (ROLLOVER, "the sequence has run out of numbers".into()),
        };
        Self { code, reason, identifier: Some(identifier.to_owned()) }
    }

    /// `header` is given the fault's action.
    pub fn write(&self, versions: Versions, header: impl FnOnce(&mut Writer, &str)) -> Payload {
        let action = match versions.rm {
            RmVersion::V11 => versions.action("fault"),
            RmVersion::V10 if versions.addressing == WSA => format!("{WSA}/soap/fault"),
            RmVersion::V10 => format!("{}/fault", versions.addressing),
        };
        let code = format!("r:{}", self.code);
        let detail = |xml: &mut Writer| {
            if let Some(identifier) = &self.identifier {
                xml.tag("r:Identifier").text(identifier);
            }
        };
        // SOAP 1.1 has no subcode, and keeps its detail for faults of the body.
        let is_in_header = versions.soap == Version::V11 && self.code != REFUSED;
        let header = |xml: &mut Writer| {
            header(xml, &action);
            if is_in_header {
                versions.tag(xml, "r:SequenceFault").children(|xml| {
                    xml.tag("r:FaultCode").text(&code);
                    match versions.rm {
                        RmVersion::V10 => detail(xml),
                        RmVersion::V11 => xml.tag("r:Detail").children(detail),
                    }
                });
            }
        };
        let fields = |xml: &mut Writer| match versions.soap {
            Version::V11 => {
                xml.tag("faultcode").text(if is_in_header { "s:Client" } else { &code });
                xml.tag("faultstring").text(&self.reason);
            }
            Version::V12 => {
                xml.tag("s:Code").children(|xml| {
                    xml.tag("s:Value").text("s:Sender");
                    xml.tag("s:Subcode").children(|xml| xml.tag("s:Value").text(&code));
                });
                xml.tag("s:Reason").children(|xml| {
                    xml.tag("s:Text").attribute("xml:lang", "en").text(&self.reason)
                });
                if self.identifier.is_some() {
                    xml.tag("s:Detail").children(detail);
                }
            }
        };
        versions.envelope(header, |xml| versions.tag(xml, "s:Fault").children(fields))
    }
}

/// Whether it is a fault which says that its sequence takes no more. Stacks put the code in several places.
pub fn ends_a_sequence(head: &Head) -> bool {
    fn has_code(element: &Element) -> bool {
        let is_code = ["Value", "faultcode", "FaultCode"].contains(&element.name);
        let local = element.text().rsplit(':').next().unwrap_or("");
        (is_code && [UNKNOWN, TERMINATED, CLOSED, LAST_EXCEEDED, ROLLOVER].contains(&local))
            || element.children().any(has_code)
    }
    head.content
        .iter()
        .filter(|content| !is_ours(content))
        .chain(block(head, "SequenceFault"))
        .any(has_code)
}
