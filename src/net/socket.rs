//! A TCP connection that others can watch: for progress, and for the peer hanging up.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::platform::sockets;

type Successor = Pin<Box<dyn Future<Output = ()> + Send>>;

struct State {
    stream: TcpStream,
    last_progress: Instant,
    has_tls: bool,
    /// What goes on with the connection once it has left HTTP.
    successor: Option<Successor>,
}

#[derive(Clone)]
pub struct Socket {
    state: Arc<Mutex<State>>,
    pub closed: CancellationToken,
    /// The certificate whose key a TLS client has shown that it holds. It is not checked yet.
    pub peer_certificate: Arc<OnceLock<Bytes>>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        // Both only tune a socket that works without them.
        let _ = stream.set_nodelay(true);
        // Else the kernel swallows megabytes at once, and a thin link looks stalled while they drain.
        sockets::limit_unsent_bytes(&stream, 128 * 1024);
        Self {
            state: Arc::new(Mutex::new(State {
                stream,
                last_progress: Instant::now(),
                has_tls: false,
                successor: None,
            })),
            closed: CancellationToken::new(),
            peer_certificate: Arc::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn peer(&self) -> Option<std::net::IpAddr> {
        Some(self.peer_address()?.ip())
    }

    pub fn peer_address(&self) -> Option<std::net::SocketAddr> {
        self.state().stream.peer_addr().ok()
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    pub fn local(&self) -> Option<std::net::SocketAddr> {
        self.state().stream.local_addr().ok()
    }

    pub fn has_tls(&self) -> bool {
        self.state().has_tls
    }

    pub(super) fn note_tls(&self) {
        self.state().has_tls = true;
    }

    /// Runs `successor` once a handler's answer of 101 is out.
    pub fn hand_over(&self, successor: impl Future<Output = ()> + Send + 'static) {
        self.state().successor = Some(Box::pin(successor));
    }

    pub(super) fn take_successor(&self) -> Option<Successor> {
        self.state().successor.take()
    }

    pub fn idle_time(&self) -> Duration {
        self.state().last_progress.elapsed()
    }

    /// Whether bytes wait in the kernel, which the runtime may not know yet.
    pub(super) fn has_input(&self) -> bool {
        sockets::has_input(&self.state().stream)
    }

    /// Resolves once no byte has moved for this long.
    pub async fn stalled(&self, timeout: Duration) {
        let mut wait = timeout;
        while !wait.is_zero() {
            tokio::time::sleep(wait).await;
            wait = timeout.saturating_sub(self.idle_time());
        }
    }

    /// Until the result is dropped, the connection fails if what is sent stays unacknowledged for so long.
    pub fn demand_acknowledgements(&self, within: Duration) -> AcknowledgementDemand {
        self.set_user_timeout(Some(within));
        AcknowledgementDemand(self.clone())
    }

    fn set_user_timeout(&self, timeout: Option<Duration>) {
        sockets::set_acknowledgement_timeout(&self.state().stream, timeout);
    }

    /// Resolves when the peer stops waiting for the answer. The request must have been read.
    pub async fn hung_up(&self) {
        // A client may close its sending half and still read, so give a quick answer its chance.
        tokio::time::sleep(Duration::from_millis(100)).await;
        self.stopped_sending().await;
    }

    /// Resolves as soon as the peer closes its sending half. The request must have been read.
    pub async fn stopped_sending(&self) {
        let _ = std::future::poll_fn(|context| {
            self.state().stream.poll_peek(context, &mut ReadBuf::new(&mut [0]))
        })
        .await;
    }

    /// Has the system find out whether a silent peer is still there. If not, `peer_address` is lost.
    pub(super) fn probe_when_idle(&self, idle: Duration) {
        sockets::probe_when_idle(&self.state().stream, idle);
    }

    /// Reads and discards until the peer closes. It keeps no buffer while it waits.
    pub(super) async fn drain(&self) {
        let read_some = |context: &mut Context| {
            let mut discarded = [std::mem::MaybeUninit::uninit(); 16 * 1024];
            let mut buffer = ReadBuf::uninit(&mut discarded);
            let read = self.poll(|stream| stream.poll_read(context, &mut buffer));
            read.map(|read| read.is_ok() && !buffer.filled().is_empty())
        };
        while std::future::poll_fn(read_some).await {}
    }

    fn poll<T>(&self, operation: impl FnOnce(Pin<&mut TcpStream>) -> Poll<T>) -> Poll<T> {
        let mut state = self.state();
        let result = operation(Pin::new(&mut state.stream));
        if result.is_ready() {
            state.last_progress = Instant::now();
        }
        result
    }
}

pub struct AcknowledgementDemand(Socket);

impl Drop for AcknowledgementDemand {
    fn drop(&mut self) {
        self.0.set_user_timeout(None);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_shutdown(context))
    }
}

/// A socket, with or without TLS on it.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
