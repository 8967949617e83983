//! An operator's use of the archive.

use std::ops::ControlFlow;
use std::time::Duration;

use super::Session;
use crate::engine::Delivery;
use crate::engine::archive::{Archived, BodyState, Redelivered, Search};
use crate::ledger::Scrubbing;
use crate::model::{Address, MessageId, Refusal};

const SCRUB_POLL: Duration = Duration::from_millis(200);

pub struct Erased {
    /// Whether this node still has the message outside the archive.
    pub is_elsewhere: bool,
    /// A sentence on any copies that the store cannot reach.
    pub remains: Option<&'static str>,
}

impl Session {
    pub async fn search(
        &self,
        search: Search,
        after: u64,
        most: usize,
    ) -> Result<Vec<Archived>, Refusal> {
        let mut found = Vec::new();
        let gather = |page| {
            found.extend(page);
            if found.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.sweep(
            after,
            move |core, caller, after| core.archive().search(caller, &search, after),
            gather,
        )
        .await?;
        found.truncate(most);
        Ok(found)
    }

    pub async fn read_archived(&self, id: MessageId) -> Result<(Archived, Delivery), Refusal> {
        self.run(move |core, caller| core.archive().read(caller, id)).await
    }

    /// Gives an entry with the application's own bytes, unless a policy keeps those from operators.
    pub async fn open_archived(&self, id: MessageId) -> Result<(Archived, Delivery), Refusal> {
        let (found, mut delivery) = self.read_archived(id).await?;
        self.service.config().rights.check_open(&delivery.message.header)?;
        if found.entry.body != BodyState::Kept {
            return Err(Refusal::Conflict(format!("the body of {id} is {}", found.entry.body)));
        }
        delivery.unpack().map(|()| (found, delivery))
    }

    pub async fn redeliver(
        &self,
        search: Search,
        into: Option<Address>,
        after: u64,
    ) -> Result<Redelivered, Refusal> {
        self.take_in(move |core, caller| core.redeliver(caller, &search, into.as_ref(), after))
            .await
    }

    pub async fn erase(&self, id: MessageId, reason: String) -> Result<Erased, Refusal> {
        let (found, _) = self.read_archived(id).await?;
        let is_elsewhere = self.run(move |core, caller| core.erase(caller, id, reason)).await?;
        if found.entry.header.chunks().parts > 0 {
            while self.service.node.run(|core| core.archive().is_freeing_parts()).await? {
                tokio::time::sleep(SCRUB_POLL).await;
            }
            // The last of them go with a later commit.
            tokio::time::sleep(SCRUB_POLL).await;
        }
        loop {
            if let Scrubbing::Done { remains } =
                self.service.node.run(|core| core.archive().scrub()).await??
            {
                return Ok(Erased { is_elsewhere, remains });
            }
        }
    }
}
