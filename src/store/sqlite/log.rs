//! The log beside a SQLite file: two files that take turns, each overwritten from its start once
//! its records are checkpointed. A sync then has no metadata to write, and a record is written at once, where
//! SQLite's own log takes two system calls for each page.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use crate::platform::{disk, files};

pub const NAMES: [&str; 2] = ["waystation.log0", "waystation.log1"];
/// The mark, the record's number, its length and a CRC-32.
const HEAD_BYTES: usize = 8 + 8 + 4 + 4;
/// A file grows by this much at once, so that few syncs have a new length to write.
static GROWTH: [u8; 256 * 1024] = [0; _];

pub struct Log {
    /// It starts each record. It is random and never leaves the store, so no message can imitate one.
    mark: u64,
    current: Segment,
    spare: Segment,
    /// What a failed append left must be overwritten, or its number could be in the log twice.
    has_failed: bool,
}

struct Segment {
    file: File,
    length: u64,
    /// Where its next record goes, and the number of the one before.
    end: u64,
    last: u64,
}

/// The records that are not in the tables yet, by number.
#[derive(Default)]
pub struct Found {
    pub records: BTreeMap<u64, Bytes>,
    /// What their heads say. They may be torn, or the remains of one that was written again.
    pub damaged: BTreeSet<u64>,
}

impl Found {
    /// Takes in one file. It gives the end and the number of that file's last record.
    pub fn add(&mut self, bytes: &[u8], mark: u64, checkpointed: u64) -> (u64, u64) {
        let mut last = (0, 0);
        for at in memchr::memmem::find_iter(bytes, &mark.to_be_bytes()) {
            match parse(&bytes[at + 8..]) {
                Some((number, Some(record))) if number > checkpointed => {
                    last = ((at + HEAD_BYTES + record.len()) as u64, number);
                    self.records.insert(number, Bytes::copy_from_slice(record));
                }
                Some((number, None)) => drop(self.damaged.insert(number)),
                _ => {}
            }
        }
        last
    }
}

impl Log {
    pub fn open(folder: &Path, mark: u64) -> io::Result<Self> {
        let [current, spare] = NAMES.map(|name| {
            let file = files::private_options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(folder.join(name))?;
            // A process that was killed may have left a record that it had not synced.
            file.sync_data()?;
            io::Result::Ok(Segment { length: file.metadata()?.len(), file, end: 0, last: 0 })
        });
        let log = Self { mark, current: current?, spare: spare?, has_failed: false };
        files::sync_folder(folder).map(|()| log)
    }

    /// Overwrites the log with zeros. All of its records must be in the tables.
    pub fn wipe(&mut self) -> io::Result<()> {
        for segment in [&mut self.current, &mut self.spare] {
            let zeros = vec![0; segment.file.metadata()?.len() as usize];
            disk::write_at(&segment.file, &zeros, 0)?;
            segment.file.sync_data()?;
        }
        Ok(())
    }

    pub fn read_after(&mut self, checkpointed: u64) -> io::Result<Found> {
        let mut found = Found::default();
        for segment in [&mut self.current, &mut self.spare] {
            let mut bytes = Vec::new();
            segment.file.read_to_end(&mut bytes)?;
            (segment.end, segment.last) = found.add(&bytes, self.mark, checkpointed);
        }
        if self.spare.last > self.current.last {
            std::mem::swap(&mut self.current, &mut self.spare);
        }
        Ok(found)
    }

    pub fn append(&mut self, number: u64, record: &[u8]) -> io::Result<()> {
        let mut head = Vec::with_capacity(HEAD_BYTES);
        head.put_u64(self.mark);
        head.put_u64(number);
        head.put_u32(record.len().try_into().map_err(io::Error::other)?);
        head.put_u32(checksum(number, record));
        let segment = &mut self.current;
        let end = segment.end + (HEAD_BYTES + record.len()) as u64;
        let padding =
            if end > segment.length && record.len() < GROWTH.len() / 4 { &GROWTH[..] } else { &[] };
        let written = segment.write(&mut [&head, record, padding].map(IoSlice::new));
        self.has_failed = written.is_err();
        if let Err(error) = written {
            // Its commit is refused, so a later start should not find it.
            let _ = segment.write(&mut [IoSlice::new(&[0; HEAD_BYTES])]);
            return Err(error);
        }
        segment.length = segment.length.max(end + padding.len() as u64);
        (segment.end, segment.last) = (end, number);
        Ok(())
    }

    /// The records up to `checkpointed` are no longer needed.
    pub fn release(&mut self, checkpointed: u64) {
        if self.spare.last <= checkpointed && !self.has_failed {
            std::mem::swap(&mut self.current, &mut self.spare);
            self.current.end = 0;
        }
    }

    /// Gives the log's space back. Every record must have been released.
    pub fn shrink(&mut self) -> io::Result<()> {
        for segment in [&mut self.current, &mut self.spare] {
            if segment.length > 4 * GROWTH.len() as u64 {
                segment.length = 4 * GROWTH.len() as u64;
                segment.file.set_len(segment.length)?;
            }
        }
        Ok(())
    }
}

pub fn files(folder: &Path) -> [PathBuf; 2] {
    NAMES.map(|name| folder.join(name))
}

impl Segment {
    fn write(&mut self, mut pieces: &mut [IoSlice]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.end))?;
        while !pieces.is_empty() {
            let written = self.file.write_vectored(pieces)?;
            IoSlice::advance_slices(&mut pieces, written);
        }
        self.file.sync_data()
    }
}

fn checksum(number: u64, record: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&number.to_be_bytes());
    hasher.update(record);
    hasher.finalize()
}

/// Gives a record's number, and the record if that is intact.
fn parse(mut bytes: &[u8]) -> Option<(u64, Option<&[u8]>)> {
    let number = bytes.try_get_u64().ok()?;
    let length = bytes.try_get_u32().ok()?;
    let sum = bytes.try_get_u32().ok()?;
    Some((number, bytes.get(..length as usize).filter(|record| checksum(number, record) == sum)))
}
