//! Lends requesters their reply queues, and takes each back when its exchange is over.

use super::{Calls, Tenancy};
use crate::engine::access::actions::TakeReplies;
use crate::engine::access::{Caller, Gate};
use crate::engine::own_queues::pool;
use crate::engine::queue::Queues;
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Closing, Header, Invalid, MessageId, Name, Refusal, ReplyQueue, ReplyQueueSource,
    Timestamp,
};

/// Requests and unsettled replies on one reply queue. It keeps closing one a short job.
const MAX_OPEN: u64 = 10_000;

impl Calls {
    pub fn free_pool_queue(&self, round: &Round) -> Result<Name, Refusal> {
        let node = round.topology().node(&round.me)?;
        if node.reply_pool == 0 {
            let cause = format!("node `{}` has no `reply_pool`", round.me);
            return Err(Refusal::BadOption(Invalid::new(cause)));
        }
        let free = pool(node).find(|name| self.reply_queues.get(name).is_none());
        free.ok_or_else(|| Refusal::Full("every reply queue of the pool is in use".into()))
    }

    pub fn check_named_reply_queue(
        &self,
        gate: &Gate,
        queues: &Queues,
        caller: &Caller,
        request: &Header,
        queue: &Name,
        terms: &ReplyQueue,
    ) -> Result<(), Refusal> {
        let depth = match queues.status(queue) {
            Ok(status) => status.depth,
            Err(unknown) if queue.is_reserved() => return Err(unknown),
            Err(_) if gate.names.exchanges.has(queue) => {
                return Err(Refusal::Conflict(format!("`{queue}` is an exchange")));
            }
            Err(_) => 0,
        };
        gate.authorise(caller, TakeReplies { queue, is_exclusive: needs_tenancy(request, terms) })?;
        if gate.rights.policy(&Address::new(queue, gate.me)).is_some() {
            return Err(Refusal::Conflict(format!(
                "the queue `{queue}` has a policy of its own, so it takes no replies"
            )));
        }
        if self.reply_queues.get(queue).is_some_and(|tenancy| tenancy.awaited + depth >= MAX_OPEN) {
            return Err(Refusal::Full(format!(
                "the reply queue `{queue}` has its limit of {MAX_OPEN} open requests"
            )));
        }
        Ok(())
    }

    /// Returns how long the reply is awaited, if the queue sets a time.
    pub fn expect_reply(
        &mut self,
        round: &mut Round,
        request: &StoredMessage,
        queue: &Name,
        terms: &ReplyQueue,
    ) -> Option<Timestamp> {
        let header = &request.message.header;
        (needs_tenancy(header, terms) || self.reply_queues.get(queue).is_some()).then(|| {
            let requester = header.sender.name.clone();
            let until = request.expires() + terms.linger;
            let tenancy = Tenancy {
                requester,
                source: terms.source,
                closing: terms.closing,
                until,
                awaited: 0,
            };
            self.reply_queues.expect(&mut round.ledger, queue, request.message.id, tenancy);
            until
        })
    }

    /// Of the queues that have changed in this round.
    pub fn finished_reply_queues(&self, queues: &Queues) -> Vec<Name> {
        let is_finished = |queue: &&Name| {
            self.reply_queues.get(queue).is_some_and(|tenancy| match queues.status(queue) {
                Ok(status) => {
                    tenancy.closing == Closing::WhenDone && tenancy.awaited + status.depth == 0
                }
                Err(_deleted) => true,
            })
        };
        queues.changed().filter(is_finished).cloned().collect()
    }

    /// Deletes its reply policies. It says where the queue came from, and where its open requests went.
    pub fn end_tenancy(
        &mut self,
        round: &mut Round,
        queue: &Name,
    ) -> Option<(ReplyQueueSource, Vec<(MessageId, Address)>)> {
        let (tenancy, requests) = self.reply_queues.end(&mut round.ledger, queue)?;
        let end = |id| Some((id, self.open.take(&mut round.ledger, id)?.policy.asked?));
        Some((tenancy.source, requests.into_iter().filter_map(end).collect()))
    }
}

/// A plain request may share a named queue with others. Any other has its queue to itself.
fn needs_tenancy(request: &Header, terms: &ReplyQueue) -> bool {
    request.seal.is_some()
        || terms.source != ReplyQueueSource::Named
        || terms.closing == Closing::ByRequester
}
