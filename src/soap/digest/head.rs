//! An envelope up to the start tag of its Body, without what WS-Security makes anew for each try.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::{Finished, Numbering};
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
        let mut digester = Digester { fields: Vec::with_capacity(1024), ..Digester::default() };
        digester.start(&root, Place::Elsewhere);
        let mut child = reader.next_child().ok()??;
        if child.is(soap, "Header") {
            digester.element(&Element::read(&mut reader, child).ok()?, Place::Elsewhere);
            child = reader.next_child().ok()??;
        }
        digester.start(&child, Place::Elsewhere);
        let bytes = decoded.encode(&decoded.text[..reader.offset()]);
        payload.body[span.clone()].starts_with(&bytes).then(|| Self {
            digest: digester.finish(),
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

/// It gathers the fields as [`Fields`](super::Fields) would take them, since one long digest is
/// much quicker than many short ones.
#[derive(Default)]
struct Digester {
    fields: Vec<u8>,
    /// The stretches of `fields` that are in a security header.
    credentials: Vec<Range<usize>>,
    ids: Numbering,
}

impl Digester {
    /// The field is all of these pieces in a row.
    fn add(&mut self, place: Place, pieces: &[&str]) {
        let start = self.fields.len();
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        self.fields.extend((length as u64).to_le_bytes());
        for piece in pieces {
            self.fields.extend(piece.as_bytes());
        }
        if place == Place::InSecurity {
            self.credentials.push(start..self.fields.len());
        }
    }

    fn finish(self) -> Finished {
        let whole = Sha256::digest(&self.fields).into();
        if self.credentials.is_empty() {
            return Finished { whole, without_credentials: whole };
        }
        let mut without = Sha256::new();
        let mut next = 0;
        for credential in self.credentials {
            without.update(&self.fields[next..credential.start]);
            next = credential.end;
        }
        without.update(&self.fields[next..]);
        Finished { whole, without_credentials: without.finalize().into() }
    }

    fn element(&mut self, element: &Element, outer: Place) {
        let is_security = element.is(WSSE, "Security") || element.is(DSIG, "Signature");
        let place = if is_security { Place::InSecurity } else { outer };
        self.start(element, place);
        if place == Place::Elsewhere || !is_made_anew(element) {
            for node in &element.nodes {
                match node {
                    Node::Element(child) => self.element(child, place),
                    Node::Text(text) => self.add(place, &["text ", text]),
                    Node::Instruction(text) => self.add(place, &["instruction ", text]),
                }
            }
        }
        self.add(place, &["end"]);
    }

    fn start(&mut self, start: &Start, place: Place) {
        self.add(place, &["start ", start.prefix, ":", start.name]);
        for (prefix, namespace) in &start.declarations {
            self.add(place, &["xmlns ", prefix, "=", namespace]);
        }
        for attribute in &start.attributes {
            let id = match (&*attribute.namespace, attribute.name, place) {
                (WSU, "Id", _) | ("", "Id", Place::InSecurity) => Some(&*attribute.value),
                ("", "URI", Place::InSecurity) => attribute.value.strip_prefix('#'),
                _ => None,
            };
            let prefix = attribute.prefix;
            let name = attribute.name;
            match id.map(|id| self.ids.number(id).to_string()) {
                Some(number) => self.add(place, &["id ", prefix, ":", name, "=", &number]),
                None => self.add(place, &["attribute ", prefix, ":", name, "=", &attribute.value]),
            }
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
