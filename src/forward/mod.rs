//! The forward layer: holds items in custody and decides what each link sends next.
//! It reads labels only. It has no socket and no clock, and stores through the ledger.

mod covers;
mod custody;
mod link_map;
mod links;
mod track;

pub use custody::{Custody, Load};
pub use links::{Links, Turn};
