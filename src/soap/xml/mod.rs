//! The one way in and out for XML: a strict reader, a small tree, and a writer that escapes.

mod canonical;
mod chars;
mod reader;
mod scope;
mod tree;
mod writer;

pub use canonical::canonicalise;
pub use chars::{is_ncname, is_space};
pub use reader::{Event, Reader, Start};
pub use tree::{Element, Node};
pub use writer::{Tag, Writer};

use crate::model::{Invalid, Refusal};

pub const MAX_DEPTH: usize = 256;
/// The most attributes on one element, namespace declarations included.
pub const MAX_ATTRIBUTES: usize = 1024;
pub const MAX_NAMESPACES_IN_SCOPE: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct XmlError {
    line: usize,
    column: usize,
    cause: String,
}

impl XmlError {
    pub fn at(text: &str, offset: usize, cause: impl std::fmt::Display) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let mut cause = cause.to_string();
        // A cause quotes names from the document, and those can be of any length.
        cause.truncate(cause.floor_char_boundary(400));
        Self {
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|c| *c != '\n').count() + 1,
            cause,
        }
    }
}

impl From<XmlError> for Invalid {
    fn from(error: XmlError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<XmlError> for Refusal {
    fn from(error: XmlError) -> Self {
        Self::Malformed(error.into())
    }
}

#[cfg(test)]
mod tests;
