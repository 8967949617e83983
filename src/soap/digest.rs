//! A digest of a message's content, which is the same for a true retry. A client that builds its
//! request again makes new timestamps, nonces, signature values, MIME boundaries and the ids that
//! tie those together. Every other byte counts.

mod head;
mod parts;

use std::collections::HashMap;

use memchr::memmem;
use sha2::{Digest, Sha256};

use self::head::Head;
use self::parts::Parts;
use super::inspect::closed;
use super::media::Media;
use super::mime::bare_id;
use crate::model::{Extent, Payload};

/// How `xop:Include` refers to an attachment.
const REFERENCE: &[u8] = b"href=\"cid:";

/// It takes values one by one, so that no two lists of them run together.
#[derive(Default)]
struct Fields(Sha256);

impl Fields {
    fn add(&mut self, field: impl AsRef<[u8]>) {
        self.0.update((field.as_ref().len() as u64).to_le_bytes());
        self.0.update(field);
    }
}

/// Digests everything, and beside that everything but credentials.
#[derive(Default)]
struct BothWays {
    whole: Fields,
    without_credentials: Fields,
}

impl BothWays {
    fn add(&mut self, field: impl AsRef<[u8]>) {
        self.whole.add(&field);
        self.without_credentials.add(field);
    }

    fn finish(self) -> Finished {
        Finished {
            whole: self.whole.0.finalize().into(),
            without_credentials: self.without_credentials.0.finalize().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finished {
    pub whole: [u8; 32],
    /// It leaves out the WS-Security header, and whatever was added as a credential.
    pub without_credentials: [u8; 32],
}

/// Stands in for made-up ids by the order in which they first occur.
#[derive(Default)]
struct Numbering(HashMap<String, usize>);

impl Numbering {
    fn number(&mut self, id: &str) -> usize {
        let next = self.0.len();
        *self.0.entry(id.to_owned()).or_insert(next)
    }
}

#[derive(Default)]
pub struct ContentDigest {
    fields: BothWays,
    /// This digests a body that is no MIME package.
    bytes: Sha256,
    parts: Option<Parts>,
}

impl ContentDigest {
    /// With `Extent::Part`, `update` must get the rest of the body.
    pub fn begin(payload: &Payload, extent: Extent) -> Self {
        let mut digest = Self::of_labels(payload);
        let body = &payload.body[..];
        let readable = if extent == Extent::Whole { payload.clone() } else { closed(payload) };
        let Some(Head { digest: of_head, start, rest }) = Head::read(&readable) else {
            digest.update(body);
            return digest;
        };
        digest.update(&body[..start]);
        digest.fields.whole.add(of_head.whole);
        digest.fields.without_credentials.add(of_head.without_credentials);
        // Where a large envelope was cut must make no difference.
        let is_whole = |parts: &Parts| parts.has_delimiter(&body[rest.end.min(body.len())..]);
        let read_to =
            if digest.parts.as_ref().is_some_and(is_whole) { rest.end } else { rest.start };
        digest.update_with_references(&body[rest.start..read_to]);
        digest.update(&body[read_to..]);
        digest
    }

    fn of_labels(Payload { content_type, soap_action, .. }: &Payload) -> Self {
        let mut digest = Self::default();
        let media = Media::parse(content_type.as_deref());
        let boundary =
            media.parameter("boundary").filter(|_| media.essence.starts_with("multipart/"));
        digest.parts = boundary.as_deref().map(Parts::new);
        digest.add(&*media.essence);
        for (name, value) in media.parameters() {
            match (&mut digest.parts, name.as_str()) {
                (Some(_), "boundary") => {}
                (Some(parts), "start") => drop(parts.refer_to(bare_id(&value))),
                _ => digest.add(format!("{name}={value}")),
            }
        }
        digest.add(soap_action.as_deref().unwrap_or(""));
        digest
    }

    /// Adds something that travels beside the body.
    pub fn add(&mut self, field: impl AsRef<[u8]>) {
        self.fields.add(field);
    }

    pub fn add_credential(&mut self, field: impl AsRef<[u8]>) {
        self.fields.whole.add(field);
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.parts {
            Some(parts) => parts.update(bytes),
            None => self.bytes.update(bytes),
        }
    }

    fn update_with_references(&mut self, mut xml: &[u8]) {
        let Some(parts) = &mut self.parts else { return };
        while let Some(at) = memmem::find(xml, REFERENCE).map(|at| at + REFERENCE.len())
            && let Some(length) = memchr::memchr(b'"', &xml[at..])
            && let Ok(id) = percent_encoding::percent_decode(&xml[at..at + length]).decode_utf8()
        {
            let number = parts.refer_to(&id);
            parts.update(&xml[..at]);
            parts.update(number.to_string().as_bytes());
            xml = &xml[at + length..];
        }
        parts.update(xml);
    }

    pub fn finish(mut self) -> Finished {
        self.fields.add(self.parts.map_or_else(|| self.bytes.finalize().into(), Parts::finish));
        self.fields.finish()
    }
}

#[cfg(test)]
mod tests;
