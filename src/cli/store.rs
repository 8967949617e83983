//! `waystation store`: backing a node's store up, restoring it, checking, dumping and moving it.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::admin::AdminFlags;
use super::operate::Consent;
use super::{bundle, say};
use crate::admin::NODE_FILE;
use crate::model::NodeName;
use crate::platform::files;
use crate::store::migrate::{self, Moved};
use crate::store::{self, Access, Candidate, Contents, Salvaged, Sqlite};
use crate::topology::Topology;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Copy a running node's store, as it is at one moment
    Backup {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Give a stopped node the store in a backup
    Restore {
        /// The backup, or a copy of a data folder
        file: PathBuf,
        /// The node's data folder
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write a stopped node's store anew, so that its files hold nothing that was deleted
    Compact {
        /// The node's data folder
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
    },
    /// Make a new data folder of all that is intact in a damaged store, and say what is gone
    Salvage {
        #[command(flatten)]
        original: Original,
        /// The new data folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Let a process serve from a PostgreSQL that lacks commits which it had confirmed
    AcceptLoss {
        /// The process's data folder. It may be running
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// Verify a store's structure, and the checksum and the record of every row
    Check(StoreLocation),
    /// Write all that a store and its log hold, as JSON lines
    Dump(StoreLocation),
    /// Move a stopped node's store between its data folder and the PostgreSQL that its `store` names
    Migrate {
        /// The topology file
        file: PathBuf,
        /// Which of its nodes
        #[arg(long, value_name = "NAME")]
        node: NodeName,
        /// The node's data folder
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        /// Where the store is to be
        #[arg(long)]
        to: Kind,
    },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("store").required(true).args(["path", "data"])))]
pub struct StoreLocation {
    /// A backup or a stopped node's data folder; with --node, the topology file
    path: Option<PathBuf>,
    /// A stopped node's data folder, as other commands take it
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A node of the topology whose store is in PostgreSQL. It may be running
    #[arg(long, value_name = "NAME", conflicts_with = "data")]
    node: Option<NodeName>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Original {
    /// A stopped node's data folder, or a backup. It is only read
    path: Option<PathBuf>,
    /// The same, as other commands take it
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl StoreLocation {
    /// `read` is also given the store's name.
    async fn read(
        self,
        read: impl FnOnce(Contents, String) -> anyhow::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let path = self.path.or(self.data).unwrap_or_default();
        tokio::task::spawn_blocking(move || match self.node {
            Some(node) => {
                let access = Access::of(&Topology::load(&path)?, &node)?.with_context(|| {
                    format!("node `{node}` has no `store`; name its data folder")
                })?;
                read(Candidate::new(access).contents()?, format!("the store of `{node}`"))
            }
            None => Sqlite::read(&path, |contents| read(contents, path.display().to_string())),
        })
        .await?
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    Postgres,
    Sqlite,
}

pub async fn execute(job: Job) -> anyhow::Result<()> {
    match job {
        Job::Backup { out, admin } => say!(
            "Wrote {} to {}",
            bundle::download(&mut admin.connect()?, &["backup"], &out).await?,
            out.display()
        ),
        Job::Restore { file, data, consent } => restore(&file, &data, &consent)?,
        Job::Compact { data } => {
            check_folder(&data)?;
            Sqlite::compact(&data)?;
            say!("Compacted the store in {}", data.display());
        }
        Job::Salvage { original: Original { path, data }, out } => {
            let original = path.or(data).unwrap_or_default();
            report(
                store::salvage(&original, &out)
                    .with_context(|| format!("cannot salvage {}", original.display()))?,
                &out,
            )?;
        }
        Job::AcceptLoss { data, consent } => {
            consent.ask("Give up every message that only the lost primary had?")?;
            ensure!(
                store::accept_loss(&data)?,
                "no process on PostgreSQL has noted its commits in {}",
                data.display()
            );
            say!(
                "It will serve from the primary as it is. Do the same for each of the node's processes."
            );
        }
        Job::Check(source) => source.read(|it, name| check(it.with_queue_counts(), name)).await?,
        Job::Dump(source) => source.read(dump).await?,
        Job::Migrate { file, node, data, to } => {
            check_folder(&data)?;
            let access = Access::of(&Topology::load(&file)?, &node)?.with_context(|| {
                format!(
                    "node `{node}` has no `store`, which names the PostgreSQL to move to or from"
                )
            })?;
            let migrate = move || match to {
                Kind::Postgres => migrate::to_postgres(&data, &access),
                Kind::Sqlite => migrate::to_sqlite(&access, &data),
            };
            let Moved { rows, original } = tokio::task::spawn_blocking(migrate).await??;
            say!("Copied and verified {rows} rows. The original is now {original}");
            if matches!(to, Kind::Sqlite) {
                say!("Take `store` out of the topology before you start the node");
            }
        }
    }
    Ok(())
}

fn restore(backup: &Path, data: &Path, consent: &Consent) -> anyhow::Result<()> {
    check_folder(data)?;
    let backed_up = Sqlite::read(backup, |mut contents| {
        let owner = contents.owner()?;
        check(contents, backup.display().to_string()).map(|()| owner)
    })?;
    let noted = || files::read_text(&data.join(NODE_FILE)).ok()?.trim().parse().ok();
    if let Some(here) = Sqlite::owner_of(data)?.or_else(noted)
        && let Some(backed_up) = &backed_up
    {
        ensure!(
            *backed_up == here,
            "{} is a backup of node `{backed_up}`, and {} is the folder of node `{here}`; nothing was changed",
            backup.display(),
            data.display()
        );
    }
    let whose = backed_up.map(|node| format!(" of node `{node}`")).unwrap_or_default();
    if Sqlite::has_files_in(data) {
        consent.ask(&format!(
            "Replace the store in {} with this backup{whose}, and lose what the store and its logs hold?",
            data.display()
        ))?;
    }
    Sqlite::restore(backup, data)?;
    Ok(say!("Restored {} from the backup{whose}", data.display()))
}

fn report(Salvaged { kept, gone }: Salvaged, out: &Path) -> anyhow::Result<()> {
    for line in &kept {
        say!("kept: {line}");
    }
    for line in &gone {
        say!("gone: {line}");
    }
    match gone.is_empty() {
        true => say!("Nothing is known to be gone."),
        false => say!(
            "The messages in its queues may have been settled in what is gone, so they are in doubt."
        ),
    }
    Ok(say!(
        "Start the node with --data {}, or move that folder into the old one's place.",
        out.display()
    ))
}

fn check(contents: Contents, name: String) -> anyhow::Result<()> {
    let (rows, faults) = contents.check()?;
    ensure!(faults.is_empty(), "{name} is damaged:\n{}", faults.join("\n"));
    say!("{name} is sound: {rows} rows");
    Ok(())
}

fn dump(contents: Contents, name: String) -> anyhow::Result<()> {
    let faults = contents.dump(std::io::BufWriter::new(std::io::stdout().lock()))?;
    ensure!(
        faults == 0,
        "{name} has {faults} faults; the dump has all the rest, and marks each with \"fault\""
    );
    Ok(())
}

/// The node must find what is put there, and be able to write it.
fn check_folder(data: &Path) -> anyhow::Result<()> {
    let Ok(folder) = data.metadata() else { return Ok(()) };
    ensure!(
        files::is_ours(&folder),
        "{} is another user's; run this as the user that the node runs as",
        data.display()
    );
    let inner = std::fs::read_dir(data)?
        .flatten()
        .map(|entry| entry.path())
        .find(|inner| inner.join("lock").exists());
    match inner.filter(|_| !data.join("lock").exists()) {
        Some(inner) => anyhow::bail!(
            "{} holds nodes' folders; name one, such as {}",
            data.display(),
            inner.display()
        ),
        None => Ok(()),
    }
}
