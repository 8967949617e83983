//! One message in an archive, with what has happened to it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::tally::Tallies;
use crate::engine::record::State;
use crate::ledger::{BodyRef, StoredMessage};
use crate::model::{
    Address, CopyId, Extent, Header, Message, MessageId, Milestone, Name, NodeName, Payload,
    Position, Reason, Repeat, ReplyPolicy, Sending, Timestamp, keywords, serde_text,
};
use crate::soap::select::Selector;
use crate::topology::ArchiveSettings;

/// A longer value is kept, and searched for, by its start.
const MAX_VALUE_BYTES: usize = 255;
/// Beyond them a wide fanout's events are only counted.
const MAX_EVENTS: usize = 100;
/// What a message's rows take beside its body and its labels, at most.
const ROW_BYTES: u64 = 600;

keywords! {
    pub enum Direction {
        Sent = "sent",
        Received = "received",
        /// From an application of this node to another.
        Local = "local",
    }
}

keywords! {
    /// What the archive has of a message's body.
    pub enum BodyState {
        Kept = "kept",
        /// It would have taken over half of the quota.
        TooLarge = "too-large",
        Erased = "erased",
    }
}

/// What is read out of a message to search by. It is in the clear, whatever the message's seal.
#[derive(Clone, Default, Serialize, Encode, Decode)]
pub struct Labels {
    #[n(0)]
    pub action: Option<String>,
    #[n(1)]
    pub values: Vec<(Name, String)>,
}

impl Labels {
    pub fn of(payload: &Payload, extent: Extent, settings: &ArchiveSettings) -> Self {
        let find =
            |selector: &Selector| selector.find(payload, extent).map(|value| searchable(&value));
        Self {
            action: find(&Selector::Action),
            values: settings
                .index
                .iter()
                .filter_map(|(name, selector)| Some((name.clone(), find(selector)?)))
                .collect(),
        }
    }
}

pub fn searchable(value: &str) -> String {
    value[..value.floor_char_boundary(MAX_VALUE_BYTES)].replace('\0', " ")
}

#[derive(Clone, PartialEq, Serialize, Encode, Decode)]
pub struct Event {
    /// By the system's clock of the node that has the archive.
    #[n(0)]
    pub at: Timestamp,
    /// Where it happened, if that was on another node.
    #[n(1)]
    pub node: Option<NodeName>,
    #[n(2)]
    pub what: Milestone,
    #[cbor(n(3), skip_if = "Sending::is_original")]
    pub sending: Sending,
    /// Which copy it happened to, if that is not addressed as the message is.
    #[n(4)]
    pub copy: Option<Address>,
}

impl Event {
    pub fn here(at: Timestamp, what: Milestone) -> Self {
        Self { at, node: None, what, sending: Sending::ORIGINAL, copy: None }
    }
}

/// What messages that come together mostly have in common.
#[derive(Clone, Serialize, Encode, Decode)]
pub struct Common {
    #[n(0)]
    pub header: Header,
    #[n(1)]
    media: Payload<()>,
    #[n(2)]
    reply_policy: Option<Box<ReplyPolicy>>,
    #[n(3)]
    pub direction: Direction,
    /// When it came, by the system's clock and by the node's own time.
    #[n(4)]
    pub at: Timestamp,
    #[n(5)]
    pub kept_since: Timestamp,
    #[n(6)]
    pub action: Option<String>,
}

/// A message as it comes to an archive.
pub struct Arrival<'a> {
    pub stored: &'a StoredMessage,
    pub direction: Direction,
    pub labels: Labels,
    pub at: Timestamp,
    pub kept_since: Timestamp,
}

impl Common {
    fn is_of(&self, arrival: &Arrival) -> bool {
        let Self { header, media, reply_policy, direction, at, kept_since, action } = self;
        let Message { header: own_header, payload, .. } = &arrival.stored.message;
        (*direction, *at, *kept_since) == (arrival.direction, arrival.at, arrival.kept_since)
            && (header, reply_policy) == (&**own_header, &arrival.stored.reply_policy)
            && (&media.content_type, &media.soap_action, action)
                == (&payload.content_type, &payload.soap_action, &arrival.labels.action)
    }
}

#[derive(Clone, Serialize)]
pub struct Entry {
    #[serde(serialize_with = "serde_text")]
    pub id: MessageId,
    pub common: Arc<Common>,
    pub born: Timestamp,
    /// It is empty unless the body is kept.
    pub content: BodyRef,
    pub body: BodyState,
    /// The size of the application's body.
    pub size: u64,
    pub values: Vec<(Name, String)>,
    pub events: Vec<Event>,
    pub tallies: Tallies,
    pub reply: Option<MessageId>,
    pub carried: Vec<Carried>,
}

/// Another number than that in its id, under which this node has sent a message.
#[derive(Clone, Serialize, Encode, Decode)]
pub struct Carried {
    #[n(0)]
    pub position: Position,
    #[n(1)]
    pub sending: Sending,
    #[n(2)]
    pub to: Address,
    /// A redrive, which takes the place of the message as it was accepted.
    #[n(3)]
    pub replaces_original: bool,
}

impl Deref for Entry {
    type Target = Common;

    fn deref(&self) -> &Common {
        &self.common
    }
}

impl Entry {
    /// It shares what it can with the one `before` it.
    pub fn new(arrival: Arrival, before: Option<&Self>) -> Self {
        let shared = before.filter(|before| before.is_of(&arrival)).map(|it| it.common.clone());
        let Arrival { stored, direction, labels: Labels { action, values }, at, kept_since } =
            arrival;
        let common: Arc<Common> = shared.unwrap_or_else(|| {
            let Message { header, payload: media, .. } = stored.without_body();
            let header = *header;
            let reply_policy = stored.reply_policy.clone();
            Common { header, media, reply_policy, direction, at, kept_since, action }.into()
        });
        let mut tallies = Tallies::default();
        tallies.add(common.header.sending, 1);
        Self {
            id: stored.message.id,
            common,
            born: stored.born,
            content: stored.body(),
            body: BodyState::Kept,
            size: stored.size(),
            values,
            events: Vec::new(),
            tallies,
            reply: None,
            carried: Vec::new(),
        }
    }

    /// Gives a view of the message, with no hold on its body.
    pub fn stored(&self) -> StoredMessage<BodyRef> {
        let header = self.header.clone().into();
        let payload = self.media.clone();
        StoredMessage {
            message: Message { id: self.id, header, payload: payload.with_body(self.content) },
            born: self.born,
            reply_policy: self.reply_policy.clone(),
            was_handed_over: false,
            ticket: None,
        }
    }

    pub(super) fn header_mut(&mut self) -> &mut Header {
        &mut Arc::make_mut(&mut self.common).header
    }

    pub fn note(&mut self, mut event: Event) {
        event.copy.take_if(|copy| *copy == self.header.to);
        self.events.truncate(MAX_EVENTS - 1);
        self.events.push(event);
    }

    /// The message as it is sent again. It keeps its age, by which its seal is judged.
    pub fn again(
        &mut self,
        why: Repeat,
        sending: Sending,
        at: Timestamp,
    ) -> StoredMessage<BodyRef> {
        self.note(Event { at, node: None, what: Milestone::Repeated(why), sending, copy: None });
        let mut stored = StoredMessage { was_handed_over: true, ..self.stored() };
        (stored.message.header.repeat, stored.message.header.sending) = (Some(why), sending);
        stored
    }

    /// For an original that is gone, with no node left to say so.
    pub fn give_up(&mut self, reason: Reason, at: Timestamp) {
        if !self.has_ended_as(Sending::ORIGINAL) {
            self.tallies.end_original();
            self.note(Event::here(at, Milestone::Failed(reason)));
        }
    }

    /// Another node's word. Only a node that it was sent to is believed, until that has made copies for others.
    pub fn hear(&mut self, event: Event, copy: &CopyId, is_a_queue: impl Fn(&Address) -> bool) {
        let leads_there = |to: &Address| event.node.as_ref() == Some(&to.node) || !is_a_queue(to);
        if leads_there(&self.header.to) || self.carried.iter().any(|it| leads_there(&it.to)) {
            self.tallies.hear(&event.what, copy, &self.common.header.to);
            self.note(event);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.tallies.have_ended() && self.knows_of_its_copies()
    }

    pub(super) fn has_ended_as(&self, sending: Sending) -> bool {
        self.tallies.has_ended(sending) && (!sending.is_original() || self.knows_of_its_copies())
    }

    /// A third node's news can overtake that of the exchange which made its copy, and perhaps others.
    fn knows_of_its_copies(&self) -> bool {
        let is_firsthand = |Event { node, what, .. }: &Event| match node {
            Some(node) => *node == self.header.to.node,
            None => what.is_an_end(),
        };
        self.direction != Direction::Sent || self.original_events().any(is_firsthand)
    }

    fn original_events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.iter().filter(|event| event.sending.is_original())
    }

    /// Once all of the original's copies have ended: when the last was processed.
    pub fn processed(&self) -> Option<&Event> {
        self.original_events()
            .rfind(|event| matches!(event.what, Milestone::Processed(..)))
            .filter(|_| self.has_ended_as(Sending::ORIGINAL))
    }

    /// Plays the events of each copy, or of the one for `queue`, through its states. `None` if none has any.
    pub fn state(&self, me: &NodeName, queue: Option<&Address>) -> Option<State> {
        let mut copies = BTreeMap::new();
        for Event { at, node, what, copy, .. } in &self.events {
            let node = node.as_ref().unwrap_or(me);
            let named = match what {
                Milestone::Queued(name) | Milestone::Processed(name, _) => {
                    Some(Address::new(name, node))
                }
                _ => None,
            };
            let to = copy.as_ref().unwrap_or(&self.header.to);
            let state = copies.remove(to).unwrap_or((State::InTransit, false));
            let is_meant =
                state.1 || queue.is_none_or(|queue| queue == to || Some(queue) == named.as_ref());
            copies.insert(to, (state.0.after(what, node, *at), is_meant));
        }
        // An exchange itself has no state beside those of its copies.
        let meant = copies
            .into_values()
            .filter(|(state, is_meant)| *is_meant && *state != State::InTransit);
        let worst = State::worst_of(meant.map(|(state, _)| state))?;
        // Only the first events are kept, so the tallies know more of a wide fanout.
        let is_open = queue.is_none() && !self.has_ended_as(Sending::ORIGINAL);
        Some(match worst {
            State::Processed(_) | State::Published if is_open => {
                State::Queued(self.header.to.node.clone())
            }
            State::Queued(_) if self.events.len() >= MAX_EVENTS && self.has_ended() => {
                State::Unknown(self.header.to.node.clone())
            }
            worst => worst,
        })
    }

    /// Adds what only an archive knows to the state that an origin's streams give: the exact time, and
    /// the news of a destination that tells no ends.
    pub fn refine(&self, state: State) -> State {
        match (state, self.processed()) {
            (State::Processed(_) | State::Unknown(_), Some(event)) => {
                State::Processed(Some(event.at))
            }
            (state, _) => state,
        }
    }

    /// Tells the message's journey in words, with the time of each step.
    pub fn journey(&self) -> Vec<(Timestamp, String)> {
        let first = match self.direction {
            Direction::Received => format!("arrived from {}", self.header.sender),
            Direction::Sent | Direction::Local => "accepted".into(),
        };
        let later = self.events.iter().map(|Event { at, node, what, .. }| {
            (*at, node.as_ref().map_or(what.to_string(), |node| format!("at {node}: {what}")))
        });
        [(self.at, first)].into_iter().chain(later).collect()
    }

    /// What it counts for against the quota.
    pub fn bytes(&self) -> u64 {
        let key = self.key_value();
        let values = self.values.iter().chain(&key);
        let values: usize =
            values.map(|(name, value)| 2 * (name.as_str().len() + value.len())).sum();
        ROW_BYTES + self.content.bytes + (self.header.label_bytes(&self.media) + values) as u64
    }

    pub(super) fn index_keys(&self) -> impl Iterator<Item = (Name, String)> {
        self.values.iter().cloned().chain(self.key_value())
    }

    fn key_value(&self) -> Option<(Name, String)> {
        let key = self.header.key.as_str();
        (!key.is_empty()).then(|| (key_index(), searchable(key)))
    }
}

/// That of routing keys.
pub fn key_index() -> Name {
    Name::reserved("key")
}
