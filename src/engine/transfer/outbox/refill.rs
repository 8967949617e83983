//! Accounts for the numbers that a destination has lost. What had ended stays ended, an archive sends
//! again what it can, and the spare copies of the rest become dead letters.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::ends::{FoundCopy, GIVEN_UP, stretches};
use super::{MESSAGES, Outbox, first_number};
use crate::engine::ends::length;
use crate::engine::transfer::{Context, Setback};
use crate::ledger::{Ledger, Span, StoredMessage};
use crate::model::{
    Confirmed, End, Feedback, ItemKind, Mark, MessageId, NodeName, Position, Repeat, Role,
    StreamId, Token,
};

/// The floor passes a longer run, which costs a round trip.
const MAX_VOIDS: u64 = 1000;
/// The most spare copies and stretches of one step. The simulation's few messages must meet it too.
const PAGE: usize = if cfg!(test) { 3 } else { 500 };

/// What the core has yet to act on.
#[derive(Default)]
pub struct Findings {
    /// The spare copies of messages that their destination has lost.
    pub lost: Vec<StoredMessage>,
    /// Nothing is left of these messages.
    pub lost_runs: Vec<LostRun>,
    pub found: Vec<FoundCopy>,
    pub found_runs: Vec<LostRun>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.lost.len() + self.lost_runs.len() + self.found.len() + self.found_runs.len() == 0
    }
}

pub struct LostRun {
    pub at: NodeName,
    pub stream: StreamId,
    pub numbers: RangeInclusive<u64>,
}

/// A message that an archive accounts for: it is to go again, or it had ended before its destination went back.
pub struct Accounted {
    pub numbers: RangeInclusive<u64>,
    pub resend: Option<StoredMessage>,
}

/// The next numbers that await `refill`.
pub struct Pending {
    pub stream: StreamId,
    pub numbers: RangeInclusive<u64>,
    /// The record knows no end of these, which are in order.
    open: Vec<RangeInclusive<u64>>,
}

impl Pending {
    pub fn is_open(&self, number: u64) -> bool {
        let next = self.open.get(self.open.partition_point(|run| *run.end() < number));
        next.is_some_and(|run| run.contains(&number))
    }
}

fn is_accounted_for(end: End) -> bool {
    end != End::Unknown
}

impl Outbox {
    /// The oldest stream that is being refilled. It waits for word on the earlier ones of its lane, so
    /// that their dead letters are in order.
    pub(super) fn refillable(&self) -> Option<StreamId> {
        let (_, id) = self.refills.iter().find(|(opened, id)| {
            let (lane, _) = self.streams[id].place();
            let mut earlier = self.places.range((lane.clone(), 0)..(lane, *opened));
            !earlier.any(|(_, id)| self.audits.contains_key(id) && self.streams[id].spares > 0)
        })?;
        Some(*id)
    }

    pub fn next_refill(&self, ledger: &mut Ledger) -> Option<Pending> {
        let id = self.refillable()?;
        let all = self.streams.get(&id)?.refilling.clone()?;
        let spares = self.spares_in(ledger, id, &all, PAGE);
        let ends = stretches(id).overlapping(ledger, &all, PAGE);
        let limits = [
            spares.get(PAGE - 1).map(|(position, _)| position.number),
            ends.get(PAGE - 1).map(|stretch| *stretch.numbers.end()),
        ];
        let numbers = *all.start()..=limits.into_iter().flatten().fold(*all.end(), u64::min);
        let open = stretches(id).gaps(ledger, numbers.clone(), is_accounted_for);
        Some(Pending { stream: id, numbers, open })
    }

    /// Accounts for the pending numbers up to `through`. A call that `is_answered` has ended.
    pub fn refill(
        &mut self,
        context: &mut Context,
        id: StreamId,
        accounted: Vec<Accounted>,
        through: u64,
        is_answered: impl Fn(&mut Ledger, MessageId) -> bool,
    ) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Some(pending) = stream.refilling.take() else { return };
        stream.refilling = Some(through + 1..=*pending.end()).filter(|rest| !rest.is_empty());
        if stream.refilling.is_none() {
            self.refills.remove(&(stream.opened, id));
        }
        let at = stream.destination.clone();
        let numbers = *pending.start()..=through;
        let mut spares =
            BTreeMap::from_iter(self.take_spares(context.ledger, id, &numbers, usize::MAX));
        let mut live = Vec::new();
        let mut refilled = 0;
        for Accounted { numbers, resend } in accounted {
            let position = Position { stream: id, number: *numbers.end() };
            let mut spare = spares.remove(&position);
            match resend {
                Some(mut stored) => {
                    stored.ticket = spare.as_mut().and_then(|spare| spare.ticket.take());
                    self.clear_end(context.ledger, id, &numbers);
                    refilled += u64::from(self.send_again(context, position, stored));
                }
                None if spare.is_some() => {
                    self.set_end(context.ledger, id, numbers, End::Processed)
                }
                None => self.set_end(context.ledger, id, numbers, End::Missing),
            }
            spare.into_iter().for_each(|spare| self.end_copy(context, spare, End::Processed));
        }
        let answered =
            spares.extract_if(.., |_, spare| is_answered(context.ledger, spare.message.id));
        for (position, spare) in Vec::from_iter(answered) {
            self.set_end(
                context.ledger,
                id,
                first_number(position, &spare)..=position.number,
                End::Processed,
            );
            self.end_copy(context, spare, End::Processed);
        }
        self.lose_spares(context, id, Vec::from_iter(spares));

        let span = Span::all().from(&(id, *numbers.start())).through(&(id, through));
        for (position, held) in context.ledger.scan(&MESSAGES, span, usize::MAX) {
            live.push(first_number(position, &held)..=position.number);
        }
        let mut next = *numbers.start();
        let mut unkept = 0;
        for run in live.iter().cloned().chain([through + 1..=through]) {
            let between = next..=run.start() - 1;
            for numbers in stretches(id).gaps(context.ledger, between.clone(), is_accounted_for) {
                unkept += length(&numbers);
                self.set_end(context.ledger, id, numbers.clone(), End::Lost);
                self.findings.lost_runs.push(LostRun { at: at.clone(), stream: id, numbers });
            }
            if next > *numbers.start() && !run.is_empty() && length(&between) <= MAX_VOIDS {
                let heading = self.streams[&id].heading(id);
                between.for_each(|number| context.send_empty(heading, ItemKind::Message, number));
            }
            next = run.end() + 1;
        }
        self.report_loss(context, id, unkept + refilled, refilled);
        self.raise_floor(context.ledger, id);
        self.audit(context.now, id);
    }

    /// Says whether the message was not here any more.
    fn send_again(
        &mut self,
        context: &mut Context,
        position: Position,
        stored: StoredMessage,
    ) -> bool {
        let Some(held) = context.ledger.get(&MESSAGES, &position) else {
            self.hold(context, position, &stored);
            return true;
        };
        // It is still here from an earlier refill.
        self.end_copy(context, stored, End::Unknown);
        self.line_up(context, position, &held);
        false
    }

    pub(super) fn lose_spares(
        &mut self,
        context: &mut Context,
        id: StreamId,
        spares: Vec<(Position, StoredMessage)>,
    ) {
        self.report_loss(context, id, spares.len() as u64, 0);
        for (position, stored) in spares {
            self.set_end(
                context.ledger,
                id,
                first_number(position, &stored)..=position.number,
                End::Lost,
            );
            context.ledger.put(&GIVEN_UP, &position, &stored.message.id);
            self.findings.lost.push(stored);
        }
    }

    /// Deals with a message that had left before its destination went back, and is not there now. It
    /// is lost like those that were confirmed, or refilled if this node has an archive.
    pub(super) fn lose_unconfirmed(
        &mut self,
        context: &mut Context,
        position: Position,
        mut stored: StoredMessage,
    ) {
        let header = &mut stored.message.header;
        let is_archived =
            header.feedback.contains(&Feedback::Updates) && header.sender.node == *context.me;
        if is_archived && header.role == Role::OneWay {
            header.repeat = Some(Repeat::Refill);
            context.ledger.put(&MESSAGES, &position, &stored);
            self.line_up(context, position, &stored);
            self.report_loss(context, position.stream, 1, 1);
        } else if let Some((stored, _)) = self.expire(context.ledger, position) {
            self.lose_spares(context, position.stream, vec![(position, stored)]);
        }
    }

    fn report_loss(&mut self, context: &mut Context, id: StreamId, messages: u64, refilled: u64) {
        let Some(stream) = self.streams.get_mut(&id).filter(|_| messages > 0) else { return };
        stream.lost += messages;
        let until = stream.confirmed_at.unwrap_or(context.wall);
        let setback = Setback { messages, since: stream.lost_since, until, refilled };
        setback.report(context, context.me.clone(), stream.destination.clone());
        // The probe that tells the destination of this count must get its answer.
        stream.live.probe_token = Token::random(&mut self.rng);
        self.audits.entry(id).or_insert(0);
        self.changed.insert(id);
    }

    /// A store that had these numbers before their loss was declared has come back.
    pub(super) fn take_back_losses(
        &mut self,
        context: &mut Context,
        id: StreamId,
        kept: Confirmed,
    ) {
        let mut losses = stretches(id).overlapping(context.ledger, &(1..=kept.through), usize::MAX);
        losses.retain(|it| it.end == End::Lost && it.stamp > kept.epoch.into());
        let Some(at) = self.destination(id).cloned().filter(|_| !losses.is_empty()) else { return };
        let mut count = 0;
        for loss in losses {
            let numbers = *loss.numbers.start()..=kept.through.min(*loss.numbers.end());
            count += length(&numbers);
            self.clear_end(context.ledger, id, &numbers);
            self.find(context, id, &numbers, true);
            self.findings.found_runs.push(LostRun { at: at.clone(), stream: id, numbers });
        }
        // What that store has said of them was set aside while they counted as lost.
        self.streams.entry(id).and_modify(|stream| stream.heard = Mark::default());
        Setback::take_back(context, at, count);
    }

    pub fn take_findings(&mut self) -> Findings {
        std::mem::take(&mut self.findings)
    }
}
