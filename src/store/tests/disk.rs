//! A disk that keeps only what was synced. These functions take the C library's place in the test
//! program, for SQLite and the log alike, and change nothing for a thread that has no `Disk`.
//!
//! At each sync it notes what a power cut could then leave: any mix, sector by sector and name by
//! name, of what was last synced and what has been written since.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::{self, File};
use std::io::IoSlice;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::io::Errno;

const SECTOR: usize = 512;

pub type Files = BTreeMap<String, Vec<u8>>;

/// Files are known by their inodes, since a name can be given to another.
#[derive(Clone, Default)]
struct State {
    names: BTreeMap<String, u64>,
    contents: BTreeMap<u64, Rc<Vec<u8>>>,
}

pub struct Moment {
    synced: State,
    written: State,
    /// What the workload had last noted.
    pub progress: usize,
}

#[derive(Default)]
pub struct Disk {
    folder: PathBuf,
    /// It ignores the syncs of files whose names end so, as if the code had none. `/` is the folder.
    pub ignored: Option<&'static str>,
    /// Which write or sync fails, counted from 0.
    pub failing: Option<usize>,
    pub operations: usize,
    pub moments: Vec<Moment>,
    progress: usize,
    synced: State,
    /// Every file stays open, so that no inode is used again.
    open: BTreeMap<u64, File>,
}

thread_local!(static DISK: RefCell<Option<Disk>> = const { RefCell::new(None) });

impl Disk {
    /// What is in the folder counts as synced.
    pub fn run<T>(mut self, folder: &Path, work: impl FnOnce() -> T) -> (Self, T) {
        self.folder = folder.to_owned();
        self.synced = self.look();
        DISK.set(Some(self));
        let result = work();
        let mut disk = DISK.take().unwrap();
        disk.note_moment();
        (disk, result)
    }

    /// Runs work whose syncs do not matter, and would only take time.
    pub fn without_syncs<T>(work: impl FnOnce() -> T) -> T {
        DISK.set(Some(Self::default()));
        let result = work();
        DISK.take();
        result
    }

    pub fn note_progress(progress: usize) {
        DISK.with_borrow_mut(|disk| disk.iter_mut().for_each(|disk| disk.progress = progress));
    }

    fn look(&mut self) -> State {
        let mut state = State::default();
        for entry in fs::read_dir(&self.folder).unwrap().flatten() {
            let name = entry.file_name().into_string().unwrap();
            let inode = entry.metadata().unwrap().ino();
            if name.starts_with("waystation.") {
                self.open.entry(inode).or_insert_with(|| File::open(entry.path()).unwrap());
                state.names.insert(name, inode);
            }
        }
        for (inode, file) in &self.open {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut bytes, 0).unwrap();
            let same = self
                .moments
                .last()
                .and_then(|last| last.written.contents.get(inode))
                .filter(|old| ***old == bytes);
            state.contents.insert(*inode, same.cloned().unwrap_or_else(|| bytes.into()));
        }
        state
    }

    fn note_moment(&mut self) -> State {
        let written = self.look();
        self.moments.push(Moment {
            synced: self.synced.clone(),
            written: written.clone(),
            progress: self.progress,
        });
        written
    }

    fn operate(&mut self) -> Result<(), Errno> {
        self.operations += 1;
        if self.failing == Some(self.operations - 1) { Err(Errno::IO) } else { Ok(()) }
    }

    fn sync(&mut self, file: BorrowedFd) -> Result<(), Errno> {
        if self.folder.as_os_str().is_empty() {
            return Ok(());
        }
        let written = self.note_moment();
        let inode = rustix::fs::fstat(file)?.st_ino;
        self.operate()?;
        let is_ignored = |name: &str| {
            self.ignored.is_some_and(|end| name.trim_end_matches(['0', '1']).ends_with(end))
        };
        match written.names.iter().find(|(_, it)| **it == inode) {
            Some((name, _)) if !is_ignored(name) => {
                drop(self.synced.contents.insert(inode, written.contents[&inode].clone()))
            }
            None if inode == self.folder.metadata().unwrap().ino() && !is_ignored("/") => {
                self.synced.names = written.names
            }
            _ => {}
        }
        Ok(())
    }
}

impl Moment {
    /// What a kill leaves.
    pub fn written(&self) -> Files {
        self.written
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), self.written.contents[inode].to_vec()))
            .collect()
    }

    /// Each file keeps none, some or all of its unsynced sectors, and one of them may be torn.
    pub fn after_a_power_cut(&self, rng: &mut fastrand::Rng) -> Files {
        let mut files = Files::new();
        for name in self.synced.names.keys().chain(self.written.names.keys()) {
            files.remove(name);
            let Some(inode) =
                (if rng.bool() { &self.synced } else { &self.written }).names.get(name)
            else {
                continue;
            };
            let (old, new) = (
                self.synced.contents.get(inode).map_or(&[][..], |it| it),
                &self.written.contents[inode],
            );
            let kept = rng.choice([0.0, 0.0, 0.5, 0.97, 1.0]).unwrap();
            let mut bytes = old.to_vec();
            bytes.resize(if rng.f64() < kept { new.len() } else { old.len() }, 0);
            for (sector, written) in
                bytes.chunks_mut(SECTOR).zip(new.chunks(SECTOR)).filter(|(old, new)| old != new)
            {
                let whole = sector.len().min(written.len());
                let length = if rng.f64() < kept {
                    whole
                } else if kept > 0.0 {
                    rng.usize(..2 * whole).saturating_sub(whole)
                } else {
                    0
                };
                sector[..length].copy_from_slice(&written[..length]);
            }
            files.insert(name.clone(), bytes);
        }
        files
    }
}

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
}

/// `act` is given the thread's disk, unless the call comes from that disk itself.
fn system_call(
    file: c_int,
    act: impl FnOnce(Option<&mut Disk>, BorrowedFd) -> Result<usize, Errno>,
) -> isize {
    let mut disk = DISK.try_with(|disk| disk.try_borrow_mut().ok()?.take()).ok().flatten();
    // SAFETY: the caller keeps it open for the length of its call.
    let result = act(disk.as_mut(), unsafe { BorrowedFd::borrow_raw(file) });
    if disk.is_some() {
        DISK.set(disk);
    }
    result.map_or_else(
        |errno| {
            // SAFETY: it is this thread's own.
            unsafe { *__errno_location() = errno.raw_os_error() };
            -1
        },
        |count| count as isize,
    )
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    system_call(file, |disk, file| {
        disk.map_or_else(|| rustix::fs::fsync(file), |disk| disk.sync(file)).map(|()| 0)
    }) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}

/// A write that fails has written half.
#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(file: c_int, bytes: *const u8, count: usize, offset: u64) -> isize {
    // SAFETY: so the caller promises.
    let bytes = unsafe { std::slice::from_raw_parts(bytes, count) };
    system_call(file, |disk, file| {
        let failure = disk.and_then(|disk| disk.operate().err());
        let written = rustix::io::pwrite(
            file,
            &bytes[..if failure.is_some() { count / 2 } else { count }],
            offset,
        );
        failure.map_or(written, Err)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn writev(file: c_int, pieces: *const IoSlice, count: c_int) -> isize {
    // SAFETY: so the caller promises, and an `IoSlice` is laid out as an `iovec`.
    let pieces = unsafe { std::slice::from_raw_parts(pieces, count as usize) };
    system_call(file, |disk, file| match disk.and_then(|disk| disk.operate().err()) {
        Some(failure) => rustix::io::writev(file, &pieces[..pieces.len() / 2]).and(Err(failure)),
        None => rustix::io::writev(file, pieces),
    })
}
