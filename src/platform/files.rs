//! Reads the text files that users bring, and writes files that are private and survive a power cut.
//! A new name survives one only once its folder is synced too.

use std::borrow::Cow;
use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::fs::Mode;
use tempfile::{NamedTempFile, TempDir};

const PRIVATE_FILE: u32 = 0o600;
const PUBLIC_FILE: u32 = 0o644;
const PRIVATE_FOLDER: u32 = 0o700;

/// Text is UTF-8, unless a byte order mark says that it is UTF-16. Anything else is refused, because
/// a guess would garble names and passwords.
pub fn decode(bytes: &[u8]) -> anyhow::Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !text.contains('\0'),
        "it holds NUL characters, as UTF-16 without a byte order mark does; save it as UTF-8"
    );
    if is_malformed {
        let readable = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = readable.matches('\n').count() + 1;
        bail!("line {line} is not valid {}; save the file as UTF-8", encoding.name());
    }
    Ok(text)
}

/// Any error names the file.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || anyhow::Ok(decode(&std::fs::read(path)?)?.into_owned());
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a password or a token. Editors and pasting leave white space around it, which is dropped.
pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let secret = read_text(path)?.trim().to_owned();
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    ensure!(
        !secret.contains(['\r', '\n']),
        "{} has several lines, and must hold only the password or token",
        path.display()
    );
    Ok(secret)
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_folder)
}

/// Makes the folder, and those above it that are missing. One that exists keeps its mode.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = Vec::from_iter(folder.ancestors().take_while(|it| !it.exists()));
    DirBuilder::new().mode(PRIVATE_FOLDER).recursive(true).create(&folder)?;
    missing.into_iter().try_for_each(sync_folder_of)
}

/// Whether it belongs to the user that this process runs as.
pub fn is_ours(file: &Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}

/// Closes a folder that anyone can enter. A folder that is open only to a group was made so on
/// purpose, and so was a shared one like `/tmp`.
pub fn make_folder_private(folder: &Path) -> io::Result<()> {
    let found = std::fs::metadata(folder)?;
    let mode = Mode::from_raw_mode(found.mode());
    if is_ours(&found) && !mode.contains(Mode::SVTX) && mode.intersects(Mode::RWXO) {
        std::fs::set_permissions(folder, Permissions::from_mode(PRIVATE_FOLDER))?;
    }
    Ok(())
}

/// The folder is deleted when the result is dropped.
pub fn private_scratch_folder(parent: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix("waystation-")
        .permissions(Permissions::from_mode(PRIVATE_FOLDER))
        .tempdir_in(parent)
}

/// Only its owner can read a file that these options create.
pub fn private_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(PRIVATE_FILE);
    options
}

/// An earlier file of that name is removed first, since it would keep its mode and its readers.
pub fn create_private(path: &Path) -> io::Result<File> {
    if path.symlink_metadata().is_ok_and(|earlier| earlier.is_file()) {
        std::fs::remove_file(path)?;
    }
    private_options().write(true).create(true).truncate(true).open(path)
}

/// Writes and syncs the file. Its folder is still to be synced, which one call can do for many files.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = create_private(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    Anyone,
}

pub fn set_readers(file: &File, readers: Readers) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(match readers {
        Readers::Owner => PRIVATE_FILE,
        Readers::Anyone => PUBLIC_FILE,
    }))
}

/// Gives a file a new name that survives a power cut. It replaces any file of that name in one step.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::rename(from, to)?;
    sync_folder_of(to)
}

/// Puts the file in the place of whatever is there, in one step.
pub fn persist(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder_of(path)
}
