//! An origin's record of how its messages have ended. It is made of stretches, so a message that ends
//! as its neighbours do costs no row.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::stream::Stream;
use super::{LOST, MESSAGES, Outbox, timeline};
use crate::engine::ends::{Stamped, StretchTable, Stretches, length};
use crate::engine::transfer::Context;
use crate::ledger::{Durability, Ledger, Span, Table};
use crate::model::{End, Ends, Mark, MessageId, NodeName, Position, StreamId, Stretch, Timestamp};

/// The stamp of a loss is the epoch in which it was declared.
pub const ENDS: StretchTable<StreamId> = Table::new("outbox_ends").since_format(3);

/// The losses that release 0.2 noted: the last number of each run, and its first.
pub const LOSSES: Table<Position, u64> = Table::new("outbox_losses");
/// The messages that were given up here, although their destination may have them.
pub const GIVEN_UP: Table<Position, MessageId> =
    Table::of_messages("outbox_given_up").since_format(3);

/// The most spare copies that one round lets go of. The simulation's few messages must meet it too.
const ENDED_AT_ONCE: usize = if cfg!(test) { 3 } else { 4000 };
/// An acknowledgement can be lost with a relay, so an origin asks after this long, and then ever more rarely.
const FIRST_QUESTION: Duration = Duration::from_mins(10);
/// After so many questions with no news, a change among the links is no reason for another.
const EAGER_QUESTIONS: u32 = 3;

/// What an origin's streams say of a message.
pub enum Whereabouts {
    InTransit,
    /// Its destination has it, and it has not ended.
    Open(NodeName),
    Ended(NodeName, End),
    Damaged,
    /// The node no longer has its stream.
    Forgotten,
}

/// A message that was given up, and that its destination has after all.
pub struct FoundCopy {
    pub position: Position,
    pub id: MessageId,
}

pub fn stretches(stream: StreamId) -> Stretches<'static, StreamId> {
    Stretches { table: &ENDS, stream }
}

/// Nobody followed the messages that release 0.2 had seen released, so their ends are unknown.
pub fn follow_from_now(ledger: &mut Ledger, id: StreamId, stream: &mut Stream) {
    if stream.ended.is_none() {
        stream.ended = Some(stream.released);
        ledger.with(Durability::Deferred, |ledger| {
            if stream.released > 0 {
                let unknown = Stamped { numbers: 1..=stream.released, end: End::Unknown, stamp: 0 };
                stretches(id).fill(ledger, unknown, |_| true);
            }
            stream.save(ledger, id);
        });
    }
}

/// Answers a destination's question with a page of the record.
pub fn record(ledger: &mut Ledger, id: StreamId, asked: Mark) -> Ends {
    let numbers = asked.count + 1..=Position::MAX_NUMBER;
    let page = stretches(id).overlapping(ledger, &numbers, Ends::MAX_STRETCHES);
    Ends {
        since: asked.count,
        through: Mark { count: page.last().map_or(asked.count, |it| *it.numbers.end()), ..asked },
        has_more: page.len() == Ends::MAX_STRETCHES,
        stretches: page.into_iter().filter(|it| it.end.is_certain()).map(Stretch::from).collect(),
    }
}

impl Outbox {
    pub fn whereabouts(&self, ledger: &mut Ledger, position: Position) -> Whereabouts {
        let Some(stream) = self.streams.get(&position.stream) else {
            return Whereabouts::Forgotten;
        };
        let at = stream.destination.clone();
        let end = self.end_at(ledger, position);
        if let Some(end) = end.filter(|end| end.is_certain()) {
            Whereabouts::Ended(at, end)
        } else if ledger.get(&MESSAGES, &position).is_some()
            || stream.awaits_refill(position.number)
        {
            Whereabouts::InTransit
        } else if ledger.get(&LOST, &position).is_some() {
            Whereabouts::Damaged
        } else if stream.epoch > 0 && was_lost(ledger, position) {
            Whereabouts::Ended(at, End::Lost)
        } else {
            match end {
                Some(end) => Whereabouts::Ended(at, end),
                None if position.number <= stream.released => Whereabouts::Open(at),
                // It was given up before it arrived, and that is too long ago.
                None => Whereabouts::Forgotten,
            }
        }
    }

    pub(super) fn end_at(&self, ledger: &mut Ledger, position: Position) -> Option<End> {
        Some(stretches(position.stream).at(ledger, position.number)?.end)
    }

    /// Gives a time by which this node knew that a message was processed.
    pub fn time_of_end(&self, ledger: &mut Ledger, position: Position) -> Option<Timestamp> {
        timeline::time_of(ledger, position)
    }

    /// Replaces whatever the record says of these numbers.
    pub(super) fn set_end(
        &mut self,
        ledger: &mut Ledger,
        id: StreamId,
        numbers: RangeInclusive<u64>,
        end: End,
    ) {
        self.clear_end(ledger, id, &numbers);
        let Some(stream) = self.streams.get_mut(&id).filter(|_| !numbers.is_empty()) else {
            return;
        };
        stream.ended = stream.ended.map(|ended| ended + length(&numbers));
        let stamp = if end == End::Lost { stream.epoch.into() } else { 0 };
        stretches(id).fill(ledger, Stamped { numbers, end, stamp }, |other| other.stamp == stamp);
    }

    pub(super) fn clear_end(
        &mut self,
        ledger: &mut Ledger,
        id: StreamId,
        numbers: &RangeInclusive<u64>,
    ) {
        if let Some(stream) = self.streams.get_mut(&id) {
            let cleared = stretches(id).cut(ledger, numbers);
            stream.ended = stream.ended.map(|ended| ended.saturating_sub(cleared));
            self.changed.insert(id);
        }
    }

    /// A dead letter's note is going, and its message must not then pass for delivered.
    pub fn forget_fate(&mut self, ledger: &mut Ledger, position: Position) {
        if self.end_at(ledger, position).is_none_or(|end| !end.is_certain() && end != End::Lost)
            && self.spare(ledger, position).is_none()
        {
            self.set_end(
                ledger,
                position.stream,
                position.number..=position.number,
                End::Forgotten,
            );
        }
    }

    /// Notes the end of messages that never left this node.
    pub fn note_local_end(&mut self, context: &mut Context, id: StreamId, ended: Stretch) {
        let outer = context.ledger.set_durability(Durability::Deferred);
        let mut news = None;
        self.note_end(context, id, ended, &mut news, &mut { usize::MAX });
        news.into_iter().for_each(|news| timeline::note(context.ledger, id, news, context.wall));
        context.ledger.set_durability(outer);
    }

    /// Takes in a destination's news. If a crash undoes this, the same news comes again.
    pub(super) fn hear_ends(&mut self, context: &mut Context, id: StreamId, mut news: Ends) {
        let outer = context.ledger.set_durability(Durability::Deferred);
        let mut left = ENDED_AT_ONCE;
        let mut processed = None;
        news.stretches.retain(|ended| {
            left == 0 || !self.note_end(context, id, ended.clone(), &mut processed, &mut left)
        });
        processed.into_iter().for_each(|it| timeline::note(context.ledger, id, it, context.wall));
        context.ledger.set_durability(outer);
        if !news.stretches.is_empty() {
            self.unread.insert(id, news);
            return;
        }
        self.unread.remove(&id);
        let Some(stream) = self.streams.get_mut(&id) else { return };
        self.lives.insert(stream.destination.clone(), news.through.life);
        let known = if stream.heard.life == news.through.life { stream.heard.count } else { 0 };
        let follows_on = news.since <= known;
        if follows_on && stream.heard != news.through && news.through.count >= known {
            stream.heard = news.through;
            self.changed.insert(id);
        }
        if news.has_more || !follows_on {
            self.audit(context.now, id);
        }
    }

    /// Says whether it got through them all. `processed` grows to cover those that are news.
    fn note_end(
        &mut self,
        context: &mut Context,
        id: StreamId,
        Stretch { numbers, end }: Stretch,
        processed: &mut Option<RangeInclusive<u64>>,
        left: &mut usize,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(&id) else { return true };
        // Both can be beyond this node's own when it was restored from an old copy.
        let numbers = *numbers.start()..=stream.last.min(*numbers.end());
        let end = if matches!(end, End::Lost | End::Forgotten) { End::Unknown } else { end };
        let stands = |known: End| known.is_certain() || !end.is_certain();
        for mut gap in stretches(id).gaps(context.ledger, numbers, stands) {
            let spares = self.take_spares(context.ledger, id, &gap, *left);
            *left -= spares.len();
            if let Some((last, _)) = spares.last().filter(|_| *left == 0) {
                gap = *gap.start()..=last.number;
            }
            self.set_end(context.ledger, id, gap.clone(), end);
            self.streams.entry(id).and_modify(|stream| stream.live.fruitless_questions = 0);
            if end == End::Missing {
                // Another store of that name has confirmed these, and this one never had them.
                self.lose_spares(context, id, spares);
            } else {
                spares.into_iter().for_each(|(_, stored)| self.end_copy(context, stored, end));
            }
            if end.is_certain() {
                self.find(context, id, &gap, end != End::Removed);
            }
            if end == End::Processed {
                let known = processed.take().unwrap_or(gap.clone());
                *processed = Some(*known.start().min(gap.start())..=*known.end().max(gap.end()));
            }
            if *left == 0 {
                return false;
            }
        }
        true
    }

    /// Forgets that messages were given up, and with `is_there` has their dead letters taken back.
    pub(super) fn find(
        &mut self,
        context: &mut Context,
        id: StreamId,
        numbers: &RangeInclusive<u64>,
        is_there: bool,
    ) {
        let span = Span::all().from(&(id, *numbers.start())).through(&(id, *numbers.end()));
        for (position, id) in context.ledger.scan(&GIVEN_UP, span, usize::MAX) {
            context.ledger.delete(&GIVEN_UP, &position);
            self.findings.found.extend(is_there.then_some(FoundCopy { position, id }));
        }
    }

    /// Decides when a stream is next asked about, after an acknowledgement.
    pub(super) fn await_ends(&mut self, now: Timestamp, id: StreamId) {
        match self.streams.get(&id).filter(|stream| stream.awaits_ends()) {
            Some(stream) => {
                let wait = FIRST_QUESTION * (1 << stream.live.fruitless_questions.min(10));
                self.awaited.insert(id, now + wait);
            }
            None => _ = self.awaited.remove(&id),
        }
    }

    pub(super) fn ask_soon(&mut self, now: Timestamp) {
        for (id, at) in &mut self.awaited {
            if self.streams[id].live.fruitless_questions < EAGER_QUESTIONS {
                *at = (*at).min(now + super::PROBES.first);
                self.streams.entry(*id).and_modify(|stream| stream.live.is_asked_early = true);
            }
        }
    }

    pub(super) fn ask_for_ends(&mut self, now: Timestamp) {
        for (id, _) in Vec::from_iter(self.awaited.extract_if(.., |_, at| *at <= now)) {
            if let Some(stream) = self.streams.get_mut(&id) {
                stream.live.fruitless_questions +=
                    u32::from(!std::mem::take(&mut stream.live.is_asked_early));
            }
            self.audit(now, id);
        }
    }
}

fn was_lost(ledger: &mut Ledger, position: Position) -> bool {
    let next = ledger.scan(&LOSSES, Span::prefix(&position.stream).from(&position), 1).pop();
    next.is_some_and(|(_, first)| first <= position.number)
}
