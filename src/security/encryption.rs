//! XML Encryption in one narrow profile: AES-GCM, under a key that RSA-OAEP wraps for each reader.

use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;

use super::identity::Identity;
use super::{Certificate, VerifyError};
use crate::model::{Algorithm, Principal};
use crate::soap::package::{Packer, read_base64, write_base64};
use crate::soap::security::DSIG;
use crate::soap::xml::{Element, Writer};

pub const XENC: &str = "http://www.w3.org/2001/04/xmlenc#";
const RSA_OAEP: &str = "http://www.w3.org/2001/04/xmlenc#rsa-oaep-mgf1p";
const DATA_ID: &str = "data";

fn cipher(algorithm: Algorithm) -> (&'static aws_lc_rs::aead::Algorithm, &'static str) {
    match algorithm {
        Algorithm::Aes128Gcm => (&AES_128_GCM, "http://www.w3.org/2009/xmlenc11#aes128-gcm"),
        Algorithm::Aes256Gcm => (&AES_256_GCM, "http://www.w3.org/2009/xmlenc11#aes256-gcm"),
    }
}

/// The same whatever went wrong, so that it tells an attacker nothing.
fn undecryptable() -> VerifyError {
    VerifyError::new("it cannot be decrypted")
}

fn random_secret() -> Result<[u8; 32], VerifyError> {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret)
        .map(|()| secret)
        .map_err(|_| VerifyError::new("the system has no random bytes"))
}

/// A key that this process made, and alone encrypts with.
pub struct SealingKey {
    key: LessSafeKey,
    algorithm: Algorithm,
    /// Nonces are counted, so no two messages share one however many there are.
    nonces: AtomicU64,
    wrapped: Vec<(Principal, Vec<u8>)>,
}

impl SealingKey {
    pub fn new<'a>(
        algorithm: Algorithm,
        readers: impl IntoIterator<Item = (Principal, &'a Certificate)>,
    ) -> Result<Self, VerifyError> {
        let secret = &random_secret()?[..cipher(algorithm).0.key_len()];
        let wrap =
            |(reader, certificate): (_, &Certificate)| Ok((reader, certificate.wrap(secret)?));
        Ok(Self {
            wrapped: readers.into_iter().map(wrap).collect::<Result<_, VerifyError>>()?,
            key: OpeningKey::new(algorithm, secret)?.0,
            algorithm,
            nonces: AtomicU64::new(0),
        })
    }

    /// One that is wrapped for nobody, since its secret will travel inside a seal.
    pub fn with_secret() -> Result<([u8; 32], Self), VerifyError> {
        let secret = random_secret()?;
        let algorithm = Algorithm::Aes256Gcm;
        Ok((
            secret,
            Self {
                key: OpeningKey::new(algorithm, &secret)?.0,
                algorithm,
                nonces: AtomicU64::new(0),
                wrapped: Vec::new(),
            },
        ))
    }

    /// The nonce, the pieces as one ciphertext, and the tag (XML Encryption 1.1 section 5.2.4).
    pub fn encrypt(&self, pieces: &[&[u8]]) -> Result<Bytes, VerifyError> {
        let mut nonce = [0; NONCE_LEN];
        nonce[4..].copy_from_slice(&self.nonces.fetch_add(1, Ordering::Relaxed).to_be_bytes());
        let size: usize = pieces.iter().map(|piece| piece.len()).sum();
        let mut bytes = Vec::with_capacity(NONCE_LEN + size + self.key.algorithm().tag_len());
        bytes.extend(nonce);
        pieces.iter().for_each(|piece| bytes.extend_from_slice(piece));
        let tag = self.key.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes[NONCE_LEN..],
        );
        bytes.extend_from_slice(
            tag.map_err(|_| VerifyError::new("it is too large to encrypt"))?.as_ref(),
        );
        Ok(bytes.into())
    }

    pub fn write_data(&self, xml: &mut Writer, ciphertext: &Bytes, packer: &mut Packer) {
        xml.tag("EncryptedData").attribute("xmlns", XENC).attribute("Id", DATA_ID).children(
            |xml| {
                xml.tag("EncryptionMethod")
                    .attribute("Algorithm", cipher(self.algorithm).1)
                    .empty();
                xml.tag("ds:KeyInfo").attribute("xmlns:ds", DSIG).attribute("Id", "keys").children(
                    |xml| {
                        for (reader, wrapped) in &self.wrapped {
                            xml.tag("EncryptedKey").attribute("Recipient", reader).children(
                                |xml| {
                                    xml.tag("EncryptionMethod")
                                        .attribute("Algorithm", RSA_OAEP)
                                        .empty();
                                    write_value(xml, |xml| write_base64(xml, wrapped));
                                },
                            );
                        }
                    },
                );
                write_value(xml, |xml| packer.write(xml, ciphertext));
            },
        );
    }
}

fn write_value(xml: &mut Writer, value: impl FnOnce(&mut Writer)) {
    xml.tag("CipherData").children(|xml| xml.tag("CipherValue").children(value));
}

/// Tells a WS-Security processor what to decrypt.
pub fn write_reference_list(xml: &mut Writer) {
    xml.tag("ReferenceList").attribute("xmlns", XENC).children(|xml| {
        xml.tag("DataReference").attribute("URI", format_args!("#{DATA_ID}")).empty();
    });
}

pub struct EncryptedData<'a> {
    pub algorithm: Algorithm,
    pub keys: &'a Element<'a>,
    pub value: &'a Element<'a>,
}

impl<'a> EncryptedData<'a> {
    pub fn read(element: &'a Element<'a>) -> Result<Self, VerifyError> {
        if !element.is(XENC, "EncryptedData") {
            return Err(VerifyError::new("it is not encrypted"));
        }
        let named = element.require(XENC, "EncryptionMethod")?.attribute("Algorithm");
        let algorithm = [Algorithm::Aes128Gcm, Algorithm::Aes256Gcm]
            .into_iter()
            .find(|known| Some(cipher(*known).1) == named);
        Ok(Self {
            algorithm: algorithm.ok_or_else(|| VerifyError::new("its cipher is not AES-GCM"))?,
            keys: element.require(DSIG, "KeyInfo")?,
            value: value_of(element)?,
        })
    }

    pub fn wrapped_for(&self, reader: &Principal) -> Result<Vec<u8>, VerifyError> {
        let name = reader.to_string();
        let key = self
            .keys
            .all(XENC, "EncryptedKey")
            .find(|key| key.attribute("Recipient") == Some(&name));
        let key = key
            .ok_or_else(|| VerifyError::new(format_args!("it was not encrypted for `{reader}`")))?;
        if key.require(XENC, "EncryptionMethod")?.attribute("Algorithm") != Some(RSA_OAEP) {
            return Err(VerifyError::new("its key is not wrapped with RSA-OAEP"));
        }
        Ok(read_base64(value_of(key)?)?)
    }
}

fn value_of<'a>(encrypted: &'a Element<'a>) -> Result<&'a Element<'a>, VerifyError> {
    Ok(encrypted.require(XENC, "CipherData")?.require(XENC, "CipherValue")?)
}

pub struct OpeningKey(LessSafeKey);

impl OpeningKey {
    pub fn new(algorithm: Algorithm, secret: &[u8]) -> Result<Self, VerifyError> {
        let key = UnboundKey::new(cipher(algorithm).0, secret).map_err(|_| undecryptable())?;
        Ok(Self(LessSafeKey::new(key)))
    }

    pub fn unwrap(
        algorithm: Algorithm,
        wrapped: &[u8],
        reader: &Identity,
    ) -> Result<Self, VerifyError> {
        Self::new(algorithm, &reader.unwrap(wrapped).ok_or_else(undecryptable)?)
    }

    pub fn decrypt(&self, ciphertext: &[u8]) -> Result<Bytes, VerifyError> {
        let (nonce, rest) = ciphertext.split_first_chunk().ok_or_else(undecryptable)?;
        let mut bytes = rest.to_vec();
        let opened =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut bytes);
        let length = opened.map_err(|_| undecryptable())?.len();
        bytes.truncate(length);
        Ok(bytes.into())
    }
}
