//! The network's own CA: its key, what it has issued, and what it has revoked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose,
    PKCS_RSA_SHA256, PublicKeyData, RevokedCertParams, SerialNumber,
};

use super::folder::{Readers, file_name_of, files_in, read, remove, write};
use super::material::{certificate_in, certificates_in};
use super::{Certificate, NodeFolder};
use crate::model::{NodeName, Principal};
use crate::topology::Topology;

pub(super) const DAY: Duration = Duration::from_hours(24);
/// The names of the CAs that Waystation makes begin with this.
pub const OWN_CA: &str = "Waystation CA ";
const CA_DAYS: u32 = 20 * 365;
const CERTIFICATE_DAYS: u32 = 2 * 365;
/// Certificates start so many days early, for machines whose clocks are behind.
const BACKDATED_DAYS: u32 = 2;

/// The CA's files, beside a folder for each node whose keys are made there.
#[derive(Clone, Copy)]
pub struct CaFolder<'a>(pub &'a Path);

impl CaFolder<'_> {
    pub fn file(&self, extension: &str) -> PathBuf {
        self.0.join(format!("ca.{extension}"))
    }

    pub fn node(&self, node: &NodeName) -> NodeFolder {
        NodeFolder(self.0.join(node.as_str()))
    }

    fn issued_to(&self, principal: &Principal) -> PathBuf {
        self.file("issued").join(principal.to_string())
    }

    /// Gives the certificates that were issued for keys that were made on their node.
    pub fn issued(&self, principal: &Principal) -> anyhow::Result<Vec<Certificate>> {
        files_in(&self.issued_to(principal), "pem")?
            .iter()
            .map(|path| certificate_in(path))
            .collect()
    }

    /// Whoever on that node has had a certificate from here, whether the topology still has them or not.
    pub fn certified_on(&self, node: &NodeName) -> anyhow::Result<BTreeSet<Principal>> {
        let enrolled = std::fs::read_dir(self.file("issued")).into_iter().flatten().flatten();
        let enrolled =
            enrolled.filter_map(|entry| entry.file_name().to_str()?.parse::<Principal>().ok());
        let folder = self.node(node);
        let held = folder.holders()?.into_iter().map(|holder| holder.on(node));
        let held = held.filter(|it| folder.of(it).certificate().exists());
        Ok(enrolled.filter(|it| it.node() == node).chain(held).collect())
    }

    pub fn is_enrolled(&self, node: &NodeName) -> bool {
        self.issued_to(&Principal::Node(node.clone())).exists()
    }
}

pub struct Authority<'a> {
    folder: CaFolder<'a>,
    issuer: Issuer<'static, KeyPair>,
}

impl<'a> Authority<'a> {
    /// Makes the CA if there is none yet, and gives a line to say so.
    pub fn create(folder: CaFolder) -> anyhow::Result<Option<String>> {
        let certificate = folder.file("pem");
        let key = folder.file("key");
        if certificate.exists() {
            return Ok(None);
        }
        ensure!(
            !key.exists(),
            "{} is missing; any node's folder has a copy",
            certificate.display()
        );
        let pair = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        let name = format!("{OWN_CA}{:08x}", fastrand::u32(..));
        write(&key, &pair.serialize_pem(), Readers::Owner)?;
        write(&certificate, &ca_parameters(&name).self_signed(&pair)?.pem(), Readers::Anyone)?;
        Ok(Some(format!("made the CA; keep {} away from the nodes", key.display())))
    }

    /// Gives `None` when the CA is a company's own, whose key is not here.
    pub fn open(folder: CaFolder<'a>) -> anyhow::Result<Option<Self>> {
        let certificate = folder.file("pem");
        let key = folder.file("key");
        if !key.exists() {
            return Ok(None);
        }
        let pair = read(&key, KeyPair::from_pem)?;
        // During a change of roots the file has two.
        let is_ours = |ca: &Certificate| {
            ca.name.starts_with(OWN_CA) && ca.public_key == pair.subject_public_key_info()
        };
        let ca = certificates_in(&certificate)?.into_iter().find(is_ours).with_context(|| {
            format!(
                "{} is another CA's; remove {}, and issue the certificates with that CA's own tools",
                certificate.display(),
                key.display()
            )
        })?;
        Ok(Some(Self { folder, issuer: Issuer::new(ca_parameters(&ca.name), pair) }))
    }

    pub fn require(folder: CaFolder<'a>, deed: impl std::fmt::Display) -> anyhow::Result<Self> {
        Self::open(folder)?
            .with_context(|| format!("cannot {deed}: there is no {}", folder.file("key").display()))
    }

    /// Issues a certificate with the names that the topology gives, and no others.
    pub fn issue(
        &self,
        topology: &Topology,
        principal: &Principal,
        key: &impl PublicKeyData,
    ) -> anyhow::Result<Certificate> {
        let mut parameters = leaf_parameters(
            &topology.certificate_name(principal),
            &topology.hosts_in_certificate(principal),
        )?;
        // By default it would follow from the key, and one key may be certified twice.
        parameters.serial_number =
            Some(SerialNumber::from_slice(&[&[1], &uuid::Uuid::new_v4().as_bytes()[..]].concat()));
        Ok(Certificate::from_der(parameters.signed_by(key, &self.issuer)?.der())?)
    }

    /// Keeps a copy of the certificate, so that it can be revoked.
    pub fn record(&self, principal: &Principal, certificate: &Certificate) -> anyhow::Result<()> {
        write(
            &self.folder.issued_to(principal).join(file_name_of(certificate)),
            &certificate.pem(),
            Readers::Anyone,
        )
    }

    /// Keys that were made here stay, retired, since messages may be waiting under them.
    pub fn revoke(&self, principal: &Principal) -> anyhow::Result<String> {
        let files = self.folder.node(principal.node()).of(principal);
        files.retire()?;
        let mut certificates = self.folder.issued(principal)?;
        for path in files.retired("pem")? {
            certificates.push(certificate_in(&path)?);
        }
        ensure!(
            !certificates.is_empty(),
            "cannot revoke `{principal}`: {} is missing, and none was issued at its request",
            files.certificate().display()
        );
        for certificate in certificates {
            write(
                &self.folder.file("revoked").join(file_name_of(&certificate)),
                &certificate.pem(),
                Readers::Anyone,
            )?;
        }
        let list = revocation_list(&files_in(&self.folder.file("revoked"), "pem")?)?;
        write(&self.folder.file("crl"), &list.signed_by(&self.issuer)?.pem()?, Readers::Anyone)?;
        // So that `keys` makes new ones.
        if !self.folder.is_enrolled(principal.node()) {
            [files.certificate(), files.key(), files.password()]
                .iter()
                .try_for_each(|path| remove(path))?;
        }
        Ok(format!("revoked every certificate of {principal}"))
    }
}

fn serial_of(certificate: &Certificate) -> SerialNumber {
    SerialNumber::from_slice(certificate.parsed.tbs_certificate().serial_number().as_bytes())
}

fn parameters(name: &str, days: u32) -> CertificateParams {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (now - BACKDATED_DAYS * DAY, now + days * DAY);
    parameters
}

fn ca_parameters(name: &str) -> CertificateParams {
    let mut parameters = parameters(name, CA_DAYS);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
}

/// Only a node has hosts, and only a node may be a server.
pub(super) fn leaf_parameters(
    name: &str,
    hosts: &BTreeSet<String>,
) -> anyhow::Result<CertificateParams> {
    let mut parameters = parameters(name, CERTIFICATE_DAYS);
    parameters.subject_alt_names =
        CertificateParams::new(Vec::from_iter(hosts.clone()))?.subject_alt_names;
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.use_authority_key_identifier_extension = true;
    parameters.key_usages =
        vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    parameters
        .extended_key_usages
        .extend(hosts.first().map(|_| ExtendedKeyUsagePurpose::ServerAuth));
    Ok(parameters)
}

fn revocation_list(certificates: &[PathBuf]) -> anyhow::Result<CertificateRevocationListParams> {
    let CertificateParams { not_before, not_after, .. } = parameters("", CA_DAYS);
    let revoked = |path: &PathBuf| {
        let serial_number = serial_of(&certificate_in(path)?);
        Ok(RevokedCertParams {
            serial_number,
            revocation_time: not_before,
            reason_code: None,
            invalidity_date: None,
        })
    };
    Ok(CertificateRevocationListParams {
        this_update: not_before,
        next_update: not_after,
        crl_number: (certificates.len() as u64).into(),
        issuing_distribution_point: None,
        revoked_certs: certificates.iter().map(revoked).collect::<anyhow::Result<_>>()?,
        key_identifier_method: KeyIdMethod::Sha256,
    })
}
