//! The commands against a running node. Each prints a table, or with `--json` what the node said.

mod archive;
mod dead_letters;
mod export;
mod fleet;
mod messages;
mod status;
mod trace;

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::ensure;
use hyper::Method;
use serde::de::DeserializeOwned;

use super::admin::AdminFlags;
use super::say;
use crate::client::admin::Admin;
use crate::engine::overview::Stats;
use crate::model::{Name, NodeName, parse_duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether a node's links are flowing
    Status(Flags),
    /// Show how every node of the network is
    Fleet {
        /// Ask no node, and show the last reports
        #[arg(long)]
        stored: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Show a node's queues, and why any is stuck
    Queues(Flags),
    /// Show the messages at the front of a queue
    Peek {
        /// A queue on the node
        queue: Name,
        /// How many
        #[arg(long, default_value = "10")]
        max: usize,
        #[command(flatten)]
        flags: Flags,
    },
    /// Set one waiting message aside, move it or cancel it
    Messages {
        #[command(subcommand)]
        job: messages::Job,
        #[command(flatten)]
        flags: Flags,
    },
    /// List, show, redrive, export or purge dead letters
    DeadLetters {
        #[command(subcommand)]
        job: Option<dead_letters::Job>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Search what a node has sent and received, show it, redeliver it or erase it
    Archive {
        #[command(subcommand)]
        job: Box<archive::Job>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Show a message's journey, and where it waits
    Trace {
        /// Its id, its wsa:MessageID, or a value in the archive's index, such as 4711 or order=4711
        id: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Show the route to a node, and its delays
    Ping {
        /// The far node
        #[arg(value_name = "NODE")]
        to: NodeName,
        #[command(flatten)]
        flags: Flags,
    },
    /// Hold a link's or a queue's traffic, until it is resumed
    Pause(Switched),
    /// Let it flow again
    Resume(Switched),
    /// Dial a link outside its hours
    Open {
        /// What it is
        #[arg(value_parser = ["link"])]
        kind: String,
        /// The neighbour that this node dials
        name: NodeName,
        /// For how long; 0s shuts it again
        #[arg(long = "for", default_value = "1h", value_name = "TIME", value_parser = parse_duration)]
        time: Duration,
        #[command(flatten)]
        flags: Flags,
    },
    /// End every back-off: dial and push again now
    Retry(Flags),
    /// End the warnings about what is past, such as a planned restore, and stop waiting for origins to hear of it
    Acknowledge(Flags),
    /// Read the topology and keys again
    Reload(Flags),
    /// Print the console's address, with the token in it
    Console(Flags),
}

#[derive(clap::Args)]
pub struct Flags {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(clap::Args)]
pub struct Switched {
    /// What it is
    #[arg(value_parser = ["link", "queue"])]
    kind: String,
    /// The neighbour's name, or the queue's
    name: String,
    #[command(flatten)]
    flags: Flags,
}

struct Session {
    admin: Admin,
    json: bool,
}

impl Flags {
    fn session(&self) -> anyhow::Result<Session> {
        Ok(Session { admin: self.admin.connect()?, json: self.json })
    }
}

impl Session {
    async fn ask<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<T> {
        self.admin.send(method, self.url(path, query), bytes::Bytes::new().into()).await
    }

    fn url(&self, path: &[&str], query: &[(&str, String)]) -> url::Url {
        let mut url = self.admin.url(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    async fn show<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
        print: impl FnOnce(T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let answer: serde_json::Value = self.ask(method, path, query).await?;
        if self.json {
            say!("{answer:#}");
            return Ok(());
        }
        print(serde_json::from_value(answer)?)
    }

    async fn change(&mut self, path: &[&str], done: &str) -> anyhow::Result<()> {
        self.show(Method::POST, path, &[], |()| Ok(say!("{done}"))).await
    }
}

pub async fn execute(command: Command) -> anyhow::Result<()> {
    let switch = async |Switched { kind, name, flags }: &Switched, verb: &str| {
        flags
            .session()?
            .change(&[&format!("{kind}s"), name, verb], &format!("The {kind} is {verb}d."))
            .await
    };
    match command {
        Command::Status(flags) => {
            flags.session()?.show(Method::GET, &["status"], &[], status::links).await
        }
        Command::Fleet { stored, flags } => {
            let path: &[_] = if stored { &["fleet", "stored"] } else { &["fleet"] };
            flags.session()?.show(Method::GET, path, &[], fleet::print).await
        }
        Command::Queues(flags) => {
            flags.session()?.show(Method::GET, &["status"], &[], status::queues).await
        }
        Command::Peek { queue, max, flags } => {
            flags
                .session()?
                .show(
                    Method::GET,
                    &["queues", queue.as_str()],
                    &[("max", max.to_string())],
                    status::messages,
                )
                .await
        }
        Command::Archive { job, flags } => archive::execute(flags.session()?, *job).await,
        Command::Messages { job, flags } => messages::execute(flags.session()?, job).await,
        Command::DeadLetters { job, flags } => dead_letters::execute(flags.session()?, job).await,
        Command::Trace { id, flags } => {
            flags.session()?.show(Method::GET, &["trace"], &[("id", id)], trace::journey).await
        }
        Command::Ping { to, flags } => {
            flags.session()?.show(Method::GET, &["ping", to.as_str()], &[], trace::echoes).await
        }
        Command::Pause(switched) => switch(&switched, "pause").await,
        Command::Resume(switched) => {
            switch(&switched, "resume").await?;
            warn_if_shut(&switched).await
        }
        Command::Open { name, time, flags, .. } => {
            let time = humantime::format_duration(time).to_string();
            let done =
                format!("The link ignores its hours for {time}, or until this node restarts.");
            flags.session()?.change(&["links", name.as_str(), "open", &time], &done).await
        }
        Command::Retry(flags) => flags.session()?.change(&["retry"], "Trying again now.").await,
        Command::Acknowledge(flags) => {
            let done = "Acknowledged. A warning whose cause lasts will come again.";
            flags.session()?.change(&["acknowledge"], done).await
        }
        Command::Reload(flags) => flags.session()?.change(&["reload"], "Reloaded.").await,
        Command::Console(flags) => Ok(say!("{}", flags.admin.connect()?.console_url())),
    }
}

async fn warn_if_shut(Switched { kind, name, flags }: &Switched) -> anyhow::Result<()> {
    let Stats { links, .. } = flags.session()?.ask(Method::GET, &["status"], &[]).await?;
    let link = links.iter().find(|link| kind == "link" && link.neighbour.as_str() == name);
    if let Some(until) = link.and_then(|link| link.shut_until) {
        eprintln!(
            "warning: it is outside its hours until {until}. To dial it now, run `waystation open link NEIGHBOUR` on the node that dials"
        );
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self, question: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            std::io::stdin().is_terminal(),
            "{question} There is no terminal to ask at, so give --yes"
        );
        eprint!("{question} [y/N] ");
        std::io::stderr().flush()?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was changed"
        );
        Ok(())
    }
}
