//! The namespace declarations in force at a point in a document.

use std::borrow::Cow;

use super::MAX_NAMESPACES_IN_SCOPE;
use super::chars::is_same;

pub const XML: &str = "http://www.w3.org/XML/1998/namespace";
const XMLNS: &str = "http://www.w3.org/2000/xmlns/";

/// A prefix, empty for the default namespace, and its URI.
pub type Declaration<'a> = (&'a str, Cow<'a, str>);

#[derive(Default)]
pub struct Scope<'a>(pub Vec<Declaration<'a>>);

impl<'a> Scope<'a> {
    pub fn declare(&mut self, prefix: &'a str, uri: Cow<'a, str>) -> Result<(), String> {
        if prefix == "xmlns" || uri == XMLNS || (prefix == "xml") != (uri == XML) {
            return Err(format!("the prefix {prefix:?} cannot be bound to {uri:?}"));
        }
        if !prefix.is_empty() && uri.is_empty() {
            return Err(format!("the prefix {prefix:?} is bound to an empty namespace"));
        }
        if self.0.len() >= MAX_NAMESPACES_IN_SCOPE {
            return Err(format!("over the limit of {MAX_NAMESPACES_IN_SCOPE} namespaces in scope"));
        }
        self.0.push((prefix, uri));
        Ok(())
    }

    #[inline]
    pub fn resolve(&self, prefix: &str) -> Result<Cow<'a, str>, String> {
        match self.0.iter().rfind(|(declared, _)| is_same(declared, prefix)) {
            Some((_, uri)) => Ok(uri.clone()),
            None if prefix.is_empty() => Ok("".into()),
            None if prefix == "xml" => Ok(XML.into()),
            None => Err(format!("the prefix {prefix:?} is not declared")),
        }
    }
}
