//! The queues that the node makes and keeps for its own business.

use crate::engine::own_queues::{describe_queue, outcome_queue};
use crate::engine::queue::Broker;
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{Declaration, Name, QueueKind, QueueStatus, Refusal, ReplyQueueSource};

pub const REMOVED_AT_ONCE: usize = 1000;

impl Broker {
    pub fn visible_queues(&self) -> Vec<QueueStatus> {
        let hidden = [describe_queue(), outcome_queue()];
        self.queues.statuses().filter(|queue| !hidden.contains(&queue.name)).collect()
    }

    pub fn create_reply_queue(
        &mut self,
        round: &mut Round,
        requester: &Name,
    ) -> Result<Name, Refusal> {
        let name = self.queues.name_for_reply_queue();
        self.queues.check_room_for_queue()?;
        self.make_reply_queue(round, &name, requester);
        Ok(name)
    }

    /// Call `check_room_for_queue` first.
    pub fn make_reply_queue(&mut self, round: &mut Round, name: &Name, requester: &Name) {
        self.queues.add(&mut round.ledger, name, Declaration::new(QueueKind::Durable), requester);
    }

    /// Gives the replies that were never settled.
    pub fn clear_reply_queue(
        &mut self,
        round: &mut Round,
        name: &Name,
        source: ReplyQueueSource,
    ) -> Vec<StoredMessage> {
        let unread = self.queues.evict_replies(&mut round.ledger, name);
        // The topology may have taken its name since, and may have left other messages in it.
        if source == ReplyQueueSource::Created && self.queues.check_deletable(name).is_ok() {
            self.queues.delete_if_empty(&mut round.ledger, name);
        }
        unread
    }
}
