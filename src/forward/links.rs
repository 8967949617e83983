//! This node's side of each of its links: whether it is up, and the one batch that is out on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::custody::Offered;
use super::link_map::LinkMap;
use super::{Custody, Load};
use crate::ledger::Ledger;
use crate::model::{Batch, Item, NodeName, Receipt, Status, Timestamp, Token};
use crate::topology::Topology;

const MAX_BATCH_BYTES: u64 = 1 << 20;
const REST_AFTER_DECLINE: Duration = Duration::from_secs(1);

/// The right to a link's next batch. Each new turn ends the one before, so a request that lingers
/// on a dead connection cannot take what a live one is waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn(Token);

impl Turn {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        Self(Token::random(rng))
    }
}

struct Unconfirmed {
    id: Token,
    items: Vec<Offered>,
    map_changes: u64,
}

struct Link {
    status: Status,
    turn: Turn,
    unconfirmed: Option<Unconfirmed>,
    /// How many of the map's changes the neighbour has confirmed.
    told: u64,
}

pub struct Links {
    pub map: LinkMap,
    links: BTreeMap<NodeName, Link>,
    announced: u64,
    rng: fastrand::Rng,
}

impl Links {
    pub fn new(
        me: &NodeName,
        topology: &Arc<Topology>,
        rng: fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        let down =
            || Link { status: Status::Down, turn: Turn::default(), unconfirmed: None, told: 0 };
        Self {
            map: LinkMap::new(me.clone(), topology.clone(), now),
            links: topology.neighbours(me).map(|neighbour| (neighbour.clone(), down())).collect(),
            announced: 0,
            rng,
        }
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&NodeName, Status)> {
        self.links.iter().map(|(neighbour, link)| (neighbour, link.status))
    }

    /// Every neighbour, if the map has changed since this was last asked.
    pub fn take_untold(&mut self) -> Vec<NodeName> {
        let has_changed =
            std::mem::replace(&mut self.announced, self.map.changes()) != self.map.changes();
        self.links.keys().take_while(|_| has_changed).cloned().collect()
    }

    fn set_status(&mut self, neighbour: &NodeName, status: Status, now: Timestamp) {
        if let Some(link) = self.links.get_mut(neighbour).filter(|link| link.status != status) {
            link.status = status;
            tracing::info!(%neighbour, "link {status}");
            self.map.report(neighbour, status, now);
        }
    }

    /// The neighbour is ready for a batch, and says what became of the last one.
    pub fn begin_turn(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        neighbour: &NodeName,
        (turn, receipt): (Turn, Option<Receipt>),
        now: Timestamp,
    ) {
        self.set_status(neighbour, Status::Up, now);
        let Some(link) = self.links.get_mut(neighbour) else { return };
        link.turn = turn;
        match (link.unconfirmed.take(), receipt) {
            (Some(batch), Some(receipt)) if batch.id == receipt.batch => {
                link.told = batch.map_changes;
                let declined = BTreeMap::from_iter(receipt.declined);
                for (index, item) in batch.items.into_iter().enumerate() {
                    if declined.contains_key(&index) {
                        custody.take_back(item, Some(now + REST_AFTER_DECLINE));
                    } else {
                        custody.let_go(ledger, item);
                    }
                }
            }
            // It may have restarted, and know nothing.
            (unconfirmed, _) => link.start_over(custody, unconfirmed),
        }
    }

    /// The link has failed, unless a later turn has shown otherwise.
    pub fn lose(
        &mut self,
        custody: &mut Custody,
        neighbour: &NodeName,
        turn: Option<Turn>,
        now: Timestamp,
    ) {
        let Some(link) = self.links.get_mut(neighbour) else { return };
        if turn.is_none_or(|turn| turn == link.turn) {
            link.turn = Turn::default();
            let unconfirmed = link.unconfirmed.take();
            link.start_over(custody, unconfirmed);
            self.set_status(neighbour, Status::Down, now);
        }
    }

    /// `None` while there is nothing to say. A turn that is over gets an empty batch.
    /// `fill` gives an item its cargo, unless it is no longer needed.
    pub fn offer(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        neighbour: &NodeName,
        turn: Turn,
        now: Timestamp,
        mut fill: impl FnMut(&mut Ledger, Item<Load>) -> Option<Item>,
    ) -> Option<Batch> {
        let id = Token::random(&mut self.rng);
        let is_its_turn = |link: &&mut Link| link.turn == turn && link.unconfirmed.is_none();
        let Some(link) = self.links.get_mut(neighbour).filter(is_its_turn) else {
            return Some(Batch { id, items: Vec::new(), link_states: Vec::new() });
        };
        let map = &self.map;
        let goes_this_way =
            |destination: &NodeName, stream| map.next_hop(destination, stream) == Some(neighbour);
        let offer = custody.offer(
            ledger,
            |track| goes_this_way(&track.destination, track.stream),
            MAX_BATCH_BYTES,
            now,
        );
        let link_states = map.since(link.told);
        if offer.is_empty() && link_states.is_empty() {
            return None;
        }
        let (mut offered, mut items) = (Vec::new(), Vec::new());
        for (place, item) in offer {
            match fill(ledger, item) {
                Some(item) => {
                    offered.push(place);
                    items.push(item);
                }
                None => custody.let_go(ledger, place),
            }
        }
        link.unconfirmed = Some(Unconfirmed { id, items: offered, map_changes: map.changes() });
        Some(Batch { id, items, link_states })
    }

    /// An answer for a long poll that has run out. Its receipt shows that the neighbour lived on.
    pub fn offer_nothing(&mut self, neighbour: &NodeName, turn: Turn) -> Batch {
        let id = Token::random(&mut self.rng);
        if let Some(link) = self.links.get_mut(neighbour).filter(|link| link.turn == turn) {
            link.unconfirmed.get_or_insert(Unconfirmed {
                id,
                items: Vec::new(),
                map_changes: link.told,
            });
        }
        Batch { id, items: Vec::new(), link_states: Vec::new() }
    }
}

impl Link {
    fn start_over(&mut self, custody: &mut Custody, unconfirmed: Option<Unconfirmed>) {
        self.told = 0;
        for item in unconfirmed.into_iter().flat_map(|batch| batch.items) {
            custody.take_back(item, None);
        }
    }
}
