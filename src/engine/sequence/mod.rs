//! The state of WS-ReliableMessaging sequences. It has no socket, clock or XML, and stores through
//! the ledger, so a number commits with its message.

mod desk;
mod inbound;
mod numbers;
mod outbound;

pub use desk::{
    Numbered, SequenceDesk, SequenceError, SequenceNews, SequenceSide, SequenceStats, Taken,
};
pub use inbound::{Fault, Held, Inbound, Novelty, Reference, SequenceStanding, Terms};
pub use numbers::Numbers;
pub use outbound::{Assignment, Binding, GivenUp, Outbound, Remote};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] = &[inbound::TABLES, outbound::TABLES];
