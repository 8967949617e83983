//! A message in a channel, and the places from which a subscriber can follow one.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use bytes::Bytes;

use super::{Invalid, Message, StreamId, Watched};

/// A message in a channel.
pub struct Post {
    pub bookmark: Bookmark,
    pub message: Message,
    pub watched: Option<Watched>,
    /// Each is made by the first subscriber that needs it, and shared by the rest.
    pub as_frame: OnceLock<Bytes>,
    pub as_event: OnceLock<Bytes>,
}

/// A place in a channel. A channel that starts afresh has a new epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub epoch: StreamId,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Now,
    /// The subscriber starts with all that the buffer holds.
    All,
    After(Bookmark),
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.number)
    }
}

impl FromStr for Bookmark {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(epoch, number): (&str, &str)| {
            Some(Self { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
        };
        text.split_once('-')
            .and_then(parse)
            .ok_or_else(|| Invalid::new(format!("{text:?} is not now, all or a position")))
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::All => f.write_str("all"),
            Self::After(bookmark) => bookmark.fmt(f),
        }
    }
}

impl FromStr for Start {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "now" => Ok(Self::Now),
            "all" => Ok(Self::All),
            position => position.parse().map(Self::After),
        }
    }
}
