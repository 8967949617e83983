//! `waystation archive`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Method;
use serde_json::json;

use super::{Consent, Session, status};
use crate::admin::{ArchivedView, Recorded, parse_time};
use crate::cli::record::{self, or_left_out};
use crate::cli::{bundle, printable, say, table};
use crate::engine::archive::{Direction, Redelivered, Standing};
use crate::envelope::fault::Problem;
use crate::model::{MessageId, Target, Timestamp};
use crate::platform::process;
use crate::recording::Capture;
use crate::replay::fixture::{FixtureWriter, Masks};

const PAGE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Job {
    /// List the messages that match, oldest first
    Search {
        #[command(flatten)]
        filter: Filter,
        /// How many to list
        #[arg(long, default_value = "100", alias = "limit")]
        max: NonZeroUsize,
    },
    /// Show one message's envelope, its journey and its reply
    Show {
        id: MessageId,
        /// Write its exact bytes to this file instead
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Send the messages that match to their addresses again, in their order and under their ids
    Redeliver {
        /// One message, as with --id
        #[arg(value_name = "ID", conflicts_with = "id")]
        message: Option<MessageId>,
        #[command(flatten)]
        filter: Filter,
        /// Send them here instead
        #[arg(long, value_name = "QUEUE")]
        into: Option<Target>,
        /// Only say how many would go
        #[arg(long)]
        dry_run: bool,
        /// Go on without asking if exactly this many would go, and else do nothing
        #[arg(long, value_name = "N")]
        count: Option<u64>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write the messages that match, and their replies, as a fixture for `waystation replay`
    Export {
        #[command(flatten)]
        filter: Filter,
        /// A new folder for the fixture
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        masks: Masks,
    },
    /// Remove one message's content and its reply's for good, and leave a record of that
    Erase {
        id: MessageId,
        /// Why, for the record
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// A value of the archive's `index`, such as order=4711; may be repeated
    #[arg(long = "where", value_name = "NAME=VALUE")]
    values: Vec<String>,
    /// The message's id
    #[arg(long)]
    id: Option<MessageId>,
    /// Its routing key
    #[arg(long)]
    key: Option<String>,
    /// The application that sent it, as name@node
    #[arg(long, value_name = "ADDRESS")]
    sender: Option<Target>,
    /// Where it was sent, or a queue that it came to. A redelivery goes only there
    #[arg(long, value_name = "ADDRESS")]
    to: Option<Target>,
    /// Its SOAP action
    #[arg(long)]
    action: Option<String>,
    /// in-transit, delivered, processed, replied or dead-lettered
    #[arg(long)]
    state: Option<Standing>,
    /// sent, received or local
    #[arg(long)]
    direction: Option<Direction>,
    /// A time such as 2026-03-01T14:00, in UTC unless it has an offset, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// The same, for the latest that is meant. A date alone means the start of that day
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Start after this number, as a search or a redelivery has given it
    #[arg(long, default_value = "0", value_name = "NUMBER")]
    after: u64,
}

impl Filter {
    fn query(&self, after: u64) -> Vec<(&'static str, String)> {
        fn text(value: &Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let given = [
            ("id", text(&self.id)),
            ("key", text(&self.key)),
            ("sender", text(&self.sender)),
            ("to", text(&self.to)),
            ("action", text(&self.action)),
            ("state", text(&self.state)),
            ("direction", text(&self.direction)),
            ("since", text(&self.since)),
            ("until", text(&self.until)),
            ("after", Some(after.to_string())),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.chain(self.values.iter().map(|value| ("where", value.clone()))).collect()
    }
}

impl Session {
    /// Visits the first `most` that match.
    async fn each_archived(
        &mut self,
        filter: &Filter,
        mut most: usize,
        mut visit: impl AsyncFnMut(&mut Self, ArchivedView) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut after = filter.after;
        while most > 0 {
            let mut query = filter.query(after);
            let wanted = most.min(PAGE);
            query.push(("max", wanted.to_string()));
            let page: Vec<ArchivedView> = self.ask(Method::GET, &["archive"], &query).await?;
            most = if page.len() < wanted { 0 } else { most - wanted };
            for found in page {
                after = found.number;
                visit(self, found).await?;
            }
        }
        Ok(())
    }
}

pub(super) async fn execute(mut session: Session, job: Job) -> anyhow::Result<()> {
    match job {
        Job::Search { filter, max } => search(session, &filter, max.get()).await,
        Job::Show { id, out: None } => {
            session.show(Method::GET, &["archive", &id.to_string()], &[], show).await
        }
        Job::Show { id, out: Some(out) } => {
            let bytes =
                bundle::download(&mut session.admin, &["archive", &id.to_string(), "body"], &out)
                    .await?;
            Ok(say!("Wrote {bytes} to {}", out.display()))
        }
        Job::Redeliver { message, filter, into, dry_run, count, consent } => {
            let filter = Filter { id: message.or(filter.id), ..filter };
            let plan = Plan::of(&mut session, &filter).await?;
            if dry_run || plan.count == 0 {
                return plan.show(&session, dry_run);
            }
            match count {
                Some(count) => ensure!(
                    count == plan.count,
                    "{} messages would go, not {count}; nothing was sent",
                    plan.count
                ),
                None => consent.ask(&format!(
                    "Send {} messages again? Their services may have processed them already.",
                    plan.count
                ))?,
            }
            redeliver(session, &filter, into, &plan).await
        }
        Job::Export { filter, out, masks } => export(session, &filter, &out, masks).await,
        Job::Erase { id, reason, consent } => {
            consent.ask(&format!("Erase {id} and its reply from the archive for good?"))?;
            let print = |erased: serde_json::Value| {
                let remark = if erased["is_still_on_the_node"] == true {
                    " This node still has it or its reply: in a queue, as a dead letter, or for its caller \
                     until the `repeat_window` ends. Erase it again once that has gone."
                } else {
                    ""
                };
                say!("Erased {id}.{remark}");
                if let Some(remains) = erased["remains"].as_str() {
                    say!("{}", printable(remains));
                }
                Ok(())
            };
            session
                .show(
                    Method::POST,
                    &["archive", &id.to_string(), "erase"],
                    &Vec::from_iter(reason.map(|reason| ("reason", reason))),
                    print,
                )
                .await
        }
    }
}

async fn search(mut session: Session, filter: &Filter, max: usize) -> anyhow::Result<()> {
    let mut found = Vec::new();
    session
        .each_archived(filter, max.saturating_add(1), async |_, it| {
            found.push(it);
            Ok(())
        })
        .await?;
    let has_more = found.len() > max;
    found.truncate(max);
    let last = found.last().map(|it| it.number);
    if session.json {
        say!("{:#}", serde_json::to_value(found)?);
    } else if found.is_empty() {
        say!("No message in the archive matches.");
    } else {
        let row = |it: ArchivedView| {
            [
                it.time,
                it.id,
                it.direction.to_string(),
                it.sender.to_string(),
                it.to.to_string(),
                it.state.to_string(),
                values(&it.index),
            ]
        };
        table::print(
            ["time", "message", "direction", "sender", "to", "state", "index"],
            found.into_iter().map(row),
        )?;
    }
    last.filter(|_| has_more)
        .into_iter()
        .for_each(|last| eprintln!("There are more. For the next page, add --after {last}"));
    Ok(())
}

fn values(index: &std::collections::BTreeMap<crate::model::Name, String>) -> String {
    Vec::from_iter(index.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

fn show(
    ArchivedView {
        id,
        sender,
        to,
        state,
        reason,
        action,
        key,
        index,
        bytes,
        journey,
        envelope,
        reply,
        ..
    }: ArchivedView,
) -> anyhow::Result<()> {
    say!("{id} from {sender} to {to}: {bytes} bytes, {state}");
    for (name, value) in [
        ("reason", reason.unwrap_or_default()),
        ("action", action.unwrap_or_default()),
        ("key", key),
        ("index", values(&index)),
    ] {
        if !value.is_empty() {
            say!("{name}: {}", printable(&value));
        }
    }
    table::print(["time", "what"], journey.into_iter().map(Into::into))?;
    status::indented(&envelope.unwrap_or_default())?;
    reply.into_iter().try_for_each(|reply| {
        say!("\nIts reply:");
        show(*reply)
    })
}

/// What a redelivery would send. It sends nothing that has come since.
#[derive(Default)]
struct Plan {
    count: u64,
    skipped: std::collections::BTreeMap<String, u64>,
    through: u64,
    span: Option<(String, String)>,
}

impl Plan {
    async fn of(session: &mut Session, filter: &Filter) -> anyhow::Result<Self> {
        let mut plan = Self::default();
        session
            .each_archived(filter, usize::MAX, async |_, found| {
                if let Some(hindrance) = found.hindrance {
                    *plan.skipped.entry(hindrance).or_default() += 1;
                } else {
                    (plan.count, plan.through) = (plan.count + 1, found.number);
                    plan.span = Some((
                        plan.span.take().map_or(found.time.clone(), |(first, _)| first),
                        found.time,
                    ));
                }
                Ok(())
            })
            .await?;
        plan.skipped.iter().for_each(|(hindrance, count)| {
            eprintln!("{count} will be left out: for each, {hindrance}.")
        });
        Ok(plan)
    }

    fn show(&self, session: &Session, is_dry_run: bool) -> anyhow::Result<()> {
        match &self.span {
            _ if !is_dry_run => bail!("no message in the archive matches and can be sent again"),
            _ if session.json => say!(
                "{:#}",
                json!({ "count": self.count, "skipped": self.skipped.values().sum::<u64>(), "dry_run": true })
            ),
            Some((first, last)) => say!(
                "{0} messages would be sent again, from {first} to {last}. To send them, replace --dry-run with --count {0}",
                self.count
            ),
            None => say!("0 messages would be sent again."),
        }
        Ok(())
    }
}

async fn redeliver(
    mut session: Session,
    filter: &Filter,
    into: Option<Target>,
    plan: &Plan,
) -> anyhow::Result<()> {
    let bar = indicatif::ProgressBar::new(plan.count);
    let mut next = Some(filter.after);
    let mut sent = 0;
    let stop = process::stop_request()?;
    while let Some(after) = next {
        let mut query = filter.query(after);
        query.extend(
            [("through", plan.through.to_string())]
                .into_iter()
                .chain(into.iter().map(|into| ("into", into.to_string()))),
        );
        let step = session.ask::<Redelivered>(Method::POST, &["archive", "redeliver"], &query);
        let step = stop.run_until_cancelled(step).await.context("interrupted").flatten();
        let step = step.map_err(|error| {
            error.context(format!(
                "{sent} were sent, and the next few may have been; to go on, add --after {after}"
            ))
        })?;
        (next, sent) = (step.next, sent + step.count);
        bar.set_position(sent);
        if let Some(refusal) = step.refusal {
            bail!(
                "stopped after {sent} of {}: {refusal}. To go on, add --after {}",
                plan.count,
                next.unwrap_or(after)
            );
        }
        if bar.is_hidden() && step.count > 0 && sent < plan.count {
            eprintln!("{sent} of {}", plan.count);
        }
    }
    bar.finish_and_clear();
    if session.json {
        say!("{:#}", json!({ "count": sent }))
    } else {
        say!("Redelivered {sent}.")
    }
    Ok(())
}

async fn export(
    mut session: Session,
    filter: &Filter,
    out: &Path,
    masks: Masks,
) -> anyhow::Result<()> {
    let mut writer = FixtureWriter::create(out, masks)?;
    let mut incomplete = 0;
    record::ask_for_header_values(&mut session.admin);
    session
        .each_archived(filter, usize::MAX, async |session, found| {
            // A reply is written with its request.
            if found.reply_to_message.is_none() && !export_one(session, &found, &mut writer).await?
            {
                incomplete += 1;
            }
            Ok(())
        })
        .await?;
    ensure!(writer.count() > 0, "no message in the archive matches and can be read");
    writer.finish()?;
    if session.json {
        say!("{:#}", json!({ "count": writer.count() }))
    } else {
        say!("Wrote {} requests to {}", writer.count(), out.display())
    }
    ensure!(incomplete == 0, "{incomplete} messages that match are left out, or lack their reply");
    Ok(())
}

/// Says whether the message was written whole, with any reply. If not, it has warned.
async fn export_one(
    session: &mut Session,
    found: &ArchivedView,
    writer: &mut FixtureWriter,
) -> anyhow::Result<bool> {
    let capture = |http: String| Capture::parse(STANDARD.decode(http)?.into());
    let id = &found.id;
    let parts: Vec<Recorded> = match session.ask(Method::POST, &["archive", id, "step"], &[]).await
    {
        Err(error)
            if error.downcast_ref::<Problem>().is_some_and(|it| it.code != "unavailable") =>
        {
            eprintln!("warning: message {id} is left out: {error}");
            return Ok(false);
        }
        parts => parts?,
    };
    let mut step = None;
    for part in parts {
        match (part, step) {
            (Recorded::Request { mode, keys, http, .. }, _) => {
                let added = writer.add(mode, capture(http)?, *keys);
                step = or_left_out(added, format_args!("message {id}"))?;
            }
            (Recorded::Answer { http, .. }, Some(step)) => {
                let added = writer.answer(step, capture(http)?.into_answer());
                return Ok(or_left_out(added, format_args!("the answer to {id}"))?.is_some());
            }
            _ => {}
        }
    }
    if step.is_some() && found.state == Standing::Replied {
        eprintln!("warning: the answer to {id} is left out: it is sealed, erased or too large");
        return Ok(false);
    }
    Ok(step.is_some())
}
