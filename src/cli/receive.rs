//! `waystation receive`: a consumer for a shell.

use std::io::Write;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};

use super::connection::Connection;
use crate::envelope::queue::{Received, Stored};
use crate::model::{Name, parse_duration};
use crate::platform::{disk, files};

const LEASE: Duration = Duration::from_mins(1);
const BATCH: u64 = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue on the node at --url
    queue: Name,
    /// How many messages to take
    #[arg(long, default_value = "1")]
    count: NonZeroU64,
    /// How long to wait for each
    #[arg(long, value_parser = parse_duration, default_value = "10s")]
    wait: Duration,
    /// Write each body to DIR/<message id>, and not to standard output
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { queue, count, wait, .. } = &arguments;
    let mut client = arguments.connection.client()?;
    if let Some(folder) = &arguments.out {
        files::create_private_folder(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let mut got = 0;
    while got < count.get() {
        let batch =
            client.dequeue(queue, (count.get() - got).min(BATCH) as u32, *wait, LEASE).await?;
        if batch.is_empty() {
            bail!(
                "got {got} of {count}: no message came to `{queue}` within {}",
                humantime::format_duration(*wait)
            );
        }
        let leases: Vec<_> = batch.iter().map(|received| received.lease.clone()).collect();
        // A message leaves its queue only once it is safely written.
        if let Err(error) = arguments.write_all(&batch) {
            client.release(&leases, None).await?;
            return Err(error);
        }
        client.acknowledge(&leases).await?;
        got += leases.len() as u64;
    }
    Ok(())
}

impl Arguments {
    fn write_all(&self, batch: &[Received]) -> anyhow::Result<()> {
        batch.iter().try_for_each(|Received { message, .. }| self.write(message))?;
        match &self.out {
            Some(folder) => files::sync_folder(folder)
                .with_context(|| format!("cannot sync {}", folder.display())),
            None => disk::sync_output().context("cannot sync the output"),
        }
    }

    fn write(&self, Stored { id, sender, payload, .. }: &Stored) -> anyhow::Result<()> {
        eprintln!("{id} from {sender}, {} bytes", payload.body.len());
        let Some(folder) = &self.out else {
            let mut out = std::io::stdout();
            out.write_all(&payload.body)?;
            return Ok(out.flush()?);
        };
        let path = folder.join(id.to_string());
        files::write_private(&path, &payload.body)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
