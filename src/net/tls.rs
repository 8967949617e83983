//! TLS for clients and servers. Whom to believe is the caller's business.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::der::Decode;

/// A certificate chain and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    fn parse(&self) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .context("the client key is not an unencrypted PEM key")?;
        Ok((certificates(&self.certificate).context("cannot use the client certificate")?, key))
    }
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}

fn provider() -> Arc<CryptoProvider> {
    crypto::aws_lc_rs::default_provider().into()
}

/// Trusts `ca` alone if there is one, else what the system trusts.
pub fn connector(ca: Option<&str>, identity: Option<&Identity>) -> anyhow::Result<TlsConnector> {
    let system = ca.is_none().then(rustls_native_certs::load_native_certs);
    connector_trusting(ca, system.map_or(Vec::new(), |system| system.certs), identity)
}

/// Trusts `ca` beside what the system trusts.
pub fn wide_connector(
    ca: Option<&str>,
    identity: Option<&Identity>,
) -> anyhow::Result<TlsConnector> {
    connector_trusting(ca, rustls_native_certs::load_native_certs().certs, identity)
}

/// When each certificate in a PEM text ends.
pub fn expiries(pem: &str) -> Vec<SystemTime> {
    let end_of = |der: &CertificateDer| {
        let certificate = x509_cert::Certificate::from_der(der).ok()?;
        let end = certificate.tbs_certificate().validity().not_after;
        Some(SystemTime::UNIX_EPOCH + end.to_unix_duration())
    };
    certificates(pem).unwrap_or_default().iter().filter_map(end_of).collect()
}

fn connector_trusting(
    ca: Option<&str>,
    others: Vec<CertificateDer<'static>>,
    identity: Option<&Identity>,
) -> anyhow::Result<TlsConnector> {
    let pinned = ca.map(certificates).transpose().context("cannot use the CA")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pinned.iter().flatten().cloned().chain(others));
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .context("there is no CA to trust; name one")?;
    connector_with(identity, move |leaf, chain, name, now| {
        // webpki refuses a self-signed certificate as a server's own, and many services have just
        // that. So the very certificate that was configured is accepted too.
        if pinned.iter().flatten().any(|pinned| pinned == leaf) {
            return Ok(());
        }
        chains.verify_server_cert(leaf, chain, name, &[], now).map(drop)
    })
}

/// Trusts any server, so it protects only against those who listen. It is for where the other
/// choice is no TLS at all.
pub fn unverified_connector() -> anyhow::Result<TlsConnector> {
    connector_with(None, |_, _, _, _| Ok(()))
}

/// A chain as one run of DER.
pub(super) fn join<'a>(chain: impl IntoIterator<Item = &'a CertificateDer<'a>>) -> Vec<u8> {
    chain.into_iter().flat_map(|der| der.iter().copied()).collect()
}

/// Trusts the servers whose chains pass `check`.
pub fn checking_connector(
    identity: &Identity,
    check: impl Fn(&[u8]) -> anyhow::Result<()> + Send + Sync + 'static,
) -> anyhow::Result<TlsConnector> {
    connector_with(Some(identity), move |leaf, issuers, _, _| {
        check(&join([leaf].into_iter().chain(issuers)))
            .map_err(|error| Error::General(format!("{error:#}")))
    })
}

fn connector_with(
    identity: Option<&Identity>,
    judge: impl Fn(&CertificateDer, &[CertificateDer], &ServerName, UnixTime) -> Result<(), Error>
    + Send
    + Sync
    + 'static,
) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier(judge)));
    let config = match identity.map(Identity::parse).transpose()? {
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .context("cannot use the client certificate with its key")?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// It takes any client, and makes one that shows a certificate prove that it has the key. The
/// handler judges the certificate, so that a refusal is a fault and not a bare TLS alert.
pub fn acceptor(identity: &Identity) -> anyhow::Result<TlsAcceptor> {
    let (chain, key) = identity.parse()?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(Verifier(())))
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

struct Verifier<Judge>(Judge);

impl<Judge> fmt::Debug for Verifier<Judge> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}

/// The part of a verifier that checks that the peer holds its certificate's key.
macro_rules! verify_handshake_signatures {
    ($($version:ident),+) => {
        $(fn $version(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::$version(message, leaf, signed, &provider().signature_verification_algorithms)
        })+

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            provider().signature_verification_algorithms.supported_schemes()
        }
    };
}

impl<Judge> ServerCertVerifier for Verifier<Judge>
where
    Judge: Fn(&CertificateDer, &[CertificateDer], &ServerName, UnixTime) -> Result<(), Error>
        + Send
        + Sync,
{
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0(leaf, chain, name, now).map(|()| ServerCertVerified::assertion())
    }

    verify_handshake_signatures!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for Verifier<()> {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_handshake_signatures!(verify_tls12_signature, verify_tls13_signature);
}
