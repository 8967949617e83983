//! A service's WSDL with its imports, cut open wherever a URL must point at whoever serves it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use url::Url;

use super::addressing::Addressing;
use super::charset;
use super::inspect::Summary;
use super::media::Media;
use super::xml::{Element, Writer};
use crate::model::{Invalid, Payload};

const WSDL: &str = "http://schemas.xmlsoap.org/wsdl/";
const WSDL_2: &str = "http://www.w3.org/ns/wsdl";
const XSD: &str = "http://www.w3.org/2001/XMLSchema";

const MAX_DOCUMENTS: usize = 500;
const MAX_BYTES: usize = 32 << 20;

/// Nodes send and store it as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "version", rename = "1")]
pub struct Description {
    /// The first is the WSDL itself.
    documents: Vec<Vec<Piece>>,
    operations: Vec<Operation>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Piece {
    Text(String),
    Address,
    Import(usize),
}

#[derive(Debug, Serialize, Deserialize)]
struct Operation {
    actions: BTreeSet<String>,
    /// The local name of the element in a request's body.
    element: String,
    has_output: bool,
}

impl Description {
    pub fn render(
        &self,
        document: usize,
        address: &str,
        import: impl Fn(usize) -> String,
    ) -> Option<String> {
        let pieces = self.documents.get(document)?;
        Some(Writer::document(|xml| {
            xml.raw().push_str("<?xml version=\"1.0\" encoding=\"utf-8\"?>");
            for piece in pieces {
                // These fit in text and between either kind of quote.
                let escaped = |url: &str| quick_xml::escape::escape(url).into_owned();
                match piece {
                    Piece::Text(text) => xml.raw().push_str(text),
                    Piece::Address => xml.raw().push_str(&escaped(address)),
                    Piece::Import(number) => xml.raw().push_str(&escaped(&import(*number))),
                }
            }
        }))
    }

    /// In any doubt a request is two-way: a caller that wants a result must never get a bare 202.
    pub fn is_one_way(&self, request: &Summary) -> bool {
        let by_action = |operation: &&Operation| {
            request.action.as_ref().is_some_and(|action| operation.actions.contains(action))
        };
        let by_element = |operation: &&Operation| {
            request.content.as_ref().is_some_and(|(_, name)| *name == operation.element)
        };
        let mut meant: Vec<_> =
            self.operations.iter().filter(by_action).filter(by_element).collect();
        if meant.is_empty() {
            meant.extend(
                self.operations
                    .iter()
                    .filter(|operation| by_action(operation) || by_element(operation)),
            );
        }
        !meant.is_empty() && meant.iter().all(|operation| !operation.has_output)
    }
}

/// Builds a description from documents that its user fetches, one by one.
#[derive(Default)]
pub struct Gatherer {
    urls: Vec<Url>,
    documents: Vec<Vec<Piece>>,
    bytes: usize,
    /// By message: the element of its first part.
    elements: BTreeMap<String, String>,
    /// By operation name.
    actions: BTreeMap<String, BTreeSet<String>>,
    /// Each operation's name and input message, and whether it has an output.
    operations: Vec<(String, String, bool)>,
}

fn local(qualified: Option<&str>) -> String {
    qualified.unwrap_or("").rsplit(':').next().unwrap_or("").to_owned()
}

impl Gatherer {
    pub fn new(root: Url) -> Self {
        Self { urls: vec![root], ..Self::default() }
    }

    /// The document that `add` must be given next.
    pub fn wanted(&self) -> Option<Url> {
        self.urls.get(self.documents.len()).cloned()
    }

    /// An import that `may_follow` refuses is left as it is written.
    pub fn add(
        &mut self,
        document: &Payload,
        may_follow: impl Fn(&Url, &Url) -> bool,
    ) -> Result<(), Invalid> {
        self.bytes += document.body.len();
        let Some(base) =
            self.wanted().filter(|_| self.bytes <= MAX_BYTES && self.urls.len() <= MAX_DOCUMENTS)
        else {
            return Err(Invalid::new(format!(
                "over the limit of {MAX_DOCUMENTS} documents or {MAX_BYTES} bytes"
            )));
        };
        let charset = Media::parse(document.content_type.as_deref()).parameter("charset");
        let text = charset::decode(&document.body, charset.as_deref())?.text;
        let root = Element::parse(&text)?;
        if ![WSDL, WSDL_2, XSD].contains(&&*root.namespace) {
            return Err(Invalid::new(format!("<{}> is neither a WSDL nor a schema", root.name)));
        }
        self.note_operations(&root);

        let mut urls = Vec::new();
        find_urls(&text, &root, &mut urls);
        let mut pieces = Vec::new();
        // The declaration may name another encoding than the one that it is served in.
        let mut done =
            text.strip_prefix("<?xml ").and_then(|_| text.find("?>")).map_or(0, |end| end + 2);
        for (span, import) in urls {
            let piece = match import.map(|location| base.join(location)) {
                None => Piece::Address,
                Some(Ok(url)) if may_follow(&base, &url) => Piece::Import(self.number(url)),
                Some(_) => continue,
            };
            pieces.extend([Piece::Text(text[done..span.start].to_owned()), piece]);
            done = span.end;
        }
        pieces.push(Piece::Text(text[done..].to_owned()));
        self.documents.push(pieces);
        Ok(())
    }

    fn number(&mut self, url: Url) -> usize {
        self.urls.iter().take(MAX_DOCUMENTS).position(|known| *known == url).unwrap_or_else(|| {
            self.urls.push(url);
            self.urls.len() - 1
        })
    }

    fn note_operations(&mut self, definitions: &Element) {
        for message in definitions.all(WSDL, "message") {
            let element = message.find(WSDL, "part").and_then(|part| part.attribute("element"));
            self.elements
                .extend(element.map(|_| (local(message.attribute("name")), local(element))));
        }
        for parent in definitions.children() {
            for operation in parent.all(WSDL, "operation") {
                let (name, input) =
                    (local(operation.attribute("name")), operation.find(WSDL, "input"));
                let attributes = operation
                    .children()
                    .filter(|child| matches!(child.name, "operation" | "input"))
                    .flat_map(|child| &child.attributes);
                let actions = attributes
                    .filter(|attribute| matches!(attribute.name, "soapAction" | "Action"));
                self.actions
                    .entry(name.clone())
                    .or_default()
                    .extend(actions.map(|action| action.value.to_string()));
                if parent.name == "portType" {
                    let message = local(input.and_then(|input| input.attribute("message")));
                    self.operations.push((name, message, operation.find(WSDL, "output").is_some()));
                }
            }
        }
    }

    pub fn finish(self) -> Description {
        let operation = |(name, message, has_output): (String, String, bool)| Operation {
            actions: self.actions.get(&name).cloned().unwrap_or_default(),
            // In the RPC style the element is named after the operation.
            element: self.elements.get(&message).cloned().unwrap_or(name),
            has_output,
        };
        Description {
            operations: self.operations.into_iter().map(operation).collect(),
            documents: self.documents,
        }
    }
}

/// Where each import's location and each of the service's own addresses (`None`) is written.
fn find_urls<'e>(
    text: &str,
    parent: &'e Element,
    found: &mut Vec<(Range<usize>, Option<&'e str>)>,
) {
    for element in parent.children() {
        let import =
            |name| element.attribute_span(text, name).map(|span| (span, element.attribute(name)));
        let address = |name| element.attribute_span(text, name).map(|span| (span, None));
        found.extend(match (&*element.namespace, element.name) {
            (WSDL | WSDL_2, "import" | "include") => import("location"),
            (XSD, "import" | "include" | "redefine" | "override") => import("schemaLocation"),
            (WSDL_2, "endpoint") => address("address"),
            (_, "address") if parent.is(WSDL, "port") => address("location"),
            (namespace, "Address")
                if Addressing::owns(namespace) && parent.name == "EndpointReference" =>
            {
                Some((element.content.clone(), None))
                    .filter(|_| element.children().next().is_none() && !element.content.is_empty())
            }
            _ => None,
        });
        find_urls(text, element, found);
    }
}
