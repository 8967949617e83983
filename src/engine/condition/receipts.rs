//! Tells the origin of a watched message what becomes of its copies here.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Conditions, LATEST_BIRTHS, READERS, Reader, Unsent};
use crate::engine::event::{MessageEvent, Step};
use crate::engine::round::Round;
use crate::ledger::{Expiring, Ledger};
use crate::model::{
    Address, Event, Happening, Manner, MessageId, Name, News, NodeName, Priority, Refusal, Report,
    Timestamp, Watched,
};

const MAX_REPORTS_PER_NOTICE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadFrom {
    Queue,
    Channel,
}

pub struct Receipts {
    readers: Expiring<(MessageId, Name), Reader>,
    /// For a message that its origin has asked about: the latest that it can have been accepted.
    /// Ages leave out time on the wire, and no later report may contradict the answer.
    latest_births: Expiring<MessageId, Timestamp>,
    /// This round's, by origin. They travel at the message's priority, and so stay in order.
    unsent: BTreeMap<(MessageId, NodeName, Priority), Vec<Report>>,
}

impl Receipts {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self {
            readers: Expiring::load(ledger, READERS),
            latest_births: Expiring::load(ledger, LATEST_BIRTHS),
            unsent: BTreeMap::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.readers.next_deadline().into_iter().chain(self.latest_births.next_deadline()).min()
    }

    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) {
        self.readers.take_due(ledger, now);
        self.latest_births.take_due(ledger, now);
    }
}

impl Conditions {
    pub fn observe(
        &mut self,
        round: &mut Round,
        MessageEvent { watched, step, .. }: &MessageEvent,
    ) {
        let Some(copy) = watched else { return };
        let queue = copy.queue.clone();
        let handled = |recipient: &Address, event, manner, subscriber| Happening::Handled {
            subscriber,
            queue: copy.queue.clone(),
            recipient: recipient.clone(),
            event,
            manner,
        };
        let what = match step {
            Step::Queued(_) | Step::Published(_) => Happening::Arrived(queue),
            Step::CopiedFor(node) | Step::SentOn(node) => Happening::Forwarded(node.clone()),
            Step::Routed => Happening::Routed(queue.node),
            Step::ReadBy(recipient, subscriber) => {
                handled(recipient, Event::Read, Manner::Implicit, *subscriber)
            }
            Step::Processed(_, recipient) => {
                handled(recipient, Event::Processed, Manner::Implicit, None)
            }
            Step::Confirmed(event, recipient, subscriber) => {
                handled(recipient, *event, Manner::Explicit, *subscriber)
            }
            Step::Lost(reason) => Happening::Lost { queue, reason: reason.clone() },
            Step::Accepted
            | Step::ReceivedFrom(_)
            | Step::HandedTo(_)
            | Step::Unconfirmed(_)
            | Step::Copied(_)
            | Step::Redriven
            | Step::Found
            | Step::DeadLettered
            | Step::Discarded(_)
            | Step::Removed(_) => {
                return;
            }
        };
        self.report(round, copy, what);
    }

    fn report(&mut self, round: &mut Round, copy: &Watched, what: Happening) {
        let latest = self.receipts.latest_births.get(&mut round.ledger, &copy.id);
        let age = round.now.since(latest.map_or(copy.accepted, |latest| latest.min(copy.accepted)));
        let unsent = self.receipts.unsent.entry((copy.id, copy.origin.clone(), copy.priority));
        unsent.or_default().push(Report { age, what });
    }

    /// A copy is in an application's hands. Only its first time is news.
    pub fn note_read(
        &mut self,
        round: &mut Round,
        copy: &Watched,
        recipient: &Address,
        source: ReadFrom,
    ) {
        let key = (copy.id, recipient.name.clone());
        let mut reader = self.receipts.readers.get(&mut round.ledger, &key).unwrap_or_default();
        let known = reader.copies.iter().position(|read| read.queue == copy.queue);
        let is_unnamed_subscriber = source == ReadFrom::Channel && recipient.name.is_anonymous();
        let subscriber = is_unnamed_subscriber
            .then(|| reader.add_unnamed_subscriber(known.unwrap_or(reader.copies.len())));
        if known.is_none() || subscriber.is_some() {
            reader.copies.extend(known.is_none().then(|| copy.clone()));
            self.keep_reader(round, key, reader);
            round.emit_for(copy.clone(), Step::ReadBy(recipient.clone(), subscriber));
        }
    }

    /// An explicit receipt. It is always the caller's own, for a message that it was handed.
    pub fn confirm(
        &mut self,
        round: &mut Round,
        caller: &Address,
        id: MessageId,
        event: Event,
    ) -> Result<(), Refusal> {
        let key = (id, caller.name.clone());
        let mut reader = self.receipts.readers.get(&mut round.ledger, &key).ok_or_else(|| {
            Refusal::NotFound(format!("{caller} was handed no message {id} that asks for receipts"))
        })?;
        let confirmed = match caller.name.is_anonymous() {
            true => Vec::from_iter(reader.add_unnamed_receipt(event)),
            false if reader.reported.insert(event) => {
                reader.copies.iter().map(|copy| (copy.clone(), None)).collect()
            }
            false => return Ok(()),
        };
        for (copy, subscriber) in confirmed {
            round.emit_for(copy, Step::Confirmed(event, caller.clone(), subscriber));
        }
        self.keep_reader(round, key, reader);
        Ok(())
    }

    fn keep_reader(&mut self, round: &mut Round, key: (MessageId, Name), reader: Reader) {
        let expires = reader.copies.iter().map(|copy| copy.expires).max().unwrap_or(round.now);
        let until = expires + round.topology().limits.delivery_log;
        self.receipts.readers.put(&mut round.ledger, key, reader, until);
    }

    /// The answer travels behind every receipt, so it says that there are no more up to that age.
    pub fn answer_inquiry(
        &mut self,
        round: &mut Round,
        id: MessageId,
        origin: NodeName,
        priority: Priority,
        age: Duration,
    ) {
        assert!(round.events.is_empty(), "an answer would overtake a receipt");
        let births = &mut self.receipts.latest_births;
        let latest = round.now - age - Duration::from_millis(1);
        let latest = births.get(&mut round.ledger, &id).map_or(latest, |known| known.min(latest));
        let until = round.now + round.topology().limits.delivery_log;
        births.put(&mut round.ledger, id, latest, until);
        let silence = Report { age, what: Happening::Silent(round.me.clone()) };
        self.receipts.unsent.entry((id, origin, priority)).or_default().push(silence);
    }

    pub(super) fn gather_reports(&mut self) {
        for ((about, origin, priority), reports) in std::mem::take(&mut self.receipts.unsent) {
            for reports in reports.chunks(MAX_REPORTS_PER_NOTICE) {
                let news = News::Reports(reports.to_vec());
                self.unsent.push(Unsent::Notice { to: origin.clone(), priority, about, news });
            }
        }
    }
}
