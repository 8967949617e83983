//! A disk's free space, and what is done to files that are open.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

pub struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// Measures the disk that the folder is on. One that cannot be measured counts as endless.
pub fn space(folder: &Path) -> DiskSpace {
    match rustix::fs::statvfs(folder) {
        Ok(disk) => DiskSpace {
            free_bytes: disk.f_bavail * disk.f_frsize,
            total_bytes: disk.f_blocks * disk.f_frsize,
        },
        Err(_) => DiskSpace { free_bytes: u64::MAX, total_bytes: u64::MAX },
    }
}

/// Takes so many bytes of the disk for the file, without writing them.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes)?)
}

pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Shuts out every other lock, until the file is closed or the process ends, however it ends.
pub fn lock_alone(file: &File) -> Result<(), TryLockError> {
    file.try_lock()
}

/// Shuts out only `lock_alone`.
pub fn lock_with_other_readers(file: &File) -> Result<(), TryLockError> {
    file.try_lock_shared()
}

/// Syncs standard output if it is a file. A pipe or a terminal has nothing to sync.
pub fn sync_output() -> io::Result<()> {
    match rustix::fs::fsync(io::stdout()) {
        Err(error @ (Errno::IO | Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
        _ => Ok(()),
    }
}
