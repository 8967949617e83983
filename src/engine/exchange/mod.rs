//! Exchanges: which queues and far nodes get a message. It has no socket and no clock.

mod backlog;
mod catalogue;
mod far;
mod matcher;
mod router;
mod survey;
mod topics;

pub use backlog::{Arrival, Backlog};
pub use catalogue::{Catalogue, DeclaredRoute, VISITS};
pub use far::FarBindings;
pub use matcher::Matcher;
pub use router::{Definition, Router};
pub use survey::Survey;

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] =
    &[backlog::TABLES, catalogue::TABLES, far::TABLES];

#[cfg(test)]
mod tests;
