//! An operator's repair of single messages.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Session;
use super::submit::{Inspected, NewMessage};
use crate::engine::access::Caller;
use crate::engine::queue::Letter;
use crate::engine::repair::{QueueMove, Repair, Repaired, Repairing};
use crate::engine::{Core, WakeKey};
use crate::model::{Address, MENDS, Message, MessageId, Name, Options, Payload, Refusal};
use crate::net::Body;
use crate::soap::media::{Media, Packaging};

/// How long a repair waits for a message that a consumer or a service has just now.
const PATIENCE: Duration = Duration::from_secs(10);
/// Nothing wakes a queue's waiters when a message is processed.
const RECHECK: Duration = Duration::from_millis(200);

impl Session {
    /// A message that is in hand is repaired as soon as it comes back, before its next attempt.
    pub async fn repair(
        &self,
        id: MessageId,
        queue: Option<Name>,
        repair: Repair,
    ) -> Result<Repaired, Refusal> {
        let attempt = move |core: &mut Core, caller: &Caller| {
            core.repair(caller, id, queue.as_ref(), &repair)
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            let queue = match self.run(attempt.clone()).await? {
                Repairing::Done(repaired) => return Ok(repaired),
                Repairing::InHand(queue) if Instant::now() < deadline => queue,
                Repairing::InHand(queue) => {
                    return Err(Refusal::Conflict(format!(
                        "nothing was changed, since a service or a consumer has {id} just now, and may be running it; \
                         run `waystation pause queue {queue}`, and ask again once that attempt is over"
                    )));
                }
            };
            let attempt = attempt.clone();
            let is_done = move |core: &mut Core, caller: &Caller| {
                attempt(core, caller).map(|it| {
                    if let Repairing::Done(repaired) = it { Some(repaired) } else { None }
                })
            };
            if let Some(repaired) = self.wait(WakeKey::Queue(queue), RECHECK, is_done).await? {
                return Ok(repaired);
            }
        }
    }

    /// Moves all of a queue's messages to the back of another queue, a page in each commit.
    pub async fn move_queue(&self, from: Name, into: Name) -> Result<QueueMove, Refusal> {
        let mut so_far = QueueMove::default();
        loop {
            let (from, into) = (from.clone(), into.clone());
            so_far =
                self.run(move |core, caller| core.move_queue(caller, &from, &into, so_far)).await?;
            if so_far.resume.is_none() {
                return Ok(so_far);
            }
        }
    }

    /// Sends a new body in place of a dead letter, in the operator's own name. It gives the new id.
    pub async fn mend(
        &self,
        Letter { number, message, .. }: Letter,
        body: Bytes,
        into: Option<Address>,
    ) -> Result<MessageId, Refusal> {
        let Message { id, header, payload } = message;
        self.service.config().rights.check_open(&header)?;
        let mut properties = header.properties.clone();
        properties.insert(MENDS.into(), header.mends().unwrap_or(id).to_string());
        let options = Options {
            key: Some(header.key.into()),
            priority: Some(header.priority),
            ttl: Some(header.lifetime.max(self.service.topology().limits.ttl)),
            properties,
            ..Options::default()
        };
        let mut original = self.find_letter(id, number.saturating_sub(1)).await?.delivery;
        let is_other_media = original.unpack().is_ok() && original.message.payload.is_other_media();
        let payload = payload.with_body(body);
        let envelope =
            if is_other_media { self.leave_unread(payload) } else { self.label_like(payload) }?;
        let message = NewMessage::new(into.unwrap_or(header.to), envelope, options);
        let (mut submission, _) =
            self.prepare(NewMessage { http_headers: header.http_headers, ..message }).await?;
        // Its `wsa:MessageID` is the original's, and a reply still goes to the original's caller.
        (submission.own_id, submission.draft.header.role) = (None, header.role);
        let mended =
            self.take_in(move |core, caller| core.mend(caller, id, number, submission)).await?;
        self.service.counters.accepted.inc();
        Ok(mended)
    }

    /// An editor may have saved it in another charset, so a plain envelope is labelled anew.
    fn label_like(&self, original: Payload) -> Result<Inspected, Refusal> {
        let media = Media::parse(original.content_type.as_deref());
        let soap_action =
            original.soap_action.clone().or_else(|| Some(format!("\"{}\"", media.action()?)));
        let bare =
            self.inspect(Payload { content_type: None, soap_action, body: original.body.clone() });
        let is_opaque = media.packaging() == Packaging::Opaque;
        bare.or_else(|refusal| {
            let as_labelled = self.inspect(original).ok();
            as_labelled
                .filter(|it| {
                    it.summary.as_ref().is_some_and(|it| it.content.is_some()) || is_opaque
                })
                .ok_or(refusal)
        })
    }

    /// A dead letter's exact bytes.
    pub async fn export_letter(&self, id: MessageId, number: u64) -> Result<Body, Refusal> {
        let mut whole = self.find_letter(id, number.saturating_sub(1)).await?;
        if whole.letter.number != number {
            return Err(Refusal::NotFound(format!("the dead letter {number} is gone")));
        }
        self.service.config().rights.check_open(&whole.delivery.message.header)?;
        if whole.letter.has_lost_its_body {
            return Err(Refusal::Conflict(format!("{id} has given up its body")));
        }
        whole.delivery.unpack()?;
        Ok(self.body(whole.delivery.message.payload.body, whole.delivery.rest))
    }
}
