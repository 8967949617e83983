//! This node's part in one message's journey, and where the message waits now.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Overview;
use crate::engine::delivery::Delivery;
use crate::engine::event::{Removal, Step};
use crate::engine::queue::{DeadLetter, InHand, Place, Selection};
use crate::engine::round::borrows_its_id;
use crate::model::{MessageId, Name, NodeName, Role, Timestamp, without_quotation};

/// The most messages that are counted ahead of one in its queue.
const MAX_COUNTED: usize = 50_000;
const MAX_MATCHES: usize = 20;

/// One node's part in a message's journey. Times count back from the question, so no clocks are compared.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Leg {
    /// Each with how many milliseconds ago it was.
    pub events: Vec<(u64, String)>,
    pub waits: Vec<String>,
    /// It is a dead letter here. Its origin may have lost that news, or have later news that is void.
    pub dead_letter: Option<DeadLetterView>,
    pub onward: Vec<NodeName>,
    /// The nodes from which it came.
    pub back: Vec<NodeName>,
    pub is_origin: bool,
    /// This node is sure that no message has the id. A relay cannot tell it from its neighbour's.
    #[serde(default)]
    pub disowns_it: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeadLetterView {
    pub cause: String,
    pub detail: String,
}

impl Overview<'_> {
    pub fn leg(&mut self, id: MessageId) -> Leg {
        let mut leg = Leg::default();
        if self.monitor.journal.disowns(id) || self.transport.outbox().disowns(&self.round.me, id) {
            return Leg { disowns_it: true, ..leg };
        }
        for (at, step) in self.monitor.journal.steps(id) {
            let ago = self.round.now.since(at).as_millis() as u64;
            leg.events.extend(describe(step).map(|event| (ago, event)));
            match step {
                Step::HandedTo(node) | Step::CopiedFor(node) => leg.onward.push(node.clone()),
                Step::ReceivedFrom(node) => leg.back.push(node.clone()),
                Step::Accepted => leg.is_origin = true,
                _ => {}
            }
        }
        if let Some(destination) = self.transport.outbox().destination(id.position.stream) {
            leg.onward.extend(self.way_to(destination));
            leg.is_origin = true;
        }
        let journal = leg.events.len();
        for (at, event) in self
            .archiving
            .archive
            .get(&mut self.round.ledger, id)
            .iter()
            .flat_map(|(_, entry)| entry.journey())
        {
            if !leg.events[..journal].iter().any(|(_, known)| *known == event) {
                leg.events.push((self.round.wall.since(at).as_millis() as u64, event));
            }
        }
        leg.events.sort_by_key(|(ago, _)| std::cmp::Reverse(*ago));
        leg.waits = self.waits(id);
        let letter = self.find_dead_letter(id).filter(|it| !borrows_its_id(&it.stored.message));
        leg.dead_letter = letter.map(|DeadLetter { reason, .. }| DeadLetterView {
            cause: reason.cause.to_string(),
            detail: without_quotation(&reason.detail).into(),
        });
        leg
    }

    /// Says where a message waits on this node, and why.
    pub(super) fn waits(&mut self, id: MessageId) -> Vec<String> {
        let mut waits = Vec::from_iter(self.wait_for_link(id));
        for place in self.broker.queues().places_of(&mut self.round.ledger, id) {
            waits.extend(self.wait_in_queue(&place));
        }
        let selection = Selection { id: Some(id), ..Selection::default() };
        for (_, letter) in self.broker.dead_letters(self.round, &selection, 0).found {
            if !borrows_its_id(&letter.stored.message) {
                waits.push(format!(
                    "among the dead letters: {}",
                    without_quotation(&letter.reason.to_string())
                ));
            }
        }
        waits
    }

    fn wait_in_queue(&mut self, place: &(Name, Place)) -> Option<String> {
        let queues = self.broker.queues();
        let queue = &place.0;
        let entry = queues.entry(&mut self.round.ledger, place)?;
        if borrows_its_id(&entry.stored.message) {
            return None;
        }
        let settings = self.round.topology().queue(&self.round.here(queue));
        let is_pushed = settings.is_some_and(|it| it.deliver.is_some());
        let in_time = |at: Timestamp| {
            humantime::format_duration(Duration::from_secs(at.since(self.round.now).as_secs() + 1))
        };
        let why = match queues.holder_of(place) {
            Some(InHand::Worker) => {
                return Some(format!("in the queue {queue}, and is being pushed"));
            }
            Some(InHand::Consumer(until)) => {
                let lease = until.map(|until| format!(", whose lease ends in {}", in_time(until)));
                return Some(format!(
                    "in the queue {queue}, with a consumer{}",
                    lease.unwrap_or_default()
                ));
            }
            Some(InHand::Delayed(until)) => {
                return Some(format!("in the queue {queue}, delayed for {} more", in_time(until)));
            }
            None if let Some(until) = entry.delayed_until(place.1) => {
                return Some(format!("in the queue {queue}, delayed for {} more", in_time(until)));
            }
            None if queues.is_paused(queue) => "; the queue is paused".into(),
            None if let Some(until) = settings.and_then(|it| it.shut_until(self.round.wall)) => {
                format!("; the queue's hours begin at {until}")
            }
            None if self.broker.held_in_doubt(self.round, queue) > 0 => {
                "; the queue is held, since this node was restored".into()
            }
            None => match queues.stall(queue) {
                Some(stall) => format!("; its service fails: {}", without_quotation(&stall.cause)),
                None if is_pushed => String::new(),
                None => "; no consumer has taken it".into(),
            },
        };
        let ahead = match queues.ahead_of(&mut self.round.ledger, place, MAX_COUNTED) {
            MAX_COUNTED => format!("{MAX_COUNTED} or more"),
            ahead => ahead.to_string(),
        };
        Some(format!("in the queue {queue}, behind {ahead}{why}"))
    }

    /// For a command that has not found it where it looked.
    pub fn whereabouts(&mut self, id: MessageId) -> String {
        let Leg { events, waits, .. } = self.leg(id);
        match (&waits[..], events.last()) {
            ([_, ..], _) => format!("it waits {}", waits.join(", and ")),
            ([], Some((ago, event))) => format!("{} s ago it was {event}", ago / 1000),
            ([], None) => "this node has no record of it; `waystation trace` may find it".into(),
        }
    }

    fn wait_for_link(&mut self, id: MessageId) -> Option<String> {
        let position = self.calls.position_of(self.round, id);
        let outbox = self.transport.outbox();
        // A link learns that its own node has given a message up only when that one's turn comes.
        if outbox.destination(position.stream).is_some() {
            outbox.stored(&mut self.round.ledger, position)?;
        }
        let destination =
            self.transport.custody().destination_of(&mut self.round.ledger, position)?;
        let links = self.transport.links();
        let next = links.map.next_hop(&destination, position.stream);
        let Some((neighbour, health)) =
            links.healths().find(|(neighbour, _)| Some(*neighbour) == next)
        else {
            return Some(format!("for a route to {destination}"));
        };
        let cause = health.last_error.as_ref().map(|(_, cause)| format!("; last error: {cause}"));
        Some(format!(
            "for the link to {neighbour}, which is {}{}",
            health.status,
            cause.unwrap_or_default()
        ))
    }

    fn find_dead_letter(&mut self, id: MessageId) -> Option<DeadLetter> {
        let selection = Selection { id: Some(id), ..Selection::default() };
        Some(self.broker.dead_letters(self.round, &selection, 0).found.pop()?.1)
    }

    /// An application's message, if this node has it open.
    pub fn find(&mut self, id: MessageId) -> Option<Delivery> {
        let ledger = &mut self.round.ledger;
        let queues = self.broker.queues();
        let sent = self.transport.outbox().stored(ledger, id.position);
        let stored = sent
            .filter(|stored| {
                stored.message.id == id && !matches!(stored.message.header.role, Role::Notice(_))
            })
            .or_else(|| {
                let place = queues.places_of(ledger, id).pop()?;
                Some(queues.entry(ledger, &place)?.stored)
            });
        let stored = stored.or_else(|| Some(self.find_dead_letter(id)?.stored))?;
        Some(Delivery::load(self.round, &stored))
    }

    /// Whether this node has a message's body, or its reply's, anywhere but in the archive.
    pub fn holds(&mut self, id: MessageId) -> bool {
        let spare = self.transport.outbox().spare(&mut self.round.ledger, id.position);
        spare.is_some_and(|spare| spare.message.id == id)
            || self.find(id).is_some()
            || self
                .archiving
                .unreleased(self.round, self.calls, self.transport.outbox(), id)
                .is_some()
            || self.calls.keeps_reply_to(self.round, id)
    }

    /// The messages that an operator may mean by a sender's own id, an id of ours or an indexed value.
    pub fn find_ids(&mut self, wanted: &str) -> Vec<MessageId> {
        let id = self.intake.find_by_own_id(self.round, wanted).or_else(|| wanted.parse().ok());
        id.map_or_else(
            || self.archiving.archive.find_by_value(&mut self.round.ledger, wanted, MAX_MATCHES),
            |id| vec![id],
        )
    }

    pub fn way_to(&self, node: &NodeName) -> Vec<NodeName> {
        self.transport.links().map.path(node)
    }
}

fn describe(step: &Step) -> Option<String> {
    Some(match step {
        Step::Accepted => "accepted".into(),
        Step::ReceivedFrom(node) => format!("received from {node}"),
        Step::HandedTo(node) => format!("handed to {node}"),
        Step::SentOn(node) => format!("sent on to {node}"),
        Step::DeadLettered => "dead-lettered".into(),
        Step::Discarded(how) => format!("ended, since {how}"),
        Step::Removed(Removal::Cancelled) => "cancelled by an operator".into(),
        Step::Removed(Removal::Dropped) => "dropped, since it matches no binding".into(),
        Step::Removed(Removal::Evicted) => {
            "given up for room, since it matched no binding and is past its lifetime".into()
        }
        Step::Removed(Removal::Purged) => "purged from the dead letters".into(),
        Step::Removed(Removal::MendedAs(id)) => format!("mended, and sent as {id}"),
        Step::Removed(Removal::Redelivered) => "replaced by a redelivery".into(),
        Step::Removed(Removal::EndedBefore) => {
            "dropped after a restore, since it had ended before".into()
        }
        Step::Removed(Removal::ResentAs(id)) => format!("replaced by its sender's resend, {id}"),
        other => other.milestone()?.to_string(),
    })
}
