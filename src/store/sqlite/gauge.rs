//! Measures a store's space, and keeps the ballast that lets it drain on a disk that others fill.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::ledger::Space;
use crate::platform::{disk, process};

/// Draining needs the log to grow. If something else fills the disk, deleting this file makes room.
const BALLAST: &str = "ballast";
const MAX_BALLAST_BYTES: u64 = 32 << 20;

pub struct Gauge {
    folder: PathBuf,
    pub quota: Option<u64>,
    /// A limit on the size of files acts as a smaller disk.
    most_bytes: u64,
    has_ballast: bool,
    extent: Extent,
    /// The space as it was last measured.
    pub space: Space,
}

/// The bytes of a store's file.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub used: u64,
    pub reusable: u64,
}

impl Gauge {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            quota: None,
            // No ballast can help a file that is at its limit, so it must stay well below that.
            most_bytes: process::file_size_limit().map_or(u64::MAX, |limit| limit / 8 * 5),
            has_ballast: false,
            extent: Extent::default(),
            space: Space::default(),
        }
    }

    /// The most that each of the two logs should grow to.
    pub fn log_bytes(&self) -> u64 {
        let quota = self.quota.unwrap_or(u64::MAX);
        (self.space.size / 64).min(quota / 8).min(MAX_BALLAST_BYTES / 2)
    }

    pub fn measure(&mut self, extent: Extent) {
        self.extent = extent;
        self.measure_disk();
    }

    pub fn measure_disk(&mut self) {
        let Extent { used, reusable } = self.extent;
        let disk = disk::space(&self.folder);
        self.space = Space {
            used,
            free: (disk.free_bytes.saturating_add(reusable))
                .min(self.most_bytes.saturating_sub(used)),
            size: disk.total_bytes.min(self.most_bytes),
        };
    }

    /// Lays the ballast unless it is there, or the disk cannot spare it.
    pub fn keep_ballast(&mut self) {
        let quota = self.quota.unwrap_or(u64::MAX);
        let bytes = MAX_BALLAST_BYTES.min(self.space.size / 16).min(quota);
        if !self.has_ballast && self.disk_has_spare(bytes) {
            let allocate = |file| disk::reserve(&file, bytes);
            if let Err(error) = File::create(self.folder.join(BALLAST)).and_then(allocate) {
                tracing::debug!(%error, "cannot reserve disk space");
            }
            self.has_ballast = true;
        }
    }

    /// Whether the disk can take so many more bytes for a moment, and still have its reserve.
    pub fn disk_has_spare(&self, bytes: u64) -> bool {
        disk::space(&self.folder).free_bytes.saturating_sub(bytes) > self.space.reserve()
    }

    pub fn drop_ballast(&mut self) {
        self.has_ballast = false;
        let _ = std::fs::remove_file(self.folder.join(BALLAST));
    }
}
