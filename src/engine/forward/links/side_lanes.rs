//! The small batches that go while a link's main lane waits for its receipt.
//!
//! They say nothing of the link's health. If one fails, its items are offered again on any lane.

use super::{Demand, Links, Turn, Unconfirmed};
use crate::engine::forward::{Custody, Supplier};
use crate::ledger::Ledger;
use crate::model::{Batch, Lane, NodeName, Receipt, Status, Timestamp, Token};

/// A side lane takes this much at once. A larger batch on the main lane is a backlog, which that
/// lane carries better alone.
const SMALL_BYTES: u64 = 64 * 1024;

pub struct SideLane {
    turn: Turn,
    unconfirmed: Option<Unconfirmed>,
}

/// When a batch is given up, unless it has had its receipt by then.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SideDoubt {
    pub at: Timestamp,
    neighbour: NodeName,
    lane: Lane,
}

impl SideLane {
    pub fn close(self, custody: &mut Custody) {
        if let Some(batch) = self.unconfirmed {
            batch.take_back(custody);
        }
    }
}

impl Links {
    pub(super) fn begin_side_turn(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        neighbour: &NodeName,
        turn: Turn,
        receipt: Option<Receipt>,
        now: Timestamp,
    ) {
        let Some(link) = self.links.get_mut(neighbour) else { return };
        let earlier = link.sides.insert(turn.lane, SideLane { turn, unconfirmed: None });
        let Some(batch) = earlier.and_then(|side| side.unconfirmed) else { return };
        match receipt.filter(|receipt| receipt.batch == batch.id) {
            Some(receipt) => link.settle(ledger, custody, neighbour, batch, receipt, now),
            None => batch.take_back(custody),
        }
    }

    /// Gives `None` while there is nothing to send. An empty batch closes the lane.
    pub(super) fn offer_on_a_side_lane(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        Demand { neighbour, turn, most_bytes }: Demand,
        now: Timestamp,
        supplier: &mut impl Supplier,
    ) -> Option<Batch> {
        let closing = || Some(Batch::of(Token::default(), Vec::new()));
        let Some(link) = self.links.get_mut(neighbour) else { return closing() };
        let is_free = |side: &&mut SideLane| side.turn == turn && side.unconfirmed.is_none();
        let Some(side) = link.sides.get_mut(&turn.lane).filter(is_free) else { return closing() };
        let main_batch = link.unconfirmed.as_ref()?;
        if link.health.status != Status::Up || main_batch.bytes() > SMALL_BYTES {
            return None;
        }
        let offer = custody.offer(
            ledger,
            |track| self.map.next_hop(&track.destination, track.stream) == Some(neighbour),
            SMALL_BYTES.min(most_bytes),
            now,
        );
        let (offered, items) = custody.fill(ledger, offer, supplier);
        if items.is_empty() {
            return None;
        }
        let id = Token::random(&mut self.rng);
        let batch = side.unconfirmed.insert(Unconfirmed::new(id, offered, 0, &link.pace, now));
        let (neighbour, lane) = (neighbour.clone(), turn.lane);
        self.side_doubts.insert(SideDoubt { at: batch.doubted, neighbour, lane });
        Some(Batch::of(id, items))
    }

    pub(super) fn close_side_lane(
        &mut self,
        custody: &mut Custody,
        neighbour: &NodeName,
        turn: Turn,
    ) {
        self.close_side_lane_if(custody, neighbour, turn.lane, |side| side.turn == turn);
    }

    pub(super) fn doubt_side_lanes(&mut self, custody: &mut Custody, now: Timestamp) {
        while self.side_doubts.first().is_some_and(|doubt| doubt.at <= now)
            && let Some(SideDoubt { neighbour, lane, .. }) = self.side_doubts.pop_first()
        {
            self.close_side_lane_if(custody, &neighbour, lane, |side| {
                side.unconfirmed.as_ref().is_some_and(|batch| batch.doubted <= now)
            });
        }
    }

    fn close_side_lane_if(
        &mut self,
        custody: &mut Custody,
        neighbour: &NodeName,
        lane: Lane,
        is_over: impl Fn(&SideLane) -> bool,
    ) {
        if let Some(link) = self.links.get_mut(neighbour)
            && link.sides.get(&lane).is_some_and(is_over)
            && let Some(side) = link.sides.remove(&lane)
        {
            side.close(custody);
        }
    }
}
