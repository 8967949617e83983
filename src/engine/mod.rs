//! Every decision of a node. Each subject has a folder with its tables and its rules, and [`Core`]
//! joins them. Nothing here has a socket, a clock or SQL: it is given the time, and changes the ledger.

pub mod access;
pub mod archive;
pub mod call;
pub mod channel;
pub mod condition;
mod core;
mod delivery;
pub mod ends;
mod event;
pub mod exchange;
pub mod forward;
pub mod intake;
pub mod overview;
mod own_queues;
pub mod queue;
pub mod record;
pub mod repair;
mod room;
mod round;
pub mod sequence;
mod space;
mod sweep;
pub mod transfer;

pub use self::core::{Admission, Core, Settlement};
pub use self::delivery::Delivery;
pub use self::own_queues::{callback_queue, describe_queue, is_callback_queue, outcome_queue};
pub use self::round::WakeKey;
pub use self::sweep::Sweep;

/// Every table that the engine keeps, subject by subject.
pub const TABLES: &[&[&[&dyn crate::ledger::AnyTable]]] = &[
    exchange::TABLES,
    forward::TABLES,
    transfer::TABLES,
    queue::TABLES,
    call::TABLES,
    intake::TABLES,
    condition::TABLES,
    archive::TABLES,
    sequence::TABLES,
    ends::TABLES,
];
