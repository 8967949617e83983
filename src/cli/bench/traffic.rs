//! Numbered messages, and those who send them.

use std::ops::Range;

use anyhow::bail;
use bytesize::ByteSize;
use futures_util::future::try_join_all;

use super::TIMEOUT;
use super::sender::Sender;
use crate::client::Client;
use crate::envelope::queue::Outgoing;
use crate::model::{Address, Options, Payload};
use crate::soap::Version;
use crate::soap::xml::Writer;

const STAMP: &str = "##########";

pub fn stamp(number: u32) -> String {
    format!("{number:010}")
}

pub fn envelope(size: ByteSize) -> Payload {
    envelope_with(size, "")
}

fn envelope_with(size: ByteSize, header: &str) -> Payload {
    let write = |filler: &str| {
        Writer::document(|xml| {
            Version::V11.envelope(xml).children(|xml| {
                xml.raw().push_str(header);
                xml.tag("s:Body").children(|xml| {
                    xml.tag("Order")
                        .attribute("xmlns", "urn:bench")
                        .attribute("id", STAMP)
                        .text(filler)
                });
            });
        })
    };
    let filler = std::iter::repeat_with(fastrand::alphanumeric)
        .take((size.as_u64() as usize).saturating_sub(write("").len()));
    Payload {
        content_type: Some(Version::V11.content_type()),
        soap_action: Some("\"urn:bench/Order\"".into()),
        body: write(&filler.collect::<String>()).into(),
    }
}

#[derive(Clone, Copy)]
pub enum Entrance {
    Send,
    /// Each request carries so many messages.
    Enqueue(usize),
}

/// Message `n` is sent by sender `n % senders`.
#[derive(Clone)]
pub struct Traffic {
    pub template: Payload,
    stamp: Range<usize>,
    pub senders: u32,
    pub options: Options,
}

impl Traffic {
    pub fn new(size: ByteSize, senders: u32) -> Self {
        Self::with_header(size, senders, "")
    }

    pub fn with_header(size: ByteSize, senders: u32, header: &str) -> Self {
        let template = envelope_with(size, header);
        let at =
            memchr::memmem::find(&template.body, STAMP.as_bytes()).expect("it was just written");
        Self { template, stamp: at..at + STAMP.len(), senders, options: Options::default() }
    }

    pub fn message(&self, number: u32) -> Payload {
        let mut body = self.template.body.to_vec();
        body[self.stamp.clone()].copy_from_slice(stamp(number).as_bytes());
        self.template.clone().with_body(body.into())
    }

    /// Gives the number of one of these messages, if the body is one and is unchanged.
    pub fn number_of(&self, body: &[u8]) -> Option<u32> {
        let Self { template, stamp, .. } = self;
        let is_same = body.get(..stamp.start) == template.body.get(..stamp.start)
            && body.get(stamp.end..) == template.body.get(stamp.end..);
        str::from_utf8(body.get(stamp.clone()).filter(|_| is_same)?).ok()?.parse().ok()
    }

    pub async fn sender(&self, client: Client, to: &Address) -> anyhow::Result<Sender> {
        Sender::open(client, to, &self.options, &self.template, &self.stamp).await
    }

    /// Each sender has a connection of its own, and waits for each answer.
    pub async fn send(
        &self,
        connect: impl Fn() -> anyhow::Result<Client>,
        entrance: Entrance,
        to: &Address,
        numbers: Range<u32>,
    ) -> anyhow::Result<()> {
        let sender = async |first: u32| {
            let own = (first..numbers.end).step_by(self.senders as usize);
            match entrance {
                Entrance::Send => self.send_singly(connect()?, to, own).await,
                Entrance::Enqueue(batch) => self.enqueue(connect()?, to, batch, own).await,
            }
        };
        try_join_all(numbers.clone().take(self.senders as usize).map(sender)).await.map(drop)
    }

    async fn send_singly(
        &self,
        client: Client,
        to: &Address,
        numbers: impl Iterator<Item = u32>,
    ) -> anyhow::Result<()> {
        let mut sender = self.sender(client, to).await?;
        let socket = sender.socket.clone();
        let send_all = async {
            for number in numbers {
                sender.send(&stamp(number)).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            sent = send_all => sent,
            () = socket.stalled(TIMEOUT) => bail!("a message had no answer for {TIMEOUT:?}"),
        }
    }

    async fn enqueue(
        &self,
        mut client: Client,
        to: &Address,
        batch: usize,
        numbers: impl Iterator<Item = u32>,
    ) -> anyhow::Result<()> {
        let mut messages =
            numbers.map(|number| Outgoing::new(to.clone(), self.message(number))).peekable();
        while messages.peek().is_some() {
            client.enqueue(messages.by_ref().take(batch).collect()).await?;
        }
        Ok(())
    }
}
