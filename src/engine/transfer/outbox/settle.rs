//! What an origin does on a destination's word: lets go of what has arrived, and resends what has not.

use bytesize::ByteSize;

use super::{MESSAGES, Outbox, PROBES, first_number, holder};
use crate::engine::transfer::{Context, RESEND_WINDOW};
use crate::ledger::{Durability, Span};
use crate::model::{
    Acknowledgement, Cause, Gaps, ItemKind, NodeName, Position, Reason, StreamId, Token,
};

/// The simulation's few messages must meet it too.
const SETTLED_AT_ONCE: usize = if cfg!(test) { 3 } else { 2000 };

impl Outbox {
    pub fn handle_acknowledgement(
        &mut self,
        context: &mut Context,
        from: &NodeName,
        id: StreamId,
        Acknowledgement { released, gaps, epoch, behind, too_large }: Acknowledgement,
    ) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.destination == *from)
        else {
            return;
        };
        if epoch.is_some_and(|epoch| epoch < stream.epoch) {
            // It is only late, or else the destination has gone back once more.
            return self.audit(context.now, id);
        }
        // Both can be beyond this node's own when it was restored from an old copy.
        stream.epoch = stream.epoch.max(epoch.unwrap_or(0));
        let released = released.min(
            stream
                .refilling
                .as_ref()
                .filter(|_| behind.is_none())
                .map_or(stream.last, |pending| pending.start() - 1),
        );
        if let Some(behind) = behind {
            return self.reopen(context, id, released, behind);
        }
        let gaps = gaps.filter(|gaps| gaps.probe == stream.live.probe_token);
        if epoch.is_some() && released < stream.released && stream.released == stream.last {
            // It is only late, or else a later stream waits there for this one.
            return self.audit(context.now, id);
        }
        let is_far_enough = self.audits.get(&id).is_some_and(|through| released >= *through);
        if gaps.is_some() && is_far_enough {
            self.audits.remove(&id);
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
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let live = |range: std::ops::RangeInclusive<u64>| {
            stream.floor.max(*range.start())..=stream.last.min(*range.end())
        };
        let missing: Vec<_> = gaps.missing.into_iter().flat_map(live).take(RESEND_WINDOW).collect();
        if missing.is_empty() {
            return;
        }
        for number in missing {
            let position = Position { stream: id, number };
            match holder(context.ledger, position) {
                Some((last, stored)) => stream.line_up(context, position, last, &stored),
                None => context.send_empty(stream.heading(id), ItemKind::Message, number),
            }
        }
        stream.live.probe_token = Token::random(&mut self.rng);
        // While resending bears fruit, ask at once for the next window.
        if stream.live.released_at_resend.replace(stream.released) != Some(stream.released) {
            context.send_empty(stream.heading(id), ItemKind::Probe, stream.last);
        }
    }

    /// Lets go of the messages that are acknowledged. If a crash undoes this, a probe brings the same news
    /// again.
    pub(super) fn settle(
        &mut self,
        Context { ledger, now, wall, .. }: &mut Context,
        id: StreamId,
        acknowledged: u64,
    ) {
        let Some(floor) = self.streams.get(&id).map(|stream| stream.floor) else { return };
        let outer = ledger.set_durability(Durability::Deferred);
        let mut released = self.settling.remove(&id).unwrap_or(0).max(acknowledged);
        let most = SETTLED_AT_ONCE.min((released + 1).saturating_sub(floor) as usize);
        let mut settled = 0;
        for (position, stored) in ledger.scan(&MESSAGES, Span::prefix(&id).from(&(id, floor)), most)
        {
            if position.number > released {
                // An acknowledgement that release 0.1 wrote may also confirm parts, which can yet be lost.
                released = released.min(first_number(position, &stored) - 1);
                break;
            }
            self.expiries.cancel(ledger, stored.expires(), position);
            self.forget(ledger, position, &stored);
            ledger.release(stored);
            settled += 1;
            if settled == SETTLED_AT_ONCE && position.number < released {
                self.settling.insert(id, std::mem::replace(&mut released, position.number));
            }
        }
        if let Some(stream) = self.streams.get_mut(&id) {
            self.last_settled.insert(stream.destination.clone(), *now);
            stream.released = released;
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
    }
}
