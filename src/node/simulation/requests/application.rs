//! Each operation of the queue service, and a call, as the core is asked for it.

use std::num::NonZeroU64;
use std::time::Duration;

use super::user::{User, nothing_to_ask, recent};
use super::{Request, request};
use crate::engine::access::Caller;
use crate::engine::call::{Answering, ReturnPath};
use crate::engine::exchange::Definition;
use crate::engine::intake::{Accepted, Expecting, Submission};
use crate::engine::queue::{Disposal, ReceiveLimits, Return, Selection};
use crate::engine::{Core, Settlement};
use crate::model::{
    BindingOperation, Cause, Closing, Declaration, Draft, Event, ExchangeKind, Header, Message,
    QueueKind, Reason, Refusal, ReplyKind, ReplyQueue, ReplyQueueSource, Role, Unmatched,
};
use crate::soap::Version;

pub const REQUESTS: &[Request] = &[
    request("Enqueue", 14, enqueue),
    request("EnqueueGroup", 2, enqueue_group),
    request("Request", 12, send_request),
    request("call", 3, call),
    request("a call's result", 2, |user, core| {
        let id = user.id()?;
        core.calls().call_result(&user.application(), id)?.ok_or_else(nothing_to_ask)?;
        core.calls().hand_over_reply(id);
        Ok(())
    }),
    request("a message's state", 1, |user, core| {
        core.overview().fate(&user.application(), user.id()?).map(drop)
    }),
    request("CloseReplyQueue", 8, |user, core| {
        let queue =
            if user.rng.bool() { user.name() } else { recent(&user.reply_queues, &mut user.rng)? };
        core.close_reply_queue(&user.application(), &queue)
    }),
    request("Dequeue", 12, dequeue),
    request("Peek", 1, |user, core| {
        core.queues().peek(&user.application(), &user.queue(), limits(user)).map(drop)
    }),
    request("Acknowledge", 4, |user, core| settle(user, core, &Settlement::Acknowledge)),
    request("Release", 3, |user, core| {
        let how = user.one_in(2, User::duration).map_or(Return::ToItsPlace, Return::Delayed);
        settle(user, core, &Settlement::Release(how))
    }),
    request("Reject", 2, |user, core| {
        settle(user, core, &Settlement::Reject(Reason::new(Cause::Rejected, "simulated")))
    }),
    request("RenewLease", 1, |user, core| {
        let duration = user.duration();
        settle(user, core, &Settlement::Renew(duration))
    }),
    request("Reply", 5, |user, core| {
        let answering = Answering::Lease(user.lease()?);
        reply(user, core, &answering)
    }),
    request("Reply with relatesTo", 2, |user, core| {
        let answering = Answering::Acknowledged(recent(&user.received, &mut user.rng)?);
        reply(user, core, &answering)
    }),
    request("DeclareQueue", 4, declare_queue),
    request("ListQueues", 1, |user, core| core.queues().list(&user.application()).map(drop)),
    request("PurgeQueue", 1, |user, core| core.purge(&user.application(), &user.queue()).map(drop)),
    request("DeleteQueue", 1, |user, core| {
        core.delete(&user.application(), &user.queue()).map(drop)
    }),
    request("DeclareExchange", 1, declare_exchange),
    request("ListExchanges", 1, |user, core| core.exchanges().list(&user.application()).map(drop)),
    request("DeleteExchange", 1, |user, core| {
        core.exchanges().delete(&user.application(), &user.name())
    }),
    request("Bind", 2, |user, core| {
        let operation = BindingOperation::Bind(user.binding());
        operate_on_bindings(user, core, operation)
    }),
    request("Unbind", 1, |user, core| {
        let operation = BindingOperation::Unbind(user.binding());
        operate_on_bindings(user, core, operation)
    }),
    request("ListBindings", 1, |user, core| {
        operate_on_bindings(user, core, BindingOperation::List { skip: 0, max: 10 })
    }),
    request("QueryBinding", 1, |user, core| {
        let id = recent(&user.binding_requests, &mut user.rng)?;
        core.exchanges().binding_answer(&user.application(), id).map(drop)
    }),
    request("DefineCondition", 1, |user, core| {
        core.conditions().define(&user.application(), &user.name(), &user.condition())
    }),
    request("DeleteCondition", 1, |user, core| {
        core.conditions().delete(&user.application(), &user.name())
    }),
    request("ListConditions", 1, |user, core| {
        core.conditions().list(&user.application()).map(drop)
    }),
    request("QueryOutcome", 1, |user, core| {
        core.conditions().assess_any(&user.application(), user.id()?, 0).map(drop)
    }),
    request("ReplaceCondition", 3, |user, core| {
        let (id, part) = (recent(&user.evaluated, &mut user.rng)?, user.pick(["", "", "1", "1.1"]));
        core.conditions().replace(&user.application(), id, part, None, Some(&user.condition()))
    }),
    request("StopEvaluation", 1, |user, core| {
        core.conditions().stop(&user.application(), recent(&user.evaluated, &mut user.rng)?)
    }),
    request("SendReceipt", 2, |user, core| {
        let id = recent(&user.received, &mut user.rng)?;
        core.conditions().confirm(
            &user.application(),
            id,
            user.pick([Event::Read, Event::Processed]),
        )
    }),
    request("ListDeadLetters", 1, |user, core| {
        let selection = selection(user, core);
        core.queues().list_dead_letters(&user.application(), &selection, 0).map(drop)
    }),
    request("ReadDeadLetter", 1, |user, core| {
        let selection = selection(user, core);
        let read = core.queues().read_dead_letter(&user.application(), &selection, 0)?;
        let whole = read.found.ok_or_else(nothing_to_ask)?;
        whole.delivery.check_intact().expect("a dead letter has its body");
        Ok(())
    }),
    request("RedriveDeadLetters", 2, |user, core| {
        dispose(user, core, &user.application(), &Disposal::Redrive)
    }),
    request("PurgeDeadLetters", 1, |user, core| {
        dispose(user, core, &user.application(), &Disposal::Purge)
    }),
];

/// Any of the messages may name a queue for its reply.
fn messages(user: &mut User, core: &mut Core) -> Result<Vec<Submission>, Refusal> {
    let named = ReplyQueue { source: ReplyQueueSource::Named, ..ReplyQueue::created() };
    let count = user.pick([1, 1, 2, 3]);
    let message = |_| {
        let expecting = user.one_in(5, |user| Expecting::Named(user.queue(), named));
        Ok(Submission { expecting, ..user.message(core)? })
    };
    (0..count).map(message).collect()
}

fn note_accepted(user: &mut User, accepted: Accepted, has_condition: bool) {
    user.ids.push(accepted.id());
    if has_condition {
        user.evaluated.push(accepted.id());
    }
    if let Accepted::Request(_, queue) = accepted {
        user.reply_queues.push(queue);
    }
}

fn enqueue(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let messages = messages(user, core)?;
    let has_condition = messages.iter().any(|it| it.condition_request.is_some());
    for admission in core.accept_all(&user.application(), messages)? {
        note_accepted(user, admission.accepted, has_condition);
    }
    Ok(())
}

fn enqueue_group(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let (messages, outcome_to) = (messages(user, core)?, user.one_in(2, User::address));
    let (group, members) = core.accept_group(&user.application(), messages, outcome_to)?;
    members.into_iter().for_each(|member| note_accepted(user, member.accepted, true));
    user.ids.push(group);
    user.evaluated.push(group);
    Ok(())
}

fn send_expecting(user: &mut User, core: &mut Core, expecting: Expecting) -> Result<(), Refusal> {
    let message = Submission { expecting: Some(expecting), ..user.message(core)? };
    let has_condition = message.condition_request.is_some();
    let admission = core.accept(&user.application(), message)?;
    note_accepted(user, admission.accepted, has_condition);
    Ok(())
}

fn send_request(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let terms = ReplyQueue {
        source: user.pick([
            ReplyQueueSource::Created,
            ReplyQueueSource::Pooled,
            ReplyQueueSource::Named,
            ReplyQueueSource::Named,
        ]),
        closing: user.pick([Closing::WhenDone, Closing::ByRequester]),
        linger: user.duration(),
    };
    let expecting = match terms.source {
        ReplyQueueSource::Named => Expecting::Named(user.queue(), terms),
        ReplyQueueSource::Created | ReplyQueueSource::Pooled => Expecting::Unnamed(terms),
    };
    send_expecting(user, core, expecting)
}

fn call(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    send_expecting(user, core, Expecting::Call(ReturnPath::connection(Version::V11).into()))
}

pub fn limits(user: &mut User) -> ReceiveLimits {
    ReceiveLimits { messages: user.pick([1, 5]), bytes: u64::MAX, lease: Some(user.duration()) }
}

fn dequeue(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let (consumer, queue) = (user.application(), user.queue());
    // The session refuses this before the core hears of it.
    if user.pushed_queues.contains(&queue) {
        return Err(nothing_to_ask());
    }
    for (lease, delivery) in core.queues().take(&consumer, &queue, limits(user), Duration::ZERO)? {
        delivery.check_intact().expect("a queued message has its body");
        if let Some(copy) = &delivery.watched {
            core.conditions().note_read(copy, &consumer.address);
        }
        user.leases.push(lease);
        user.ids.push(delivery.message.id);
        user.received.push(delivery.message.id);
    }
    Ok(())
}

fn settle(user: &mut User, core: &mut Core, settlement: &Settlement) -> Result<(), Refusal> {
    let leases = (0..user.pick([1, 1, 2])).map(|_| user.lease()).collect::<Result<_, _>>()?;
    core.settle(&user.application(), leases, settlement)
}

/// Makes the reply that `responder` gives to a message, if that is a request.
pub fn draft_reply(
    user: &mut User,
    core: &mut Core,
    responder: &Caller,
    answering: &Answering,
) -> Result<Draft, Refusal> {
    let Message { id, header, .. } = core.calls().asked(responder, answering)?.request;
    let Role::Request { reply_to, .. } = &header.role else { return Err(nothing_to_ask()) };
    let kind = user.pick([ReplyKind::Result, ReplyKind::Fault]);
    let role = Role::Reply { relates_to: header.mends().unwrap_or(id), status: 200, kind };
    let lifetime = user.duration();
    user.draft(core, Header::new(responder.address.clone(), reply_to.clone(), role, lifetime))
}

fn reply(user: &mut User, core: &mut Core, answering: &Answering) -> Result<(), Refusal> {
    let responder = user.application();
    let draft = draft_reply(user, core, &responder, answering)?;
    core.reply(&responder, answering, draft)
}

fn declare_queue(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let declaration = Declaration {
        kind: user.pick([QueueKind::Durable, QueueKind::InMemory, QueueKind::Temporary]),
        max_length: NonZeroU64::new(user.pick([0, 0, 3])),
        idle: user.duration(),
    };
    core.queues().declare(&user.application(), Some(user.name()), declaration).map(drop)
}

fn declare_exchange(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let definition = Definition {
        kind: ExchangeKind::Fanout,
        alternate: user.one_in(3, User::address),
        unmatched: user.pick([Unmatched::DeadLetter, Unmatched::Drop]),
    };
    core.exchanges().declare(&user.application(), &user.name(), definition).map(drop)
}

fn operate_on_bindings(
    user: &mut User,
    core: &mut Core,
    operation: BindingOperation,
) -> Result<(), Refusal> {
    let (caller, exchange) = (user.application(), user.address());
    if exchange.node == user.node {
        return core.exchanges().operate_on_bindings(&caller, &exchange.name, operation).map(drop);
    }
    user.binding_requests.push(core.ask_far_exchange(&caller, exchange, operation)?);
    Ok(())
}

pub fn selection(user: &mut User, core: &mut Core) -> Selection {
    Selection {
        id: user.one_in(2, |user| user.id().ok()).flatten(),
        to: user.one_in(3, User::address),
        before: Some(core.queues().dead_letter_horizon()),
        ..Selection::default()
    }
}

pub fn dispose(
    user: &mut User,
    core: &mut Core,
    caller: &Caller,
    disposal: &Disposal,
) -> Result<(), Refusal> {
    let selection = selection(user, core);
    let disposed = core.dispose(caller, &selection, disposal, 0)?.found;
    if disposed.count == 0 { Err(nothing_to_ask()) } else { Ok(()) }
}
