//! Builds a description from documents that its user fetches, one by one.

use std::ops::Range;

use url::{Origin, Position, Url};

use super::operations::Operations;
use super::ports::{self, Port, path_of};
use super::{Description, Piece, WSDL, WSDL_2, XSD, prolog};
use crate::model::{Invalid, Payload};
use crate::soap::addressing::Addressing;
use crate::soap::charset;
use crate::soap::media::Media;
use crate::soap::secrets::without_keys_of;
use crate::soap::xml::Element;

const MAX_DOCUMENTS: usize = 500;
const MAX_BYTES: usize = 32 << 20;
const SOAP_BINDINGS: [&str; 2] =
    ["http://schemas.xmlsoap.org/wsdl/soap/", "http://schemas.xmlsoap.org/wsdl/soap12/"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    /// It is named under what seems another name of the service's. If it is not there, it was not.
    Guessed,
}

#[derive(Default)]
pub struct Gatherer {
    deliver: Option<Url>,
    wanted: Vec<(Url, Need)>,
    /// A document that was not there is `None`.
    documents: Vec<Option<Found>>,
    bytes: usize,
    ports: Vec<Port>,
    operations: Operations,
}

struct Found {
    text: String,
    /// Where URLs are written that may have to change.
    slots: Vec<(Range<usize>, Slot)>,
}

enum Slot {
    Port(usize),
    Import(usize),
}

impl Gatherer {
    pub fn new(root: Url, deliver: Option<Url>) -> Self {
        Self { deliver, wanted: vec![(root, Need::Required)], ..Self::default() }
    }

    /// The document that must be added or skipped next.
    pub fn wanted(&self) -> Option<(Url, Need)> {
        self.wanted.get(self.documents.len()).cloned()
    }

    pub fn skip(&mut self) {
        self.documents.push(None);
    }

    /// `base` is where it was found, after any redirect.
    pub fn add(&mut self, document: &Payload, base: &Url) -> Result<(), Invalid> {
        self.bytes += document.body.len();
        if self.bytes > MAX_BYTES || self.wanted.len() > MAX_DOCUMENTS {
            return Err(Invalid::new(format!(
                "over the limit of {MAX_DOCUMENTS} documents or {MAX_BYTES} bytes"
            )));
        }
        let charset = Media::parse(document.content_type.as_deref()).parameter("charset");
        let text = prolog::without_declarations(
            &charset::decode(&document.body, charset.as_deref())?.text,
        );
        let root = Element::parse(&text)?;
        if ![WSDL, WSDL_2, XSD].contains(&&*root.namespace) {
            return Err(Invalid::new(format!("<{}> is neither a WSDL nor a schema", root.name)));
        }
        self.operations.note(&root);
        let mut slots = self.note_ports(&text, &root, base);
        let own = ports::own(&self.ports, self.deliver.as_ref());
        let aliases = Vec::from_iter(own.into_iter().map(|place| self.ports[place].url.origin()));
        let mut imports = Vec::new();
        find_imports(&text, &root, &mut imports);
        for (span, location) in imports {
            if let Some((url, need)) =
                base.join(location).ok().and_then(|url| self.source(base, url, &aliases))
            {
                slots.push((span, Slot::Import(self.number(url, need))));
            }
        }
        slots.sort_by_key(|(span, _)| span.start);
        self.documents.push(Some(Found { text, slots }));
        Ok(())
    }

    fn note_ports(&mut self, text: &str, root: &Element, base: &Url) -> Vec<(Range<usize>, Slot)> {
        let mut slots = Vec::new();
        for port in root.all(&root.namespace, "service").flat_map(Element::children) {
            let Some((span, location)) = address_of(text, port) else { continue };
            // Files that are written by hand have placeholders there.
            let url = base.join(location).unwrap_or_else(|_| base.clone());
            if ["http", "https", base.scheme()].contains(&url.scheme()) {
                let spans = [span].into_iter().chain(reference_of(port));
                slots.extend(spans.map(|span| (span, Slot::Port(self.ports.len()))));
                self.ports
                    .push(Port { name: port.attribute("name").unwrap_or("").to_owned(), url });
            }
        }
        slots
    }

    /// Only a file may name a file, and nothing leads off the service's own origin.
    fn source(&self, from: &Url, mut url: Url, aliases: &[Origin]) -> Option<(Url, Need)> {
        url.set_fragment(None);
        let is_from_file = from.scheme() == "file";
        let deliver = self.deliver.as_ref();
        if (is_from_file && url.scheme() == "file")
            || deliver.is_some_and(|it| it.origin() == url.origin())
        {
            return Some((url, Need::Required));
        }
        let deliver =
            deliver.filter(|_| !is_from_file && matches!(url.scheme(), "http" | "https"))?;
        let is_alias = aliases.contains(&url.origin())
            || (path_of(&url) == path_of(deliver) && url.query().is_some());
        let there = Url::parse(&format!(
            "{}{}",
            &deliver[..Position::BeforePath],
            &url[Position::BeforePath..]
        ));
        Some((there.ok().filter(|_| is_alias)?, Need::Guessed))
    }

    fn number(&mut self, url: Url, need: Need) -> usize {
        let known = self.wanted.iter().take(MAX_DOCUMENTS).position(|known| known.0 == url);
        let number = known.unwrap_or(self.wanted.len());
        match self.wanted.get_mut(number) {
            Some((_, known)) if need == Need::Required => *known = need,
            Some(_) => {}
            None => self.wanted.push((url, need)),
        }
        number
    }

    /// A service may repeat the URL that it was asked at, whose query can hold its key.
    fn published(&self, text: &str) -> Piece {
        let query = self.deliver.as_ref().and_then(Url::query).unwrap_or("");
        Piece::Text(without_keys_of(query, text))
    }

    pub fn finish(self) -> Description {
        let own = ports::own(&self.ports, self.deliver.as_ref());
        let cut = |Found { text, slots }: &Found| {
            let mut pieces = Vec::new();
            let mut done = 0;
            for (span, slot) in slots {
                let piece = match *slot {
                    Slot::Port(place) if own.binary_search(&place).is_ok() => Piece::Address,
                    Slot::Import(number) if matches!(self.documents.get(number), Some(Some(_))) => {
                        Piece::Import(number)
                    }
                    _ => continue,
                };
                pieces.extend([self.published(&text[done..span.start]), piece]);
                done = span.end;
            }
            pieces.push(self.published(&text[done..]));
            pieces
        };
        let documents =
            self.documents.iter().map(|found| found.as_ref().map_or_else(Vec::new, cut)).collect();
        Description { documents, operations: self.operations.finish(), single: None }
    }
}

fn attribute<'e>(text: &str, element: &'e Element, name: &str) -> Option<(Range<usize>, &'e str)> {
    element.attribute_span(text, name).zip(element.attribute(name))
}

/// Gives a port's address and where it is written, unless the port does not speak SOAP.
fn address_of<'e>(text: &str, port: &'e Element) -> Option<(Range<usize>, &'e str)> {
    if port.is(WSDL_2, "endpoint") {
        return attribute(text, port, "address");
    }
    let address = SOAP_BINDINGS.iter().find_map(|binding| port.find(binding, "address"))?;
    attribute(text, address, "location")
}

/// WCF repeats a port's address, and its clients go by this one.
fn reference_of(port: &Element) -> Option<Range<usize>> {
    let reference = port
        .children()
        .find(|child| child.name == "EndpointReference" && Addressing::owns(&child.namespace))?;
    let address = reference.find(&reference.namespace, "Address")?;
    Some(address.content.clone())
        .filter(|span| address.children().next().is_none() && !span.is_empty())
}

fn find_imports<'e>(text: &str, parent: &'e Element, found: &mut Vec<(Range<usize>, &'e str)>) {
    for element in parent.children() {
        found.extend(match (&*element.namespace, element.name) {
            (WSDL | WSDL_2, "import" | "include") => attribute(text, element, "location"),
            (XSD, "import" | "include" | "redefine" | "override") => {
                attribute(text, element, "schemaLocation")
            }
            _ => None,
        });
        find_imports(text, element, found);
    }
}
