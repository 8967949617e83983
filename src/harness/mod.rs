//! Starts nodes as processes on this machine, for `demo`, `bench`, `replay` and the tests.
//!
//! It reaches a node only as a user can: by its command line, its ports and its folder.

mod network;
mod processes;

pub use network::{
    Keys, Network, free_address, interruptible, nodes_on_loopback, policy_line, until, within,
};
pub use processes::{Processes, metric_in};
