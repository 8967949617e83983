//! Posts to `/send` with as little work as it can. It shares its cores with the nodes that it measures,
//! and a whole HTTP client would take as much of them as the origin's server does.

use std::ops::Range;

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::client::Client;
use crate::model::{Address, Options, Payload};
use crate::net::{Socket, Stream};

pub struct Sender {
    pub socket: Socket,
    stream: Box<dyn Stream>,
    request: Vec<u8>,
    /// The parts of it that differ from one message to the next.
    stamps: Vec<Range<usize>>,
    answer: Vec<u8>,
}

impl Sender {
    pub async fn open(
        mut client: Client,
        to: &Address,
        options: &Options,
        payload: &Payload,
        stamps: &[Range<usize>],
    ) -> anyhow::Result<Self> {
        let (socket, stream, head) = client.open_to_send(to, options, payload).await?;
        let stamps = stamps.iter().map(|it| head.len() + it.start..head.len() + it.end).collect();
        let request = [&head[..], &payload.body].concat();
        Ok(Self { socket, stream, request, stamps, answer: Vec::with_capacity(1024) })
    }

    /// Returns once the node has accepted it.
    pub async fn send(&mut self, stamp: &str) -> anyhow::Result<()> {
        for place in &self.stamps {
            self.request[place.clone()].copy_from_slice(stamp.as_bytes());
        }
        self.stream.write_all(&self.request).await.context("cannot send a message")?;
        self.stream.flush().await?;
        self.answer.clear();
        while memchr::memmem::rfind(&self.answer, b"\r\n\r\n").is_none() {
            ensure!(self.stream.read_buf(&mut self.answer).await? > 0, "the node hung up");
        }
        ensure!(
            self.answer.starts_with(b"HTTP/1.1 202 "),
            "a message was refused: {}",
            String::from_utf8_lossy(&self.answer)
        );
        Ok(())
    }
}
