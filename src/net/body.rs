//! Reads a body whole, within limits on its size, its pace and the memory of all bodies together.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::model::{Invalid, Refusal};

const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
const BUDGET_PATIENCE: Duration = Duration::from_secs(10);

/// The memory that the requests being served may take together.
pub struct Budget(Arc<Semaphore>);

/// A request's share of a budget, until it is dropped.
#[derive(Default)]
pub struct Share(Option<OwnedSemaphorePermit>);

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(Semaphore::new(bytes as usize)))
    }

    async fn grow(&self, share: &mut Share, bytes: usize) -> Result<(), Refusal> {
        let more = timeout(BUDGET_PATIENCE, self.0.clone().acquire_many_owned(bytes as u32)).await;
        let Ok(Ok(more)) = more else {
            return Err(Refusal::Unavailable("the node is busy with other large messages".into()));
        };
        match &mut share.0 {
            Some(permit) => permit.merge(more),
            None => share.0 = Some(more),
        }
        Ok(())
    }

    /// A request's body, with its compression undone.
    pub async fn read(
        &self,
        headers: &HeaderMap,
        mut body: Incoming,
        limit: u64,
    ) -> Result<(Bytes, Share), Refusal> {
        let (mut pieces, mut share) = (Pieces::expecting(&body, limit)?, Share::default());
        let stalled = |_| {
            Invalid::new(format!("the body is truncated: nothing came for {REQUEST_PATIENCE:?}"))
        };
        while !body.is_end_stream()
            && let Some(bytes) =
                timeout(REQUEST_PATIENCE, pieces.read(&mut body)).await.map_err(stalled)??
        {
            self.grow(&mut share, bytes).await?;
        }
        let sent = pieces.join();
        let Some(mut inflater) = Inflater::of(headers, sent.clone(), limit)? else {
            return Ok((sent, share));
        };
        while let Some(bytes) = inflater.step()? {
            self.grow(&mut share, bytes).await?;
            tokio::task::yield_now().await;
        }
        Ok((inflater.inflated.into(), share))
    }
}

/// A response's body, with its compression undone. The caller watches the pace.
pub async fn read_response(
    headers: &HeaderMap,
    mut body: Incoming,
    limit: u64,
) -> Result<Bytes, Refusal> {
    let mut pieces = Pieces::expecting(&body, limit)?;
    while pieces.read(&mut body).await?.is_some() {}
    inflate(headers, pieces.join(), limit)
}

pub fn inflate(headers: &HeaderMap, sent: Bytes, limit: u64) -> Result<Bytes, Refusal> {
    let Some(mut inflater) = Inflater::of(headers, sent.clone(), limit)? else { return Ok(sent) };
    while inflater.step()?.is_some() {}
    Ok(inflater.inflated.into())
}

fn check_size(bytes: u64, limit: u64, what: &str) -> Result<(), Refusal> {
    if bytes > limit {
        return Err(Refusal::TooLarge(format!(
            "{what} is over the size limit of {}",
            ByteSize(limit)
        )));
    }
    Ok(())
}

/// The first piece is kept as it came, since most bodies have no second.
struct Pieces {
    first: Bytes,
    joined: Vec<u8>,
    limit: u64,
}

impl Pieces {
    fn expecting(body: &Incoming, limit: u64) -> Result<Self, Refusal> {
        check_size(body.size_hint().lower(), limit, "the message")?;
        Ok(Self { first: Bytes::new(), joined: Vec::new(), limit })
    }

    /// Returns how many bytes came, or `None` at the end.
    async fn read(&mut self, body: &mut Incoming) -> Result<Option<usize>, Refusal> {
        let Some(frame) = body.frame().await else { return Ok(None) };
        let truncated =
            |error| Invalid::new(format!("the body is truncated: {}", super::explain(error)));
        let piece = frame.map_err(truncated)?.into_data().unwrap_or_default();
        let bytes = piece.len();
        check_size(
            (self.first.len() + self.joined.len() + bytes) as u64,
            self.limit,
            "the message",
        )?;
        if self.first.is_empty() && self.joined.is_empty() {
            self.first = piece;
        } else {
            self.joined.extend_from_slice(&std::mem::take(&mut self.first));
            self.joined.extend_from_slice(&piece);
        }
        Ok(Some(bytes))
    }

    fn join(self) -> Bytes {
        if self.joined.is_empty() { self.first } else { self.joined.into() }
    }
}

struct Inflater {
    decoder: Box<dyn Read + Send>,
    inflated: Vec<u8>,
    limit: u64,
}

impl Inflater {
    fn of(headers: &HeaderMap, sent: Bytes, limit: u64) -> Result<Option<Self>, Invalid> {
        let coding = super::header(headers, hyper::header::CONTENT_ENCODING).unwrap_or_default();
        // `deflate` means zlib (RFC 9110 section 8.4.1.2), but .NET leaves out zlib's header.
        let is_zlib =
            matches!(sent[..], [a, b, ..] if a & 0x0F == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
        let is_empty = sent.is_empty();
        let sent = std::io::Cursor::new(sent);
        let decoder: Box<dyn Read + Send> = match coding.trim().to_ascii_lowercase().as_str() {
            _ if is_empty => return Ok(None),
            "" | "identity" => return Ok(None),
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(sent)),
            "deflate" if is_zlib => Box::new(ZlibDecoder::new(sent)),
            "deflate" => Box::new(DeflateDecoder::new(sent)),
            _ => {
                return Err(Invalid::new(format!(
                    "the Content-Encoding {coding:?} is not supported; use gzip or deflate"
                )));
            }
        };
        Ok(Some(Self { decoder, inflated: Vec::new(), limit }))
    }

    /// Returns how many bytes came, or `None` at the end.
    fn step(&mut self) -> Result<Option<usize>, Refusal> {
        let read = self.decoder.by_ref().take(1 << 20).read_to_end(&mut self.inflated);
        let bytes = read.map_err(|error| {
            Invalid::new(format!("the compressed body is damaged or truncated: {error}"))
        })?;
        check_size(self.inflated.len() as u64, self.limit, "once inflated, the message")?;
        Ok((bytes > 0).then_some(bytes))
    }
}
