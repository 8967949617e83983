//! `waystation dead-letters`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use hyper::Method;

use super::{Consent, Session, export, status};
use crate::admin::{BEFORE, LetterView};
use crate::cli::{printable, say, table};
use crate::model::{Cause, MessageId, Target};
use crate::net;

#[derive(clap::Subcommand)]
pub enum Job {
    /// List them, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// Start after this number
        #[arg(long, default_value = "0")]
        after: u64,
    },
    /// Show them whole, each with its message and the service's last answer
    Show {
        /// The message's id, as with --id
        #[arg(value_name = "ID", conflicts_with = "id")]
        message: Option<MessageId>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Send them to their addresses again
    Redrive {
        #[command(flatten)]
        disposal: Disposal,
        /// Send them here instead
        #[arg(long, value_name = "QUEUE")]
        into: Option<Target>,
        /// Send this envelope in place of one, as a new message
        #[arg(long, value_name = "FILE", requires = "id")]
        body: Option<PathBuf>,
    },
    /// Write them out with their exact bytes, as JSON lines
    Export {
        #[command(flatten)]
        filter: Filter,
        /// Write two files for each into this folder instead: its body, and the rest as JSON
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Delete them for good
    Purge {
        #[command(flatten)]
        disposal: Disposal,
        /// Export them into this folder first, and delete none unless every copy is whole
        #[arg(long, value_name = "DIR")]
        export: Option<PathBuf>,
    },
}

#[derive(Default, clap::Args)]
pub struct Filter {
    /// Only that of this message
    #[arg(long)]
    id: Option<MessageId>,
    /// Only those that were sent here
    #[arg(long, value_name = "ADDRESS")]
    to: Option<Target>,
    /// Only those with this cause, such as expired
    #[arg(long)]
    cause: Option<Cause>,
}

#[derive(clap::Args)]
pub struct Disposal {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    consent: Consent,
}

impl Filter {
    fn query(
        &self,
        more: impl IntoIterator<Item = (&'static str, u64)>,
    ) -> Vec<(&'static str, String)> {
        let given = [
            ("id", self.id.map(|id| id.to_string())),
            ("to", self.to.as_ref().map(Target::to_string)),
            ("cause", self.cause.map(|cause| cause.to_string())),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.chain(more.into_iter().map(|(name, value)| (name, value.to_string()))).collect()
    }
}

const PAGE: u64 = 1000;

pub(super) async fn execute(mut session: Session, job: Option<Job>) -> anyhow::Result<()> {
    match job.unwrap_or(Job::List { filter: Filter::default(), after: 0 }) {
        Job::List { filter, after } => {
            let letters = session.page(&filter, after).await?;
            if letters.is_empty() && after == 0 {
                eprintln!("{}.", session.why_none(&filter).await?);
            }
            if let Some(last) = letters.last().filter(|_| letters.len() as u64 == PAGE) {
                eprintln!("There may be more. For the next page, add --after {}", last.number);
            }
            if session.json {
                Ok(say!("{:#}", serde_json::to_value(letters)?))
            } else {
                list(letters)
            }
        }
        Job::Show { message, filter } => {
            let filter = Filter { id: message.or(filter.id), ..filter };
            let mut letters = Vec::new();
            let print = async |session: &mut Session, letter| {
                if !session.json {
                    return show(letter);
                }
                letters.push(letter);
                Ok(())
            };
            if session.each(&filter, print).await? == 0 {
                bail!(session.why_none(&filter).await?);
            }
            match (&letters[..], filter.id) {
                ([], _) => {}
                ([first, ..], Some(_)) => say!("{:#}", serde_json::to_value(first)?),
                (all, None) => say!("{:#}", serde_json::to_value(all)?),
            }
            Ok(())
        }
        Job::Export { filter, out } => {
            match (session.export(&filter, out.as_deref()).await?, &out) {
                (0, _) => eprintln!("{}.", session.why_none(&filter).await?),
                (count, Some(_)) if session.json => say!("{count}"),
                (count, Some(out)) => say!("Exported {count} to {}.", out.display()),
                (_, None) => {}
            }
            Ok(())
        }
        Job::Redrive { disposal, into, body: Some(body) } => {
            mend(session, &disposal.filter, &body, into).await
        }
        Job::Redrive { disposal, into, body: None } => {
            dispose(session, disposal, Deed::Redrive { into }).await
        }
        Job::Purge { disposal, export } => dispose(session, disposal, Deed::Purge { export }).await,
    }
}

impl Session {
    async fn page(&mut self, filter: &Filter, after: u64) -> anyhow::Result<Vec<LetterView>> {
        self.ask(Method::GET, &["dead-letters"], &filter.query([("after", after), ("max", PAGE)]))
            .await
    }

    /// Visits each letter whole, and gives their number.
    async fn each(
        &mut self,
        filter: &Filter,
        mut visit: impl AsyncFnMut(&mut Self, LetterView) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut count = 0;
        let mut after = 0;
        while let page @ [_, ..] = &self.page(filter, after).await?[..] {
            for LetterView { id, number, .. } in page {
                let whole = self
                    .ask(Method::GET, &["dead-letters", id], &[("after", (number - 1).to_string())])
                    .await?;
                visit(self, whole).await?;
                (count, after) = (count + 1, *number);
            }
        }
        Ok(count)
    }

    /// Writes all that it can, and gives their number. It fails if it has left any body out.
    async fn export(&mut self, filter: &Filter, folder: Option<&Path>) -> anyhow::Result<u64> {
        let mut bodiless = 0;
        let write = async |session: &mut Self, letter: LetterView| {
            let id = letter.id.clone();
            if let Some(cause) = export::write(session, letter, folder).await? {
                eprintln!("The body of {id} is left out: {}", printable(&cause));
                bodiless += 1;
            }
            Ok(())
        };
        let count = self.each(filter, write).await?;
        ensure!(
            bodiless == 0,
            "the export lacks the bodies of {bodiless} of its {count} dead letters, so it is no copy of them. \
             Choose the others with --to or --cause; `waystation store backup` keeps sealed ones too"
        );
        Ok(count)
    }

    async fn why_none(&mut self, filter: &Filter) -> anyhow::Result<String> {
        if let Some(id) = filter.id {
            // The first release cannot say.
            let whereabouts =
                self.ask::<String>(Method::GET, &["messages", &id.to_string()], &[]).await;
            return Ok(format!(
                "This node has no dead letter {id} that matches{}",
                whereabouts.map(|it| format!(": {it}")).unwrap_or_default()
            ));
        }
        let all = self.page(&Filter::default(), 0).await?;
        let kinds = BTreeSet::from_iter(
            all.iter().map(|letter| format!("--to {} --cause {}", letter.to, letter.cause)),
        );
        Ok(match Vec::from_iter(kinds.into_iter().take(5)).join(", ") {
            kinds if kinds.is_empty() => "This node has no dead letters".into(),
            kinds => format!("No dead letter matches. This node has some with {kinds}"),
        })
    }
}

enum Deed {
    Redrive { into: Option<Target> },
    Purge { export: Option<PathBuf> },
}

/// The node's count of the letters that match.
#[derive(serde::Deserialize)]
struct Counts {
    causes: BTreeMap<String, u64>,
    /// Every letter that comes after the count has this number or a higher one.
    before: u64,
}

async fn dispose(mut session: Session, disposal: Disposal, deed: Deed) -> anyhow::Result<()> {
    let Disposal { filter, consent } = disposal;
    let (verb, done) = match deed {
        Deed::Redrive { .. } => ("redrive", "Redrove"),
        Deed::Purge { .. } => ("purge", "Purged"),
    };
    let mut query = filter.query([]);
    let counts: Counts = session.ask(Method::GET, &["dead-letters", "counts"], &query).await?;
    let meant: u64 = counts.causes.values().sum();
    // Redriving one by its id can do no harm that was not asked for.
    if meant > 0 && (matches!(deed, Deed::Purge { .. }) || filter.id.is_none()) {
        consent.ask(&format!("Do you want to {verb} {meant} dead letters?"))?;
    }
    // From here on the node leaves out each letter that has come since it counted.
    net::add_header(&mut session.admin.http.settings.headers, BEFORE, &counts.before.to_string());
    match deed {
        Deed::Redrive { into: Some(into) } => query.push(("into", into.to_string())),
        Deed::Purge { export: Some(folder) } => {
            let count =
                session.export(&filter, Some(&folder)).await.context("nothing was purged")?;
            eprintln!("Exported {count} to {}.", folder.display());
        }
        Deed::Redrive { into: None } | Deed::Purge { export: None } => {}
    }
    let count: u64 = session.ask(Method::POST, &["dead-letters", verb], &query).await?;
    let remark = if meant == 0 {
        session.admin.http.settings.headers.remove(BEFORE);
        format!(" {}.", session.why_none(&filter).await?)
    } else if count >= meant {
        String::new()
    } else if session.page(&filter, 0).await?.is_empty() {
        " Another request had just taken the rest.".into()
    } else {
        " The rest stay, since their queue is missing, full or not allowed.".into()
    };
    if !session.json {
        return Ok(say!("{done} {count}.{remark}"));
    }
    if !remark.is_empty() {
        eprintln!("{}", remark.trim_start());
    }
    Ok(say!("{count}"))
}

async fn mend(
    mut session: Session,
    filter: &Filter,
    body: &Path,
    into: Option<Target>,
) -> anyhow::Result<()> {
    let bytes = std::fs::read(body).with_context(|| format!("cannot read {}", body.display()))?;
    let mut query = filter.query([]);
    query.extend(into.map(|into| ("into", into.to_string())));
    let url = session.url(&["dead-letters", "mend"], &query);
    let id: String =
        session.admin.send(Method::POST, url, bytes::Bytes::from(bytes).into()).await?;
    if session.json {
        say!("{:#}", serde_json::json!({ "id": id }))
    } else {
        say!("Redrove 1, as the new message {id}.")
    }
    Ok(())
}

fn list(letters: Vec<LetterView>) -> anyhow::Result<()> {
    let row = |letter: LetterView| {
        [
            letter.number.to_string(),
            letter.id,
            letter.to.to_string(),
            letter.cause.to_string(),
            letter.at.to_string(),
            letter.reason,
        ]
    };
    table::print(
        ["number", "message", "to", "cause", "since", "reason"],
        letters.into_iter().map(row),
    )
}

fn show(LetterView { cause, reason, at, message, answer, .. }: LetterView) -> anyhow::Result<()> {
    say!("{cause} since {at}: {}", printable(&reason));
    status::messages(message.into_iter().collect())?;
    if let Some(answer) = answer {
        say!("The service's last answer:");
        status::indented(&answer)?;
    }
    Ok(())
}
