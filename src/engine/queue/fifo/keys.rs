//! Order by key. Each key has one head, the only one of its entries that can be handed out, and the
//! heads have a table of their own. So what waits behind a stuck key is never read or held.

use minicbor::{Decode, Encode};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{ENTRIES, PARKED, Place, Queue};
use crate::engine::queue::Entry;
use crate::ledger::{Durability, Ledger, Span, Table};
use crate::model::Name;
use crate::topology::Order;

pub const KEYS: Table<QueueKey, Key> = Table::new("queue_keys").not_salvaged();
pub const BY_KEY: Table<(Name, KeyDigest, Place), ()> =
    Table::new("queue_key_entries").not_salvaged();
pub const HEADS: Table<(Name, Place), KeyDigest> = Table::new("queue_heads").not_salvaged();

const INDEXED_AT_ONCE: usize = 1000;
/// A search for a key's head looks at more entries than can be leased ahead of it.
const LOOKED_AT: usize = 64;

type KeyDigest = [u8; 16];
/// A queue, and one key in it.
type QueueKey = (Name, KeyDigest);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Key {
    /// It has no entry before this, which spares a search the rows that were deleted lately.
    #[n(0)]
    floor: Place,
    #[n(1)]
    head: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum KeyIndex {
    /// A backlog from before the order is being indexed, and this is how far that has come.
    #[n(0)]
    Below(#[n(0)] Place),
    #[n(1)]
    Complete,
}

fn key_of(entry: &Entry) -> KeyDigest {
    let digest = Sha256::digest(entry.stored.message.header.key.as_str());
    *digest.first_chunk().expect("SHA-256 is longer")
}

impl Queue {
    /// Says whether that is a change.
    pub fn set_order(&mut self, order: Order) -> bool {
        if std::mem::replace(&mut self.order, order) == order {
            return false;
        }
        self.cursors.clear();
        self.returned.clear();
        self.unplaced.clear();
        self.is_drained = false;
        let start = if self.depth() == 0 { KeyIndex::Complete } else { KeyIndex::Below((0, 0)) };
        self.key_index.get_or_insert(start);
        true
    }

    pub fn is_indexing(&self) -> bool {
        matches!(self.key_index, Some(KeyIndex::Below(_)))
    }

    /// One step of indexing a backlog. What has been indexed flows meanwhile.
    pub fn index_more(&mut self, ledger: &mut Ledger, name: &Name) {
        let Some(KeyIndex::Below(next)) = self.key_index else { return };
        let span = Span::prefix(name).from(&(name.clone(), next)).before(&(name.clone(), PARKED));
        let page = ledger.scan(&ENTRIES, span, INDEXED_AT_ONCE);
        let after = |((_, (rank, serial)), _): &((Name, Place), Entry)| {
            KeyIndex::Below((*rank, serial + 1))
        };
        self.key_index = Some(page.last().map_or(KeyIndex::Complete, after));
        page.iter().for_each(|((_, place), entry)| self.index(ledger, name, *place, entry));
    }

    pub fn drop_unused_index(&mut self) {
        if self.order != Order::Key && self.depth() == 0 {
            self.key_index = None;
        }
    }

    fn is_indexed(&self, place: Place) -> bool {
        match self.key_index {
            Some(KeyIndex::Complete) => place.0 != PARKED,
            Some(KeyIndex::Below(next)) => place < next,
            None => false,
        }
    }

    pub fn index(&mut self, ledger: &mut Ledger, name: &Name, place: Place, entry: &Entry) {
        if !self.is_indexed(place) {
            return;
        }
        let key = (name.clone(), key_of(entry));
        ledger.insert(&BY_KEY, &(name.clone(), key.1, place), &());
        match ledger.get(&KEYS, &key) {
            None => {
                ledger.insert(&KEYS, &key, &Key { floor: place, head: place });
                self.promote(ledger, &key, place);
            }
            // It is more urgent than the head.
            Some(old) if place < old.head => {
                let state = Key { floor: old.floor.min(place), ..old };
                ledger.put(&KEYS, &key, &state);
                if !self.is_leased(old.head) {
                    self.choose_head(ledger, &key, state);
                }
            }
            Some(_) => {}
        }
    }

    /// Says whether its key may have another head now.
    pub fn unindex(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        place: Place,
        entry: &Entry,
    ) -> bool {
        self.is_indexed(place) && self.unindex_key(ledger, &(name.clone(), key_of(entry)), place)
    }

    /// Takes an entry that has gone without being read out of the index.
    pub fn unindex_lost(&mut self, ledger: &mut Ledger, name: &Name, place: Place) {
        if let Some(key) = ledger.get(&HEADS, &(name.clone(), place)) {
            self.unindex_key(ledger, &(name.clone(), key), place);
        }
    }

    fn unindex_key(&mut self, ledger: &mut Ledger, key: &QueueKey, place: Place) -> bool {
        ledger.delete(&BY_KEY, &(key.0.clone(), key.1, place));
        let state = ledger.get(&KEYS, key).filter(|state| state.head == place);
        state.map(|state| self.choose_head(ledger, key, state)).is_some()
    }

    /// The next entry of its key may go, though this one is leased.
    pub fn let_pass(&mut self, ledger: &mut Ledger, name: &Name, place: Place) {
        if let Some(key) = ledger.get(&HEADS, &(name.clone(), place)).map(|key| (name.clone(), key))
            && let Some(state) = ledger.get(&KEYS, &key)
        {
            self.choose_head(ledger, &key, state);
        }
    }

    /// The first entry that nobody holds, or else the first.
    fn choose_head(&mut self, ledger: &mut Ledger, key @ (name, digest): &QueueKey, old: Key) {
        let span = Span::prefix(key).from(&(name.clone(), *digest, old.floor));
        let mut places = |limit| {
            ledger.scan(&BY_KEY, span.clone(), limit).into_iter().map(|((_, _, place), ())| place)
        };
        let new = places(1).next().map(|floor| {
            let free =
                self.is_leased(floor).then(|| places(LOOKED_AT).find(|it| !self.is_leased(*it)));
            Key { floor, head: free.flatten().unwrap_or(floor) }
        });
        if new == Some(old) {
            return;
        }
        ledger.delete(&HEADS, &(name.clone(), old.head));
        if self.order == Order::Key {
            self.returned.remove(&old.head);
        }
        let Some(new) = new else { return ledger.delete(&KEYS, key) };
        ledger.put(&KEYS, key, &new);
        self.promote(ledger, key, new.head);
    }

    fn promote(&mut self, ledger: &mut Ledger, (name, key): &QueueKey, head: Place) {
        ledger.insert(&HEADS, &(name.clone(), head), key);
        self.is_drained = false;
        // The cursor moves on only when none of these is left, so they are as few as the leases.
        if self.order == Order::Key && head.1 < self.cursor(head.0) && !self.is_leased(head) {
            self.returned.insert(head);
        }
    }

    pub(super) fn front_by_key(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        limit: usize,
    ) -> Vec<(Place, Entry)> {
        ledger.with(Durability::Deferred, |ledger| {
            while let Some(place) = self.unplaced.pop_first() {
                self.place_again(ledger, name, place);
            }
            while !self.is_drained {
                let heads = self.next_rows(ledger, &HEADS, name, limit);
                self.is_drained = heads.is_empty();
                let read = |(place, key)| {
                    let entry = ledger.get(&ENTRIES, &(name.clone(), place));
                    if entry.is_none() && !self.unindex_key(ledger, &(name.clone(), key), place) {
                        ledger.delete(&HEADS, &(name.clone(), place));
                    }
                    Some((place, entry?))
                };
                let page = Vec::from_iter(heads.into_iter().filter_map(read));
                if !page.is_empty() {
                    return page;
                }
            }
            Vec::new()
        })
    }

    /// Lets an entry whose lease has ended be its key's head again.
    fn place_again(&mut self, ledger: &mut Ledger, name: &Name, place: Place) {
        self.is_drained = false;
        let key = ledger
            .get(&ENTRIES, &(name.clone(), place))
            .map(|entry| (name.clone(), key_of(&entry)));
        if let Some(key) = key
            && let Some(state) = ledger.get(&KEYS, &key).filter(|state| !self.is_leased(state.head))
        {
            self.choose_head(ledger, &key, state);
        }
        if ledger.get(&HEADS, &(name.clone(), place)).is_none() {
            self.returned.remove(&place);
        }
    }
}
