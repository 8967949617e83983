//! What a node holds in its folder, of itself and of its applications.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, ensure};

use crate::model::{Name, NodeName, Principal};
use crate::security::folder::KeyFiles;
use crate::security::identity::Identity;
use crate::security::material::{certificate_in, key_in};
use crate::security::password::Password;
use crate::security::{Certificate, NodeFolder};
use crate::topology::Topology;

#[derive(Default)]
pub struct Held {
    pub identities: BTreeMap<Principal, Identity>,
    pub password_digests: BTreeMap<Name, [u8; 32]>,
    /// The peers' certificates by common name, with the longest-lived first.
    pub peers: HashMap<String, Vec<Certificate>>,
    /// Those of its retired certificates too, under which messages may wait.
    pub issuers: Vec<Certificate>,
    pub misplaced_keys: Vec<String>,
    pub weak_passwords: Vec<String>,
}

impl Held {
    pub fn read(
        folder: &NodeFolder,
        peers: &[Certificate],
        me: &NodeName,
        topology: &Topology,
    ) -> anyhow::Result<Self> {
        let mut held = Self::default();
        for principal in topology.principals().filter(|principal| principal.node() == me) {
            let files = folder.of(&principal);
            // An application that no policy names needs no key here: it only has to log in.
            let has_files = files.key().exists() && files.certificate().exists();
            if has_files
                || matches!(principal, Principal::Node(_))
                || topology.is_in_a_policy(&principal)
            {
                let identity =
                    held.read_identity(&files, &topology.certificate_name(&principal))?;
                held.identities.insert(principal.clone(), identity);
            }
            if let Principal::Application(address) = principal
                && let Some(password) = Password::read(&files)?
            {
                held.weak_passwords.extend(password.is_weak.then(|| Password::weakness(&files)));
                held.password_digests.insert(address.name, password.digest);
            }
        }
        peers
            .iter()
            .for_each(|peer| held.peers.entry(peer.name.clone()).or_default().push(peer.clone()));
        held.peers.values_mut().for_each(|all| all.sort_by_key(|it| std::cmp::Reverse(it.expires)));
        Ok(held)
    }

    fn read_identity(&mut self, files: &KeyFiles, name: &str) -> anyhow::Result<Identity> {
        let certificate = certificate_in(&files.certificate())?;
        ensure!(
            certificate.name == name,
            "{} is the certificate of {:?}, not of {name:?}; give --keys this node's own folder, or set `certificate_name`",
            files.certificate().display(),
            certificate.name
        );
        // A CA's folder may hand out a certificate before its key is installed.
        let pending = Some(files.pending_key()).filter(|path| path.exists());
        let paths = [files.key()].into_iter().chain(files.retired("key")?).chain(pending);
        let mut keys = paths.map(|path| key_in(&path)).collect::<anyhow::Result<Vec<_>>>()?;
        let misplaced = format!(
            "{} is not the key of {}",
            files.key().display(),
            files.certificate().display()
        );
        let index =
            keys.iter().position(|key| key.belongs_to(&certificate)).context(misplaced.clone())?;
        self.misplaced_keys.extend(
            (index > 0).then(|| format!("{misplaced}, so a kept copy serves; finish the renewal")),
        );
        let key = keys.remove(index);
        keys.retain(|other| !other.belongs_to(&certificate));
        for path in files.retired("pem")? {
            self.issuers.extend(certificate_in(&path).into_iter().flat_map(|it| it.issuers));
        }
        self.issuers.extend(certificate.issuers.clone());
        Ok(Identity { certificate, key, retired: keys })
    }
}
