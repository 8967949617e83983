//! One stream's items in custody, in the order in which they leave.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::Serialize;

use super::key_envelopes::KeyEnvelopes;
use crate::ledger::{BodyRef, Durability, Hold, Ledger, Span, Table};
use crate::model::{Form, Item, ItemKind, Label, NodeName, Parts, Priority, StreamId, Timestamp};

pub const HELD: Table<(u64, Slot), Held> = Table::of_messages("custody_items").not_salvaged();

/// What an item costs on disk and on the wire besides its payload, roughly.
pub const ITEM_OVERHEAD_BYTES: u64 = 1000;

/// An item's number, then 0 for one message, or a serial for a run or a control item.
/// So a probe sorts behind the message whose number it bears.
pub type Slot = (u64, u64);

/// One stream's items in one direction. They leave in order of their slots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Encode, Decode)]
pub struct TrackKey {
    /// 0 for acknowledgements, which are small and free the origin's disk; then by priority.
    #[n(0)]
    pub rank: u8,
    #[n(1)]
    pub origin: NodeName,
    #[n(2)]
    pub destination: NodeName,
    #[n(3)]
    pub stream: StreamId,
}

#[derive(Serialize, Encode, Decode)]
pub struct Track {
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub key: TrackKey,
    #[n(2)]
    pub items: u64,
    #[n(3)]
    pub bytes: u64,
    #[n(4)]
    pub highest: u64,
    /// The slots of its probes and acknowledgements, in order of arrival.
    #[n(5)]
    pub controls: Vec<Slot>,
    #[n(6)]
    pub key_envelopes: KeyEnvelopes,
    /// How many more messages than items its runs hold.
    #[cbor(n(7), default)]
    pub earlier: u64,
    /// How many of its numbers are no application's message.
    #[cbor(n(8), default)]
    uncounted: u64,
    #[serde(skip)]
    #[cbor(skip)]
    pub offered: BTreeSet<Slot>,
    /// Everything below it has been offered.
    #[serde(skip)]
    #[cbor(skip)]
    pub cursor: Slot,
    #[serde(skip)]
    #[cbor(skip)]
    pub last_served: u64,
    #[serde(skip)]
    #[cbor(skip)]
    pub rests_until: Option<Timestamp>,
}

#[derive(Serialize, Encode, Decode)]
pub struct Held {
    #[n(0)]
    kind: ItemKind,
    #[n(1)]
    priority: Priority,
    #[n(2)]
    pub born: Timestamp,
    #[n(3)]
    lifetime: Duration,
    #[n(4)]
    path: Vec<NodeName>,
    #[n(5)]
    pub bytes: u64,
    /// The stored transfer, if it is relayed. This node's own transfers get their content as they leave.
    #[n(6)]
    parts: Option<Hold>,
    /// The key envelope of a sealed transfer, whose parts are then stored without it.
    #[n(7)]
    key_envelope: Option<BodyRef>,
    #[cbor(n(8), default)]
    pub earlier: u8,
    #[cbor(n(9), default)]
    uncounted: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Load {
    /// The transfer layer keeps the content, and supplies it when the item is sent.
    Own {
        bytes: u64,
    },
    Relayed(Parts),
}

impl TrackKey {
    pub fn of(label: &Label) -> Self {
        let is_acknowledgement = label.kind == ItemKind::Acknowledgement;
        Self {
            rank: if is_acknowledgement { 0 } else { 1 + label.priority.rank() },
            origin: label.origin.clone(),
            destination: label.destination.clone(),
            stream: label.stream,
        }
    }
}

impl Track {
    /// A stream may always have a few items here, so that others' backlogs cannot stop it.
    pub fn is_within_window(&self) -> bool {
        const WINDOW_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 128 << 10 };
        self.bytes < WINDOW_BYTES
    }

    pub fn new(id: u64, key: TrackKey) -> Self {
        Self {
            id,
            key,
            items: 0,
            bytes: 0,
            highest: 0,
            controls: Vec::new(),
            key_envelopes: KeyEnvelopes::default(),
            earlier: 0,
            uncounted: 0,
            offered: BTreeSet::new(),
            cursor: (0, 0),
            last_served: 0,
            rests_until: None,
        }
    }

    /// Counts the track's items, with a run counted as each of its messages.
    pub fn count(&self) -> u64 {
        self.items + self.earlier
    }

    /// Counts the applications' messages among its items.
    pub fn messages(&self) -> u64 {
        self.count().saturating_sub(self.controls.len() as u64 + self.uncounted)
    }

    pub fn is_ready(&self) -> bool {
        self.items > self.offered.len() as u64 && self.rests_until.is_none()
    }

    pub fn waiting(&self, ledger: &mut Ledger, limit: usize) -> Vec<(Slot, Held)> {
        let waiting = self.items.saturating_sub(self.offered.len() as u64) as usize;
        let span = Span::prefix(&self.id).from(&(self.id, self.cursor));
        let rows = ledger.scan(&HELD, span, limit.min(waiting));
        rows.into_iter().map(|((_, slot), held)| (slot, held)).collect()
    }

    /// Whether one item has all of these messages, and ends no later than at `last`.
    pub fn holds(&self, ledger: &mut Ledger, numbers: RangeInclusive<u64>, last: u64) -> bool {
        let span = Span::all().from(&(self.id, *numbers.end())).through(&(self.id, last));
        ledger.scan(&HELD, span, usize::MAX).into_iter().any(|((_, (number, _)), held)| {
            held.kind == ItemKind::Message
                && number.saturating_sub(held.earlier.into()) <= *numbers.start()
        })
    }

    /// Returns the bytes added.
    pub fn add(
        &mut self,
        ledger: &mut Ledger,
        slot: Slot,
        label: Label,
        load: Load,
        now: Timestamp,
    ) -> u64 {
        let (bytes, parts, key_envelope) = match load {
            Load::Own { bytes } => (bytes + ITEM_OVERHEAD_BYTES, None, None),
            Load::Relayed(mut parts) => {
                let is_sealed = parts.form == Form::Sealed;
                let key_envelope = is_sealed
                    .then(|| self.key_envelopes.hold(ledger, std::mem::take(&mut parts.header)));
                let body = ledger.keep_body(pack(parts));
                (body.body().bytes, Some(body), key_envelope)
            }
        };
        let Label { kind, priority, age, lifetime, path, earlier, uncounted, .. } = label;
        let held = Held {
            kind,
            priority,
            born: now - age,
            lifetime,
            path,
            bytes,
            parts,
            key_envelope,
            earlier,
            uncounted,
        };
        ledger.insert(&HELD, &(self.id, slot), &held);
        self.items += 1;
        self.earlier += u64::from(earlier);
        self.uncounted += u64::from(uncounted);
        self.bytes += held.charge();
        self.cursor = self.cursor.min(slot);
        held.charge()
    }

    /// Returns the bytes freed. If a crash undoes this, the item is only offered once more.
    pub fn remove(&mut self, ledger: &mut Ledger, slot: Slot) -> u64 {
        self.offered.remove(&slot);
        self.controls.retain(|control| *control != slot);
        ledger.with(Durability::Deferred, |ledger| {
            let Some(held) = ledger.take(&HELD, &(self.id, slot)) else { return 0 };
            let charge = held.charge();
            if let Some(parts) = held.parts {
                ledger.release_body(parts);
            }
            if let Some(key_envelope) = held.key_envelope {
                self.key_envelopes.release(ledger, key_envelope);
            }
            self.items -= 1;
            self.earlier -= u64::from(held.earlier);
            self.uncounted -= u64::from(held.uncounted);
            self.bytes -= charge;
            charge
        })
    }
}

impl Held {
    /// Against the quota. A stream has at most three control items, and they must not keep its messages out.
    fn charge(&self) -> u64 {
        if self.kind == ItemKind::Message { self.bytes } else { 0 }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.born + self.lifetime <= now
    }

    pub fn into_item(
        self,
        ledger: &mut Ledger,
        track: &mut Track,
        slot: Slot,
        now: Timestamp,
    ) -> Item<Load> {
        let cargo = match self.parts {
            Some(parts) => {
                // A damaged one goes on as nothing, and its origin resends it.
                let mut parts: Parts = ledger
                    .body(parts.body())
                    .ok()
                    .and_then(|body| unpack(&body))
                    .unwrap_or_default();
                if let Some(key_envelope) = self.key_envelope {
                    parts.header = track.key_envelopes.bytes(ledger, key_envelope);
                }
                Load::Relayed(parts)
            }
            None => Load::Own { bytes: self.bytes },
        };
        let key = &track.key;
        let label = Label {
            kind: self.kind,
            origin: key.origin.clone(),
            destination: key.destination.clone(),
            stream: key.stream,
            number: slot.0,
            earlier: self.earlier,
            uncounted: self.uncounted,
            priority: self.priority,
            age: now.since(self.born),
            lifetime: self.lifetime,
            path: self.path,
        };
        Item { label, cargo }
    }
}

/// No upgrade rewrites bodies, so this layout is fixed. What is new about an item belongs in `Held`.
fn pack(Parts { form, header, payload }: Parts) -> Bytes {
    let room = header.len() + payload.as_ref().map_or(0, Bytes::len) + 16;
    let packed = postcard::to_extend(&(form, header, payload), Vec::with_capacity(room));
    packed.expect("it is plain data").into()
}

fn unpack(body: &Bytes) -> Option<Parts> {
    let (form, header, payload): (_, &[u8], Option<&[u8]>) = postcard::from_bytes(body).ok()?;
    let payload = payload.map(|payload| body.slice_ref(payload));
    Some(Parts { form, header: body.slice_ref(header), payload })
}
