//! Putting messages in, taking them out, and settling them.

use std::time::Duration;

use super::{Desk, check_batch, show};
use crate::envelope::queue::{
    Acknowledge, Dequeue, Dequeued, Done, Enqueue, Enqueued, Outgoing, Peek, Peeked, Received,
    Reject, Release, RenewLease, Reply,
};
use crate::http::delivery::warn_if_stale;
use crate::model::{
    Address, Answer, Cause, Draft, Invalid, Options, Payload, Reason, Refusal, Role,
};
use crate::net::server::MAX_WAIT;
use crate::node::{Core, Settlement, Submission, Topic};
use crate::queue::{Appetite, Lease, Return};
use crate::soap::inspect::{Summary, inspect, kind_of};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const MAX_LEASE: Duration = Duration::from_hours(12);
/// A response stops growing here, though it always has room for one message.
const RESPONSE_BYTES: u64 = 4 << 20;

impl Desk<'_> {
    pub(super) async fn enqueue(&self, Enqueue { messages }: Enqueue) -> Result<Enqueued, Refusal> {
        check_batch(messages.len(), "messages")?;
        let reply_queues: Vec<_> =
            messages.iter().filter_map(|message| message.reply_to.clone()).collect();
        let submission = |(message, place)| {
            self.submission(message)
                .map_err(|refusal| refusal.within(format_args!("message {place}")))
        };
        let submissions =
            messages.into_iter().zip(1..).map(submission).collect::<Result<Vec<_>, _>>()?;
        let accept = move |core: &mut Core| {
            reply_queues.iter().try_for_each(|queue| core.queue(queue).map(drop))?;
            core.accept_all(submissions)
        };
        let accepted = self.station.node.run(accept).await??;
        self.station.counters.accepted.inc_by(accepted.len() as u64);
        Ok(Enqueued { ids: accepted.into_iter().map(|accepted| accepted.id()).collect() })
    }

    fn submission(&self, message: Outgoing) -> Result<Submission, Refusal> {
        let Outgoing { to, payload, id, key, priority, ttl, delay, reply_to, properties } = message;
        let me = &self.station.me;
        let (payload, summary) = self.check_payload(payload)?;
        let options = Options { key, priority, ttl, delay, properties };
        let mut header =
            options.header(self.caller.clone(), to.seen_from(me), self.station.topology.limits.ttl);
        if let Some(queue) = reply_to {
            self.check_queue(&queue)?;
            header.role = Role::Request { reply_to: Address::new(&queue, me) };
        }
        let draft = Draft { header, payload };
        draft.check()?;
        let repeat_key = id
            .filter(|id| !id.is_empty())
            .or(summary.addressing.message_id.map(|relation| relation.id));
        Ok(Submission { draft, repeat_key, return_path: None })
    }

    fn check_payload(&self, payload: Payload) -> Result<(Payload, Summary), Refusal> {
        if payload.body.len() as u64 > self.station.max_message_bytes() {
            return Err(Refusal::TooLarge(format!(
                "the payload is over the limit of {}",
                self.station.topology.limits.message_size
            )));
        }
        let summary = inspect(&payload)
            .map_err(|unreadable| Invalid::new(format!("payload: {}", unreadable.refusal)))?;
        Ok((payload.labelled(summary.version), summary))
    }

    pub(super) async fn dequeue(
        &self,
        Dequeue { queue, max, wait, lease, .. }: Dequeue,
    ) -> Result<Dequeued, Refusal> {
        let station = self.station;
        self.check_queue(&queue)?;
        if station.settings.queues.get(&queue).is_some_and(|settings| settings.deliver.is_some()) {
            return Err(Refusal::Conflict(format!(
                "the queue `{queue}` is pushed to a service; use Peek to look at it"
            )));
        }
        let appetite = Appetite { lease: Some(lease_time(lease)?), ..appetite(max)? };
        let wait = within(wait.unwrap_or_default(), "wait", Duration::ZERO, MAX_WAIT)?;
        let name = queue.clone();
        let at_once = station
            .node
            .run(move |core| core.take(&name, appetite).inspect(|_| core.attend(&name, wait)));
        let mut taken = at_once.await??;
        if taken.is_empty() && !wait.is_zero() {
            let topic = Topic::Queue(queue.clone());
            let take = move |core: &mut Core| {
                Some(core.take(&queue, appetite))
                    .filter(|taken| !taken.as_ref().is_ok_and(Vec::is_empty))
            };
            tokio::select! {
                biased;
                later = station.node.wait(topic, wait, take) => taken = later?.transpose()?.unwrap_or_default(),
                // A consumer that has gone must not lock the next message.
                () = self.line.hung_up() => {}
                () = station.tasks.stopping.cancelled() => {}
            }
        }
        let deliveries = taken.into_iter().map(|(lease, delivery)| {
            warn_if_stale(station, &delivery);
            Received { lease, delivery_count: delivery.deliveries, message: show(delivery.message) }
        });
        Ok(Dequeued { deliveries: deliveries.collect() })
    }

    pub(super) async fn peek(&self, Peek { queue, max, .. }: Peek) -> Result<Peeked, Refusal> {
        self.check_queue(&queue)?;
        let appetite = appetite(max)?;
        let seen = self.station.node.run(move |core| core.peek(&queue, appetite)).await??;
        Ok(Peeked { messages: seen.into_iter().map(|delivery| show(delivery.message)).collect() })
    }

    pub(super) async fn acknowledge(
        &self,
        Acknowledge { leases }: Acknowledge,
    ) -> Result<Done, Refusal> {
        self.settle(leases, Settlement::Acknowledge).await
    }

    pub(super) async fn release(
        &self,
        Release { leases, delay }: Release,
    ) -> Result<Done, Refusal> {
        let how =
            delay.filter(|delay| !delay.is_zero()).map_or(Return::ToItsPlace, Return::Delayed);
        self.settle(leases, Settlement::Release(how)).await
    }

    pub(super) async fn reject(&self, Reject { leases, reason }: Reject) -> Result<Done, Refusal> {
        let reason = Reason::new(
            Cause::Rejected,
            reason.unwrap_or_else(|| format!("{} gave no reason", self.caller)),
        );
        self.settle(leases, Settlement::Reject { reason, answer: None }).await
    }

    pub(super) async fn renew(
        &self,
        RenewLease { leases, duration }: RenewLease,
    ) -> Result<Done, Refusal> {
        self.settle(leases, Settlement::Renew(lease_time(duration)?)).await
    }

    pub(super) async fn reply(
        &self,
        Reply { lease, payload, status }: Reply,
    ) -> Result<Done, Refusal> {
        let (payload, summary) = self.check_payload(payload)?;
        let status = status.unwrap_or(if summary.fault.is_some() { 500 } else { 200 });
        if !(200..600).contains(&status) {
            return Err(Refusal::BadOption(Invalid::new(format!(
                "status: {status} is not from 200 to 599"
            ))));
        }
        let answer = Answer {
            status,
            headers: Vec::new(),
            payload: Payload { soap_action: None, ..payload },
        };
        self.settle(
            vec![lease],
            Settlement::Reply { responder: self.caller.clone(), kind: kind_of(&answer), answer },
        )
        .await
    }

    async fn settle(&self, leases: Vec<Lease>, settlement: Settlement) -> Result<Done, Refusal> {
        check_batch(leases.len(), "leases")?;
        leases.iter().try_for_each(|lease| self.check_queue(&lease.queue))?;
        self.station.node.run(move |core| core.settle_all(leases, &settlement)).await??;
        Ok(Done {})
    }
}

fn appetite(max: Option<u32>) -> Result<Appetite, Refusal> {
    Ok(Appetite {
        messages: check_batch(max.unwrap_or(1) as usize, "messages")?,
        bytes: RESPONSE_BYTES,
        lease: None,
    })
}

fn lease_time(asked: Option<Duration>) -> Result<Duration, Refusal> {
    within(asked.unwrap_or(DEFAULT_LEASE), "a lease", Duration::from_millis(1), MAX_LEASE)
}

fn within(
    time: Duration,
    what: &str,
    least: Duration,
    most: Duration,
) -> Result<Duration, Refusal> {
    let [least_text, most_text] = [least, most].map(humantime::format_duration);
    let outside = || {
        Refusal::BadOption(Invalid::new(format!("{what} must be from {least_text} to {most_text}")))
    };
    (least..=most).contains(&time).then_some(time).ok_or_else(outside)
}
