//! A data folder belongs to one process, and a store to one node.

use super::Unfit;
use crate::ledger::{Ledger, Storage, Table};
use crate::model::NodeName;
use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};

/// The system lets go of it when the process ends, however it ends.
pub fn lock(folder: &Path) -> anyhow::Result<File> {
    let unusable = || format!("cannot use the data folder {}", folder.display());
    let lock = std::fs::create_dir_all(folder)
        .and_then(|()| File::create(folder.join("lock")))
        .with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("the data folder {} is in use by another process", folder.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
    }
}

/// An unused store becomes this node's.
pub fn claim(storage: Box<dyn Storage>, me: &NodeName) -> anyhow::Result<Box<dyn Storage>> {
    const OWNER: Table<(), NodeName> = Table::new("owner");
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
