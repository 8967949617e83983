//! Delivery conditions at their origin: what the receipts add up to, and where that is kept.
//! It has no socket and no clock, and stores through the ledger.

pub(super) mod conditions;
mod evaluations;
mod party;
mod readers;
mod tally;

pub use evaluations::{Evaluation, Evaluations, MessageEvaluation, Question, Subject};
pub use readers::{LATEST_BIRTHS, READERS, Reader};
pub use tally::{Standing, Tally};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] = &[evaluations::TABLES, readers::TABLES];

#[cfg(test)]
mod tests;
