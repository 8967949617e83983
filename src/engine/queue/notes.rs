//! How far each push worker has come in its run.
//!
//! A worker reserves a run of messages with one synced commit, and then notes each step here. Notes
//! are not synced, so they cost next to nothing. They outlast a kill, and say which one message of the
//! run is in doubt. They do not outlast a power cut, and then the whole run is.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// A note has a bit for each message of its run.
pub const MAX_RUN_MESSAGES: usize = u128::BITS as usize;

/// What a worker has done with its latest run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note {
    pub run: u64,
    /// The messages that a service may have got.
    pub begun: u128,
    /// The messages that it has taken.
    pub taken: u128,
}

/// Keeps each worker's note where the next process finds it.
pub trait Slate: Send + Sync {
    /// After an error, the next process may find an older note.
    fn write(&self, slot: usize, note: Note) -> Result<(), String>;
}

/// One message's place in a run.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub(super) run: u64,
    pub(super) index: u8,
    /// The load of the core that reserved it.
    pub(super) epoch: u64,
}

/// What the notes say of a reserved message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// No service has run it.
    Unrun,
    Taken,
    /// A worker of this process has it, and will say what came of it.
    UnderWay,
    InDoubt,
}

/// Why a push must not begin.
#[derive(Debug)]
pub enum Veto {
    /// A commit has failed since, and the core has taken the run back.
    TakenBack,
    Unwritten(String),
}

#[derive(Default)]
pub struct PushNotes {
    /// A reservation names the notes that follow it, since no others can speak for it.
    id: u64,
    /// The last notes of the process before this one.
    inherited: Vec<Note>,
    slate: Option<Box<dyn Slate>>,
    pages: Mutex<Pages>,
}

#[derive(Default)]
struct Pages {
    epoch: u64,
    notes: Vec<Note>,
    free_slots: Vec<usize>,
}

/// The notes as they stood at one moment.
pub struct Fates {
    id: u64,
    /// Each run's note, and the fate of a message of it that has begun and not been taken.
    runs: BTreeMap<u64, (Note, Fate)>,
}

impl PushNotes {
    pub fn new(id: u64, inherited: Vec<Note>, slate: Option<Box<dyn Slate>>) -> Self {
        Self { id, inherited, slate, pages: Mutex::default() }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// From now on no worker can begin a message that was reserved before. Gives the new epoch.
    pub(super) fn take_runs_back(&self) -> u64 {
        let mut pages = self.pages.lock();
        pages.epoch += 1;
        pages.epoch
    }

    pub(super) fn fates(&self) -> Fates {
        let pages = self.pages.lock();
        let inherited = self.inherited.iter().map(|note| (note.run, (*note, Fate::InDoubt)));
        let own = pages.notes.iter().map(|note| (note.run, (*note, Fate::UnderWay)));
        Fates { id: self.id, runs: inherited.chain(own).collect() }
    }

    pub fn notepad(self: &Arc<Self>) -> Notepad {
        let mut pages = self.pages.lock();
        let slot = pages.free_slots.pop().unwrap_or_else(|| {
            pages.notes.push(Note::default());
            pages.notes.len() - 1
        });
        Notepad { notes: self.clone(), slot }
    }
}

impl Fates {
    /// A run has no note before its first message begins. It has none either once its worker has
    /// begun another, but the commit that reserved that one has ended this one's reservations.
    pub(super) fn of(&self, notes: u64, run: u64, index: u8) -> Fate {
        let bit = 1 << index;
        match self.runs.get(&run) {
            _ if notes != self.id => Fate::InDoubt,
            Some((note, _)) if note.taken & bit != 0 => Fate::Taken,
            Some((note, unanswered)) if note.begun & bit != 0 => *unanswered,
            _ => Fate::Unrun,
        }
    }
}

/// One worker's page of the notes.
pub struct Notepad {
    notes: Arc<PushNotes>,
    slot: usize,
}

impl Notepad {
    /// Call this just before the first byte of the message goes.
    pub fn begin(&self, turn: Turn) -> Result<(), Veto> {
        let note = {
            let mut pages = self.notes.pages.lock();
            if pages.epoch != turn.epoch {
                return Err(Veto::TakenBack);
            }
            let note = &mut pages.notes[self.slot];
            if note.run != turn.run {
                *note = Note { run: turn.run, ..Note::default() };
            }
            note.begun |= 1 << turn.index;
            *note
        };
        self.write(note).map_err(|cause| {
            self.note_unrun(turn);
            Veto::Unwritten(cause)
        })
    }

    pub fn note_taken(&self, turn: Turn) {
        self.amend(turn, |note| note.taken |= 1 << turn.index);
    }

    /// The service has turned the message away, or never got it.
    pub fn note_unrun(&self, turn: Turn) {
        self.amend(turn, |note| note.begun &= !(1 << turn.index));
    }

    /// Whether only the worker's word can tell the core what came of the message.
    pub fn is_under_way(&self, turn: Turn) -> bool {
        let note = self.notes.pages.lock().notes[self.slot];
        note.run == turn.run && (note.begun & !note.taken) & (1 << turn.index) != 0
    }

    fn amend(&self, turn: Turn, change: impl FnOnce(&mut Note)) {
        let note = {
            let note = &mut self.notes.pages.lock().notes[self.slot];
            if note.run != turn.run {
                return;
            }
            change(note);
            *note
        };
        // Without this note a kill leaves the message in doubt, which is safe.
        let _ = self.write(note);
    }

    fn write(&self, note: Note) -> Result<(), String> {
        self.notes.slate.as_ref().map_or(Ok(()), |slate| slate.write(self.slot, note))
    }
}

impl Drop for Notepad {
    fn drop(&mut self) {
        self.notes.pages.lock().free_slots.push(self.slot);
    }
}
