//! The destination's half: releases each stream in order, drops duplicates, and says what is missing.

mod acknowledge;
mod ends;
mod going_back;
mod large;
mod lives;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use self::acknowledge::Acknowledgements;
pub use self::going_back::Evidence;
use self::large::{RESERVATIONS, Reservation, RoomVerdict, Start};
use self::lives::{LIVES, Lives};
use self::stream::{Arrival, Stream, StreamGate};
use super::{Context, RESEND_WINDOW};
use crate::ledger::{AnyTable, Ledger, Span, StoreError, StoredMessage, Table, TimerTable, Timers};
use crate::model::{
    Confirmed, Declined, Freight, Gaps, NodeName, Position, Priority, StreamId, StreamProgress,
    Timestamp, Token,
};

/// An origin and one of its streams.
type StreamKey = (NodeName, StreamId);

/// A stream's row is kept for good, because it is what recognises a duplicate.
const STREAMS: Table<StreamKey, Stream> = Table::new("inbox_streams");

const EARLY: Table<(StreamKey, u64), Arrival> = Table::of_messages("inbox_early").not_salvaged();
const EXPIRIES: TimerTable<(StreamKey, u64)> = Table::new("inbox_expiries").not_salvaged();

/// The streams that had more to release than their round had time for.
const RELEASING: Table<StreamKey, ()> = Table::new("inbox_releasing").not_salvaged();

pub const TABLES: &[&dyn AnyTable] =
    &[&STREAMS, &EARLY, &EXPIRIES, &RELEASING, &RESERVATIONS, &LIVES, &ends::ENDS, &ends::NEWS];

/// A round releases at most this many early arrivals. In tests it is low, so that the simulation's few messages
/// meet it too.
const RELEASES_A_ROUND: usize = if cfg!(test) { 3 } else { 1000 };

/// A stream keeps at most this many early arrivals and bytes. Any more are discarded, since the origin has a
/// copy.
const MAX_EARLY_MESSAGES: u64 = 100_000;
const MAX_EARLY_BYTES: u64 = 1 << 30;
const MAX_GAPS: usize = 256;

pub struct Inbox {
    expiries: Timers<(StreamKey, u64)>,
    /// The streams changed in this round. Each is written once, at its end.
    touched: BTreeMap<StreamKey, Stream>,
    acknowledgements: Acknowledgements,
    /// It tells this load's marks from all others.
    life: u32,
    /// The streams whose origins have yet to give their record, each with the number after which it is wanted.
    questions: BTreeMap<StreamKey, going_back::Question>,
    evidence: Evidence,
    lives: Lives,
    /// The streams that hold messages until their origins have heard from this store.
    awaiting_word: BTreeSet<StreamKey>,
    releasing: BTreeSet<StreamKey>,
    releases_left: usize,
    reservations: BTreeMap<Start, Reservation>,
    /// The message that last found no room in its turn, and when.
    wanted_room: Option<(Start, Timestamp)>,
    /// The streams of which this round has declined something.
    declined: BTreeSet<StreamKey>,
}

/// One number of a stream, as a transfer has brought it.
pub struct Numbered {
    pub number: u64,
    pub freight: Freight,
    /// The epoch in which its origin wrote it.
    pub epoch: u32,
    pub age: Duration,
    pub lifetime: Duration,
}

impl Inbox {
    pub fn load(ledger: &mut Ledger, life: u32, now: Timestamp) -> Self {
        let releasing = ledger.all(&RELEASING).into_iter().map(|(source, ())| source).collect();
        let mut inbox = Self {
            reservations: ledger.all(&RESERVATIONS).into_iter().collect(),
            wanted_room: None,
            declined: BTreeSet::new(),
            expiries: Timers::load(ledger, EXPIRIES),
            touched: BTreeMap::new(),
            acknowledgements: Acknowledgements::default(),
            life,
            questions: going_back::questions(ledger),
            evidence: Evidence::default(),
            lives: Lives::begin(ledger, life, now),
            awaiting_word: BTreeSet::new(),
            releasing,
            releases_left: RELEASES_A_ROUND,
        };
        inbox.review_waiting(ledger);
        inbox.ask_again();
        inbox
    }

    /// Goes on releasing, at the start of a round, where earlier rounds had to stop.
    pub fn release_more(&mut self, context: &mut Context) -> Vec<StoredMessage> {
        self.releases_left = RELEASES_A_ROUND;
        let mut released = Vec::new();
        while self.releases_left > 0
            && let Some(source) = self.releasing.pop_first()
        {
            context.ledger.delete(&RELEASING, &source);
            released.extend(self.advance(context, &source));
        }
        released
    }

    /// Corrects the streams' counts after a salvage, which has left out all that origins can send again.
    pub fn recount(ledger: &mut Ledger) -> Result<(), StoreError> {
        ledger.visit_all(&STREAMS, |ledger, source, mut stream| {
            stream.early_messages = 0;
            stream.early_bytes = 0;
            stream.released -= stream.partial.take().map_or(0, |partial| u64::from(partial.parts));
            ledger.put(&STREAMS, &source, &stream);
        })
    }

    fn stream(&mut self, ledger: &mut Ledger, source: &StreamKey) -> &mut Stream {
        self.touched.entry(source.clone()).or_insert_with(|| {
            let mut stream = ends::read_stream(ledger, source);
            stream.awaits_word = self.lives.is_foreign(stream.heard);
            stream
        })
    }

    /// Returns the messages that this news lets through, in order.
    pub fn handle_progress(
        &mut self,
        context: &mut Context,
        source: &StreamKey,
        priority: Priority,
        StreamProgress { floor, after, confirmed, accounted, heard: mark }: StreamProgress,
    ) -> Vec<StoredMessage> {
        let stream = self.stream(context.ledger, source);
        stream.priority = priority;
        let known = stream.confirmed.unwrap_or_default();
        let heard = confirmed.unwrap_or_default();
        if heard.epoch < known.epoch {
            return Vec::new();
        }
        self.hear_mark(context.ledger, source, mark);
        let known = if heard.epoch > known.epoch {
            self.enter_epoch(context.ledger, source, known.epoch, accounted);
            0
        } else {
            known.through
        };
        let stream = self.stream(context.ledger, source);
        stream.floor = stream.floor.max(floor);
        stream.confirmed =
            confirmed.map(|heard| Confirmed { through: heard.through.max(known), ..heard });
        if heard.through > known.max(stream.released) {
            self.note_being_behind(context.ledger, source, heard.through);
        }
        let ledger = &mut *context.ledger;
        let stream = self.stream(ledger, source);
        if stream.must_wait() {
            return Vec::new();
        }
        if stream.gate == StreamGate::Closed {
            if let Some(Position { stream: earlier, number }) = after {
                let earlier = self.stream(ledger, &(source.0.clone(), earlier));
                if earlier.released < number {
                    earlier.followers.insert((number, source.1));
                    return Vec::new();
                }
            }
            self.stream(ledger, source).gate = StreamGate::Open;
        }
        let released = self.advance(context, source);
        self.note_release(context, source, &released);
        released
    }

    fn note_release(
        &mut self,
        context: &mut Context,
        source: &StreamKey,
        released: &[StoredMessage],
    ) {
        if !released.is_empty() {
            self.stream(context.ledger, source).released_at = Some(context.wall);
        }
    }

    /// Returns the messages that this one lets through, in order.
    pub fn handle_numbered(
        &mut self,
        context: &mut Context,
        source: &StreamKey,
        Numbered { number, freight, epoch, age, lifetime }: Numbered,
    ) -> Result<Vec<StoredMessage>, Declined> {
        let stream = self.stream(context.ledger, source);
        let key = (source.clone(), number);
        let born = context.now - age;
        // A probe is answered only until something else comes, unless it found gaps.
        let passed = stream.released;
        stream.gaps.take_if(|gaps| gaps.missing.last().is_none_or(|last| *last.end() <= passed));
        let is_next = stream.is_next(number);
        let has_room =
            stream.early_messages < MAX_EARLY_MESSAGES && stream.early_bytes < MAX_EARLY_BYTES;
        if number <= passed
            || stream.is_superseded(number, epoch)
            || !(is_next || has_room)
            || (stream.early_messages > 0 && context.ledger.get(&EARLY, &key).is_some())
        {
            return Ok(Vec::new());
        }
        match self.admit(context, source, number, &freight, born + lifetime) {
            RoomVerdict::Take => {}
            RoomVerdict::Decline => {
                self.declined.insert(source.clone());
                return Err(Declined::Full);
            }
            RoomVerdict::Discard => return Ok(Vec::new()),
        }
        let ledger = &mut *context.ledger;
        let stream = self.stream(ledger, source);
        let arrival = match freight {
            Freight::Message(message) => Arrival::Message(ledger.keep(*message, born).into()),
            Freight::Part { index, bytes, .. } => Arrival::Part(index, ledger.keep_body(bytes)),
            Freight::Void => Arrival::Void,
        };
        if is_next {
            stream.released = number;
            let mut released = Vec::from_iter(self.release(ledger, source, arrival));
            released.extend(self.advance(context, source));
            self.acknowledgements.note_arrival(source, &released, context.now);
            self.note_release(context, source, &released);
            return Ok(released);
        }
        stream.early_messages += 1;
        stream.early_bytes += arrival.bytes();
        ledger.insert(&EARLY, &key, &arrival);
        // One with parts is whole, and so fit to be a dead letter, only once it is released.
        if let Arrival::Message(stored) = arrival
            && stored.message.header.chunks().parts == 0
        {
            self.expiries.add(ledger, stored.expires(), key);
        }
        Ok(Vec::new())
    }

    pub fn handle_probe(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        through: u64,
        probe: Token,
    ) {
        self.acknowledgements.hurry(source);
        let stream = self.stream(ledger, source);
        let mut next = stream.due();
        let window_end = through.min(next + RESEND_WINDOW as u64);
        let span = Span::all().from(&(source.clone(), next)).through(&(source.clone(), window_end));
        let held = ledger.scan(&EARLY, span, usize::MAX).into_iter().map(|((_, number), _)| number);
        let mut missing = Vec::<RangeInclusive<u64>>::new();
        for number in held.chain([window_end + 1]) {
            if number > next && missing.len() < MAX_GAPS {
                missing.push(next..=number - 1);
            }
            next = number + 1;
        }
        stream.gaps = Some(Gaps { probe, missing });
    }

    /// Releases what has become due in an open stream, and in the streams that waited for it.
    fn advance(
        &mut self,
        Context { ledger, troubles, .. }: &mut Context,
        source: &StreamKey,
    ) -> Vec<StoredMessage> {
        let mut released = Vec::new();
        let mut opened = vec![source.1];
        while let Some(id) = opened.pop() {
            let source = (source.0.clone(), id);
            if self.stream(ledger, &source).must_wait() {
                continue;
            }
            while self.releases_left > 0
                && let Some((key, arrival)) = self.next_early(ledger, &source)
            {
                self.releases_left -= 1;
                if let Arrival::Message(stored) = &arrival {
                    self.expiries.cancel(ledger, stored.expires(), key);
                }
                released.extend(self.release(ledger, &source, arrival));
            }
            if self.releases_left == 0 && self.stream(ledger, &source).early_messages > 0 {
                if self.releasing.insert(source.clone()) {
                    ledger.put(&RELEASING, &source, &());
                }
                continue;
            }
            let stream = self.stream(ledger, &source);
            if stream.due() > stream.released + 1 {
                if stream.confirmed.is_none() {
                    let origin = &source.0;
                    let count = stream.due() - 1 - stream.released;
                    troubles.push(format!("up to {count} messages from `{origin}` will not come: they have expired, or this node has gone back in time; the news was written by release 0.1, which could not say which"));
                }
                stream.released = stream.due() - 1;
                stream.release(ledger, Arrival::Void);
            }
            let passed = stream.released;
            let followers: Vec<_> =
                stream.followers.extract_if(.., |(number, _)| *number <= passed).collect();
            for (_, follower) in followers {
                self.stream(ledger, &(source.0.clone(), follower)).gate = StreamGate::Open;
                opened.push(follower);
            }
        }
        released
    }

    /// Takes the lowest early arrival, if nothing live is missing before it.
    fn next_early(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
    ) -> Option<((StreamKey, u64), Arrival)> {
        let stream = self.stream(ledger, source);
        if stream.early_messages == 0 {
            return None;
        }
        let next = stream.released + 1;
        let due = stream.due();
        let span = Span::all().from(&(source.clone(), next)).through(&(source.clone(), due));
        let (key, arrival) = ledger.scan(&EARLY, span, 1).pop()?;
        ledger.delete(&EARLY, &key);
        if key.1 > next {
            // Or the parts of two messages could be taken for those of one.
            stream.release(ledger, Arrival::Void);
        }
        stream.released = key.1;
        stream.early_messages -= 1;
        stream.early_bytes -= arrival.bytes();
        Some((key, arrival))
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let expiries = self.reservations.values().map(|it| it.expires).chain(self.expiries.next());
        let acknowledgements = self.acknowledgements.next_deadline();
        let at_once = self.releasing.first().map(|_| Timestamp::default());
        expiries.chain(acknowledgements).chain(at_once).min()
    }

    /// Gives up the early arrivals whose lifetime has ended.
    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) -> Vec<StoredMessage> {
        self.expire_reservations(ledger, now);
        let due = self.expiries.take_due(ledger, now);
        let expire = |key: (StreamKey, u64)| {
            let Arrival::Message(stored) = ledger.get(&EARLY, &key)? else { return None };
            ledger.put(&EARLY, &key, &Arrival::Void);
            self.stream(ledger, &key.0).early_bytes -= stored.body().bytes;
            Some(*stored)
        };
        due.into_iter().filter_map(expire).collect()
    }

    pub fn finish_round(&mut self, context: &mut Context) {
        self.declined.clear();
        for (source, mut stream) in std::mem::take(&mut self.touched) {
            stream.too_large.retain(|number, _| *number > stream.released);
            self.end_reservations(context.ledger, &source, stream.released);
            self.finish_ends(context.ledger, &source, &mut stream);
            if stream.awaits_word && stream.early_messages > 0 {
                self.ask(context.ledger, &source, &stream);
                self.awaiting_word.insert(source.clone());
            } else {
                self.awaiting_word.remove(&source);
            }
            context.ledger.put(&STREAMS, &source, &stream);
            self.acknowledgements.owe(source, stream.priority, context.now);
        }
        self.acknowledgements.send_due(context);
    }
}
