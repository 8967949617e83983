//! What is compared when a message comes under an id that its sender has used before.

use sha2::{Digest, Sha256};

use crate::engine::intake::{HeaderDigests, short_digest};
use crate::model::{Draft, Extent, HeaderKind};
use crate::soap::digest::ContentDigest;
use crate::topology::PassedHeaders;

pub struct Digests {
    /// It still needs the rest of a large body.
    pub content: ContentDigest,
    pub headers: HeaderDigests,
}

impl Digests {
    pub fn begin(Draft { header, payload }: &Draft, extent: Extent, rule: &PassedHeaders) -> Self {
        let mut content = ContentDigest::begin(payload, extent);
        content.add(header.key.as_str());
        for (name, value) in &header.properties {
            content.add(format!("property {name:?} {value}"));
        }
        let mut question = String::new();
        let mut caller = String::new();
        for (name, value) in &header.http_headers {
            let line = format!("header {} {value}", name.to_ascii_lowercase());
            match HeaderKind::of(name, value) {
                HeaderKind::Try => {}
                // Whoever lists a header says that it matters, whatever its values look like.
                HeaderKind::Question | HeaderKind::Unclear if rule.listed_as(name).is_some() => {
                    content.add(line)
                }
                HeaderKind::Question => question.extend([&line, "\n"]),
                HeaderKind::Session | HeaderKind::Unclear => caller.extend([&line, "\n"]),
            }
        }
        Self {
            content,
            headers: HeaderDigests { question: digest(&question), caller: digest(&caller) },
        }
    }
}

/// Most messages have no such headers, and 0 takes one byte in the store.
fn digest(lines: &str) -> u64 {
    if lines.is_empty() { 0 } else { short_digest(Sha256::new_with_prefix(lines)) }
}
