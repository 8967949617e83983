//! Keeps how messages have ended, at a cost that does not grow with their number.

mod copies;
mod stretches;
mod survivors;

pub use self::copies::{Copies, Ended};
pub use self::stretches::{Stamped, StretchTable, Stretches, length};
pub use self::survivors::Survivors;

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] = &[&[&copies::SHARED]];
