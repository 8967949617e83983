//! Repairs: which waiting message or dead letter may be taken out, and where it may then go. It
//! takes them out, and leaves it to the core to carry them on.

mod letters;
mod waiting;

use std::borrow::Borrow;

use crate::engine::access::{Gate, Names};
use crate::engine::archive::Archiving;
use crate::engine::call::Calls;
use crate::engine::channel::Publishing;
use crate::engine::exchange::Exchanges;
use crate::engine::queue::Broker;
use crate::engine::round::Round;
use crate::engine::space::Space;
use crate::engine::transfer::Transport;
use crate::ledger::{BodyRef, StoredMessage};
use crate::model::{Address, Refusal, Trail};

pub use self::letters::{Disposed, renew};
pub use self::waiting::{Extraction, HandedOver, QueueMove, Repair, Repaired, Repairing};

pub struct RepairDesk<'a> {
    pub(in crate::engine) round: &'a mut Round,
    pub(in crate::engine) broker: &'a mut Broker,
    pub(in crate::engine) transport: &'a mut Transport,
    pub(in crate::engine) archiving: &'a mut Archiving,
    pub(in crate::engine) exchanges: &'a Exchanges,
    pub(in crate::engine) publishing: &'a Publishing,
    pub(in crate::engine) calls: &'a Calls,
}

impl RepairDesk<'_> {
    fn gate(&self) -> Gate<'_> {
        self.round.gate(Names {
            queues: self.broker.queues(),
            reply_queues: self.calls.reply_queues(),
            exchanges: &self.exchanges.catalogue,
        })
    }

    fn check_room(
        &self,
        to: &Address,
        stored: &StoredMessage<impl Borrow<BodyRef>>,
    ) -> Result<(), Refusal> {
        let Self { round, broker, transport, exchanges, publishing, .. } = self;
        let space = Space { round, transport, queues: broker.queues(), exchanges, publishing };
        space.check(to, 1, stored.body().bytes).map(drop)
    }

    pub fn check_diversion(
        &self,
        stored: &StoredMessage<impl Borrow<BodyRef>>,
        to: &Address,
    ) -> Result<(), Refusal> {
        let header = &stored.message.header;
        self.gate().check_diversion(header, to)?;
        // A far node believes this one only about its own applications.
        if to.node != self.round.me
            && (header.sender.node != self.round.me || header.trail.is_some())
        {
            return Err(Refusal::Conflict(format!(
                "only its origin can send it to `{}`; choose a queue on this node",
                to.node
            )));
        }
        // Its seal names another address, which a far node accepts only of an exchange's copy.
        if to.node != self.round.me && header.seal.is_some() {
            return Err(Refusal::Conflict(format!(
                "it is sealed, so only `{}` can put it into another queue there",
                to.node
            )));
        }
        self.gate().check_may_leave(header, to)?;
        self.check_room(to, stored)
    }
}

/// A seal names the address that the sender chose, so a sealed message remembers it.
pub fn divert(mut stored: StoredMessage, to: &Address) -> StoredMessage {
    let header = &mut stored.message.header;
    let old = std::mem::replace(&mut header.to, to.clone());
    match &mut header.trail {
        Some(trail) => _ = trail.diverted_from.get_or_insert(old),
        None => header.trail = header.seal.map(|_| Trail::starting_at(&old).into()),
    }
    stored
}
