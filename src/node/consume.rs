//! Hands queued messages to consumers and services, and takes their word on each.

use std::time::Duration;

use super::Core;
use crate::ledger::Kept;
use crate::model::{
    Address, Answer, Draft, Header, Invalid, Message, Name, Reason, Refusal, ReplyKind, Role,
};
use crate::queue::{Appetite, Entry, Lease, Return};

/// A queued message, with its body.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub deliveries: u32,
    pub failures: u32,
    pub age: Duration,
}

impl Delivery {
    pub fn life_left(&self) -> Duration {
        self.message.header.lifetime.saturating_sub(self.age)
    }
}

#[derive(Clone, Debug)]
pub enum Settlement {
    Acknowledge,
    /// Acknowledges a request and sends its reply, in one commit.
    Reply {
        responder: Address,
        answer: Answer,
        kind: ReplyKind,
    },
    Release(Return),
    Reject {
        reason: Reason,
        answer: Option<Answer>,
    },
    Renew(Duration),
}

impl Core {
    pub fn take(
        &mut self,
        queue: &Name,
        appetite: Appetite,
    ) -> Result<Vec<(Lease, Delivery)>, Refusal> {
        let taken = self.queues.take(&mut self.ledger, queue, appetite, self.now)?;
        Ok(taken.into_iter().map(|(lease, entry)| (lease, self.delivery(entry))).collect())
    }

    /// A reader will wait this long, so a temporary queue is not idle until then.
    pub fn attend(&mut self, queue: &Name, wait: Duration) {
        self.queues.keep_alive(queue, self.now + wait);
    }

    pub fn peek(&mut self, queue: &Name, appetite: Appetite) -> Result<Vec<Delivery>, Refusal> {
        self.queues.status(queue)?;
        let (mut seen, mut bytes) = (Vec::new(), 0);
        for (_, entry) in self.queues.waiting(&mut self.ledger, queue, appetite.messages) {
            bytes += entry.kept.body().bytes;
            if bytes > appetite.bytes && !seen.is_empty() {
                break;
            }
            seen.push(self.delivery(entry));
        }
        Ok(seen)
    }

    fn delivery(&mut self, Entry { kept, deliveries, failures, .. }: Entry) -> Delivery {
        Delivery { age: kept.age(self.now), message: self.ledger.load(kept), deliveries, failures }
    }

    /// Settles all of the leases, or none if one is stale.
    pub fn settle_all(
        &mut self,
        mut leases: Vec<Lease>,
        settlement: &Settlement,
    ) -> Result<(), Refusal> {
        leases.sort();
        leases.dedup();
        leases.iter().try_for_each(|lease| self.queues.check_lease(lease).map(drop))?;
        leases.iter().try_for_each(|lease| self.settle(lease, settlement.clone()))
    }

    pub fn settle(&mut self, lease: &Lease, settlement: Settlement) -> Result<(), Refusal> {
        match settlement {
            Settlement::Release(how) => {
                self.queues.release(&mut self.ledger, lease, how, self.now)?
            }
            Settlement::Renew(duration) => self.queues.renew(lease, self.now + duration)?,
            Settlement::Acknowledge => {
                let kept = self.queues.settle(&mut self.ledger, lease)?;
                self.ledger.release_body(kept.body());
            }
            Settlement::Reject { reason, answer } => {
                let kept = self.queues.settle(&mut self.ledger, lease)?;
                self.dead_letter(kept, reason, answer);
            }
            Settlement::Reply { responder, answer, kind } => {
                let request = self.queues.leased(&mut self.ledger, lease)?.kept;
                let reply = self.reply_to(&request, responder, answer, kind)?;
                self.settle(lease, Settlement::Acknowledge)?;
                self.originate(reply);
            }
        }
        Ok(())
    }

    fn reply_to(
        &self,
        request: &Kept,
        responder: Address,
        answer: Answer,
        kind: ReplyKind,
    ) -> Result<Draft, Refusal> {
        let Message { id, header, .. } = &request.message;
        let Role::Request { reply_to } = &header.role else {
            return Err(Invalid::new(format!(
                "the message {id} asks for no reply; acknowledge it"
            ))
            .into());
        };
        let role = Role::Reply { relates_to: *id, status: answer.status, kind };
        let reply = Header::new(responder, reply_to.clone(), role, self.topology.limits.ttl);
        Ok(Draft {
            header: Header { priority: header.priority, http_headers: answer.headers, ..reply },
            payload: answer.payload,
        })
    }
}
