//! The file by which a data folder says that its store is from an earlier time. It stays until the
//! node has stored what follows from that.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::platform::files;

const NAME: &str = "waystation.restored";

pub fn mark(folder: &Path) -> io::Result<()> {
    if !is_marked(folder) {
        files::create_private(&folder.join(NAME))?;
    }
    files::sync_folder(folder)
}

pub fn is_marked(folder: &Path) -> bool {
    folder.join(NAME).exists()
}

pub fn unmark(folder: &Path) -> io::Result<()> {
    match std::fs::remove_file(folder.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| files::sync_folder(folder)),
    }
}
