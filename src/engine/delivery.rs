//! A message as it is read out of the store.

use std::borrow::Borrow;
use std::time::Duration;

use bytes::Bytes;

use crate::engine::round::Round;
use crate::ledger::{BodyRef, Damaged, StoredMessage};
use crate::model::{Message, Refusal, ReplyPolicy, WHOLE_BYTES, Watched};
use crate::security::Unpacker;

/// A queued message, with its body.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub deliveries: u32,
    /// How often it has reached a consumer or a service, even if only to be turned away.
    pub attempts: u32,
    pub age: Duration,
    pub reply_policy: Option<Box<ReplyPolicy>>,
    pub watched: Option<Watched>,
    /// Its parts as they are stored, unless it is too large to be held whole.
    parts: Result<Vec<Bytes>, Damaged>,
    /// For one that is too large: how to go on after the payload's body, once that is unpacked.
    pub rest: Option<Unpacker>,
}

impl Delivery {
    pub(in crate::engine) fn load(
        round: &mut Round,
        stored: &StoredMessage<impl Borrow<BodyRef>>,
    ) -> Self {
        let age = stored.age(round.now);
        let reply_policy = stored.reply_policy.clone();
        let watched = stored.watched();
        let chunks = stored.message.header.chunks();
        let head = round.ledger.body(stored.body());
        let is_whole =
            stored.size() <= WHOLE_BYTES as u64 && chunks.bytes <= 2 * WHOLE_BYTES as u64;
        let count = if is_whole { chunks.parts } else { 0 };
        let parts = head.clone().and_then(|_| round.ledger.parts(chunks, 0..count));
        let message = stored.message.copy_with_body(head.unwrap_or_default());
        Self { message, watched, parts, rest: None, deliveries: 0, attempts: 0, age, reply_policy }
    }

    pub fn check_intact(&self) -> Result<(), Damaged> {
        self.parts.as_ref().map(drop).map_err(|damaged| *damaged)
    }

    /// For after its seal is off. It gives the payload the application's bytes.
    pub fn unpack(&mut self) -> Result<(), Refusal> {
        let (Message { header, payload, .. }, parts) = (&mut self.message, self.parts.clone()?);
        let Some(packing) = header.packing.take() else { return Ok(()) };
        let (mut unpacker, start) = Unpacker::new(header, *packing, payload.body.clone())?;
        if parts.len() < packing.chunks.parts as usize {
            (payload.body, self.rest) = (start, Some(unpacker));
            return Ok(());
        }
        let pieces =
            [Ok(start)].into_iter().chain(parts.into_iter().map(|part| unpacker.part(part)));
        payload.body = pieces.collect::<Result<Vec<_>, _>>()?.concat().into();
        Ok(unpacker.finish()?)
    }

    pub fn life_left(&self) -> Duration {
        self.message.header.lifetime.saturating_sub(self.age)
    }
}
