//! WS-ReliableMessaging 1.0 (February 2005) and 1.1, as destination and as source. It owns the
//! protocol's headers, messages and faults. The numbers are the engine's, and it asks a session
//! for them.

mod destination;
mod faults;
mod peer;
mod policy;
mod request;
mod source;
mod wire;

pub use self::destination::Destination;
pub use self::peer::Peer;
pub use self::policy::add_policy;
pub use self::request::Request;
pub use self::source::NumberedPush;
