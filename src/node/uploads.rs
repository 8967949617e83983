//! The parts of bodies that are still coming in, and of those that are going out.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::Core;
use crate::ledger::Damaged;
use crate::model::{Address, Header, Refusal, Spool, Timestamp};

/// After this long with no part, its sender has gone.
const PATIENCE: Duration = Duration::from_mins(30);

pub type Uploads = BTreeMap<u64, Timestamp>;

impl Core {
    /// With no parts yet, it begins an upload.
    pub fn upload(
        &mut self,
        to: &Address,
        mut spool: Spool,
        parts: Vec<Bytes>,
    ) -> Result<Spool, Refusal> {
        self.check_upload(spool)?;
        self.check_disk()?;
        if to.node != self.me {
            self.check_room(to, 1, spool.bytes)?;
        }
        if spool.parts == 0 {
            spool = self.ledger.new_upload();
        }
        for part in parts {
            let part = self.ledger.keep_body(part);
            self.ledger.append(&mut spool, part);
        }
        self.uploads.insert(spool.id, self.now + PATIENCE);
        Ok(spool)
    }

    /// A failed commit loses the uploads that were under way.
    pub(super) fn check_upload(&self, spool: Spool) -> Result<(), Refusal> {
        if spool.parts > 0 && !self.uploads.contains_key(&spool.id) {
            return Err(Refusal::Unavailable("the upload was interrupted".into()));
        }
        Ok(())
    }

    pub(super) fn check_disk(&self) -> Result<(), Refusal> {
        self.ledger.shortage().map_or(Ok(()), |shortage| Err(Refusal::Full(shortage.into())))
    }

    /// It does nothing to one that has been accepted.
    pub fn abandon(&mut self, spool: Spool) {
        if self.uploads.remove(&spool.id).is_some() {
            self.ledger.discard(spool.id);
        }
    }

    pub(super) fn abandon_stale_uploads(&mut self) {
        self.uploads
            .extract_if(.., |_, until| *until <= self.now)
            .for_each(|(spool, _)| self.ledger.discard(spool));
        self.ledger.collect_garbage();
    }

    pub fn parts(&mut self, spool: Spool, first: u32, count: u32) -> Result<Vec<Bytes>, Damaged> {
        (first..spool.parts.min(first + count))
            .map(|index| self.ledger.part(spool.id, index))
            .collect()
    }

    pub(super) fn claim(&mut self, header: &Header) -> Option<Spool> {
        let spool =
            Some(header.spool()).filter(|spool| self.uploads.remove(&spool.id).is_some())?;
        self.ledger.claim_upload(spool);
        Some(spool)
    }
}
