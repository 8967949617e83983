//! XML Signature in one narrow profile: exclusive C14N, SHA-256, RSA, and an X.509 token.
//!
//! A verifier names the very elements that it is going to use. No reference is ever looked up by
//! its id, so a signed element that was moved aside cannot stand in for a forged one.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::identity::Identity;
use super::{Certificate, Distrust, Keyring};
use crate::model::Principal;
use crate::soap::package::{Attachments, read_base64, write_base64};
use crate::soap::security::{DSIG, WSSE, WSU};
use crate::soap::xml::{Element, Writer, canonicalise};

const EXCLUSIVE_C14N: &str = "http://www.w3.org/2001/10/xml-exc-c14n#";
const RSA_SHA256: &str = "http://www.w3.org/2001/04/xmldsig-more#rsa-sha256";
const SHA256: &str = "http://www.w3.org/2001/04/xmlenc#sha256";
const X509_TOKEN: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-x509-token-profile-1.0#X509v3";
const BASE64_TOKEN: &str = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-soap-message-security-1.0#Base64Binary";

/// The token and the signature over `parts`, as markup for a `wsse:Security` header.
pub fn sign(
    signer: &Identity,
    parts: &[&Element],
    attachments: &Attachments,
) -> Result<String, Distrust> {
    let mut references = Vec::new();
    for part in parts {
        references.push((reference_to(part)?, digest(part, attachments)));
    }
    let signed_info = Writer::document(|xml| write_signed_info(xml, &references));
    let value = signer.key.sign(canonical(&Element::parse(&signed_info)?).as_bytes())?;
    Ok(Writer::document(|xml| {
        xml.tag("wsse:BinarySecurityToken")
            .attribute("wsu:Id", "signer")
            .attribute("ValueType", X509_TOKEN)
            .attribute("EncodingType", BASE64_TOKEN)
            .children(|xml| write_base64(xml, &signer.certificate.der));
        xml.tag("Signature").attribute("xmlns", DSIG).children(|xml| {
            xml.raw().push_str(&signed_info);
            xml.tag("SignatureValue").children(|xml| write_base64(xml, &value));
            xml.tag("KeyInfo").children(|xml| {
                xml.tag("wsse:SecurityTokenReference").children(|xml| {
                    xml.tag("wsse:Reference")
                        .attribute("URI", "#signer")
                        .attribute("ValueType", X509_TOKEN)
                        .empty();
                });
            });
        });
    }))
}

fn write_signed_info(xml: &mut Writer, references: &[(String, [u8; 32])]) {
    let method =
        |xml: &mut Writer, name, algorithm| xml.tag(name).attribute("Algorithm", algorithm).empty();
    xml.tag("SignedInfo").attribute("xmlns", DSIG).children(|xml| {
        method(xml, "CanonicalizationMethod", EXCLUSIVE_C14N);
        method(xml, "SignatureMethod", RSA_SHA256);
        for (uri, digest) in references {
            xml.tag("Reference").attribute("URI", uri).children(|xml| {
                xml.tag("Transforms").children(|xml| method(xml, "Transform", EXCLUSIVE_C14N));
                method(xml, "DigestMethod", SHA256);
                xml.tag("DigestValue").children(|xml| write_base64(xml, digest));
            });
        }
    });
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
    ) -> Result<Arc<Certificate>, Distrust> {
        let signature = self
            .security
            .find(DSIG, "Signature")
            .ok_or_else(|| Distrust::new("it is not signed"))?;
        let token = read_base64(self.security.require(WSSE, "BinarySecurityToken")?)?;
        let certificate = keyring.vouch_for(self.signer, &token, self.age)?;

        let signed_info = signature.require(DSIG, "SignedInfo")?;
        check_method(signed_info.require(DSIG, "CanonicalizationMethod")?, EXCLUSIVE_C14N)?;
        check_method(signed_info.require(DSIG, "SignatureMethod")?, RSA_SHA256)?;
        let value = read_base64(signature.require(DSIG, "SignatureValue")?)?;
        if !certificate.has_signed(canonical(signed_info).as_bytes(), &value)? {
            return Err(Distrust::new("its signature does not verify"));
        }
        for part in parts {
            let uri = reference_to(part)?;
            let reference = signed_info
                .all(DSIG, "Reference")
                .find(|found| found.attribute("URI") == Some(&uri));
            let reference = reference
                .ok_or_else(|| Distrust::new(format_args!("its {} is not signed", part.name)))?;
            for transform in reference.require(DSIG, "Transforms")?.children() {
                check_method(transform, EXCLUSIVE_C14N)?;
            }
            check_method(reference.require(DSIG, "DigestMethod")?, SHA256)?;
            if read_base64(reference.require(DSIG, "DigestValue")?)? != digest(part, attachments) {
                return Err(Distrust::new(format_args!(
                    "its {} is not what was signed",
                    part.name
                )));
            }
        }
        Ok(certificate)
    }
}

fn check_method(method: &Element, algorithm: &str) -> Result<(), Distrust> {
    if method.attribute("Algorithm") != Some(algorithm) || method.children().next().is_some() {
        return Err(Distrust::new(format_args!(
            "its {} must be {algorithm}, with no parameters",
            method.name
        )));
    }
    Ok(())
}

fn reference_to(part: &Element) -> Result<String, Distrust> {
    let id = part.attribute_in(WSU, "Id").or_else(|| part.attribute("Id"));
    Ok(format!(
        "#{}",
        id.ok_or_else(|| Distrust::new(format_args!("its {} is not signed", part.name)))?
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
