//! Putting messages in, taking them out, and settling them.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Desk, check_batch};
use crate::engine::intake::Expecting;
use crate::engine::queue::{ReceiveLimits, Return};
use crate::engine::{Delivery, Settlement};
use crate::envelope::queue::{
    Acknowledge, Dequeue, Dequeued, Done, Enqueue, Enqueued, Outgoing, Peek, Peeked, Received,
    Reject, Release, RenewLease,
};
use crate::model::{
    Cause, Extent, Invalid, Lease, Options, PART_BYTES, Reason, Refusal, ReplyQueue,
    ReplyQueueSource,
};
use crate::net::crowd::{self, AnswerRoom};
use crate::net::server::MAX_WAIT;
use crate::service::{GivenId, NewMessage};
use crate::soap::digest::ContentDigest;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const MAX_LEASE: Duration = Duration::from_hours(12);
/// A response stops growing here, though it always has room for one message.
const RESPONSE_BYTES: u64 = 4 << 20;

impl Desk<'_> {
    pub(super) async fn enqueue(&self, Enqueue { messages }: Enqueue) -> Result<Enqueued, Refusal> {
        let accepted = self.session.submit_all(self.new_messages(messages)?).await?;
        Ok(Enqueued { ids: self.ids_of(&accepted) })
    }

    pub(super) fn new_messages(&self, messages: Vec<Outgoing>) -> Result<Vec<NewMessage>, Refusal> {
        check_batch(messages.len(), "messages")?;
        let id = self.request_id(&messages);
        let read = |(message, place)| {
            let read = self
                .new_message(message, None)
                .map_err(|refusal| refusal.within(format_args!("message {place}")))?;
            Ok(NewMessage { enclosing_id: id.clone().map(|id| id.at(place)), ..read })
        };
        messages.into_iter().zip(1..).map(read).collect()
    }

    /// Gives the request's `wsa:MessageID`, with a digest of its messages.
    pub(super) fn request_id(&self, messages: &[Outgoing]) -> Option<GivenId> {
        let id = self.addressing.message_id.as_ref()?;
        let mut digest = Sha256::new();
        for Outgoing { to, key, properties, payload, .. } in messages {
            digest.update(format!("{to} {key:?} {properties:?}"));
            digest.update(ContentDigest::begin(payload, Extent::Whole).finish().whole);
        }
        Some(GivenId::of_request(id.clone(), digest.finalize().into()))
    }

    /// Makes the message to submit. With `terms`, it is a request even if it names no reply queue.
    pub(super) fn new_message(
        &self,
        message: Outgoing,
        terms: Option<ReplyQueue>,
    ) -> Result<NewMessage, Refusal> {
        let Outgoing { key, priority, ttl, delay, algorithm, outcome_to, properties, .. } = message;
        let condition = message.condition_name;
        let options = Options {
            key,
            priority,
            ttl,
            delay,
            properties,
            algorithm,
            condition,
            outcome_to,
            proof: message.proof == Some(true),
        };
        let named = ReplyQueue { source: ReplyQueueSource::Named, ..ReplyQueue::created() };
        let expecting = match message.reply_to {
            Some(queue) => Some(Expecting::Named(queue, terms.unwrap_or(named))),
            None => terms.map(Expecting::Unnamed),
        };
        let envelope = self.session.inspect_any(message.payload)?;
        Ok(NewMessage {
            idempotency_key: message.id,
            condition: message.condition,
            expecting,
            ..NewMessage::new(self.resolve(&message.to), envelope, options)
        })
    }

    pub(super) async fn dequeue(
        &self,
        Dequeue { queue, max, wait, lease, .. }: Dequeue,
    ) -> Result<Dequeued, Refusal> {
        let limits = ReceiveLimits { lease: Some(lease_time(lease)?), ..limits(max)? };
        let wait = wait_time(wait)?;
        let mut room = room_for(limits).await?;
        let gone = self.socket.hung_up();
        let taken = self.session.receive(&queue, limits, wait, &mut room, gone).await?;
        *self.room.lock() = room;
        let show = |(lease, delivery): (Lease, Delivery)| Received {
            lease,
            delivery_count: delivery.deliveries,
            message: self.show(delivery),
        };
        Ok(Dequeued { deliveries: taken.into_iter().map(show).collect() })
    }

    pub(super) async fn peek(&self, Peek { queue, max, .. }: Peek) -> Result<Peeked, Refusal> {
        let limits = limits(max)?;
        *self.room.lock() = room_for(limits).await?;
        let waiting = self.session.peek(queue, limits).await?;
        Ok(Peeked { messages: waiting.into_iter().map(|delivery| self.show(delivery)).collect() })
    }

    pub(super) async fn acknowledge(
        &self,
        Acknowledge { leases }: Acknowledge,
    ) -> Result<Done, Refusal> {
        self.settle(leases, Settlement::Acknowledge).await
    }

    pub(super) async fn release(
        &self,
        Release { leases, delay }: Release,
    ) -> Result<Done, Refusal> {
        let how =
            delay.filter(|delay| !delay.is_zero()).map_or(Return::ToItsPlace, Return::Delayed);
        self.settle(leases, Settlement::Release(how)).await
    }

    pub(super) async fn reject(&self, Reject { leases, reason }: Reject) -> Result<Done, Refusal> {
        let reason = Reason::new(
            Cause::Rejected,
            reason.unwrap_or_else(|| format!("{} gave no reason", self.session.address())),
        );
        self.settle(leases, Settlement::Reject(reason)).await
    }

    pub(super) async fn renew(
        &self,
        RenewLease { leases, duration }: RenewLease,
    ) -> Result<Done, Refusal> {
        self.settle(leases, Settlement::Renew(lease_time(duration)?)).await
    }

    async fn settle(&self, leases: Vec<Lease>, settlement: Settlement) -> Result<Done, Refusal> {
        check_batch(leases.len(), "leases")?;
        self.session.settle(leases, settlement).await.map(|()| Done {})
    }
}

fn limits(max: Option<u32>) -> Result<ReceiveLimits, Refusal> {
    Ok(ReceiveLimits {
        messages: check_batch(max.unwrap_or(1) as usize, "messages")?,
        bytes: RESPONSE_BYTES,
        lease: None,
    })
}

/// A message's first part is all that is held of it.
async fn room_for(limits: ReceiveLimits) -> Result<AnswerRoom, Refusal> {
    crowd::room_for_answer((limits.messages * PART_BYTES).min(limits.bytes as usize)).await
}

pub(super) fn wait_time(asked: Option<Duration>) -> Result<Duration, Refusal> {
    within(asked.unwrap_or_default(), "wait", Duration::ZERO, MAX_WAIT)
}

fn lease_time(asked: Option<Duration>) -> Result<Duration, Refusal> {
    within(asked.unwrap_or(DEFAULT_LEASE), "a lease", Duration::from_millis(1), MAX_LEASE)
}

fn within(
    time: Duration,
    what: &str,
    least: Duration,
    most: Duration,
) -> Result<Duration, Refusal> {
    let [least_text, most_text] = [least, most].map(humantime::format_duration);
    let outside = || {
        Refusal::BadOption(Invalid::new(format!("{what} must be from {least_text} to {most_text}")))
    };
    (least..=most).contains(&time).then_some(time).ok_or_else(outside)
}
