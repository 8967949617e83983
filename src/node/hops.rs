//! What a node does with the batches that its neighbours bring and take.

use std::time::Duration;

use super::{Core, context};
use crate::forward::{Load, Turn};
use crate::model::{
    Batch, Cargo, Content, Declined, Item, ItemKind, Label, NodeName, Parts, Receipt, Transfer,
};
use crate::topology::MAX_HOPS;

impl Core {
    /// The receipt may be given out once the round is committed.
    pub fn receive(&mut self, batch: Batch) -> Receipt {
        batch.link_states.into_iter().for_each(|state| self.links.map.learn(state));
        let mut declined = Vec::new();
        for (index, Item { label, cargo }) in batch.items.into_iter().enumerate() {
            match cargo {
                Cargo::Open(transfer) => self.arrive(transfer, label.age),
                // Addressed here but unreadable. Its number stays free for the true one.
                Cargo::Encoded(_) if label.destination == self.me => {}
                Cargo::Encoded(parts) => {
                    declined.extend(self.relay(label, parts).err().map(|cause| (index, cause)))
                }
            }
        }
        Receipt { batch: batch.id, declined }
    }

    fn relay(&mut self, mut label: Label, parts: Parts) -> Result<(), Declined> {
        if self.topology.node(&label.destination).is_err() {
            return Err(Declined::Unroutable);
        }
        if label.path.len() >= MAX_HOPS {
            tracing::warn!(from = %label.origin, to = %label.destination, "dropped an item that went round in a loop; its origin will resend it");
        } else if label.age < label.lifetime {
            label.path.push(self.me.clone());
            self.custody.hold(
                &mut self.ledger,
                Item { label, cargo: Load::Relayed(parts) },
                self.now,
            )?;
        }
        Ok(())
    }

    fn arrive(
        &mut self,
        Transfer { from, stream, priority, content, .. }: Transfer,
        age: Duration,
    ) {
        let source = (from, stream);
        let mut released = Vec::new();
        match content {
            Content::Acknowledgement(acknowledgement) => {
                self.outbox.handle_acknowledgement(
                    context!(self),
                    (&source.0, stream),
                    acknowledgement,
                );
            }
            Content::Probe { through, token, progress } => {
                released =
                    self.inbox.handle_progress(&mut self.ledger, &source, priority, progress);
                self.inbox.handle_probe(&mut self.ledger, &source, through, token);
            }
            Content::Numbered { number, progress, message } => {
                released =
                    self.inbox.handle_progress(&mut self.ledger, &source, priority, progress);
                let message = message.map(|message| (*message, age));
                released.extend(self.inbox.handle_numbered(
                    context!(self),
                    &source,
                    number,
                    message,
                ));
            }
        }
        for kept in released {
            self.route(kept, |core, kept| {
                if let Some(kept) = core.vet_forwarder(kept) {
                    core.release(kept);
                }
            });
        }
    }

    /// The neighbour is ready for a batch, and says what became of the last one.
    pub fn begin_turn(&mut self, neighbour: &NodeName, turn: Turn, receipt: Option<Receipt>) {
        self.links.begin_turn(
            &mut self.ledger,
            &mut self.custody,
            neighbour,
            (turn, receipt),
            self.now,
        );
        // The turn before, if it still waits, must learn that it is over.
        self.news.insert(super::Topic::Link(neighbour.clone()));
    }

    /// The link has failed, unless a turn later than `turn` has shown otherwise.
    pub fn lose_link(&mut self, neighbour: &NodeName, turn: Option<Turn>) {
        self.links.lose(&mut self.custody, neighbour, turn, self.now);
    }

    pub fn offer(&mut self, neighbour: &NodeName, turn: Turn) -> Option<Batch> {
        self.links.offer(
            &mut self.ledger,
            &mut self.custody,
            neighbour,
            turn,
            self.now,
            |ledger, Item { label, cargo }| {
                let cargo = match cargo {
                    Load::Relayed(parts) => Cargo::Encoded(parts),
                    Load::Own { .. } => {
                        let content = match label.kind {
                            ItemKind::Acknowledgement => {
                                let source = (label.destination.clone(), label.stream);
                                Content::Acknowledgement(
                                    self.inbox.acknowledgement(ledger, &source)?,
                                )
                            }
                            ItemKind::Message | ItemKind::Probe => {
                                self.outbox.content(ledger, &label)?
                            }
                        };
                        let (from, to) = (label.origin.clone(), label.destination.clone());
                        Cargo::Open(Transfer {
                            from,
                            to,
                            stream: label.stream,
                            priority: label.priority,
                            content,
                        })
                    }
                };
                Some(Item { label, cargo })
            },
        )
    }

    /// An answer for a turn that has waited long enough.
    pub fn offer_nothing(&mut self, neighbour: &NodeName, turn: Turn) -> Batch {
        self.links.offer_nothing(neighbour, turn)
    }
}
