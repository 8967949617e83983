//! A data folder belongs to one process.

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
