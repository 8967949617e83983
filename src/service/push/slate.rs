//! The file in which push workers' notes outlast a kill.
//!
//! It is never synced, so after a power cut it could be older than the truth. It is therefore
//! believed only while the machine has not started again.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use sha2::{Digest, Sha512};

use crate::engine::queue::{Note, PushNotes, Slate};
use crate::platform::{disk, files, usage};

const NAME: &str = "waystation.pushes";
/// The file is a digest of the machine's start, the notes' id, and then each worker's note. With
/// cells of this size no note crosses a page, so a kill cannot tear one.
const CELL_BYTES: usize = 64;
const HEAD_CELLS: usize = 2;

struct NotesFile {
    file: File,
    path: PathBuf,
}

/// Takes over the notes that the last process has left in this folder.
pub fn open_notes(folder: &Path) -> PushNotes {
    let path = folder.join(NAME);
    let new_id = uuid::Uuid::new_v4().as_u64_pair().1;
    let Some((boot, _)) = usage::uptime() else { return PushNotes::new(new_id, Vec::new(), None) };
    let boot: [u8; CELL_BYTES] = Sha512::digest(boot).into();
    let found = std::fs::read(&path).unwrap_or_default();
    let (id, inherited) = match found.as_chunks::<CELL_BYTES>().0 {
        [written_in, id, notes @ ..] if *written_in == boot => {
            ((&id[..]).get_u64(), notes.iter().map(read_note).collect())
        }
        _ => (new_id, Vec::new()),
    };
    let mut id_cell = [0; CELL_BYTES];
    (&mut id_cell[..]).put_u64(id);
    let cells = Vec::from_iter([boot, id_cell].into_iter().chain(inherited.iter().map(write_note)));
    match NotesFile::create(path, cells.as_flattened()) {
        Ok(file) => PushNotes::new(id, inherited, Some(Box::new(file))),
        Err(error) => {
            tracing::warn!(%error, "cannot write {NAME}, so a kill would leave whole runs in doubt");
            // The old file may still be there, and must not speak for this process's runs.
            PushNotes::new(new_id, Vec::new(), None)
        }
    }
}

impl NotesFile {
    /// It is a new file, so that a worker from before a failover cannot write into it.
    fn create(path: PathBuf, bytes: &[u8]) -> io::Result<Self> {
        remove(&path)?;
        let file = files::create_private(&path)?;
        disk::write_at(&file, bytes, 0)?;
        Ok(Self { file, path })
    }
}

impl Slate for NotesFile {
    fn write(&self, slot: usize, note: Note) -> Result<(), String> {
        let offset = (HEAD_CELLS + slot) * CELL_BYTES;
        // No file at all is safe, and a full disk can still remove one.
        disk::write_at(&self.file, &write_note(&note), offset as u64)
            .or_else(|_| remove(&self.path))
            .map_err(|error| format!("cannot write {}: {error}", self.path.display()))
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn read_note(cell: &[u8; CELL_BYTES]) -> Note {
    let mut fields = &cell[..];
    Note { run: fields.get_u64(), begun: fields.get_u128(), taken: fields.get_u128() }
}

fn write_note(note: &Note) -> [u8; CELL_BYTES] {
    let mut cell = [0; CELL_BYTES];
    let mut fields = &mut cell[..];
    fields.put_u64(note.run);
    fields.put_u128(note.begun);
    fields.put_u128(note.taken);
    cell
}

#[test]
fn notes_are_taken_over_only_within_one_start_of_the_machine() {
    let folder = tempfile::tempdir().unwrap();
    let first = open_notes(folder.path()).id();
    assert_eq!(open_notes(folder.path()).id() == first, usage::uptime().is_some());
    let mut bytes = std::fs::read(folder.path().join(NAME)).unwrap_or(vec![0]);
    bytes[0] ^= 1;
    std::fs::write(folder.path().join(NAME), bytes).unwrap();
    assert_ne!(open_notes(folder.path()).id(), first);
}
