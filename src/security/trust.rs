//! Whether a certificate comes from one of the network's roots, is in date, and has not been revoked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::pki_types::{TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_cert::ext::pkix::KeyUsages;

use super::revocation::{MAX_GRACE, still_needed};
use super::{Certificate, RevocationList, VerifyError};
use crate::model::{Edition, Subject};

const MAX_DEPTH: usize = 6;

#[derive(Clone)]
pub struct Trust {
    roots: Vec<Certificate>,
    anchors: Vec<TrustAnchor<'static>>,
    /// Certificates that may complete a chain. Being here earns them no trust.
    intermediates: Vec<Certificate>,
    /// Nor does it earn a list any: one counts only against what its signer has issued.
    lists: Vec<Arc<RevocationList>>,
    /// Earlier lists, which name revoked certificates that their CA has since dropped.
    replaced: Vec<Arc<RevocationList>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CertificateStanding {
    Good,
    Revoked,
    OutOfDate,
    Unacceptable,
}

/// A list with its subject, and the CAs between it and a root.
pub struct Attributed {
    pub subject: Subject,
    pub list: Arc<RevocationList>,
    pub issuers: Vec<Certificate>,
}

/// What `prune_lists` has made of the lists.
#[derive(Default)]
pub struct Pruned {
    pub kept: Vec<Attributed>,
    /// The subjects that the dropped lists had, or would have had, as replaced ones.
    pub dropped: Vec<Subject>,
    /// The lists that no known CA has signed. They are kept too.
    pub strangers: Vec<Arc<RevocationList>>,
}

impl Trust {
    pub fn new(roots: &[Certificate]) -> Result<Self, VerifyError> {
        let anchor = |ca: &Certificate| Ok(webpki::anchor_from_trusted_cert(&ca.der)?.to_owned());
        let anchors = roots.iter().map(anchor).collect::<Result<_, webpki::Error>>();
        Ok(Self {
            roots: roots.to_vec(),
            anchors: anchors.map_err(VerifyError::new)?,
            intermediates: Vec::new(),
            lists: Vec::new(),
            replaced: Vec::new(),
        })
    }

    pub fn learn_intermediates<'a>(
        &mut self,
        certificates: impl IntoIterator<Item = &'a Certificate>,
    ) {
        for ca in
            certificates.into_iter().flat_map(Certificate::chain).filter(|it| it.is_authority())
        {
            if !self.intermediates.iter().any(|known| known.der == ca.der) {
                self.intermediates.push(Certificate { issuers: Vec::new(), ..ca.clone() });
            }
        }
    }

    pub fn learn_revocations(&mut self, lists: impl IntoIterator<Item = Arc<RevocationList>>) {
        for list in lists {
            if !self.all_lists().any(|known| known.der == list.der) {
                self.lists.push(list);
            }
        }
    }

    /// Finds the root, or the CA under one, that has signed the list. `shown` may complete the chain.
    pub fn attribute(
        &self,
        list: &Arc<RevocationList>,
        shown: &[Certificate],
    ) -> Option<Attributed> {
        let attributed =
            |ca, issuers| Attributed { subject: list.subject(ca), list: list.clone(), issuers };
        if let Some(root) = self.roots.iter().find(|root| list.is_from(root)) {
            return Some(attributed(root, Vec::new()));
        }
        let known = || {
            shown.iter().take(MAX_DEPTH).chain(&self.intermediates).filter(|it| it.is_authority())
        };
        // The verifier takes no CA as the end of a path. This only decides what is worth keeping.
        known().filter(|ca| list.is_from(ca)).find_map(|signer| {
            let mut issuers = vec![signer.clone()];
            while let Some(last) = issuers.last().filter(|_| issuers.len() <= MAX_DEPTH) {
                if self.roots.iter().any(|root| last.is_issued_by(root)) {
                    return Some(attributed(signer, issuers));
                }
                issuers
                    .push(known().find(|ca| ca.der != last.der && last.is_issued_by(ca))?.clone());
            }
            None
        })
    }

    /// Keeps the latest list on each subject, and the earlier ones that are still needed.
    pub fn prune_lists(&mut self) -> Pruned {
        let mut pruned = Pruned::default();
        let mut by_subject = BTreeMap::<Subject, BTreeMap<Edition, Attributed>>::new();
        for list in self.replaced.iter().chain(&self.lists) {
            match self.attribute(list, &[]) {
                Some(it) => {
                    let editions = by_subject.entry(it.subject.clone()).or_default();
                    editions.entry(list.edition.clone()).or_insert(it);
                }
                None => pruned.strangers.push(list.clone()),
            }
        }
        self.lists = pruned.strangers.clone();
        self.replaced.clear();
        for mut editions in by_subject.into_values() {
            let needed = still_needed(&Vec::from_iter(editions.values().map(|it| &it.list)));
            if let Some((_, latest)) = editions.pop_last() {
                self.lists.push(latest.list.clone());
                pruned.kept.push(latest);
            }
            for (earlier, is_needed) in editions.into_values().zip(needed) {
                let subject = earlier.list.subject_as_replaced(&earlier.subject);
                if is_needed {
                    self.replaced.push(earlier.list.clone());
                    pruned.kept.push(Attributed { subject, ..earlier });
                } else {
                    pruned.dropped.push(subject);
                }
            }
        }
        pruned
    }

    /// The lists that no later one is known to have replaced.
    pub fn lists(&self) -> &[Arc<RevocationList>] {
        &self.lists
    }

    pub fn all_lists(&self) -> impl Iterator<Item = &Arc<RevocationList>> {
        self.lists.iter().chain(&self.replaced)
    }

    /// The lists that could revoke this certificate itself.
    pub fn lists_for(&self, certificate: &Certificate) -> Vec<&RevocationList> {
        let issuers = self.roots.iter().chain(&self.intermediates);
        let issuers = Vec::from_iter(issuers.filter(|ca| certificate.is_issued_by(ca)));
        let lists = self.all_lists().filter(|list| issuers.iter().any(|ca| list.is_from(ca)));
        lists.map(Arc::as_ref).collect()
    }

    /// It must be in date now, or have been `age` ago, when it was used. Revocation has no grace.
    pub fn check(&self, certificate: &Certificate, age: Duration) -> Result<(), VerifyError> {
        let now = SystemTime::now();
        self.check_at(certificate, now.min(certificate.expires.max(now - age.min(MAX_GRACE))))
            .map(drop)
    }

    /// Gives the CAs between it and a root.
    pub fn check_at(
        &self,
        certificate: &Certificate,
        time: SystemTime,
    ) -> Result<Vec<Certificate>, VerifyError> {
        self.verify(certificate, time).map_err(|error| {
            let fault = match error {
                webpki::Error::CertRevoked => "is revoked".into(),
                webpki::Error::CertExpired { .. } => "has expired".into(),
                webpki::Error::CertNotValidYet { .. } => {
                    "is not valid yet; check the clocks".into()
                }
                webpki::Error::UnknownIssuer => "is not from this network's CA".into(),
                webpki::Error::RequiredEkuNotFoundContext(_) => {
                    "does not allow use as a TLS client (clientAuth)".into()
                }
                other => format!("is not acceptable: {other}"),
            };
            VerifyError::new(format_args!("the certificate of {:?} {fault}", certificate.name))
        })
    }

    /// Does as `check_at`, whatever this machine's clock says.
    pub fn check_undated(
        &self,
        certificate: &Certificate,
    ) -> Result<Vec<Certificate>, VerifyError> {
        self.check_at(certificate, within_dates(certificate))
    }

    pub fn standing(&self, certificate: &Certificate) -> CertificateStanding {
        match self.verify(certificate, within_dates(certificate)) {
            Ok(_) if (certificate.begins..=certificate.expires).contains(&SystemTime::now()) => {
                CertificateStanding::Good
            }
            Ok(_)
            | Err(webpki::Error::CertExpired { .. } | webpki::Error::CertNotValidYet { .. }) => {
                CertificateStanding::OutOfDate
            }
            Err(webpki::Error::CertRevoked) => CertificateStanding::Revoked,
            Err(_) => CertificateStanding::Unacceptable,
        }
    }

    fn verify(
        &self,
        certificate: &Certificate,
        time: SystemTime,
    ) -> Result<Vec<Certificate>, webpki::Error> {
        let time = UnixTime::since_unix_epoch(
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        );
        let candidates = Vec::from_iter(certificate.issuers.iter().chain(&self.intermediates));
        let intermediates = Vec::from_iter(candidates.iter().map(|ca| ca.der.clone()));
        let issuers = |path: &VerifiedPath| {
            let find =
                |step: &webpki::Cert| candidates.iter().find(|ca| ca.der == step.der()).copied();
            Vec::from_iter(path.intermediate_certificates().filter_map(find))
        };
        // The verifier's own check takes the first list of a name, whatever its key and its number.
        let unrevoked = |path: &VerifiedPath| {
            let root = self
                .anchors
                .iter()
                .position(|anchor| anchor == path.anchor())
                .map(|index| &self.roots[index]);
            let issuers = issuers(path);
            let serials = [path.end_entity().serial()]
                .into_iter()
                .chain(path.intermediate_certificates().map(|it| it.serial()));
            if !issuers.iter().all(|ca| ca.may(KeyUsages::KeyCertSign)) {
                return Err(webpki::Error::EndEntityUsedAsCa);
            }
            match serials
                .zip(issuers.into_iter().chain(root))
                .any(|(serial, ca)| self.has_revoked(ca, serial))
            {
                true => Err(webpki::Error::CertRevoked),
                false => Ok(()),
            }
        };
        let leaf = EndEntityCert::try_from(&certificate.der)?;
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        let usage = KeyUsage::client_auth();
        let path = leaf.verify_for_usage(
            algorithms,
            &self.anchors,
            &intermediates,
            time,
            usage,
            None,
            Some(&unrevoked),
        )?;
        Ok(issuers(&path).into_iter().cloned().collect())
    }

    fn has_revoked(&self, ca: &Certificate, serial: &[u8]) -> bool {
        let is_replaced = |list: &RevocationList| {
            self.lists.iter().any(|later| {
                later.edition > list.edition
                    && later.subject(ca) == list.subject(ca)
                    && later.is_from(ca)
            })
        };
        self.all_lists()
            .filter(|list| list.names(serial) && list.is_from(ca))
            .any(|list| list.revokes_for_good(serial) || !is_replaced(list))
    }
}

fn within_dates(certificate: &Certificate) -> SystemTime {
    SystemTime::now().min(certificate.expires).max(certificate.begins)
}
