//! `waystation store`: backing a node's store up, restoring it, and checking it.

use std::path::PathBuf;

use anyhow::ensure;

use super::admin::AdminFlags;
use super::operate::Consent;
use super::{bundle, say};
use crate::store::{self, SqliteStore};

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
        /// The backup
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
}

pub async fn execute(job: Job) -> anyhow::Result<()> {
    match job {
        Job::Backup { out, admin } => say!(
            "Wrote {} to {}",
            bundle::download(&mut admin.connect()?, &["backup"], &out).await?,
            out.display()
        ),
        Job::Restore { file, data, consent } => {
            check(&file)?;
            if data.join(store::FILE).exists() {
                consent.ask(&format!(
                    "Replace the store in {}, and lose what it holds?",
                    data.display()
                ))?;
            }
            SqliteStore::restore(&file, &data)?;
            say!("Restored {}", data.display());
        }
        Job::Check { path } => check(&path)?,
    }
    Ok(())
}

fn check(path: &std::path::Path) -> anyhow::Result<()> {
    let (rows, faults) = SqliteStore::check(path)?;
    ensure!(faults.is_empty(), "{} is damaged:\n{}", path.display(), faults.join("\n"));
    say!("{} is sound: {rows} rows", path.display());
    Ok(())
}
