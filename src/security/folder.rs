//! Where each file of a node's keys is. `keys` and `enrol` write them, and a node reads them.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sha2::{Digest, Sha256};

use super::Certificate;
use super::identity::PrivateKey;
use super::material::{certificate_in, key_in};
use crate::model::{Address, Name, NodeName, Principal, Token};
use crate::platform::files;
pub use crate::platform::files::Readers;

pub struct NodeFolder(pub PathBuf);

impl NodeFolder {
    pub fn ca(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn revocations(&self) -> PathBuf {
        self.0.join("revoked.pem")
    }

    /// The certificates that this node encrypts for, until their nodes announce others.
    pub fn peers(&self) -> PathBuf {
        self.0.join("peers.pem")
    }

    pub fn of(&self, holder: impl Into<Holder>) -> KeyFiles {
        KeyFiles(self.0.join(match holder.into() {
            Holder::Node => "node".into(),
            Holder::Application(name) => format!("apps/{name}"),
        }))
    }

    /// The node, and each application that has a certificate here or has asked for one.
    pub fn holders(&self) -> anyhow::Result<BTreeSet<Holder>> {
        let apps = self.0.join("apps");
        let files = [files_in(&apps, "pem")?, files_in(&apps, "csr")?].concat();
        let names = files.iter().filter_map(|path| path.file_stem()?.to_str()?.parse().ok());
        Ok(names.map(Holder::Application).chain([Holder::Node]).collect())
    }
}

/// Whose key it is, within one node's folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Node,
    Application(Name),
}

impl Holder {
    pub fn on(self, node: &NodeName) -> Principal {
        match self {
            Self::Node => Principal::Node(node.clone()),
            Self::Application(name) => Principal::Application(Address::new(&name, node)),
        }
    }
}

impl From<&Principal> for Holder {
    fn from(principal: &Principal) -> Self {
        match principal {
            Principal::Node(_) => Self::Node,
            Principal::Application(address) => Self::Application(address.name.clone()),
        }
    }
}

/// One holder's files.
pub struct KeyFiles(PathBuf);

impl KeyFiles {
    pub fn certificate(&self) -> PathBuf {
        self.0.with_added_extension("pem")
    }

    pub fn key(&self) -> PathBuf {
        self.0.with_added_extension("key")
    }

    pub fn password(&self) -> PathBuf {
        self.0.with_added_extension("password")
    }

    pub fn request(&self) -> PathBuf {
        self.0.with_added_extension("csr")
    }

    /// The key that waits for the answer to the request.
    pub fn pending_key(&self) -> PathBuf {
        self.0.with_added_extension("pending")
    }

    /// The earlier keys or certificates, by their extension.
    pub fn retired(&self, extension: &str) -> anyhow::Result<Vec<PathBuf>> {
        files_in(&self.0.with_added_extension("retired"), extension)
    }

    pub fn read_certificate(&self) -> anyhow::Result<Option<Certificate>> {
        self.certificate().exists().then(|| certificate_in(&self.certificate())).transpose()
    }

    /// Copies the certificate and the key to where they outlast a replacement.
    pub fn retire(&self) -> anyhow::Result<()> {
        let Some(certificate) = self.read_certificate()? else { return Ok(()) };
        // Another key may be in its place already, and must not take the place of the copy too.
        self.keep(
            &certificate,
            key_in(&self.key()).ok().filter(|key| key.belongs_to(&certificate)).as_ref(),
        )
    }

    fn keep(&self, certificate: &Certificate, key: Option<&PrivateKey>) -> anyhow::Result<()> {
        let copy = self.0.with_added_extension("retired").join(file_name_of(certificate));
        write(&copy, &certificate.pem(), Readers::Anyone)?;
        key.map_or(Ok(()), |key| write(&copy.with_extension("key"), &key.pem()?, Readers::Owner))
    }

    /// Wherever it is cut short, the key of the certificate is in the folder, and no key is lost.
    pub fn replace(&self, certificate: &Certificate, key: &PrivateKey) -> anyhow::Result<()> {
        self.retire()?;
        let is_renewal = self.certificate().exists();
        if is_renewal {
            self.keep(certificate, Some(key))?;
        }
        write(&self.key(), &key.pem()?, Readers::Owner)?;
        write(&self.certificate(), &certificate.pem(), Readers::Anyone)
    }
}

/// Names it by its digest, since two CAs may have given the same serial number.
pub fn file_name_of(certificate: &Certificate) -> String {
    format!("{}.pem", Token::of_digest(Sha256::digest(&certificate.der).into()))
}

pub fn remove(path: &Path) -> anyhow::Result<()> {
    if path.exists() {
        std::fs::remove_file(path)
            .and_then(|()| files::sync_folder_of(path))
            .with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// A folder that does not exist has no files.
pub fn files_in(folder: &Path, extension: &str) -> anyhow::Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let entries = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read {}", folder.display()))?;
    paths
        .retain(|path| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension)));
    paths.sort();
    Ok(paths)
}

/// Reads a text file and makes something of it. Any error names the file.
pub fn read<T, E: Into<anyhow::Error>>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> anyhow::Result<T> {
    let parsed = parse(&files::read_text(path)?).map_err(Into::into);
    parsed.with_context(|| format!("cannot use {}", path.display()))
}

/// Replaces the file in one step, and leaves one that is right already untouched.
pub fn write(path: &Path, text: &str, readers: Readers) -> anyhow::Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let replace = || -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        files::create_private_folder(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        files::set_readers(file.as_file(), readers)?;
        files::persist(file, path)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
