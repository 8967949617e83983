//! Certificates for keys that never leave their node: the node's requests, and the CA's answer.

mod install;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rcgen::{IsCa, KeyPair, PKCS_RSA_SHA256, PublicKeyData, SignatureAlgorithm};
use x509_cert::der::Encode;
use x509_cert::request::CertReq;

use super::NodeFolder;
use super::authority::{Authority, CaFolder, leaf_parameters};
use super::folder::{Readers, read, write};
use super::identity::{common_name, is_signed_by, usable_rsa};
use super::material::{Material, some};
use super::password::Password;
use crate::model::{NodeName, Principal};
use crate::topology::Topology;

pub use self::install::{Delivery, install};

/// Gives the file of all requests, and a line for each thing that it did.
pub fn request(
    topology: &Topology,
    node: &NodeName,
    folder: &NodeFolder,
) -> anyhow::Result<(PathBuf, Vec<String>)> {
    topology.node(node)?;
    let me = Principal::Node(node.clone());
    if let Some(other) =
        folder.of(&me).read_certificate()?.filter(|it| it.name != topology.certificate_name(&me))
        && topology.certified_as(&other.name).is_some()
    {
        bail!("{} holds the keys of {:?}, not of `{node}`", folder.0.display(), other.name);
    }
    let principals = Vec::from_iter(topology.principals().filter(|it| it.node() == node));
    principals.iter().try_for_each(|it| Password::refuse_weak(&folder.of(it)))?;
    let mut requests = String::new();
    let mut done = Vec::new();
    for principal in &principals {
        let files = folder.of(principal);
        // An earlier request may be with the CA now, so its key stays.
        if !files.pending_key().exists() {
            write(
                &files.pending_key(),
                &KeyPair::generate_for(&PKCS_RSA_SHA256)?.serialize_pem(),
                Readers::Owner,
            )?;
        }
        let mut parameters = leaf_parameters(
            &topology.certificate_name(principal),
            &topology.hosts_in_certificate(principal),
        )?;
        (parameters.is_ca, parameters.use_authority_key_identifier_extension) = (IsCa::NoCa, false);
        let request =
            parameters.serialize_request(&read(&files.pending_key(), KeyPair::from_pem)?)?.pem()?;
        write(&files.request(), &request, Readers::Anyone)?;
        requests += &request;
        done.push(format!("request of {principal}: {}", files.request().display()));
        if *principal != me && !files.password().exists() {
            Password::make(&files)?;
            done.push(format!("password of {principal}: {}", files.password().display()));
        }
    }
    let all = folder.0.join("requests.pem");
    write(&all, &requests, Readers::Anyone)?;
    Ok((all, done))
}

/// A request for a certificate. Only its key and its common name are believed.
pub struct Request {
    pub principal: Principal,
    key: Vec<u8>,
}

impl PublicKeyData for Request {
    fn der_bytes(&self) -> &[u8] {
        &self.key
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_RSA_SHA256
    }
}

impl Request {
    /// They must all be from one node, which is `expected` if there is one.
    pub fn all_in(
        path: &Path,
        topology: &Topology,
        expected: Option<&NodeName>,
    ) -> anyhow::Result<Vec<Self>> {
        let found = some(Material::read(path, None)?.requests, path, "certificate request")?;
        let judge = || {
            let requests = found
                .iter()
                .map(|it| Self::of(it, topology))
                .collect::<anyhow::Result<Vec<_>>>()?;
            let node = expected.unwrap_or(requests[0].principal.node());
            let mut seen = BTreeSet::new();
            for Self { principal, .. } in &requests {
                ensure!(
                    principal.node() == node,
                    "it asks for `{principal}`, which the topology does not give to `{node}`"
                );
                ensure!(seen.insert(principal), "it asks for `{principal}` twice");
            }
            Ok(requests)
        };
        judge().with_context(|| format!("cannot use {}", path.display()))
    }

    fn of(request: &CertReq, topology: &Topology) -> anyhow::Result<Self> {
        let name = common_name(&request.info.subject)?;
        let key = &request.info.public_key;
        let principal = topology.certified_as(&name).with_context(|| {
            format!("it asks for {name:?}, and the topology has nobody of that name")
        })?;
        ensure!(
            usable_rsa(&key.to_der()?).is_some(),
            "the key of {name:?} is not RSA of 2048 to 8192 bits"
        );
        ensure!(
            is_signed_by(&request.to_der()?, &key.to_der()?),
            "the request of {name:?} is not signed by its own key"
        );
        Ok(Self { principal, key: key.subject_public_key.raw_bytes().to_vec() })
    }
}

/// Writes the certificates, the CA's own, and its revocation list. Gives a line if it made the CA.
pub fn sign(
    topology: &Topology,
    requests: &[Request],
    ca: CaFolder,
    out: &Path,
) -> anyhow::Result<Option<String>> {
    let made = Authority::create(ca)?;
    let authority = Authority::require(ca, "sign")?;
    let mut answer = String::new();
    for request in requests {
        let certificate = authority.issue(topology, &request.principal, request)?;
        authority.record(&request.principal, &certificate)?;
        answer += &certificate.pem();
    }
    for file in [ca.file("pem"), ca.file("crl")].iter().filter(|file| file.exists()) {
        answer += &crate::platform::files::read_text(file)?;
    }
    write(&std::path::absolute(out)?, &answer, Readers::Anyone).map(|()| made)
}
