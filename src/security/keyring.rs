//! A node's keys and what it knows of others'. Any change makes a new keyring, so no cache outlives it.

mod held;
mod key_envelope;
mod proof;
mod sealed;
mod signature;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use minicbor::bytes::ByteVec;
use sha2::{Digest, Sha256};

use self::held::Held;
use self::key_envelope::KeyEnvelopes;
use self::sealed::ContentKeys;
use super::cache::Cache;
use super::directory::{BulletinSource, Directory};
use super::identity::Identity;
use super::public::PublicFiles;
use super::trust::{CertificateStanding, Trust};
use super::{Certificate, NodeFolder, VerifyError};
use crate::model::{Address, Bulletin, Name, NodeName, Principal, Refusal, Timestamp};
use crate::topology::Topology;

pub use self::key_envelope::Opener;
pub use self::proof::verify_proof;
pub use self::sealed::{Sealed, Unsigned};

/// A certificate is checked again this often, so its expiry is noticed this late at most.
pub(super) const RECHECK: Duration = Duration::from_mins(10);

pub const EXPIRY_WARNING: Duration = Duration::from_hours(30 * 24);

pub struct Keyring {
    pub(super) me: NodeName,
    topology: Arc<Topology>,
    held: Arc<Held>,
    trust: Trust,
    directory: Directory,
    /// Certificates that passed, by their digest and the days of age that they were allowed.
    vouched: Cache<([u8; 32], u64), Arc<Certificate>>,
    /// Signatures that hold, since several messages may bring the same one.
    pub(super) verified: Cache<[u8; 32], ()>,
    pub(super) key_envelopes: KeyEnvelopes,
    pub(super) content_keys: ContentKeys,
    /// Those of this node whose certificates are revoked.
    revoked: BTreeSet<Principal>,
}

impl Keyring {
    pub fn load(
        folder: &NodeFolder,
        me: &NodeName,
        topology: &Arc<Topology>,
    ) -> anyhow::Result<Self> {
        let keys = Self::assemble(folder, &PublicFiles::read(folder)?, me, topology)?;
        let node = Principal::Node(me.clone());
        keys.trust
            .check(&keys.identity(&node)?.certificate, Duration::ZERO)
            .with_context(|| format!("cannot use {}", folder.of(&node).certificate().display()))?;
        Ok(keys)
    }

    pub(super) fn assemble(
        folder: &NodeFolder,
        public: &PublicFiles,
        me: &NodeName,
        topology: &Arc<Topology>,
    ) -> anyhow::Result<Self> {
        let held = Held::read(folder, &public.peers, me, topology)?;
        let mut trust = public.trust()?;
        trust.learn_intermediates(&held.issuers);
        let directory = Directory::new(&mut trust);
        Ok(Self::new(me, topology, held.into(), trust, directory))
    }

    fn new(
        me: &NodeName,
        topology: &Arc<Topology>,
        held: Arc<Held>,
        trust: Trust,
        directory: Directory,
    ) -> Self {
        let revoked = held
            .identities
            .iter()
            .filter(|(_, it)| trust.standing(&it.certificate) == CertificateStanding::Revoked);
        Self {
            revoked: revoked.map(|(principal, _)| principal.clone()).collect(),
            me: me.clone(),
            topology: topology.clone(),
            vouched: Cache::lasting(RECHECK),
            verified: Cache::lasting(RECHECK),
            key_envelopes: KeyEnvelopes::default(),
            content_keys: ContentKeys::default(),
            held,
            trust,
            directory,
        }
    }

    /// The same with these bulletins, if any is news, and with this node's own announcement.
    pub fn learn(
        &self,
        bulletins: Vec<Bulletin>,
        source: BulletinSource,
    ) -> (Option<Self>, Vec<VerifyError>) {
        let mut trust = self.trust.clone();
        let mut directory = self.directory.clone();
        let mut refused = directory.learn(bulletins, source, &mut trust, &self.topology);
        refused.extend(
            self.announcement(&directory)
                .and_then(|own| {
                    let refused = directory.learn(
                        Vec::from_iter(own),
                        BulletinSource::Store,
                        &mut trust,
                        &self.topology,
                    );
                    refused.into_iter().next().map_or(Ok(()), Err)
                })
                .err()
                .filter(|_| source == BulletinSource::Store),
        );
        let is_news = directory.digest() != self.directory.digest();
        (
            is_news
                .then(|| Self::new(&self.me, &self.topology, self.held.clone(), trust, directory)),
            refused,
        )
    }

    /// Makes this node's announcement, unless the directory has it.
    fn announcement(&self, directory: &Directory) -> Result<Option<Bulletin>, VerifyError> {
        let me = self.identity(&Principal::Node(self.me.clone()))?;
        let applications = self
            .own_certificates()
            .filter(|(principal, _)| self.topology.is_in_a_policy(principal));
        let own =
            [&me.certificate].into_iter().chain(applications.map(|(_, certificate)| certificate));
        let mut certificates = Vec::<ByteVec>::new();
        for certificate in own {
            let issuers = self
                .trust
                .check_undated(certificate)
                .unwrap_or_else(|_| certificate.issuers.clone());
            for der in [certificate].into_iter().chain(&issuers).map(|it| it.der.to_vec().into()) {
                if !certificates.contains(&der) {
                    certificates.push(der);
                }
            }
        }
        directory.announce(&self.me, certificates, &me.key)
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub(super) fn trust(&self) -> &Trust {
        &self.trust
    }

    /// The node's certificate chain and key in PEM.
    pub fn tls(&self) -> Result<(String, String), VerifyError> {
        let me = self.identity(&Principal::Node(self.me.clone()))?;
        Ok((me.certificate.pem(), me.key.pem()?))
    }

    pub(super) fn own_certificates(&self) -> impl Iterator<Item = (&Principal, &Certificate)> {
        self.held.identities.iter().map(|(principal, identity)| (principal, &identity.certificate))
    }

    pub(super) fn misplaced_keys(&self) -> &[String] {
        &self.held.misplaced_keys
    }

    pub(super) fn list_warnings(&self) -> impl Iterator<Item = String> {
        let stale = self.trust.lists().iter().filter_map(|list| {
            let due = Timestamp::from(list.next_update.filter(|due| *due < SystemTime::now())?);
            Some(format!(
                "the revocation list of \"{}\" has been out of date since {due}; \
                 it still counts, but get the current one",
                list.issuer
            ))
        });
        let strange = self.directory.strange_issuers().iter().map(|issuer| {
            format!(
                "no CA that this node knows has signed the revocation list of \"{issuer}\", \
                 so it is not passed on"
            )
        });
        stale.chain(strange)
    }

    /// Lists what is amiss with the keys, but does not keep the node from running.
    pub fn warnings(&self) -> Vec<String> {
        let certificates = self.own_certificates().filter_map(|(principal, certificate)| {
            if self.revoked.contains(principal) {
                return Some(format!(
                    "the certificate of {principal} is revoked, so it can do nothing; \
                     give it a new key"
                ));
            }
            (certificate.expires < SystemTime::now() + EXPIRY_WARNING).then(|| {
                format!(
                    "the certificate of {principal} expires at {}; \
                     renew it with `waystation keys` or `waystation enrol`",
                    Timestamp::from(certificate.expires)
                )
            })
        });
        certificates
            .chain(self.list_warnings())
            .chain(self.held.misplaced_keys.clone())
            .chain(self.held.weak_passwords.clone())
            .collect()
    }

    /// An application whose certificate is revoked may do nothing, however it logs in.
    pub fn check_unrevoked(&self, application: &Address) -> Result<(), Refusal> {
        match !self.revoked.is_empty()
            && self.revoked.contains(&Principal::Application(application.clone()))
        {
            true => Err(Refusal::Unauthenticated(format!(
                "the certificate of {application} is revoked"
            ))),
            false => Ok(()),
        }
    }

    pub fn expiries(&self) -> impl Iterator<Item = (&Principal, SystemTime)> {
        self.own_certificates().map(|(principal, certificate)| (principal, certificate.expires))
    }

    pub fn accepts_password(&self, application: &Name, digest: &[u8; 32]) -> bool {
        self.held.password_digests.get(application).is_some_and(|known| {
            aws_lc_rs::constant_time::verify_slices_are_equal(known, digest).is_ok()
        })
    }

    /// Checks a certificate in DER, with any issuers after it. It passes if it was good `age` ago
    /// and is not revoked, whomever it names.
    pub fn vouch(&self, der: &[u8], age: Duration) -> Result<Arc<Certificate>, VerifyError> {
        let days = age.as_secs().div_ceil(24 * 3600);
        self.vouched.get_or_make((Sha256::digest(der).into(), days), || {
            let certificate = Certificate::from_chain(der)?;
            self.trust.check(&certificate, age)?;
            Ok(certificate.into())
        })
    }

    /// Does as `vouch`, for a certificate that must be this principal's.
    pub fn vouch_for(
        &self,
        principal: &Principal,
        der: &[u8],
        age: Duration,
    ) -> Result<Arc<Certificate>, VerifyError> {
        let certificate = self.vouch(der, age)?;
        if certificate.name != self.topology.certificate_name(principal) {
            let found = &certificate.name;
            return Err(VerifyError::new(format_args!(
                "the certificate is that of {found:?}, not of `{principal}`"
            )));
        }
        Ok(certificate)
    }

    /// What its node has announced comes first, since that node is sure to have the key.
    fn candidates(&self, principal: &Principal) -> impl Iterator<Item = &Certificate> {
        let name = self.topology.certificate_name(principal);
        let held = self.held.identities.get(principal).map(|identity| &identity.certificate);
        let listed = self.held.peers.get(&name).into_iter().flatten();
        let announced = self
            .directory
            .certificates_of(principal.node())
            .iter()
            .filter(move |it| it.name == name);
        held.into_iter().chain(announced).chain(listed)
    }

    /// The certificate to encrypt for.
    pub fn certificate_of(&self, principal: &Principal) -> Result<Arc<Certificate>, VerifyError> {
        let mut fault = None;
        for candidate in self.candidates(principal) {
            match self.vouch(&candidate.der, Duration::ZERO) {
                Ok(certificate) => return Ok(certificate),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        Err(fault.unwrap_or_else(|| VerifyError::new(format_args!(
"the peers.pem of `{}` has no certificate of `{principal}`, and `{}` has not announced one that is valid", self.me, principal.node()
))))
    }

    pub fn is_revoked(&self, principal: &Principal) -> bool {
        self.candidates(principal)
            .next()
            .is_some_and(|it| self.trust.standing(it) == CertificateStanding::Revoked)
    }

    /// Gives the node's certificate too.
    pub fn sign_as_node(&self, message: &[u8]) -> Result<(Vec<u8>, Vec<u8>), VerifyError> {
        let me = self.identity(&Principal::Node(self.me.clone()))?;
        Ok((me.certificate.der.to_vec(), me.key.sign(message)?))
    }

    pub fn verify_node(
        &self,
        node: &NodeName,
        message: &[u8],
        certificate: Vec<u8>,
        signature: Vec<u8>,
    ) -> Result<(), VerifyError> {
        let certificate =
            self.vouch_for(&Principal::Node(node.clone()), &certificate, Duration::MAX)?;
        certificate
            .has_signed(message, &signature)?
            .then_some(())
            .ok_or_else(|| VerifyError::new("its signature does not verify"))
    }

    pub(super) fn identity(&self, principal: &Principal) -> Result<&Identity, VerifyError> {
        let missing =
            || VerifyError::new(format_args!("node `{}` holds no key of `{principal}`", self.me));
        self.held.identities.get(principal).ok_or_else(missing)
    }
}
