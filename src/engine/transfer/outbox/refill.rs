//! Fills a reopened stream: with the messages that an archive still has, and else with a note of their loss.

use std::ops::RangeInclusive;

use super::{MESSAGES, Outbox};
use crate::engine::transfer::{Context, Setback};
use crate::ledger::{Ledger, Span, StoredMessage, Table};
use crate::model::{ItemKind, NodeName, Position, StreamId};

/// The floor passes a longer run, which costs a round trip.
const MAX_VOIDS: u64 = 1000;

/// Numbers that their destination has lost: the last of each run, and its first. No two runs overlap.
pub const LOSSES: Table<Position, u64> = Table::new("outbox_losses");

pub struct LostRun {
    pub at: NodeName,
    pub stream: StreamId,
    pub numbers: RangeInclusive<u64>,
}

/// A message that is not lost: it is to go again, or it had ended before its destination went back.
pub struct Accounted {
    pub numbers: RangeInclusive<u64>,
    pub resend: Option<StoredMessage>,
}

impl Outbox {
    /// The numbers that await `refill`, in the oldest stream that has any.
    pub fn next_refill(&self) -> Option<(StreamId, RangeInclusive<u64>)> {
        let (_, id) = self.refills.first()?;
        Some((*id, self.streams.get(id)?.refilling.clone()?))
    }

    /// The rest of the numbers up to `through` are lost.
    pub fn refill(
        &mut self,
        context: &mut Context,
        id: StreamId,
        accounted: Vec<Accounted>,
        through: u64,
    ) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Some(pending) = stream.refilling.take() else { return };
        stream.refilling = Some(through + 1..=*pending.end()).filter(|rest| !rest.is_empty());
        if stream.refilling.is_none() {
            self.refills.remove(&(stream.opened, id));
        }
        let at = stream.destination.clone();
        let mut next = *pending.start();
        let mut unsent = *pending.start();
        let mut resent = 0;
        for Accounted { numbers, resend } in accounted
            .into_iter()
            .chain([Accounted { numbers: through + 1..=through, resend: None }])
        {
            if next < *numbers.start() {
                let run =
                    LostRun { at: at.clone(), stream: id, numbers: next..=numbers.start() - 1 };
                note_loss(context.ledger, &run);
                self.lost.push(run);
            }
            next = numbers.end() + 1;
            let Some(stored) = resend else { continue };
            let position = Position { stream: id, number: *numbers.end() };
            // It is still here from an earlier refill.
            if let Some(held) = context.ledger.get(&MESSAGES, &position) {
                context.ledger.release(stored);
                self.line_up(context, position, &held);
            } else {
                self.hold(context, position, &stored);
                resent += 1;
            }
            if let Some(stream) = self.streams.get(&id)
                && unsent > *pending.start()
                && numbers.start().saturating_sub(unsent) <= MAX_VOIDS
            {
                (unsent..*numbers.start()).for_each(|number| {
                    context.send_empty(stream.heading(id), ItemKind::Message, number)
                });
            }
            unsent = next;
        }
        Setback::note_refill(context, at, resent);
        self.raise_floor(context.ledger, id);
        self.probe_by(context.now, id);
    }

    pub fn take_lost(&mut self) -> Vec<LostRun> {
        std::mem::take(&mut self.lost)
    }
}

fn note_loss(ledger: &mut Ledger, LostRun { stream, numbers, .. }: &LostRun) {
    let mut first = *numbers.start();
    let mut last = *numbers.end();
    for (end, start) in
        ledger.scan(&LOSSES, Span::prefix(stream).from(&(*stream, first)), usize::MAX)
    {
        if start <= last {
            first = first.min(start);
            last = last.max(end.number);
            ledger.delete(&LOSSES, &end);
        }
    }
    ledger.put(&LOSSES, &Position { stream: *stream, number: last }, &first);
}

pub(super) fn is_lost(ledger: &mut Ledger, position: Position) -> bool {
    let next = ledger.scan(&LOSSES, Span::prefix(&position.stream).from(&position), 1).pop();
    next.is_some_and(|(_, first)| first <= position.number)
}
