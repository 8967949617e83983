//! What a requester can ask of the queue that its replies come to.

use std::time::Duration;

use super::keywords;

keywords! {
    /// Where a reply queue comes from.
    pub enum ReplyQueueSource {
        Created = "created",
        Pooled = "pooled",
        Named = "named",
    }
}

keywords! {
    pub enum Closing {
        /// The queue ends once every request has its reply, and every reply is settled.
        WhenDone = "when-done",
        /// The queue ends only when the requester closes it, or it expires.
        ByRequester = "by-requester",
    }
}

/// The queue that a request's reply is to come to, unless the request names one itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyQueue {
    pub(crate) source: ReplyQueueSource,
    pub(crate) closing: Closing,
    pub(crate) linger: Duration,
}

impl ReplyQueue {
    /// A new one, which is deleted once its reply is settled.
    pub fn created() -> Self {
        Self {
            source: ReplyQueueSource::Created,
            closing: Closing::WhenDone,
            linger: Duration::from_hours(1),
        }
    }

    /// One from the node's pool, to which it goes back once its reply is settled.
    pub fn pooled() -> Self {
        Self { source: ReplyQueueSource::Pooled, ..Self::created() }
    }

    /// Keeps it for further requests, until it is closed or expires.
    pub fn kept(self) -> Self {
        Self { closing: Closing::ByRequester, ..self }
    }

    /// It expires this long after the lifetime of its last request. The default is an hour.
    pub fn lingering(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }
}
