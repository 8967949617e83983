//! The latest bulletin on each subject, and the rules by which one is believed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use minicbor::bytes::ByteVec;
use sha2::{Digest, Sha256};

use super::identity::PrivateKey;
use super::trust::{Attributed, CertificateStanding, Pruned};
use super::{Certificate, RevocationList, Trust, VerifyError};
use crate::model::{Bulletin, Edition, NodeName, Principal, Subject, Timestamp, Token};
use crate::topology::Topology;

/// A node's own, its applications' and their issuers'.
const MAX_CERTIFICATES: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BulletinSource {
    Neighbour,
    /// It was in date when it was first believed, and a wrong clock must not lose it.
    Store,
}

struct Entry {
    edition: Edition,
    bulletin: Bulletin,
    /// An announcement's certificates, with its signer's first.
    certificates: Vec<Certificate>,
}

#[derive(Clone)]
pub struct Directory {
    entries: BTreeMap<Subject, Arc<Entry>>,
    /// The subjects of replaced lists that are no longer needed, so that the store can drop them.
    obsolete: BTreeSet<Subject>,
    strange_issuers: Vec<String>,
    generation: Token,
}

impl Directory {
    /// The directory starts with the lists that `trust` has.
    pub(super) fn new(trust: &mut Trust) -> Self {
        let mut directory = Self {
            entries: BTreeMap::new(),
            obsolete: BTreeSet::new(),
            strange_issuers: Vec::new(),
            generation: Token::default(),
        };
        directory.review(trust);
        directory
    }

    /// Gives why any were refused.
    pub(super) fn learn(
        &mut self,
        bulletins: Vec<Bulletin>,
        source: BulletinSource,
        trust: &mut Trust,
        topology: &Topology,
    ) -> Vec<VerifyError> {
        let mut refused = Vec::new();
        let mut announcements = Vec::new();
        // Lists first, since they may undo an announcement that stands in the way of a true one.
        for bulletin in bulletins {
            match bulletin {
                Bulletin::Revocations { list, issuers } => {
                    refused.extend(learn_list(&list, &issuers, trust).err())
                }
                announcement => announcements.push(announcement),
            }
        }
        self.review(trust);
        for announcement in announcements {
            refused.extend(self.learn_announcement(announcement, source, trust, topology).err());
        }
        // A list of the folder's may have waited for its CA to be announced.
        if !self.strange_issuers.is_empty() {
            self.review(trust);
        }
        refused
    }

    fn review(&mut self, trust: &mut Trust) {
        let Pruned { kept, dropped, strangers } = trust.prune_lists();
        for subject in dropped {
            self.entries.remove(&subject);
            self.obsolete.insert(subject);
        }
        let mut has_changed = false;
        for Attributed { subject, list, issuers } in kept {
            self.obsolete.remove(&subject);
            if self.is_news(&subject, &list.edition) {
                let issuers = issuers.iter().map(|ca| ca.der.to_vec().into()).collect();
                let bulletin = Bulletin::Revocations { list: list.der.clone().into(), issuers };
                self.entries.insert(
                    subject,
                    Entry { edition: list.edition.clone(), bulletin, certificates: Vec::new() }
                        .into(),
                );
                has_changed = true;
            }
        }
        if has_changed {
            self.entries.retain(|_, entry| {
                entry
                    .certificates
                    .first()
                    .is_none_or(|signer| trust.standing(signer) != CertificateStanding::Revoked)
            });
        }
        self.strange_issuers = strangers.iter().map(|list| list.issuer.to_string()).collect();
        self.generation = Token::random(&mut fastrand::Rng::new());
    }

    fn learn_announcement(
        &mut self,
        bulletin: Bulletin,
        source: BulletinSource,
        trust: &mut Trust,
        topology: &Topology,
    ) -> Result<(), VerifyError> {
        let Bulletin::Announcement { node, edition, certificates, signature } = &bulletin else {
            return Ok(());
        };
        let subject = Subject::Node(node.clone());
        // A new site is often up before this node has the file that names it.
        if topology.node(node).is_err() || !self.is_news(&subject, &Edition::from(*edition)) {
            return Ok(());
        }
        let refuse = |cause: &dyn std::fmt::Display| {
            VerifyError::new(format_args!("an announcement of `{node}`: {cause}"))
        };
        let (authorities, leaves): (Vec<_>, Vec<_>) =
            parse(certificates)?.into_iter().partition(Certificate::is_authority);
        let mut leaves =
            leaves.into_iter().map(|leaf| Certificate { issuers: authorities.clone(), ..leaf });
        let signer = leaves.next().ok_or_else(|| refuse(&"it has no certificate"))?;
        if signer.name != topology.certificate_name(&Principal::Node(node.clone())) {
            return Err(refuse(&format_args!("it is signed by {:?}", signer.name)));
        }
        let issuers = match source {
            BulletinSource::Neighbour => trust.check_at(&signer, SystemTime::now()),
            BulletinSource::Store => trust.check_undated(&signer),
        };
        let issuers = issuers.map_err(|error| refuse(&error))?;
        if !signer.has_signed(&signed_text(node, *edition, certificates), signature)? {
            return Err(refuse(&"its signature does not verify"));
        }
        // The others are checked when they are used, each for the name that the topology then gives it.
        trust.learn_intermediates(&issuers);
        let mut kept = vec![Certificate { issuers, ..signer }];
        for leaf in leaves {
            let issuers = trust.check_undated(&leaf).unwrap_or_default();
            trust.learn_intermediates(&issuers);
            kept.push(Certificate { issuers, ..leaf });
        }
        self.entries.insert(
            subject,
            Entry { edition: Edition::from(*edition), certificates: kept, bulletin }.into(),
        );
        Ok(())
    }

    /// Makes an announcement, unless the directory says the same already.
    pub(super) fn announce(
        &self,
        node: &NodeName,
        certificates: Vec<ByteVec>,
        key: &PrivateKey,
    ) -> Result<Option<Bulletin>, VerifyError> {
        let last = match self.get(&Subject::Node(node.clone())) {
            Some(Bulletin::Announcement { certificates: known, .. }) if *known == certificates => {
                return Ok(None);
            }
            Some(Bulletin::Announcement { edition, .. }) => *edition,
            _ => 0,
        };
        // The clock only spares a rebuilt node the round in which it hears its old edition and outbids it.
        let edition = Timestamp::from(SystemTime::now()).0.max(last.saturating_add(1));
        let signature = key.sign(&signed_text(node, edition, &certificates))?.into();
        Ok(Some(Bulletin::Announcement { node: node.clone(), edition, certificates, signature }))
    }

    pub fn is_news(&self, subject: &Subject, edition: &Edition) -> bool {
        self.entries.get(subject).is_none_or(|known| known.edition < *edition)
    }

    pub fn get(&self, subject: &Subject) -> Option<&Bulletin> {
        self.entries.get(subject).map(|entry| &entry.bulletin)
    }

    pub fn index(&self) -> impl Iterator<Item = (&Subject, &Edition)> {
        self.entries.iter().map(|(subject, entry)| (subject, &entry.edition))
    }

    pub fn bulletins(&self) -> impl Iterator<Item = (&Subject, &Bulletin)> {
        self.entries.iter().map(|(subject, entry)| (subject, &entry.bulletin))
    }

    pub fn obsolete(&self) -> impl Iterator<Item = &Subject> {
        self.obsolete.iter()
    }

    pub fn digest(&self) -> Token {
        let add = |digest: Sha256, (subject, edition)| {
            digest.chain_update(format!("{subject} {edition}\n"))
        };
        Token::of_digest(self.index().fold(Sha256::new(), add).finalize().into())
    }

    pub fn generation(&self) -> Token {
        self.generation
    }

    pub(super) fn certificates_of(&self, node: &NodeName) -> &[Certificate] {
        self.entries.get(&Subject::Node(node.clone())).map_or(&[], |entry| &entry.certificates)
    }

    /// The issuers of lists that no known CA has signed.
    pub(super) fn strange_issuers(&self) -> &[String] {
        &self.strange_issuers
    }
}

fn learn_list(list: &[u8], issuers: &[ByteVec], trust: &mut Trust) -> Result<(), VerifyError> {
    let list = Arc::new(RevocationList::from_der(list)?);
    let strange = || {
        VerifyError::new(format_args!(
            "the revocation list of \"{}\" is not from this network's CA",
            list.issuer
        ))
    };
    trust.learn_intermediates(
        &trust.attribute(&list, &parse(issuers)?).ok_or_else(strange)?.issuers,
    );
    trust.learn_revocations([list]);
    Ok(())
}

fn parse(certificates: &[ByteVec]) -> Result<Vec<Certificate>, VerifyError> {
    if certificates.len() > MAX_CERTIFICATES {
        return Err(VerifyError::new(format_args!(
            "a bulletin has over {MAX_CERTIFICATES} certificates"
        )));
    }
    certificates.iter().map(|der| Certificate::from_der(der)).collect()
}

/// No XML and no digest begins like this, so it can pass for nothing else that a node signs.
fn signed_text(node: &NodeName, edition: u64, certificates: &[ByteVec]) -> Vec<u8> {
    let mut text = format!("waystation announcement 1\n{node}\n{edition}\n").into_bytes();
    certificates.iter().for_each(|der| text.extend(Sha256::digest(&der[..])));
    text
}
