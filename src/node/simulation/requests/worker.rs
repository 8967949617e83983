//! What push workers ask of the core. Other requests can come between the start of a push and its end.

use super::application::draft_reply;
use super::user::{User, nothing_to_ask};
use super::{Request, request};
use crate::engine::access::Caller;
use crate::engine::call::Answering;
use crate::engine::queue::{Attempt, Return, Verdict};
use crate::engine::{Core, Settlement};
use crate::model::Refusal;
use crate::node::simulation::service::Service;

pub const REQUESTS: &[Request] = &[
    request("the start of a push", 20, begin_push),
    request("the end of a push", 24, end_push),
    request("the end of a queue's workers", 4, stop_workers),
];

fn begin_push(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let ready = Vec::from_iter(user.pushed_queues.difference(&user.stopping));
    let queue = user.rng.choice(ready).ok_or_else(nothing_to_ask)?.clone();
    let worker = Caller::node(&user.node);
    let run = core.queues().reserve(&worker, &queue, user.pick([1, 1, 3]), u64::MAX)?;
    for (lease, delivery) in run.ok_or_else(nothing_to_ask)?.messages {
        delivery.check_intact().expect("a pushed message has its body");
        user.ids.push(delivery.message.id);
        user.pushes.push(lease);
    }
    Ok(())
}

fn end_push(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let index = user.rng.choice(0..user.pushes.len()).ok_or_else(nothing_to_ask)?;
    let (lease, worker) = (user.pushes.swap_remove(index), Caller::node(&user.node));
    let judgement = Service::Unreliable.react(user.rng.u64(..5), &mut user.rng);
    let settlement = match judgement.verdict {
        _ if user.rng.u8(..10) == 0 => Settlement::Release(Return::Unseen),
        Verdict::Taken => draft_reply(user, core, &worker, &Answering::Lease(lease.clone()))
            .map_or(Settlement::Acknowledge, |reply| Settlement::Reply(reply.into())),
        _ => {
            let least_wait = user.one_in(2, User::duration).unwrap_or_default();
            return core.report(&worker, &lease, Attempt { least_wait, ..judgement.into() });
        }
    };
    core.settle(&worker, vec![lease], &settlement)
}

fn stop_workers(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let queue = user.stopping.pop_first().ok_or_else(nothing_to_ask)?;
    user.pushes.retain(|lease| lease.queue != queue);
    core.end_pushes(&queue);
    Ok(())
}
