//! The single writer that drives a node's [`Core`](crate::engine::Core), and the ways to reach it.
//!
//! A round is given its commands and its time, so the simulation drives the very code that a
//! process runs. Only the writer's thread reads a clock.

mod command;
mod links;
mod operator;
mod rounds;
#[cfg(test)]
mod simulation;
mod waiters;
mod writer;

pub use self::command::Node;
pub use self::links::LinkHandle;
pub use self::operator::OperatorHandle;
pub use self::writer::Writer;
