//! Every call that differs between Unix and Windows, behind a name that says what is wanted.
//!
//! It touches the operating system and nothing else of Waystation's. No other folder may name a
//! system's own interfaces, which `tests/platform.rs` checks.

pub mod disk;
pub mod files;
pub mod process;
pub mod sockets;
pub mod usage;
