//! One recorded exchange: its HTTP messages, and the keys that say how to send it again.
//!
//! A node writes these for a recorder, and `replay` keeps them in fixtures. This folder may read a
//! file, and touches no socket.

mod capture;
mod headers;
mod step;

pub use capture::Capture;
pub use headers::{hide_headers, is_harmless, is_masked};
pub use step::{Expect, StepKeys};
