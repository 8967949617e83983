//! What one node can ask another. A query travels as the key of a call to that node itself.

use super::key::RoutingKey;
use std::fmt;
use std::str::FromStr;

use super::{Invalid, KeyMeaning, MessageId, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    /// The WSDL of this queue's service.
    Description(Name),
    /// The same, or nothing if its digest is still this one.
    ChangedDescription(Name, String),
    Trace(MessageId),
    Ping,
    /// Which release it runs.
    Version,
    /// How it is, as a `NodeReport`.
    Report,
    /// It goes to a watcher, with the asker's own report as its body.
    News,
    /// The ids of the messages with this sender's id or indexed value.
    Find(String),
}

impl Query {
    /// `None` for a value that no key can carry.
    pub fn find(value: &str) -> Option<Self> {
        Some(Self::Find(value.into()))
            .filter(|query| query.to_string().parse::<RoutingKey>().is_ok())
    }
}

impl KeyMeaning for Query {}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Description(queue) => queue.fmt(f),
            Self::ChangedDescription(queue, digest) => write!(f, "changed:{queue}:{digest}"),
            Self::Trace(id) => write!(f, "trace:{id}"),
            Self::Ping => f.write_str("ping:"),
            Self::Version => f.write_str("version:"),
            Self::Report => f.write_str("report:"),
            Self::News => f.write_str("news:"),
            Self::Find(value) => write!(f, "find:{value}"),
        }
    }
}

impl FromStr for Query {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // A queue's name holds no colon.
        match text.split_once(':') {
            None => text.parse().map(Self::Description),
            Some(("trace", id)) => id.parse().map(Self::Trace),
            Some(("changed", rest)) => {
                let (queue, digest) = rest.split_once(':').unwrap_or((rest, ""));
                Ok(Self::ChangedDescription(queue.parse()?, digest.to_owned()))
            }
            Some(("ping", _)) => Ok(Self::Ping),
            Some(("version", _)) => Ok(Self::Version),
            Some(("report", _)) => Ok(Self::Report),
            Some(("news", _)) => Ok(Self::News),
            Some(("find", value)) => Ok(Self::Find(value.to_owned())),
            Some((kind, _)) => Err(Invalid::new(format!("this node knows no query {kind:?}"))),
        }
    }
}
