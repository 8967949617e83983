//! The topology and keys in force, and who a caller is by them. A reload replaces the whole of it.

mod expiries;
mod signing;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use self::signing::Parties;
use self::signing::Signing;
use crate::engine::access::{Caller, Proof, Rights};
use crate::model::{Address, Name, NodeName, Payload, Principal, Refusal};
use crate::net::tls;
use crate::security::codec::Codec;
use crate::security::{Keyring, NodeFolder, VerifyError};
use crate::soap::inspect::inspect;
use crate::topology::{EndpointSettings, LinkSettings, NodeSettings, Topology};

/// The most that is held whole of a payload in a queue service request, or of a service's answer.
const MAX_HELD_BYTES: u64 = 64 << 20;

/// What an application shows.
pub struct Credentials {
    /// A name and a password.
    pub login: Option<(String, String)>,
    /// The one whose key it has shown that it holds, and then its issuers. None is checked yet.
    pub certificate: Option<Bytes>,
}

#[derive(Clone)]
pub struct ActiveConfig {
    pub me: NodeName,
    pub rights: Rights,
    pub settings: NodeSettings,
    /// This node's own, by neighbour.
    pub links: HashMap<NodeName, LinkSettings>,
    signing: Arc<Signing>,
    pub acceptor: Option<TlsAcceptor>,
    /// The endpoints by path, less any last `/`. They can grant an identity, so they change with rights.
    pub endpoints: HashMap<String, Vec<(Name, EndpointSettings)>>,
    /// What each endpoint with `acknowledge` answers.
    pub acknowledgements: HashMap<Name, Payload>,
    by_certificate_name: HashMap<String, Principal>,
    queue_expiries: Vec<expiries::Expiry>,
}

impl ActiveConfig {
    pub fn load(
        me: &NodeName,
        topology: Arc<Topology>,
        keys: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let mut endpoints = HashMap::<_, Vec<_>>::new();
        let mut acknowledgements = HashMap::new();
        for (name, endpoint) in &topology.node(me)?.endpoints {
            if let Some(file) = &endpoint.acknowledge {
                let answer = read_acknowledgement(&topology.folder.join(file));
                acknowledgements.insert(
                    name.clone(),
                    answer.with_context(|| format!("in the endpoint `{name}`"))?,
                );
            }
            let path = endpoint.path(name).trim_end_matches('/').to_owned();
            endpoints.entry(path).or_default().push((name.clone(), endpoint.clone()));
        }
        let keys = keys
            .map(|folder| Keyring::load(&NodeFolder(folder.to_owned()), me, &topology))
            .transpose()?;
        if keys.is_none() && topology.policies().next().is_some() {
            tracing::warn!(
                "without --keys, this node refuses every message for a queue that has a policy"
            );
        }
        let named = topology
            .principals()
            .map(|principal| (topology.certificate_name(&principal), principal));
        Ok(Self {
            me: me.clone(),
            signing: Arc::default(),
            endpoints,
            acknowledgements,
            queue_expiries: expiries::of_queues(topology.node(me)?, &topology.folder),
            settings: topology.node(me)?.clone(),
            links: topology
                .links
                .iter()
                .filter_map(|link| Some((link.other_end(me)?.clone(), link.clone())))
                .collect(),
            by_certificate_name: named.collect(),
            acceptor: keys.as_ref().map(|keys| tls::acceptor(&identity(keys)?)).transpose()?,
            rights: Rights { topology, keys: keys.map(Arc::new) },
        })
    }

    pub fn has_keys(&self) -> bool {
        self.rights.keys.is_some()
    }

    pub fn keys(&self) -> Result<&Keyring, VerifyError> {
        let missing = || {
            VerifyError::new(format_args!(
                "a policy needs keys, and node `{}` runs without --keys",
                self.me
            ))
        };
        self.rights.keys.as_deref().ok_or_else(missing)
    }

    pub fn codec(&self) -> Codec<'_> {
        Codec { me: &self.me, keys: self.rights.keys.as_deref() }
    }

    pub fn max_held_bytes(&self) -> u64 {
        self.rights.topology.limits.message_size.as_u64().min(MAX_HELD_BYTES)
    }

    /// The limit on our own envelopes: the largest message in base64, beside a full batch of others.
    pub fn max_envelope_bytes(&self) -> u64 {
        self.max_held_bytes() * 3 / 2 + (16 << 20)
    }

    /// A certificate is checked at each request, so a revocation also ends open connections.
    fn certified(&self, keys: &Keyring, der: Option<&Bytes>) -> Result<&Principal, Refusal> {
        let der = der.ok_or(Refusal::Anonymous)?;
        let certificate = keys
            .vouch(der, Duration::ZERO)
            .map_err(|error| Refusal::Unauthenticated(error.to_string()))?;
        let stranger = || {
            Refusal::Unauthenticated(format!(
                "the topology has nobody with the certificate name {:?}",
                certificate.name
            ))
        };
        self.by_certificate_name.get(&certificate.name).ok_or_else(stranger)
    }

    pub(super) fn identify(
        &self,
        Credentials { login, certificate }: Credentials,
    ) -> Result<Caller, Refusal> {
        let caller = |name: &Name, proof| Caller { address: Address::new(name, &self.me), proof };
        let Some(keys) = &self.rights.keys else {
            let name = login.map_or_else(Name::anonymous, |(user, _)| unchecked_name(&user));
            return Ok(caller(&name, Proof::Word));
        };
        match (self.certified(keys, certificate.as_ref()), login) {
            (Ok(Principal::Application(address)), _) if address.node == self.me => {
                Ok(caller(&address.name, Proof::Certificate(certificate.unwrap_or_default())))
            }
            (_, Some((user, password))) => {
                let digest = Sha256::digest(password).into();
                let name = user.parse().ok().filter(|name| keys.accepts_password(name, &digest));
                // The name is not quoted: it may be a password in the wrong field.
                let wrong = || {
                    Refusal::Unauthenticated("the application's name or password is wrong".into())
                };
                let caller = caller(&name.ok_or_else(wrong)?, Proof::PasswordDigest(digest));
                keys.check_unrevoked(&caller.address).map(|()| caller)
            }
            (Ok(other), None) => Err(Refusal::Unauthenticated(format!(
                "`{other}` is no application of node `{}`",
                self.me
            ))),
            (Err(refusal), None) => Err(refusal),
        }
    }

    /// The node at the other end of a socket. Without keys it is unknown, and may be any.
    pub fn identify_peer(&self, certificate: Option<&Bytes>) -> Result<Option<&NodeName>, Refusal> {
        let Some(keys) = &self.rights.keys else { return Ok(None) };
        match self.certified(keys, certificate)? {
            Principal::Node(node) => Ok(Some(node)),
            Principal::Application(address) => {
                Err(Refusal::Forbidden(format!("{address} is not a node")))
            }
        }
    }

    /// It completes a handshake only with a server whose chain passes `check`, whichever host answers.
    pub fn connector(
        &self,
        check: impl Fn(&[u8]) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> anyhow::Result<TlsConnector> {
        tls::checking_connector(&identity(self.keys()?)?, check)
    }

    pub fn check_neighbour(&self, neighbour: &NodeName, chain: &[u8]) -> Result<(), VerifyError> {
        self.keys()?.vouch_for(&Principal::Node(neighbour.clone()), chain, Duration::ZERO).map(drop)
    }
}

/// The file goes as it is. An envelope is labelled by its SOAP version, and any other by its name.
fn read_acknowledgement(file: &Path) -> anyhow::Result<Payload> {
    let body = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let payload = Payload { body: body.into(), ..Payload::default() };
    let media = match (inspect(&payload), file.extension().and_then(|it| it.to_str())) {
        (Ok(summary), _) => {
            return Ok(Payload { soap_action: None, ..payload.labelled(summary.version) });
        }
        (Err(refused), _) if memchr::memmem::find(&payload.body, b"Envelope").is_some() => {
            anyhow::bail!("{} is a broken envelope: {}", file.display(), refused.refusal)
        }
        (_, Some("json")) => "application/json",
        (_, Some("xml")) => "text/xml",
        _ => "text/plain",
    };
    Ok(Payload { content_type: Some(media.into()), ..payload })
}

fn identity(keys: &Keyring) -> Result<tls::Identity, VerifyError> {
    keys.tls().map(|(certificate, key)| tls::Identity { certificate, key })
}

fn unchecked_name(user: &str) -> Name {
    let as_it_is = user.parse().ok().filter(|name: &Name| !name.is_reserved());
    // Such as `CORP\orders`: a name meant for the service, which must still tell senders apart.
    as_it_is.unwrap_or_else(|| Name::standing_for(&Sha256::digest(user).into()))
}
