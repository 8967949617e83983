//! A tree of the parts of a document that we need to look at, and typed access to it.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::{Deref, Range};
use std::str::FromStr;

use super::{Event, Reader, Start, XmlError, is_space};
use crate::model::Invalid;

/// Elements, attributes and runs of text in one tree; it bounds the memory that a tree takes.
const MAX_NODES: usize = 500_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element<'a> {
    pub start: Start<'a>,
    pub nodes: Vec<Node<'a>>,
    /// Where in the text its content is, between the tags.
    pub content: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node<'a> {
    Element(Element<'a>),
    Text(Cow<'a, str>),
    Instruction(&'a str),
}

impl<'a> Deref for Element<'a> {
    type Target = Start<'a>;

    fn deref(&self) -> &Start<'a> {
        &self.start
    }
}

impl<'a> Element<'a> {
    pub fn parse(text: &'a str) -> Result<Self, XmlError> {
        let (mut reader, root) = Reader::open(text)?;
        let root = Self::read(&mut reader, root)?;
        reader.finish()?;
        Ok(root)
    }

    /// Reads the element whose start tag the reader has just given.
    pub fn read(reader: &mut Reader<'a>, start: Start<'a>) -> Result<Self, XmlError> {
        Self::read_counting(reader, start, &mut 0)
    }

    fn read_counting(
        reader: &mut Reader<'a>,
        start: Start<'a>,
        count: &mut usize,
    ) -> Result<Self, XmlError> {
        *count += start.attributes.len() + start.declarations.len();
        let content_start = reader.offset();
        let mut nodes = Vec::new();
        loop {
            let content = content_start..reader.offset();
            let node = match (reader.next()?, nodes.last_mut()) {
                (Event::End, _) => return Ok(Self { start, nodes, content }),
                (Event::Aside, _) => continue,
                (Event::Text(more), Some(Node::Text(text))) => {
                    text.to_mut().push_str(&more);
                    continue;
                }
                (Event::Text(text), _) => Node::Text(text),
                (Event::Instruction(instruction), _) => Node::Instruction(instruction),
                (Event::Start(child), _) => {
                    Node::Element(Self::read_counting(reader, child, count)?)
                }
            };
            // Most elements have one node, and a vector would make room for four.
            if nodes.is_empty() {
                nodes.reserve_exact(1);
            }
            nodes.push(node);
            *count += 1;
            if *count > MAX_NODES {
                return Err(reader.error(format!("over the limit of {MAX_NODES} XML nodes")));
            }
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.nodes.iter().filter_map(|node| match node {
            Node::Element(element) => Some(element),
            _ => None,
        })
    }

    pub fn all<'s>(&'s self, namespace: &'s str, name: &'s str) -> impl Iterator<Item = &'s Self> {
        self.children().filter(move |child| child.is(namespace, name))
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<&Self> {
        self.children().find(|child| child.is(namespace, name))
    }

    pub fn require(&self, namespace: &str, name: &str) -> Result<&Self, Invalid> {
        self.find(namespace, name)
            .ok_or_else(|| Invalid::new(format!("{} has no {name} in {namespace}", self.name)))
    }

    /// Gives the element's text, with any spaces around it.
    pub fn raw_text(&self) -> &str {
        let text = self.nodes.iter().find_map(|node| match node {
            Node::Text(text) => Some(&**text),
            _ => None,
        });
        text.unwrap_or("")
    }

    pub fn text(&self) -> &str {
        self.raw_text().trim_matches(is_space)
    }

    /// Parses the element's text.
    pub fn value<T: FromStr<Err: Display>>(&self) -> Result<T, Invalid> {
        parse_value(self.text(), self.name)
    }

    /// An attribute as a value.
    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Invalid> {
        let parse = |text| parse_value(text, format_args!("{}/@{name}", self.name));
        self.attribute(name).map(parse).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Invalid> {
        self.optional(name)?
            .ok_or_else(|| Invalid::new(format!("{} has no attribute {name}", self.name)))
    }
}

fn parse_value<T: FromStr<Err: Display>>(text: &str, place: impl Display) -> Result<T, Invalid> {
    text.parse().map_err(|error| Invalid::new(format!("{place}: {error}")))
}
