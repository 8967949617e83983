//! Picks one value out of an application's message, without building a tree of it.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde_json::Value;

use super::inspect::{EnvelopeText, Summary, closed, inspect_start};
use super::media::Media;
use super::xml::{Element, Event, Reader, Start, XmlError, is_space};
use crate::model::{Extent, Invalid, Payload, serde_as_text};

/// A longer value could be neither a key nor a property.
const MAX_VALUE_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selector {
    Action,
    /// The local name of the first element in the body.
    BodyElement,
    Path(Path),
    /// A JSON Pointer (RFC 6901).
    Json(String),
}

/// Local names from the envelope down; `*` is any element.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    steps: Vec<String>,
    attribute: Option<String>,
}

impl Selector {
    /// Gives the value at this path, if the message has one.
    pub fn select(&self, payload: &Payload, summary: &Summary) -> Option<String> {
        match self {
            Self::Action => summary.action.clone(),
            Self::BodyElement => summary.content.as_ref().map(|(_, name)| name.clone()),
            Self::Path(path) => path.find(payload),
            Self::Json(pointer) => find_in_json(payload, pointer),
        }
    }

    pub fn is_of_json(&self) -> bool {
        matches!(self, Self::Json(_))
    }

    /// Selects from a message that has not been inspected. It takes only the start of a large one.
    pub fn find(&self, payload: &Payload, extent: Extent) -> Option<String> {
        if let Self::Json(pointer) = self {
            return find_in_json(payload, pointer);
        }
        let start = (extent == Extent::Part).then(|| closed(payload));
        let payload = start.as_ref().unwrap_or(payload);
        let stated = payload
            .soap_action
            .as_deref()
            .map(|action| action.trim().trim_matches('"'))
            .filter(|action| !action.is_empty());
        match (self, stated) {
            (Self::Path(path), _) => path.find(payload),
            (Self::Action, Some(action)) => Some(action.into()),
            (Self::Action, None) => {
                Media::parse(payload.content_type.as_deref()).action().or_else(|| {
                    Path { steps: vec!["Header".into(), "Action".into()], attribute: None }
                        .find(payload)
                })
            }
            (Self::BodyElement | Self::Json(_), _) => {
                self.select(payload, &inspect_start(payload).ok()?)
            }
        }
    }
}

/// Gives a text without its quotes, and a number or a truth value as JSON writes it.
fn find_in_json(payload: &Payload, pointer: &str) -> Option<String> {
    let text = encoding_rs::UTF_8.decode(&payload.body).0;
    match serde_json::from_str::<Value>(&text).ok()?.pointer(pointer)? {
        Value::String(text) => Some(text.clone()),
        value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

impl Path {
    fn find(&self, payload: &Payload) -> Option<String> {
        let envelope = EnvelopeText::of(payload).ok()??;
        let (mut reader, root) = Reader::open(&envelope.decoded.text).ok()?;
        self.first_under(&mut reader, &root, &self.steps).ok()?
    }

    /// Where each value at this path is written, in the text that `root` was read from.
    pub fn spans(&self, text: &str, root: &Element) -> Vec<Range<usize>> {
        let mut found = vec![root];
        for step in &self.steps {
            found = found
                .into_iter()
                .flat_map(Element::children)
                .filter(|child| step == "*" || step == child.name)
                .collect();
        }
        let span = |element: &Element| match &self.attribute {
            Some(name) => element.attribute_span(text, name),
            None => Some(element.content.clone()).filter(|content| !content.is_empty()),
        };
        found.into_iter().filter_map(span).collect()
    }

    /// Unless it finds the value, it reads to the end of `element`.
    fn first_under(
        &self,
        reader: &mut Reader,
        element: &Start,
        steps: &[String],
    ) -> Result<Option<String>, XmlError> {
        let Some((step, deeper)) = steps.split_first() else {
            return self.value_of(reader, element);
        };
        while let Some(child) = reader.next_child()? {
            if step != "*" && step != child.name {
                reader.skip()?;
            } else if let Some(value) = self.first_under(reader, &child, deeper)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn value_of(&self, reader: &mut Reader, element: &Start) -> Result<Option<String>, XmlError> {
        if let Some(name) = &self.attribute {
            return match element.attributes.iter().find(|found| found.name == name) {
                Some(found) => Ok(Some(found.value.to_string())),
                None => reader.skip().map(|_| None),
            };
        }
        let mut value = String::new();
        loop {
            match reader.next()? {
                Event::Text(text) if value.len() < MAX_VALUE_BYTES => value.push_str(&text),
                Event::Start(_) => reader.skip()?,
                Event::End => return Ok(Some(value.trim_matches(is_space).to_owned())),
                _ => {}
            }
        }
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::new(format!(
                "{text:?} is none of action, body-element, header:NAME, body:PATH and json:POINTER, such as body:Order/Region, body:Order/@id or json:/order/id"
            ))
        };
        let (part, path) = match text.split_once(':') {
            None if text == "action" => return Ok(Self::Action),
            None if text == "body-element" => return Ok(Self::BodyElement),
            Some(("json", pointer)) if pointer.starts_with('/') => {
                return Ok(Self::Json(pointer.into()));
            }
            Some(("header", path)) => ("Header", path),
            Some(("body", path)) => ("Body", path),
            _ => return Err(invalid()),
        };
        let (path, attribute) =
            path.split_once("/@").map_or((path, None), |(path, name)| (path, Some(name)));
        let is_name = |step: &str| step == "*" || super::xml::is_ncname(step);
        if !path.split('/').all(is_name) || !attribute.is_none_or(super::xml::is_ncname) {
            return Err(invalid());
        }
        let steps = [part].into_iter().chain(path.split('/')).map(str::to_owned).collect();
        Ok(Self::Path(Path { steps, attribute: attribute.map(str::to_owned) }))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Action => f.write_str("action"),
            Self::BodyElement => f.write_str("body-element"),
            Self::Path(path) => path.fmt(f),
            Self::Json(pointer) => write!(f, "json:{pointer}"),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.steps[0].to_lowercase(), self.steps[1..].join("/"))?;
        self.attribute.as_ref().map_or(Ok(()), |name| write!(f, "/@{name}"))
    }
}

serde_as_text!(Path);
serde_as_text!(Selector);

impl FromStr for Path {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.parse() {
            Ok(Selector::Path(path)) => Ok(path),
            _ => Err(Invalid::new(format!(
                "{text:?} is not a path such as header:MessageID, body:*/Created or body:Order/@id"
            ))),
        }
    }
}
