//! What an operator does with the archive: searches it, reads it, sends from it again and erases.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Archiving, BodyState, Direction, Entry, Event, Labels, MAX_REDELIVERIES, Search, Standing,
};
use crate::engine::access::actions::Repair;
use crate::engine::access::{Caller, Gate, Names};
use crate::engine::call::Calls;
use crate::engine::delivery::Delivery;
use crate::engine::queue::Queues;
use crate::engine::record::State;
use crate::engine::round::Round;
use crate::engine::sweep::Sweep;
use crate::engine::transfer::Outbox;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Cause, Feedback, MessageId, Milestone, Priority, Reason, Refusal, Repeat, ReplyKind,
    Role,
};

pub struct Archived {
    pub number: u64,
    pub entry: Entry,
    pub state: Standing,
    /// Why it has failed: its dead letter's reason, or that its reply is a fault.
    pub reason: Option<Reason>,
    /// Why it would not be redelivered.
    pub hindrance: Option<&'static str>,
}

/// One step of a redelivery.
#[derive(Default, Serialize, Deserialize)]
pub struct Redelivered {
    pub count: u64,
    pub skipped: u64,
    /// The number after which it goes on, unless it is over.
    pub next: Option<u64>,
    /// Why it has stopped short there.
    pub refusal: Option<String>,
}

pub struct ArchiveDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) archiving: &'a mut Archiving,
    pub(in crate::engine) names: Names<'a>,
    pub(in crate::engine) queues: &'a Queues,
    pub(in crate::engine) calls: &'a Calls,
    pub(in crate::engine) outbox: &'a Outbox,
}

impl ArchiveDesk<'_> {
    pub(super) fn gate(&self) -> Gate<'_> {
        self.round.gate(self.names)
    }

    pub fn search(
        &mut self,
        caller: &Caller,
        search: &Search,
        after: u64,
    ) -> Result<Sweep<Vec<Archived>>, Refusal> {
        self.gate().authorise(caller, Repair)?;
        if !self.round.has_archive {
            return Err(Refusal::NotFound(format!(
                "`{0}` has no archive; add [nodes.{0}.archive] to the topology",
                self.round.me
            )));
        }
        let (found, resume) = self
            .archiving
            .archive
            .search(&mut self.round.ledger, search, after)
            .map_err(Refusal::BadOption)?;
        let found = found.into_iter().map(|(number, entry)| {
            let queue = search.queue_of(&entry);
            let state = self.state(&entry, queue);
            let hindrance = self.hindrance(&entry, queue, &state);
            let (state, reason) = standing(state);
            Archived { number, state, reason, hindrance, entry }
        });
        Ok(Sweep {
            found: found.filter(|it| search.state.is_none_or(|state| it.state == state)).collect(),
            resume,
        })
    }

    /// Gives the state of the message, or of its copy for `queue`.
    fn state(&mut self, entry: &Entry, queue: Option<&Address>) -> State {
        let by_events = entry.state(&self.round.me, queue);
        let here = || State::Queued(self.round.me.clone());
        if let Some(reply) = entry.reply {
            let reply = self.archiving.archive.get(&mut self.round.ledger, reply);
            return State::Replied(match reply.map(|(_, it)| it.header.role.clone()) {
                Some(Role::Reply { kind, .. }) => kind,
                _ => ReplyKind::Result,
            });
        }
        if entry.direction == Direction::Received || (queue.is_some() && by_events.is_some()) {
            return by_events.unwrap_or_else(here);
        }
        match State::of_sent(self.round, self.calls, self.outbox, entry.id) {
            // Nothing processes a reply.
            State::Processed(_) if !entry.header.is_from_an_application() => State::Published,
            unknown @ (State::Unknown(_) | State::Forgotten) => by_events.unwrap_or(unknown),
            // No record but the archive's has a redelivery of what left no dead letter.
            dead @ State::DeadLettered { .. } => by_events
                .filter(|it| matches!(it, State::Processed(_)) && entry.tallies.redeliveries() > 0)
                .unwrap_or(dead),
            state => state,
        }
    }

    /// Where one `queue` is meant, the copies in others do not matter.
    fn hindrance(
        &mut self,
        entry: &Entry,
        queue: Option<&Address>,
        state: &State,
    ) -> Option<&'static str> {
        let is_far = queue.is_some_and(|queue| queue.node != self.round.me);
        let mut waits = || {
            let places = self.queues.places_of(&mut self.round.ledger, entry.id);
            places.iter().any(|(name, _)| queue.is_none_or(|it| *it == self.round.here(name)))
                || (entry.direction == Direction::Sent
                    && self
                        .archiving
                        .unreleased(self.round, self.calls, self.outbox, entry.id)
                        .is_some())
        };
        match entry.body {
            _ if !entry.header.is_from_an_application() => Some("it is a reply"),
            BodyState::Erased | BodyState::TooLarge => Some("the archive does not have its body"),
            _ if is_far && entry.header.seal.is_some() => Some(
                "it is sealed, so only its destination can send it to one queue of an exchange",
            ),
            _ if entry.tallies.redeliveries() >= MAX_REDELIVERIES => {
                Some("it has been redelivered too often")
            }
            _ if !entry.has_ended() && waits() => Some("it is still waiting on this node"),
            BodyState::Kept => (entry.direction == Direction::Sent && state.is_under_way())
                .then_some("it is still waiting at its destination"),
        }
    }

    pub fn read(
        &mut self,
        caller: &Caller,
        id: MessageId,
    ) -> Result<(Archived, Delivery), Refusal> {
        let found = self
            .search(caller, &Search { id: Some(id), ..Search::default() }, 0)?
            .found
            .pop()
            .ok_or_else(|| not_archived(id))?;
        let delivery = Delivery::load(self.round, &found.entry.stored());
        Ok((found, delivery))
    }

    /// Gives a message to be delivered again, with its own hold on the body.
    pub(in crate::engine) fn take_again(
        &mut self,
        Archived { entry, reason, .. }: Archived,
    ) -> Result<StoredMessage, Refusal> {
        let id = entry.id;
        let wall = self.round.wall;
        let kept =
            self.archiving.archive.touch(&mut self.round.ledger, id).ok_or(Refusal::Damaged)?;
        if let Some(reason) = reason.filter(|it| matches!(it.cause, Cause::Lost | Cause::Damaged)) {
            kept.give_up(reason, wall);
        }
        let sending = kept.tallies.begin_redelivery(wall);
        let mut stored = self.round.ledger.share(&kept.again(Repeat::Redelivery, sending, wall));
        let age = stored.age(self.round.now);
        let header = &mut stored.message.header;
        // Its caller, its conditions and its proof had their answers long ago.
        (header.role, header.watch, header.replaces, header.delay) =
            (Role::OneWay, None, None, Duration::ZERO);
        header.feedback.retain(|it| *it != Feedback::Proof);
        // They all wait at once now, so an urgent one would overtake those that it followed.
        header.priority = Priority::default();
        header.lifetime = (age + header.lifetime.max(self.round.topology().limits.ttl))
            .min(crate::model::MAX_DURATION);
        header
            .trail
            .iter_mut()
            .for_each(|trail| (trail.may_meet, trail.is_placed) = (false, false));
        Ok(stored)
    }

    /// Erases a message and its reply, and gives the ids of both.
    pub(in crate::engine) fn erase(
        &mut self,
        caller: &Caller,
        id: MessageId,
        reason: String,
    ) -> Result<Vec<MessageId>, Refusal> {
        self.gate().authorise(caller, Repair)?;
        self.round
            .ledger
            .upkeep()
            .begin_scrubbing()
            .map_err(|error| Refusal::Unavailable(error.to_string()))?;
        let event = Event::here(self.round.wall, Milestone::Erased(reason));
        let erased = self
            .archiving
            .archive
            .erase(&mut self.round.ledger, id, event.clone())
            .ok_or_else(|| not_archived(id))?;
        erased
            .reply
            .and_then(|reply| self.archiving.archive.erase(&mut self.round.ledger, reply, event));
        Ok([id].into_iter().chain(erased.reply).collect())
    }

    pub(in crate::engine) fn keep_sent(
        &mut self,
        stored: &mut StoredMessage,
        labels: Option<Labels>,
    ) {
        let header = &mut stored.message.header;
        if self.archiving.archive.settings().is_none() {
            return;
        }
        if header.is_from_an_application() {
            header.feedback.push(Feedback::Updates);
        }
        let direction =
            if header.to.node == self.round.me { Direction::Local } else { Direction::Sent };
        self.archiving.keep(self.round, stored, direction, labels);
    }

    pub fn is_freeing_parts(&self) -> bool {
        self.round.ledger.has_garbage()
    }

    /// Clears what an erasure has left in the store. Call it after that erasure's commit.
    pub fn scrub(&mut self) -> Result<crate::ledger::Scrubbing, Refusal> {
        self.round.ledger.upkeep().scrub().map_err(|error| Refusal::Unavailable(error.to_string()))
    }
}

fn standing(state: State) -> (Standing, Option<Reason>) {
    let standing = match state {
        State::DeadLettered { reason, .. } => return (Standing::DeadLettered, Some(reason)),
        State::Replied(ReplyKind::Fault) => {
            return (
                Standing::Replied,
                Some(Reason::new(Cause::Rejected, "its reply is a fault").in_queue()),
            );
        }
        State::InTransit => Standing::InTransit,
        State::Queued(_) | State::Published | State::Unknown(_) | State::Forgotten => {
            Standing::Delivered
        }
        State::Processed(_) => Standing::Processed,
        State::Replied(ReplyKind::Result) => Standing::Replied,
    };
    (standing, None)
}

fn not_archived(id: MessageId) -> Refusal {
    Refusal::NotFound(format!(
        "the archive has no message {id}; it keeps what passed this node within its `keep` and `quota`"
    ))
}
