//! The client's side of the queue service.

use std::time::Duration;

use super::{Client, Error, unexpected};
use crate::envelope::queue::{
    self as op, DeadLetter, DeadLetterSummary, Filter, Operation, Outgoing, Received, Requested,
    Stored,
};
use crate::model::{
    Declaration, Encoding, Invalid, Lease, MessageId, Name, Payload, QueueStatus, ReplyQueue,
};

impl Client {
    /// Stores all of the messages or none, and gives their ids.
    pub async fn enqueue(&mut self, messages: Vec<Outgoing>) -> Result<Vec<MessageId>, Error> {
        Ok(self.ask(op::Enqueue { messages }).await?.ids)
    }

    /// Sends a request whose reply comes to a queue that only this application can read.
    pub async fn send_request(
        &mut self,
        message: Outgoing,
        queue: ReplyQueue,
    ) -> Result<Requested, Error> {
        let ReplyQueue { source, closing, linger } = queue;
        self.ask(op::Request {
            message,
            source: Some(source),
            closing: Some(closing),
            linger: Some(linger),
        })
        .await
    }

    /// Ends its exchanges, and discards the replies that are still in it.
    pub async fn close_reply_queue(&mut self, queue: &Name) -> Result<(), Error> {
        self.ask(op::CloseReplyQueue { queue: queue.clone() }).await.map(drop)
    }

    /// Takes up to `max` messages for `lease`, waiting up to `wait` for the first.
    pub async fn dequeue(
        &mut self,
        queue: &Name,
        max: u32,
        wait: Duration,
        lease: Duration,
    ) -> Result<Vec<Received>, Error> {
        Ok(read::<op::Dequeue>(&self.dequeue_unread(queue, max, wait, lease).await?)?.deliveries)
    }

    /// Leaves the answer unread, so that a consumer can read it while the node makes the next.
    pub(crate) async fn dequeue_unread(
        &mut self,
        queue: &Name,
        max: u32,
        wait: Duration,
        lease: Duration,
    ) -> Result<Payload, Error> {
        let request = op::Dequeue {
            queue: queue.clone(),
            max: Some(max),
            wait: Some(wait),
            lease: Some(lease),
            encoding: Some(Encoding::Binary),
        };
        self.response_to(request, wait).await
    }

    /// The first messages that nobody holds, without taking them.
    pub async fn peek(&mut self, queue: &Name, max: u32) -> Result<Vec<Stored>, Error> {
        Ok(self
            .ask(op::Peek {
                queue: queue.clone(),
                max: Some(max),
                encoding: Some(Encoding::Binary),
            })
            .await?
            .messages)
    }

    /// Removes the messages; none of them, if a lease is stale.
    pub async fn acknowledge(&mut self, leases: &[Lease]) -> Result<(), Error> {
        self.ask(op::Acknowledge { leases: leases.to_vec() }).await.map(drop)
    }

    /// Returns the messages to their places or, after a delay, to the back of their queues.
    pub async fn release(
        &mut self,
        leases: &[Lease],
        delay: Option<Duration>,
    ) -> Result<(), Error> {
        self.ask(op::Release { leases: leases.to_vec(), delay }).await.map(drop)
    }

    /// Dead-letters the messages, and tells their senders why.
    pub async fn reject(&mut self, leases: &[Lease], reason: &str) -> Result<(), Error> {
        self.ask(op::Reject { leases: leases.to_vec(), reason: Some(reason.to_owned()) })
            .await
            .map(drop)
    }

    /// Makes the leases last for `duration` from now.
    pub async fn renew(&mut self, leases: &[Lease], duration: Duration) -> Result<(), Error> {
        self.ask(op::RenewLease { leases: leases.to_vec(), duration: Some(duration) })
            .await
            .map(drop)
    }

    /// Acknowledges a request and sends its reply, in one commit.
    pub async fn reply(&mut self, lease: &Lease, payload: Payload) -> Result<(), Error> {
        self.ask(op::Reply { lease: Some(lease.clone()), payload, status: None, relates_to: None })
            .await
            .map(drop)
    }

    /// Answers a request that was acknowledged earlier, by any process, within its lifetime.
    pub async fn reply_later(&mut self, request: MessageId, payload: Payload) -> Result<(), Error> {
        self.ask(op::Reply { lease: None, payload, status: None, relates_to: Some(request) })
            .await
            .map(drop)
    }

    /// Makes a queue, unless it is there already. Without a name, the node picks one.
    pub async fn declare_queue(
        &mut self,
        name: Option<&Name>,
        declaration: Declaration,
    ) -> Result<QueueStatus, Error> {
        let Declaration { kind, max_length, idle } = declaration;
        let idle = (idle != Declaration::new(kind).idle).then_some(idle);
        Ok(self
            .ask(op::DeclareQueue { name: name.cloned(), kind: Some(kind), max_length, idle })
            .await?
            .queue)
    }

    /// The node's queues.
    pub async fn queues(&mut self) -> Result<Vec<QueueStatus>, Error> {
        Ok(self.ask(op::ListQueues {}).await?.queues)
    }

    /// Removes the messages that nobody holds, and counts them.
    pub async fn purge_queue(&mut self, queue: &Name) -> Result<u64, Error> {
        Ok(self.ask(op::PurgeQueue { queue: queue.clone() }).await?.count)
    }

    /// Removes a declared queue, and counts the messages that went with it.
    pub async fn delete_queue(&mut self, queue: &Name) -> Result<u64, Error> {
        Ok(self.ask(op::DeleteQueue { queue: queue.clone() }).await?.count)
    }

    /// Lists up to `max` dead letters with numbers above `after`, oldest first.
    pub async fn dead_letters(
        &mut self,
        filter: &Filter,
        after: u64,
        max: u32,
    ) -> Result<Vec<DeadLetterSummary>, Error> {
        Ok(self
            .ask(op::ListDeadLetters {
                filter: Some(filter.clone()),
                after: Some(after),
                max: Some(max),
            })
            .await?
            .letters)
    }

    /// A dead letter with its message and the service's last answer.
    pub async fn read_dead_letter(&mut self, id: MessageId) -> Result<DeadLetter, Error> {
        self.ask(op::ReadDeadLetter { id, encoding: Some(Encoding::Binary) }).await
    }

    /// Sends dead letters to their addresses again, and counts them.
    pub async fn redrive_dead_letters(&mut self, filter: &Filter) -> Result<u64, Error> {
        Ok(self.ask(op::RedriveDeadLetters { filter: Some(filter.clone()) }).await?.count)
    }

    /// Removes dead letters for good, and counts them.
    pub async fn purge_dead_letters(&mut self, filter: &Filter) -> Result<u64, Error> {
        Ok(self.ask(op::PurgeDeadLetters { filter: Some(filter.clone()) }).await?.count)
    }

    pub(super) async fn ask<O: Operation>(&mut self, request: O) -> Result<O::Response, Error> {
        self.ask_waiting(request, Duration::ZERO).await
    }

    pub(super) async fn ask_waiting<O: Operation>(
        &mut self,
        request: O,
        wait: Duration,
    ) -> Result<O::Response, Error> {
        read::<O>(&self.response_to(request, wait).await?)
    }

    async fn response_to(
        &mut self,
        request: impl Operation,
        wait: Duration,
    ) -> Result<Payload, Error> {
        let reply =
            self.post(&self.url(&["queue"]), request.request(Encoding::Binary)?, wait).await?;
        if reply.status.is_success() { Ok(reply.payload) } else { Err(unexpected(&reply)) }
    }
}

fn read<O: Operation>(response: &Payload) -> Result<O::Response, Error> {
    O::read_response(response).map_err(|refusal| Invalid::new(refusal.to_string()).into())
}
