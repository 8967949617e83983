//! An envelope up to the start tag of its Body, without what WS-Security makes anew for each try.

use std::ops::Range;

use super::{BothWays, Finished, Numbering};
use crate::model::Payload;
use crate::soap::inspect::{EnvelopeText, version_of};
use crate::soap::security::{DSIG, WSSE, WSU};
use crate::soap::xml::{Element, Node, Reader, Start};

pub struct Head {
    pub digest: Finished,
    /// Where the envelope starts in the message.
    pub start: usize,
    /// The envelope's bytes after the head.
    pub rest: Range<usize>,
}

impl Head {
    /// Gives `None` for anything but an envelope that can be read.
    pub fn read(payload: &Payload) -> Option<Self> {
        let EnvelopeText { decoded, span } = EnvelopeText::of(payload).ok()??;
        let (mut reader, root) = Reader::open(&decoded.text).ok()?;
        let soap = version_of(&root).ok()?.namespace();
        let mut digester = Digester::default();
        digester.start(&root, Place::Elsewhere);
        let mut child = reader.next_child().ok()??;
        if child.is(soap, "Header") {
            digester.element(&Element::read(&mut reader, child).ok()?, Place::Elsewhere);
            child = reader.next_child().ok()??;
        }
        digester.start(&child, Place::Elsewhere);
        let bytes = decoded.encode(&decoded.text[..reader.offset()]);
        payload.body[span.clone()].starts_with(&bytes).then(|| Self {
            digest: digester.fields.finish(),
            start: span.start,
            rest: span.start + bytes.len()..span.end,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    InSecurity,
    Elsewhere,
}

#[derive(Default)]
struct Digester {
    fields: BothWays,
    ids: Numbering,
}

impl Digester {
    fn add(&mut self, place: Place, field: impl AsRef<[u8]>) {
        match place {
            Place::InSecurity => self.fields.whole.add(field),
            Place::Elsewhere => self.fields.add(field),
        }
    }

    fn element(&mut self, element: &Element, outer: Place) {
        let is_security = element.is(WSSE, "Security") || element.is(DSIG, "Signature");
        let place = if is_security { Place::InSecurity } else { outer };
        self.start(element, place);
        if place == Place::Elsewhere || !is_made_anew(element) {
            for node in &element.nodes {
                match node {
                    Node::Element(child) => self.element(child, place),
                    Node::Text(text) => self.add(place, format!("text {text}")),
                    Node::Instruction(text) => self.add(place, format!("instruction {text}")),
                }
            }
        }
        self.add(place, "end");
    }

    fn start(&mut self, start: &Start, place: Place) {
        self.add(place, format!("start {}:{}", start.prefix, start.name));
        for (prefix, namespace) in &start.declarations {
            self.add(place, format!("xmlns {prefix}={namespace}"));
        }
        for attribute in &start.attributes {
            let id = match (&*attribute.namespace, attribute.name, place) {
                (WSU, "Id", _) | ("", "Id", Place::InSecurity) => Some(&*attribute.value),
                ("", "URI", Place::InSecurity) => attribute.value.strip_prefix('#'),
                _ => None,
            };
            let prefix = attribute.prefix;
            let name = attribute.name;
            let field = match id {
                Some(id) => format!("id {prefix}:{name}={}", self.ids.number(id)),
                None => format!("attribute {prefix}:{name}={}", attribute.value),
            };
            self.add(place, field);
        }
    }
}

/// A password's digest is made from the nonce and the time, as a signature is.
fn is_made_anew(element: &Element) -> bool {
    match (&*element.namespace, element.name) {
        (WSU, "Created" | "Expires") | (DSIG, "SignatureValue" | "DigestValue") | (_, "Nonce") => {
            true
        }
        (WSSE, "Password") => {
            element.attribute("Type").is_some_and(|it| it.ends_with("PasswordDigest"))
        }
        _ => false,
    }
}
