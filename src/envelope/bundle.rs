//! The file that a courier carries. After its first line come records, each with its length in four
//! bytes: the contents as JSON, a media type and a `Forward` for each page, an empty record, and
//! the seal as JSON, which covers all before it.

use std::io::Read;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Invalid, NodeName, Payload, Receipt};

const FIRST_LINE: &[u8] = b"waystation-bundle 1\n";
const MAX_RECORD_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub from: NodeName,
    pub to: NodeName,
    pub receipts: Vec<Receipt>,
    /// A `Share` with all the bulletins that its node has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bulletins: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct BundleSeal {
    pub digest: [u8; 32],
    /// The exporting node's certificate, and its signature over the digest.
    pub signature: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Default)]
pub struct BundleWriter(Sha256);

fn record(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_be_bytes(), content].concat()
}

fn json(value: &impl Serialize) -> Vec<u8> {
    record(&serde_json::to_vec(value).unwrap_or_default())
}

impl BundleWriter {
    fn covered(&mut self, pieces: &[&[u8]]) -> Bytes {
        pieces.iter().for_each(|piece| self.0.update(piece));
        pieces.concat().into()
    }

    pub fn begin(&mut self, contents: &Contents) -> Bytes {
        self.covered(&[FIRST_LINE, &json(contents)])
    }

    pub fn page(&mut self, hop: &Payload) -> Bytes {
        self.covered(&[
            &record(hop.content_type.as_deref().unwrap_or("-").as_bytes()),
            &record(&hop.body),
        ])
    }

    pub fn end<E>(
        mut self,
        sign: impl FnOnce(&[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>, E>,
    ) -> Result<Bytes, E> {
        let last = self.covered(&[&record(&[])]);
        let digest = <[u8; 32]>::from(self.0.finalize());
        Ok([&last[..], &json(&BundleSeal { signature: sign(&digest)?, digest })].concat().into())
    }
}

pub struct BundleReader<R> {
    file: R,
    digest: Sha256,
}

fn damaged(cause: impl std::fmt::Display) -> Invalid {
    Invalid::new(format!("the bundle is damaged: {cause}"))
}

impl<R: Read> BundleReader<R> {
    pub fn open(file: R) -> Result<(Self, Contents), Invalid> {
        let mut reader = Self { file, digest: Sha256::new() };
        if !reader.exactly(FIRST_LINE.len() as u64).is_ok_and(|line| line == FIRST_LINE) {
            return Err(Invalid::new("it is not a bundle of version 1"));
        }
        let contents = serde_json::from_slice(&reader.record()?).map_err(damaged)?;
        Ok((reader, contents))
    }

    fn exactly(&mut self, length: u64) -> Result<Vec<u8>, Invalid> {
        let mut bytes = Vec::new();
        self.file
            .by_ref()
            .take(length.min(MAX_RECORD_BYTES))
            .read_to_end(&mut bytes)
            .map_err(damaged)?;
        self.digest.update(&bytes);
        (bytes.len() as u64 == length).then_some(bytes).ok_or_else(|| damaged("it ends too soon"))
    }

    fn record(&mut self) -> Result<Vec<u8>, Invalid> {
        let length = self.exactly(4)?.iter().fold(0, |length, byte| length << 8 | u64::from(*byte));
        self.exactly(length)
    }

    pub fn page(&mut self) -> Result<Option<Payload>, Invalid> {
        let content_type = Some(String::from_utf8(self.record()?).map_err(damaged)?)
            .filter(|media| !media.is_empty());
        content_type
            .map(|media| {
                Ok(Payload {
                    content_type: Some(media),
                    soap_action: None,
                    body: self.record()?.into(),
                })
            })
            .transpose()
    }

    /// Reads to the end, and gives the seal if the digest in it is that of the file.
    pub fn check(mut self) -> Result<BundleSeal, Invalid> {
        while self.page()?.is_some() {}
        let digest = <[u8; 32]>::from(self.digest.clone().finalize());
        let seal: BundleSeal = serde_json::from_slice(&self.record()?).map_err(damaged)?;
        (seal.digest == digest)
            .then_some(seal)
            .ok_or_else(|| damaged("its checksum does not match"))
    }
}
