//! A node's state at one moment, as figures and as a drawing of its links.

use std::collections::HashMap;

use super::Admin;
use crate::engine::overview::{LinkCondition, Stats};
use crate::model::Refusal;
use crate::topology::{LinkSettings, Stroke};

pub async fn stats(admin: &Admin) -> Result<Stats, Refusal> {
    let mut stats = admin.node.stats().await?;
    stats.troubles.extend(admin.service.config().certificate_warnings());
    Ok(stats)
}

pub async fn graph(admin: &Admin) -> Result<String, Refusal> {
    let topology = admin.service.topology();
    let me = &admin.service.me;
    let network = admin.node.network().await?;
    let own = admin.node.stats().await?.links;
    let states: HashMap<_, _> =
        network.links.iter().map(|it| ((&it.from, &it.to), it.state)).collect();
    let backlogs: HashMap<_, _> = own.iter().map(|it| (&it.neighbour, it.backlog)).collect();
    Ok(topology.draw(Some(me), |link: &LinkSettings| {
        let state = states.get(&(&link.from, &link.to)).copied().unwrap_or(LinkCondition::Unknown);
        let (colour, urgency) = match state {
            LinkCondition::Down => ("#dc4646", 5),
            LinkCondition::Paused => ("#c77d0a", 4),
            LinkCondition::Unknown => ("#7b8798", 3),
            LinkCondition::Shut => ("#5a78b0", 2),
            LinkCondition::Offline => ("#5a78b0", 1),
            LinkCondition::Up => ("#1f9d63", 0),
        };
        let state = if state == LinkCondition::Up { "" } else { state.as_str() };
        let label = match link.other_end(me).and_then(|neighbour| backlogs.get(neighbour)) {
            Some(backlog @ 1..) if state.is_empty() => format!("{backlog} waiting"),
            Some(backlog @ 1..) => format!("{state}, {backlog} waiting"),
            _ => state.into(),
        };
        Stroke { colour, label, urgency }
    }))
}
