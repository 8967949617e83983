//! A node's decisions, in seven parts that one [`Core`] joins, and the single writer that drives them.
//!
//! The core takes a command and the time, and changes its ledger. It has no socket, clock or SQL,
//! so the simulation drives the very code that a process runs.

mod access;
mod archiving;
mod broker;
mod calls;
mod command;
mod conditions;
mod core;
mod delivery;
mod event;
mod intake;
mod monitor;
mod own_queues;
mod round;
mod rounds;
#[cfg(test)]
mod simulation;
mod submission;
mod sweep;
mod transport;
mod waiters;
mod writer;

pub use self::access::{Caller, ChannelRight, Proof, Rights};
pub use self::broker::{Letter, WholeLetter};
pub use self::calls::{CallResult, State};
pub use self::command::Node;
pub use self::core::{
    Admission, Answering, Archived, Asked, Core, Disposed, HandedOver, Leg, LinkCondition,
    LinkStats, Numbered, QueueStats, Reach, Redelivered, Repair, Repaired, Repairing,
    SequenceError, SequenceNews, SequenceSide, SequenceStats, Settlement, Stats, Taken, Waiting,
};
pub use self::delivery::Delivery;
pub use self::monitor::{Capture, Incident, Live};
pub use self::own_queues::{callback_queue, describe_queue, is_callback_queue, outcome_queue};
pub use self::round::WakeKey;
pub use self::submission::{ConditionRequest, Expecting, IdKind, OwnId, Submission, short_digest};
pub use self::sweep::Sweep;
pub use self::writer::Writer;
