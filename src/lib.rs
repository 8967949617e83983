//! Waystation is a store-and-forward relay for SOAP. This library is its typed [`Client`].
//!
//! ```no_run
//! use std::time::Duration;
//! use waystation::{Client, Options, Payload};
//!
//! # async fn example(envelope: Vec<u8>) -> Result<(), Box<dyn std::error::Error>> {
//! let mut branch = Client::new("http://127.0.0.1:7401")?;
//! let order = Payload::of_envelope(envelope, Some("urn:depot/Notify"))?;
//! branch.send(&"orders@hq".parse()?, order, &Options::default()).await?;
//!
//! let mut hq = Client::new("http://127.0.0.1:7403")?;
//! let (wait, lease) = (Duration::from_secs(20), Duration::from_secs(30));
//! for received in hq.dequeue(&"orders".parse()?, 10, wait, lease).await? {
//!     println!("{} from {}", received.message.id, received.message.sender);
//!     hq.acknowledge(&[received.lease]).await?;
//! }
//! # Ok(())
//! # }
//! ```

// The simulated disk of the tests stands in for the C library.
#![cfg_attr(not(test), forbid(unsafe_code))]
#![warn(missing_docs)]

mod admin;
mod cli;
mod client;
mod daemon;
mod edge;
mod engine;
mod envelope;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod harness;
mod ledger;
mod model;
mod net;
mod node;
mod peer;
mod platform;
mod recording;
mod replay;
mod security;
mod service;
mod soap;
mod store;
mod topology;

#[doc(hidden)]
pub use cli::main;
pub use client::{Client, Error};
pub use envelope::fault::{Execution, Problem};
pub use envelope::outcome::{Assessment, LogEntry, Member, NamedCondition, PartState};
pub use envelope::queue::{
    Binding, BindingResult, BindingState, DeadLetter, DeadLetterSummary, EnqueuedGroup, Filter,
    Outgoing, Received, Requested, Stored,
};
#[doc(hidden)]
pub use harness::{Processes, metric_in};
pub use model::{
    Address, Algorithm, Answer, Cause, Condition, Declaration, Event, ExchangeKind, ExchangeStatus,
    Invalid, Lease, Manner, Match, Meaning, MessageId, Name, NodeName, Options, Outcome, Payload,
    Priority, QueueKind, QueueStatus, ReplyQueue, Target,
};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
