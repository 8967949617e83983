//! Numbered messages, those who send and take them, and the check that each came once, in order and whole.

use std::ops::Range;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use futures_util::future::{OptionFuture, try_join_all};

use super::TIMEOUT;
use super::sender::Sender;
use crate::client::{Client, Unread};
use crate::envelope::queue::Outgoing;
use crate::model::{Address, Name, Options, Payload};
use crate::soap::Version;
use crate::soap::xml::Writer;

const STAMP: &str = "##########";
const TAKEN_AT_ONCE: u32 = 1000;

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
    /// With so many messages in each request.
    Enqueue(usize),
}

/// Message `n` is sent by sender `n % senders`.
#[derive(Clone)]
pub struct Traffic {
    template: Payload,
    stamp: Range<usize>,
    senders: u32,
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

    pub async fn sender(&self, client: Client, to: &Address) -> anyhow::Result<Sender> {
        Sender::open(client, (to, &self.options), (&self.template, &self.stamp)).await
    }

    /// Each sender has a connection of its own, and waits for each answer.
    pub async fn send(
        &self,
        connect: impl Fn() -> anyhow::Result<Client>,
        (entrance, to): (Entrance, &Address),
        numbers: Range<u32>,
    ) -> anyhow::Result<()> {
        let sender = async |first: u32| {
            let own = (first..numbers.end).step_by(self.senders as usize);
            match entrance {
                Entrance::Send => self.send_singly(connect()?, to, own).await,
                Entrance::Enqueue(batch) => self.enqueue(connect()?, (to, batch), own).await,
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
        (to, batch): (&Address, usize),
        numbers: impl Iterator<Item = u32>,
    ) -> anyhow::Result<()> {
        let mut messages =
            numbers.map(|number| Outgoing::new(to.clone(), self.message(number))).peekable();
        while messages.peek().is_some() {
            client.enqueue(messages.by_ref().take(batch).collect()).await?;
        }
        Ok(())
    }

    pub fn receiver(&self) -> Receiver {
        Receiver { traffic: self.clone(), due: (0..self.senders).collect(), count: 0 }
    }
}

pub struct Receiver {
    traffic: Traffic,
    /// By sender.
    due: Vec<u32>,
    pub count: u32,
}

impl Receiver {
    pub fn check(&mut self, payload: &Payload) -> anyhow::Result<()> {
        let Traffic { template, stamp, senders, .. } = &self.traffic;
        let number = || {
            let is_same = payload.body.get(..stamp.start) == template.body.get(..stamp.start)
                && payload.body.get(stamp.end..) == template.body.get(stamp.end..)
                && (&payload.content_type, &payload.soap_action)
                    == (&template.content_type, &template.soap_action);
            str::from_utf8(payload.body.get(stamp.clone()).filter(|_| is_same)?).ok()?.parse().ok()
        };
        let number: u32 = number().context("a message changed on its way")?;
        let due = &mut self.due[(number % senders) as usize];
        ensure!(number == *due, "message {number} arrived when {due} was due");
        (*due, self.count) = (number + senders, self.count + 1);
        Ok(())
    }

    /// Until `total` have come since the start. It checks and acknowledges one batch while it takes the next.
    pub async fn consume(
        &mut self,
        client: &mut Client,
        queue: &Name,
        total: u32,
    ) -> anyhow::Result<()> {
        let mut settler = client.another();
        let mut taken = None;
        while self.count < total {
            // It must not ask for more than are sure to come.
            let unasked =
                (total - self.count).saturating_sub(taken.as_ref().map_or(0, |(_, most)| *most));
            let most = unasked.min(TAKEN_AT_ONCE);
            let take = async {
                let next =
                    (most > 0).then(|| client.dequeue_unread(queue, most, (TIMEOUT, TIMEOUT)));
                anyhow::Ok(OptionFuture::from(next).await.transpose()?.map(|unread| (unread, most)))
            };
            let settle = async {
                let Some((unread, _)) = taken else { return Ok(()) };
                // So that the next request is out before this answer is read.
                tokio::task::yield_now().await;
                let batch = Unread::read(unread)?;
                ensure!(!batch.is_empty(), "only {} of {total} messages arrived", self.count);
                batch.iter().try_for_each(|received| self.check(&received.message.payload))?;
                let leases = Vec::from_iter(batch.into_iter().map(|received| received.lease));
                Ok(settler.acknowledge(&leases).await?)
            };
            (taken, _) = tokio::try_join!(take, settle)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_repeated_or_changed_message_fails_the_run() {
        let traffic = Traffic::new(ByteSize::kib(1), 2);
        let passes = |numbers: &[u32]| {
            let mut receiver = traffic.receiver();
            numbers.iter().all(|number| receiver.check(&traffic.message(*number)).is_ok())
        };
        assert!(passes(&[1, 0, 2, 3]) && !passes(&[0, 4]) && !passes(&[0, 0]));
        assert!(traffic.receiver().check(&Traffic::new(ByteSize::kib(1), 2).message(0)).is_err());
    }
}
