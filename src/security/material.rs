//! Reads the files that CAs and their tools hand out: PEM, DER, PKCS#7 and PKCS#12.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use x509_cert::crl::CertificateList;
use x509_cert::der::{Decode, Encode};
use x509_cert::request::CertReq;

use super::identity::{PrivateKey, der_objects};
use super::pem::{CERTIFICATE, KEY, REVOCATION_LIST};
use super::{Certificate, RevocationList};

const MAX_FILE_BYTES: u64 = 64 << 20;
const HOW_TO_DECRYPT: &str = "give it to `waystation enrol install` with --password-file";

const REQUEST: &str = "CERTIFICATE REQUEST";
const PKCS7: &str = "PKCS7";
const ENCRYPTED_KEY: &str = "ENCRYPTED PRIVATE KEY";

#[derive(Default)]
pub struct Material {
    pub certificates: Vec<Certificate>,
    pub lists: Vec<Arc<RevocationList>>,
    pub requests: Vec<CertReq>,
    /// A key that cannot be used is no fault of a file that is read for its certificates.
    pub keys: Vec<anyhow::Result<PrivateKey>>,
}

/// A file with no certificate is an error.
pub fn certificates_in(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    some(Material::read(path, None)?.certificates, path, "certificate")
}

/// The file's first, with the others as its issuers.
pub fn certificate_in(path: &Path) -> anyhow::Result<Certificate> {
    Ok(Certificate::with_issuers(certificates_in(path)?)?)
}

/// A file with no list is an error.
pub fn lists_in(path: &Path) -> anyhow::Result<Vec<Arc<RevocationList>>> {
    some(Material::read(path, None)?.lists, path, "revocation list")
}

pub fn key_in(path: &Path) -> anyhow::Result<PrivateKey> {
    let key = some(Material::read(path, None)?.keys, path, "private key")?.swap_remove(0);
    key.with_context(|| format!("cannot use {}", path.display()))
}

pub fn some<T>(found: Vec<T>, path: &Path, what: &str) -> anyhow::Result<Vec<T>> {
    ensure!(!found.is_empty(), "cannot use {}: it holds no {what}, in PEM or DER", path.display());
    Ok(found)
}

impl Material {
    /// Any error names the file.
    pub fn read(path: &Path, password: Option<&str>) -> anyhow::Result<Self> {
        let read = || {
            ensure!(std::fs::metadata(path)?.len() <= MAX_FILE_BYTES, "it is over 64 MiB");
            Ok(std::fs::read(path)?)
        };
        let bytes = read().with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&bytes, password).with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(bytes: &[u8], password: Option<&str>) -> anyhow::Result<Self> {
        let mut found = Self::default();
        match bytes {
            // RFC 7292, section 4: a sequence that begins with the version 3.
            [0x30, length @ 0x80..=0x84, rest @ ..]
                if rest
                    .get(usize::from(length & 7)..)
                    .is_some_and(|it| it.starts_with(&[2, 1, 3])) =>
            {
                found.add_pkcs12(bytes, password)?;
            }
            [0x30, 0x81..=0x84, ..] => {
                for der in der_objects(bytes)? {
                    found.add(label_of(der), der, password)?;
                }
            }
            _ => found.add_pem(&encoding_rs::UTF_8.decode(bytes).0, password)?,
        }
        Ok(found)
    }

    fn add_pem(&mut self, text: &str, password: Option<&str>) -> anyhow::Result<()> {
        let blocks = pem::parse_many(text).context("its PEM is damaged")?;
        ensure!(blocks.len() == text.matches("-----BEGIN").count(), "a PEM block in it has no end");
        for block in blocks {
            if block.headers().get("Proc-Type").is_some() {
                self.keys.push(Err(anyhow!("its key is encrypted in OpenSSL's old manner; convert it with `openssl pkcs8 -topk8`")));
            } else {
                self.add(block.tag(), block.contents(), password)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, label: &str, der: &[u8], password: Option<&str>) -> anyhow::Result<()> {
        match label {
            // Windows labels a chain as one certificate.
            CERTIFICATE | PKCS7 | "CMS" | "PKCS #7 SIGNED DATA" if label_of(der) == PKCS7 => {
                let signed: SignedData = ContentInfo::from_der(der)?.content.decode_as()?;
                for certificate in signed.certificates.iter().flat_map(|all| all.0.iter()) {
                    self.certificates.push(Certificate::from_der(&certificate.to_der()?)?);
                }
                for list in signed.crls.iter().flat_map(|all| all.0.iter()) {
                    self.lists.push(RevocationList::from_der(&list.to_der()?)?.into());
                }
            }
            PKCS7 | "CMS" | "PKCS #7 SIGNED DATA" => {
                bail!("its PKCS#7 is damaged, or is not in DER")
            }
            CERTIFICATE => self.certificates.push(Certificate::from_der(der)?),
            REVOCATION_LIST => self.lists.push(RevocationList::from_der(der)?.into()),
            REQUEST | "NEW CERTIFICATE REQUEST" => {
                self.requests.push(CertReq::from_der(der).context("a request is unreadable")?);
            }
            ENCRYPTED_KEY => self.keys.push(decrypt(der, password)),
            _ if label.ends_with(KEY) => {
                self.keys.push(PrivateKey::from_der(der).map_err(Into::into))
            }
            _ => {}
        }
        Ok(())
    }

    fn add_pkcs12(&mut self, bytes: &[u8], password: Option<&str>) -> anyhow::Result<()> {
        let store =
            KeyStore::from_pkcs12(bytes, password.unwrap_or(""), Pkcs12ImportPolicy::Relaxed);
        let store = match (store, password) {
            (Ok(store), _) => store,
            (Err(_), None) => bail!("it is PKCS#12; {HOW_TO_DECRYPT}"),
            (Err(error), Some(password)) => {
                bail!("{}, or the file is damaged: {error}", wrong_password(password))
            }
        };
        for (_, entry) in store.entries() {
            match entry {
                KeyStoreEntry::PrivateKeyChain(chain) => {
                    self.add(KEY, chain.key().as_der(), None)?;
                    chain
                        .certs()
                        .iter()
                        .try_for_each(|it| self.add(CERTIFICATE, it.as_der(), None))?;
                }
                KeyStoreEntry::Certificate(it) => self.add(CERTIFICATE, it.as_der(), None)?,
                KeyStoreEntry::Secret(_) => {}
            }
        }
        Ok(())
    }
}

/// DER does not say what it holds.
fn label_of(der: &[u8]) -> &'static str {
    if <CertificateList>::from_der(der).is_ok() {
        REVOCATION_LIST
    } else if CertReq::from_der(der).is_ok() {
        REQUEST
    } else if ContentInfo::from_der(der).is_ok() {
        PKCS7
    } else if EncryptedPrivateKeyInfoRef::from_der(der).is_ok() {
        ENCRYPTED_KEY
    } else if x509_cert::Certificate::from_der(der).is_ok() {
        CERTIFICATE
    } else {
        KEY
    }
}

fn decrypt(der: &[u8], password: Option<&str>) -> anyhow::Result<PrivateKey> {
    let password = password.with_context(|| format!("its key is encrypted; {HOW_TO_DECRYPT}"))?;
    let plain =
        EncryptedPrivateKeyInfoRef::from_der(der).ok().and_then(|it| it.decrypt(password).ok());
    let plain = plain.with_context(|| {
        format!("{}, or the key is not encrypted with PBES2", wrong_password(password))
    })?;
    Ok(PrivateKey::from_der(plain.as_bytes())?)
}

/// Another tool chose this password, so spaces around it may belong to it, and are not dropped.
fn wrong_password(password: &str) -> &'static str {
    if password.trim() == password {
        "the password is wrong"
    } else {
        "the password is wrong (its file has spaces before or after it)"
    }
}
