//! The files of a node's folder that hold no secret.

use std::sync::Arc;

use super::folder::{Readers, write};
use super::material::{Material, certificates_in, lists_in};
use super::pem::{REVOCATION_LIST, to_pem};
use super::{Certificate, NodeFolder, RevocationList, Trust};

#[derive(Clone, Default)]
pub struct PublicFiles {
    pub roots: Vec<Certificate>,
    pub lists: Vec<Arc<RevocationList>>,
    pub peers: Vec<Certificate>,
}

impl PublicFiles {
    pub fn read(folder: &NodeFolder) -> anyhow::Result<Self> {
        let revocations = folder.revocations();
        let peers = folder.peers();
        let mut public = Self { roots: certificates_in(&folder.ca())?, ..Self::default() };
        if revocations.exists() {
            public.lists = lists_in(&revocations)?;
        }
        if peers.exists() {
            public.peers = Material::read(&peers, None)?.certificates;
        }
        // A CA may hand its list out in one file with certificates, and it counts there too.
        let own = folder.holders()?.into_iter().map(|holder| folder.of(holder).certificate());
        for file in own.chain([folder.ca(), peers]) {
            // Whoever reads the file for its certificates reports what is wrong with it.
            public.lists.extend(Material::read(&file, None).unwrap_or_default().lists);
        }
        Ok(public)
    }

    pub fn trust(&self) -> anyhow::Result<Trust> {
        let mut trust = Trust::new(&self.roots)?;
        trust.learn_intermediates(&self.peers);
        trust.learn_revocations(self.lists.clone());
        Ok(trust)
    }

    /// Writes the files, with those of `trust`'s lists that are still needed.
    pub fn write(&self, folder: &NodeFolder, mut trust: Trust) -> anyhow::Result<()> {
        let pem = |certificates: &[Certificate]| {
            String::from_iter(certificates.iter().map(Certificate::pem))
        };
        write(&folder.ca(), &pem(&self.roots), Readers::Anyone)?;
        write(&folder.peers(), &pem(&self.peers), Readers::Anyone)?;
        trust.prune_lists();
        let lists =
            String::from_iter(trust.all_lists().map(|list| to_pem(REVOCATION_LIST, &list.der)));
        if lists.is_empty() {
            Ok(())
        } else {
            write(&folder.revocations(), &lists, Readers::Anyone)
        }
    }
}
