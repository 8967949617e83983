//! The plain HTTP target: one POST for each message. The other two targets are built on it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::answer::{read_start, retry_after};
use super::logins::ConnectionLogins;
use super::request::{Recipient, Request};
use super::verdict::judge_failure;
use crate::engine::queue::Verdict;
use crate::model::{Answer, Extent, Message, Refusal, Role};
use crate::net::client::{Arriving, Client, Failure, Settings};
use crate::service::push::{Hindrance, Push, PushReport, PushResult, Target};
use crate::topology::QueueSettings;

/// What the targets of one queue share.
pub struct HttpQueue {
    settings: QueueSettings,
    recipient: Recipient,
    logins: ConnectionLogins,
}

impl HttpQueue {
    pub fn new(settings: QueueSettings, recipient: Recipient) -> Self {
        Self { settings, recipient, logins: ConnectionLogins::default() }
    }
}

pub struct HttpTarget {
    queue: Arc<HttpQueue>,
    client: Client,
}

impl Target for HttpTarget {
    fn screen(&self, message: &Message) -> Result<(), Hindrance> {
        match &self.queue.recipient {
            Recipient::Service(_) => Ok(()),
            // A one-way operation's empty answer is nothing to call back with.
            Recipient::Callbacks(_) if message.payload.body.is_empty() => Err(Hindrance::Needless),
            callbacks => callbacks.url_for(message).map(drop),
        }
    }

    fn deliver<'a>(&'a mut self, push: Push<'a>) -> BoxFuture<'a, PushResult> {
        Box::pin(async move {
            let (mut post, request) = self.prepare(push)?;
            let report = post.send(request, |_, _| {}).await?;
            Ok(post.finish(report))
        })
    }
}

impl HttpTarget {
    pub fn new(queue: Arc<HttpQueue>, client: Settings) -> Self {
        Self { queue, client: Client::new(client) }
    }

    /// Writes the request, which may still be changed, and chooses the connection for it.
    pub fn prepare<'a>(&'a mut self, push: Push<'a>) -> Result<(Post<'a>, Request), Hindrance> {
        let Self { queue, client } = self;
        let request = Request::of(push.delivery, &queue.settings, &queue.recipient)?;
        let sender = &push.delivery.message.header.sender;
        let own_client = queue.logins.client_for(sender, &request.headers, client);
        Ok((Post { push, queue, usual_client: client, own_client }, request))
    }
}

/// One push, on the connection that was chosen for it.
pub struct Post<'a> {
    push: Push<'a>,
    queue: &'a HttpQueue,
    usual_client: &'a mut Client,
    /// A push that logs in its connection shares that with no other.
    own_client: Option<Client>,
}

impl Post<'_> {
    pub fn client(&mut self) -> &mut Client {
        self.own_client.as_mut().unwrap_or(self.usual_client)
    }

    /// `amend` may change the start of the answer before that is recorded or made a reply.
    pub async fn send(
        &mut self,
        Request { url, headers, payload, rest }: Request,
        amend: impl FnOnce(&mut Answer, Extent),
    ) -> PushResult {
        let session = self.push.session();
        session.warn_if_stale(self.push.delivery);
        // A service that cannot be reached has read nothing.
        if let Some(copy) = self.push.delivery.watched.clone() {
            if let Err(failure) = self.client().reach(&url.0).await {
                return Ok(self.explain(&failure));
            }
            session.note_read(vec![copy]).await.map_err(|_| Hindrance::Store)?;
        }
        Ok(match self.client().begin(&url.0, headers, session.body(payload.body, rest)).await {
            Ok(arriving) => self.hear(arriving, amend).await,
            Err(failure) => self.explain(&failure),
        })
    }

    /// Keeps the connection if its sender is halfway through a login.
    pub fn finish(self, report: PushReport) -> PushReport {
        if let Some(client) = self.own_client {
            let sender = &self.push.delivery.message.header.sender;
            self.queue.logins.finish(sender, client, report.answer.as_ref());
        }
        report
    }

    /// A call's reply goes into the store as it comes.
    async fn hear(
        &mut self,
        mut arriving: Arriving,
        amend: impl FnOnce(&mut Answer, Extent),
    ) -> PushReport {
        let push = self.push;
        let header = &push.delivery.message.header;
        let (mut heard, mut answer, extent) =
            read_start(&mut arriving, &self.queue.settings, header).await;
        amend(&mut answer, extent);
        let so_far = heard.verdict(&header.role);
        if so_far != Verdict::Taken
            && let Some(wait) = retry_after(&arriving.head.headers)
        {
            push.hold_off(wait);
        }
        if extent == Extent::Whole {
            push.show_answer(&answer);
        }
        let reader = arriving.body.as_mut().ok().filter(|_| extent == Extent::Part);
        let read = match (&header.role, so_far.reply_kind(), reader) {
            (Role::Request { .. }, Some(kind), reader) => {
                push.prepare_reply(answer.clone(), kind, reader).await.map(Some)
            }
            (_, _, Some(reader)) if so_far == Verdict::Taken => {
                reader.skip_rest().await.map(|()| None)
            }
            _ => Ok(None),
        };
        if let Err(cut @ (Refusal::Malformed(_) | Refusal::TooLarge(_))) = &read {
            heard.content = Err(cut.to_string());
        }
        heard.sent = self.client().finish(arriving).await;
        PushReport {
            judgement: heard.judge(&header.role),
            answer: Some(answer),
            reply: read.transpose(),
        }
    }

    fn explain(&self, failure: &Failure) -> PushReport {
        let mut judgement = judge_failure(failure);
        if self.queue.settings.client_certificate.is_some()
            && (judgement.cause.contains("alert") || !matches!(failure, Failure::NotSent(_)))
        {
            judgement.cause += "; note that a service must ask for the client certificate in the first handshake, not by renegotiation";
        }
        judgement.into()
    }
}
