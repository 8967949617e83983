//! Keeps a password from crossing the network in the clear. A server that has declined TLS can ask
//! for the password as it is, and the driver has no setting to refuse that.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A server's "no" to TLS, followed by AuthenticationCleartextPassword (PostgreSQL's manual,
/// "Message Formats").
const ASKS_IN_THE_CLEAR: &[u8] = b"NR\0\0\0\x08\0\0\0\x03";

#[derive(Debug, thiserror::Error)]
#[error(
    "the server has no TLS, and asks for the password in the clear; turn on its TLS or scram-sha-256, or allow this with sslmode=disable"
)]
pub struct ClearPasswordRefused;

/// A connection whose read fails before the driver sees such a request.
pub struct PasswordGuard {
    stream: TcpStream,
    first_bytes: Vec<u8>,
}

impl PasswordGuard {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, first_bytes: Vec::new() }
    }
}

impl AsyncRead for PasswordGuard {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let missing = ASKS_IN_THE_CLEAR.len() - self.first_bytes.len();
        self.first_bytes.extend(buffer.filled()[start..].iter().take(missing));
        if self.first_bytes == ASKS_IN_THE_CLEAR {
            buffer.set_filled(start);
            return Poll::Ready(Err(io::Error::other(ClearPasswordRefused)));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PasswordGuard {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
