//! A service's WSDL with its imports, cut open wherever a URL must point at whoever serves it.

mod gather;
mod operations;
mod ports;
mod prolog;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::operations::Operation;
use super::inspect::Summary;

pub use self::gather::{Gatherer, Need};

const WSDL: &str = "http://schemas.xmlsoap.org/wsdl/";
const WSDL_2: &str = "http://www.w3.org/ns/wsdl";
const XSD: &str = "http://www.w3.org/2001/XMLSchema";

/// Nodes send and store it as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "version", rename = "1")]
pub struct Description {
    /// The first is the WSDL itself. One that could not be had is empty.
    documents: Vec<Vec<Piece>>,
    operations: Vec<Operation>,
    /// WCF's edition with no imports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    single: Option<Vec<Piece>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Piece {
    Text(String),
    Address,
    Import(usize),
}

#[derive(Clone, Copy)]
pub enum Document {
    /// Document 0 is the WSDL itself.
    Numbered(usize),
    /// The edition with no imports, if the service has one.
    Single,
}

impl Description {
    pub fn has_imports(&self) -> bool {
        self.documents.len() > 1
    }

    pub fn set_single(&mut self, single: Option<Self>) {
        self.single = single.and_then(|it| it.documents.into_iter().next());
    }

    pub fn render(
        &self,
        document: Document,
        address: &str,
        import: impl Fn(usize) -> String,
    ) -> Option<String> {
        let pieces = match document {
            Document::Numbered(number) => self.documents.get(number),
            Document::Single => self.single.as_ref().or(self.documents.first()),
        };
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"utf-8\"?>");
        // These fit in text and between either kind of quote.
        let escaped = quick_xml::escape::escape;
        for piece in pieces.filter(|pieces| !pieces.is_empty())? {
            match piece {
                Piece::Text(more) => text += more,
                Piece::Address => text += &escaped(address.to_owned()),
                Piece::Import(number) => text += &escaped(import(*number)),
            }
        }
        Some(text)
    }

    /// In any doubt a request is two-way: a caller that wants a result must never get a bare 202.
    pub fn is_one_way(&self, request: &Summary) -> bool {
        let meant = self.meant_by(request);
        !meant.is_empty() && meant.iter().all(|operation| !operation.has_output)
    }

    /// The `wsa:Action` that this request should have, if the WSDL leaves no doubt.
    pub fn input_action(&self, request: &Summary) -> Option<String> {
        self.agreed(request, |operation| &operation.input_action)
    }

    /// The `wsa:Action` of the reply to this request, if the WSDL leaves no doubt.
    pub fn output_action(&self, request: &Summary) -> Option<String> {
        self.agreed(request, |operation| &operation.output_action)
    }

    fn agreed(&self, request: &Summary, of: fn(&Operation) -> &Option<String>) -> Option<String> {
        let meant = self.meant_by(request);
        let first = of(meant.first()?);
        first.clone().filter(|_| meant.iter().all(|operation| of(operation) == first))
    }

    /// The operations that fit a request best.
    fn meant_by(&self, request: &Summary) -> Vec<&Operation> {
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
        meant
    }
}
