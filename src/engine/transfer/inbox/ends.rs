//! Which numbers of a stream have ended at their destination, and what its origin has yet to hear of that.

use std::ops::RangeInclusive;

use super::stream::{Arrival, Stream};
use super::{Inbox, STREAMS, StreamKey};
use crate::engine::ends::{Stamped, StretchTable, Stretches, Survivors, length};
use crate::ledger::{Ledger, Span, StoreError, StoredMessage, Table};
use crate::model::{End, Ends, Mark, Position, Stretch, Ticket};

/// A row's stamp is the count of its stream's changes when it was last changed.
pub const ENDS: StretchTable<StreamKey> = Table::new("inbox_ends").since_format(3);
/// The same stretches, in the order of those stamps.
pub const NEWS: Table<(StreamKey, u64), (RangeInclusive<u64>, End)> =
    Table::new("inbox_news").since_format(3);

/// The stretches that the origin has heard of are joined after so many changes, if there are that many.
const TIDY_EVERY: u64 = if cfg!(test) { 8 } else { 256 };

pub fn stretches(source: &StreamKey) -> Stretches<'static, StreamKey> {
    Stretches { table: &ENDS, stream: source.clone() }
}

/// Nobody followed the messages that release 0.2 took in, so their ends are unknown.
pub fn read_stream(ledger: &mut Ledger, source: &StreamKey) -> Stream {
    let mut stream = ledger.get(&STREAMS, source).unwrap_or_default();
    if stream.ticketed.is_none() {
        let numbers = 1..=stream.released_whole();
        stream.ticketed = Some(*numbers.end());
        add(ledger, source, &mut stream, Stretch { numbers, end: End::Unknown });
    }
    stream
}

/// Says whether any of the numbers had not ended before.
pub fn add(ledger: &mut Ledger, source: &StreamKey, stream: &mut Stream, ended: Stretch) -> bool {
    let changes = stream.changes;
    for numbers in stretches(source).gaps(ledger, ended.numbers, |_| true) {
        stream.ended += length(&numbers);
        stream.changes += 1;
        fill(ledger, source, Stamped { numbers, end: ended.end, stamp: stream.changes });
        stream.is_untidy |= stream.changes.is_multiple_of(TIDY_EVERY);
    }
    stream.changes > changes
}

fn fill(ledger: &mut Ledger, source: &StreamKey, new: Stamped) {
    let (whole, joined) = stretches(source).fill(ledger, new, |_| true);
    joined.iter().for_each(|old| ledger.delete(&NEWS, &(source.clone(), old.stamp)));
    ledger.insert(&NEWS, &(source.clone(), whole.stamp), &(whole.numbers, whole.end));
}

/// The numbers up to `last` that have had no message were given up by their origin.
fn pass_over(ledger: &mut Ledger, source: &StreamKey, stream: &mut Stream, last: u64) {
    let numbers = stream.ticketed.unwrap_or(0) + 1..=last;
    if !numbers.is_empty() {
        stream.ticketed = Some(last);
        add(ledger, source, stream, Stretch { numbers, end: End::Missing });
    }
}

impl Inbox {
    /// Takes the next in order. An application's message gets its ticket, and all else ends here.
    pub(super) fn release(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        arrival: Arrival,
    ) -> Option<StoredMessage> {
        let stream = self.stream(ledger, source);
        let mut stored = stream.release(ledger, arrival)?;
        let header = &stored.message.header;
        let position = Position { stream: source.1, number: stream.released };
        let ticket = Ticket { origin: source.0.clone(), position, parts: header.chunks().parts };
        pass_over(ledger, source, stream, ticket.numbers().start().saturating_sub(1));
        stream.ticketed = Some(position.number);
        if header.is_from_an_application() {
            stored.ticket = Some(ticket);
        } else {
            // They share the end that most messages have, and so a row with their neighbours.
            match stream.unticketed.last_mut() {
                Some(run) if run.end() + 1 == *ticket.numbers().start() => {
                    *run = *run.start()..=position.number
                }
                _ => stream.unticketed.push(ticket.numbers()),
            }
        }
        Some(stored)
    }

    /// After a salvage, it ends the numbers whose messages are gone, so that their origins hear of it.
    pub fn end_the_lost(ledger: &mut Ledger, survivors: &Survivors) -> Result<(), StoreError> {
        ledger.visit_all(&STREAMS, |ledger, source, mut stream| {
            let ticketed = 1..=stream.ticketed.unwrap_or(0);
            for open in stretches(&source).gaps(ledger, ticketed, |_| true) {
                for numbers in survivors.without_ticket(&source.0, source.1, open) {
                    add(ledger, &source, &mut stream, Stretch { numbers, end: End::Missing });
                }
            }
            ledger.put(&STREAMS, &source, &stream);
        })
    }

    pub fn note_end(&mut self, ledger: &mut Ledger, source: &StreamKey, ended: Stretch) {
        let stream = self.stream(ledger, source);
        add(ledger, source, stream, ended);
        self.acknowledgements.hurry(source);
    }

    pub fn end_of(&self, ledger: &mut Ledger, ticket: &Ticket) -> Option<End> {
        let source = (ticket.origin.clone(), ticket.position.stream);
        Some(stretches(&source).at(ledger, ticket.position.number)?.end)
    }

    pub(super) fn finish_ends(&self, ledger: &mut Ledger, source: &StreamKey, stream: &mut Stream) {
        for numbers in std::mem::take(&mut stream.unticketed) {
            add(ledger, source, stream, Stretch { numbers, end: End::Processed });
        }
        pass_over(ledger, source, stream, stream.released_whole());
        if std::mem::take(&mut stream.is_untidy) {
            tidy(ledger, source, stream.heard.map_or(u64::MAX, |mark| self.count_of(mark)));
        }
    }

    fn count_of(&self, mark: Mark) -> u64 {
        if mark.life == self.life { mark.count } else { 0 }
    }

    pub(super) fn news(
        &self,
        ledger: &mut Ledger,
        source: &StreamKey,
        stream: &Stream,
    ) -> Option<Ends> {
        let since = self.count_of(stream.heard?);
        let span = Span::prefix(source).from(&(source.clone(), since + 1));
        let wanted = stream.changes.saturating_sub(since).min(Ends::MAX_STRETCHES as u64);
        let rows = ledger.scan(&NEWS, span, wanted as usize);
        let count = match rows.get(Ends::MAX_STRETCHES - 1) {
            Some(((_, last), _)) => *last,
            None => stream.changes,
        };
        Some(Ends {
            since,
            through: Mark { life: self.life, count },
            stretches: rows
                .into_iter()
                .map(|(_, (numbers, end))| Stretch { numbers, end })
                .collect(),
            has_more: count < stream.changes,
        })
    }
}

/// A stream's row is kept for good, so its exceptions must not pile up. The origin keeps those that it
/// has heard of.
fn tidy(ledger: &mut Ledger, source: &StreamKey, heard: u64) {
    let most = 4 * TIDY_EVERY as usize;
    let first = stretches(source).overlapping(ledger, &(1..=Position::MAX_NUMBER), most);
    if first.len() < TIDY_EVERY as usize {
        return;
    }
    let join = |a: &Stamped, b: &Stamped| {
        a.numbers.end() + 1 == *b.numbers.start() && a.stamp.max(b.stamp) <= heard
    };
    for group in first.chunk_by(join) {
        let [head, .., tail] = group else { continue };
        let numbers = *head.numbers.start()..=*tail.numbers.end();
        stretches(source).cut(ledger, &numbers);
        group.iter().for_each(|old| ledger.delete(&NEWS, &(source.clone(), old.stamp)));
        let joined = Stamped { numbers, end: End::Unknown, stamp: tail.stamp };
        let (whole, _) = stretches(source).fill(ledger, joined, |_| false);
        ledger.insert(&NEWS, &(source.clone(), whole.stamp), &(whole.numbers, whole.end));
    }
}
