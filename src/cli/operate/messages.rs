//! `waystation messages`.

use hyper::Method;

use super::{Consent, Session};
use crate::cli::say;
use crate::engine::repair::{HandedOver, QueueMove, Repaired};
use crate::model::{MessageId, Name, Target};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Make it a dead letter, so that its queue flows
    SetAside(Chosen),
    /// Put it, or all of a queue's messages, at the back of a queue on the same node
    Move {
        /// The message's id
        #[arg(required_unless_present = "all")]
        id: Option<MessageId>,
        /// Move every message of --queue, in order
        #[arg(long, requires = "queue", conflicts_with = "id")]
        all: bool,
        /// Where it waits, if it has copies in several queues
        #[arg(long)]
        queue: Option<Name>,
        #[command(flatten)]
        consent: Consent,
        /// The queue
        #[arg(long, value_name = "QUEUE")]
        into: Target,
    },
    /// Delete it for good, and say whether that was in time
    Cancel(Chosen),
}

#[derive(clap::Args)]
pub struct Chosen {
    /// The message's id
    id: MessageId,
    /// Where it waits, if it has copies in several queues
    #[arg(long)]
    queue: Option<Name>,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn execute(mut session: Session, job: Job) -> anyhow::Result<()> {
    let (verb, done, Chosen { id, queue, .. }, into) = match job {
        Job::SetAside(chosen) => {
            ("set-aside", "Set aside among the dead letters".into(), chosen, None)
        }
        Job::Move { id: Some(id), queue, consent, into, .. } => {
            ("move", format!("Moved into {into}"), Chosen { id, queue, consent }, Some(into))
        }
        Job::Move { id: None, queue, into, .. } => return move_all(session, queue, into).await,
        Job::Cancel(chosen) => {
            chosen.consent.ask(&format!("Do you want to delete {} for good?", chosen.id))?;
            ("cancel", "Cancelled".to_owned(), chosen, None)
        }
    };
    let query =
        [queue.map(|it| ("queue", it.to_string())), into.map(|it| ("into", it.to_string()))];
    let query = Vec::from_iter(query.into_iter().flatten());
    let print = |Repaired { from, handed_over, .. }| {
        let outlook = match handed_over {
            HandedOver::Never => format!("in time: nobody has run it from {from}"),
            HandedOver::TurnedAway => {
                format!("in time: the service of {from} has only turned it away")
            }
            HandedOver::Unknown => {
                format!("but it may have run: it was in {from} before a restore or an upgrade")
            }
            HandedOver::Yes => {
                format!("but it may have run: it had already been handed over from {from}")
            }
        };
        Ok(say!("{done}, {outlook}."))
    };
    session.show(Method::POST, &["messages", &id.to_string(), verb], &query, print).await
}

async fn move_all(mut session: Session, queue: Option<Name>, into: Target) -> anyhow::Result<()> {
    let mut query = vec![("into", into.to_string())];
    query.extend(queue.map(|queue| ("queue", queue.to_string())));
    let print = |QueueMove { moved, may_have_run, in_hand, .. }| {
        say!("Moved {moved} messages into {into}.");
        if may_have_run > 0 {
            say!("{may_have_run} of them had been handed over before, and may have run.");
        }
        if in_hand > 0 {
            say!("{in_hand} stay, since a service or a consumer has them just now.");
        }
        Ok(())
    };
    session.show(Method::POST, &["messages", "all", "move"], &query, print).await
}
