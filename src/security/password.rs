//! Applications' passwords.

use anyhow::ensure;
use sha2::{Digest, Sha256};

use super::folder::{KeyFiles, Readers, read, write};

const MIN_LENGTH: usize = 16;
const MIN_DISTINCT: usize = 6;

pub struct Password {
    pub digest: [u8; 32],
    pub is_weak: bool,
}

impl Password {
    pub fn read(files: &KeyFiles) -> anyhow::Result<Option<Self>> {
        let parse = |text: &str| {
            let text = text.trim();
            ensure!(!text.is_empty(), "it is empty");
            let distinct = std::collections::BTreeSet::from_iter(text.chars()).len();
            let is_weak = text.chars().count() < MIN_LENGTH || distinct < MIN_DISTINCT;
            Ok(Self { digest: Sha256::digest(text).into(), is_weak })
        };
        files.password().exists().then(|| read(&files.password(), parse)).transpose()
    }

    /// Refuses a weak password for a holder that is about to get a new key.
    pub fn refuse_weak(files: &KeyFiles) -> anyhow::Result<()> {
        ensure!(!Self::read(files)?.is_some_and(|it| it.is_weak), "{}", Self::weakness(files));
        Ok(())
    }

    pub fn weakness(files: &KeyFiles) -> String {
        format!(
            "the password in {} is weak; give it {MIN_LENGTH} characters, {MIN_DISTINCT} of them different, or remove the file to have one made",
            files.password().display()
        )
    }

    pub fn make(files: &KeyFiles) -> anyhow::Result<()> {
        // No line end, so that the file can be used as it is.
        write(&files.password(), &uuid::Uuid::new_v4().simple().to_string(), Readers::Owner)
    }
}
