//! What a node does with the batches that its neighbours bring and take.

use std::collections::BTreeSet;

use super::context;
use crate::engine::event::{MessageEvent, Step, Subject};
use crate::engine::forward::{Demand, Load, Loss, Supplier, Turn};
use crate::engine::room::Claim;
use crate::engine::round::{Round, WakeKey};
use crate::engine::transfer::inbox::Numbered;
use crate::engine::transfer::reports::CAPABILITIES;
use crate::engine::transfer::{Inbox, Outbox, Transport};
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{
    Batch, Capabilities, Cargo, Compression, Content, Declined, Freight, Item, ItemKind, Label,
    Member, NodeName, Parts, Position, Receipt, Timestamp, Transfer,
};
use crate::topology::MAX_HOPS;

impl Transport {
    /// Takes in a batch. It gives the receipt, and the messages that have reached this node, in order.
    pub fn receive(
        &mut self,
        round: &mut Round,
        neighbour: &NodeName,
        batch: Batch,
    ) -> (Receipt, Vec<StoredMessage>) {
        self.links.note_success(neighbour, round.now);
        self.hear(round, neighbour, batch.capabilities);
        if self.links.learn(neighbour, batch.link_states, round.now) {
            round.wake(WakeKey::Link(neighbour.clone()));
        }
        let mut declined = Vec::new();
        let mut released = Vec::new();
        for (index, Item { label, cargo }) in batch.items.into_iter().enumerate() {
            if label.kind == ItemKind::Message {
                let from = label.path.last().unwrap_or(&label.origin);
                round.events.extend(label.numbers().map(|number| MessageEvent {
                    subject: Subject::Numbered(Position { stream: label.stream, number }),
                    watched: None,
                    followed: None,
                    step: Step::ReceivedFrom(from.clone()),
                }));
            }
            let taken = match cargo {
                // A new site is often up before this node has the file that names it.
                _ if label.destination == round.me
                    && round.topology().node(&label.origin).is_err() =>
                {
                    round.troubles.push(format!("this node's topology does not have `{}`, so what that node sends has to wait", label.origin));
                    Err(Declined::Unroutable)
                }
                Cargo::Open(transfer) => self.arrive(round, transfer, &label, &mut released),
                // Addressed here but unreadable. Its number stays free for the true one.
                Cargo::Encoded(_) if label.destination == round.me => Ok(()),
                Cargo::Encoded(parts) => self.relay(round, label, parts),
            };
            declined.extend(taken.err().map(|cause| (index, cause)));
        }
        (Receipt { batch: batch.id, declined }, released)
    }

    /// Keeps the words that a node has announced. Only the topology's nodes count, which bounds what is kept.
    fn hear(&mut self, round: &mut Round, node: &NodeName, words: Option<Capabilities>) {
        if let Some(words) = words
            && self.capabilities.get(node) != Some(&words)
            && round.topology().node(node).is_ok()
        {
            round.ledger.put(&CAPABILITIES, node, &words);
            self.capabilities.insert(node.clone(), words);
        }
    }

    /// A relay that is full for one destination still passes on what is for the others. It cannot
    /// tell which items are replies, so every stream keeps moving.
    fn claim_in_transit(&self, round: &Round, label: &Label) -> Claim {
        if self.custody.is_within_window(label) {
            Claim::Settling
        } else if self.custody.bytes_for(&label.destination) < round.room.reserve() / 2 {
            Claim::Arrival
        } else {
            Claim::Intake
        }
    }

    fn relay(&mut self, round: &mut Round, mut label: Label, parts: Parts) -> Result<(), Declined> {
        let claim = self.claim_in_transit(round, &label);
        if label.kind == ItemKind::Message && round.room.shortage(&round.ledger, claim).is_some() {
            return Err(Declined::Full);
        }
        if round.topology().node(&label.destination).is_err() {
            round.troubles.push(format!(
                "`{}` sends to `{}`, which this node's topology does not have",
                label.origin, label.destination
            ));
            return Err(Declined::Unroutable);
        }
        if label.path.len() >= MAX_HOPS {
            let circle = Vec::from_iter(
                BTreeSet::from_iter(&label.path[MAX_HOPS / 2..]).into_iter().map(NodeName::as_str),
            )
            .join(", ");
            round.troubles.push(format!("traffic for `{}` goes round in a loop among {circle}, so their topologies must differ; its origins keep it", label.destination));
        } else if label.age < label.lifetime {
            label.path.push(round.me.clone());
            self.custody.hold(
                &mut round.ledger,
                Item { label, cargo: Load::Relayed(parts) },
                round.now,
            )?;
        }
        Ok(())
    }

    fn arrive(
        &mut self,
        round: &mut Round,
        Transfer { from, stream, priority, content, capabilities, .. }: Transfer,
        label: &Label,
        released: &mut Vec<StoredMessage>,
    ) -> Result<(), Declined> {
        self.hear(round, &from, capabilities);
        let source = (from, stream);
        match content {
            Content::Acknowledgement(acknowledgement) => {
                self.outbox.handle_acknowledgement(
                    &mut context(round, &mut self.custody),
                    &source.0,
                    stream,
                    acknowledgement,
                );
            }
            Content::Probe { through, token, progress, ends, lost } => {
                released.extend(self.inbox.handle_progress(
                    &mut context(round, &mut self.custody),
                    &source,
                    priority,
                    progress,
                ));
                self.inbox.handle_probe(&mut round.ledger, &source, through, token);
                if let Some(ends) = ends {
                    self.inbox.hear_record(&mut round.ledger, &source, ends);
                }
                self.inbox.hear_of_loss(
                    &mut context(round, &mut self.custody),
                    &source,
                    progress,
                    lost,
                );
            }
            Content::Numbered { number, progress, freight } => {
                released.extend(self.inbox.handle_progress(
                    &mut context(round, &mut self.custody),
                    &source,
                    priority,
                    progress,
                ));
                let Label { age, lifetime, .. } = *label;
                released.extend(self.inbox.handle_numbered(
                    &mut context(round, &mut self.custody),
                    &source,
                    Numbered { number, freight, epoch: progress.epoch(), age, lifetime },
                )?);
            }
            Content::Run { first, progress, run } => {
                let context = &mut context(round, &mut self.custody);
                released.extend(self.inbox.handle_progress(context, &source, priority, progress));
                for (number, Member { message, younger }) in (first..).zip(run.into_members()) {
                    let age = label.age.saturating_sub(younger);
                    let lifetime = message.header.lifetime;
                    // Alone, it would have been dropped on the way. Its origin gives it up.
                    if age < lifetime {
                        let freight = Freight::Message(message.into());
                        let numbered =
                            Numbered { number, freight, epoch: progress.epoch(), age, lifetime };
                        released.extend(self.inbox.handle_numbered(context, &source, numbered)?);
                    }
                }
            }
        }
        Ok(())
    }

    /// The neighbour is ready for a batch, and says what became of the last one.
    pub fn begin_turn(
        &mut self,
        round: &mut Round,
        neighbour: &NodeName,
        turn: Turn,
        receipt: Option<Receipt>,
    ) {
        self.links.begin_turn(
            &mut round.ledger,
            &mut self.custody,
            neighbour,
            turn,
            receipt,
            round.now,
        );
        self.note_passed(round, neighbour);
        // The turn before, if it still waits, must learn that it is over.
        round.wake(WakeKey::Link(neighbour.clone()));
    }

    fn note_passed(&mut self, round: &mut Round, neighbour: &NodeName) {
        let step = || Step::HandedTo(neighbour.clone());
        let passed = self.custody.passed.drain(..);
        round.events.extend(passed.map(|position| MessageEvent {
            subject: Subject::Numbered(position),
            watched: None,
            followed: None,
            step: step(),
        }));
    }

    /// The link has failed, unless a turn later than `turn` has shown otherwise.
    pub fn lose_link(
        &mut self,
        round: &mut Round,
        neighbour: &NodeName,
        turn: Option<Turn>,
        loss: Loss,
    ) {
        self.links.lose(&mut self.custody, neighbour, turn, loss, round.now);
    }

    pub fn offer(
        &mut self,
        round: &mut Round,
        neighbour: &NodeName,
        turn: Turn,
        most_bytes: u64,
    ) -> Option<Batch> {
        let Self { links, custody, inbox, outbox, .. } = self;
        let mut contents = Contents { inbox, outbox, wall: round.wall };
        let demand = Demand { neighbour, turn, most_bytes };
        links.offer(&mut round.ledger, custody, demand, round.now, &mut contents)
    }

    /// An answer for a turn that has waited long enough.
    pub fn offer_nothing(&mut self, round: &mut Round, neighbour: &NodeName, turn: Turn) -> Batch {
        self.links.offer_nothing(neighbour, turn, round.now)
    }

    /// Gives the receipts for the neighbour's bundles.
    pub fn begin_export(&mut self, round: &mut Round, neighbour: &NodeName) -> Vec<Receipt> {
        self.courier.begin_export(
            &mut round.ledger,
            &mut self.custody,
            &self.links,
            neighbour,
            round.now,
        )
    }

    pub fn export_page(&mut self, round: &mut Round, neighbour: &NodeName) -> Option<Batch> {
        let Self { courier, links, custody, inbox, outbox, .. } = self;
        let mut contents = Contents { inbox, outbox, wall: round.wall };
        courier.page(&mut round.ledger, custody, links, neighbour, round.now, &mut contents)
    }

    pub fn import_receipts(
        &mut self,
        round: &mut Round,
        neighbour: &NodeName,
        receipts: Vec<Receipt>,
    ) {
        self.links.note_success(neighbour, round.now);
        receipts.into_iter().for_each(|receipt| {
            self.courier.settle(&mut round.ledger, &mut self.custody, neighbour, receipt, round.now)
        });
        self.note_passed(round, neighbour);
    }

    pub fn keep_receipt(&mut self, round: &mut Round, neighbour: &NodeName, receipt: Receipt) {
        self.courier.keep_receipt(&mut round.ledger, neighbour, receipt);
    }
}

struct Contents<'a> {
    inbox: &'a mut Inbox,
    outbox: &'a mut Outbox,
    wall: Timestamp,
}

impl Supplier for Contents<'_> {
    fn fill(&mut self, ledger: &mut Ledger, Item { label, cargo }: Item<Load>) -> Option<Item> {
        let content = match (cargo, label.kind) {
            (Load::Relayed(parts), _) => return Some(Item { label, cargo: Cargo::Encoded(parts) }),
            (_, ItemKind::Acknowledgement) => {
                let source = (label.destination.clone(), label.stream);
                Content::Acknowledgement(self.inbox.acknowledgement(ledger, &source, self.wall)?)
            }
            (_, ItemKind::Message | ItemKind::Probe) => self.outbox.content(ledger, &label)?,
        };
        let transfer = Transfer {
            compression: Compression::Zstd,
            from: label.origin.clone(),
            to: label.destination.clone(),
            stream: label.stream,
            priority: label.priority,
            capabilities: content.announces_capabilities().then(Capabilities::own),
            content,
        };
        Some(Item { cargo: Cargo::Open(transfer), label })
    }
}
