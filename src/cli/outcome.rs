//! `waystation outcome`: a message's condition, with its ticks and crosses.

use std::time::Duration;

use anyhow::ensure;

use super::connection::Connection;
use super::{printable, say};
use crate::envelope::outcome::{Assessment, LogEntry, PartState};
use crate::model::{MessageId, Outcome, parse_duration, words};

#[derive(clap::Args)]
pub struct Arguments {
    /// The id of a message or a group
    id: MessageId,
    /// How long to wait for the outcome
    #[arg(long, value_parser = parse_duration, default_value = "0s")]
    wait: Duration,
    /// End the evaluation; the message travels on
    #[arg(long, conflicts_with = "wait")]
    stop: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(Arguments { id, wait, stop, connection }: Arguments) -> anyhow::Result<()> {
    let mut client = connection.client()?;
    let Assessment { outcome, reason, parts, log, members, .. } =
        if stop { client.stop_evaluation(id).await? } else { client.outcome(id, wait).await? };
    say!(
        "{outcome}{}",
        reason.map(|reason| format!(": {}", printable(&reason))).unwrap_or_default()
    );
    for PartState { path, text, optional, state, detail } in parts {
        let indent = "  ".repeat(words(&path).count());
        let note = if optional { ", optional" } else { "" };
        let number = if path.is_empty() { path } else { path + " " };
        say!("{indent}{} {number}{text}{note}  ({})", sign(state), printable(&detail));
    }
    for member in members {
        say!("{} {}", sign(member.outcome), member.id);
    }
    for LogEntry { age, event, queue, recipient, detail, .. } in log {
        let Some(queue) = queue else { continue };
        let by = recipient.map(|recipient| format!(" by {recipient}")).unwrap_or_default();
        let detail = detail.map(|detail| format!("  ({})", printable(&detail))).unwrap_or_default();
        say!("{:>10.3} s  {event}{by} at {queue}{detail}", age.as_secs_f64());
    }
    ensure!(outcome != Outcome::Failure, "the condition failed");
    Ok(())
}

fn sign(state: Outcome) -> char {
    match state {
        Outcome::Success => '✓',
        Outcome::Failure => '✗',
        Outcome::Pending | Outcome::Stopped => '·',
    }
}
