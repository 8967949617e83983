//! A MIME package as it streams by, without its boundary and the ids of the parts that it refers to.

use std::collections::BTreeSet;

use memchr::memmem::Finder;
use sha2::{Digest, Sha256};

use super::{Fields, Numbering};
use crate::soap::mime::bare_id;

/// The most that is looked at in one piece, and so the longest line of a header.
const STEP_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy)]
enum Place {
    Content,
    /// The reader is in the rest of a delimiter's line.
    Delimiter,
    Headers,
}

pub struct Parts {
    delimiter: Finder<'static>,
    place: Place,
    /// It may hold the start of a delimiter or a line.
    unread: Vec<u8>,
    content: Sha256,
    fields: Fields,
    references: Numbering,
    /// The numbers of the references that a part has answered to.
    found: BTreeSet<usize>,
}

impl Parts {
    pub fn new(boundary: &str) -> Self {
        Self {
            delimiter: Finder::new(&format!("\n--{boundary}")).into_owned(),
            place: Place::Content,
            // The first delimiter needs no line end before it.
            unread: b"\n".into(),
            content: Sha256::new(),
            fields: Fields::default(),
            references: Numbering::default(),
            found: BTreeSet::new(),
        }
    }

    pub fn has_delimiter(&self, bytes: &[u8]) -> bool {
        self.delimiter.find(bytes).is_some()
    }

    pub fn refer_to(&mut self, id: &str) -> usize {
        self.references.number(id)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        let mut unread = std::mem::take(&mut self.unread);
        for step in bytes.chunks(STEP_BYTES) {
            unread.extend(step);
            let mut done = 0;
            while let read @ 1.. = self.read(&unread[done..]) {
                done += read;
            }
            unread.drain(..done);
        }
        self.unread = unread;
    }

    /// Says how many bytes it is done with.
    fn read(&mut self, bytes: &[u8]) -> usize {
        if let Place::Content = self.place {
            let delimiter_bytes = self.delimiter.needle().len();
            let Some(at) = self.delimiter.find(bytes) else {
                let certain = bytes.len().saturating_sub(delimiter_bytes);
                self.content.update(&bytes[..certain]);
                return certain;
            };
            self.content.update(&bytes[..at]);
            self.fields.add(self.content.finalize_reset());
            self.place = Place::Delimiter;
            return at + delimiter_bytes;
        }
        let length = match memchr::memchr(b'\n', &bytes[..bytes.len().min(STEP_BYTES)]) {
            Some(at) => at + 1,
            None if bytes.len() >= STEP_BYTES => STEP_BYTES,
            None => return 0,
        };
        self.read_line(&bytes[..length]);
        length
    }

    fn read_line(&mut self, line: &[u8]) {
        let header = str::from_utf8(line).ok().and_then(|line| line.split_once(':'));
        let id = header.filter(|(name, _)| name.eq_ignore_ascii_case("content-id"));
        match id.and_then(|(_, id)| self.references.0.get(bare_id(id))) {
            Some(&number) => {
                self.found.insert(number);
                self.fields.add(format!("\nreference {number}"));
            }
            None => self.fields.add(line),
        }
        self.place = match self.place {
            Place::Headers if line.trim_ascii().is_empty() => Place::Content,
            _ => Place::Headers,
        };
    }

    pub fn finish(mut self) -> [u8; 32] {
        self.content.update(&self.unread);
        self.fields.add(self.content.finalize());
        // What names no part is ordinary text.
        let dangling = self.references.0.iter().filter(|(_, number)| !self.found.contains(number));
        for (number, id) in BTreeSet::from_iter(dangling.map(|(id, number)| (number, id))) {
            self.fields.add(format!("{number} {id}"));
        }
        self.fields.0.finalize().into()
    }
}
