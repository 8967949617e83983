//! The bulletins that a node has believed. They are kept so that it never goes back to an older list.

use crate::ledger::{AnyTable, Table};
use crate::model::Bulletin;

/// The latest bulletin on each subject.
pub const BULLETINS: Table<String, Bulletin> = Table::new("bulletins");

pub const TABLES: &[&dyn AnyTable] = &[&BULLETINS];
