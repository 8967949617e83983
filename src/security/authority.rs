//! Makes and looks after a network's keys, in one folder that holds a folder for each node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use x509_cert::der::EncodePem;
use x509_cert::der::pem::LineEnding;

use anyhow::{Context, bail, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose,
    PKCS_RSA_SHA256, RevokedCertParams, SerialNumber,
};
use rustls::pki_types::ServerName;

use super::folder::{Readers, files_in, read, read_text, write};
use super::identity::PrivateKey;
use super::{Certificate, Keyring, NodeFolder};
use crate::model::{NodeName, Principal};
use crate::topology::Topology;

const DAY: Duration = Duration::from_hours(24);
const CA_DAYS: u32 = 20 * 365;
const CERTIFICATE_DAYS: u32 = 2 * 365;
const RENEWAL_DAYS: u32 = 30;
/// For machines whose clocks are behind.
const BACKDATED_DAYS: u32 = 2;

/// What is asked for beyond making whatever is missing.
#[derive(Default)]
pub struct Orders {
    pub renew: Vec<Principal>,
    pub revoke: Vec<Principal>,
}

/// Returns a line for each thing that it did.
pub fn maintain(
    topology: &Arc<Topology>,
    out: &Path,
    orders: &Orders,
) -> anyhow::Result<Vec<String>> {
    let principals: Vec<_> = topology.principals().collect();
    if let Some(unknown) = orders.renew.iter().find(|principal| !principals.contains(principal)) {
        bail!(
            "cannot renew `{unknown}`: the topology has no such node, or application written name@node"
        );
    }
    if let Some(clash) = topology.nodes.keys().find(|node| node.as_str().starts_with("ca.")) {
        bail!("the folder of node `{clash}` would be among the CA's own files; rename the node");
    }
    let mut keeper = Keeper { topology, out, issuer: None, done: Vec::new(), faults: Vec::new() };
    keeper.open_ca()?;
    for principal in &orders.revoke {
        keeper.revoke(principal)?;
    }
    for principal in &principals {
        keeper.certify(principal, orders)?;
        keeper.give_password(principal)?;
    }
    if keeper.faults.is_empty() {
        keeper.distribute()?;
    }
    for node in topology
        .nodes
        .keys()
        .filter(|_| keeper.issuer.is_none() && keeper.faults.is_empty())
        .collect::<Vec<_>>()
    {
        match Keyring::load(&keeper.folder(node), node, topology) {
            Ok(keys) => keeper.faults.extend(keys.faults().map(|fault| fault.to_string())),
            Err(error) => keeper.faults.push(format!("{error:#}")),
        }
    }
    ensure!(
        keeper.faults.is_empty(),
        "{} has no ca.key, so its certificates are yours to issue:\n{}",
        out.display(),
        keeper.faults.join("\n")
    );
    Ok(keeper.done)
}

struct Keeper<'a> {
    topology: &'a Topology,
    out: &'a Path,
    /// `None` when the CA is a company's own, whose key is not here.
    issuer: Option<Issuer<'static, KeyPair>>,
    done: Vec<String>,
    faults: Vec<String>,
}

impl Keeper<'_> {
    fn folder(&self, node: &NodeName) -> NodeFolder {
        NodeFolder(self.out.join(node.as_str()))
    }

    fn ca_file(&self, extension: &str) -> PathBuf {
        self.out.join(format!("ca.{extension}"))
    }

    fn open_ca(&mut self) -> anyhow::Result<()> {
        let (certificate, key) = (self.ca_file("pem"), self.ca_file("key"));
        if !certificate.exists() {
            ensure!(
                !key.exists(),
                "{} is missing; any node's folder has a copy",
                certificate.display()
            );
            let pair = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
            let name = format!("Waystation CA {:08x}", fastrand::u32(..));
            write(&key, &pair.serialize_pem(), Readers::Owner)?;
            write(&certificate, &ca_parameters(&name).self_signed(&pair)?.pem(), Readers::Anyone)?;
            self.done.push(format!("made the CA; keep {} away from the nodes", key.display()));
        }
        if key.exists() {
            let ca = first_certificate(&certificate)?;
            ensure!(
                ca.name.starts_with("Waystation CA "),
                "{} is another CA's; remove {}, and issue the certificates with that CA's own tools",
                certificate.display(),
                key.display()
            );
            self.issuer =
                Some(Issuer::new(ca_parameters(&ca.name), read(&key, KeyPair::from_pem)?));
        }
        Ok(())
    }

    fn issuer(&self, deed: impl std::fmt::Display) -> anyhow::Result<&Issuer<'static, KeyPair>> {
        self.issuer.as_ref().with_context(|| {
            format!("cannot {deed}: there is no {}", self.ca_file("key").display())
        })
    }

    /// Its keys stay, retired, since messages may be waiting under them.
    fn revoke(&mut self, principal: &Principal) -> anyhow::Result<()> {
        let (issuer, folder) =
            (self.issuer(format_args!("revoke `{principal}`"))?, self.folder(principal.node()));
        retire(&folder, principal)?;
        let certificates = folder.retired_files(principal, "pem")?;
        ensure!(
            !certificates.is_empty(),
            "cannot revoke `{principal}`: {} is missing",
            folder.certificate(principal).display()
        );
        for path in certificates {
            let copy = self.ca_file("revoked").join(path.file_name().unwrap_or_default());
            write(&copy, &read_text(&path)?, Readers::Anyone)?;
        }
        let list = revocation_list(&files_in(&self.ca_file("revoked"), "pem")?)?;
        write(&self.ca_file("crl"), &list.signed_by(issuer)?.pem()?, Readers::Anyone)?;
        for path in
            [folder.certificate(principal), folder.key(principal), folder.password(principal)]
        {
            if path.exists() {
                std::fs::remove_file(&path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        self.done.push(format!("revoked every certificate of {principal}"));
        Ok(())
    }

    fn certify(&mut self, principal: &Principal, orders: &Orders) -> anyhow::Result<()> {
        let folder = self.folder(principal.node());
        let path = folder.certificate(principal);
        let name = self.topology.certificate_name(principal);
        let hosts = match principal {
            Principal::Node(node) => self.topology.hosts_of(node),
            Principal::Application(_) => BTreeSet::new(),
        };
        let is_needed = !hosts.is_empty() || self.topology.is_in_a_policy(principal);
        let reason = match path.exists().then(|| first_certificate(&path)).transpose()? {
            _ if orders.renew.contains(principal) => "renewed",
            None if self.issuer.is_none() => {
                self.faults.extend(
                    is_needed.then(|| format!("there is no {} for {name:?}", path.display())),
                );
                return Ok(());
            }
            None => "new",
            // A copy now, since its owner will replace it without telling us first.
            Some(_) if self.issuer.is_none() => return retire(&folder, principal),
            Some(old) if old.expires < SystemTime::now() + RENEWAL_DAYS * DAY => {
                "renewed before it expires"
            }
            Some(old) if old.name != name || !covers(&old, &hosts) => "renewed for its new names",
            Some(old)
                if !read(&folder.key(principal), PrivateKey::from_pem)
                    .is_ok_and(|key| key.belongs_to(&old)) =>
            {
                "renewed, since its key was missing"
            }
            Some(_) => return Ok(()),
        };
        let issuer = self.issuer(format_args!("make {} for {name:?}", path.display()))?;
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        let certificate = leaf_parameters(&name, &hosts)?.signed_by(&key, issuer)?;
        retire(&folder, principal)?;
        write(&folder.key(principal), &key.serialize_pem(), Readers::Owner)?;
        write(&path, &certificate.pem(), Readers::Anyone)?;
        self.done.push(format!("certificate of {principal}: {reason}"));
        Ok(())
    }

    fn give_password(&mut self, principal: &Principal) -> anyhow::Result<()> {
        let path = self.folder(principal.node()).password(principal);
        if matches!(principal, Principal::Application(_)) && !path.exists() {
            // No line end, so that the file can be used as it is.
            write(&path, &uuid::Uuid::new_v4().simple().to_string(), Readers::Owner)?;
            self.done.push(format!("password of {principal}: {}", path.display()));
        }
        Ok(())
    }

    /// Gives each node what is public: the CA, its revocations, and whom the node encrypts for.
    fn distribute(&mut self) -> anyhow::Result<()> {
        let (ca, list) = (read_text(&self.ca_file("pem"))?, self.ca_file("crl"));
        let list = list.exists().then(|| read_text(&list)).transpose()?;
        let (mut certificates, mut intermediates) = (BTreeMap::new(), BTreeSet::new());
        for principal in self.topology.principals() {
            let path = self.folder(principal.node()).certificate(&principal);
            if path.exists() {
                let mut chain = read(&path, Certificate::all_in)?
                    .into_iter()
                    .map(|found| found.parsed.to_pem(LineEnding::LF));
                certificates.extend(chain.next().transpose()?.map(|leaf| (principal, leaf)));
                intermediates.extend(chain.collect::<Result<Vec<_>, _>>()?);
            }
        }
        for node in self.topology.nodes.keys() {
            let readers = self.topology.readers_for(node);
            let peers: String = readers
                .iter()
                .filter_map(|reader| certificates.get(reader))
                .chain(&intermediates)
                .cloned()
                .collect();
            let folder = self.folder(node);
            write(&folder.peers(), &peers, Readers::Anyone)?;
            write(&folder.ca(), &ca, Readers::Anyone)?;
            list.iter().try_for_each(|list| write(&folder.revocations(), list, Readers::Anyone))?;
        }
        Ok(())
    }
}

fn first_certificate(path: &Path) -> anyhow::Result<Certificate> {
    read(path, |pem| {
        Certificate::all_in(pem)?.into_iter().next().context("it holds no PEM certificate")
    })
}

fn serial_of(certificate: &Certificate) -> SerialNumber {
    SerialNumber::from_slice(certificate.parsed.tbs_certificate().serial_number().as_bytes())
}

fn retire(folder: &NodeFolder, principal: &Principal) -> anyhow::Result<()> {
    let (certificate, key) = (folder.certificate(principal), folder.key(principal));
    if certificate.exists() {
        let serial = serial_of(&first_certificate(&certificate)?).to_string().replace(':', "");
        let retired = folder.retired(principal).join(serial);
        write(&retired.with_extension("pem"), &read_text(&certificate)?, Readers::Anyone)?;
        if read(&key, PrivateKey::from_pem).is_ok() {
            write(&retired.with_extension("key"), &read_text(&key)?, Readers::Owner)?;
        }
    }
    Ok(())
}

fn covers(certificate: &Certificate, hosts: &BTreeSet<String>) -> bool {
    webpki::EndEntityCert::try_from(&certificate.der).is_ok_and(|certificate| {
        let mut names = hosts.iter().filter_map(|host| ServerName::try_from(host.as_str()).ok());
        names.all(|name| certificate.verify_is_valid_for_subject_name(&name).is_ok())
    })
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
fn leaf_parameters(name: &str, hosts: &BTreeSet<String>) -> anyhow::Result<CertificateParams> {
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
        let serial_number = serial_of(&first_certificate(path)?);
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
