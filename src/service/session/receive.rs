//! Gives consumers and pushers their messages, opened and verified, and takes their word on each.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::OptionFuture;

use super::Session;
use crate::engine::access::Caller;
use crate::engine::queue::{Attempt, ReceiveLimits, Return, Run};
use crate::engine::{Core, Delivery, Settlement, WakeKey};
use crate::model::{
    Cause, Lease, MAX_DURATION, Message, Name, Reason, Refusal, Timestamp, Watched,
};
use crate::net::crowd::AnswerRoom;
use crate::soap::inspect::inspect;

type Leased = Vec<(Lease, Delivery)>;

/// What a pusher takes at once, beyond its first message.
const PUSHED_BYTES: u64 = 1 << 20;
const AWAITED_BYTES: u64 = 512 << 10;
const REOPEN_AFTER: Duration = Duration::from_secs(1);

impl Session {
    /// Leases messages to a consumer, which has then read them. It stops waiting once that is `gone`.
    pub async fn receive(
        &self,
        queue: &Name,
        limits: ReceiveLimits,
        wait: Duration,
        room: &mut AnswerRoom,
        gone: impl Future<Output = ()>,
    ) -> Result<Leased, Refusal> {
        let is_pushed = self
            .service
            .config()
            .settings
            .queues
            .get(queue)
            .is_some_and(|settings| settings.deliver.is_some());
        if is_pushed {
            return Err(Refusal::Conflict(format!(
                "the queue `{queue}` is pushed to a service; use Peek to look at it"
            )));
        }
        let deadline = Instant::now() + wait;
        let mut gone = pin!(gone);
        loop {
            let name = queue.clone();
            let wait = deadline.saturating_duration_since(Instant::now());
            let mut taken = self
                .run(move |core, caller| core.queues().take(caller, &name, limits, wait))
                .await?;
            if taken.is_empty() && !wait.is_zero() {
                // It holds no memory while it waits, so its first answer must be a small one.
                *room = AnswerRoom::default();
                let limits = ReceiveLimits { bytes: limits.bytes.min(AWAITED_BYTES), ..limits };
                tokio::select! {
                    biased;
                    later = self.await_messages(queue, limits, wait) => taken = later?,
                    // A consumer that has gone must not lock the next message.
                    () = &mut gone => {}
                }
            }
            if taken.is_empty() {
                return Ok(taken);
            }
            let opened = self.open_all(taken).await?;
            if !opened.is_empty() {
                opened.iter().for_each(|(_, delivery)| self.warn_if_stale(delivery));
                self.note_read(opened.iter().filter_map(|(_, it)| it.watched.clone()).collect())
                    .await?;
                return Ok(opened);
            }
        }
    }

    /// Reserves messages for a push worker. It waits as long as that takes.
    pub async fn reserve_run(&self, queue: &Name, messages: usize) -> Run {
        let reserve = move |core: &mut Core, caller: &Caller, queue: &Name| {
            core.queues().reserve(caller, queue, messages, PUSHED_BYTES).ok().flatten()
        };
        self.next_opened(queue, reserve, |run| &mut run.messages).await
    }

    /// Leases messages to a task of the node's own, whose work can be repeated without harm. The
    /// leases never lapse, and it waits as long as it takes.
    pub async fn receive_next(&self, queue: &Name, messages: usize) -> Leased {
        let limits = ReceiveLimits { messages, bytes: PUSHED_BYTES, lease: None };
        let take = move |core: &mut Core, caller: &Caller, queue: &Name| {
            let taken = core.queues().take(caller, queue, limits, Duration::ZERO);
            taken.ok().filter(|taken| !taken.is_empty())
        };
        self.next_opened(queue, take, |taken| taken).await
    }

    /// Takes until some of the messages can be opened. At a stop it never ends.
    async fn next_opened<T: Send + 'static>(
        &self,
        queue: &Name,
        take: impl Fn(&mut Core, &Caller, &Name) -> Option<T> + Copy + Send + 'static,
        messages_of: fn(&mut T) -> &mut Leased,
    ) -> T {
        while !self.service.tasks.stopping.is_cancelled() {
            let name = queue.clone();
            // Its queue is missing only until a reload has reached the core, or has ended the worker.
            let taken =
                self.wait(WakeKey::Messages(queue.clone()), MAX_DURATION, move |core, caller| {
                    Ok(take(core, caller, &name))
                });
            let Ok(Some(mut taken)) = taken.await else { continue };
            match self.open_all(std::mem::take(messages_of(&mut taken))).await {
                Ok(opened) if opened.is_empty() => {}
                Ok(opened) => {
                    *messages_of(&mut taken) = opened;
                    return taken;
                }
                Err(refusal) => {
                    let trouble = format!(
                        "the messages in `{queue}` wait, since they cannot be opened: {refusal}"
                    );
                    drop(self.service.node.run(|core| core.overview().note_trouble(trouble)));
                    tokio::time::sleep(REOPEN_AFTER).await;
                }
            }
        }
        std::future::pending().await
    }

    async fn await_messages(
        &self,
        queue: &Name,
        limits: ReceiveLimits,
        wait: Duration,
    ) -> Result<Leased, Refusal> {
        let name = queue.clone();
        let taken = self.wait(WakeKey::Messages(queue.clone()), wait, move |core, caller| {
            Ok(Some(core.queues().take(caller, &name, limits, Duration::ZERO)?)
                .filter(|taken| !taken.is_empty()))
        });
        Ok(taken.await?.unwrap_or_default())
    }

    /// One that cannot be trusted is dead-lettered, never handed over. One that cannot be opened
    /// just now goes back, and nothing overtakes it.
    async fn open_all(&self, taken: Leased) -> Result<Leased, Refusal> {
        let mut taken = taken.into_iter();
        let mut opened = Vec::new();
        while let Some((lease, mut delivery)) = taken.next() {
            let Err(refusal) = self.open(&mut delivery).await else {
                opened.push((lease, delivery));
                continue;
            };
            let cause = match refusal {
                Refusal::Unavailable(_) | Refusal::Unauthenticated(_) => {
                    let unseen = taken.by_ref().map(|(lease, _)| lease).chain([lease]);
                    drop(self.settle(unseen.collect(), Settlement::Release(Return::Unseen)));
                    return if opened.is_empty() { Err(refusal) } else { Ok(opened) };
                }
                Refusal::Damaged => Cause::Damaged,
                _ => Cause::Refused,
            };
            let Message { id, header, .. } = &delivery.message;
            self.service.audit.record(
                "message-refused",
                format_args!("{id} from {}", header.sender),
                &refusal,
            );
            drop(self.settle(vec![lease], Settlement::Reject(Reason::new(cause, refusal))));
        }
        Ok(opened)
    }

    /// A message that would be refused is left out.
    pub async fn peek(&self, queue: Name, limits: ReceiveLimits) -> Result<Vec<Delivery>, Refusal> {
        let mut opened = Vec::new();
        for mut delivery in
            self.run(move |core, caller| core.queues().peek(caller, &queue, limits)).await?
        {
            if self.open(&mut delivery).await.is_ok() {
                opened.push(delivery);
            }
        }
        Ok(opened)
    }

    /// The first messages as they are stored, held or not.
    pub async fn front(
        &self,
        queue: Name,
        limits: ReceiveLimits,
    ) -> Result<Vec<Delivery>, Refusal> {
        self.run(move |core, caller| core.queues().front(caller, &queue, limits)).await
    }

    /// Settles all of the leases, or none if one is stale. It does so even if the future is dropped.
    pub fn settle(
        &self,
        leases: Vec<Lease>,
        settlement: Settlement,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        self.run(move |core, caller| core.settle(caller, leases, &settlement))
    }

    /// Settles those of the leases that are not stale, and does not wait for that.
    pub fn settle_each(&self, leases: Vec<Lease>, settlement: Settlement) {
        if !leases.is_empty() {
            drop(self.run(move |core, caller| {
                for lease in leases {
                    let _ = core.settle(caller, vec![lease], &settlement);
                }
                Ok(())
            }));
        }
    }

    /// Tells the core of a push that did not deliver, even if the future is dropped.
    pub fn report(
        &self,
        lease: Lease,
        attempt: Attempt,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        self.run(move |core, caller| core.report(caller, &lease, attempt))
    }

    pub async fn is_paused(&self, queue: Name) -> Result<bool, Refusal> {
        self.run(move |core, _| Ok(core.queues().is_paused(&queue))).await
    }

    /// Takes back what a queue's workers held, once they have stopped.
    pub async fn end_pushes(&self, queue: Name) {
        drop(self.service.node.run(move |core| core.end_pushes(&queue)).await);
    }

    /// These copies are in the application's hands. It is noted even if the future is dropped.
    pub fn note_read(
        &self,
        copies: Vec<Watched>,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let noted = (!copies.is_empty()).then(|| {
            self.run(move |core, caller| {
                copies.iter().for_each(|copy| core.conditions().note_read(copy, &caller.address));
                Ok(())
            })
        });
        async { OptionFuture::from(noted).await.unwrap_or(Ok(())) }
    }

    /// A service will refuse such a message, and its log will not say that waiting was the cause.
    pub fn warn_if_stale(&self, Delivery { message, age, .. }: &Delivery) {
        // Most messages are spared the parsing. Zeros are those of UTF-16.
        let has = |text: &[u8]| memchr::memmem::find(&message.payload.body, text).is_some();
        if *age < Duration::from_millis(500) || !(has(b"Expires") || has(b"\0")) {
            return;
        }
        let expires = inspect(&message.payload).ok().and_then(|summary| summary.security.expires);
        if let Some(expires) =
            expires.filter(|expires| *expires < Timestamp::from(SystemTime::now()))
        {
            self.service.counters.stale_timestamps.inc();
            tracing::warn!(id = %message.id, to = %message.header.to, %expires, "the message's own wsu:Expires passed while it was queued");
        }
    }

    /// Whether it may record a protected queue.
    pub fn check_recording(&self, queue: &Name) -> Result<(), Refusal> {
        self.service.config().rights.check_recording(&self.caller, queue)
    }

    pub fn open_recorded(&self, delivery: &mut Delivery) -> Result<(), Refusal> {
        self.check_recording(&delivery.message.header.to.name)?;
        self.open_head(delivery)
    }
}
