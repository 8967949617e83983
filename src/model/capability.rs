//! The words of the `Capabilities` header. They are a fixed part of the protocol: a node of release 0.2
//! uses a feature only toward a node that has announced its word. This release decides nothing by them.

use std::collections::BTreeSet;
use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

const OWN_WORDS: &str = "audits bulletins compact description-digest far-bindings fleet \
    late-replies pieces proofs resend runs updates version-query";

/// The words that a node has announced, with any that only a later release knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[cbor(transparent)]
pub struct Capabilities(BTreeSet<String>);

impl Capabilities {
    const MAX_WORDS: usize = 256;
    const MAX_WORD_BYTES: usize = 64;

    pub fn own() -> Self {
        Self::of_words(OWN_WORDS)
    }

    /// Reads a header's text, and passes over words that are beyond the limits.
    pub fn of_words(text: &str) -> Self {
        let words = text.split_ascii_whitespace().filter(|word| word.len() <= Self::MAX_WORD_BYTES);
        Self(words.take(Self::MAX_WORDS).map(String::from).collect())
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(String::as_str)).join(" "))
    }
}
