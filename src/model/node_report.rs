//! How a node is, in the few figures that its watchers get.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Name, Timestamp};

/// On the wire it is JSON, to which a later release may add.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Encode, Decode)]
#[serde(default)]
pub struct NodeReport {
    #[n(0)]
    pub version: String,
    /// The digest of its topology.
    #[n(1)]
    pub topology: String,
    /// The messages in its queues, and those that it holds for other nodes.
    #[n(2)]
    pub backlog: u64,
    #[n(3)]
    pub oldest_seconds: u64,
    /// Those whose service fails, and those that are paused.
    #[n(4)]
    pub stuck_queues: Vec<Name>,
    #[n(5)]
    pub dead_letters: u64,
    /// The bytes that its store can still take, and all that it can hold. PostgreSQL does not say.
    #[n(6)]
    pub disk_free: Option<u64>,
    #[n(7)]
    pub disk_capacity: Option<u64>,
    /// When the first of its certificates expires.
    #[n(8)]
    pub certificate_expiry: Option<Timestamp>,
    #[n(9)]
    pub troubles: Vec<String>,
}

impl NodeReport {
    const MAX_QUEUES: usize = 20;
    const MAX_TROUBLES: usize = 5;
    const MAX_TEXT_BYTES: usize = 300;
    /// Traffic that flows is younger than this, and its figures are no news.
    const LATE_SECONDS: u64 = 15 * 60;

    pub fn within_limits(mut self) -> Self {
        self.stuck_queues.truncate(Self::MAX_QUEUES);
        self.troubles.truncate(Self::MAX_TROUBLES);
        for text in self.troubles.iter_mut().chain([&mut self.version, &mut self.topology]) {
            text.truncate(text.floor_char_boundary(Self::MAX_TEXT_BYTES));
        }
        self
    }

    /// Whether it differs enough from an earlier one to be worth a thin link's bytes.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        let gist = |it: &Self| {
            let twentieths_free =
                it.disk_free.zip(it.disk_capacity).map(|(free, all)| free / (all / 20).max(1));
            let backlog =
                ((it.backlog / 100).checked_ilog2(), it.oldest_seconds > Self::LATE_SECONDS);
            (backlog, twentieths_free, it.dead_letters, it.certificate_expiry, it.troubles.len())
        };
        gist(self) != gist(earlier)
            || self.topology != earlier.topology
            || self.stuck_queues != earlier.stuck_queues
    }
}
