//! `waystation store`: backing a node's store up, restoring it, checking it and moving it.

use crate::model::NodeName;
use crate::store::Access;
use crate::store::migrate::{self, Moved};
use crate::topology::Topology;
use anyhow::Context;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::ensure;

use super::admin::AdminFlags;
use super::operate::Consent;
use super::{bundle, say};
use crate::store::{self, Sqlite};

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
    /// Verify the structure and every checksum of a backup, or of a stopped node's store
    Check {
        /// A backup, or a data folder
        path: PathBuf,
    },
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
        Job::Restore { file, data, consent } => {
            check_folder(&data)?;
            check(&file)?;
            if data.join(store::FILE).exists() {
                consent.ask(&format!(
                    "Replace the store in {}, and lose what it holds?",
                    data.display()
                ))?;
            }
            Sqlite::restore(&file, &data)?;
            say!("Restored {}", data.display());
        }
        Job::Check { path } => check(&path)?,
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

fn check(path: &std::path::Path) -> anyhow::Result<()> {
    let (rows, faults) = Sqlite::check(path)?;
    ensure!(faults.is_empty(), "{} is damaged:\n{}", path.display(), faults.join("\n"));
    say!("{} is sound: {rows} rows", path.display());
    Ok(())
}

/// The node must find what is put there, and be able to write it.
fn check_folder(data: &std::path::Path) -> anyhow::Result<()> {
    let Ok(folder) = data.metadata() else { return Ok(()) };
    ensure!(
        folder.uid() == rustix::process::geteuid().as_raw(),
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
