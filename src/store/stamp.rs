//! A small file that says how far a store has come, so that files or a server which have gone back
//! cannot pass for whole. It is written after what it tells of is on disk, so it is never ahead. It is
//! synced only now and then: a kill leaves it true, and a power cut leaves it merely old.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::{Buf, BufMut};

use crate::platform::{disk, files};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Tells one store from another.
    pub store: u64,
    /// How often the tables have changed in SQLite, or the term in PostgreSQL.
    pub revision: u64,
    /// The last commit in the tables, and the last of all.
    pub checkpointed: u64,
    pub committed: u64,
}

impl Stamp {
    /// Gives `None` if the file is missing or damaged.
    pub fn read(path: &Path) -> Option<Self> {
        let bytes = std::fs::read(path).ok()?;
        let (mut fields, sum) = bytes.split_last_chunk()?;
        if crc32fast::hash(fields).to_be_bytes() != *sum {
            return None;
        }
        let mut next = || fields.try_get_u64().ok();
        Some(Self { store: next()?, revision: next()?, checkpointed: next()?, committed: next()? })
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(36);
        [self.store, self.revision, self.checkpointed, self.committed]
            .into_iter()
            .for_each(|field| bytes.put_u64(field));
        bytes.put_u32(crc32fast::hash(&bytes));
        bytes
    }
}

pub struct StampFile {
    file: File,
    latest: Stamp,
}

impl StampFile {
    pub fn open(path: &Path, latest: Stamp) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let bytes = latest.to_bytes();
        disk::write_at(&file, &bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_data()?;
        files::sync_folder_of(path).map(|()| Self { file, latest })
    }

    /// What it tells of is stored whether or not this works, so it reports no failure.
    pub fn advance(&mut self, change: impl FnOnce(&mut Stamp)) {
        change(&mut self.latest);
        let _ = disk::write_at(&self.file, &self.latest.to_bytes(), 0);
    }

    pub fn sync(&self) {
        let _ = self.file.sync_data();
    }
}
