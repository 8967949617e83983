//! `waystation keys`: makes and looks after a network's keys, in a folder that has one for each node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use rcgen::{KeyPair, PKCS_RSA_SHA256};
use rustls::pki_types::ServerName;

use super::authority::{Authority, CaFolder, DAY};
use super::identity::PrivateKey;
use super::material::{Material, certificates_in, key_in, lists_in};
use super::password::Password;
use super::public::PublicFiles;
use super::trust::CertificateStanding;
use super::{Certificate, Keyring};
use crate::model::{NodeName, Principal};
use crate::topology::Topology;

const RENEWAL_DAYS: u32 = 30;

/// What is asked for beyond making whatever is missing.
#[derive(Default)]
pub struct Orders {
    pub renew: Vec<Principal>,
    pub revoke: Vec<Principal>,
}

/// Returns a line for each thing that it did, and for each warning.
pub fn maintain(
    topology: &Arc<Topology>,
    out: &Path,
    orders: &Orders,
) -> anyhow::Result<Vec<String>> {
    let mut keeper = Keeper { topology, ca: CaFolder(out), done: Vec::new() };
    keeper.check(orders)?;
    keeper.done.extend(Authority::create(keeper.ca)?);
    keeper.network_files()?;
    for principal in &orders.revoke {
        keeper.done.push(
            Authority::require(keeper.ca, format_args!("revoke `{principal}`"))?
                .revoke(principal)?,
        );
    }
    match (Authority::open(keeper.ca)?, orders.renew.first()) {
        (Some(authority), _) => keeper.keep_own(&authority, orders)?,
        (None, None) => keeper.keep_for_company()?,
        (None, Some(principal)) => {
            drop(Authority::require(keeper.ca, format_args!("renew `{principal}`"))?)
        }
    }
    Ok(keeper.done)
}

struct Keeper<'a> {
    topology: &'a Arc<Topology>,
    ca: CaFolder<'a>,
    done: Vec<String>,
}

impl Keeper<'_> {
    /// Lists every principal but those that make their own keys.
    fn principals(&self) -> Vec<Principal> {
        self.topology.principals().filter(|it| !self.ca.is_enrolled(it.node())).collect()
    }

    fn check(&self, orders: &Orders) -> anyhow::Result<()> {
        let principals = self.principals();
        match orders.renew.iter().find(|principal| !principals.contains(principal)) {
            Some(it) if self.ca.is_enrolled(it.node()) => bail!(
                "cannot renew `{it}` here: its node makes its own keys; run `waystation enrol request` there"
            ),
            Some(it) => bail!(
                "cannot renew `{it}`: the topology has no such node, or application written name@node"
            ),
            None => {}
        }
        if let Some(clash) =
            self.topology.nodes.keys().find(|node| node.as_str().starts_with("ca."))
        {
            bail!(
                "the folder of node `{clash}` would be among the CA's own files; rename the node"
            );
        }
        for principal in principals.iter().filter(|it| !orders.revoke.contains(it)) {
            let files = self.ca.node(principal.node()).of(principal);
            if !files.certificate().exists() || orders.renew.contains(principal) {
                Password::refuse_weak(&files)?;
            }
        }
        Ok(())
    }

    fn keep_own(&mut self, authority: &Authority, orders: &Orders) -> anyhow::Result<()> {
        for principal in self.principals() {
            let files = self.ca.node(principal.node()).of(&principal);
            let name = self.topology.certificate_name(&principal);
            let hosts = self.topology.hosts_in_certificate(&principal);
            let reason = match files.read_certificate()? {
                _ if orders.renew.contains(&principal) => "renewed",
                None => "new",
                Some(old) if old.expires < SystemTime::now() + RENEWAL_DAYS * DAY => {
                    "renewed before it expires"
                }
                Some(old) if old.name != name || !covers(&old, &hosts) => {
                    "renewed for its new names"
                }
                Some(old) if !key_in(&files.key()).is_ok_and(|key| key.belongs_to(&old)) => {
                    "renewed, since its key was missing"
                }
                Some(_) => continue,
            };
            let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
            files.replace(
                &authority.issue(self.topology, &principal, &key)?,
                &PrivateKey::from_der(key.serialized_der())?,
            )?;
            self.done.push(format!("certificate of {principal}: {reason}"));
        }
        let folders = self.node_files()?;
        self.distribute(&folders)
    }

    /// Nothing is written unless every node could use it.
    fn keep_for_company(&mut self) -> anyhow::Result<()> {
        let mut faults = Vec::new();
        for principal in self.principals() {
            let path = self.ca.node(principal.node()).of(&principal).certificate();
            let is_needed =
                matches!(principal, Principal::Node(_)) || self.topology.is_in_a_policy(&principal);
            if is_needed && !path.exists() {
                faults.push(format!(
                    "there is no {} for {:?}",
                    path.display(),
                    self.topology.certificate_name(&principal)
                ));
            }
        }
        self.refuse(&faults)?;
        let folders = self.node_files()?;
        let mut unusable = Vec::new();
        let mut revoked = Vec::new();
        for (node, public) in &folders {
            let keys = match Keyring::assemble(&self.ca.node(node), public, node, self.topology) {
                Ok(keys) => keys,
                Err(error) => {
                    unusable.push(format!("{error:#}"));
                    continue;
                }
            };
            for (principal, certificate) in keys.own_certificates() {
                let fault =
                    keys.trust().check(certificate, Duration::ZERO).err().map(|it| it.to_string());
                match keys.trust().standing(certificate) {
                    CertificateStanding::Unacceptable => unusable.extend(fault),
                    standing => {
                        revoked.extend(
                            (standing == CertificateStanding::Revoked).then(|| principal.clone()),
                        );
                        faults.extend(fault);
                    }
                }
            }
            faults.extend(keys.misplaced_keys().iter().cloned());
            self.done.extend(
                keys.list_warnings()
                    .map(|it| format!("warning: {it}"))
                    .filter(|it| !self.done.contains(it))
                    .collect::<Vec<_>>(),
            );
        }
        self.refuse(&unusable)?;
        for principal in self.principals() {
            let files = self.ca.node(principal.node()).of(&principal);
            // A copy now, since its owner will replace it without telling us first.
            files.retire()?;
            if revoked.contains(&principal) && files.password().exists() {
                Password::make(&files)?;
                faults.push(format!(
                    "{principal} has a new password in {}",
                    files.password().display()
                ));
            }
        }
        self.distribute(&folders)?;
        self.refuse(&faults)
    }

    fn refuse(&self, faults: &[String]) -> anyhow::Result<()> {
        ensure!(
            faults.is_empty(),
            "{} has no ca.key, so its certificates are yours to issue:\n{}",
            self.ca.0.display(),
            faults.join("\n")
        );
        Ok(())
    }

    /// What all nodes share.
    fn network_files(&self) -> anyhow::Result<PublicFiles> {
        let root_file = self.ca.file("pem");
        let list_file = self.ca.file("crl");
        let roots = certificates_in(&root_file)?;
        let mut lists = Material::read(&root_file, None)?.lists;
        if list_file.exists() {
            lists.extend(lists_in(&list_file)?);
        }
        Ok(PublicFiles { roots, lists, peers: Vec::new() })
    }

    /// What is public, for each node: the CA, its revocations, and whom the node encrypts for.
    fn node_files(&self) -> anyhow::Result<BTreeMap<NodeName, PublicFiles>> {
        let network = self.network_files()?;
        let mut certificates = BTreeMap::new();
        let mut earlier = Vec::new();
        let trust = network.trust()?;
        for principal in self.topology.principals() {
            let files = self.ca.node(principal.node()).of(&principal);
            let issued = self
                .ca
                .issued(&principal)?
                .into_iter()
                .filter(|it| trust.standing(it) == CertificateStanding::Good);
            let latest = issued.max_by_key(|it| it.begins);
            certificates.extend(latest.or(files.read_certificate()?).map(|it| (principal, it)));
            for path in files.retired("pem")? {
                earlier.extend(certificates_in(&path)?.split_off(1));
            }
        }
        // Earlier issuers too: a released node knows no others than these, and messages may wait under them.
        let issuers = certificates.values().flat_map(|it| &it.issuers).chain(&earlier);
        let issuers = BTreeMap::from_iter(issuers.map(|it| (&it.der[..], it)));
        let of_node = |node: &NodeName| {
            let readers = self.topology.readers_for(node);
            let readers = readers.iter().filter_map(|reader| certificates.get(reader));
            let peers = readers
                .chain(issuers.values().copied())
                .map(|it| Certificate { issuers: Vec::new(), ..it.clone() });
            let mut public = PublicFiles { peers: peers.collect(), ..network.clone() };
            // So that an older list never takes the place of a newer.
            public.lists.extend(lists_in(&self.ca.node(node).revocations()).unwrap_or_default());
            (node.clone(), public)
        };
        Ok(self
            .topology
            .nodes
            .keys()
            .filter(|node| !self.ca.is_enrolled(node))
            .map(of_node)
            .collect())
    }

    fn distribute(&mut self, folders: &BTreeMap<NodeName, PublicFiles>) -> anyhow::Result<()> {
        for principal in
            self.principals().iter().filter(|it| matches!(it, Principal::Application(_)))
        {
            let files = self.ca.node(principal.node()).of(principal);
            if !files.password().exists() {
                Password::make(&files)?;
                self.done.push(format!("password of {principal}: {}", files.password().display()));
            }
        }
        folders
            .iter()
            .try_for_each(|(node, public)| public.write(&self.ca.node(node), public.trust()?))
    }
}

fn covers(certificate: &Certificate, hosts: &BTreeSet<String>) -> bool {
    webpki::EndEntityCert::try_from(&certificate.der).is_ok_and(|certificate| {
        let mut names = hosts.iter().filter_map(|host| ServerName::try_from(host.as_str()).ok());
        names.all(|name| certificate.verify_is_valid_for_subject_name(&name).is_ok())
    })
}
