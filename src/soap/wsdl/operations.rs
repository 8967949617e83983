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
    /// Its messages' `wsa:Action`s. A description that release 0.2 made has none.
    pub input_action: Option<String>,
    pub output_action: Option<String>,
}

#[derive(Default)]
pub struct Operations {
    /// The element of each message's first part.
    elements: BTreeMap<String, String>,
    /// The actions of each operation, by its name.
    actions: BTreeMap<String, BTreeSet<String>>,
    /// The `soapAction` of each operation that has one, by its name.
    soap_actions: BTreeMap<String, String>,
    operations: Vec<Declared>,
}

/// An operation as its port type has it.
struct Declared {
    name: String,
    input_message: String,
    stated_input_action: Option<String>,
    default_input_action: String,
    /// It is `None` for a one-way operation.
    output_action: Option<String>,
}

impl Declared {
    fn read(namespace: &str, port_type: &Element, operation: &Element) -> Self {
        let name = local(operation.attribute("name"));
        let input = operation.find(WSDL, "input");
        let output = operation.find(WSDL, "output");
        let stated = |message: Option<&Element>| {
            let action = message?.attributes.iter().find(|it| it.name == "Action")?;
            Some(action.value.to_string()).filter(|action| !action.is_empty())
        };
        // This is the pattern of WS-Addressing Metadata, section 4.4.4.
        let default = |message: Option<&Element>, suffix: &str| {
            let delimiter = if namespace.starts_with("urn:") { ":" } else { "/" };
            let start =
                namespace.strip_suffix('/').filter(|_| delimiter == "/").unwrap_or(namespace);
            let own_name = message.and_then(|it| it.attribute("name"));
            let end = own_name.map_or(format!("{name}{suffix}"), String::from);
            [start, port_type.attribute("name").unwrap_or(""), &end].join(delimiter)
        };
        Self {
            input_message: local(input.and_then(|input| input.attribute("message"))),
            stated_input_action: stated(input),
            default_input_action: default(input, if output.is_some() { "Request" } else { "" }),
            output_action: output
                .map(|_| stated(output).unwrap_or_else(|| default(output, "Response"))),
            name,
        }
    }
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
                let bound = operation.children().find_map(|child| child.attribute("soapAction"));
                if let Some(action) = bound.filter(|action| !action.is_empty()) {
                    self.soap_actions.entry(name).or_insert(action.into());
                }
                if parent.name == "portType" {
                    let namespace = definitions.attribute("targetNamespace").unwrap_or("");
                    self.operations.push(Declared::read(namespace, parent, operation));
                }
            }
        }
    }

    pub fn finish(self) -> Vec<Operation> {
        let operation = |it: Declared| {
            let soap_action = self.soap_actions.get(&it.name).cloned();
            let input_action =
                it.stated_input_action.or(soap_action).unwrap_or(it.default_input_action);
            let mut actions = self.actions.get(&it.name).cloned().unwrap_or_default();
            actions.insert(input_action.clone());
            Operation {
                actions,
                // In the RPC style the element is named after the operation.
                element: self.elements.get(&it.input_message).cloned().unwrap_or(it.name),
                has_output: it.output_action.is_some(),
                input_action: Some(input_action),
                output_action: it.output_action,
            }
        };
        self.operations.into_iter().map(operation).collect()
    }
}
