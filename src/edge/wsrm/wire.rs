//! The protocol's elements, in both versions.

use std::ops::RangeInclusive;

use crate::engine::sequence::Numbers;
use crate::model::{Invalid, Payload, RmVersion};
use crate::soap::Version;
use crate::soap::head::Head;
use crate::soap::xml::{Element, Start, Tag, Writer};

const V10: &str = "http://schemas.xmlsoap.org/ws/2005/02/rm";
const V11: &str = "http://docs.oasis-open.org/ws-rx/wsrm/200702";
const MAX_IDENTIFIER_BYTES: usize = 1000;

pub fn namespace(version: RmVersion) -> &'static str {
    match version {
        RmVersion::V10 => V10,
        RmVersion::V11 => V11,
    }
}

pub fn version_of(element: &Start) -> Option<RmVersion> {
    [RmVersion::V10, RmVersion::V11]
        .into_iter()
        .find(|version| element.namespace == namespace(*version))
}

pub fn is_ours(element: &Start) -> bool {
    version_of(element).is_some()
}

pub fn identifier(parent: &Element) -> Result<String, Invalid> {
    let text = parent.require(&parent.namespace, "Identifier")?.text();
    match (1..=MAX_IDENTIFIER_BYTES).contains(&text.len()) {
        true => Ok(text.to_owned()),
        false => Err(Invalid::new(format!(
            "a sequence's identifier has 1 to {MAX_IDENTIFIER_BYTES} bytes"
        ))),
    }
}

pub fn block<'a>(head: &'a Head, name: &str) -> Option<&'a Element<'a>> {
    head.blocks().find(|block| is_ours(block) && block.name == name)
}

/// The numbers that an envelope acknowledges, or `None` if it says nothing of that sequence.
pub fn acknowledged(head: &Head, sequence: &str) -> Option<Vec<RangeInclusive<u64>>> {
    let is_about_it = |block: &&Element| {
        is_ours(block)
            && block.name == "SequenceAcknowledgement"
            && identifier(block).is_ok_and(|it| it == sequence)
    };
    let read =
        |range: &Element| Some(range.required("Lower").ok()?..=range.required("Upper").ok()?);
    let block = head.blocks().find(is_about_it)?;
    Some(block.all(&block.namespace, "AcknowledgementRange").filter_map(read).collect())
}

/// The versions that an exchange is in. Each block that it writes declares its own prefixes.
#[derive(Clone, Copy)]
pub struct Versions {
    pub rm: RmVersion,
    pub soap: Version,
    /// The namespace of WS-Addressing.
    pub addressing: &'static str,
}

impl Versions {
    pub fn action(self, name: &str) -> String {
        format!("{}/{name}", namespace(self.rm))
    }

    /// `name` has the prefix `r`.
    pub fn tag<'w>(self, xml: &'w mut Writer, name: &'w str) -> Tag<'w> {
        xml.tag(name).attribute("xmlns:r", namespace(self.rm))
    }

    pub fn write_addressing(self, xml: &mut Writer, name: &str, value: &str) {
        xml.tag(name).attribute("xmlns", self.addressing).text(value);
    }

    pub fn write_address(self, tag: Tag, address: &str) {
        tag.children(|xml| self.write_addressing(xml, "Address", address));
    }

    pub fn write_sequence(self, xml: &mut Writer, identifier: &str, number: u64) {
        self.tag(xml, "r:Sequence")
            .attribute("xmlns:e", self.soap.namespace())
            .attribute("e:mustUnderstand", 1)
            .children(|xml| {
                xml.tag("r:Identifier").text(identifier);
                xml.tag("r:MessageNumber").text(number);
            });
    }

    /// Writes an element that has only an identifier.
    pub fn write_about(self, xml: &mut Writer, name: &str, identifier: &str) {
        self.tag(xml, name).children(|xml| xml.tag("r:Identifier").text(identifier));
    }

    pub fn write_acknowledgement(
        self,
        xml: &mut Writer,
        identifier: &str,
        received: &Numbers,
        is_final: bool,
    ) {
        let range = |xml: &mut Writer, lower: u64, upper: u64| {
            xml.tag("r:AcknowledgementRange")
                .attribute("Lower", lower)
                .attribute("Upper", upper)
                .empty()
        };
        self.tag(xml, "r:SequenceAcknowledgement").children(|xml| {
            xml.tag("r:Identifier").text(identifier);
            match (received.ranges(), self.rm) {
                // 1.0 has no way to say it, and WCF says it so.
                ([], RmVersion::V10) => range(xml, 0, 0),
                ([], RmVersion::V11) => xml.tag("r:None").empty(),
                (ranges, _) => ranges.iter().for_each(|it| range(xml, *it.start(), *it.end())),
            }
            if is_final && self.rm == RmVersion::V11 {
                xml.tag("r:Final").empty();
            }
        });
    }

    pub fn envelope(
        self,
        header: impl FnOnce(&mut Writer),
        body: impl FnOnce(&mut Writer),
    ) -> Payload {
        let text = Writer::document(|xml| {
            self.soap.envelope(xml).children(|xml| {
                xml.tag("s:Header").children(header);
                xml.tag("s:Body").children(body);
            });
        });
        Payload {
            content_type: Some(self.soap.content_type()),
            soap_action: None,
            body: text.into(),
        }
    }
}
