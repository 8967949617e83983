//! Tells when a store must take no more, early enough that what it holds can still drain.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::ledger::Space;
use crate::platform::disk::{self, DiskSpace};
use crate::platform::process;

/// Draining needs the log to grow. If something else fills the disk, deleting this file makes room.
const BALLAST: &str = "ballast";
const MAX_BALLAST_BYTES: u64 = 32 << 20;
const MAX_RESERVE_BYTES: u64 = 128 << 20;

pub struct Room {
    folder: PathBuf,
    quota: u64,
    file_limit: u64,
    has_ballast: bool,
    disk_bytes: u64,
    /// This and `space` are as they were last measured.
    pub is_nearly_full: bool,
    pub space: Space,
    pub exempt_bytes: u64,
}

/// The bytes of a store's file.
pub struct Extent {
    pub used: u64,
    pub reusable: u64,
}

impl Room {
    pub fn new(folder: &Path, quota: Option<u64>) -> Self {
        let file_limit = process::file_size_limit().map(|limit| limit / 2);
        Self {
            folder: folder.to_owned(),
            quota: quota.into_iter().chain(file_limit).min().unwrap_or(u64::MAX),
            file_limit: file_limit.unwrap_or(u64::MAX),
            has_ballast: false,
            is_nearly_full: false,
            space: Space::default(),
            exempt_bytes: 0,
            disk_bytes: disk::space(folder).total_bytes,
        }
    }

    /// The most that each of the two logs should grow to.
    pub fn log_bytes(&self) -> u64 {
        (self.disk_bytes / 64).min(self.quota / 8).min(MAX_BALLAST_BYTES / 2)
    }

    pub fn shortage(&mut self, Extent { used, reusable }: Extent) -> Option<&'static str> {
        // Bodies of an awkward size leave up to a third of their pages empty.
        let counted = used.saturating_sub(self.exempt_bytes + self.exempt_bytes / 2);
        let used = if used >= self.file_limit { used } else { counted };
        let DiskSpace { free_bytes: free, total_bytes: total } = disk::space(&self.folder);
        let reserve = MAX_RESERVE_BYTES.min(total / 8);
        let ballast = MAX_BALLAST_BYTES.min(total / 16);
        if !self.has_ballast && free > reserve + ballast {
            let allocate = |file| disk::reserve(&file, ballast.min(self.quota));
            if let Err(error) = File::create(self.folder.join(BALLAST)).and_then(allocate) {
                tracing::debug!(%error, "cannot reserve disk space");
            }
            self.has_ballast = true;
        }
        self.space = Space {
            free: free
                .saturating_add(reusable)
                .saturating_sub(reserve)
                .min(self.quota.saturating_sub(used)),
            capacity: (total - reserve - ballast).min(self.quota),
            disk: total.min(self.file_limit),
        };
        self.is_nearly_full =
            free.saturating_add(reusable) < 2 * reserve || used >= self.quota / 4 * 3;
        match free.saturating_add(reusable) < reserve {
            true => Some("this node's disk is nearly full"),
            false => (used >= self.quota).then_some("this node's store is at its quota"),
        }
    }

    /// Whether the disk can take so many more bytes for a moment, and still have its reserve.
    pub fn disk_has_spare(&self, bytes: u64) -> bool {
        let DiskSpace { free_bytes: free, total_bytes: total } = disk::space(&self.folder);
        free.saturating_sub(bytes) > MAX_RESERVE_BYTES.min(total / 8)
    }

    pub fn drop_ballast(&mut self) {
        self.has_ballast = false;
        let _ = std::fs::remove_file(self.folder.join(BALLAST));
    }
}
