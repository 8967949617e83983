//! The items that this node has yet to hand to a neighbour, and the order in which they go.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::runs;
use super::track::{HELD, Held, ITEM_OVERHEAD_BYTES, Load, Slot, Track, TrackKey};
use crate::ledger::{AnyTable, Durability, Ledger, Span, Table};
use crate::model::{Declined, Item, ItemKind, Label, NodeName, Position, Receipt, Timestamp};

const TRACKS: Table<u64, Track> = Table::new("custody_tracks").not_salvaged();

pub const TABLES: &[&dyn AnyTable] = &[&TRACKS, &HELD];

/// A run counts as each of its messages.
const MAX_BATCH_ITEMS: usize = 8000;
const PAGE: usize = 256;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// An item that is out with a neighbour and not yet confirmed.
#[derive(Clone, Serialize, Encode, Decode)]
pub struct Offered {
    #[n(0)]
    key: TrackKey,
    #[n(1)]
    slot: Slot,
    #[n(2)]
    pub bytes: u64,
    /// How many messages of its run come before the last, as in the item's label.
    #[cbor(n(3), default)]
    pub earlier: u8,
}

impl Offered {
    fn numbers(&self) -> RangeInclusive<u64> {
        self.slot.0.saturating_sub(self.earlier.into())..=self.slot.0
    }

    /// A run that this node has made has a slot for each message, and one that it relays has one for all.
    fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        let (last, serial) = self.slot;
        let numbers = if serial == 0 { self.numbers() } else { last..=last };
        numbers.map(move |number| (number, serial))
    }
}

/// Gives this node's own items their content as they leave.
pub trait Supplier {
    /// Gives the item with its content, or `None` if it is no longer needed.
    fn fill(&mut self, ledger: &mut Ledger, item: Item<Load>) -> Option<Item>;
}

#[derive(Default)]
struct Destination {
    tracks: BTreeMap<TrackKey, Track>,
    bytes: u64,
    last_served: u64,
}

pub struct Custody {
    destinations: BTreeMap<NodeName, Destination>,
    pub quota_bytes: u64,
    /// The messages that neighbours have confirmed since this was last emptied.
    pub passed: Vec<Position>,
    turns: u64,
    next_sweep: Timestamp,
    resting: BTreeSet<(Timestamp, TrackKey)>,
    changed: BTreeSet<TrackKey>,
    stirred: BTreeSet<TrackKey>,
}

impl Custody {
    pub fn load(ledger: &mut Ledger, quota_bytes: u64, now: Timestamp) -> Self {
        let mut destinations = BTreeMap::<_, Destination>::new();
        for (_, track) in ledger.all(&TRACKS) {
            let key = track.key.clone();
            let destination = destinations.entry(key.destination.clone()).or_default();
            destination.bytes += track.bytes;
            destination.tracks.insert(key, track);
        }
        Self {
            destinations,
            quota_bytes,
            turns: 0,
            passed: Vec::new(),
            next_sweep: now + SWEEP_INTERVAL,
            resting: BTreeSet::new(),
            changed: BTreeSet::new(),
            stirred: BTreeSet::new(),
        }
    }

    pub fn bytes_for(&self, destination: &NodeName) -> u64 {
        self.destinations.get(destination).map_or(0, |destination| destination.bytes)
    }

    /// Whether so little of this item's stream is held that no quota stops the item.
    pub fn is_within_window(&self, label: &Label) -> bool {
        let destination = self.destinations.get(&label.destination);
        let track = destination.and_then(|it| it.tracks.get(&TrackKey::of(label)));
        track.is_none_or(Track::is_within_window)
    }

    pub fn hold(
        &mut self,
        ledger: &mut Ledger,
        item: Item<Load>,
        now: Timestamp,
    ) -> Result<(), Declined> {
        let Item { label, cargo } = item;
        let key = TrackKey::of(&label);
        self.changed.insert(key.clone());
        let destination = self.destinations.entry(key.destination.clone()).or_default();
        let new_track = || Track::new(ledger.next_serial(), key.clone());
        let track = destination.tracks.entry(key.clone()).or_insert_with(new_track);

        if label.kind == ItemKind::Message {
            let is_resend = *label.numbers().start() <= track.highest;
            // Only a duplicate of what is held now: a later copy may be a resend that is needed.
            if is_resend && track.holds(ledger, label.numbers(), label.number) {
                return Ok(());
            }
            let reserve = if is_resend { self.quota_bytes / 8 } else { 0 };
            let is_over_quota =
                destination.bytes >= self.quota_bytes + reserve && !track.is_within_window();
            let is_full = is_over_quota || track.key_envelopes.is_full();
            if matches!(cargo, Load::Relayed(_)) && is_full {
                return Err(Declined::Full);
            }
            // Runs may overlap, and end in the same number.
            let slot = (label.number, if label.earlier > 0 { ledger.next_serial() } else { 0 });
            track.highest = track.highest.max(label.number);
            destination.bytes += track.add(ledger, slot, label, cargo, now);
        } else {
            // The newest control item says all that older ones did. The oldest probe stays too,
            // or one that follows a growing backlog would never get its turn.
            let kept = usize::from(label.kind == ItemKind::Probe);
            ledger.with(Durability::Deferred, |ledger| {
                if let Some(outdated) = track.controls.get(kept).copied() {
                    destination.bytes -= track.remove(ledger, outdated);
                }
                let slot = (label.number, ledger.next_serial());
                track.controls.push(slot);
                destination.bytes += track.add(ledger, slot, label, cargo, now);
            });
        }
        self.stirred.insert(key);
        Ok(())
    }

    /// The next batch for a link. Destinations take turns, and so do streams of equal priority.
    pub fn offer(
        &mut self,
        ledger: &mut Ledger,
        goes_this_way: impl Fn(&TrackKey) -> bool,
        max_bytes: u64,
        now: Timestamp,
    ) -> Vec<(Offered, Item<Load>)> {
        let mut ready: Vec<_> = (self.destinations.values())
            .flat_map(|destination| {
                destination.tracks.iter().map(move |track| (destination, track))
            })
            .filter(|(_, (key, track))| track.is_ready() && goes_this_way(key))
            .map(|(destination, (key, track))| {
                let turn = if key.rank == 0 { 0 } else { destination.last_served };
                (turn, key.rank, track.last_served, key.clone())
            })
            .collect();
        ready.sort();

        let mut batch = Vec::new();
        let mut room = max_bytes;
        let mut places = MAX_BATCH_ITEMS;
        for (.., key) in ready {
            if room == 0 || places == 0 {
                break;
            }
            self.turns += 1;
            let turn = self.turns;
            let Some(destination) = self.destinations.get_mut(&key.destination) else { continue };
            let Some(track) = destination.tracks.get_mut(&key) else { continue };
            track.last_served = turn;
            if key.rank != 0 {
                destination.last_served = turn;
            }
            while room > 0 && places > 0 {
                let wanted = places.min(1 + (room / ITEM_OVERHEAD_BYTES) as usize).min(PAGE);
                let page = track.waiting(ledger, wanted);
                if page.is_empty() {
                    break;
                }
                for (slot, held) in page {
                    if room == 0 || places == 0 {
                        break;
                    }
                    track.cursor = (slot.0, slot.1 + 1);
                    if held.has_expired(now) {
                        destination.bytes -= track.remove(ledger, slot);
                        self.changed.insert(key.clone());
                    } else if track.offered.insert(slot) {
                        let Held { bytes, earlier, .. } = held;
                        room = room.saturating_sub(bytes);
                        places = places.saturating_sub(1 + usize::from(earlier));
                        batch.push((
                            Offered { key: key.clone(), slot, bytes, earlier },
                            held.into_item(ledger, track, slot, now),
                        ));
                    }
                }
            }
        }
        batch
    }

    /// Gives each item its cargo, and lets go of those that have none any more.
    pub fn fill(
        &mut self,
        ledger: &mut Ledger,
        offer: Vec<(Offered, Item<Load>)>,
        supplier: &mut impl Supplier,
    ) -> (Vec<Offered>, Vec<Item>) {
        let mut places = Vec::<Offered>::new();
        let mut items = Vec::new();
        for (place, item) in offer {
            let Some(mut item) = supplier.fill(ledger, item) else {
                self.let_go(ledger, place);
                continue;
            };
            if let Some((run, last)) = places.last_mut().zip(items.last_mut())
                && run.key == place.key
            {
                let Some(apart) = runs::join(last, item) else {
                    let bytes = run.bytes + place.bytes;
                    let earlier = run.earlier + 1;
                    *run = Offered { bytes, earlier, ..place };
                    continue;
                };
                item = apart;
            }
            places.push(place);
            items.push(item);
        }
        (places, items)
    }

    /// The neighbour has the items on its disk, but for those that it declined.
    pub fn settle(
        &mut self,
        ledger: &mut Ledger,
        items: Vec<Offered>,
        receipt: Receipt,
        rest_until: Timestamp,
    ) {
        let declined = BTreeMap::from_iter(receipt.declined);
        for (index, item) in items.into_iter().enumerate() {
            if declined.contains_key(&index) {
                self.take_back(item, Some(rest_until));
            } else {
                if item.slot.1 == 0 || item.earlier > 0 {
                    let stream = item.key.stream;
                    self.passed.extend(item.numbers().map(|number| Position { stream, number }));
                }
                self.let_go(ledger, item);
            }
        }
    }

    pub fn take_back_all(&mut self, is_meant: impl Fn(&TrackKey) -> bool) {
        let tracks =
            self.destinations.values_mut().flat_map(|destination| destination.tracks.values_mut());
        for track in tracks.filter(|track| is_meant(&track.key)) {
            track.offered.clear();
            track.cursor = Slot::default();
            track.rests_until = None;
        }
    }

    fn let_go(&mut self, ledger: &mut Ledger, item: Offered) {
        let slots = item.slots();
        let key = item.key;
        if let Some(destination) = self.destinations.get_mut(&key.destination)
            && let Some(track) = destination.tracks.get_mut(&key)
        {
            destination.bytes -= slots.map(|slot| track.remove(ledger, slot)).sum::<u64>();
            self.changed.insert(key);
        }
    }

    /// The item is to be offered again, but its stream not before `rest_until`.
    pub fn take_back(&mut self, item: Offered, rest_until: Option<Timestamp>) {
        let slots = item.slots();
        let key = item.key;
        let Some(track) = self.track(&key) else { return };
        for slot in slots {
            track.offered.remove(&slot);
            track.cursor = track.cursor.min(slot);
        }
        if let Some(until) = rest_until {
            track.rests_until = rest_until;
            self.resting.insert((until, key));
        } else {
            self.stirred.insert(key);
        }
    }

    fn track(&mut self, key: &TrackKey) -> Option<&mut Track> {
        self.destinations.get_mut(&key.destination)?.tracks.get_mut(key)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let sweep = (!self.destinations.is_empty()).then_some(self.next_sweep);
        self.resting.first().map(|(until, _)| *until).into_iter().chain(sweep).min()
    }

    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) {
        while let Some((_, key)) = self.resting.first().filter(|(until, _)| *until <= now).cloned()
        {
            self.resting.pop_first();
            if let Some(track) = self.track(&key) {
                track.rests_until = None;
                self.stirred.insert(key);
            }
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.drop_expired(ledger, now);
        }
    }

    /// Frees the disk during a long outage. Origins do the dead-lettering.
    fn drop_expired(&mut self, ledger: &mut Ledger, now: Timestamp) {
        for destination in self.destinations.values_mut() {
            for (key, track) in &mut destination.tracks {
                let page = track.waiting(ledger, MAX_BATCH_ITEMS);
                let expired: Vec<_> =
                    page.iter().filter(|(_, held)| held.has_expired(now)).collect();
                for (slot, _) in &expired {
                    destination.bytes -= track.remove(ledger, *slot);
                    self.changed.insert(key.clone());
                }
                if expired.len() > MAX_BATCH_ITEMS / 2 {
                    self.next_sweep = now;
                }
            }
        }
    }

    /// Writes down the changed counts, and returns the tracks that have something new to offer.
    pub fn finish_round(&mut self, ledger: &mut Ledger) -> BTreeSet<TrackKey> {
        for (id, slot) in ledger.take_set_aside(&HELD) {
            let mut tracks = self
                .destinations
                .values_mut()
                .flat_map(|destination| destination.tracks.values_mut());
            if let Some(track) = tracks.find(|track| track.id == id) {
                track.items -= 1;
                track.offered.remove(&slot);
                track.controls.retain(|control| *control != slot);
                self.changed.insert(track.key.clone());
                self.stirred.insert(track.key.clone());
            }
        }
        ledger.with(Durability::Deferred, |ledger| {
            for key in std::mem::take(&mut self.changed) {
                let Some(destination) = self.destinations.get_mut(&key.destination) else {
                    continue;
                };
                match destination.tracks.get_mut(&key) {
                    Some(track) if track.items > 0 => ledger.put(&TRACKS, &track.id, track),
                    Some(track) => {
                        ledger.delete(&TRACKS, &track.id);
                        // What is left was a damaged row's, whose size is unknown.
                        destination.bytes -= track.bytes;
                        destination.tracks.remove(&key);
                        if destination.tracks.is_empty() {
                            self.destinations.remove(&key.destination);
                        }
                    }
                    None => {}
                }
            }
        });
        std::mem::take(&mut self.stirred)
    }

    /// Says where a message is going, if this node holds it.
    pub fn destination_of(
        &self,
        ledger: &mut Ledger,
        Position { stream, number }: Position,
    ) -> Option<NodeName> {
        let mut tracks =
            self.destinations.values().flat_map(|destination| destination.tracks.values());
        let last = number.saturating_add(u8::MAX.into());
        tracks
            .find(|track| track.key.stream == stream && track.holds(ledger, number..=number, last))
            .map(|track| track.key.destination.clone())
    }

    /// Counts the applications' messages in each track, and says when its first item was born.
    pub fn messages(&self, ledger: &mut Ledger) -> Vec<(&TrackKey, u64, Option<Timestamp>)> {
        let tracks = self.destinations.values().flat_map(|destination| &destination.tracks);
        let tracks = tracks
            .map(|(key, track)| (key, track.messages(), track.id))
            .filter(|(_, messages, _)| *messages > 0);
        tracks
            .map(|(key, messages, id)| {
                (
                    key,
                    messages,
                    ledger.scan(&HELD, Span::prefix(&id), 1).pop().map(|(_, held)| held.born),
                )
            })
            .collect()
    }

    /// The items and bytes held for each destination.
    pub fn backlog(&self) -> impl Iterator<Item = (&NodeName, u64, u64)> {
        self.destinations.iter().map(|(name, destination)| {
            (name, destination.tracks.values().map(Track::count).sum(), destination.bytes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::memory::MemoryStorage;
    use crate::model::{Label, Parts, Priority, StreamId};

    #[test]
    fn a_damaged_run_leaves_the_counts_once_its_stream_is_empty() {
        let storage = MemoryStorage::default();
        let now = Timestamp::default();
        let mut ledger = Ledger::open(Box::new(storage.clone()));
        let mut custody = Custody::load(&mut ledger, u64::MAX, now);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2 {
            let label = Label {
                kind: ItemKind::Message,
                origin: "branch".parse().unwrap(),
                destination: "hq".parse().unwrap(),
                stream: StreamId::random(&mut rng),
                number: 5,
                earlier: 4,
                uncounted: 0,
                priority: Priority::LOWEST,
                age: Duration::ZERO,
                lifetime: Duration::from_hours(1),
                path: Vec::new(),
            };
            let parts = Parts { payload: Some(vec![0; 5000].into()), ..Parts::default() };
            custody.hold(&mut ledger, Item { label, cargo: Load::Relayed(parts) }, now).unwrap();
        }
        custody.finish_round(&mut ledger);
        ledger.commit().unwrap();
        let totals = |custody: &Custody| custody.backlog().map(|it| (it.1, it.2)).next().unwrap();
        let (messages, bytes) = totals(&custody);

        *storage.disk().tables.get_mut("custody_items").unwrap().values_mut().next().unwrap() =
            vec![0];
        assert_eq!(custody.offer(&mut ledger, |_| true, u64::MAX, now).len(), 1);
        custody.finish_round(&mut ledger);
        assert_eq!(totals(&custody), (messages / 2, bytes / 2));
    }
}
