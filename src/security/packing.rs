//! Compresses and encrypts a body piece by piece, so that none needs to be in memory whole.
//!
//! The parts of an encrypted message have a key of their own, which travels at the front of the
//! head, inside its seal.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::VerifyError;
use super::encryption::{OpeningKey, SealingKey};
use crate::model::{Algorithm, Chunks, Compression, Header, PART_BYTES, Packing, Seal};

const SECRET_BYTES: usize = 32;
const ZSTD_LEVEL: i32 = 3;

pub struct Packer {
    compression: Compression,
    seal: Option<Seal>,
    key: Option<([u8; SECRET_BYTES], SealingKey)>,
    digest: Sha256,
    bytes: u64,
}

fn encrypts(seal: Option<Seal>) -> bool {
    seal.is_some_and(|seal| seal.protection.encrypts())
}

impl Packer {
    pub fn new(compression: Compression, seal: Option<Seal>) -> Self {
        Self { compression, seal, key: None, digest: Sha256::new(), bytes: 0 }
    }

    fn compress(&mut self, plain: &Bytes) -> Result<Bytes, VerifyError> {
        self.bytes += plain.len() as u64;
        match self.compression {
            Compression::None => Ok(plain.clone()),
            Compression::Zstd => {
                zstd::bulk::compress(plain, ZSTD_LEVEL).map(Bytes::from).map_err(VerifyError::new)
            }
        }
    }

    pub fn part(&mut self, plain: &Bytes) -> Result<Bytes, VerifyError> {
        let mut part = self.compress(plain)?;
        if encrypts(self.seal) && self.key.is_none() {
            self.key = Some(SealingKey::with_secret()?);
        }
        if let Some((_, key)) = &self.key {
            part = key.encrypt(&[&part])?;
        }
        if self.seal.is_some() {
            self.digest.update(&part);
        }
        Ok(part)
    }

    /// This is called last, once the parts are stored. A small body that did not shrink stays as it
    /// was.
    pub fn head(
        mut self,
        plain: Bytes,
        chunks: Chunks,
    ) -> Result<(Bytes, Option<Box<Packing>>), VerifyError> {
        let mut head = self.compress(&plain)?;
        if chunks.parts == 0 && head.len() >= plain.len() {
            return Ok((plain, None));
        }
        if let Some((secret, _)) = self.key {
            head = [&secret[..], &head].concat().into();
        }
        let digest = self.seal.map(|_| self.digest.finalize().into());
        Ok((
            head,
            Some(
                Packing { bytes: self.bytes, compression: self.compression, chunks, digest }.into(),
            ),
        ))
    }
}

#[derive(Clone, Debug)]
pub struct Unpacker {
    pub packing: Packing,
    secret: Option<Bytes>,
    digest: Sha256,
    bytes: u64,
    /// What the start of the body has gained since it was unpacked.
    growth: i64,
}

impl Unpacker {
    /// Takes the head once its seal is off, and gives the start of the body.
    pub fn new(
        header: &Header,
        packing: Packing,
        mut head: Bytes,
    ) -> Result<(Self, Bytes), VerifyError> {
        let has_key = encrypts(header.seal) && packing.chunks.parts > 0;
        let secret = has_key.then(|| head.split_to(SECRET_BYTES.min(head.len())));
        let mut unpacker = Self { packing, secret, digest: Sha256::new(), bytes: 0, growth: 0 };
        unpacker.expand(head).map(|start| (unpacker, start))
    }

    pub fn note_edit(&mut self, old_start: &[u8], new_start: &[u8]) {
        self.growth += new_start.len() as i64 - old_start.len() as i64;
    }

    /// The length of the whole body.
    pub fn length(&self) -> u64 {
        self.packing.bytes.saturating_add_signed(self.growth)
    }

    fn expand(&mut self, piece: Bytes) -> Result<Bytes, VerifyError> {
        let plain = match self.packing.compression {
            Compression::None => piece,
            Compression::Zstd => {
                zstd::bulk::decompress(&piece, PART_BYTES).map_err(VerifyError::new)?.into()
            }
        };
        self.bytes += plain.len() as u64;
        if self.bytes > self.packing.bytes {
            return Err(VerifyError::new("its body is longer than it says"));
        }
        Ok(plain)
    }

    pub fn part(&mut self, mut part: Bytes) -> Result<Bytes, VerifyError> {
        if self.packing.digest.is_some() {
            self.digest.update(&part);
        }
        if let Some(secret) = &self.secret {
            part = OpeningKey::new(Algorithm::Aes256Gcm, secret)?.decrypt(&part)?;
        }
        self.expand(part)
    }

    /// No part can be trusted until this has succeeded.
    pub fn finish(self) -> Result<(), VerifyError> {
        let is_as_sealed = self
            .packing
            .digest
            .is_none_or(|digest| digest == <[u8; 32]>::from(self.digest.finalize()));
        if !is_as_sealed || self.bytes != self.packing.bytes {
            return Err(VerifyError::new("its parts are not those that it was sent with"));
        }
        Ok(())
    }
}
