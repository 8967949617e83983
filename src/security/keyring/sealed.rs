//! Seals a message from one application to others, as a queue's policy asks.
//!
//! A sealed message is a WS-Security message that takes the place of the payload. It is encrypted
//! and then signed, so nothing is decrypted before its signature holds.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::RECHECK;
use super::signature::{self, Claim, References, canonical};
use crate::envelope::{header_value, unwrap, wrap};
use crate::model::{Address, Algorithm, Encoding, Header, Payload, Principal, Role, Seal};
use crate::security::cache::Cache;
use crate::security::encryption::{self, EncryptedData, OpeningKey, SealingKey};
use crate::security::{Certificate, Keyring, VerifyError};
use crate::soap::Version;
use crate::soap::package::{Attachments, Envelope, Packer};
use crate::soap::security::{WSSE, WSU};
use crate::soap::xml::{Element, Writer};

pub(super) const NAMESPACE: &str = "urn:waystation:security:1";

/// One key serves the same sender and readers for a while, so only signing costs RSA each time.
pub struct ContentKeys {
    sealing: Cache<(Address, Algorithm, [u8; 32]), Arc<SealingKey>>,
    opening: Cache<(Principal, Algorithm, Vec<u8>), Arc<OpeningKey>>,
}

impl Default for ContentKeys {
    fn default() -> Self {
        Self { sealing: Cache::lasting(RECHECK), opening: Cache::lasting(RECHECK) }
    }
}

/// The markup of an envelope with a security header, a label of ours, and a body.
pub(super) struct Secured {
    pub label: String,
    pub body: String,
    pub is_encrypted: bool,
}

/// A sealed message but for its signature.
pub struct Unsigned {
    secured: Secured,
    packer: Packer,
    references: References,
}

pub enum Sealed {
    Whole(Payload),
    Unsigned(Unsigned),
}

/// The same, as found in an envelope that was read.
pub(super) struct Found<'a> {
    pub security: &'a Element<'a>,
    pub label: &'a Element<'a>,
    pub body: &'a Element<'a>,
    pub content: &'a Element<'a>,
}

impl Secured {
    pub fn write(&self, signature: &str) -> String {
        Writer::document(|xml| {
            let envelope = Version::V12.envelope(xml).attribute("xmlns:wsse", WSSE);
            envelope.attribute("xmlns:wsu", WSU).children(|xml| {
                xml.tag("s:Header").children(|xml| {
                    xml.tag("wsse:Security").children(|xml| {
                        xml.raw().push_str(signature);
                        if self.is_encrypted {
                            encryption::write_reference_list(xml);
                        }
                    });
                    xml.raw().push_str(&self.label);
                });
                xml.tag("s:Body")
                    .attribute("wsu:Id", "body")
                    .children(|xml| xml.raw().push_str(&self.body));
            });
        })
    }

    pub fn find<'a>(root: &'a Element<'a>, label: &str) -> Result<Found<'a>, VerifyError> {
        let soap = Version::V12.namespace();
        let header = root.require(soap, "Header")?;
        let body = root.require(soap, "Body")?;
        Ok(Found {
            security: header.require(WSSE, "Security")?,
            label: header.require(NAMESPACE, label)?,
            content: body.children().next().ok_or_else(|| VerifyError::new("its Body is empty"))?,
            body,
        })
    }
}

impl Keyring {
    /// The payload that is to travel under this header, which must already name its seal.
    pub fn seal(
        &self,
        header: &Header,
        seal: Seal,
        payload: &Payload,
        readers: &[(Address, Arc<Certificate>)],
    ) -> Result<Sealed, VerifyError> {
        let mut packer = Packer::new(Encoding::Binary);
        let mut body = Writer::default();
        if seal.protection.encrypts() {
            let key = self.sealing_key(&header.sender, seal.algorithm, readers)?;
            key.write_data(&mut body, &key.encrypt(&[&payload.body])?, &mut packer);
        } else {
            wrap(
                body.tag("Payload").attribute("xmlns", NAMESPACE),
                &Payload { body: payload.body.clone(), ..Payload::default() },
                &mut packer,
            );
        }
        let secured = Secured {
            label: label(header, payload),
            body: std::mem::take(body.raw()),
            is_encrypted: seal.protection.encrypts(),
        };
        let envelope = secured.write("");
        if !seal.protection.signs() {
            return Ok(Sealed::Whole(packer.finish(Version::V12, envelope)));
        }
        let root = Element::parse(&envelope)?;
        let Found { label, body, .. } = Secured::find(&root, "Label")?;
        let references = signature::references(
            &[label, body],
            &Attachments::numbered(packer.attachments.clone()),
        )?;
        Ok(Sealed::Unsigned(Unsigned { secured, packer, references }))
    }

    pub fn sign_together(
        &self,
        sender: &Address,
        messages: Vec<Unsigned>,
    ) -> Result<Vec<Payload>, VerifyError> {
        let signer = self.identity(&Principal::Application(sender.clone()))?;
        let signatures = signature::sign_together(
            signer,
            &Vec::from_iter(messages.iter().map(|message| &message.references)),
        )?;
        let finish = |(Unsigned { secured, packer, .. }, signature): (_, String)| {
            packer.finish(Version::V12, secured.write(&signature))
        };
        Ok(messages.into_iter().zip(signatures).map(finish).collect())
    }

    fn sealing_key(
        &self,
        sender: &Address,
        algorithm: Algorithm,
        readers: &[(Address, Arc<Certificate>)],
    ) -> Result<Arc<SealingKey>, VerifyError> {
        let digest = readers
            .iter()
            .fold(Sha256::new(), |digest, (_, reader)| digest.chain_update(&reader.der));
        self.content_keys.sealing.get_or_make(
            (sender.clone(), algorithm, digest.finalize().into()),
            || {
                let readers = readers
                    .iter()
                    .map(|(name, reader)| (Principal::Application(name.clone()), &**reader));
                SealingKey::new(algorithm, readers).map(Arc::new)
            },
        )
    }

    /// Succeeds only if the payload has the seal, and everything else, that its header claims.
    pub fn open(
        &self,
        header: &Header,
        seal: Seal,
        sealed: &Payload,
        readers: &[Address],
        age: Duration,
    ) -> Result<Payload, VerifyError> {
        let open = |Envelope { root, mut attachments, .. }: Envelope| {
            let Found { security, label: found_label, body, content } =
                Secured::find(root, "Label")?;
            if seal.protection.signs() {
                let claim =
                    Claim { security, signer: &Principal::Application(header.sender.clone()), age };
                claim.verify(self, &[found_label, body], &attachments)?;
            }
            let mut payload = Payload {
                content_type: header_value(found_label, "contentType")?,
                soap_action: header_value(found_label, "soapAction")?,
                ..Payload::default()
            };
            let expected = Secured {
                label: label(header, &payload),
                body: "<_/>".into(),
                is_encrypted: false,
            }
            .write("");
            if canonical(found_label)
                != canonical(Secured::find(&Element::parse(&expected)?, "Label")?.label)
            {
                return Err(VerifyError::new("it was sealed under another header"));
            }
            payload.body = if seal.protection.encrypts() {
                let data = EncryptedData::read(content)?;
                if data.algorithm != seal.algorithm {
                    return Err(VerifyError::new(format_args!(
                        "it is not encrypted with {}",
                        seal.algorithm
                    )));
                }
                self.opening_key(&data, readers)?.decrypt(&attachments.take(data.value)?)?
            } else {
                unwrap(content, &mut attachments)?.body
            };
            Ok(payload)
        };
        Envelope::read(sealed, |envelope| Ok(open(envelope))).map_err(VerifyError::new)?
    }

    fn opening_key(
        &self,
        data: &EncryptedData,
        readers: &[Address],
    ) -> Result<Arc<OpeningKey>, VerifyError> {
        let mut principals = readers.iter().cloned().map(Principal::Application);
        let found = principals.find_map(|reader| Some((data.wrapped_for(&reader).ok()?, reader)));
        let (wrapped, principal) =
            found.ok_or_else(|| VerifyError::new("it was not encrypted for this receiver"))?;
        self.content_keys.opening.get_or_make(
            (principal.clone(), data.algorithm, wrapped.clone()),
            || {
                OpeningKey::unwrap(data.algorithm, &wrapped, self.identity(&principal)?)
                    .map(Arc::new)
            },
        )
    }
}

/// What of a header a receiver acts on. A reply is bound to its request, wherever it is then put.
fn label(header: &Header, payload: &Payload) -> String {
    Writer::document(|xml| {
        let tag = xml.tag("Label").attribute("xmlns", NAMESPACE).attribute("wsu:Id", "label");
        let tag = match &header.role {
            Role::Reply { relates_to, status, .. } => {
                tag.attribute("relatesTo", relates_to).attribute("status", status)
            }
            _ => tag.attribute("to", header.addressed()).attribute("key", header.key.as_str()),
        };
        tag.attribute("sender", &header.sender)
            .optional("contentType", payload.content_type.as_ref())
            .optional("soapAction", payload.soap_action.as_ref())
            .children(|xml| crate::envelope::transfer::write_labels(xml, header));
    })
}
