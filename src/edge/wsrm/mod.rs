//! WS-ReliableMessaging 1.0 (February 2005) and 1.1, as destination and as source.

mod destination;
mod faults;
mod policy;
mod source;
mod wire;

pub use self::destination::{Destination, Request};
pub use self::policy::add_policy;
pub use self::source::NumberedPush;
