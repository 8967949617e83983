//! Keeps how messages have ended, at a cost that does not grow with their number.

mod copies;
mod stretches;

pub use self::copies::{Copies, Ended};
pub use self::stretches::{Stamped, StretchTable, Stretches, length};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] = &[&[&copies::SHARED]];
