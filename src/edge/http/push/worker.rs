//! The workers of one queue. Each pushes one message at a time, and tells the core what it saw.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::answer::{reaction_to, read_start, retry_after};
use super::logins::ConnectionLogins;
use super::request::{Recipient, Request};
use crate::edge::http::HttpEdge;
use crate::edge::wsrm::{self, Hindrance};
use crate::engine::queue::{Attempt, Reaction, Return, Verdict};
use crate::engine::{Delivery, Settlement};
use crate::model::{
    Address, Answer, Cause, Draft, Extent, Lease, Name, Reason, Refusal, Role, without_quotation,
};
use crate::net::client::{Arriving, Client, Failure, Settings};
use crate::security::Unpacker;
use crate::service::{Rest, Session};
use crate::topology::QueueSettings;

const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

/// A quick service would spend its time waiting for commits, so a worker takes several messages at
/// once. It gives back those that it has not reached in this time, to keep to priorities and pauses.
const RUN: Duration = Duration::from_millis(10);
const MAX_RUN_MESSAGES: usize = 64;

/// What a worker tells the core of one message.
enum Word {
    Settled(Settlement),
    Attempted(Attempt),
}

struct Pushed {
    reaction: Reaction,
    answer: Option<Answer>,
    /// For a call that its service has answered.
    reply: Option<Result<Draft, Refusal>>,
}

pub struct Pusher {
    edge: Arc<HttpEdge>,
    name: Name,
    queue: QueueSettings,
    recipient: Recipient,
    logins: ConnectionLogins,
    /// The earliest start of the next push, by the rate limit and the service's `Retry-After`.
    not_before: Mutex<Instant>,
    /// At a stop, and at a reload.
    stopping: CancellationToken,
}

impl Pusher {
    pub fn new(
        edge: &Arc<HttpEdge>,
        name: Name,
        queue: QueueSettings,
        recipient: Recipient,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            edge: edge.clone(),
            name,
            queue,
            recipient,
            stopping,
            logins: ConnectionLogins::default(),
            not_before: Mutex::new(Instant::now()),
        }
    }

    pub async fn run(self, client: Settings) {
        let client = Settings {
            max_answer_bytes: self.edge.service.topology().limits.message_size.as_u64(),
            ..client
        };
        let workers =
            (0..self.queue.concurrency.get()).map(|_| self.work(Client::new(client.clone())));
        futures_util::future::join_all(workers).await;
    }

    async fn work(&self, mut client: Client) {
        let (mut outages, mut wanted) = (0, 1);
        loop {
            let session = self.session();
            let taken = self.stopping.run_until_cancelled(session.receive_next(&self.name, wanted));
            let Some(taken) = taken.await else { return };
            let (mut run, end) = (VecDeque::from(taken), Instant::now() + RUN);
            let mut settled = 0;
            while let Some((lease, delivery)) = run.pop_front() {
                let word = {
                    let mut attempt =
                        pin!(self.attempt(&mut client, (&lease, &delivery), &mut outages));
                    match tokio::time::timeout_at(end, &mut attempt).await {
                        Ok(word) => word,
                        Err(_) => {
                            give_back(&session, &mut run);
                            attempt.await
                        }
                    }
                };
                // Nothing overtakes a message that goes back, and a crash repeats at most one call.
                let ends_run =
                    matches!(word, Word::Attempted(_) | Word::Settled(Settlement::Release(_)))
                        || matches!(delivery.message.header.role, Role::Request { .. })
                        || Instant::now() >= end;
                match ends_run {
                    true => give_back(&session, &mut run),
                    false => settled += 1,
                }
                match word {
                    // Not awaited: the next run is taken in the same commit, and never before it.
                    Word::Settled(settlement) => drop(session.settle(vec![lease], settlement)),
                    Word::Attempted(attempt) => {
                        settled = 0;
                        self.back_off(session.report(lease, attempt)).await;
                    }
                }
            }
            wanted =
                if Instant::now() < end { 2 * settled } else { settled }.clamp(1, MAX_RUN_MESSAGES);
        }
    }

    async fn back_off(&self, over: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.edge.retry.notified() => *self.not_before.lock() = Instant::now(),
            () = self.stopping.cancelled() => {}
            () = over => {}
        }
    }

    async fn attempt(
        &self,
        client: &mut Client,
        (lease, delivery): (&Lease, &Delivery),
        outages: &mut u32,
    ) -> Word {
        let (unseen, message) =
            (Word::Settled(Settlement::Release(Return::Unseen)), &delivery.message);
        // A one-way operation's empty answer is nothing to call back with.
        if message.payload.body.is_empty() && matches!(self.recipient, Recipient::Callbacks(_)) {
            return Word::Settled(Settlement::Acknowledge);
        }
        let Some(mut request) = Request::of(delivery, &self.queue, &self.recipient) else {
            let reason = Reason::new(Cause::Rejected, "its URL is not among the `reply_urls`");
            return Word::Settled(Settlement::Reject(reason));
        };
        if self.edge.stand_in.is_some() {
            request.name_queue(&Address::new(&self.name, &self.edge.service.me));
        }
        if !self.wait_for_slot(Instant::now() + delivery.life_left()).await
            || self.edge.service.config().rights.check_unrevoked(self.session().address()).is_err()
        {
            return unseen;
        }
        let began = Instant::now();
        let sender = &message.header.sender;
        let mut own = self.logins.client_for(sender, &request.headers, client);
        let Pushed { reaction, answer, reply } =
            match self.push(own.as_mut().unwrap_or(client), (lease, delivery), request).await {
                Ok(pushed) => pushed,
                Err(Hindrance::Service(cause)) => {
                    Pushed { reaction: Reaction::Unreachable(cause), answer: None, reply: None }
                }
                Err(Hindrance::Unfit(cause)) => {
                    return Word::Settled(Settlement::Reject(Reason::new(Cause::Rejected, cause)));
                }
                Err(Hindrance::Store) => return unseen,
            };
        if let Some(own) = own {
            self.logins.finish(sender, own, answer.as_ref());
        }
        let verdict = reaction.verdict(&message.header.role);
        *outages = if matches!(verdict, Verdict::Away | Verdict::Blocked) {
            outages.saturating_add(1)
        } else {
            0
        };
        self.log(delivery, (&reaction, verdict), began.elapsed(), *outages);
        match (verdict.reply_kind().and(reply), verdict) {
            (Some(Ok(reply)), _) => Word::Settled(Settlement::Reply(reply.into())),
            (Some(Err(refusal)), _) => {
                self.edge.service.audit.record("reply-refused", message.id, &refusal);
                let detail = format!("the service's answer was refused: {refusal}");
                Word::Settled(Settlement::Reject(Reason::new(Cause::NoAnswer, detail)))
            }
            (None, Verdict::Taken) => Word::Settled(Settlement::Acknowledge),
            (None, _) => {
                let least_wait = self.not_before.lock().saturating_duration_since(Instant::now());
                Word::Attempted(Attempt { reaction, answer, least_wait })
            }
        }
    }

    async fn push(
        &self,
        client: &mut Client,
        (lease, delivery): (&Lease, &Delivery),
        mut request: Request,
    ) -> Result<Pushed, Hindrance> {
        let (mut sequence, mut rest) = (None, delivery.rest.clone());
        if let Some(version) =
            self.queue.reliable_messaging.filter(|_| self.edge.stand_in.is_none())
        {
            let (to, before) =
                ((&request.url.0, &request.headers, version), request.payload.body.clone());
            sequence = Some(
                wsrm::Push::begin(
                    (self.session(), lease, delivery),
                    client,
                    to,
                    &mut request.payload,
                )
                .await?,
            );
            rest.iter_mut().for_each(|rest| rest.note_edit(&before, &request.payload.body));
        }
        let mut pushed = match self.send(client, delivery, (request, rest)).await {
            Ok(Some(arriving)) => self.hear(client, delivery, arriving, sequence.as_mut()).await,
            Ok(None) => return Err(Hindrance::Store),
            Err(failure) => Pushed { reaction: self.explain(&failure), answer: None, reply: None },
        };
        if let Some(sequence) = sequence
            && let Some(reaction) = sequence.judge(client, &pushed.reaction).await
        {
            pushed.reaction = reaction;
        }
        Ok(pushed)
    }

    /// `None` if the node cannot note that it is read.
    async fn send(
        &self,
        client: &mut Client,
        delivery: &Delivery,
        (Request { url, headers, payload }, rest): (Request, Option<Unpacker>),
    ) -> Result<Option<Arriving>, Failure> {
        let session = self.session();
        session.warn_if_stale(delivery);
        // A service that cannot be reached has read nothing.
        if let Some(copy) = delivery.watched.clone() {
            client.reach(&url.0).await?;
            if session.note_read(vec![copy]).await.is_err() {
                return Ok(None);
            }
        }
        client.begin(&url.0, headers, session.body(payload.body, rest)).await.map(Some)
    }

    /// A call's reply goes into the store as it comes.
    async fn hear(
        &self,
        client: &mut Client,
        delivery: &Delivery,
        mut arriving: Arriving,
        sequence: Option<&mut wsrm::Push>,
    ) -> Pushed {
        let (mut heard, mut answer, extent) =
            read_start(&mut arriving, &self.queue, &delivery.message.header).await;
        sequence.into_iter().for_each(|sequence| sequence.hear(&mut answer, extent));
        let (message, so_far) = (&delivery.message, Reaction::Answer(heard.clone()));
        let verdict = so_far.verdict(&message.header.role);
        if let Some(wait) =
            retry_after(&arriving.head.headers).filter(|_| verdict != Verdict::Taken)
        {
            let mut not_before = self.not_before.lock();
            *not_before = (*not_before).max(Instant::now() + wait.min(MAX_RETRY_AFTER));
        }
        if extent == Extent::Whole {
            self.edge.service.live.recorders.show_answer(message.id, &answer);
        }
        let reader = arriving.body.as_mut().ok().filter(|_| extent == Extent::Part);
        let read = match (&message.header.role, verdict.reply_kind(), reader) {
            (Role::Request { .. }, Some(kind), reader) => {
                // The service has acted, so a want of room for its answer is waited out.
                let rest = Rest {
                    reader,
                    digest: None,
                    room_until: Some(std::time::Instant::now() + delivery.life_left()),
                };
                self.session()
                    .prepare_reply((message, delivery.age), answer.clone(), kind, rest)
                    .await
                    .map(Some)
            }
            (_, _, Some(reader)) if verdict == Verdict::Taken => {
                reader.skip_rest().await.map(|()| None)
            }
            _ => Ok(None),
        };
        if let Err(cut @ (Refusal::Malformed(_) | Refusal::TooLarge(_))) = &read {
            heard.content = Err(cut.to_string());
        }
        heard.sent = client.finish(arriving).await;
        Pushed { reaction: Reaction::Answer(heard), answer: Some(answer), reply: read.transpose() }
    }

    fn explain(&self, failure: &Failure) -> Reaction {
        let mut reaction = reaction_to(failure);
        if let Reaction::Silence(_, cause) | Reaction::Unreachable(cause) = &mut reaction
            && self.queue.client_certificate.is_some()
            && (cause.contains("alert") || !matches!(failure, Failure::NotSent(_)))
        {
            *cause += "; note that a service must ask for the client certificate in the first handshake, not by renegotiation";
        }
        reaction
    }

    /// Says whether to push. During a wait the queue may have been paused, or taken over by a standby.
    async fn wait_for_slot(&self, end_of_life: Instant) -> bool {
        let slot = self.next_slot();
        if slot <= Instant::now() {
            return true;
        }
        let is_due = tokio::select! {
            () = tokio::time::sleep_until(slot.min(end_of_life)) => slot < end_of_life,
            () = self.edge.retry.notified() => {
                *self.not_before.lock() = Instant::now();
                true
            }
            () = self.stopping.cancelled() => false,
        };
        is_due && matches!(self.session().is_paused(self.name.clone()).await, Ok(false))
    }

    fn next_slot(&self) -> Instant {
        let mut not_before = self.not_before.lock();
        let slot = Instant::now().max(*not_before);
        *not_before = slot
            + self
                .queue
                .rate_limit
                .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate));
        slot
    }

    /// One line for each attempt. In an outage, only for the 1st, 2nd, 4th, 8th and so on.
    fn log(
        &self,
        delivery: &Delivery,
        (reaction, verdict): (&Reaction, Verdict),
        taken: Duration,
        outages: u32,
    ) {
        let (id, attempt, queue) = (delivery.message.id, delivery.attempts, &self.name);
        let (outcome, ms) = (verdict.word(), taken.as_millis() as u64);
        self.edge.service.counters.count_push(queue, outcome);
        if verdict == Verdict::Taken {
            tracing::info!(%id, %queue, outcome, attempt, ms, "pushed");
        } else if outages.count_ones() < 2 {
            let cause = reaction.to_string();
            tracing::warn!(%id, %queue, outcome, attempt, ms, cause = without_quotation(&cause), "a push failed");
        }
    }

    /// That of the application that pushes are for, by the topology in force.
    fn session(&self) -> Session {
        let config = self.edge.service.config();
        let queue = config.settings.queues.get(&self.name);
        let application = queue.and_then(|queue| queue.deliver_as.as_ref()).unwrap_or(&self.name);
        self.edge.service.session_on_behalf_of(application)
    }
}

fn give_back(session: &Session, run: &mut VecDeque<(Lease, Delivery)>) {
    for (lease, _) in run.drain(..) {
        drop(session.settle(vec![lease], Settlement::Release(Return::Unseen)));
    }
}
