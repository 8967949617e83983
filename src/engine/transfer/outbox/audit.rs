//! Finds out that a destination has gone back in time, and what that has cost.

use std::collections::btree_map::Entry;

use super::Outbox;
use crate::engine::transfer::Context;
use crate::model::{Behind, NodeName, StreamId, Timestamp, Token};

impl Outbox {
    pub fn destinations(&self) -> impl Iterator<Item = &NodeName> {
        self.bytes.keys()
    }

    /// Checks a destination that has started again. If it has the latest streams that it has confirmed, it has
    /// all of them.
    pub fn audit_all(&mut self, now: Timestamp, destination: &NodeName) {
        let is_begun = |id| self.streams.get(id).is_some_and(|stream| stream.released > 0);
        let streams =
            self.places.iter().filter(|(((node, _), _), id)| node == destination && is_begun(*id));
        let latest = std::collections::BTreeMap::from_iter(
            streams.map(|(((_, priority), _), id)| (*priority, *id)),
        );
        let is_its = |id: &&StreamId| self.streams[*id].destination == *destination;
        let awaited = Vec::from_iter(self.awaited.keys().filter(is_its).copied());
        latest.into_values().chain(awaited).for_each(|id| self.audit(now, id));
        // A word from its earlier life may yet come, and confirm whatever has left by now.
        for (_, id) in self.unsettled.iter().filter(|(((node, _), _), _)| node == destination) {
            if let Some(stream) =
                self.streams.get_mut(id).filter(|it| it.live.offered > it.released)
            {
                stream.live.probe_token = Token::random(&mut self.rng);
                self.audits.insert(*id, stream.live.offered);
            }
        }
    }

    /// Probes a stream, even a settled one, until an answer comes that is certainly later than now.
    pub(super) fn audit(&mut self, now: Timestamp, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if stream.released > 0
            && let Entry::Vacant(audit) = self.audits.entry(id)
        {
            audit.insert(0);
            stream.live.probe_token = Token::random(&mut self.rng);
        }
        self.probe_by(now, id);
    }

    /// Goes back to where the destination is. `refill` then says what is to fill the gap.
    pub(super) fn reopen(
        &mut self,
        context: &mut Context,
        id: StreamId,
        released: u64,
        Behind { since }: Behind,
    ) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.accounted = stream.accounted.max(stream.released);
        if released < stream.released {
            stream.lost_since = since.map(|since| context.wall - since).or(stream.opened_at);
            let through =
                stream.refilling.take().map_or(0, |pending| *pending.end()).max(stream.released);
            stream.refilling = Some(released + 1..=through);
            stream.floor = released + 1;
            self.refills.insert((stream.opened, id));
            stream.released = released;
            self.unsettled.insert(stream.place(), id);
        }
        stream.epoch = stream.epoch.saturating_add(1);
        stream.lost = 0;
        stream.doubted = stream.live.offered;
        stream.live.fruitless_probes = 0;
        stream.save(context.ledger, id);
        let (lane, opened) = stream.place();
        self.audits.remove(&id);
        self.audit(context.now, id);
        if released == 0 {
            // Each would else be found only when the one after it is.
            let earlier = self.places.range((lane.clone(), 0)..(lane, opened)).map(|(_, id)| *id);
            Vec::from_iter(earlier).into_iter().for_each(|id| self.audit(context.now, id));
        }
    }
}
