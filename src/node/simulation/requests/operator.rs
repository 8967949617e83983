//! Each request of the operator API that reaches the core.

use std::time::Duration;

use super::application::{dispose, limits, selection};
use super::user::{User, nothing_to_ask};
use super::{Request, request};
use crate::engine::Core;
use crate::engine::archive::Search;
use crate::engine::queue::{Disposal, Letter};
use crate::engine::repair::Repair;
use crate::model::{Header, MENDS, Refusal, Switch};

pub const REQUESTS: &[Request] = &[
    request("set aside", 2, |user, core| repair(user, core, &Repair::SetAside)),
    request("cancel", 2, |user, core| repair(user, core, &Repair::Cancel)),
    request("move", 3, |user, core| {
        let into = user.queue();
        repair(user, core, &Repair::Move(into))
    }),
    request("redrive", 1, |user, core| dispose(user, core, &user.operator(), &Disposal::Redrive)),
    request("redrive into", 2, |user, core| {
        let disposal = Disposal::RedriveInto(user.address());
        dispose(user, core, &user.operator(), &disposal)
    }),
    request("purge", 1, |user, core| dispose(user, core, &user.operator(), &Disposal::Purge)),
    request("mend", 2, mend),
    request("redeliver", 3, |user, core| {
        let search = Search { id: Some(user.id()?), ..Search::default() };
        let into = user.one_in(2, User::address);
        core.redeliver(&user.operator(), &search, into.as_ref(), 0).map(drop)
    }),
    request("read from the archive", 1, |user, core| {
        core.archive().read(&user.operator(), user.id()?).map(drop)
    }),
    request("erase", 1, |user, core| {
        core.erase(&user.operator(), user.id()?, "simulated".into()).map(drop)
    }),
    request("peek", 1, |user, core| {
        core.queues().front(&user.operator(), &user.queue(), limits(user)).map(drop)
    }),
    request("pause or resume a queue", 2, |user, core| {
        core.queues().switch(&user.queue(), switch(user))
    }),
    request("pause or resume a link", 1, |user, core| {
        let neighbour = user.pick(["ship", "shore", "a"]).parse().unwrap();
        core.links().switch_link(&neighbour, switch(user)).map(drop)
    }),
    request("retry", 1, |_, core| {
        core.retry_now();
        Ok(())
    }),
    request("trace", 2, |user, core| {
        let id = user.id()?;
        core.overview().whereabouts(id);
        core.overview().find(id).map(drop).ok_or_else(nothing_to_ask)
    }),
    request("status", 1, |_, core| {
        core.overview().own_report();
        core.overview().network();
        core.conditions().soonest();
        core.calls().soonest();
        Ok(())
    }),
];

fn switch(user: &mut User) -> Switch {
    user.one_in(4, |_| Switch::Pause).unwrap_or(Switch::Resume)
}

fn repair(user: &mut User, core: &mut Core, repair: &Repair) -> Result<(), Refusal> {
    let (id, queue) = (user.id()?, user.one_in(4, User::queue));
    core.repair(&user.operator(), id, queue.as_ref(), repair).map(drop)
}

fn mend(user: &mut User, core: &mut Core) -> Result<(), Refusal> {
    let (operator, selection) = (user.operator(), selection(user, core));
    let letters = core.queues().list_dead_letters(&operator, &selection, 0)?.found;
    let Letter { number, message, .. } = user.rng.choice(letters).ok_or_else(nothing_to_ask)?;
    let (id, old) = (message.id, message.header);
    let to = user.one_in(3, User::address).unwrap_or(old.to.clone());
    let header = Header {
        properties: [(MENDS.into(), old.mends().unwrap_or(id).to_string())].into(),
        ..Header::new(operator.address.clone(), to, old.role, Duration::from_hours(2))
    };
    let draft = user.draft(core, header)?;
    draft.check()?;
    user.ids.push(core.mend(&operator, id, number, draft.into())?);
    Ok(())
}
