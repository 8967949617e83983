//! XML Signature in one narrow profile: exclusive C14N, SHA-256, RSA, and an X.509 token.
//!
//! A verifier names the very elements that it is going to use. No reference is ever looked up by
//! its id, so a signed element that was moved aside cannot stand in for a forged one.
//!
//! Messages can share a signature. It then covers a `Manifest` that has one reference for each of
//! them, to a second `Manifest` that is its own and covers its parts.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::model::Principal;
use crate::security::cache::Cache;
use crate::security::identity::Identity;
use crate::security::{Certificate, Keyring, VerifyError};
use crate::soap::package::{Attachments, read_base64, write_base64};
use crate::soap::security::{DSIG, WSSE, WSU};
use crate::soap::xml::{Element, Writer, canonicalise};

const EXCLUSIVE_C14N: &str = "http://www.w3.org/2001/10/xml-exc-c14n#";
const RSA_SHA256: &str = "http://www.w3.org/2001/04/xmldsig-more#rsa-sha256";
const SHA256: &str = "http://www.w3.org/2001/04/xmlenc#sha256";
const X509_TOKEN: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-x509-token-profile-1.0#X509v3";
const BASE64_TOKEN: &str = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-soap-message-security-1.0#Base64Binary";

/// The URI and digest of each signed part.
pub type References = Vec<(String, [u8; 32])>;

pub fn references(
    parts: &[&Element],
    attachments: &Attachments,
) -> Result<References, VerifyError> {
    parts.iter().map(|part| Ok((reference_to(part)?, digest(part, attachments)))).collect()
}

/// The token and the signature over `parts`, as markup for a `wsse:Security` header.
pub fn sign(
    signer: &Identity,
    parts: &[&Element],
    attachments: &Attachments,
) -> Result<String, VerifyError> {
    Ok(Signature::new(signer, &references(parts, attachments)?)?.write(&[]))
}

/// Signs each of several messages, at the cost of one signature.
pub fn sign_together(
    signer: &Identity,
    messages: &[&References],
) -> Result<Vec<String>, VerifyError> {
    if let [lone] = messages {
        return Ok(vec![Signature::new(signer, lone)?.write(&[])]);
    }
    let (own, all): (Vec<_>, Vec<_>) =
        messages.iter().map(|parts| manifest("own", parts)).collect::<Result<_, _>>()?;
    let (shared, reference) = manifest("shared", &all.concat())?;
    let signature = Signature::new(signer, &reference)?;
    Ok(own.iter().map(|own| signature.write(&[&shared, own])).collect())
}

/// One `Signature` that holds for a document with any one of these parts, and names its own signer.
pub fn sign_any_of(signer: &Identity, parts: &References) -> Result<String, VerifyError> {
    let shared = (parts.len() > 1).then(|| manifest("shared", parts)).transpose()?;
    let signature =
        Signature::new(signer, shared.as_ref().map_or(parts, |(_, reference)| reference))?;
    Ok(Writer::document(|xml| {
        signature.write_element(
            xml,
            &Vec::from_iter(shared.iter().map(|(markup, _)| markup.as_str())),
            |xml| {
                xml.tag("X509Data").children(|xml| {
                    for certificate in signer.certificate.chain() {
                        xml.tag("X509Certificate")
                            .children(|xml| write_base64(xml, &certificate.der));
                    }
                });
            },
        )
    }))
}

/// Gives a manifest's markup, and the reference to it.
fn manifest(id: &str, listed: &References) -> Result<(String, References), VerifyError> {
    let markup = Writer::document(|xml| {
        xml.tag("Manifest")
            .attribute("xmlns", DSIG)
            .attribute("Id", id)
            .children(|xml| write_references(xml, listed))
    });
    let reference = references(&[&Element::parse(&markup)?], &Attachments::default())?;
    Ok((markup, reference))
}

struct Signature<'a> {
    signer: &'a Identity,
    signed_info: String,
    value: Vec<u8>,
}

impl<'a> Signature<'a> {
    fn new(signer: &'a Identity, references: &References) -> Result<Self, VerifyError> {
        let signed_info = Writer::document(|xml| {
            xml.tag("SignedInfo").attribute("xmlns", DSIG).children(|xml| {
                write_method(xml, "CanonicalizationMethod", EXCLUSIVE_C14N);
                write_method(xml, "SignatureMethod", RSA_SHA256);
                write_references(xml, references);
            });
        });
        let value = signer.key.sign(canonical(&Element::parse(&signed_info)?).as_bytes())?;
        Ok(Self { signer, signed_info, value })
    }

    fn write(&self, manifests: &[&str]) -> String {
        Writer::document(|xml| {
            // Its issuers follow it, for a reader that has not met them.
            for (index, certificate) in self.signer.certificate.chain().enumerate() {
                xml.tag("wsse:BinarySecurityToken")
                    .optional("wsu:Id", (index == 0).then_some("signer"))
                    .attribute("ValueType", X509_TOKEN)
                    .attribute("EncodingType", BASE64_TOKEN)
                    .children(|xml| write_base64(xml, &certificate.der));
            }
            self.write_element(xml, manifests, |xml| {
                xml.tag("wsse:SecurityTokenReference").children(|xml| {
                    xml.tag("wsse:Reference")
                        .attribute("URI", "#signer")
                        .attribute("ValueType", X509_TOKEN)
                        .empty()
                });
            });
        })
    }

    fn write_element(
        &self,
        xml: &mut Writer,
        manifests: &[&str],
        key_info: impl FnOnce(&mut Writer),
    ) {
        xml.tag("Signature").attribute("xmlns", DSIG).children(|xml| {
            xml.raw().push_str(&self.signed_info);
            xml.tag("SignatureValue").children(|xml| write_base64(xml, &self.value));
            xml.tag("KeyInfo").children(key_info);
            if !manifests.is_empty() {
                xml.tag("Object").children(|xml| xml.raw().extend(manifests.iter().copied()));
            }
        });
    }
}

fn write_method(xml: &mut Writer, name: &str, algorithm: &str) {
    xml.tag(name).attribute("Algorithm", algorithm).empty();
}

fn write_references(xml: &mut Writer, references: &References) {
    for (uri, digest) in references {
        xml.tag("Reference").attribute("URI", uri).children(|xml| {
            xml.tag("Transforms").children(|xml| write_method(xml, "Transform", EXCLUSIVE_C14N));
            write_method(xml, "DigestMethod", SHA256);
            xml.tag("DigestValue").children(|xml| write_base64(xml, digest));
        });
    }
}

/// A signature that is yet to be checked, and who must have made it, how long ago.
pub struct Claim<'a> {
    pub security: &'a Element<'a>,
    pub signer: &'a Principal,
    pub age: Duration,
}

impl Claim<'_> {
    /// Succeeds only if the signer signed every one of `parts`.
    pub fn verify(
        &self,
        keyring: &Keyring,
        parts: &[&Element],
        attachments: &Attachments,
    ) -> Result<Arc<Certificate>, VerifyError> {
        let signature = self
            .security
            .find(DSIG, "Signature")
            .ok_or_else(|| VerifyError::new("it is not signed"))?;
        let tokens = self.security.all(WSSE, "BinarySecurityToken").map(read_base64);
        let token = tokens.collect::<Result<Vec<_>, _>>()?.concat();
        let certificate = keyring.vouch_for(self.signer, &token, self.age)?;

        check(signature, &certificate, &keyring.verified, parts, attachments).map(|()| certificate)
    }
}

/// Whether that certificate's key has signed every one of `parts`. `verified` has the values that are known to hold.
pub fn check(
    signature: &Element,
    certificate: &Certificate,
    verified: &Cache<[u8; 32], ()>,
    parts: &[&Element],
    attachments: &Attachments,
) -> Result<(), VerifyError> {
    let signed_info = signature.require(DSIG, "SignedInfo")?;
    check_method(signed_info.require(DSIG, "CanonicalizationMethod")?, EXCLUSIVE_C14N)?;
    check_method(signed_info.require(DSIG, "SignatureMethod")?, RSA_SHA256)?;
    let value = read_base64(signature.require(DSIG, "SignatureValue")?)?;
    let signed = canonical(signed_info);
    let fingerprint = Sha256::new()
        .chain_update(Sha256::digest(&certificate.der))
        .chain_update(Sha256::digest(&value))
        .chain_update(&signed);
    verified.get_or_make(fingerprint.finalize().into(), || {
        certificate
            .has_signed(signed.as_bytes(), &value)?
            .then_some(())
            .ok_or_else(|| VerifyError::new("its signature does not verify"))
    })?;

    let mut trusted = signed_info;
    for manifest in signature
        .find(DSIG, "Object")
        .into_iter()
        .flat_map(|object| object.all(DSIG, "Manifest"))
        .take(2)
    {
        check_listed(manifest, trusted, &Attachments::default())?;
        trusted = manifest;
    }
    parts.iter().try_for_each(|part| check_listed(part, trusted, attachments))
}

fn check_listed(
    part: &Element,
    list: &Element,
    attachments: &Attachments,
) -> Result<(), VerifyError> {
    let uri = reference_to(part)?;
    let digest = digest(part, attachments);
    let mut fault = "is not signed";
    for reference in
        list.all(DSIG, "Reference").filter(|found| found.attribute("URI") == Some(&uri))
    {
        for transform in reference.require(DSIG, "Transforms")?.children() {
            check_method(transform, EXCLUSIVE_C14N)?;
        }
        check_method(reference.require(DSIG, "DigestMethod")?, SHA256)?;
        if read_base64(reference.require(DSIG, "DigestValue")?)? == digest {
            return Ok(());
        }
        fault = "is not what was signed";
    }
    Err(VerifyError::new(format_args!("its {} {fault}", part.name)))
}

fn check_method(method: &Element, algorithm: &str) -> Result<(), VerifyError> {
    if method.attribute("Algorithm") != Some(algorithm) || method.children().next().is_some() {
        return Err(VerifyError::new(format_args!(
            "its {} must be {algorithm}, with no parameters",
            method.name
        )));
    }
    Ok(())
}

fn reference_to(part: &Element) -> Result<String, VerifyError> {
    let id = part
        .attribute_in(WSU, "Id")
        .or_else(|| part.attribute("Id"))
        .or_else(|| part.attribute_in("http://www.w3.org/XML/1998/namespace", "id"));
    Ok(format!(
        "#{}",
        id.ok_or_else(|| VerifyError::new(format_args!("its {} is not signed", part.name)))?
    ))
}

pub fn canonical(element: &Element) -> String {
    Writer::document(|xml| canonicalise(element, xml, &mut |_, _| false))
}

/// An attachment counts as the base64 text that it stands for (XOP section 3.2).
fn digest(element: &Element, attachments: &Attachments) -> [u8; 32] {
    const BASE64_CHUNK_BYTES: usize = 3 * 16 * 1024;
    let mut hasher = Sha256::new();
    let mut included = std::collections::HashSet::new();
    let mut inline = |element: &Element, xml: &mut Writer| {
        // Once each, so that a small envelope cannot make for endless hashing.
        let Some(bytes) =
            attachments.included_by(element).filter(|bytes| included.insert(bytes.as_ptr()))
        else {
            return false;
        };
        for chunk in bytes.chunks(BASE64_CHUNK_BYTES) {
            write_base64(xml, chunk);
            hasher.update(&xml.raw()[..]);
            xml.raw().clear();
        }
        true
    };
    let rest = Writer::document(|xml| canonicalise(element, xml, &mut inline));
    hasher.chain_update(rest).finalize().into()
}
