//! Caps the bytes a second of several connections together, in each direction.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::Socket;

#[derive(Clone)]
pub struct Throttle {
    bytes_per_second: u64,
    /// When what has been read so far is paid for, and what has been written.
    paid_until: [Arc<Mutex<Instant>>; 2],
}

/// Holds one direction of a socket to the rate.
struct Meter {
    bytes_per_second: u64,
    paid_until: Arc<Mutex<Instant>>,
    pause: Pin<Box<Sleep>>,
}

pub struct Throttled {
    socket: Socket,
    reading: Meter,
    writing: Meter,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        Self {
            bytes_per_second,
            paid_until: [(); 2].map(|()| Arc::new(Mutex::new(Instant::now()))),
        }
    }

    pub fn apply(&self, socket: Socket) -> Throttled {
        let meter = |paid_until| Meter {
            bytes_per_second: self.bytes_per_second,
            paid_until,
            pause: Box::pin(tokio::time::sleep(Duration::ZERO)),
        };
        let [reading, writing] = self.paid_until.clone().map(meter);
        Throttled { socket, reading, writing }
    }
}

impl Meter {
    /// How many bytes may pass now: a tenth of a second's worth.
    fn poll_room(&mut self, context: &mut Context) -> Poll<usize> {
        self.pause.as_mut().poll(context).map(|()| self.bytes_per_second.div_ceil(10) as usize)
    }

    fn charge(&mut self, bytes: usize) {
        let mut paid_until = self.paid_until.lock();
        *paid_until = Instant::now().max(*paid_until)
            + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        self.pause.as_mut().reset(*paid_until);
    }
}

impl AsyncRead for Throttled {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = ready!(self.reading.poll_room(context)).min(buffer.remaining());
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut part))?;
        let bytes = part.filled().len();
        buffer.advance(bytes);
        self.reading.charge(bytes);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Throttled {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let room = ready!(self.writing.poll_room(context)).min(bytes.len());
        Pin::new(&mut self.socket).poll_write(context, &bytes[..room]).map_ok(|written| {
            self.writing.charge(written);
            written
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
