//! This node's side of each of its links: whether it is up, and the batch that is out on its main lane.

mod side_lanes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::side_lanes::{SideDoubt, SideLane};
use super::custody::Offered;
use super::link_map::LinkMap;
use super::pace::Pace;
use super::{Custody, Supplier};
use crate::ledger::{AnyTable, Ledger, Table};
use crate::model::{
    Batch, Capabilities, Lane, LinkState, NodeName, Receipt, Status, Timestamp, Token,
};
use crate::topology::Topology;

const REST_AFTER_DECLINE: Duration = Duration::from_secs(1);

pub const PAUSED_LINKS: Table<(), BTreeSet<NodeName>> = Table::new("paused_links");
pub const TABLES: &[&dyn AnyTable] = &[&PAUSED_LINKS];

/// The right to a lane's next batch. Each new turn ends the one before, so a request that lingers
/// on a dead connection cannot take what a live one is waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    lane: Lane,
    token: Token,
}

impl Turn {
    pub fn random(lane: Lane, rng: &mut fastrand::Rng) -> Self {
        Self { lane, token: Token::random(rng) }
    }
}

/// A link's request for its next batch.
pub struct Demand<'a> {
    pub neighbour: &'a NodeName,
    pub turn: Turn,
    /// The most bytes that the link can take at once.
    pub most_bytes: u64,
}

/// What an operator wants to know of a link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Health {
    pub status: Status,
    pub last_success: Option<Timestamp>,
    pub last_error: Option<(Timestamp, String)>,
    pub next_attempt: Option<Timestamp>,
    pub items_sent: u64,
}

/// Why a link is not in use, and when that is to be tried again.
pub struct Loss {
    pub cause: String,
    pub retry_in: Option<Duration>,
}

struct Unconfirmed {
    id: Token,
    items: Vec<Offered>,
    map_changes: u64,
    sent: Timestamp,
    doubted: Timestamp,
}

impl Unconfirmed {
    fn new(id: Token, items: Vec<Offered>, map_changes: u64, pace: &Pace, now: Timestamp) -> Self {
        let batch = Self { id, items, map_changes, sent: now, doubted: now };
        Self { doubted: now + pace.timeout(batch.bytes()), ..batch }
    }

    fn bytes(&self) -> u64 {
        self.items.iter().map(|item| item.bytes).sum()
    }

    fn take_back(self, custody: &mut Custody) {
        self.items.into_iter().for_each(|item| custody.take_back(item, None));
    }
}

#[derive(Default)]
struct Link {
    health: Health,
    turn: Turn,
    unconfirmed: Option<Unconfirmed>,
    /// How many of the map's changes the neighbour has confirmed.
    told: u64,
    pace: Pace,
    sides: BTreeMap<Lane, SideLane>,
}

pub struct Links {
    pub map: LinkMap,
    links: BTreeMap<NodeName, Link>,
    doubts: BTreeSet<(Timestamp, NodeName)>,
    side_doubts: BTreeSet<SideDoubt>,
    announced: u64,
    pub(super) rng: fastrand::Rng,
}

impl Links {
    pub fn new(
        me: &NodeName,
        topology: &Arc<Topology>,
        mut rng: fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        Self {
            map: LinkMap::new(me.clone(), topology.clone(), rng.fork(), now),
            links: topology
                .neighbours(me)
                .map(|neighbour| (neighbour.clone(), Link::default()))
                .collect(),
            doubts: BTreeSet::new(),
            side_doubts: BTreeSet::new(),
            announced: 0,
            rng,
        }
    }

    pub fn reconfigure(&mut self, custody: &mut Custody, topology: &Arc<Topology>, now: Timestamp) {
        let neighbours = BTreeSet::from_iter(topology.neighbours(&self.map.me).cloned());
        for gone in Vec::from_iter(
            self.links.keys().filter(|neighbour| !neighbours.contains(*neighbour)).cloned(),
        ) {
            let unconfirmed = self.take_unconfirmed(&gone);
            self.links.remove(&gone).unwrap_or_default().start_over(custody, unconfirmed);
        }
        neighbours
            .into_iter()
            .for_each(|neighbour| self.links.entry(neighbour).or_default().told = 0);
        self.map.reconfigure(topology.clone(), now);
        // So that every link looks again at what goes its way.
        self.announced = 0;
    }

    pub fn healths(&self) -> impl Iterator<Item = (&NodeName, &Health)> {
        self.links.iter().map(|(neighbour, link)| (neighbour, &link.health))
    }

    /// Every neighbour, if the map has changed since this was last asked.
    pub fn take_untold(&mut self) -> Vec<NodeName> {
        let has_changed =
            std::mem::replace(&mut self.announced, self.map.changes()) != self.map.changes();
        self.links.keys().take_while(|_| has_changed).cloned().collect()
    }

    fn set_status(&mut self, neighbour: &NodeName, status: Status, now: Timestamp) {
        if let Some(link) =
            self.links.get_mut(neighbour).filter(|link| link.health.status != status)
        {
            link.health.status = status;
            tracing::info!(%neighbour, "link {status}");
            self.map.report(neighbour, status, now);
        }
    }

    pub fn note_success(&mut self, neighbour: &NodeName, now: Timestamp) {
        if let Some(Link { health, .. }) = self.links.get_mut(neighbour) {
            health.last_success = Some(now);
            health.next_attempt = None;
        }
    }

    /// Says whether the neighbour must be told something again. Its outdated report may be of a node
    /// that has started with a slower clock, and must hear of its earlier life to be believed.
    pub fn learn(&mut self, neighbour: &NodeName, states: Vec<LinkState>, now: Timestamp) -> bool {
        let missed = states.into_iter().filter_map(|state| self.map.learn(state, now)).min();
        let Some((missed, link)) = missed.zip(self.links.get_mut(neighbour)) else { return false };
        link.told = link.told.min(missed - 1);
        if let Some(batch) = &mut link.unconfirmed {
            batch.map_changes = batch.map_changes.min(missed - 1);
        }
        true
    }

    fn take_unconfirmed(&mut self, neighbour: &NodeName) -> Option<Unconfirmed> {
        let batch = self.links.get_mut(neighbour)?.unconfirmed.take()?;
        self.doubts.remove(&(batch.doubted, neighbour.clone()));
        Some(batch)
    }

    /// The neighbour is ready for a batch, and says what became of the last one.
    pub fn begin_turn(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        neighbour: &NodeName,
        turn: Turn,
        receipt: Option<Receipt>,
        now: Timestamp,
    ) {
        if !turn.lane.is_main() {
            return self.begin_side_turn(ledger, custody, neighbour, turn, receipt, now);
        }
        self.set_status(neighbour, Status::Up, now);
        self.note_success(neighbour, now);
        let unconfirmed = self.take_unconfirmed(neighbour);
        let Some(link) = self.links.get_mut(neighbour) else { return };
        link.turn = turn;
        match (unconfirmed, receipt) {
            (Some(batch), Some(receipt)) if batch.id == receipt.batch => {
                link.told = batch.map_changes;
                link.pace.note(batch.bytes(), now.since(batch.sent));
                link.settle(ledger, custody, neighbour, batch, receipt, now);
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
        loss: Loss,
        now: Timestamp,
    ) {
        if let Some(turn) = turn.filter(|turn| !turn.lane.is_main()) {
            return self.close_side_lane(custody, neighbour, turn);
        }
        if self.links.get(neighbour).is_none_or(|link| turn.is_some_and(|turn| turn != link.turn)) {
            return;
        }
        let unconfirmed = self.take_unconfirmed(neighbour);
        if let Some(link) = self.links.get_mut(neighbour) {
            link.turn = Turn::default();
            link.start_over(custody, unconfirmed);
            link.health.last_error = Some((now, loss.cause));
            link.health.next_attempt = loss.retry_in.map(|wait| now + wait);
        }
        self.set_status(neighbour, Status::Down, now);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let on_a_side_lane = self.side_doubts.first().map(|doubt| doubt.at);
        self.doubts.first().map(|(at, _)| *at).into_iter().chain(on_a_side_lane).min()
    }

    /// A silent link counts as down, so its items may take another way. A late receipt still counts.
    pub fn tick(&mut self, custody: &mut Custody, now: Timestamp) {
        self.doubt_side_lanes(custody, now);
        while self.doubts.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, neighbour)) = self.doubts.pop_first()
        {
            if let Some(Link { unconfirmed: Some(batch), health, .. }) =
                self.links.get_mut(&neighbour)
            {
                batch.items.iter().for_each(|item| custody.take_back(item.clone(), None));
                health.last_error =
                    Some((now, format!("no answer for {:?}", now.since(batch.sent))));
            }
            self.set_status(&neighbour, Status::Down, now);
        }
    }

    /// Gives a link's next batch, or `None` while there is nothing to say. A turn that is over gets an empty
    /// batch.
    pub fn offer(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        demand: Demand,
        now: Timestamp,
        supplier: &mut impl Supplier,
    ) -> Option<Batch> {
        let Demand { neighbour, turn, most_bytes } = demand;
        if !turn.lane.is_main() {
            return self.offer_on_a_side_lane(ledger, custody, demand, now, supplier);
        }
        let id = Token::random(&mut self.rng);
        let Some(link) = self
            .links
            .get(neighbour)
            .filter(|link| link.turn == turn && link.unconfirmed.is_none())
        else {
            return Some(Batch::of(id, Vec::new()));
        };
        let link_states = self.map.since(link.told);
        // The first batch goes empty, and so measures the round trip.
        let room = if link.pace.is_measured() || link_states.is_empty() {
            link.pace.batch_bytes().min(most_bytes)
        } else {
            0
        };
        let offer = custody.offer(
            ledger,
            |track| self.map.next_hop(&track.destination, track.stream) == Some(neighbour),
            room,
            now,
        );
        if offer.is_empty() && link_states.is_empty() {
            return None;
        }
        let (offered, items) = custody.fill(ledger, offer, supplier);
        self.await_receipt(neighbour, id, offered, self.map.changes(), now);
        let capabilities = (!link_states.is_empty()).then(Capabilities::own);
        Some(Batch { id, items, link_states, capabilities })
    }

    /// An answer for a long poll that has run out. Its receipt shows that the neighbour lived on.
    pub fn offer_nothing(&mut self, neighbour: &NodeName, turn: Turn, now: Timestamp) -> Batch {
        let id = Token::random(&mut self.rng);
        if let Some(link) =
            self.links.get(neighbour).filter(|link| link.turn == turn && link.unconfirmed.is_none())
        {
            self.await_receipt(neighbour, id, Vec::new(), link.told, now);
        }
        Batch::of(id, Vec::new())
    }

    fn await_receipt(
        &mut self,
        neighbour: &NodeName,
        id: Token,
        items: Vec<Offered>,
        map_changes: u64,
        now: Timestamp,
    ) {
        if let Some(link) = self.links.get_mut(neighbour) {
            let batch = Unconfirmed::new(id, items, map_changes, &link.pace, now);
            self.doubts.insert((batch.doubted, neighbour.clone()));
            link.unconfirmed = Some(batch);
        }
    }
}

impl Link {
    /// Takes in the receipt for a batch, on whichever lane that went.
    fn settle(
        &mut self,
        ledger: &mut Ledger,
        custody: &mut Custody,
        neighbour: &NodeName,
        batch: Unconfirmed,
        receipt: Receipt,
        now: Timestamp,
    ) {
        let count = |item: &Offered| 1 + u64::from(item.earlier);
        let declined = receipt.declined.iter().filter_map(|(at, _)| batch.items.get(*at));
        let offered: u64 = batch.items.iter().map(count).sum();
        self.health.items_sent += offered.saturating_sub(declined.map(count).sum());
        if let Some((_, cause)) = receipt.declined.first() {
            self.health.last_error = Some((now, cause.explain(neighbour)));
        }
        custody.settle(ledger, batch.items, receipt, now + REST_AFTER_DECLINE);
    }

    fn start_over(&mut self, custody: &mut Custody, unconfirmed: Option<Unconfirmed>) {
        self.told = 0;
        if let Some(batch) = unconfirmed {
            self.pace = Pace::default();
            batch.take_back(custody);
        }
        std::mem::take(&mut self.sides).into_values().for_each(|side| side.close(custody));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Says whether there was any news.
    fn tell(from: &mut Links, to: &mut Links, now: Timestamp) -> bool {
        let link = from.links.get_mut(&to.map.me).unwrap();
        let news = from.map.since(std::mem::replace(&mut link.told, from.map.changes()));
        let is_news = !news.is_empty();
        to.learn(&from.map.me, news, now);
        is_news
    }

    fn ship_and_shore() -> Arc<Topology> {
        let file = "nodes.ship.listen = '127.0.0.1:1'\nnodes.shore.listen = '127.0.0.1:2'\n\
            links = [{ from = 'ship', to = 'shore' }]";
        Arc::new(Topology::parse(file).unwrap())
    }

    #[test]
    fn a_wrong_report_cannot_raise_a_version_beyond_what_envelopes_may_state() {
        let most = crate::model::Position::MAX_NUMBER;
        let now = Timestamp(5000);
        let rng = fastrand::Rng::with_seed(0);
        let mut ship = Links::new(&"ship".parse().unwrap(), &ship_and_shore(), rng, now);
        let own = ship.map.since(0).pop().unwrap();
        ship.map.learn(LinkState { version: most, ..own }, now);
        assert!(ship.map.since(0).pop().unwrap().version <= most);
    }

    #[test]
    fn every_start_of_a_neighbour_shows_whatever_its_clock_says() {
        let topology = ship_and_shore();
        let mut rng = fastrand::Rng::with_seed(0);
        let mut start = |name: &str, clock| {
            Links::new(&name.parse().unwrap(), &topology, rng.fork(), Timestamp(clock))
        };
        let mut ship = start("ship", 5000);
        let mut starts = BTreeSet::from([0]);
        for clock in [5000, 5000, 1000, 1000, 9000, u64::MAX, u64::MAX] {
            let mut shore = start("shore", clock);
            let now = Timestamp(clock);
            while tell(&mut shore, &mut ship, now) | tell(&mut ship, &mut shore, now) {}
            assert!(starts.insert(ship.map.start_of(&shore.map.me)), "unseen at {clock}");
        }
    }
}
