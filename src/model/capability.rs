//! What a node knows beyond the first release. An older node ignores what it does not know, so
//! nothing new may be asked of one that has not said that it knows it.

use std::collections::BTreeSet;
use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::keywords;

keywords! {
    pub enum Capability {
        VersionQuery = "version-query",
        Resend = "resend",
        DescriptionDigest = "description-digest",
        FarBindings = "far-bindings",
        Audits = "audits",
        Pieces = "pieces",
        Updates = "updates",
        Proofs = "proofs",
        LateReplies = "late-replies",
        Bulletins = "bulletins",
        Fleet = "fleet",
        Runs = "runs",
        Compact = "compact",
    }
}

/// The words that a node has announced, with any that only a later release knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[cbor(transparent)]
pub struct Capabilities(BTreeSet<String>);

impl Capabilities {
    const MAX_WORDS: usize = 256;
    const MAX_WORD_BYTES: usize = 64;

    pub fn own() -> Self {
        Self(Capability::WORDS.iter().map(ToString::to_string).collect())
    }

    /// It passes over what is beyond the limits, and so only ever assumes too little.
    pub fn of_words(text: &str) -> Self {
        let words = text.split_ascii_whitespace().filter(|word| word.len() <= Self::MAX_WORD_BYTES);
        Self(words.take(Self::MAX_WORDS).map(String::from).collect())
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.0.contains(capability.as_str())
    }

    /// Of those that this release knows.
    pub fn has_all(&self) -> bool {
        Capability::WORDS.iter().all(|word| self.0.contains(*word))
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(String::as_str)).join(" "))
    }
}
