//! A data folder belongs to one process, and a store to one node.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};

use super::database::Unfit;
use super::registry::{self, OWNER};
use crate::ledger::{Ledger, RowError, Span, Storage, StoreError};
use crate::model::NodeName;
use crate::platform::{disk, files};

const LOCK: &str = "lock";

/// The system lets go of it when the process ends, however it ends.
pub fn lock(folder: &Path) -> anyhow::Result<File> {
    let lock = files::create_private_folder(folder)
        .and_then(|()| files::make_folder_private(folder))
        .and_then(|()| File::create(folder.join(LOCK)))
        .with_context(|| unusable(folder))?;
    check_locked(disk::lock_alone(&lock), folder).map(|()| lock)
}

/// Keeps nodes out, and changes nothing. A backup has no lock, nor has a folder that no node has used.
pub fn lock_for_reading(path: &Path) -> anyhow::Result<Option<File>> {
    if !path.join(LOCK).exists() {
        return Ok(None);
    }
    let lock = File::open(path.join(LOCK)).with_context(|| unusable(path))?;
    check_locked(disk::lock_with_other_readers(&lock), path).map(|()| Some(lock))
}

fn check_locked(attempt: Result<(), TryLockError>, folder: &Path) -> anyhow::Result<()> {
    match attempt {
        Ok(()) => Ok(()),
        Err(TryLockError::WouldBlock) => {
            bail!("the data folder {} is in use by another process", folder.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| unusable(folder)),
    }
}

fn unusable(folder: &Path) -> String {
    format!("cannot use the data folder {}", folder.display())
}

/// An unused store becomes this node's.
pub fn claim(mut storage: Box<dyn Storage>, me: &NodeName) -> anyhow::Result<Box<dyn Storage>> {
    sample(&mut *storage)?;
    let mut ledger = Ledger::open(storage);
    match ledger.get(&OWNER, &()) {
        Some(owner) if owner != *me => {
            bail!(Unfit(format!("the store is that of node `{owner}`, not `{me}`")))
        }
        Some(_) => {}
        None => ledger.put(&OWNER, &(), me),
    }
    ledger.commit()?;
    Ok(ledger.into_storage())
}

/// A program that wrote rows of another shape seldom wrote only one. Better to hear of it at the
/// start than at the first delivery.
fn sample(storage: &mut dyn Storage) -> anyhow::Result<()> {
    for table in registry::tables() {
        for (key, row) in storage.rows(table.name(), &Span::all(), 16)? {
            if let Err(RowError::Undecodable(cause)) = table.check(&key, &row) {
                bail!(Unfit(StoreError::Undecodable { table: table.name(), cause }.to_string()));
            }
        }
    }
    Ok(())
}
