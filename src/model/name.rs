//! Names of nodes and of what lives on them. A name that parses is safe in a path, a header,
//! a log line and a metric label.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use smol_str::{SmolStr, format_smolstr};

use super::{Invalid, serde_as_text, stored_as_text};

const MAX_NODE_NAME_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 255;
const RESERVED_PREFIX: &str = "waystation.";
const TEMPORARY_PREFIX: &str = "temporary.";

/// The name of a node: ASCII, because it also names a folder and a certificate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(SmolStr);

/// The name of a queue, an exchange or an application on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(SmolStr);

fn checked(
    text: &str,
    max_bytes: usize,
    is_letter: impl Fn(char) -> bool + Copy,
    letters: &str,
) -> Result<SmolStr, Invalid> {
    if text.len() > max_bytes {
        return Err(Invalid::new(format!("a name has at most {max_bytes} bytes")));
    }
    if text.starts_with(is_letter)
        && text.chars().all(|c| is_letter(c) || matches!(c, '-' | '_' | '.'))
    {
        return Ok(text.into());
    }
    Err(Invalid::new(format!(
        "{text:?} is not a name: use {letters}, digits, `-`, `_` and `.`, starting with a letter or digit"
    )))
}

impl FromStr for NodeName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_letter = |c: char| c.is_ascii_alphanumeric();
        checked(text, MAX_NODE_NAME_BYTES, is_letter, "ASCII letters").map(Self)
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        checked(text, MAX_NAME_BYTES, char::is_alphanumeric, "letters").map(Self)
    }
}

impl NodeName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// A name in the node's own name space, which users cannot declare.
    /// Whether it is the name under which a node itself sends.
    pub(crate) fn is_the_nodes_own(&self) -> bool {
        self.is_reserved() && self.as_str().split_once('.').is_some_and(|(_, rest)| rest == "node")
    }

    pub(crate) fn reserved(suffix: impl fmt::Display) -> Self {
        Self(format_smolstr!("{RESERVED_PREFIX}{suffix}"))
    }

    pub(crate) fn is_reserved(&self) -> bool {
        self.0.starts_with(RESERVED_PREFIX)
    }

    /// A name for a queue that was declared with none.
    pub(crate) fn temporary() -> Self {
        Self(format!("{TEMPORARY_PREFIX}{}", uuid::Uuid::new_v4().simple()).into())
    }

    /// Whether it is of a kind that the node picks, and so cannot be a channel's.
    pub(crate) fn is_nodes_choice(&self) -> bool {
        self.is_reserved() || self.is_temporary()
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.0.starts_with(TEMPORARY_PREFIX)
    }

    /// A name for a caller whose own cannot be one.
    pub(crate) fn standing_for(digest: &[u8; 32]) -> Self {
        let digits: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Self(format!("caller-{digits}").into())
    }

    pub(crate) fn anonymous() -> Self {
        Self("anonymous".into())
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.as_str() == "anonymous"
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(NodeName);
serde_as_text!(Name);
stored_as_text!(NodeName, |name| name.as_str());
stored_as_text!(Name, |name| name.as_str());

/// A name on a node, written `name@node`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Address {
    /// The queue, exchange or application.
    #[n(0)]
    pub name: Name,
    /// Where it lives.
    #[n(1)]
    pub node: NodeName,
}

impl Address {
    pub(crate) fn new(name: &Name, node: &NodeName) -> Self {
        Self { name: name.clone(), node: node.clone() }
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, node) = text
            .split_once('@')
            .ok_or_else(|| Invalid::new(format!("{text:?} is not an address: write name@node")))?;
        Ok(Self { name: name.parse()?, node: node.parse()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.node)
    }
}

serde_as_text!(Address);

/// An address as users write it: `name@node`, or a bare name on the node that reads it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    name: Name,
    node: Option<NodeName>,
}

impl Target {
    pub(crate) fn seen_from(&self, home: &NodeName) -> Address {
        Address::new(&self.name, self.node.as_ref().unwrap_or(home))
    }
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains('@') {
            return text.parse::<Address>().map(Self::from);
        }
        Ok(Self { name: text.parse()?, node: None })
    }
}

impl From<Name> for Target {
    fn from(name: Name) -> Self {
        Self { name, node: None }
    }
}

impl From<Address> for Target {
    fn from(Address { name, node }: Address) -> Self {
        Self { name, node: Some(node) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{}@{node}", self.name),
            None => self.name.fmt(f),
        }
    }
}

serde_as_text!(Target);
stored_as_text!(Target, |target| &target.to_string());

/// The end of an error message: the known word that `typo` most likely meant, if one is close.
pub fn nearest<'a>(typo: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_TYPO_BYTES: usize = 300;
    if typo.len() > MAX_TYPO_BYTES {
        return String::new();
    }
    let typo = typo.to_lowercase();
    known
        .into_iter()
        .map(|word| (strsim::damerau_levenshtein(&typo, &word.to_lowercase()), word))
        .filter(|(distance, word)| *distance <= (word.len() / 3).max(1))
        .min()
        .map(|(_, word)| format!("; did you mean `{word}`?"))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_escape_a_path_a_header_or_a_label() {
        for bad in ["", "..", ".hidden", "a/b", "a b", "a\"b", "a\nb", "a@b"] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert!("Aufträge.eu-1".parse::<Name>().is_ok());
        assert!("Aufträge".parse::<NodeName>().is_err());
    }

    #[test]
    fn only_close_words_are_suggested() {
        assert_eq!(nearest("hbu", ["hq", "hub"]), "; did you mean `hub`?");
        assert_eq!(nearest("warehouse", ["hq", "hub"]), "");
    }
}
