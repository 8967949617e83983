//! Keeps a crowd of clients from taking this process's descriptors, or its memory by way of answers
//! that they do not read. Both belong to the process, so the counts here are those of all its listeners.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use super::{Body, Socket};
use crate::model::Refusal;
use crate::platform::process;

const MAX_CONNECTIONS: usize = 10_000;
/// A listener takes this many whatever the others have, so an operator can still get in.
const LEAST_CONNECTIONS: usize = 8;
/// With more connections than this, none is kept for a caller that has gone.
const MANY_CONNECTIONS: usize = 1000;
/// An idle connection keeps the buffer of its largest request, so only this many may have a large one.
const MAX_LARGE_BUFFERS: usize = 500;

/// The memory of the answers that are being made, and of those that wait to be read.
const MAKING_BYTES: usize = 32 << 20;
const UNSENT_BYTES: usize = 48 << 20;
/// The system's buffers take a smaller answer at once.
const UNCOUNTED_BYTES: usize = 16 * 1024;
/// While memory is short, a client may read nothing for this long, and take this long over an answer.
pub(super) const STALL: Duration = Duration::from_secs(2);
const SLOWEST_READING: Duration = Duration::from_secs(30);
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(5);
const LONG_WAIT: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_millis(100);

static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static UNSENT: AtomicUsize = AtomicUsize::new(0);
static LARGE_BUFFERS: Semaphore = Semaphore::const_new(MAX_LARGE_BUFFERS);
static MAKING: Semaphore = Semaphore::const_new(MAKING_BYTES);

/// Counts one listener's connections.
#[derive(Default)]
pub struct Seats(Arc<AtomicUsize>);

/// A connection counts for as long as it has this.
pub struct Seat(Arc<AtomicUsize>);

impl Seats {
    /// Waits until the listener may take one more connection.
    pub async fn await_a_free_one(&self) {
        while !self.has_a_free_one() {
            sleep(RECHECK).await;
        }
    }

    fn has_a_free_one(&self) -> bool {
        let taken = self.0.load(Relaxed);
        taken < LEAST_CONNECTIONS
            || (taken < MAX_CONNECTIONS && CONNECTIONS.load(Relaxed) < most_connections())
    }

    pub fn take(&self) -> Seat {
        self.0.fetch_add(1, Relaxed);
        CONNECTIONS.fetch_add(1, Relaxed);
        Seat(self.0.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
        CONNECTIONS.fetch_sub(1, Relaxed);
    }
}

/// The store, the links and the pushes keep a quarter of the descriptors, and at least 64.
fn most_connections() -> usize {
    let limit = process::open_file_limit().and_then(|limit| usize::try_from(limit).ok());
    limit.map_or(usize::MAX, |limit| limit.saturating_sub((limit / 4).max(64)))
}

fn is_crowded() -> bool {
    CONNECTIONS.load(Relaxed) > MANY_CONNECTIONS.min(most_connections() / 4)
}

/// Follows `hung_up`. A client that has closed only its sending half still reads, and at first looks
/// like one that has gone. So this resolves once that is certain, or once the node is crowded.
pub async fn gone_for_good(socket: &Socket) {
    socket.probe_when_idle(LONG_WAIT);
    while !is_crowded() && socket.peer_address().is_some() {
        sleep(Duration::from_secs(1)).await;
    }
}

/// Resolves once a request has waited long, and its client has gone. By then its message is stored.
pub(super) async fn abandoned(socket: &Socket) {
    loop {
        sleep(LONG_WAIT).await;
        socket.hung_up().await;
        if !socket.has_input() {
            return gone_for_good(socket).await;
        }
    }
}

/// The memory for an answer that is being made.
#[derive(Default)]
pub struct AnswerRoom {
    _permit: Option<SemaphorePermit<'static>>,
}

/// Waits for room to make an answer of up to so many bytes.
pub async fn room_for_answer(bytes: usize) -> Result<AnswerRoom, Refusal> {
    let wait = async {
        let permit = MAKING.acquire_many(bytes.min(MAKING_BYTES) as u32).await.ok();
        while UNSENT.load(Relaxed) > UNSENT_BYTES {
            sleep(RECHECK).await;
        }
        AnswerRoom { _permit: permit }
    };
    timeout(WAIT_FOR_MEMORY, wait).await.map_err(|_| {
        Refusal::Unavailable("the node is busy with answers that others read slowly".into())
    })
}

/// Marks a response to another node. The topology bounds those, and a thin link must not lose them.
#[derive(Clone, Copy)]
pub struct ForALink;

/// The memory that one connection holds.
#[derive(Default)]
pub struct Holdings {
    /// The pieces of an answer that it has yet to send.
    pieces: AtomicUsize,
    has_grown: Notify,
    large_buffer: OnceLock<SemaphorePermit<'static>>,
}

/// A piece of an answer, which counts until hyper has written it.
struct Counted {
    bytes: Bytes,
    connection: Arc<Holdings>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        UNSENT.fetch_sub(self.bytes.len(), Relaxed);
        self.connection.pieces.fetch_sub(1, Relaxed);
    }
}

impl Holdings {
    /// Whether the connection may stay open after a request that has made its buffer large.
    pub fn may_keep_large_buffer(&self) -> bool {
        self.large_buffer.get().is_some()
            || LARGE_BUFFERS.try_acquire().is_ok_and(|it| self.large_buffer.set(it).is_ok())
    }

    pub fn count(self: &Arc<Self>, body: Body) -> Body {
        match body {
            Body::Whole(bytes) => Body::Whole(self.count_piece(bytes)),
            Body::Streaming(pieces, length) => {
                let connection = self.clone();
                let counted = pieces.map_ok(move |piece| connection.count_piece(piece));
                Body::Streaming(counted.boxed(), length)
            }
        }
    }

    fn count_piece(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        if bytes.len() <= UNCOUNTED_BYTES {
            return bytes;
        }
        UNSENT.fetch_add(bytes.len(), Relaxed);
        self.pieces.fetch_add(1, Relaxed);
        self.has_grown.notify_one();
        Bytes::from_owner(Counted { bytes, connection: self.clone() })
    }

    /// Resolves once the connection must close, since it holds memory that others need.
    pub async fn is_in_the_way(&self, socket: &Socket) {
        loop {
            self.has_grown.notified().await;
            let since = Instant::now();
            while self.pieces.load(Relaxed) > 0 {
                let is_slow = socket.idle_time() >= STALL || since.elapsed() >= SLOWEST_READING;
                if is_slow && UNSENT.load(Relaxed) > UNSENT_BYTES {
                    return;
                }
                sleep(STALL / 4).await;
            }
        }
    }
}
