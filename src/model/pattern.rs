//! Patterns over dot-separated words, as AMQP topics have them.

use std::fmt;
use std::str::FromStr;

use super::{Address, Invalid, NodeName, serde_as_text};

const MAX_PATTERN_BYTES: usize = 255;

/// The empty text has no words; a leading or doubled dot makes an empty one.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').filter(move |_| !text.is_empty())
}

/// `*` is exactly one word, and `#` is none or more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(String);

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        let text: Vec<_> = words(text).collect();
        // Whether the pattern so far can take exactly this many words. No backtracking, no blow-up.
        let mut takes = vec![false; text.len() + 1];
        takes[0] = true;
        for wanted in words(&self.0) {
            if wanted == "#" {
                (1..takes.len()).for_each(|count| takes[count] |= takes[count - 1]);
            } else {
                for (index, word) in text.iter().enumerate().rev() {
                    takes[index + 1] = takes[index] && (wanted == "*" || wanted == *word);
                }
                takes[0] = false;
            }
        }
        takes[text.len()]
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_word = |word: &str| {
            matches!(word, "*" | "#")
                || word.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        if text.is_empty() || text.len() > MAX_PATTERN_BYTES || !words(text).all(is_word) {
            return Err(Invalid::new(format!(
                "{text:?} is not a pattern: between its dots, write a name, `*` for one word or `#` for any number"
            )));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Pattern);

/// `names@nodes`. Without the `@`, it is for the node that reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressPattern {
    names: Pattern,
    nodes: Option<Pattern>,
}

impl AddressPattern {
    pub fn matches(&self, address: &Address, home: &NodeName) -> bool {
        let on_node = match &self.nodes {
            Some(nodes) => nodes.matches(address.node.as_str()),
            None => address.node == *home,
        };
        on_node && self.names.matches(address.name.as_str())
    }
}

impl FromStr for AddressPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.split_once('@') {
            Some((names, nodes)) => Self { names: names.parse()?, nodes: Some(nodes.parse()?) },
            None => Self { names: text.parse()?, nodes: None },
        })
    }
}

impl fmt::Display for AddressPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names.fmt(f)?;
        self.nodes.as_ref().map_or(Ok(()), |nodes| write!(f, "@{nodes}"))
    }
}

serde_as_text!(AddressPattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_one_word_and_a_hash_is_any_number() {
        let pattern: Pattern = "*.stock.#".parse().unwrap();
        assert!(pattern.matches("usd.stock") && pattern.matches("eur.stock.db"));
        assert!(!pattern.matches("stock.nasdaq") && !pattern.matches("a.b.stock"));
        assert!("orders*".parse::<Pattern>().is_err());
    }
}
