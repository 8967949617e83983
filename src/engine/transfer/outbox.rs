//! The origin's half: numbers messages, keeps each until the destination has released it, and
//! resends what probes show to be missing.

mod audit;
mod backlog;
mod ends;
mod probes;
mod recount;
mod refill;
mod settle;
mod spares;
mod stream;
mod timeline;
mod unreadable;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::ends::{FoundCopy, Whereabouts};
pub use self::refill::{Accounted, Findings, LostRun, Pending};
use self::stream::{Lane, Live, STREAMS, Stream};
use super::{CONTROL_LIFETIME, Context};
use crate::ledger::{
    AnyTable, Damaged, Durability, Ledger, Span, StoredMessage, Table, TimerTable, Timers,
};
use crate::model::{
    Address, Backoff, Cause, Confirmed, Content, Ends, Freight, Header, ItemKind, Label, Mark,
    MessageId, Name, NodeName, Position, Reason, Role, StreamId, StreamProgress, Ticket, Timestamp,
    Token, Whole,
};

const MESSAGES: Table<Position, StoredMessage> = Table::of_messages("outbox_messages");
/// The messages whose rows were damaged.
const LOST: Table<Position, ()> = Table::new("outbox_lost");
const EXPIRIES: TimerTable<Position> = Table::new("outbox_expiries").not_salvaged();

pub const TABLES: &[&dyn AnyTable] = &[
    &STREAMS,
    &MESSAGES,
    &LOST,
    &EXPIRIES,
    &ends::LOSSES,
    &ends::GIVEN_UP,
    &ends::ENDS,
    &spares::SPARES,
    &timeline::TIMELINES,
];

const PROBES: Backoff = Backoff { first: Duration::from_secs(1), ceiling: Duration::from_mins(10) };

pub struct Outbox {
    streams: BTreeMap<StreamId, Stream>,
    /// The streams that this process has opened.
    current: BTreeMap<Lane, StreamId>,
    /// The streams with numbers that the destination has not released, oldest first.
    unsettled: BTreeMap<(Lane, u64), StreamId>,
    /// All streams, in the same order.
    places: BTreeMap<(Lane, u64), StreamId>,
    /// The streams that are probed until a fresh answer confirms at least this number.
    audits: BTreeMap<StreamId, u64>,
    /// The streams that have taken messages in this round. Each is written once, at its end.
    grown: BTreeSet<StreamId>,
    /// The streams whose record has changed in this round.
    changed: BTreeSet<StreamId>,
    /// The streams that are being refilled, oldest first.
    refills: BTreeSet<(u64, StreamId)>,
    findings: Findings,
    /// The streams with spare copies, oldest first.
    with_spares: BTreeSet<(u64, StreamId)>,
    spare_bytes: u64,
    /// The streams with released numbers that have not ended, and when each is next asked about.
    awaited: BTreeMap<StreamId, Timestamp>,
    /// News of ends that was more than one round could take in.
    unread: BTreeMap<StreamId, Ends>,
    bytes: BTreeMap<NodeName, u64>,
    expiries: Timers<Position>,
    next_probe: Option<Timestamp>,
    /// The messages that this round has found to be damaged, or too large for their destination.
    given_up: Vec<(Position, Reason)>,
    /// The streams with an acknowledgement that was more than one round could settle.
    settling: BTreeSet<StreamId>,
    /// The life in which each destination last spoke. A new stream tells it so, and then need not
    /// wait there after a restore.
    lives: BTreeMap<NodeName, u32>,
    last_settled: BTreeMap<NodeName, Timestamp>,
    rng: fastrand::Rng,
}

impl Outbox {
    /// A settled stream is forgotten after 90 days or a longer `memory`, and with it the ids that it gave.
    pub fn load(ledger: &mut Ledger, rng: fastrand::Rng, now: Timestamp, memory: Duration) -> Self {
        let mut outbox = Self {
            streams: BTreeMap::new(),
            current: BTreeMap::new(),
            unsettled: BTreeMap::new(),
            places: BTreeMap::new(),
            audits: BTreeMap::new(),
            grown: BTreeSet::new(),
            changed: BTreeSet::new(),
            refills: BTreeSet::new(),
            findings: Findings::default(),
            with_spares: BTreeSet::new(),
            spare_bytes: 0,
            awaited: BTreeMap::new(),
            unread: BTreeMap::new(),
            bytes: BTreeMap::new(),
            expiries: Timers::load(ledger, EXPIRIES),
            next_probe: None,
            given_up: Vec::new(),
            settling: BTreeSet::new(),
            lives: BTreeMap::new(),
            last_settled: BTreeMap::new(),
            rng,
        };
        for (id, mut stream) in ledger.all(&STREAMS) {
            let is_in_use = stream.messages + stream.spares > 0;
            if !is_in_use && now.since(stream.last_used) > CONTROL_LIFETIME.max(memory) {
                forget_stream(ledger, id);
                continue;
            }
            ends::follow_from_now(ledger, id, &mut stream);
            outbox.spare_bytes += stream.spare_bytes;
            outbox.with_spares.extend((stream.spares > 0).then_some((stream.opened, id)));
            outbox.awaited.extend(stream.awaits_ends().then_some((id, now)));
            stream.live.offered = stream.last;
            stream.live.probe_token = Token::random(&mut outbox.rng);
            if stream.released < stream.last {
                outbox.unsettled.insert(stream.place(), id);
            }
            *outbox.bytes.entry(stream.destination.clone()).or_default() += stream.bytes;
            outbox.refills.extend(stream.refilling.as_ref().map(|_| (stream.opened, id)));
            outbox.settling.extend(stream.settling.map(|_| id));
            outbox.places.insert(stream.place(), id);
            outbox.streams.insert(id, stream);
        }
        let mut heard_of = Vec::from_iter(outbox.streams.values().filter(|it| it.heard.life > 0));
        heard_of.sort_by_key(|stream| stream.last_used);
        outbox.lives = heard_of.iter().map(|it| (it.destination.clone(), it.heard.life)).collect();
        outbox.probe_soon(now);
        outbox
    }

    /// Whether every message of this node has been released, and no answer is awaited.
    #[cfg(test)]
    pub fn is_settled(&self) -> bool {
        self.streams.values().all(|stream| stream.messages == 0)
            && self.refills.is_empty()
            && self.audits.is_empty()
    }

    /// Each process opens streams of its own, so a restored backup never reuses a number.
    fn current(&mut self, ledger: &mut Ledger, lane: Lane) -> (StreamId, &mut Stream) {
        let id =
            *self.current.entry(lane.clone()).or_insert_with(|| StreamId::random(&mut self.rng));
        let stream = self.streams.entry(id).or_insert_with(|| Stream {
            opened: ledger.next_serial(),
            secret: self.rng.u64(..),
            heard: Mark { life: self.lives.get(&lane.0).copied().unwrap_or(0), count: 0 },
            live: Live { probe_token: Token::random(&mut self.rng), ..Live::default() },
            ..Stream::new(lane.clone())
        });
        (id, stream)
    }

    /// The id of the next message in a lane. `send` or `pass_locally` then takes that number.
    pub fn next_id(&mut self, context: &mut Context, header: &Header) -> MessageId {
        let (id, stream) = self.current(context.ledger, (header.to.node.clone(), header.priority));
        let parts = if header.to.node == *context.me { 0 } else { header.chunks().parts };
        let number = stream.last + u64::from(parts) + 1;
        let sender = &header.sender;
        stream.note_sender(&sender.name);
        MessageId { position: Position { stream: id, number }, tag: stream.tag(number, sender) }
    }

    /// Takes a number for a message that never leaves this node.
    pub fn pass_locally(&mut self, context: &mut Context, header: &Header) -> Ticket {
        let (id, stream) = self.current(context.ledger, (context.me.clone(), header.priority));
        stream.last += 1;
        stream.released = stream.last;
        stream.floor = stream.last + 1;
        stream.last_used = context.now;
        let position = Position { stream: id, number: stream.last };
        self.grown.insert(id);
        Ticket { origin: context.me.clone(), position, parts: 0 }
    }

    pub fn send(&mut self, context: &mut Context, stored: &StoredMessage) -> Position {
        let header = &stored.message.header;
        let (id, stream) = self.current(context.ledger, (header.to.node.clone(), header.priority));
        let is_first = stream.opened_at.is_none();
        stream.last += 1 + u64::from(header.chunks().parts);
        stream.last_used = context.now;
        stream.opened_at.get_or_insert(context.wall);
        let position = Position { stream: id, number: stream.last };
        let place = stream.place();
        let probe_at = stream.live.probe_at;
        self.places.extend(is_first.then(|| (place.clone(), id)));
        self.unsettled.insert(place, id);
        self.hold(context, position, stored);
        self.probe_by(probe_at.unwrap_or(context.now + PROBES.first), id);
        position
    }

    /// Keeps a message until it is released, and gets it on its way.
    fn hold(&mut self, context: &mut Context, position: Position, stored: &StoredMessage) {
        let Some(stream) = self.streams.get_mut(&position.stream) else { return };
        let largest_so_far = if stream.messages == 0 { 0 } else { stream.largest_bytes };
        stream.largest_bytes = largest_so_far.max(stored.body().bytes);
        stream.messages += 1;
        stream.uncounted += u64::from(!stored.message.header.is_counted());
        stream.bytes += stored.body().bytes;
        self.grown.insert(position.stream);
        *self.bytes.entry(stream.destination.clone()).or_default() += stored.body().bytes;
        context.ledger.insert(&MESSAGES, &position, stored);
        self.expiries.add(context.ledger, stored.expires(), position);
        self.line_up(context, position, stored);
    }

    pub fn finish_round(&mut self, ledger: &mut Ledger) {
        while let Some(id) = self.grown.pop_first() {
            self.changed.remove(&id);
            self.streams[&id].save(ledger, id);
        }
        while let Some(id) = self.changed.pop_first() {
            ledger.with(Durability::Deferred, |ledger| self.streams[&id].save(ledger, id));
        }
    }

    fn line_up(&self, context: &mut Context, position: Position, stored: &StoredMessage) {
        let Some(stream) = self.streams.get(&position.stream) else { return };
        (first_number(position, stored)..=position.number).for_each(|number| {
            stream.line_up(context, Position { number, ..position }, position, stored)
        });
    }

    /// Raises a stream's floor to the first number that is still to be sent.
    fn raise_floor(&mut self, ledger: &mut Ledger, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let next = ledger
            .scan(
                &MESSAGES,
                Span::prefix(&id).from(&(id, stream.floor)),
                usize::from(stream.messages > 0),
            )
            .pop();
        let live = match next {
            Some((position, stored)) => first_number(position, &stored),
            None if stream.messages > 0 => stream.floor,
            None => stream.last + 1,
        };
        stream.floor = stream
            .floor
            .max(stream.refilling.as_ref().map_or(live, |pending| live.min(*pending.start())));
        stream.save(ledger, id);
    }

    /// What one of this stream's items says as it leaves, or `None` if it is no longer needed.
    pub fn content(&mut self, ledger: &mut Ledger, label: &Label) -> Option<Content> {
        let stream = self.streams.get(&label.stream).filter(|stream| {
            stream.released < stream.last || self.audits.contains_key(&label.stream)
        })?;
        let (lane, opened) = stream.place();
        // A destination that has lost a settled stream must not begin the next one.
        let before = if stream.released == 0 { &self.places } else { &self.unsettled }
            .range((lane.clone(), 0)..(lane, opened))
            .next_back();
        let after = before
            .and_then(|(_, id)| Some(Position { stream: *id, number: self.streams.get(id)?.last }));
        let progress = StreamProgress {
            floor: stream.floor,
            after,
            confirmed: Some(Confirmed { through: stream.confirmed(), epoch: stream.epoch }),
            accounted: stream.accounted,
            heard: Some(stream.heard),
        };

        let stream = self.streams.get_mut(&label.stream)?;
        let number = label.number;
        if label.kind == ItemKind::Probe {
            return Some(Content::Probe {
                through: number,
                token: stream.live.probe_token,
                progress,
                ends: stream.live.question.map(|asked| ends::record(ledger, label.stream, asked)),
                lost: stream.lost,
            });
        }
        (number >= stream.floor && !stream.awaits_refill(number)).then(|| {
            stream.live.offered = stream.live.offered.max(number);
            let freight = holder(ledger, Position { stream: label.stream, number }).and_then(
                |(position, stored)| {
                    let chunks = stored.message.header.chunks();
                    let is_reply = matches!(stored.message.header.role, Role::Reply { .. });
                    let bytes = stored.body().bytes;
                    let of = Some(Whole { parts: chunks.parts, bytes, is_reply });
                    let freight = match chunks.parts - (position.number - number) as u32 {
                        index if index == chunks.parts => {
                            ledger.load(&stored).map(|message| Freight::Message(message.into()))
                        }
                        index => ledger.part(chunks.id, index).map(|bytes| Freight::Part {
                            index,
                            bytes,
                            of,
                        }),
                    };
                    freight
                        .inspect_err(|_| {
                            self.given_up.push((position, Reason::new(Cause::Damaged, Damaged)))
                        })
                        .ok()
                },
            );
            Content::Numbered { number, progress, freight: freight.unwrap_or(Freight::Void) }
        })
    }

    /// Gives up the messages that were found to be damaged or too large.
    pub fn take_given_up(&mut self, ledger: &mut Ledger) -> Vec<(StoredMessage, Reason)> {
        self.count_out_damaged_spares(ledger);
        for position in ledger.take_set_aside(&MESSAGES) {
            ledger.put(&LOST, &position, &());
            self.count_out(position.stream, 0);
            if let Some(stream) = self.streams.get(&position.stream) {
                stream.save(ledger, position.stream);
            }
        }
        std::mem::take(&mut self.given_up)
            .into_iter()
            .filter_map(|(position, reason)| Some((self.expire(ledger, position)?.0, reason)))
            .collect()
    }

    fn forget(&mut self, ledger: &mut Ledger, position: Position, stored: &StoredMessage) {
        ledger.delete(&MESSAGES, &position);
        if let Some(stream) =
            self.streams.get_mut(&position.stream).filter(|_| !stored.message.header.is_counted())
        {
            stream.uncounted = stream.uncounted.saturating_sub(1);
        }
        self.count_out(position.stream, stored.body().bytes);
    }

    /// A damaged row's size is unknown, so its share of the quota goes with its stream's last message.
    fn count_out(&mut self, id: StreamId, bytes: u64) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.messages -= 1;
        let freed = if stream.messages == 0 { stream.bytes } else { bytes };
        stream.bytes -= freed;
        self.bytes.entry(stream.destination.clone()).and_modify(|bytes| *bytes -= freed);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let has_work = !self.settling.is_empty()
            || !self.unread.is_empty()
            || self.refillable().is_some()
            || !self.findings.is_empty();
        let questions = self.awaited.values().copied().min();
        let deadlines = [self.next_probe, self.expiries.next(), questions];
        deadlines.into_iter().flatten().chain(has_work.then(Timestamp::default)).min()
    }

    /// Sends the probes that are due, and gives up the messages whose lifetime has ended.
    pub fn tick(&mut self, context: &mut Context) -> Vec<(StoredMessage, Reason)> {
        if let Some((id, news)) = self.unread.pop_first() {
            self.hear_ends(context, id, news);
        }
        self.ask_for_ends(context.now);
        if let Some(id) = self.settling.pop_first() {
            if let Some(acknowledged) = self.streams.get(&id).and_then(|it| it.settling) {
                self.settle(context, id, acknowledged);
            }
            // A message that has arrived must not be given up for want of its turn here.
            return Vec::new();
        }
        if self.next_probe.is_some_and(|next| next <= context.now) {
            self.send_probes(context);
        }
        let due = self.expiries.take_due(context.ledger, context.now);
        due.into_iter().filter_map(|position| self.expire(context.ledger, position)).collect()
    }

    fn expire(
        &mut self,
        ledger: &mut Ledger,
        position: Position,
    ) -> Option<(StoredMessage, Reason)> {
        let stored = ledger.get(&MESSAGES, &position)?;
        self.expiries.cancel(ledger, stored.expires(), position);
        self.forget(ledger, position, &stored);
        let Position { stream: id, number } = position;
        let stream = self.streams.get_mut(&id)?;
        let is_at_the_floor =
            stream.messages == 0 || first_number(position, &stored) <= stream.floor;
        let offered = stream.live.offered;
        stream.save(ledger, id);
        if is_at_the_floor {
            self.raise_floor(ledger, id);
        }
        let reason = if number <= offered {
            ledger.put(&ends::GIVEN_UP, &position, &stored.message.id);
            Reason::new(
                Cause::Unconfirmed,
                "delivery unconfirmed: its lifetime ended with no word from the destination",
            )
        } else {
            Reason::new(Cause::Expired, "its lifetime ended before it could leave the origin")
        };
        Some((stored, reason))
    }

    /// Gives up a message that has never left.
    pub fn withdraw(&mut self, ledger: &mut Ledger, position: Position) -> Option<StoredMessage> {
        assert!(!self.may_have_left(position), "a message is withdrawn too late");
        Some(self.expire(ledger, position)?.0)
    }

    /// Whether this node gave this id to this sender.
    pub fn issued(&self, MessageId { position, tag }: MessageId, sender: &Address) -> bool {
        let Position { stream, number } = position;
        self.streams.get(&stream).is_some_and(|stream| {
            (1..=stream.last).contains(&number) && stream.tag(number, sender) == tag
        })
    }

    /// Whether this node has the stream of this id, and is sure that it gave nobody the id.
    pub fn disowns(&self, me: &NodeName, id: MessageId) -> bool {
        self.streams.get(&id.position.stream).is_some_and(|stream| {
            let gave_it = |name: &Name| self.issued(id, &Address::new(name, me));
            id.position.number > stream.last
                || stream.senders.as_ref().is_some_and(|names| !names.iter().any(gave_it))
        })
    }

    /// Says when a destination last confirmed something.
    pub fn last_settled(&self, destination: &NodeName) -> Timestamp {
        self.last_settled.get(destination).copied().unwrap_or_default()
    }

    pub fn destination(&self, stream: StreamId) -> Option<&NodeName> {
        Some(&self.streams.get(&stream)?.destination)
    }

    pub fn stored(&self, ledger: &mut Ledger, position: Position) -> Option<StoredMessage> {
        ledger.get(&MESSAGES, &position)
    }

    pub fn may_have_left(&self, Position { stream, number }: Position) -> bool {
        self.streams.get(&stream).is_none_or(|stream| number <= stream.live.offered)
    }
}

fn forget_stream(ledger: &mut Ledger, id: StreamId) {
    ledger.delete(&STREAMS, &id);
    ledger.delete(&timeline::TIMELINES, &id);
    ledger.delete_span(&ends::LOSSES, Span::prefix(&id));
    ledger.delete_span(&ends::GIVEN_UP, Span::prefix(&id));
    ledger.delete_span(&ends::ENDS, Span::prefix(&id));
}

/// Gives the number of a message's first part, or its own number if it has no parts.
fn first_number(position: Position, stored: &StoredMessage) -> u64 {
    position.number - u64::from(stored.message.header.chunks().parts)
}

/// The message that has this number, for itself or for one of its parts.
fn holder(ledger: &mut Ledger, position: Position) -> Option<(Position, StoredMessage)> {
    let own = ledger.get(&MESSAGES, &position).map(|stored| (position, stored));
    let next = own.or_else(|| {
        ledger.scan(&MESSAGES, Span::prefix(&position.stream).from(&position), 1).pop()
    });
    next.filter(|(last, stored)| first_number(*last, stored) <= position.number)
}
