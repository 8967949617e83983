//! Which operations a WSDL has, and how a request for each is known.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::WSDL;
use crate::soap::xml::Element;

#[derive(Debug, Serialize, Deserialize)]
pub struct Operation {
    pub actions: BTreeSet<String>,
    /// The local name of the element in a request's body.
    pub element: String,
    pub has_output: bool,
}

#[derive(Default)]
pub struct Operations {
    /// The element of each message's first part.
    elements: BTreeMap<String, String>,
    /// The actions of each operation, by its name.
    actions: BTreeMap<String, BTreeSet<String>>,
    /// Each operation's name and input message, and whether it has an output.
    operations: Vec<(String, String, bool)>,
}

fn local(qualified: Option<&str>) -> String {
    qualified.unwrap_or("").rsplit(':').next().unwrap_or("").to_owned()
}

impl Operations {
    pub fn note(&mut self, definitions: &Element) {
        for message in definitions.all(WSDL, "message") {
            let element = message.find(WSDL, "part").and_then(|part| part.attribute("element"));
            self.elements
                .extend(element.map(|_| (local(message.attribute("name")), local(element))));
        }
        for parent in definitions.children() {
            for operation in parent.all(WSDL, "operation") {
                let name = local(operation.attribute("name"));
                let input = operation.find(WSDL, "input");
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

    pub fn finish(self) -> Vec<Operation> {
        let operation = |(name, message, has_output): (String, String, bool)| Operation {
            actions: self.actions.get(&name).cloned().unwrap_or_default(),
            // In the RPC style the element is named after the operation.
            element: self.elements.get(&message).cloned().unwrap_or(name),
            has_output,
        };
        self.operations.into_iter().map(operation).collect()
    }
}
