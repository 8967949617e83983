//! What an origin's archive has for the numbers that a destination has lost.

use super::entry::Carried;
use super::{Archive, BodyState, Direction};
use crate::engine::record::State;
use crate::engine::transfer::{Accounted, Pending};
use crate::ledger::{Ledger, Span, StoredMessage, Table};
use crate::model::{Header, MessageId, Position, Repeat, Role, Timestamp};

/// The messages that went under another number than that in their id, each with the birth and the header that it had then.
pub const CARRIED: Table<Position, (MessageId, Timestamp, Box<Header>)> =
    Table::of_messages("archive_carried");

/// The simulation's few messages must meet it too.
const PAGE: usize = if cfg!(test) { 3 } else { 500 };

impl Archive {
    /// For an exchange's copy, or a message that is sent once more.
    pub fn note_carried(
        &mut self,
        ledger: &mut Ledger,
        position: Position,
        stored: &StoredMessage,
    ) {
        let id = stored.message.id;
        let header = &stored.message.header;
        let Some(entry) = self.touch(ledger, id) else { return };
        let sending = header.sending;
        let to = header.to.clone();
        let replaces_original = sending.is_original() && header.forwarder().is_none();
        let is_outdated = |other: &mut Carried| {
            (other.sending, &other.to) == (sending, &to)
                || (replaces_original && other.replaces_original)
        };
        entry
            .carried
            .extract_if(.., is_outdated)
            .for_each(|earlier| ledger.delete(&CARRIED, &earlier.position));
        entry.carried.push(Carried { position, sending, to, replaces_original });
        ledger.put(&CARRIED, &position, &(id, stored.born, header.clone()));
    }

    /// For the first of these numbers, up to the one that it gives.
    pub fn account_for(
        &mut self,
        ledger: &mut Ledger,
        pending: &Pending,
        wall: Timestamp,
    ) -> (Vec<Accounted>, u64) {
        let (stream, numbers) = (pending.stream, pending.numbers.clone());
        let span = Span::all().from(&(stream, *numbers.start())).through(&(stream, *numbers.end()));
        let (own, through) = self.entries.ids_in(ledger, stream, numbers, PAGE);
        let own = own.into_iter().map(|id| (id.position.number, id, None));
        let carried = Vec::from_iter(
            ledger
                .scan(&CARRIED, span, PAGE)
                .into_iter()
                .map(|(at, (id, born, header))| (at.number, id, Some((born, header)))),
        );
        let through = carried.get(PAGE - 1).map_or(through, |(last, ..)| through.min(*last));
        let mut sent = Vec::from_iter(
            own.chain(carried)
                .filter(|(number, ..)| *number <= through && pending.is_open(*number)),
        );
        sent.sort_by_key(|(number, ..)| *number);
        (
            sent.into_iter()
                .filter_map(|(number, id, header)| self.account(ledger, number, id, header, wall))
                .collect(),
            through,
        )
    }

    /// `None` for one that is lost.
    fn account(
        &mut self,
        ledger: &mut Ledger,
        number: u64,
        id: MessageId,
        header: Option<(Timestamp, Box<Header>)>,
        wall: Timestamp,
    ) -> Option<Accounted> {
        let (_, entry) = self.get(ledger, id)?;
        // Such an entry is of a copy that came back by an exchange, and is addressed to this node.
        if header.is_none() && entry.direction == Direction::Received {
            return None;
        }
        let was_redriven = header.is_none() && entry.carried.iter().any(|it| it.replaces_original);
        let (born, header) = header.unwrap_or_else(|| (entry.born, entry.header.clone().into()));
        let numbers = number.saturating_sub(header.chunks().parts.into())..=number;
        let sending = header.sending;
        match header.role {
            _ if was_redriven || (entry.reply.is_some() && sending.is_original()) => {
                Some(Accounted { numbers, resend: None })
            }
            // Its dead letter is lost too, and must not come back as a message that runs.
            Role::OneWay if entry.has_ended_as(sending) => {
                let has_failed =
                    matches!(entry.state(&header.to.node, None), Some(State::DeadLettered { .. }));
                (!has_failed).then_some(Accounted { numbers, resend: None })
            }
            Role::OneWay if entry.body == BodyState::Kept => {
                let mut stored = self.touch(ledger, id)?.again(Repeat::Refill, sending, wall);
                (stored.born, stored.message.header) =
                    (born, Header { repeat: Some(Repeat::Refill), ..*header }.into());
                Some(Accounted { numbers, resend: Some(ledger.share(&stored)) })
            }
            // Only its caller knows whether a call may run twice.
            _ => None,
        }
    }
}
