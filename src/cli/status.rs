//! `waystation status`: is it flowing?

use super::admin::AdminFlags;
use super::table::{self, or_dash, roughly};
use super::{printable, say};
use crate::node::{Figures, LinkFigures};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

pub async fn execute(Arguments { json, admin }: Arguments) -> anyhow::Result<()> {
    let figures: Figures = admin.connect()?.get(&["status"]).await?;
    if json {
        say!("{}", serde_json::to_string_pretty(&figures)?);
        return Ok(());
    }
    let Figures { node, now, links, queues, dead_letters, unreleased, troubles, .. } = figures;
    let (queued, unconfirmed) =
        (queues.iter().map(|queue| queue.depth).sum::<u64>(), unreleased.values().sum::<u64>());
    say!(
        "{node}: {queued} queued, {unconfirmed} sent and not yet confirmed, {dead_letters} dead letters"
    );
    for trouble in troubles {
        say!("warning: {}", printable(&trouble));
    }
    let ago = |at| format!("{} ago", roughly(now.since(at)));
    let row = |LinkFigures { neighbour, offline, health, backlog, oldest }| {
        [
            neighbour.to_string(),
            if offline { "offline".into() } else { health.status.to_string() },
            backlog.to_string(),
            or_dash(oldest.map(|at| roughly(now.since(at)))),
            or_dash(health.last_success.map(ago)),
            or_dash(health.next_attempt.map(|at| format!("in {}", roughly(at.since(now))))),
            or_dash(health.last_error.map(|(at, cause)| format!("{}: {cause}", ago(at)))),
        ]
    };
    table::print(
        ["link", "state", "backlog", "oldest", "last success", "next attempt", "last error"],
        links.into_iter().map(row),
    )
}
