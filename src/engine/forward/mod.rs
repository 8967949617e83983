//! The forward layer: holds items in custody and decides what each link sends next.
//!
//! It owns the items that wait for a neighbour, the states of the links, and the routes over them. It
//! reads only the labels of what it relays. It has no socket and no clock, and stores through the ledger.

mod bulletins;
mod courier;
mod custody;
mod key_envelopes;
mod link_map;
mod links;
mod pace;
mod runs;
mod track;

pub use bulletins::BULLETINS;
pub use courier::Courier;
pub use custody::{Custody, Supplier};
pub use links::{Demand, Health, Links, Loss, PAUSED_LINKS, Turn};
pub use track::{Load, TrackKey};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] =
    &[bulletins::TABLES, courier::TABLES, custody::TABLES, links::TABLES];
