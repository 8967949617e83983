//! What an origin does on a destination's word: lets go of what has arrived, and resends what has not.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::ends::stretches;
use super::{MESSAGES, Outbox, PROBES, first_number, holder};
use crate::engine::transfer::{Context, RESEND_WINDOW};
use crate::ledger::{Durability, Span, StoredMessage};
use crate::model::{
    Acknowledgement, Cause, End, Gaps, ItemKind, NodeName, Position, Reason, StreamId, Token,
};

/// The simulation's few messages must meet it too.
const SETTLED_AT_ONCE: usize = if cfg!(test) { 3 } else { 2000 };

impl Outbox {
    pub fn handle_acknowledgement(
        &mut self,
        context: &mut Context,
        from: &NodeName,
        id: StreamId,
        mut acknowledgement: Acknowledgement,
    ) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.destination == *from)
        else {
            return;
        };
        if acknowledgement.epoch.is_some_and(|epoch| epoch < stream.epoch) {
            // It is only late, or else the destination has gone back once more.
            return self.audit(context.now, id);
        }
        // Both can be beyond this node's own when it was restored from an old copy.
        stream.epoch = stream.epoch.max(acknowledgement.epoch.unwrap_or(0));
        stream.is_told_of_ends = acknowledgement.ends.is_some();
        let is_asked_anew = std::mem::replace(&mut stream.live.question, acknowledgement.question)
            != acknowledgement.question;
        let ends = acknowledgement.ends.take();
        if let Some(kept) = acknowledgement.kept {
            self.take_back_losses(context, id, kept);
        }
        let has_more = ends.as_ref().is_some_and(|ends| ends.has_more);
        let has_question = acknowledgement.question.is_some();
        // An answer ends an audit, and the news in it may begin the next.
        self.end_audit(id, &acknowledgement, has_more || has_question);
        if let Some(ends) = ends {
            self.hear_ends(context, id, ends);
        }
        self.hear_position(context, from, id, acknowledgement);
        if has_question && is_asked_anew {
            self.audit(context.now, id);
        }
        self.await_ends(context.now, id);
    }

    fn end_audit(&mut self, id: StreamId, answer: &Acknowledgement, goes_on: bool) {
        let Some(stream) = self.streams.get(&id).filter(|_| !goes_on) else { return };
        let is_fresh = answer.gaps.as_ref().is_some_and(|it| it.probe == stream.live.probe_token);
        let is_far_enough = self.audits.get(&id).is_some_and(|through| answer.released >= *through);
        if is_fresh && is_far_enough && answer.behind.is_none() && stream.refilling.is_none() {
            self.audits.remove(&id);
        }
    }

    fn hear_position(
        &mut self,
        context: &mut Context,
        from: &NodeName,
        id: StreamId,
        Acknowledgement { released, gaps, epoch, behind, too_large, .. }: Acknowledgement,
    ) {
        let Some(stream) = self.streams.get(&id) else { return };
        let most = stream.refilling.as_ref().map_or(stream.last, |pending| pending.start() - 1);
        if let Some(behind) = behind {
            let released = released.min(stream.last);
            // What was acknowledged must all be settled first, or some of it would go again as new.
            if released.min(most) > stream.released {
                self.settle(context, id, released.min(most));
            }
            if self.streams.get(&id).is_some_and(|stream| stream.settling.is_some()) {
                return self.audit(context.now, id);
            }
            return self.reopen(context, id, released, behind);
        }
        let released = released.min(most);
        let gaps = gaps.filter(|gaps| gaps.probe == stream.live.probe_token);
        if epoch.is_some() && released < stream.released && stream.released == stream.last {
            // It is only late, or else a later stream waits there for this one.
            return self.audit(context.now, id);
        }
        if released > stream.released {
            self.settle(context, id, released);
        }
        for (number, most) in too_large {
            let reason = Reason::new(
                Cause::Refused,
                format_args!(
                    "it is too large for the disk or `disk_quota` of `{from}`, which can take {}",
                    ByteSize(most)
                ),
            );
            self.given_up.push((Position { stream: id, number }, reason));
        }
        if let Some(gaps) = gaps {
            self.resend(context, id, gaps);
        }
    }

    fn resend(&mut self, context: &mut Context, id: StreamId, gaps: Gaps) {
        if let Some(first) = gaps.missing.first() {
            self.give_up_if_unreadable(context, Position { stream: id, number: *first.start() });
        }
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let live = |range: std::ops::RangeInclusive<u64>| {
            stream.floor.max(*range.start())..=stream.last.min(*range.end())
        };
        let missing: Vec<_> = gaps.missing.into_iter().flat_map(live).take(RESEND_WINDOW).collect();
        if missing.is_empty() {
            return;
        }
        let mut swallowed = BTreeMap::new();
        for number in missing {
            let position = Position { stream: id, number };
            match holder(context.ledger, position) {
                // The store that is gone may have had it, and run it.
                Some((last, stored)) if last.number <= stream.doubted && is_unmarked(&stored) => {
                    swallowed.extend(stream.refilling.is_none().then_some((last, stored)));
                }
                Some((last, stored)) => stream.line_up(context, position, last, &stored),
                None => context.send_empty(stream.heading(id), ItemKind::Message, number),
            }
        }
        let has_swallowed = !swallowed.is_empty();
        swallowed
            .into_iter()
            .for_each(|(position, stored)| self.lose_unconfirmed(context, position, stored));
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.live.probe_token = Token::random(&mut self.rng);
        // While resending bears fruit, ask at once for the next window.
        if stream.live.released_at_resend.replace(stream.released) != Some(stream.released)
            || has_swallowed
        {
            context.send_empty(stream.heading(id), ItemKind::Probe, stream.last);
        }
    }

    /// Lets go of the messages that are acknowledged. If a crash undoes this, a probe brings the same news
    /// again.
    pub(super) fn settle(&mut self, context: &mut Context, id: StreamId, acknowledged: u64) {
        let Some(stream) = self.streams.get(&id) else { return };
        let (floor, first, is_told) = (stream.floor, stream.released + 1, stream.is_told_of_ends);
        let outer = context.ledger.set_durability(Durability::Deferred);
        let mut released = stream.confirmed().max(acknowledged);
        let mut left_over = None;
        let most = SETTLED_AT_ONCE.min((released + 1).saturating_sub(floor) as usize);
        let ended = stretches(id).overlapping(context.ledger, &(floor..=released), usize::MAX);
        let mut settled = 0;
        for (position, stored) in
            context.ledger.scan(&MESSAGES, Span::prefix(&id).from(&(id, floor)), most)
        {
            if position.number > released {
                // An acknowledgement that release 0.1 wrote may also confirm parts, which can yet be lost.
                released = released.min(first_number(position, &stored) - 1);
                break;
            }
            self.expiries.cancel(context.ledger, stored.expires(), position);
            self.forget(context.ledger, position, &stored);
            let known = ended.get(ended.partition_point(|it| *it.numbers.end() < position.number));
            match known.filter(|it| it.numbers.contains(&position.number)) {
                Some(known) => self.end_copy(context, stored, known.end),
                None if is_told && stored.message.header.is_from_an_application() => {
                    self.add_spare(context.ledger, position, &stored)
                }
                None => self.end_copy(context, stored, End::Unknown),
            }
            settled += 1;
            if settled == SETTLED_AT_ONCE && position.number < released {
                left_over = Some(std::mem::replace(&mut released, position.number));
            }
        }
        let Context { ledger, now, wall, .. } = context;
        if !is_told {
            for numbers in stretches(id).gaps(ledger, first..=released, |_| true) {
                self.set_end(ledger, id, numbers, End::Unknown);
            }
        }
        if let Some(stream) = self.streams.get_mut(&id) {
            self.last_settled.insert(stream.destination.clone(), *now);
            stream.released = released;
            stream.settling = left_over;
            self.settling.extend(left_over.map(|_| id));
            stream.floor = floor.max(released + 1);
            stream.confirmed_at = Some(*wall);
            stream.save(ledger, id);
            if released == stream.last {
                self.unsettled.remove(&stream.place());
            }
            stream.live.fruitless_probes = 0;
            stream.live.probe_at = None;
            if released < stream.last || self.audits.contains_key(&id) {
                self.probe_by(*now + PROBES.first, id);
            }
        }
        // Only a refill leaves long runs of numbers with no message.
        if self.streams.get(&id).is_some_and(|stream| stream.epoch > 0) {
            self.raise_floor(ledger, id);
        }
        ledger.set_durability(outer);
        self.await_ends(*now, id);
    }
}

/// Whether it is an application's message that a service would not be told to be a repeat.
fn is_unmarked(stored: &StoredMessage) -> bool {
    let header = &stored.message.header;
    header.is_from_an_application() && header.repeat.is_none()
}
