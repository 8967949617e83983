//! Room for large messages. One gets all that it needs before any of its parts is kept, so the parts
//! of several cannot fill a node together. Its origin has all of it until its last number is released,
//! so room can be taken back at any time.

use std::time::Duration;

use bytesize::ByteSize;
use minicbor::{Decode, Encode};
use serde::Serialize;

use super::stream::Arrival;
use super::{EARLY, Inbox, StreamKey};
use crate::engine::room::{Claim, LargeArrival};
use crate::engine::transfer::Context;
use crate::ledger::{Ledger, Span, Table};
use crate::model::{Freight, Timestamp, Whole};

/// A message is known by the number of its first part.
pub type Start = (StreamKey, u64);

pub const RESERVATIONS: Table<Start, Reservation> = Table::new("inbox_reservations").not_salvaged();

/// After this long with no new part, a large message's room may go to another.
const IDLE: Duration = Duration::from_hours(1);
/// After a message has found no room in its turn, early arrivals get none for this long.
const WANTED_FOR: Duration = Duration::from_mins(1);
const DROPPED_AT_ONCE: usize = 2000;
/// A stream remembers at most this many messages as too large.
const MAX_REFUSALS: usize = 64;

#[derive(Clone, Copy, Default, Serialize, Encode, Decode)]
pub struct Reservation {
    /// The message's own number. Parts that release 0.1 wrote tell neither that nor its size, so both then grow
    /// as parts come.
    #[n(0)]
    last: u64,
    #[n(1)]
    bytes: u64,
    #[n(2)]
    held: u64,
    #[n(3)]
    pub expires: Timestamp,
    #[n(4)]
    heard: Timestamp,
}

impl Reservation {
    pub fn awaited_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.held)
    }
}

pub enum RoomVerdict {
    Take,
    /// The item is to wait at the neighbour.
    Decline,
    Discard,
}

impl Inbox {
    /// The room that is promised to the parts that are yet to come.
    pub fn promised_bytes(&self) -> u64 {
        self.reservations.values().map(Reservation::awaited_bytes).fold(0, u64::saturating_add)
    }

    /// Decides whether there is room for a number that is neither released nor held yet.
    pub(super) fn admit(
        &mut self,
        context: &mut Context,
        source: &StreamKey,
        number: u64,
        freight: &Freight,
        expires: Timestamp,
    ) -> RoomVerdict {
        let stream = self.stream(context.ledger, source);
        let is_next = stream.is_next(number);
        // Even a full node must take what early arrivals wait for, to be rid of them.
        let frees_others = is_next && (stream.early_messages > 0 || !stream.followers.is_empty());
        let claim = match freight {
            _ if !is_next => Claim::Intake,
            Freight::Message(message) => Claim::of_arrival(&message.header),
            Freight::Part { of: Some(Whole { is_reply: true, .. }), .. } => Claim::Settling,
            Freight::Part { .. } => Claim::Arrival,
            Freight::Void => Claim::Settling,
        };
        let is_full = |context: &Context, claim| {
            !frees_others && context.room.shortage(context.ledger, claim).is_some()
        };
        // What is declined holds up the probe behind it, and only a probe fills a gap or opens a gate.
        let not_now = if is_next || self.declined.contains(source) {
            RoomVerdict::Decline
        } else {
            RoomVerdict::Discard
        };
        let is_crowded_out = !is_next
            && self.wanted_room.as_ref().is_some_and(|(_, at)| context.now.since(*at) < WANTED_FOR);
        let (before, size, whole) = match freight {
            Freight::Part { index, bytes, of } => (*index, bytes.len() as u64, *of),
            Freight::Message(message) if message.header.chunks().parts > 0 => {
                (message.header.chunks().parts, message.payload.body.len() as u64, None)
            }
            _ if is_crowded_out || is_full(context, claim) => {
                if is_next {
                    self.clear_for(context, &(source.clone(), number));
                }
                return not_now;
            }
            _ => {
                self.wanted_room.take_if(|((of, first), _)| (&*of, *first) == (source, number));
                return RoomVerdict::Take;
            }
        };
        let start = (source.clone(), number.saturating_sub(before.into()));
        let known = self.reservations.get(&start).copied().unwrap_or_default();
        let (last, bytes) = match (freight, whole) {
            (_, Some(whole)) => (start.1 + u64::from(whole.parts), whole.bytes),
            (Freight::Part { .. }, None) => (number + 1, (u64::from(before) + 1) * size),
            (_, None) => (number, 0),
        };
        let stream = self.stream(context.ledger, source);
        let largest = context.room.largest_message(context.ledger);
        if whole.is_some() && bytes > largest && stream.too_large.len() < MAX_REFUSALS {
            stream.too_large.insert(last, largest);
        }
        if stream.too_large.contains_key(&last) {
            return RoomVerdict::Discard;
        }
        if is_crowded_out && known.bytes == 0 {
            return not_now;
        }
        let more = bytes.saturating_sub(known.bytes);
        let wanted_bytes = more.saturating_add(self.promised_bytes());
        let large = LargeArrival { claim, bytes, wanted_bytes };
        if more > 0 && (bytes > largest || !context.room.can_promise(context.ledger, &large)) {
            if is_next && bytes <= largest {
                self.clear_for(context, &start);
            }
            context.troubles.push(match whole {
                Some(_) => format!(
                    "a message of {} from `{}` waits for room here",
                    ByteSize(bytes),
                    source.0
                ),
                None => format!(
                    "a large message from `{}` waits for room here, and may never fit",
                    source.0
                ),
            });
            if whole.is_none() && (bytes > largest || self.reservations.len() > 1) {
                self.evict(context.ledger, &start);
                return RoomVerdict::Decline;
            }
            return not_now;
        }
        // It has its room, unless something else has filled the disk.
        if is_full(context, Claim::Settling) {
            if is_next {
                self.clear_for(context, &start);
            }
            return not_now;
        }
        self.wanted_room.take_if(|(wanted, _)| *wanted == start);
        let last = last.max(known.last);
        let bytes = bytes.max(known.bytes);
        self.set_reservation(
            context.ledger,
            &start,
            Some(Reservation { last, bytes, held: known.held + size, expires, heard: context.now }),
        );
        RoomVerdict::Take
    }

    /// A message whose turn it is comes before all that is early, and before one that is idle.
    fn clear_for(&mut self, context: &mut Context, due: &Start) {
        self.wanted_room = Some((due.clone(), context.now));
        for (start, reservation) in self.reservations.clone() {
            let is_early = self.stream(context.ledger, &start.0).released < start.1;
            if start != *due && (is_early || context.now.since(reservation.heard) >= IDLE) {
                self.evict(context.ledger, &start);
            }
        }
        self.drop_early(context.ledger, Span::all(), DROPPED_AT_ONCE);
    }

    fn set_reservation(&mut self, ledger: &mut Ledger, start: &Start, new: Option<Reservation>) {
        match new {
            Some(new) => {
                ledger.put(&RESERVATIONS, start, &new);
                self.reservations.insert(start.clone(), new);
            }
            None => {
                ledger.delete(&RESERVATIONS, start);
                self.reservations.remove(start);
            }
        }
    }

    /// Frees all that has come of a message, as if none of it had.
    fn evict(&mut self, ledger: &mut Ledger, start @ (source, first): &Start) {
        let Some(&Reservation { last, .. }) = self.reservations.get(start) else { return };
        self.set_reservation(ledger, start, None);
        let stream = self.stream(ledger, source);
        if stream.partial.is_some() && stream.released_whole() + 1 == *first {
            stream.released = stream.released_whole();
            stream.release(ledger, Arrival::Void);
        }
        self.drop_early(
            ledger,
            Span::all().from(start).through(&(source.clone(), last)),
            usize::MAX,
        );
    }

    /// A probe has them sent again.
    pub(super) fn drop_early(&mut self, ledger: &mut Ledger, span: Span, most: usize) {
        for (key, arrival) in ledger.scan(&EARLY, span, most) {
            ledger.delete(&EARLY, &key);
            let stream = self.stream(ledger, &key.0);
            stream.early_messages -= 1;
            stream.early_bytes -= arrival.bytes();
            match arrival {
                Arrival::Message(stored) => {
                    self.expiries.cancel(ledger, stored.expires(), key);
                    ledger.release(*stored);
                }
                Arrival::Part(_, body) => ledger.release_body(body),
                Arrival::Void => {}
            }
        }
    }

    pub(super) fn expire_reservations(&mut self, ledger: &mut Ledger, now: Timestamp) {
        let expired = self
            .reservations
            .iter()
            .filter(|(_, it)| it.expires <= now)
            .map(|(start, _)| start.clone());
        Vec::from_iter(expired).iter().for_each(|start| self.evict(ledger, start));
    }

    /// Ends the reservations of the messages that a stream has passed.
    pub(super) fn end_reservations(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        released: u64,
    ) {
        let begun = self.reservations.range((source.clone(), 0)..=(source.clone(), released));
        let ended = begun.filter(|(_, it)| it.last <= released).map(|(start, _)| start.clone());
        Vec::from_iter(ended).iter().for_each(|start| self.set_reservation(ledger, start, None));
    }
}
