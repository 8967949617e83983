//! Live channels: a short buffer for each, and a cursor for each subscriber. Nobody's pace holds up
//! another's, since subscribers pull. It has no socket and no clock, and nothing here is stored.

mod buffer;
mod channels;
mod publishing;

pub use channels::{Channels, Seat};
pub use publishing::Publishing;

use crate::model::{Bookmark, Name, Post};

/// What a subscriber is to be told next.
pub enum Item {
    Post(std::sync::Arc<Post>),
    /// It has missed messages, and goes on from here.
    Gap(Name, Bookmark),
}
