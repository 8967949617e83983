//! Accepts connections and serves HTTP/1 on them.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::crowd::{self, ForALink, Holdings, Seats};
use super::socket::Stream;
use super::{Body, Socket};
use crate::model::Payload;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Body>;

/// The longest that a handler may keep a request waiting.
pub const MAX_WAIT: Duration = Duration::from_mins(10);
/// hyper's own limit is 100 headers.
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// A connection keeps its buffer while it is idle.
const MAX_BUFFER_BYTES: usize = 72 * 1024;
/// A request of up to this size leaves that buffer as small as it began.
pub(super) const SMALL_BYTES: u64 = 8 * 1024;
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
const LINGER: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

tokio::task_local! {
    static PEER: IpAddr;
}

/// The far end of the connection that this task serves.
pub fn peer() -> Option<IpAddr> {
    PEER.try_get().ok()
}

/// Tasks that end together.
#[derive(Clone, Default)]
pub struct Tasks {
    pub tracker: TaskTracker,
    pub stopping: CancellationToken,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(task.in_current_span());
    }

    /// Spawns a task that has nothing to finish, and so is dropped at a stop.
    pub fn spawn_until_stop(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.spawn(async move { stopping.run_until_cancelled_owned(task).await.unwrap_or(()) });
    }
}

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request, socket: &Socket) -> impl Future<Output = Response> + Send;

    /// If there is an acceptor, a new connection must speak TLS.
    fn acceptor(&self) -> Option<TlsAcceptor> {
        None
    }

    /// Hears of a request that hyper refused before it became one.
    fn note_unreadable(&self, _cause: &str) {}
}

pub fn serve(listener: TcpListener, handler: impl Handler, tasks: &Tasks) {
    let handler = Arc::new(handler);
    let connections = tasks.clone();
    tasks.spawn_until_stop(async move {
        let seats = Seats::default();
        loop {
            seats.await_a_free_one().await;
            match listener.accept().await {
                Ok((stream, address)) => {
                    let seat = seats.take();
                    let handler = handler.clone();
                    let stopping = connections.stopping.child_token();
                    connections.spawn(async move {
                        PEER.scope(
                            address.ip().to_canonical(),
                            serve_socket(Socket::new(stream), &*handler, stopping),
                        )
                        .await;
                        drop(seat);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
}

async fn serve_socket(socket: Socket, handler: &impl Handler, stopping: CancellationToken) {
    let holdings = Arc::<Holdings>::default();
    let serve = async {
        match stopping.run_until_cancelled(secure(&socket, handler.acceptor())).await {
            Some(Ok(stream)) => {
                converse(stream, &socket, &holdings, handler, &stopping).await;
                if let Some(successor) = socket.take_successor() {
                    stopping.run_until_cancelled(successor).await;
                }
            }
            // A probe that connects and leaves is no news.
            Some(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                handler.note_unreadable(&format!(
                    "the TLS handshake failed ({error}); this node speaks https"
                ));
            }
            Some(Err(_)) | None => {}
        }
    };
    tokio::select! {
        // Boxed, so that its memory is free while the connection lingers.
        () = Box::pin(serve) => {}
        () = socket.stalled(MAX_WAIT + IDLE_TIMEOUT) => {}
        () = holdings.is_in_the_way(&socket) => {}
    }
    socket.closed.cancel();
    // It may hold the socket, which would then never be freed.
    drop(socket.take_successor());
    // Closing with bytes unread resets the connection, and a refused client would lose its fault.
    let _ = stopping.run_until_cancelled(tokio::time::timeout(LINGER, socket.drain())).await;
}

async fn secure(
    socket: &Socket,
    acceptor: Option<TlsAcceptor>,
) -> std::io::Result<Box<dyn Stream>> {
    let Some(acceptor) = acceptor else { return Ok(Box::new(socket.clone())) };
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket.clone())).await??;
    socket.note_tls();
    if let Some(chain @ [_, ..]) = stream.get_ref().1.peer_certificates() {
        socket.peer_certificate.get_or_init(|| super::tls::join(chain).into());
    }
    Ok(Box::new(stream))
}

// Not an `async fn`, whose future the compiler cannot prove to be `Send` once it has upgrades.
#[expect(clippy::manual_async_fn)]
fn converse(
    stream: impl Stream + 'static,
    socket: &Socket,
    holdings: &Arc<Holdings>,
    handler: &impl Handler,
    stopping: &CancellationToken,
) -> impl Future<Output = ()> + Send {
    async move {
        let service = service_fn(|request: Request| async {
            let is_small = request.body().size_hint().upper().is_some_and(|it| it <= SMALL_BYTES);
            // Boxed, or else every idle connection would have room for the largest handler.
            let answer = Box::pin(handler.handle(request, socket));
            let mut response = tokio::select! {
                biased;
                response = answer => response,
                () = crowd::abandoned(socket) => return Err(std::io::Error::other("its client has gone")),
            };
            if response.extensions().get::<ForALink>().is_none() {
                if !is_small && !holdings.may_keep_large_buffer() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response = response.map(|body| holdings.count(body));
            }
            Ok(response)
        });
        let mut connection = pin!(
            http1::Builder::new()
                // PHP hangs up straight after a one-way call, and the message must still be stored.
                .half_close(true)
                .title_case_headers(true)
                .max_header_size(MAX_HEAD_BYTES)
                .max_buf_size(MAX_BUFFER_BYTES)
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        );
        let result = match stopping.run_until_cancelled(connection.as_mut()).await {
            Some(result) => result,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result
            && error.is_parse()
        {
            handler.note_unreadable(&super::explain(error));
        }
    }
}

pub fn respond(status: StatusCode, headers: HeaderMap, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::Whole(body.into()));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

pub fn respond_streaming(
    headers: HeaderMap,
    chunks: impl futures_util::Stream<Item = Bytes> + Send + 'static,
) -> Response {
    respond(StatusCode::OK, headers, "").map(|_| Body::Streaming(chunks.map(Ok).boxed(), None))
}

pub fn respond_with(status: StatusCode, payload: Payload) -> Response {
    respond(status, super::headers_of(&payload), payload.body)
}

pub fn respond_as(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Response {
    respond_with(
        status,
        Payload {
            content_type: Some(content_type.to_owned()),
            soap_action: None,
            body: body.into(),
        },
    )
}

pub fn respond_text(status: StatusCode, text: impl std::fmt::Display) -> Response {
    respond_as(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

pub fn respond_not_allowed(allowed: &str, advice: &str) -> Response {
    let mut response = respond_text(StatusCode::METHOD_NOT_ALLOWED, advice);
    super::add_header(response.headers_mut(), hyper::header::ALLOW, allowed);
    response
}
