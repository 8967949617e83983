//! Puts what a CA has handed out into a node's folder: all of it, or none.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};

use crate::envelope::statement::hex;
use crate::model::{Principal, Timestamp};
use crate::security::folder::{Holder, KeyFiles, remove};
use crate::security::identity::{PrivateKey, common_name};
use crate::security::material::{Material, certificates_in, key_in};
use crate::security::password::Password;
use crate::security::public::PublicFiles;
use crate::security::trust::CertificateStanding;
use crate::security::{Certificate, NodeFolder, Trust};

pub struct Delivery {
    pub files: Vec<PathBuf>,
    /// Roots that the operator vouches for.
    pub roots: Vec<PathBuf>,
    pub password: Option<String>,
    /// Whose the one certificate is, if its name does not say.
    pub holder: Option<Principal>,
}

/// Gives a line for each thing that it did.
pub fn install(delivery: &Delivery, folder: &NodeFolder) -> anyhow::Result<Vec<String>> {
    let Material { certificates, lists, keys, .. } = delivery.read()?;
    let mut keys = keys.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    let (authorities, leaves): (Vec<_>, Vec<_>) =
        certificates.into_iter().partition(Certificate::is_authority);
    let (mut public, mut done) = with_roots(delivery, folder, &authorities)?;
    ensure!(
        !(leaves.is_empty() && lists.is_empty() && delivery.roots.is_empty()),
        "there is no certificate of a node or an application, and no revocation list, to install; a new root goes after --ca"
    );
    ensure!(delivery.holder.is_none() || leaves.len() == 1, "--for needs exactly one certificate");
    let mut trust = public.trust()?;
    trust.learn_intermediates(&authorities);
    for holder in folder.holders()? {
        trust.learn_intermediates(&folder.of(holder).read_certificate()?);
    }
    for list in &lists {
        let signed = trust.attribute(list, &[]).with_context(|| format!("no CA that this node knows has signed the list of \"{}\"; give that CA's certificate with it", list.issuer))?;
        let unknown =
            signed.issuers.into_iter().filter(|ca| !public.peers.iter().any(|it| it.der == ca.der));
        public.peers.extend(Vec::from_iter(unknown));
    }
    trust.learn_revocations(lists.clone());
    trust.prune_lists();
    for list in &lists {
        let outcome = match trust.lists().iter().any(|kept| kept.der == list.der) {
            true if list.next_update.is_some_and(|due| due < SystemTime::now()) => {
                "installed, though it is out of date"
            }
            true => "installed",
            false if trust.all_lists().any(|kept| kept.der == list.der) => {
                "kept beside a newer one, which no longer names all that it revokes"
            }
            false => "left out, since the folder has one that is as new",
        };
        done.push(format!("revocation list of \"{}\": {outcome}", list.issuer));
    }

    let mut planned = BTreeMap::new();
    for leaf in leaves {
        leaf.rsa()?;
        let issuers = trust.check_at(&leaf, SystemTime::now()).map_err(|error| match trust.standing(&leaf) {
            CertificateStanding::Unacceptable => anyhow::anyhow!("{error}. Give its issuers' certificates with it, and a root that is new to this node after --ca"),
            _ => error.into(),
        })?;
        let (holder, key) = delivery.place(&leaf, &mut keys, folder)?;
        let name = leaf.name.clone();
        ensure!(
            planned.insert(holder, (Certificate { issuers, ..leaf }, key)).is_none(),
            "there are two certificates of {name:?}"
        );
    }
    ensure!(keys.is_empty(), "a private key came without its certificate");

    public.write(folder, trust.clone())?;
    for (holder, (certificate, key)) in planned {
        done.extend(put(&folder.of(holder.clone()), &holder, &certificate, &key, &trust)?);
    }
    Ok(done)
}

/// Only a folder that has no root yet takes one that nobody has vouched for.
fn with_roots(
    delivery: &Delivery,
    folder: &NodeFolder,
    authorities: &[Certificate],
) -> anyhow::Result<(PublicFiles, Vec<String>)> {
    let mut public =
        folder.ca().exists().then(|| PublicFiles::read(folder)).transpose()?.unwrap_or_default();
    let mut roots = delivery
        .roots
        .iter()
        .map(|path| certificates_in(path))
        .collect::<anyhow::Result<Vec<_>>>()?
        .concat();
    if public.roots.is_empty() && roots.is_empty() {
        roots.extend(authorities.iter().filter(|ca| ca.is_root()).cloned());
        ensure!(
            !roots.is_empty(),
            "{} has no root yet; give the CA's certificate after --ca",
            folder.0.display()
        );
    }
    let mut done = Vec::new();
    for root in roots {
        ensure!(
            root.is_authority() || root.is_root(),
            "the certificate of {:?} is no CA's",
            root.name
        );
        if !public.roots.iter().any(|known| known.der == root.der) {
            done.push(format!(
                "now trusts the root {:?}, whose SHA-256 is {}",
                root.name,
                hex(&Sha256::digest(&root.der))
            ));
            public.roots.push(root);
        }
    }
    Ok((public, done))
}

fn put(
    files: &KeyFiles,
    holder: &Holder,
    certificate: &Certificate,
    key: &PrivateKey,
    trust: &Trust,
) -> anyhow::Result<Vec<String>> {
    let name = &certificate.name;
    let mut done = Vec::new();
    // Whoever has its revoked key may have its password too.
    let was_revoked = files
        .read_certificate()?
        .is_some_and(|old| trust.standing(&old) == CertificateStanding::Revoked);
    if *holder != Holder::Node && (was_revoked || !files.password().exists()) {
        Password::make(files)?;
        done.push(format!("new password of {name:?}: {}", files.password().display()));
    }
    files.replace(certificate, key)?;
    if key_in(&files.pending_key()).is_ok_and(|pending| pending.belongs_to(certificate)) {
        remove(&files.request())?;
        remove(&files.pending_key())?;
    }
    done.push(format!(
        "certificate of {name:?}: installed, until {}",
        Timestamp::from(certificate.expires)
    ));
    Ok(done)
}

impl Delivery {
    fn read(&self) -> anyhow::Result<Material> {
        let mut all = Material::default();
        for path in &self.files {
            let Material { certificates, lists, keys, .. } =
                Material::read(path, self.password.as_deref())?;
            ensure!(
                certificates.len() + lists.len() + keys.len() > 0,
                "cannot use {}: it holds no certificate, key or revocation list",
                path.display()
            );
            all.keys.extend(
                keys.into_iter()
                    .map(|key| key.with_context(|| format!("cannot use {}", path.display()))),
            );
            all.lists.extend(lists);
            for certificate in certificates {
                if !all.certificates.iter().any(|known| known.der == certificate.der) {
                    all.certificates.push(certificate);
                }
            }
        }
        for path in &self.roots {
            all.lists.extend(Material::read(path, None)?.lists);
        }
        Ok(all)
    }

    /// Finds a certificate's holder, and its key: one that came with it, or one from the folder.
    fn place(
        &self,
        leaf: &Certificate,
        brought: &mut Vec<PrivateKey>,
        folder: &NodeFolder,
    ) -> anyhow::Result<(Holder, PrivateKey)> {
        let name = &leaf.name;
        let mut names = BTreeMap::new();
        for holder in folder.holders()? {
            names.extend(name_in(&folder.of(holder.clone()))?.map(|name| (holder, name)));
        }
        let known =
            names.iter().find(|(_, known)| *known == name).map(|(holder, _)| holder.clone());
        let unclaimed = name
            .parse::<Principal>()
            .ok()
            .as_ref()
            .map(Holder::from)
            .filter(|holder| !names.contains_key(holder));
        let holder = self.holder.as_ref().map(Holder::from).or(known).or(unclaimed).with_context(|| {
            format!("nobody in {} has asked for a certificate of {name:?}; if it is meant for this node, say whose it is with --for", folder.0.display())
        })?;
        let files = folder.of(holder.clone());
        if let Some(index) = brought.iter().position(|key| key.belongs_to(leaf)) {
            Password::refuse_weak(&files)?;
            return Ok((holder, brought.swap_remove(index)));
        }
        let find = |paths: Vec<PathBuf>| {
            paths.iter().filter_map(|path| key_in(path).ok()).find(|key| key.belongs_to(leaf))
        };
        match find(vec![files.pending_key(), files.key()]) {
            Some(key) => Ok((holder, key)),
            None if find(files.retired("key")?).is_some() => {
                bail!("the certificate of {name:?} is for a key that a later one has replaced")
            }
            None => bail!(
                "{} holds no key of this certificate of {name:?}; it answers another folder's request",
                folder.0.display()
            ),
        }
    }
}

/// The name that its holder last asked for, or has.
fn name_in(files: &KeyFiles) -> anyhow::Result<Option<String>> {
    let asked =
        files.request().exists().then(|| Material::read(&files.request(), None)).transpose()?;
    match asked.and_then(|mut asked| asked.requests.pop()) {
        Some(request) => Ok(Some(common_name(&request.info.subject)?)),
        None => Ok(files.read_certificate()?.map(|it| it.name)),
    }
}
