//! Exchanges: which queues and far nodes get a message, and the bindings that say so. It makes the
//! copies, and leaves it to the core to carry them.

mod backlog;
mod catalogue;
mod desk;
mod fan_out;
mod far;
mod matcher;
mod router;
mod survey;
mod topics;

use std::collections::BTreeSet;

use crate::engine::queue::Queues;
use crate::engine::round::Round;
use crate::ledger::Expiring;
use crate::model::{Address, Header, MessageId, Name, Refusal, Role, Timestamp};

pub use backlog::{Arrival, Backlog};
pub use catalogue::{Catalogue, DeclaredRoute, VISITS};
pub use desk::ExchangeDesk;
pub use fan_out::RoutedCopy;
pub use far::FarBindings;
pub use matcher::Matcher;
pub use router::{Definition, Router};
pub use survey::Survey;

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] =
    &[backlog::TABLES, catalogue::TABLES, far::TABLES];

/// The most messages that wait for one exchange. Beyond it, senders on this node are refused.
const MAX_BACKLOG: u64 = 100_000;

pub struct Exchanges {
    pub catalogue: Catalogue,
    pub far_bindings: FarBindings,
    pub backlog: Backlog,
    visits: Expiring<MessageId, BTreeSet<Name>>,
}

impl Exchanges {
    pub fn load(Round { me, ledger, rights, .. }: &mut Round) -> Self {
        Self {
            catalogue: Catalogue::load(ledger, me, &rights.topology),
            far_bindings: FarBindings::load(ledger),
            backlog: Backlog::load(ledger),
            visits: Expiring::load(ledger, VISITS),
        }
    }

    pub fn reconfigure(&mut self, Round { me, ledger, rights, .. }: &mut Round) {
        self.catalogue = Catalogue::load(ledger, me, &rights.topology);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let routing = (self.backlog.total() > 0).then(Timestamp::default);
        [self.visits.next_deadline(), self.far_bindings.next_deadline(), routing]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn tick(&mut self, round: &mut Round) {
        self.visits.take_due(&mut round.ledger, round.now);
        self.far_bindings.tick(&mut round.ledger, round.now);
    }

    /// Removes the bindings that lead to a queue which this round has deleted.
    pub fn unbind_deleted_queues(&mut self, round: &mut Round, queues: &Queues) {
        for deleted in queues.changed().filter(|name| !queues.has(name)) {
            let target = round.here(deleted);
            self.catalogue.unbind_target(&mut round.ledger, &target);
            self.far_bindings.unbind_target(&mut round.ledger, deleted);
        }
    }

    pub fn has(&self, name: &Name) -> bool {
        self.catalogue.router.has(name)
    }

    /// Whether a message that has reached this node is to be routed, or has come through an exchange.
    pub fn routes(&self, header: &Header) -> bool {
        matches!(header.role, Role::OneWay | Role::Request { .. })
            && (header.trail.is_some() || self.has(&header.to.name))
    }

    pub fn check_room(&self, exchange: &Address) -> Result<(), Refusal> {
        if self.backlog.count(exchange) >= MAX_BACKLOG {
            return Err(Refusal::Full(format!(
                "{MAX_BACKLOG} messages wait to be routed by `{}`",
                exchange.name
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
