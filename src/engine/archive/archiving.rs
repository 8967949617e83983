//! Keeps this node's archive, and tells other nodes' archives what becomes of their messages here.

use super::{Archive, Arrival, Direction, Event, Labels, Proofs, Updates};
use crate::engine::call::Calls;
use crate::engine::event::{Followed, MessageEvent};
use crate::engine::round::{Round, WakeKey};
use crate::engine::transfer::Outbox;
use crate::ledger::StoredMessage;
use crate::model::{
    CopyId, Extent, Message, MessageId, Milestone, NodeName, Payload, Position, Role, Timestamp,
    Update,
};
use crate::security::Unpacker;

pub struct Archiving {
    pub archive: Archive,
    pub proofs: Proofs,
    pub updates: Updates,
}

impl Archiving {
    pub fn load(round: &mut Round) -> Self {
        let mut archiving = Self {
            archive: Archive::load(&mut round.ledger),
            proofs: Proofs::load(&mut round.ledger),
            updates: Updates::load(&mut round.ledger),
        };
        archiving.reconfigure(round);
        archiving
    }

    pub fn reconfigure(&mut self, round: &mut Round) {
        let settings = round.topology().nodes.get(&round.me).and_then(|node| node.archive.clone());
        self.archive.configure(&round.ledger, settings);
        round.room.archive_bytes = self.archive.totals().bytes;
        round.has_archive = self.archive.is_in_use();
    }

    /// `labels` are those that were read before it was sealed.
    pub fn keep(
        &mut self,
        round: &mut Round,
        stored: &StoredMessage,
        direction: Direction,
        labels: Option<Labels>,
    ) {
        let (Some(settings), Message { id, header, .. }) =
            (self.archive.settings(), &stored.message)
        else {
            return;
        };
        let request =
            if let Role::Reply { relates_to, .. } = header.role { Some(relates_to) } else { None };
        if !header.is_from_an_application() && request.is_none() {
            return;
        }
        let labels = labels
            .or_else(|| {
                read_start(round, stored)
                    .map(|(start, extent)| Labels::of(&start, extent, settings))
            })
            .unwrap_or_default();
        if let Some(request) = request {
            let Some(request) = self.archive.touch(&mut round.ledger, request) else { return };
            request.reply = Some(*id);
        }
        if direction == Direction::Received
            && let Some(known) = self.archive.touch_if_repeated(&mut round.ledger, *id)
        {
            // An exchange's copy has come by a second way, or its origin has sent it again.
            if known.direction == Direction::Received {
                known.tallies.add(header.sending, 1);
            }
            return;
        }
        self.archive.add(
            &mut round.ledger,
            Arrival { stored, direction, labels, at: round.wall, kept_since: round.now },
        );
    }

    pub fn note(&mut self, round: &mut Round, id: MessageId, copy: &CopyId, what: Milestone) {
        let sending = copy.sending;
        if let Some(entry) = self.archive.touch(&mut round.ledger, id) {
            // What becomes of it there is told to its origin alone.
            let has_left =
                entry.direction == Direction::Received && matches!(what, Milestone::CopiedFor(_));
            // A far exchange that is restored can send its copy back here a second time.
            let has_come_back = entry.direction == Direction::Sent
                && entry.header.to.node != round.me
                && copy.to.node == round.me;
            if has_come_back {
                entry.tallies.hear(&what, copy, &entry.common.header.to);
            } else {
                entry.tallies.add(sending, what.change() - i64::from(has_left));
            }
            entry.note(Event {
                at: round.wall,
                node: None,
                what,
                sending,
                copy: Some(copy.to.clone()),
            });
        }
    }

    /// The message, or else its latest redelivery, if its destination has yet to confirm that.
    pub fn unreleased(
        &mut self,
        round: &mut Round,
        calls: &Calls,
        outbox: &Outbox,
        id: MessageId,
    ) -> Option<(Position, StoredMessage)> {
        let original = calls.position_of(round, id);
        let archived = self.archive.get(&mut round.ledger, id);
        let redeliveries = (archived.into_iter().flat_map(|(_, entry)| entry.carried).rev())
            .filter(|carried| !carried.sending.is_original());
        [original].into_iter().chain(redeliveries.map(|it| it.position)).find_map(|position| {
            let held = outbox.stored(&mut round.ledger, position)?;
            let is_it = held.message.id == id && !held.message.header.to.name.is_reserved();
            is_it.then_some((position, held))
        })
    }

    pub fn observe(
        &mut self,
        round: &mut Round,
        MessageEvent { followed, step, .. }: &MessageEvent,
    ) {
        let Some((Followed { id, copy, origin, proof }, what)) =
            followed.as_ref().and_then(|it| Some((it, step.milestone()?)))
        else {
            return;
        };
        if let Some(proof) = proof {
            self.proofs.owe(&mut round.ledger, proof);
            round.wake(WakeKey::Proofs);
        }
        if let Some(origin) = origin.clone().filter(|_| what.concerns_the_origin()) {
            self.updates.note(origin, *id, (copy.clone(), what.clone()));
        }
        self.note(round, *id, copy, what);
    }

    pub fn hear(
        &mut self,
        round: &mut Round,
        node: &NodeName,
        at: Timestamp,
        Update { what, ids, copy }: Update,
    ) {
        for id in ids {
            let Some(entry) = self.archive.touch(&mut round.ledger, id) else { continue };
            if entry.direction != Direction::Received {
                let node = Some(node.clone());
                let what = what.clone();
                let event =
                    Event { at, node, what, sending: copy.sending, copy: Some(copy.to.clone()) };
                entry.hear(event, &copy, |to| round.rights.topology.queue(to).is_some());
            }
        }
    }
}

/// As its application wrote it. A node holds its receivers' keys, so it can open what is sealed for them.
fn read_start(round: &mut Round, stored: &StoredMessage) -> Option<(Payload, Extent)> {
    let header = &stored.message.header;
    let head = round.ledger.body(stored.body()).ok()?;
    let mut payload = stored.without_body().payload.with_body(head);
    if let Some(seal) = header.seal {
        let readers = round.rights.readers_here(header, &round.me);
        payload = round
            .rights
            .keys
            .as_ref()?
            .open(header, seal, &payload, &readers, stored.age(round.now))
            .ok()?;
    }
    if let Some(packing) = &header.packing {
        payload.body = Unpacker::new(header, **packing, payload.body).ok()?.1;
    }
    Some((payload, if header.chunks().parts > 0 { Extent::Part } else { Extent::Whole }))
}
