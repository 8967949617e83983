//! The way to each subject. A desk borrows its own subject to change it, and others only to read
//! them, so its fields say all that it may touch.

use super::Core;
use crate::engine::access::{Gate, Names};
use crate::engine::archive::ArchiveDesk;
use crate::engine::call::{CallDesk, Calls};
use crate::engine::condition::ConditionDesk;
use crate::engine::exchange::{ExchangeDesk, Exchanges};
use crate::engine::intake::Recogniser;
use crate::engine::overview::Overview;
use crate::engine::queue::{Broker, QueueDesk};
use crate::engine::repair::RepairDesk;
use crate::engine::sequence::SequenceDesk;
use crate::engine::space::Space;
use crate::engine::transfer::LinkDesk;

impl Core {
    pub fn links(&mut self) -> LinkDesk<'_> {
        LinkDesk { round: &mut self.round, transport: &mut self.transport }
    }

    pub fn queues(&mut self) -> QueueDesk<'_> {
        QueueDesk {
            round: &mut self.round,
            broker: &mut self.broker,
            reply_queues: self.calls.reply_queues(),
            exchanges: &self.exchanges.catalogue,
        }
    }

    pub fn exchanges(&mut self) -> ExchangeDesk<'_> {
        ExchangeDesk {
            round: &mut self.round,
            exchanges: &mut self.exchanges,
            queues: self.broker.queues(),
            reply_queues: self.calls.reply_queues(),
            outbox: self.transport.outbox(),
        }
    }

    pub fn calls(&mut self) -> CallDesk<'_> {
        CallDesk {
            round: &mut self.round,
            calls: &mut self.calls,
            broker: &self.broker,
            exchanges: &self.exchanges.catalogue,
            outbox: self.transport.outbox(),
        }
    }

    pub fn conditions(&mut self) -> ConditionDesk<'_> {
        ConditionDesk {
            round: &mut self.round,
            conditions: &mut self.conditions,
            names: names(&self.broker, &self.calls, &self.exchanges),
            calls: &self.calls,
            outbox: self.transport.outbox(),
        }
    }

    pub fn sequences(&mut self) -> SequenceDesk<'_> {
        SequenceDesk {
            round: &mut self.round,
            inbound: &mut self.inbound,
            outbound: &mut self.outbound,
            names: names(&self.broker, &self.calls, &self.exchanges),
            broker: &self.broker,
        }
    }

    pub fn archive(&mut self) -> ArchiveDesk<'_> {
        ArchiveDesk {
            round: &mut self.round,
            archiving: &mut self.archiving,
            names: names(&self.broker, &self.calls, &self.exchanges),
            queues: self.broker.queues(),
            calls: &self.calls,
            outbox: self.transport.outbox(),
        }
    }

    pub fn overview(&mut self) -> Overview<'_> {
        // What has happened earlier in this round is to be seen too.
        self.spread_events();
        Overview {
            round: &mut self.round,
            monitor: &mut self.monitor,
            archiving: &mut self.archiving,
            transport: &self.transport,
            intake: &self.intake,
            broker: &self.broker,
            exchanges: &self.exchanges,
            calls: &self.calls,
            conditions: &self.conditions,
            inbound: &self.inbound,
            outbound: &self.outbound,
        }
    }

    pub(super) fn repairs(&mut self) -> RepairDesk<'_> {
        RepairDesk {
            round: &mut self.round,
            broker: &mut self.broker,
            transport: &mut self.transport,
            archiving: &mut self.archiving,
            exchanges: &self.exchanges,
            publishing: &self.publishing,
            calls: &self.calls,
        }
    }

    pub(super) fn recogniser(&mut self) -> Recogniser<'_> {
        Recogniser {
            round: &mut self.round,
            intake: &self.intake,
            archive: &mut self.archiving.archive,
            broker: &self.broker,
            exchanges: &self.exchanges,
            calls: &self.calls,
            outbox: self.transport.outbox(),
        }
    }

    pub(super) fn space(&self) -> Space<'_> {
        let Self { round, transport, broker, exchanges, publishing, .. } = self;
        Space { round, transport, queues: broker.queues(), exchanges, publishing }
    }

    pub(super) fn gate(&self) -> Gate<'_> {
        self.round.gate(names(&self.broker, &self.calls, &self.exchanges))
    }
}

fn names<'a>(broker: &'a Broker, calls: &'a Calls, exchanges: &'a Exchanges) -> Names<'a> {
    Names {
        queues: broker.queues(),
        reply_queues: calls.reply_queues(),
        exchanges: &exchanges.catalogue,
    }
}
