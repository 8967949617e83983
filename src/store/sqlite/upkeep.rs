//! Reads, compacts and replaces a SQLite store that no node is using.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

use super::folder::{self, FILE, Head, JOURNAL, LogUse, WAL};
use super::scrub::Workspace;
use super::{Remains, Sqlite};
use crate::model::NodeName;
use crate::platform::files;
use crate::store::contents::{Contents, read_owner};
use crate::store::database::Listing;
use crate::store::generations::Store;
use crate::store::ownership::{lock, lock_for_reading};
use crate::store::registry::OWNER;
use crate::store::restored;

impl Sqlite {
    /// Reads a backup or a data folder, and changes nothing there. No node can start on the folder
    /// while `read` runs.
    pub fn read<T>(
        path: &Path,
        read: impl FnOnce(Contents) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _lock = lock_for_reading(path)?;
        let unreadable = || format!("cannot read the store in {}", path.display());
        if !was_cut_off_in_a_write(path) {
            return read(contents(path).with_context(unreadable)?);
        }
        // SQLite must undo that write before it can read, so it is given a copy.
        let copy = files::private_scratch_folder(&std::env::temp_dir())?;
        folder::copy_store(path, copy.path()).with_context(unreadable)?;
        let undone = folder::open_warily(&copy.path().join(FILE)).map(|mut it| it.format());
        undone.with_context(unreadable)?.with_context(unreadable)?;
        read(contents(copy.path()).with_context(unreadable)?)
    }

    /// Whether the folder has a store, or any part of one.
    pub fn has_files_in(folder: &Path) -> bool {
        folder::files_present(folder).next().is_some()
    }

    /// The node whose store is in the folder, if what is left of that store still says so.
    pub fn owner_of(folder: &Path) -> anyhow::Result<Option<NodeName>> {
        let _lock = lock_for_reading(folder)?;
        if !Self::has_files_in(folder) {
            return Ok(None);
        }
        let from_remains = || {
            let scratch = files::private_scratch_folder(folder)?;
            let mut remains = Remains::open(folder, scratch.path())?;
            let upgrade = remains.upgrade.take();
            let mut owner = None;
            remains.rows(OWNER.name, |(_, row)| {
                owner = read_owner(row, upgrade.as_ref());
                Ok(())
            })?;
            anyhow::Ok(owner)
        };
        let owner = Self::read(folder, |mut contents| contents.owner());
        // A store that is past reading is the very one that needs a restore.
        Ok(owner.or_else(|_| from_remains()).unwrap_or(None))
    }

    /// The backup is only read. The store keeps its format until a node starts on it.
    pub fn restore(backup: &Path, folder: &Path) -> anyhow::Result<()> {
        let _backup_lock = lock_for_reading(backup)?;
        let _lock = lock(folder)?;
        let staging = files::private_scratch_folder(folder)?;
        let staged = staging.path();
        folder::copy_store(backup, staged)?;
        if folder::companions(staged).any(|file| file.exists()) {
            // The last commits of a data folder are only in its logs.
            let mut store =
                Store::recover(Self::connect(staged, lock(staged)?)?)?.into_database()?;
            store.try_to_close()?;
        }
        File::open(staged.join(FILE))?.sync_all()?;
        restored::mark(folder)?;
        // The old store's logs would be played into the new one.
        for file in folder::companions(folder).filter(|file| file.exists()) {
            std::fs::remove_file(file)?;
        }
        files::sync_folder(folder)?;
        Ok(files::rename(&staged.join(FILE), &folder.join(FILE))?)
    }

    /// Writes the store anew, so that its files hold nothing that was deleted.
    pub fn compact(folder: &Path) -> anyhow::Result<()> {
        ensure!(Self::has_files_in(folder), "{} holds no store", folder.display());
        let connected = Self::connect(folder, lock(folder)?)?;
        let mut store = Store::recover(connected)?.into_database()?;
        store.rewrite(Workspace::TemporaryFile)?;
        Ok(store.try_to_close()?)
    }
}

/// SQLite clears the start of its rollback journal when a write is complete.
fn was_cut_off_in_a_write(folder: &Path) -> bool {
    let mut first = [0];
    let read = File::open(folder.join(JOURNAL)).and_then(|mut file| file.read_exact(&mut first));
    read.is_ok() && first != [0]
}

fn contents(path: &Path) -> anyhow::Result<Contents> {
    let is_folder = path.is_dir();
    if is_folder {
        folder::check_nothing_is_missing(path)?;
        ensure!(Sqlite::has_files_in(path), "it holds no store");
    }
    let file = if is_folder { path.join(FILE) } else { path.to_owned() };
    ensure!(file.metadata()?.len() > 0, "it is empty, so it is not a Waystation store");
    let mut store = if is_folder && path.join(WAL).exists() {
        folder::open_warily(&file)?
    } else {
        folder::open_alone(&file)?
    };
    if is_folder {
        folder::check_is_not_blank(&mut store, path)?;
    }
    ensure!(store.format()? > 0, "it is not a Waystation store");
    let mut faults = folder::structural_faults(&store).map_err(folder::damaged)?;
    let head = Head::read(&store).map_err(folder::damaged)?;
    let records = if is_folder { folder::verify_untouched(head, path)? } else { Vec::new() };
    if !is_folder && (head.log == LogUse::Needed || has_a_wal_beside(&file)) {
        faults.push("its node was not stopped cleanly, so it is not whole without the other files in its data folder".into());
    }
    Contents::new(Box::new(store), records, faults)
}

fn has_a_wal_beside(file: &Path) -> bool {
    let mut wal = file.as_os_str().to_owned();
    wal.push("-wal");
    std::fs::metadata(wal).is_ok_and(|wal| wal.len() > 0)
}
