//! Spare copies: an origin keeps each application's message until that has ended at its destination,
//! so the loss of the destination loses none.

use std::ops::RangeInclusive;

use super::Outbox;
use crate::engine::transfer::Context;
use crate::ledger::{Durability, Ledger, Span, StoredMessage, Table};
use crate::model::{End, Position, StreamId};

pub const SPARES: Table<Position, StoredMessage> =
    Table::of_messages("outbox_spares").since_format(3);

/// What a spare copy's rows take beside its body, roughly.
const ROW_BYTES: u64 = 400;
const GIVEN_UP_AT_ONCE: usize = 2000;

pub fn bytes_of(stored: &StoredMessage) -> u64 {
    stored.body().bytes + ROW_BYTES
}

impl Outbox {
    /// Keeps a message that its destination has, unless that is known to have ended.
    pub fn keep_spare(&mut self, context: &mut Context, position: Position, stored: StoredMessage) {
        match self.end_at(context.ledger, position) {
            Some(end) => self.end_copy(context, stored, end),
            None => self.add_spare(context.ledger, position, &stored),
        }
    }

    pub(super) fn add_spare(
        &mut self,
        ledger: &mut Ledger,
        position: Position,
        stored: &StoredMessage,
    ) {
        let Some(stream) = self.streams.get_mut(&position.stream) else { return };
        ledger.insert(&SPARES, &position, stored);
        stream.spares += 1;
        stream.spare_bytes += bytes_of(stored);
        self.spare_bytes += bytes_of(stored);
        if stream.spares == 1 {
            self.with_spares.insert((stream.opened, position.stream));
        }
        self.changed.insert(position.stream);
    }

    /// Lets go of a message. If it came from another node, that one now hears of its end.
    pub(super) fn end_copy(&self, context: &mut Context, stored: StoredMessage, end: End) {
        let end = if end.is_certain() { end } else { End::Unknown };
        context.copies.end(context.ledger, stored, end);
    }

    pub fn spare(&self, ledger: &mut Ledger, position: Position) -> Option<StoredMessage> {
        ledger.get(&SPARES, &position)
    }

    pub fn spare_count(&self) -> u64 {
        self.with_spares.iter().map(|(_, id)| self.streams[id].spares).sum()
    }

    pub(super) fn spares_in(
        &self,
        ledger: &mut Ledger,
        id: StreamId,
        numbers: &RangeInclusive<u64>,
        limit: usize,
    ) -> Vec<(Position, StoredMessage)> {
        let spares = self.streams.get(&id).map_or(0, |stream| stream.spares);
        let span = Span::all().from(&(id, *numbers.start())).through(&(id, *numbers.end()));
        ledger.scan(&SPARES, span, limit.min(spares as usize))
    }

    pub(super) fn take_spares(
        &mut self,
        ledger: &mut Ledger,
        id: StreamId,
        numbers: &RangeInclusive<u64>,
        limit: usize,
    ) -> Vec<(Position, StoredMessage)> {
        let taken = self.spares_in(ledger, id, numbers, limit);
        for (position, stored) in &taken {
            ledger.delete(&SPARES, position);
            self.count_out_spare(id, bytes_of(stored));
        }
        taken
    }

    pub(super) fn count_out_damaged_spares(&mut self, ledger: &mut Ledger) {
        for position in ledger.take_set_aside(&SPARES) {
            self.count_out_spare(position.stream, 0);
        }
    }

    /// A damaged row's size is unknown, so its bytes go with its stream's last spare copy.
    fn count_out_spare(&mut self, id: StreamId, bytes: u64) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.spares = stream.spares.saturating_sub(1);
        let freed =
            if stream.spares == 0 { stream.spare_bytes } else { bytes.min(stream.spare_bytes) };
        stream.spare_bytes -= freed;
        self.spare_bytes -= freed;
        if stream.spares == 0 {
            self.with_spares.remove(&(stream.opened, id));
        }
        self.changed.insert(id);
    }

    /// Gives up the oldest spare copies while room is short.
    pub fn make_room(&mut self, context: &mut Context) {
        let outer = context.ledger.set_durability(Durability::Deferred);
        let most_bytes = context.room.most_spare_bytes(context.ledger);
        let mut left = GIVEN_UP_AT_ONCE;
        while left > 0
            && self.spare_bytes > most_bytes
            && let Some(&(_, id)) = self.with_spares.first()
        {
            let first = self.streams[&id].live.oldest_spare;
            let Some((position, stored)) =
                self.take_spares(context.ledger, id, &(first..=u64::MAX), 1).pop()
            else {
                // It has older ones again, or its count is wrong.
                self.streams.entry(id).and_modify(|stream| stream.live.oldest_spare = 0);
                if first == 0 {
                    self.count_out_spare(id, 0);
                }
                left -= 1;
                continue;
            };
            self.streams.entry(id).and_modify(|stream| stream.live.oldest_spare = position.number);
            self.end_copy(context, stored, End::Unknown);
            left -= 1;
        }
        context.ledger.set_durability(outer);
        if left < GIVEN_UP_AT_ONCE {
            context.troubles.push(
                "room is short, so the oldest spare copies were given up; their messages are now only at their destinations".into(),
            );
        }
    }
}
