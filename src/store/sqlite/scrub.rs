//! Clears a store's files of what has been deleted, when an operator erases a message.
//!
//! Ordinary traffic frees pages without overwriting them, which would double its writes. So the work
//! is done here instead, and an erasure pays for it.

use super::{Sqlite, settle};
use crate::ledger::{Scrubbing, StoreError};

/// A file up to this size is written anew, which takes as much memory and holds up the node meanwhile.
const REWRITTEN_BYTES: u64 = 64 << 20;
const PAGES_AT_ONCE: u32 = 1000;

const NOT_REWRITTEN: &str = "The store is too large, or its disk too full, to be written anew while \
    the node serves. Its free pages and logs are cleared, but the unused end of a page can still hold \
    a piece of the message. To clear those too, stop the node and run `waystation store compact`.";

/// Where SQLite builds the new file, before it copies that over the old one.
pub(super) enum Workspace {
    Memory,
    TemporaryFile,
}

impl Sqlite {
    pub(super) fn clear_deleted(&mut self) -> Result<Scrubbing, StoreError> {
        if self.is_frozen() {
            return Err(StoreError::Failed(
                "a backup is being taken; erase it again afterwards".into(),
            ));
        }
        self.connection.pragma_update(None, "secure_delete", "FAST")?;
        let free_bytes = self.measure()?;
        if free_bytes > 0 {
            self.drop_free_pages(PAGES_AT_ONCE)?;
            if (1..free_bytes).contains(&self.measure()?) {
                return Ok(Scrubbing::MoreToDo);
            }
        }
        settle(&self.connection)?;
        let bytes = self.file.metadata()?.len();
        let can_rewrite = bytes <= REWRITTEN_BYTES && self.gauge.disk_has_spare(bytes);
        if can_rewrite {
            self.rewrite(Workspace::Memory)?;
        }
        self.log.wipe()?;
        Ok(Scrubbing::Done { remains: (!can_rewrite).then_some(NOT_REWRITTEN) })
    }

    /// SQLite leaves a row's old bytes behind when it rearranges a page, whatever `secure_delete`
    /// says. Only a new file is sure to have none.
    pub(super) fn rewrite(&mut self, workspace: Workspace) -> Result<(), StoreError> {
        let temp_store = match workspace {
            Workspace::Memory => "MEMORY",
            Workspace::TemporaryFile => "FILE",
        };
        let connection = &self.connection;
        connection.pragma_update(None, "temp_store", temp_store)?;
        let rewritten = connection.execute_batch("VACUUM");
        connection.pragma_update(None, "temp_store", "DEFAULT")?;
        rewritten?;
        self.note_roots()?;
        Ok(settle(&self.connection)?)
    }
}
