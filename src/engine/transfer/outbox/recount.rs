//! Makes the streams of a salvaged store agree with the messages that are left.

use std::collections::BTreeMap;

use super::spares::{SPARES, bytes_of};
use super::stream::STREAMS;
use super::{EXPIRIES, LOST, MESSAGES, Outbox, first_number};
use crate::ledger::{Ledger, StoreError, StoredMessage, Timers};
use crate::model::Position;

pub struct Recounted {
    pub kept: u64,
    /// How many messages are gone, by the counts that were last written down.
    pub gone: u64,
    /// Their streams are gone, so nobody can tell whether they arrived.
    pub strays: Vec<StoredMessage>,
}

impl Outbox {
    pub fn recount(ledger: &mut Ledger) -> Result<Recounted, StoreError> {
        let mut streams = BTreeMap::from_iter(ledger.all(&STREAMS));
        let counted: u64 = streams
            .values_mut()
            .map(|stream| {
                (stream.bytes, stream.uncounted, stream.spares, stream.spare_bytes) = (0, 0, 0, 0);
                std::mem::take(&mut stream.messages)
            })
            .sum();
        let mut next = BTreeMap::from_iter(streams.iter().map(|(id, stream)| (*id, stream.floor)));
        let mut timers = Timers::load(ledger, EXPIRIES);
        let mut strays = Vec::new();
        let mark_lost = |ledger: &mut Ledger, stream, numbers: std::ops::Range<u64>| {
            numbers.for_each(|number| ledger.put(&LOST, &Position { stream, number }, &()))
        };
        ledger.visit_all(&MESSAGES, |ledger, position, stored| {
            match streams.get_mut(&position.stream) {
                Some(stream) if (stream.floor..=stream.last).contains(&position.number) => {
                    let due =
                        next.insert(position.stream, position.number + 1).unwrap_or(stream.floor);
                    mark_lost(ledger, position.stream, due..first_number(position, &stored));
                    stream.messages += 1;
                    stream.uncounted += u64::from(!stored.message.header.is_counted());
                    stream.bytes += stored.body().bytes;
                    timers.add(ledger, stored.expires(), position);
                }
                stream => {
                    ledger.delete(&MESSAGES, &position);
                    strays.extend(
                        stream.is_none_or(|stream| position.number > stream.last).then_some(stored),
                    );
                }
            }
        })?;
        ledger.visit_all(&SPARES, |ledger, position, stored| {
            match streams.get_mut(&position.stream).filter(|it| position.number <= it.released) {
                Some(stream) => {
                    stream.spares += 1;
                    stream.spare_bytes += bytes_of(&stored);
                }
                None => ledger.delete(&SPARES, &position),
            }
        })?;
        for (id, stream) in &streams {
            mark_lost(ledger, *id, next[id]..stream.last + 1);
            stream.save(ledger, *id);
        }
        let kept = streams.values().map(|stream| stream.messages).sum();
        Ok(Recounted { kept, gone: counted.saturating_sub(kept), strays })
    }
}
