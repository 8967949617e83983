//! The dead letters that a caller may see.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::Session;
use crate::engine::queue::{Disposal, Letter, Selection, WholeLetter};
use crate::engine::repair::Disposed;
use crate::model::{Message, MessageId, Refusal};

/// A redrive stays open this long, so that one which was asked for at the same time overlaps it.
const AT_ONCE: Duration = Duration::from_millis(150);

/// The number of the first letter since each request that is disposing of letters began. A
/// redriven message can die again within a millisecond, and requests that overlap must not take
/// that new letter for the one that they meant.
#[derive(Default)]
pub struct Horizons(Mutex<Vec<Weak<u64>>>);

impl Horizons {
    fn lowest_with(&self, own: &Arc<u64>) -> u64 {
        let mut open = self.0.lock();
        open.retain(|horizon| horizon.strong_count() > 0);
        open.push(Arc::downgrade(own));
        open.iter().filter_map(Weak::upgrade).fold(**own, |lowest, horizon| lowest.min(*horizon))
    }
}

#[derive(Default, Serialize)]
pub struct LetterCounts {
    causes: BTreeMap<&'static str, u64>,
    /// This is above the number of each letter that was counted, and of none that came later.
    before: u64,
}

impl Session {
    pub async fn list_letters(
        &self,
        selection: Selection,
        after: u64,
        max: usize,
    ) -> Result<Vec<Letter>, Refusal> {
        let mut letters = Vec::new();
        let gather = |page: Vec<Letter>| {
            letters.extend(page);
            if letters.len() < max { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.sweep(
            after,
            move |core, caller, after| core.queues().list_dead_letters(caller, &selection, after),
            gather,
        )
        .await?;
        letters.truncate(max);
        Ok(letters)
    }

    pub async fn count_letters(&self, selection: Selection) -> Result<LetterCounts, Refusal> {
        let mut counts = LetterCounts::default();
        let gather = |page: Vec<Letter>| {
            for Letter { number, reason, .. } in page {
                *counts.causes.entry(reason.cause.as_str()).or_default() += 1;
                counts.before = number + 1;
            }
            ControlFlow::Continue(())
        };
        self.sweep(
            0,
            move |core, caller, after| core.queues().list_dead_letters(caller, &selection, after),
            gather,
        )
        .await?;
        Ok(counts)
    }

    /// The first with a number above `after`, as it is stored.
    pub async fn find_letter(&self, id: MessageId, after: u64) -> Result<WholeLetter, Refusal> {
        let selection = Selection { id: Some(id), ..Selection::default() };
        let mut found = None;
        let gather = |letter: Option<_>| {
            found = letter;
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.sweep(
            after,
            move |core, caller, after| core.queues().read_dead_letter(caller, &selection, after),
            gather,
        )
        .await?;
        found.ok_or_else(|| Refusal::NotFound(format!("this node has no dead letter {id}")))
    }

    /// Gives a dead letter, which is opened if the caller's key can open it.
    pub async fn read_letter(&self, id: MessageId) -> Result<WholeLetter, Refusal> {
        let mut letter = self.find_letter(id, 0).await?;
        let config = self.service.config();
        let Message { header, payload, .. } = &mut letter.delivery.message;
        let reader = std::slice::from_ref(self.address());
        let open = |seal| config.keys()?.open(header, seal, payload, reader, Duration::MAX);
        if let Ok(opened) = header.seal.map_or_else(|| Ok(payload.clone()), open) {
            *payload = opened;
            let _ = letter.delivery.unpack();
        }
        Ok(letter)
    }

    /// It is refused if the caller can see some of the letters, and may dispose of none.
    pub async fn dispose(
        &self,
        mut selection: Selection,
        disposal: Disposal,
    ) -> Result<u64, Refusal> {
        let own =
            Arc::new(self.service.node.run(|core| core.queues().dead_letter_horizon()).await?);
        let horizon = self.service.horizons.lowest_with(&own);
        selection.before = Some(selection.before.map_or(horizon, |before| before.min(horizon)));
        let mut all = Disposed::default();
        let is_redrive = disposal != Disposal::Purge;
        let gather = |Disposed { count, refusal }| {
            all = Disposed { count: all.count + count, refusal: all.refusal.take().or(refusal) };
            ControlFlow::Continue(())
        };
        self.sweep(
            0,
            move |core, caller, after| core.dispose(caller, &selection, &disposal, after),
            gather,
        )
        .await?;
        if is_redrive && all.count > 0 {
            tokio::time::sleep(AT_ONCE).await;
        }
        all.refusal.filter(|_| all.count == 0).map_or(Ok(all.count), Err)
    }
}
