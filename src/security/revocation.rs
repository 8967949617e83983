//! A certificate revocation list (RFC 5280, section 5), and what tells which of two is the later.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use webpki::{CertRevocationList, OwnedCertRevocationList, RevocationReason};
use x509_cert::crl::{CertificateList, RevokedCert};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{CrlNumber, CrlReason, KeyUsages};
use x509_cert::name::Name;

use super::identity::is_signed_by;
use super::{Certificate, VerifyError};
use crate::model::{Edition, Subject, Token};

/// A list of this size holds about 200,000 revocations.
const MAX_BYTES: usize = 8 << 20;

/// How long a signature that was made in time outlasts its certificate.
pub const MAX_GRACE: Duration = Duration::from_hours(90 * 24);

pub struct RevocationList {
    pub der: Vec<u8>,
    pub issuer: Name,
    /// The list's number, or its date if it has none.
    pub edition: Edition,
    pub this_update: SystemTime,
    pub next_update: Option<SystemTime>,
    is_numbered: bool,
    entries: CertRevocationList<'static>,
    /// The serial numbers that it revokes for good, and does not merely put on hold.
    final_serials: Vec<Box<[u8]>>,
}

impl RevocationList {
    pub fn from_der(der: &[u8]) -> Result<Self, VerifyError> {
        if der.len() > MAX_BYTES {
            return Err(VerifyError::new("a revocation list is over the limit of 8 MiB"));
        }
        let entries = OwnedCertRevocationList::from_der(der).map_err(|error| {
            VerifyError::new(match error {
                webpki::Error::UnsupportedDeltaCrl => {
                    "it is a delta list; give the full one".into()
                }
                other => format!("it is not a version 2 revocation list, with a number: {other}"),
            })
        })?;
        let fields = <CertificateList>::from_der(der).map_err(VerifyError::new)?.tbs_cert_list;
        let number = fields.crl_extensions.iter().flatten().find(|it| it.extn_id == CrlNumber::OID);
        let number = number.map(|it| CrlNumber::from_der(it.extn_value.as_bytes()));
        let number = number.transpose().map_err(VerifyError::new)?;
        Ok(Self {
            der: der.to_vec(),
            is_numbered: number.is_some(),
            edition: match number {
                Some(number) => Edition::of_big_endian(number.0.as_bytes()),
                None => fields.this_update.to_unix_duration().as_secs().into(),
            },
            final_serials: (fields.revoked_certificates.iter().flatten())
                .filter(|entry| !is_on_hold(entry))
                .map(|entry| entry.serial_number.as_bytes().into())
                .collect(),
            this_update: fields.this_update.to_system_time(),
            next_update: fields.next_update.map(|time| time.to_system_time()),
            issuer: fields.issuer,
            entries: entries.into(),
        })
    }

    /// A CA that has had a new key has a list for each, under one name.
    pub fn is_from(&self, ca: &Certificate) -> bool {
        *ca.subject() == self.issuer
            && ca.may(KeyUsages::CRLSign)
            && is_signed_by(&self.der, &ca.public_key)
    }

    pub fn names(&self, serial: &[u8]) -> bool {
        !matches!(self.entries.find_serial(serial), Ok(None))
    }

    /// A later list can lift a hold, and no other revocation (section 5.3.1).
    pub fn revokes_for_good(&self, serial: &[u8]) -> bool {
        self.entries.find_serial(serial).map_or(true, |entry| {
            entry.is_some_and(|it| it.reason_code != Some(RevocationReason::CertificateHold))
        })
    }

    /// The subject under which it is stored and passed on once a later list has replaced it.
    pub fn subject_as_replaced(&self, subject: &Subject) -> Subject {
        let digest = Sha256::digest(format!("{subject} {}", self.edition));
        Subject::Revocations(Token::of_digest(digest.into()))
    }

    /// Editions count within one CA key and one scope (section 5.2.3).
    pub fn subject(&self, ca: &Certificate) -> Subject {
        let digest = Sha256::new()
            .chain_update(&ca.public_key)
            .chain_update(self.issuer.to_der().unwrap_or_default())
            .chain_update([u8::from(self.is_numbered)])
            .chain_update(self.entries.issuing_distribution_point().unwrap_or_default());
        Subject::Revocations(Token::of_digest(digest.finalize().into()))
    }
}

fn is_on_hold(entry: &RevokedCert) -> bool {
    let reason =
        entry.crl_entry_extensions.iter().flatten().find(|it| it.extn_id == CrlReason::OID);
    reason.is_some_and(|it| {
        CrlReason::from_der(it.extn_value.as_bytes()) == Ok(CrlReason::CertificateHold)
    })
}

/// Says for each of one subject's lists, given oldest first, whether it must be kept.
///
/// A CA drops a certificate from its list once that has expired (section 3.3), but what it signed is
/// accepted for `MAX_GRACE` longer. So an earlier list is needed while it alone names such a
/// certificate. Only the lists' own dates count, so that all nodes agree whatever their clocks say.
pub fn still_needed(lists: &[&Arc<RevocationList>]) -> Vec<bool> {
    let [earlier @ .., latest] = lists else { return Vec::new() };
    if earlier.is_empty() {
        return vec![true];
    }
    let mut named = BTreeSet::from_iter(&latest.final_serials);
    let mut needed = Vec::new();
    for (list, successor) in earlier.iter().zip(&lists[1..]) {
        // Whatever its successor dropped had expired by the successor's date.
        let is_past_grace = successor.this_update + MAX_GRACE < latest.this_update;
        let named_before = named.len();
        if !is_past_grace {
            named.extend(&list.final_serials);
        }
        needed.push(named.len() > named_before);
    }
    needed.push(true);
    needed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each list is given as its day and the serial numbers that it names.
    fn needed(history: &[(u32, &[u64])]) -> Vec<bool> {
        let key = rcgen::KeyPair::generate().unwrap();
        let ca = rcgen::Issuer::new(rcgen::CertificateParams::default(), key);
        let mut lists = Vec::new();
        for (day, serials) in history {
            let date = rcgen::date_time_ymd(2020, 1, 1) + *day * Duration::from_hours(24);
            let entry = |serial: &u64| rcgen::RevokedCertParams {
                serial_number: (*serial).into(),
                revocation_time: date,
                reason_code: None,
                invalidity_date: None,
            };
            let list = rcgen::CertificateRevocationListParams {
                this_update: date,
                next_update: date + Duration::from_hours(24),
                crl_number: u64::from(*day).into(),
                issuing_distribution_point: None,
                revoked_certs: serials.iter().map(entry).collect(),
                key_identifier_method: rcgen::KeyIdMethod::Sha256,
            };
            let list = RevocationList::from_der(list.signed_by(&ca).unwrap().der());
            lists.push(Arc::new(list.unwrap()));
        }
        still_needed(&Vec::from_iter(&lists))
    }

    #[test]
    fn an_earlier_list_is_kept_only_while_it_alone_names_a_certificate_in_its_grace() {
        assert_eq!(needed(&[(1, &[7]), (2, &[7, 8])]), [false, true]);
        assert_eq!(needed(&[(1, &[7, 8]), (2, &[8]), (3, &[])]), [true, false, true]);
        assert_eq!(needed(&[(1, &[7]), (200, &[])]), [true, true]);
        assert_eq!(needed(&[(1, &[7]), (2, &[8]), (92, &[])]), [true, true, true]);
        assert_eq!(needed(&[(1, &[7]), (2, &[8]), (93, &[])]), [false, true, true]);
    }
}
