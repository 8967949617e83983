//! Stands between hyper and a connection, to know how much of a request really went.
//!
//! hyper stops sending once it has an answer. A server may say 202 first and read afterwards (RFC
//! 9110 section 7.5), so a success is kept from hyper until the whole request is out.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use rustls::AlertDescription as Alert;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::model::Extent;
use crate::net::{Socket, Stream};

/// A server that answers with more while it reads is evidently reading.
const MAX_HELD_BYTES: usize = 1 << 20;
const MAX_WRITE_BYTES: usize = 256 << 10;

/// How far a connection's latest request has come.
#[derive(Default)]
pub struct RequestProgress {
    sending: Sending,
    pub moved_bytes: u64,
    /// Something was heard while the request was still going.
    pub is_answered_early: bool,
    /// Why the connection failed, in either direction.
    pub error: Option<String>,
    /// In TLS 1.3 a client hears this only after it has begun to send.
    pub is_certificate_refused: bool,
    is_let_through: bool,
}

impl RequestProgress {
    pub fn of_request(body: &Arc<()>) -> Self {
        Self { sending: Sending::UnderWay { body: Arc::downgrade(body) }, ..Self::default() }
    }

    pub fn sent(&self) -> Extent {
        if matches!(self.sending, Sending::Done) { Extent::Whole } else { Extent::Part }
    }
}

#[derive(Default)]
enum Sending {
    /// hyper drops a body once it has buffered all of it.
    UnderWay {
        body: Weak<()>,
    },
    #[default]
    Done,
    Broken,
}

pub struct Wire {
    socket: Socket,
    stream: Box<dyn Stream>,
    progress: Arc<Mutex<RequestProgress>>,
    held: BytesMut,
    /// How the answers ended, once what is held has been read.
    end: Option<io::Result<()>>,
}

impl Wire {
    pub fn new(
        socket: Socket,
        stream: Box<dyn Stream>,
        progress: Arc<Mutex<RequestProgress>>,
    ) -> Self {
        Self { socket, stream, progress, held: BytesMut::new(), end: None }
    }

    fn is_holding(&self) -> bool {
        let progress = self.progress.lock();
        matches!(progress.sending, Sending::UnderWay { .. }) && !progress.is_let_through
    }

    fn read(&mut self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        let mut progress = self.progress.lock();
        progress.moved_bytes += (buffer.filled().len() - before) as u64;
        Poll::Ready(match read {
            // Many servers close TLS with no closing alert. HTTP's own framing shows a cut.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => {
                progress.is_certificate_refused |= refuses_certificate(&error);
                progress.error = Some(error.to_string());
                Err(error)
            }
            Ok(()) => Ok(()),
        })
    }

    /// Resolves when hyper may have what is held.
    fn hold_answer(&mut self, context: &mut Context) -> Poll<()> {
        while self.is_holding()
            && self.held.len() < MAX_HELD_BYTES
            && is_success(&self.held) != Some(false)
        {
            if self.end.is_some() {
                // It has closed only its own direction, if it has said that all is well.
                match is_success(&self.held) {
                    Some(true) => return Poll::Pending,
                    _ => break,
                }
            }
            let mut piece = [std::mem::MaybeUninit::uninit(); 4096];
            let mut piece = ReadBuf::uninit(&mut piece);
            match ready!(self.read(context, &mut piece)) {
                Ok(()) if !piece.filled().is_empty() => self.held.extend_from_slice(piece.filled()),
                end => self.end = Some(end),
            }
            self.progress.lock().is_answered_early |= is_success(&self.held).is_some();
        }
        Poll::Ready(())
    }

    /// A fast reader lets a whole request out before the runtime has noticed any answer, so between
    /// the writes of a long one the socket itself is asked.
    fn notice_early_answer(&mut self, context: &mut Context) -> Poll<()> {
        let is_long = self.progress.lock().moved_bytes >= MAX_WRITE_BYTES as u64;
        if is_long
            && self.hold_answer(context).is_pending()
            && self.socket.has_input()
            && self.end.is_none()
        {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// After a failure it never resolves, so that hyper goes on to read why the server left.
    fn write<T>(
        &mut self,
        context: &mut Context,
        write: impl FnOnce(Pin<&mut dyn Stream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<T> {
        if matches!(self.progress.lock().sending, Sending::Broken) {
            return Poll::Pending;
        }
        ready!(write(Pin::new(&mut *self.stream), context)).map_or_else(
            |error| {
                let mut progress = self.progress.lock();
                (progress.sending, progress.error) = (Sending::Broken, Some(error.to_string()));
                context.waker().wake_by_ref();
                Poll::Pending
            },
            Poll::Ready,
        )
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        ready!(wire.hold_answer(context));
        if wire.held.is_empty() {
            return wire.end.take().map_or_else(|| wire.read(context, buffer), Poll::Ready);
        }
        wire.progress.lock().is_let_through = true;
        let count = wire.held.len().min(buffer.remaining());
        buffer.put_slice(&wire.held[..count]);
        wire.held.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.notice_early_answer(context));
        let slices = Vec::from_iter(slices.iter().scan(MAX_WRITE_BYTES, |room, slice| {
            let length = slice.len().min(*room);
            *room -= length;
            Some(IoSlice::new(&slice[..length]))
        }));
        let count = ready!(
            self.write(context, |stream, context| stream.poll_write_vectored(context, &slices))
        );
        self.progress.lock().moved_bytes += count as u64;
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.write(context, |stream, context| stream.poll_flush(context)));
        let mut progress = self.progress.lock();
        if matches!(&progress.sending, Sending::UnderWay { body } if body.strong_count() == 0) {
            progress.sending = Sending::Done;
            if !self.held.is_empty() {
                context.waker().wake_by_ref();
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// Whether the final status is 2xx, once that has come.
fn is_success(heard: &[u8]) -> Option<bool> {
    let statuses =
        heard.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"HTTP/1.")?.get(2));
    statuses.copied().find(|class| *class != b'1').map(|class| class == b'2')
}

fn refuses_certificate(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|error| error.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            Alert::CertificateRequired
                | Alert::BadCertificate
                | Alert::UnsupportedCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnknownCA
                | Alert::AccessDenied
                | Alert::DecryptError
                | Alert::HandshakeFailure
        ))
    )
}
