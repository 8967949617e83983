//! Moves large bodies into and out of the store, a few parts at a time.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::Session;
use crate::engine::Delivery;
use crate::model::{Chunks, Compression, Draft, Header, PART_BYTES, Refusal};
use crate::net::Body;
use crate::net::body::Reader;
use crate::security::{Packer, Unpacker};
use crate::soap::digest::ContentDigest;

const PARTS_AT_ONCE: usize = 8;
pub const PAGE_BYTES: usize = PARTS_AT_ONCE * PART_BYTES;

const ROOM_POLL: Duration = Duration::from_secs(1);

/// What follows the start of a body.
#[derive(Default)]
pub struct Rest<'a> {
    pub reader: Option<&'a mut Reader>,
    /// It is given all that the reader gives.
    pub digest: Option<&'a mut ContentDigest>,
    /// The time until which a want of room is waited out, for a body that cannot be sent again.
    pub room_until: Option<Instant>,
}

impl Session {
    /// Leaves the draft with only its head.
    pub(super) async fn pack(
        &self,
        draft: &mut Draft,
        compression: Compression,
        Rest { reader: mut rest, mut digest, room_until }: Rest<'_>,
    ) -> Result<(), Refusal> {
        let Draft { header, payload } = draft;
        let mut chunks = Chunks::default();
        let mut packer = Packer::new(compression, header.seal);
        let mut unstored = payload.body.split_off(PART_BYTES.min(payload.body.len()));
        let store = async {
            loop {
                if let Some(rest) = rest.as_mut().filter(|_| unstored.is_empty()) {
                    unstored = rest.take(PAGE_BYTES).await?;
                    if let Some(digest) = &mut digest {
                        digest.update(&unstored);
                    }
                }
                if unstored.is_empty() {
                    return Ok(());
                }
                let page = unstored.split_to(PAGE_BYTES.min(unstored.len()));
                let parts = page.chunks(PART_BYTES).map(|part| packer.part(&page.slice_ref(part)));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                chunks = Box::pin(self.store_parts(header, chunks, parts, room_until)).await?;
            }
        };
        if let Err(refusal) = store.await {
            drop(self.service.node.run(move |core| core.abandon(chunks)));
            return Err(refusal);
        }
        (payload.body, header.packing) = packer.head(std::mem::take(&mut payload.body), chunks)?;
        Ok(())
    }

    async fn store_parts(
        &self,
        header: &Header,
        chunks: Chunks,
        parts: Vec<Bytes>,
        room_until: Option<Instant>,
    ) -> Result<Chunks, Refusal> {
        loop {
            let header = header.clone();
            let parts = parts.clone();
            let stored =
                self.run(move |core, caller| core.upload(caller, &header, chunks, parts)).await;
            let may_wait = matches!(stored, Err(Refusal::Full(_)))
                && room_until.is_some_and(|until| Instant::now() < until);
            if !may_wait
                || self
                    .service
                    .tasks
                    .stopping
                    .run_until_cancelled(tokio::time::sleep(ROOM_POLL))
                    .await
                    .is_none()
            {
                return stored;
            }
        }
    }

    pub(super) fn unpacked(
        &self,
        unpacker: Unpacker,
    ) -> BoxStream<'static, Result<Bytes, Refusal>> {
        let next_page = |(session, mut unpacker, first): (Self, Unpacker, u32)| async move {
            let chunks = unpacker.packing.chunks;
            let count = PARTS_AT_ONCE as u32;
            if first >= chunks.parts {
                return Ok(unpacker.finish().map(|()| None)?);
            }
            let parts = session
                .run(move |core, caller| core.queues().parts(caller, chunks, first, count))
                .await?;
            let plain = parts.into_iter().map(|part| unpacker.part(part));
            let page = plain.collect::<Result<Vec<_>, _>>()?.concat().into();
            Ok(Some((page, (session, unpacker, first + count))))
        };
        stream::try_unfold((self.clone(), unpacker, 0), next_page).boxed()
    }

    /// Reads it through once, so that nobody is given the start of a body whose end is wrong.
    pub(super) async fn verify_rest(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let Some(mut pages) = delivery.rest.clone().map(|rest| self.unpacked(rest)) else {
            return Ok(());
        };
        while pages.next().await.transpose()?.is_some() {}
        Ok(())
    }

    /// Gives all of a received body. `start` is the payload's body, and `rest` the delivery's.
    pub fn body(&self, start: Bytes, rest: Option<Unpacker>) -> Body {
        let Some(rest) = rest else { return start.into() };
        let length = Some(rest.length());
        let pages = self.unpacked(rest).map(|page| page.map_err(std::io::Error::other));
        Body::Streaming(stream::iter([Ok(start)]).chain(pages).boxed(), length)
    }
}
