//! Reads a body, within limits on its size, its pace and the memory of all bodies together.

use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::crowd::STALL;
use super::server::SMALL_BYTES;
use crate::model::{Extent, Invalid, Refusal, WHOLE_BYTES};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const BUDGET_TIMEOUT: Duration = Duration::from_secs(3);
/// Each body has this much outside the budget, so large ones cannot starve the small.
const FREE_BYTES: usize = 80 * 1024;
/// A compressed body is held whole while it is inflated.
const MAX_COMPRESSED_BYTES: u64 = 64 << 20;
/// The bodies that are still coming have this much together, for what is outside the budget.
const ARRIVING_BYTES: usize = 24 << 20;
/// A request takes some memory even while it waits for that, so any more are refused at once.
const MAX_WAITING_BODIES: usize = 1000;
/// While others wait for that memory, a body must come at least this fast.
const LEAST_BYTES_A_SECOND: u64 = 1000;
const RESERVED_BYTES: usize = 4 << 20;
/// How much is read first of a body that is known to be too large to hold.
const START_BYTES: usize = 1 << 20;
const INFLATED_AT_ONCE: u64 = 256 * 1024;

/// A body that is still coming, in no protocol.
pub struct Inbound {
    /// An error says how it broke off.
    pub pieces: BoxStream<'static, Result<Bytes, String>>,
    /// What its sender said that it has at least.
    pub announced: u64,
    /// Its compression, as HTTP names it.
    pub coding: Option<String>,
}

impl Inbound {
    pub fn http<B>(headers: &HeaderMap, mut body: B) -> Self
    where
        B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Unpin + 'static,
    {
        let announced = body.size_hint().lower();
        let frames = stream::poll_fn(move |context| match body.is_end_stream() {
            true => Poll::Ready(None),
            false => Pin::new(&mut body).poll_frame(context),
        });
        let pieces = frames.map_ok(|frame| frame.into_data().unwrap_or_default());
        Self {
            pieces: pieces.map_err(super::explain).fuse().boxed(),
            announced,
            coding: joined(codings(headers)),
        }
    }

    /// Old servers put a charset in `Content-Encoding`, or `none`.
    pub fn of_response(headers: &HeaderMap, body: Incoming) -> Self {
        let is_real = |coding: &String| {
            ["gzip", "deflate", "br", "zstd", "compress"].iter().any(|real| coding.contains(real))
        };
        Self { coding: joined(codings(headers).filter(is_real)), ..Self::http(headers, body) }
    }
}

/// The memory that the requests being served may take together.
#[derive(Clone)]
pub struct Budget {
    large: Arc<Semaphore>,
    arriving: Arc<Semaphore>,
    /// The places of those who wait for a share of `arriving`.
    line: Arc<Semaphore>,
}

/// A request's share of a budget, until it is dropped.
#[derive(Default)]
pub struct Share {
    budget: Option<Budget>,
    permit: Option<OwnedSemaphorePermit>,
    /// It is held from before a body that is not small is read, until all of it has come.
    arriving: Option<Arriving>,
}

struct Arriving {
    since: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self {
            large: Semaphore::new(bytes as usize).into(),
            arriving: Semaphore::new(ARRIVING_BYTES).into(),
            line: Semaphore::new(MAX_WAITING_BODIES).into(),
        }
    }

    /// A length over the limit is refused before any of the body is asked for.
    pub async fn reader(&self, body: Inbound, limit: u64) -> Result<Reader, Refusal> {
        Reader::open(body, limit, Share { budget: Some(self.clone()), ..Share::default() }).await
    }

    pub async fn read(&self, body: Inbound, limit: u64) -> Result<(Bytes, Share), Refusal> {
        let mut reader = self.reader(body, limit).await?;
        Ok((reader.take(usize::MAX).await?, reader.share))
    }
}

impl Share {
    async fn cover(&mut self, bytes: usize) -> Result<(), Refusal> {
        let missing = bytes.saturating_sub(
            FREE_BYTES + self.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits),
        );
        let Some(budget) = self.budget.as_ref().filter(|_| missing > 0) else { return Ok(()) };
        let more = acquire(&budget.large, missing).await?;
        match &mut self.permit {
            Some(permit) => permit.merge(more),
            None => self.permit = Some(more),
        }
        Ok(())
    }

    /// Waits for the next piece of a body that is announced to have, or has had, so many bytes.
    async fn next_piece(
        &mut self,
        pieces: &mut BoxStream<'static, Result<Bytes, String>>,
        announced: u64,
        read: u64,
    ) -> Result<Option<Bytes>, Refusal> {
        let truncated = |cause: String| Invalid::new(format!("the body is truncated: {cause}"));
        let Some(budget) = &self.budget else {
            return Ok(pieces.next().await.transpose().map_err(truncated)?);
        };
        if self.arriving.is_none() && announced.max(read) > SMALL_BYTES {
            let wanted = if announced > 0 { announced } else { u64::MAX };
            let wanted = wanted.min(FREE_BYTES as u64) as usize;
            let _place = budget.line.try_acquire().map_err(|_| busy())?;
            let permit = acquire(&budget.arriving, wanted).await?;
            self.arriving = Some(Arriving { since: Instant::now(), _permit: permit });
        }
        let mut waited = Duration::ZERO;
        loop {
            if let Some(Arriving { since, .. }) = &self.arriving
                && budget.arriving.available_permits() == 0
                && (waited >= STALL || read / LEAST_BYTES_A_SECOND + 1 < since.elapsed().as_secs())
            {
                return Err(Refusal::Unavailable(
                    "the body comes too slowly, and other senders need its memory".into(),
                ));
            }
            if let Ok(piece) = timeout(STALL, pieces.next()).await {
                self.arriving.take_if(|_| piece.is_none());
                return Ok(piece.transpose().map_err(truncated)?);
            }
            waited += STALL;
            if waited >= REQUEST_TIMEOUT {
                return Err(truncated(format!("nothing came for {waited:?}")).into());
            }
        }
    }
}

async fn acquire(budget: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    match timeout(BUDGET_TIMEOUT, budget.clone().acquire_many_owned(bytes as u32)).await {
        Ok(Ok(permit)) => Ok(permit),
        _ => Err(busy()),
    }
}

fn busy() -> Refusal {
    Refusal::Unavailable("the node is busy with other large messages".into())
}

/// The caller watches the pace.
pub async fn read_response(
    headers: &HeaderMap,
    body: Incoming,
    limit: u64,
) -> Result<Bytes, Refusal> {
    Reader::of_response(Inbound::of_response(headers, body), limit).await?.take(usize::MAX).await
}

pub fn inflate(headers: &HeaderMap, sent: Bytes, limit: u64) -> Result<Bytes, Refusal> {
    let Some(coding) = joined(codings(headers)).filter(|_| !sent.is_empty()) else {
        return Ok(sent);
    };
    let inflated = inflate_some(&mut decoder(&coding, sent)?, limit + 1)?;
    check_size(inflated.len() as u64, limit).map(|()| inflated)
}

fn check_size(bytes: u64, limit: u64) -> Result<(), Refusal> {
    if bytes > limit {
        return Err(Refusal::TooLarge(format!(
            "the message is over the size limit of {}",
            ByteSize(limit)
        )));
    }
    Ok(())
}

enum Pieces {
    Wire(BoxStream<'static, Result<Bytes, String>>),
    Inflating(Box<dyn Read + Send>),
}

/// A body with its compression undone.
pub struct Reader {
    source: Pieces,
    /// What its sender said that it has at least.
    announced: u64,
    read: u64,
    is_at_end: bool,
    limit: u64,
    /// What a compressed body holds all along.
    held: usize,
    share: Share,
}

impl Reader {
    /// The caller watches the pace.
    pub async fn of_response(body: Inbound, limit: u64) -> Result<Self, Refusal> {
        Self::open(body, limit, Share::default()).await
    }

    async fn open(
        Inbound { pieces, announced, coding }: Inbound,
        limit: u64,
        share: Share,
    ) -> Result<Self, Refusal> {
        let limit_as_sent = if coding.is_some() { limit.min(MAX_COMPRESSED_BYTES) } else { limit };
        check_size(announced, limit_as_sent)?;
        let mut reader = Self {
            source: Pieces::Wire(pieces),
            announced,
            read: 0,
            is_at_end: false,
            limit: limit_as_sent,
            held: 0,
            share,
        };
        if let Some(coding) = coding {
            let sent = reader.take(usize::MAX).await?;
            if !sent.is_empty() {
                reader = Self {
                    held: sent.len(),
                    source: Pieces::Inflating(decoder(&coding, sent)?),
                    read: 0,
                    limit,
                    ..reader
                };
            }
        }
        Ok(reader)
    }

    /// Reads all of a body that can be held whole, or else its first pages.
    pub async fn start(&mut self) -> Result<(Bytes, Extent), Refusal> {
        let wanted =
            if self.announced > WHOLE_BYTES as u64 { START_BYTES } else { WHOLE_BYTES + 1 };
        let start = self.take(wanted).await?;
        let extent = if start.len() < wanted { Extent::Whole } else { Extent::Part };
        Ok((start, extent))
    }

    /// Reads to the end, and gives all of the body whose `start` it has given.
    pub async fn finish(mut self, start: Bytes) -> Result<(Bytes, Share), Refusal> {
        self.held += start.len();
        let rest = self.take(usize::MAX).await?;
        Ok((if rest.is_empty() { start } else { [start, rest].concat().into() }, self.share))
    }

    /// Reads the rest only to see that it comes.
    pub async fn skip_rest(&mut self) -> Result<(), Refusal> {
        while !self.take(1).await?.is_empty() {}
        Ok(())
    }

    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Reads at least this much, unless the body ends first.
    pub async fn take(&mut self, bytes: usize) -> Result<Bytes, Refusal> {
        // The first piece is kept as it came, since most bodies have no second.
        let mut first = Bytes::new();
        let mut joined = Vec::new();
        while first.len() + joined.len() < bytes
            && let Some(piece) = self.piece().await?
        {
            self.read += piece.len() as u64;
            check_size(self.read, self.limit)?;
            self.share.cover(self.held + first.len() + joined.len() + piece.len()).await?;
            if first.is_empty() && joined.is_empty() {
                first = piece;
            } else {
                if joined.is_empty() {
                    // Untouched, so a sender that announces more than it sends takes no memory by it.
                    joined.reserve((self.announced as usize).min(bytes).min(RESERVED_BYTES));
                }
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&piece);
            }
        }
        self.is_at_end |= first.len() + joined.len() < bytes;
        Ok(if joined.is_empty() { first } else { joined.into() })
    }

    async fn piece(&mut self) -> Result<Option<Bytes>, Refusal> {
        match &mut self.source {
            Pieces::Inflating(decoder) => {
                tokio::task::yield_now().await;
                Ok(Some(inflate_some(decoder, INFLATED_AT_ONCE)?).filter(|piece| !piece.is_empty()))
            }
            Pieces::Wire(pieces) => self.share.next_piece(pieces, self.announced, self.read).await,
        }
    }
}

/// Every coding that is still on a body once its chunks have been joined. RFC 9112 section 6.1
/// lets `Transfer-Encoding` compress it too.
fn codings(headers: &HeaderMap) -> impl Iterator<Item = String> {
    [CONTENT_ENCODING, TRANSFER_ENCODING]
        .into_iter()
        .flat_map(|name| super::list(headers, name))
        .filter(|coding| !matches!(coding.as_str(), "identity" | "chunked"))
}

fn joined(codings: impl Iterator<Item = String>) -> Option<String> {
    codings.reduce(|earlier, next| format!("{earlier}, {next}"))
}

fn decoder(coding: &str, sent: Bytes) -> Result<Box<dyn Read + Send>, Invalid> {
    // `deflate` means zlib (RFC 9110 section 8.4.1.2), but .NET leaves out zlib's header.
    let is_zlib =
        matches!(sent[..], [a, b, ..] if a & 0x0F == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
    let sent = std::io::Cursor::new(sent);
    match coding {
        "gzip" | "x-gzip" => Ok(Box::new(MultiGzDecoder::new(sent))),
        "deflate" if is_zlib => Ok(Box::new(ZlibDecoder::new(sent))),
        "deflate" => Ok(Box::new(DeflateDecoder::new(sent))),
        _ => Err(Invalid::new(format!(
            "the Content-Encoding or Transfer-Encoding {coding:?} is not supported; use gzip or deflate, once"
        ))),
    }
}

fn inflate_some(decoder: &mut impl Read, bytes: u64) -> Result<Bytes, Invalid> {
    let mut inflated = Vec::new();
    let read = decoder.take(bytes).read_to_end(&mut inflated);
    read.map(|_| inflated.into()).map_err(|error| {
        Invalid::new(format!("the compressed body is damaged or truncated: {error}"))
    })
}
