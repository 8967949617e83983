//! TLS towards a server that is not a neighbour: a service, a callback, or a node seen by a client.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

/// A certificate chain and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

pub fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// Trusts `ca` alone if there is one, else what the system trusts.
pub fn connector(ca: Option<&str>, identity: Option<&Identity>) -> anyhow::Result<TlsConnector> {
    let pinned = ca.map(certificates).transpose().context("cannot use the CA")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        pinned.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .context("there is no CA to trust; name one")?;
    let verifier = Arc::new(ChainedOrPinned { chains, pinned: pinned.unwrap_or_default() });
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let config = match identity {
        Some(Identity { certificate, key }) => {
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                .context("the client key is not an unencrypted PEM key")?;
            let chain = certificates(certificate).context("cannot use the client certificate")?;
            builder
                .with_client_auth_cert(chain, key)
                .context("cannot use the client certificate with its key")?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// webpki refuses a self-signed certificate as a server's own, and many services have just that.
/// So the very certificate that was configured is accepted too.
#[derive(Debug)]
struct ChainedOrPinned {
    chains: Arc<WebPkiServerVerifier>,
    pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for ChainedOrPinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned == leaf) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
