//! Certificates and private keys.

use std::time::SystemTime;

use aws_lc_rs::rsa::{
    OAEP_SHA1_MGF1SHA1, OaepPrivateDecryptingKey, OaepPublicEncryptingKey, PrivateDecryptingKey,
    PublicEncryptingKey,
};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use sha2::Sha256;
use x509_cert::der::asn1::BitStringRef;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::name::DirectoryString;
use x509_cert::ext::pkix::{KeyUsage, KeyUsages};
use x509_cert::name::Name;

use super::VerifyError;
use super::pem::{CERTIFICATE, KEY, to_pem};

/// A chain has as many issuers as the verifier follows, and a root.
const MAX_ISSUERS: usize = 7;

/// Splits DER values that stand one after the other.
pub fn der_objects(mut bytes: &[u8]) -> Result<Vec<&[u8]>, VerifyError> {
    let mut objects = Vec::new();
    while !bytes.is_empty() {
        let (_, rest) = AnyRef::from_der_partial(bytes)
            .map_err(|error| VerifyError::new(format_args!("its DER is damaged: {error}")))?;
        objects.push(&bytes[..bytes.len() - rest.len()]);
        bytes = rest;
    }
    Ok(objects)
}

/// Checks a certificate, a list or a request: each is its content, an algorithm and a signature.
pub fn is_signed_by(signed: &[u8], public_key: &[u8]) -> bool {
    let check = || {
        let parts = der_objects(AnyRef::from_der(signed).ok()?.value()).ok()?;
        let [content, algorithm, signature] = parts[..] else { return None };
        let algorithm = AnyRef::from_der(algorithm).ok()?;
        let signature = BitStringRef::from_der(signature).ok()?;
        let public_key = SubjectPublicKeyInfoDer::from(public_key);
        let key = webpki::RawPublicKeyEntity::try_from(&public_key).ok()?;
        webpki::ALL_VERIFICATION_ALGS
            .iter()
            .filter(|known| *known.signature_alg_id() == *algorithm.value())
            .find(|known| key.verify_signature(**known, content, signature.raw_bytes()).is_ok())
    };
    check().is_some()
}

/// A directory names its folders with common names too, and puts the most specific last.
pub fn common_name(subject: &Name) -> Result<String, VerifyError> {
    let last = subject.iter().filter(|part| part.oid == COMMON_NAME).last();
    let name = last.map(|part| DirectoryString::try_from(&part.value)).transpose();
    Ok(name.map_err(VerifyError::new)?.map(|name| name.value().into_owned()).unwrap_or_default())
}

pub fn usable_rsa(public_key: &[u8]) -> Option<rsa::PublicKey> {
    // The second library also refuses a short key.
    PublicEncryptingKey::from_der(public_key).ok()?;
    rsa::PublicKey::from_public_key_der(public_key).ok()
}

/// A certificate that has been read. Only [`Trust`](super::trust::Trust) says whether to believe it.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    /// The subject's common name.
    pub name: String,
    pub begins: SystemTime,
    pub expires: SystemTime,
    /// The CAs' certificates that came with it.
    pub issuers: Vec<Certificate>,
    pub(super) public_key: Vec<u8>,
    pub(super) parsed: x509_cert::Certificate,
    /// The key is here only if it is RSA of a size that we take.
    pub(super) key: Option<rsa::PublicKey>,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self, VerifyError> {
        let unreadable =
            |error| VerifyError::new(format_args!("the certificate is unreadable: {error}"));
        let parsed = x509_cert::Certificate::from_der(der).map_err(unreadable)?;
        let fields = parsed.tbs_certificate();

        let key = fields.subject_public_key_info().to_der().map_err(unreadable)?;
        Ok(Self {
            der: der.to_vec().into(),
            name: common_name(fields.subject())?,
            issuers: Vec::new(),
            begins: SystemTime::UNIX_EPOCH + fields.validity().not_before.to_unix_duration(),
            expires: SystemTime::UNIX_EPOCH + fields.validity().not_after.to_unix_duration(),

            key: usable_rsa(&key),
            public_key: key,
            parsed,
        })
    }

    /// The first, with the others as its issuers.
    pub fn with_issuers(chain: Vec<Self>) -> Result<Self, VerifyError> {
        let mut chain = chain.into_iter();
        let first = chain.next().ok_or_else(|| VerifyError::new("there is no certificate"))?;
        Ok(Self {
            issuers: chain
                .filter(|it| it.is_authority() && !it.is_root())
                .take(MAX_ISSUERS)
                .collect(),
            ..first
        })
    }

    /// From certificates that stand one after the other, as `chain` gives them.
    pub fn from_chain(chain: &[u8]) -> Result<Self, VerifyError> {
        let chain = der_objects(chain)?.into_iter().take(1 + MAX_ISSUERS).map(Self::from_der);
        Self::with_issuers(chain.collect::<Result<_, _>>()?)
    }

    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.issuers)
    }

    pub fn pem(&self) -> String {
        self.chain().map(|it| to_pem(CERTIFICATE, &it.der)).collect()
    }

    pub(super) fn subject(&self) -> &Name {
        self.parsed.tbs_certificate().subject()
    }

    pub(super) fn is_issued_by(&self, ca: &Self) -> bool {
        self.parsed.tbs_certificate().issuer() == ca.subject()
            && is_signed_by(&self.der, &ca.public_key)
    }

    pub(super) fn is_root(&self) -> bool {
        self.is_issued_by(self)
    }

    /// A certificate that lists no usages allows all.
    pub(super) fn may(&self, usage: KeyUsages) -> bool {
        let listed = self.parsed.tbs_certificate().get_extension::<KeyUsage>();
        listed.is_ok_and(|listed| listed.is_none_or(|(_, usages)| usages.0.contains(usage)))
    }

    pub(super) fn is_authority(&self) -> bool {
        let constraints =
            self.parsed.tbs_certificate().get_extension::<x509_cert::ext::pkix::BasicConstraints>();
        matches!(constraints, Ok(Some((_, constraints))) if constraints.ca)
    }

    fn not_rsa(&self) -> VerifyError {
        VerifyError::new(format_args!("the key of {:?} is not RSA of 2048 to 8192 bits", self.name))
    }

    pub(super) fn rsa(&self) -> Result<&rsa::PublicKey, VerifyError> {
        self.key.as_ref().ok_or_else(|| self.not_rsa())
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> Result<bool, VerifyError> {
        Ok(self.rsa()?.pkcs1v15_verify::<Sha256>(message, signature).is_ok())
    }

    /// RSA-OAEP with SHA-1, the one variant that every XML Encryption library has. OAEP does not
    /// rest on the hash's resistance to collisions.
    pub(super) fn wrap(&self, secret: &[u8]) -> Result<Vec<u8>, VerifyError> {
        let key = PublicEncryptingKey::from_der(&self.public_key).map_err(|_| self.not_rsa())?;
        let key = OaepPublicEncryptingKey::new(key).map_err(|_| self.not_rsa())?;
        let mut wrapped = vec![0; key.ciphertext_size()];
        key.encrypt(&OAEP_SHA1_MGF1SHA1, secret, &mut wrapped, None).map_err(|_| self.not_rsa())?;
        Ok(wrapped)
    }
}

pub struct PrivateKey {
    signing: rsa::PrivateKey,
    /// Decryption faces the network, so it is left to an audited constant-time implementation.
    decrypting: OaepPrivateDecryptingKey,
}

impl PrivateKey {
    pub fn from_der(der: &[u8]) -> Result<Self, VerifyError> {
        let read = || {
            let signing = rsa::PrivateKey::from_pkcs8_der(der)
                .ok()
                .or_else(|| rsa::PrivateKey::from_pkcs1_der(der).ok())?;
            let decrypting =
                PrivateDecryptingKey::from_pkcs8(signing.to_pkcs8_der().ok()?.as_bytes()).ok()?;
            Some(Self { signing, decrypting: OaepPrivateDecryptingKey::new(decrypting).ok()? })
        };
        read().ok_or_else(|| VerifyError::new("it is not an RSA key of 2048 to 8192 bits"))
    }

    pub(super) fn pem(&self) -> Result<String, VerifyError> {
        Ok(to_pem(KEY, self.signing.to_pkcs8_der().map_err(VerifyError::new)?.as_bytes()))
    }

    pub fn belongs_to(&self, certificate: &Certificate) -> bool {
        certificate.rsa().is_ok_and(|public| *public == self.signing.to_public_key())
    }

    pub(super) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, VerifyError> {
        self.signing.pkcs1v15_sign::<Sha256>(message).map_err(VerifyError::new)
    }

    pub(super) fn unwrap(&self, wrapped: &[u8]) -> Option<Vec<u8>> {
        let mut secret = vec![0; self.decrypting.min_output_size()];
        Some(
            self.decrypting.decrypt(&OAEP_SHA1_MGF1SHA1, wrapped, &mut secret, None).ok()?.to_vec(),
        )
    }
}

/// What a node holds of itself, or of one of its applications.
pub struct Identity {
    pub certificate: Certificate,

    pub key: PrivateKey,
    /// These keys are from before renewals. They only open what was already on its way.
    pub retired: Vec<PrivateKey>,
}

impl Identity {
    pub(super) fn unwrap(&self, wrapped: &[u8]) -> Option<Vec<u8>> {
        [&self.key].into_iter().chain(&self.retired).find_map(|key| key.unwrap(wrapped))
    }
}
