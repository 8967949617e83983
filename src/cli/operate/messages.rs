//! `waystation messages`.

use hyper::Method;

use super::{Consent, Session};
use crate::cli::say;
use crate::engine::repair::{HandedOver, Repaired};
use crate::model::{MessageId, Name, Target};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Make it a dead letter, so that its queue flows
    SetAside(Chosen),
    /// Put it at the back of a queue on the same node
    Move {
        #[command(flatten)]
        chosen: Chosen,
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
        Job::Move { chosen, into } => ("move", format!("Moved into {into}"), chosen, Some(into)),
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
