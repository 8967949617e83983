//! Numbered messages, and those who send them.

use std::ops::Range;

use anyhow::bail;
use futures_util::future::try_join_all;

use super::TIMEOUT;
use super::envelopes::STAMP;
use super::sender::Sender;
use crate::client::Client;
use crate::envelope::queue::Outgoing;
use crate::model::{Address, Options, Payload};

pub fn stamp(number: u32) -> String {
    format!("{number:010}")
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
    /// The places in its body where each message has its number.
    stamps: Vec<Range<usize>>,
    pub senders: u32,
    pub options: Options,
}

impl Traffic {
    pub fn new(template: Payload, senders: u32) -> Self {
        let found = memchr::memmem::find_iter(&template.body, STAMP);
        let stamps = found.map(|at| at..at + STAMP.len()).collect();
        Self { template, stamps, senders, options: Options::default() }
    }

    pub fn message(&self, number: u32) -> Payload {
        let mut body = self.template.body.to_vec();
        let stamp = stamp(number);
        for place in &self.stamps {
            body[place.clone()].copy_from_slice(stamp.as_bytes());
        }
        self.template.clone().with_body(body.into())
    }

    /// Gives the number of one of these messages, if the body is one and is unchanged.
    pub fn number_of(&self, body: &[u8]) -> Option<u32> {
        let template = &self.template.body;
        let number = body.get(self.stamps.first()?.clone())?;
        let mut checked = 0;
        for place in &self.stamps {
            let before = checked..place.start;
            if body.get(before.clone())? != &template[before] || body.get(place.clone())? != number
            {
                return None;
            }
            checked = place.end;
        }
        str::from_utf8(number).ok().filter(|_| body[checked..] == template[checked..])?.parse().ok()
    }

    pub async fn sender(&self, client: Client, to: &Address) -> anyhow::Result<Sender> {
        Sender::open(client, to, &self.options, &self.template, &self.stamps).await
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
