//! How much an origin holds for its destinations.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Outbox;
use super::stream::Stream;
use crate::engine::room::Traffic;
use crate::model::{NodeName, StreamId, Timestamp};

/// The most that a waiting message's rows take beside its body, roughly.
const ROW_BYTES: u64 = 1000;

impl Outbox {
    /// The bytes of the messages that `destination` has yet to release.
    pub fn bytes_for(&self, destination: &NodeName) -> u64 {
        self.bytes.get(destination).copied().unwrap_or(0)
    }

    /// The number of applications' messages among them, by destination.
    pub fn backlog(&self) -> BTreeMap<NodeName, u64> {
        let mut backlog = BTreeMap::new();
        for stream in self.streams.values() {
            *backlog.entry(stream.destination.clone()).or_default() += stream.counted_messages();
        }
        backlog
    }

    pub fn counted_messages(&self, stream: StreamId) -> u64 {
        self.streams.get(&stream).map_or(0, Stream::counted_messages)
    }

    fn streams_with_messages(&self) -> impl Iterator<Item = &Stream> {
        let unsettled = self.unsettled.values().filter_map(|id| self.streams.get(id));
        unsettled.filter(|stream| stream.messages > 0)
    }

    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic { spare_bytes: self.spare_bytes, ..Traffic::default() };
        for stream in self.streams_with_messages() {
            // Bodies of an awkward size leave up to a third of their pages empty.
            traffic.outgoing_bytes += stream.bytes + stream.bytes / 2 + ROW_BYTES * stream.messages;
            traffic.largest_outgoing_bytes =
                traffic.largest_outgoing_bytes.max(stream.largest_bytes.min(stream.bytes));
        }
        traffic
    }

    /// Whether a destination is confirming messages, but is so far behind that they are about to
    /// outlast the store's log. A larger backlog has done so already.
    pub fn is_pulling_ahead(&self, now: Timestamp) -> bool {
        const LAG_BYTES: std::ops::Range<u64> = 4 << 20..8 << 20;
        const LATELY: Duration = Duration::from_millis(200);
        self.streams_with_messages().any(|stream| {
            LAG_BYTES.contains(&(stream.bytes + ROW_BYTES * stream.messages))
                && now.since(self.last_settled(&stream.destination)) < LATELY
        })
    }
}
