//! Is it flowing, and if not, why?

use std::time::Duration;

use crate::admin::MessageView;
use crate::cli::table::{self, or_dash, roughly};
use crate::cli::{printable, say};
use crate::engine::overview::{LinkStats, QueueStats, Stats, Waiting};
use crate::engine::queue::Stall;
use crate::engine::sequence::{SequenceSide, SequenceStats};
use crate::model::Timestamp;

pub fn links(
    Stats {
        node,
        now,
        links,
        queues,
        queued,
        dead_letters,
        unreleased,
        troubles,
        sequences,
        waiting,
        spare_copies,
        ..
    }: Stats,
) -> anyhow::Result<()> {
    let unconfirmed = unreleased.values().sum::<u64>();
    say!(
        "{node}: {queued} queued, {unconfirmed} sent and not yet confirmed, {spare_copies} spare copies, {dead_letters} dead letters"
    );
    let stuck = queues.iter().filter_map(|queue| {
        let name = &queue.status.name;
        let depth = queue.status.depth;
        match queue.paused {
            true => Some(format!("the queue {name} is paused, with {depth} messages; `waystation resume queue {name}` lets it flow")),
            false => Some(format!("the queue {name} is {}", trouble(queue.stall.as_ref()?, now))),
        }
    });
    for trouble in troubles.into_iter().chain(stuck) {
        say!("warning: {}", printable(&trouble));
    }
    for QueueStats { status, shut_until, .. } in &queues {
        if let Some(at) = shut_until.filter(|_| status.depth > 0) {
            let wait = roughly(at.since(now));
            say!("{} messages wait in {}, whose hours begin in {wait}", status.depth, status.name);
        }
    }
    for Waiting { destination, messages, obstacle } in waiting {
        match obstacle {
            Some(obstacle) => say!("{messages} messages wait for {destination}: {obstacle}"),
            None => say!("{messages} messages are on their way to {destination}"),
        }
    }
    for SequenceStats { side, name, open, waiting } in sequences {
        let awaited = if side == SequenceSide::Endpoint {
            "an earlier one"
        } else {
            "the service's acknowledgement"
        };
        say!(
            "{side} {name}: {open} open sequences, in which {waiting} messages wait for {awaited}"
        );
    }
    let ago = |at| format!("{} ago", roughly(now.since(at)));
    let row = |LinkStats { neighbour, offline, paused, shut_until, health, backlog, oldest }| {
        let next_attempt = shut_until.or(health.next_attempt);
        [
            neighbour.to_string(),
            if offline {
                "offline".into()
            } else if paused {
                "paused".into()
            } else if shut_until.is_some() {
                "shut".into()
            } else {
                health.status.to_string()
            },
            backlog.to_string(),
            or_dash(oldest.map(|at| roughly(now.since(at)))),
            or_dash(health.last_success.map(ago)),
            or_dash(next_attempt.map(|at| format!("in {}", roughly(at.since(now))))),
            or_dash(health.last_error.map(|(at, cause)| format!("{}: {cause}", ago(at)))),
        ]
    };
    table::print(
        ["link", "state", "backlog", "oldest", "last success", "next attempt", "last error"],
        links.into_iter().map(row),
    )
}

fn trouble(stall: &Stall, now: Timestamp) -> String {
    let Stall { id, cause, since, next_attempt, answer, messages, remedy, .. } = stall;
    let since = roughly(now.since(*since));
    let next = roughly(next_attempt.since(now));
    let others = if *messages > 1 { format!(" and {} more", messages - 1) } else { String::new() };
    let answer = answer.as_ref().map(|answer| format!(" ({answer:?})")).unwrap_or_default();
    let remedy = if remedy.is_empty() { String::new() } else { format!(". To free it, {remedy}") };
    format!("stuck for {since} on {id}{others}, next attempt in {next}: {cause}{answer}{remedy}")
}

pub fn queues(Stats { now, queues, unlisted_queues, .. }: Stats) -> anyhow::Result<()> {
    let row = |QueueStats { status, paused, shut_until, oldest, stall, in_doubt }| {
        let shut = shut_until.map(|at| format!("its hours begin in {}", roughly(at.since(now))));
        let doubt =
            (in_doubt > 0).then(|| format!("{in_doubt} in doubt after a restore; see `status`"));
        let stuck = doubt.or(shut).or(stall.map(|stall| trouble(&stall, now)));
        let [depth, leased] = [status.depth, status.leased].map(|count| count.to_string());
        [
            status.name.to_string(),
            depth,
            leased,
            or_dash(oldest.map(|at| roughly(now.since(at)))),
            if paused { "paused".into() } else { or_dash(stuck) },
        ]
    };
    table::print(["queue", "depth", "held", "oldest", "trouble"], queues.into_iter().map(row))?;
    if unlisted_queues > 0 {
        say!("{unlisted_queues} more queues, which hold no more than these, are not listed.");
    }
    Ok(())
}

pub fn messages(messages: Vec<MessageView>) -> anyhow::Result<()> {
    if messages.is_empty() {
        say!("The queue is empty.");
    }
    for MessageView { id, sender, to, age_ms, deliveries, bytes, content, .. } in messages {
        say!(
            "{id} from {sender} to {to}: {bytes} bytes, {} old, {deliveries} deliveries",
            roughly(Duration::from_millis(age_ms))
        );
        indented(&content)?;
    }
    Ok(())
}

pub fn indented(text: &str) -> anyhow::Result<()> {
    text.lines().try_for_each(|line| Ok(say!("    {}", printable(line))))
}
