//! The plain HTTP target: one POST for each message. The other two targets are built on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hyper::Method;
use parking_lot::Mutex;

use super::answer::{hide_key, read_start, retry_after, whose_credentials};
use super::logins::ConnectionLogins;
use super::probe::{Probe, Probed};
use super::request::{Recipient, Request};
use super::standbys::Standbys;
use super::verdict::{Asked, Reading, judge_failure};
use crate::engine::queue::{Caution, Judgement, Outage, Verdict};
use crate::model::{Answer, Extent, Message, Refusal, Role};
use crate::net::client::{Arriving, Client, Failure, Settings};
use crate::service::push::{Hindrance, Push, PushReport, PushResult, Target};
use crate::topology::{Ambiguous, QueueSettings};

/// After this long with no word from a service, a gateway before it may have lost it.
const IDLE_SPELL: Duration = Duration::from_secs(1);

/// What the targets of one queue share.
pub struct HttpQueue {
    settings: QueueSettings,
    recipient: Recipient,
    logins: ConnectionLogins,
    standbys: Standbys,
    /// When the service itself last said what became of a message.
    last_word: Mutex<Option<Instant>>,
}

impl HttpQueue {
    pub fn new(settings: QueueSettings, recipient: Recipient) -> Self {
        Self {
            settings,
            standbys: Standbys::new(recipient.urls().len()),
            recipient,
            logins: ConnectionLogins::default(),
            last_word: Mutex::default(),
        }
    }

    fn wants_a_probe(&self, caution: &Caution) -> bool {
        let is_idle = || self.last_word.lock().is_none_or(|at| at.elapsed() >= IDLE_SPELL);
        caution.outage.is_some() || caution.may_hang || (caution.has_a_gateway && is_idle())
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
            callbacks => callbacks.url_for(message, 0).map(drop),
        }
    }

    fn deliver<'a>(&'a mut self, push: Push<'a>) -> BoxFuture<'a, PushResult> {
        Box::pin(async move {
            match self.queue.recipient.urls().len() {
                1 => self.deliver_to(push, Choice::ONLY).await,
                _ => Box::pin(self.deliver_to_any(push)).await,
            }
        })
    }
}

/// Which of a service's URLs a push goes to.
#[derive(Clone, Copy)]
pub struct Choice {
    place: usize,
    /// If it is away, another will be tried at once.
    has_a_standby: bool,
}

impl Choice {
    pub const ONLY: Self = Self { place: 0, has_a_standby: false };
}

impl HttpTarget {
    pub fn new(queue: Arc<HttpQueue>, client: Settings) -> Self {
        Self { queue, client: Client::new(client) }
    }

    async fn deliver_to(&mut self, push: Push<'_>, choice: Choice) -> PushResult {
        let (mut post, request) = self.prepare(push, choice)?;
        if let Some(report) = post.look_ahead(&request).await {
            return Ok(report);
        }
        let report = post.send(request, |_, _| {}).await?;
        Ok(post.finish(report))
    }

    /// A message goes on to the next URL only if the one before cannot have run it.
    async fn deliver_to_any(&mut self, push: Push<'_>) -> PushResult {
        let standbys = self.queue.standbys.clone();
        let mut places = standbys.in_order().into_iter();
        loop {
            let place = places.next().unwrap_or_default();
            let choice = Choice { place, has_a_standby: places.len() > 0 };
            let report = self.deliver_to(push, choice).await?;
            if report.judgement.verdict == Verdict::Away {
                standbys.note_away(place, &report.judgement);
                if choice.has_a_standby {
                    continue;
                }
            } else if report.judgement.verdict.is_the_services_word() {
                standbys.note_back(place);
            }
            return Ok(report);
        }
    }

    /// Writes the request, which may still be changed, and chooses the connection for it.
    pub fn prepare<'a>(
        &'a mut self,
        push: Push<'a>,
        choice: Choice,
    ) -> Result<(Post<'a>, Request), Hindrance> {
        let Self { queue, client } = self;
        let request = Request::of(push.delivery, &queue.settings, &queue.recipient, choice.place)?;
        if choice.place > 0 {
            let earlier = &queue.recipient.urls()[..choice.place];
            let is_soap = || !request.payload.is_other_media();
            let probe = || Probe::beside(&request, is_soap()).without_login();
            queue.standbys.ask_after(earlier, probe, &client.settings, &queue.settings);
        }
        let sender = &push.delivery.message.header.sender;
        let own_client = queue.logins.client_for(sender, &request.headers, client);
        Ok((Post { push, choice, queue, usual_client: client, own_client, despite: None }, request))
    }
}

/// One push, on the connection that was chosen for it.
pub struct Post<'a> {
    push: Push<'a>,
    choice: Choice,
    queue: &'a HttpQueue,
    usual_client: &'a mut Client,
    /// A push that logs in its connection shares that with no other.
    own_client: Option<Client>,
    /// What a probe has just got, if the message goes although that looked like an outage.
    despite: Option<String>,
}

impl Post<'_> {
    pub fn client(&mut self) -> &mut Client {
        self.own_client.as_mut().unwrap_or(self.usual_client)
    }

    /// Probes first if the service may be away. Gives a report if the message is to wait.
    pub async fn look_ahead(&mut self, request: &Request) -> Option<PushReport> {
        let caution = self.push.caution;
        if !self.queue.wants_a_probe(caution) {
            return None;
        }
        let Probed { echo, answer } = match Box::pin(self.probe(request)).await {
            Ok(probed) => probed,
            Err(cause) => return Some(Judgement::unreachable(cause).into()),
        };
        let known = caution.outage.as_ref();
        let outage = match known {
            _ if caution.usual_answer.as_ref() == Some(&echo.answer) => return None,
            // One sign of an outage in the place of another does not say that the service is back.
            Some(known) if known.probe_got == echo.answer || echo.is_outage => known.clone(),
            None if echo.is_outage => {
                Outage { probe_got: echo.answer.clone(), message_got: None, may_be_usual: false }
            }
            _ => return None,
        };
        // A call risks no dead letter, since its caller gets whatever the service answers.
        if caution.is_trial || (outage.may_be_usual && !echo.is_outage && self.is_call()) {
            self.despite = Some(echo.answer);
            return None;
        }
        let cause = match &outage.message_got {
            Some(got) => format!("a message got {got}, and a probe now gets {}", echo.answer),
            None => format!("a probe gets {}", echo.answer),
        };
        let status = answer.as_ref().map(|answer| answer.status);
        let judgement = Judgement { status, outage: Some(outage), ..Judgement::unreachable(cause) };
        Some(PushReport { judgement, answer, reply: None })
    }

    /// `amend` may change the start of the answer before that is recorded or made a reply.
    pub async fn send(
        &mut self,
        mut request: Request,
        amend: impl FnOnce(&mut Answer, Extent),
    ) -> PushResult {
        let session = self.push.session();
        session.warn_if_stale(self.push.delivery);
        // A service that cannot be reached has read nothing, whatever happens to this node.
        if let Err(failure) = self.client().reach(&request.url.0).await {
            return Ok(self.explain(&failure));
        }
        if let Some(copy) = self.push.delivery.watched.clone() {
            session.note_read(vec![copy]).await.map_err(|_| Hindrance::Store)?;
        }
        self.push.begin()?;
        let body = session.body(request.payload.body.clone(), request.rest.take());
        let headers = request.headers.clone();
        Ok(match self.client().begin(Method::POST, &request.url.0, headers, body).await {
            Ok(arriving) => self.hear(&request, arriving, amend).await,
            Err(failure) => self.explain(&failure),
        })
    }

    async fn probe(&mut self, request: &Request) -> Result<Probed, String> {
        let mut probe = Probe::beside(request, !request.payload.is_other_media());
        if self.own_client.is_some() {
            probe = probe.without_login();
        }
        probe.send(self.usual_client, &self.queue.settings).await
    }

    fn is_call(&self) -> bool {
        matches!(self.push.delivery.message.header.role, Role::Request { .. })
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
        request: &Request,
        mut arriving: Arriving,
        amend: impl FnOnce(&mut Answer, Extent),
    ) -> PushReport {
        let push = self.push;
        let settings = &self.queue.settings;
        let (mut heard, mut answer, extent) =
            read_start(&mut arriving, settings, &self.usual_client.settings).await;
        amend(&mut answer, extent);
        let asked = Asked {
            is_call: self.is_call(),
            // Only a 404 depends on it, and most messages are spared the look.
            is_soap: heard.status != 404 || !request.payload.is_other_media(),
            credentials: whose_credentials(settings, &push.delivery.message.header),
            may_repeat: settings.on_ambiguous_timeout == Ambiguous::Retry
                || settings.reliable_messaging.is_some(),
        };
        let so_far = heard.verdict(asked);
        if so_far != Verdict::Taken
            && !self.choice.has_a_standby
            && let Some(wait) = retry_after(&arriving.head.headers)
        {
            push.hold_off(wait);
        }
        if extent == Extent::Whole {
            if so_far != Verdict::Taken {
                hide_key(&mut answer, settings);
            }
            push.show_answer(&answer);
        }
        let reader = arriving.body.as_mut().ok().filter(|_| extent == Extent::Part);
        let read = match (asked.is_call, so_far.reply_kind(), reader) {
            (true, Some(kind), reader) => {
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
        let judgement = match heard.read(asked) {
            Reading::Plain(_) => heard.judge(asked),
            Reading::Open(doubt) => {
                let probed = Box::pin(self.probe(request)).await.map(|probed| probed.echo);
                heard.judge_by_probe(asked, doubt, probed, push.caution.usual_answer.as_deref())
            }
        };
        if judgement.verdict.is_the_services_word() {
            *self.queue.last_word.lock() = Some(Instant::now());
            if let Some(answer) = self.despite.take() {
                push.note_usual_answer(answer);
            }
        }
        PushReport { judgement, answer: Some(answer), reply: read.transpose() }
    }

    fn explain(&self, failure: &Failure) -> PushReport {
        let mut judgement = judge_failure(failure);
        if self.queue.settings.client_certificate.is_some()
            && (judgement.cause.contains("alert")
                || !matches!(failure, Failure::NotSent(_) | Failure::NoLogin(_)))
        {
            judgement.cause += "; note that a service must ask for the client certificate in the first handshake, not by renegotiation";
        }
        judgement.into()
    }
}
