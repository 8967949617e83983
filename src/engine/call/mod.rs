//! Requests that await their replies, the queues that those go to, and what became of each message.

mod desk;
mod final_states;
mod open;
mod reply_queues;
mod states;
mod tenancies;
mod thinning;
mod unanswered;

use serde::Serialize;

use crate::engine::access::Rights;
use crate::engine::own_queues::reply_queue;
use crate::engine::round::Round;
use crate::envelope::fault::Problem;
use crate::ledger::{Expiring, StoredMessage};
use crate::model::{
    Address, Header, HeaderKey, Message, MessageId, Name, Payload, Refusal, ReplyKind, ReplyPolicy,
    Responders, Role, Timestamp,
};
use crate::soap::Version;

pub use self::states::CallResult;

pub use self::desk::{Answering, Asked, CallDesk};
pub use self::final_states::{FINAL_STATES, FinalState};
pub use self::open::{Call, Callback, Destination, OpenCalls, ReturnPath, Way};
pub use self::reply_queues::{ReplyQueues, Tenancy};
pub use self::unanswered::{Unanswered, UnansweredRequests};

pub const TABLES: &[&[&dyn crate::ledger::AnyTable]] =
    &[open::TABLES, final_states::TABLES, reply_queues::TABLES, unanswered::TABLES];

pub struct Calls {
    open: OpenCalls,
    reply_queues: ReplyQueues,
    pub unanswered: UnansweredRequests,
    final_states: Expiring<MessageId, FinalState>,
    thinning: thinning::Thinning,
}

/// A request that awaits its reply, as an operator sees it.
#[derive(Serialize)]
pub struct OpenCall {
    id: String,
    requester: Address,
    responders: String,
    protection: Option<String>,
    way: String,
}

/// What is left to do with a reply.
pub enum Completion {
    /// Its exchange is over, and nobody is left who could be given it.
    Unawaited(StoredMessage),
    Refused(StoredMessage, Refusal),
    Taken {
        /// The reply, if it is to go into a reply queue or to a callback.
        to_queue: Option<StoredMessage>,
        /// Of a call whose duplicates are now to get this reply.
        fingerprint: Option<[u8; 32]>,
    },
}

impl Calls {
    pub fn load(Round { ledger, .. }: &mut Round) -> Self {
        Self {
            open: OpenCalls::load(ledger),
            reply_queues: ReplyQueues::load(ledger),
            unanswered: UnansweredRequests::load(ledger),
            final_states: Expiring::load(ledger, FINAL_STATES),
            thinning: thinning::Thinning::default(),
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let deadlines = [
            self.open.next_deadline(),
            self.reply_queues.next_deadline(),
            self.unanswered.next_deadline(),
            self.final_states.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Gives the reply queues that have expired.
    pub fn tick(&mut self, round: &mut Round) -> Vec<Name> {
        for (id, call) in self.open.take_due(&mut round.ledger, round.now) {
            if let Way::Queue(queue) = call.way {
                self.reply_queues.stop_expecting(&mut round.ledger, &queue, id);
            }
        }
        self.reply_queues.take_due(&mut round.ledger, round.now)
    }

    pub fn count(&self) -> u64 {
        self.open.count()
    }

    pub fn reply_queues(&self) -> &ReplyQueues {
        &self.reply_queues
    }

    pub fn soonest(&self, round: &mut Round, limit: usize) -> Vec<OpenCall> {
        let show = |(id, Call { policy, way, .. }): (MessageId, Call)| OpenCall {
            id: id.to_string(),
            protection: policy.seal().map(|seal| seal.to_string()),
            responders: match policy.responders {
                Responders::AnyOn(node) => format!("any reader on {node}"),
                Responders::Anywhere => "any reader".into(),
                Responders::Listed(listed, _) => {
                    Vec::from_iter(listed.iter().map(Address::to_string)).join(", ")
                }
            },
            requester: policy.requester,
            way: if let Way::Queue(queue) = way {
                format!("to the queue {queue}")
            } else {
                "to its caller".into()
            },
        };
        self.open.soonest(&mut round.ledger, limit).into_iter().map(show).collect()
    }

    /// Returns the address of its reply queue.
    pub fn open(
        &mut self,
        round: &mut Round,
        request: &StoredMessage,
        way: Way,
        until: Option<Timestamp>,
        fingerprint: Option<[u8; 32]>,
    ) -> Address {
        let Message { id, header, .. } = &request.message;
        let queue = match &way {
            Way::Caller(_) => reply_queue(*id),
            Way::Queue(name) => name.clone(),
        };
        // A request that executes in its last moment still needs time for its reply.
        let until = until.unwrap_or(request.expires() + round.topology().limits.ttl);
        let call = Call { policy: round.rights.reply_policy(header), way, fingerprint };
        self.open.open(&mut round.ledger, *id, call, until);
        Address::new(&queue, &round.me)
    }

    pub fn complete(
        &mut self,
        round: &mut Round,
        id: MessageId,
        kind: ReplyKind,
        mut reply: StoredMessage,
    ) -> Completion {
        let Some(Call { policy, way, fingerprint }) = self.open.get(&mut round.ledger, id) else {
            return Completion::Unawaited(reply);
        };
        if let Err(error) = Rights::check_reply(&policy, &reply.message.header) {
            return Completion::Refused(reply, error.into());
        }
        self.open.take(&mut round.ledger, id);
        reply.reply_policy = Some(policy.into());
        let path = match way {
            Way::Caller(path) => path,
            Way::Queue(queue) => {
                self.record(round, id, FinalState::handed_over(kind));
                let to_queue = Some(self.for_queue(round, id, queue, reply));
                return Completion::Taken { to_queue, fingerprint: None };
            }
        };
        let mut to_queue = None;
        if let Destination::Callback(callback) = path.destination(kind) {
            let copy = round.ledger.share(&reply);
            to_queue = Some(for_callback(round, callback, copy));
        }
        let state = match fingerprint {
            Some(_) => FinalState::RepliedForDuplicates(reply),
            None => FinalState::Replied(reply),
        };
        self.record(round, id, state);
        Completion::Taken { to_queue, fingerprint }
    }

    /// Gives the fault for a requester that does not wait on a connection. A call stays open, since
    /// its request may be redriven; an exchange on a reply queue ends, since it would tie up that queue.
    pub fn fail(
        &mut self,
        round: &mut Round,
        id: MessageId,
        problem: &Problem,
    ) -> Option<StoredMessage> {
        let Call { policy, way, .. } = self.open.get(&mut round.ledger, id)?;
        match way {
            Way::Caller(path) => {
                let Destination::Callback(callback) = &path.fault else { return None };
                let fault = problem.write(path.version, path.relation.as_ref());
                let fault = own_reply(round, id, policy.requester, fault);
                Some(for_callback(round, callback, fault))
            }
            Way::Queue(queue) => {
                self.reply_queues.get(&queue)?;
                self.open.take(&mut round.ledger, id);
                let fault =
                    own_reply(round, id, policy.requester, problem.write(Version::V12, None));
                Some(self.for_queue(round, id, queue, fault))
            }
        }
    }

    fn for_queue(
        &mut self,
        round: &mut Round,
        id: MessageId,
        queue: Name,
        mut reply: StoredMessage,
    ) -> StoredMessage {
        self.reply_queues.stop_expecting(&mut round.ledger, &queue, id);
        reply.message.header.to.name = queue;
        reply
    }

    /// That of a request which awaits its reply.
    pub fn policy(&self, round: &mut Round, id: MessageId) -> Option<ReplyPolicy> {
        self.open.get(&mut round.ledger, id).map(|call| call.policy)
    }

    pub fn forget(&mut self, round: &mut Round, id: MessageId) {
        self.open.take(&mut round.ledger, id);
    }
}

fn for_callback(round: &Round, callback: &Callback, mut reply: StoredMessage) -> StoredMessage {
    reply.message.header.to = round.here(&callback.queue);
    reply.message.header.key = HeaderKey::of(&callback.url);
    StoredMessage { born: round.now, ..reply }
}

/// A fault from this node, in place of the reply that did not come.
fn own_reply(
    round: &mut Round,
    id: MessageId,
    requester: Address,
    payload: Payload,
) -> StoredMessage {
    let role = Role::Reply { relates_to: id, status: 500, kind: ReplyKind::Fault };
    let header =
        Header::new(requester.clone(), requester.clone(), role, round.topology().limits.ttl);
    let policy =
        ReplyPolicy { requester, responders: Responders::AnyOn(round.me.clone()), asked: None };
    StoredMessage {
        reply_policy: Some(policy.into()),
        ..round.ledger.keep(Message { id, header: header.into(), payload }, round.now)
    }
}
