//! `waystation bundle`: an offline link's traffic, as files.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use futures_util::StreamExt;
use hyper::Method;

use super::admin::AdminFlags;
use super::say;
use crate::client::admin::Admin;
use crate::model::NodeName;
use crate::net::Body;
use crate::peer::Imported;
use crate::platform::files;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    job: Job,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Write all that waits for an offline link, and has no receipt yet
    Export {
        /// The node at the link's other end
        #[arg(long, value_name = "NODE")]
        to: NodeName,
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Stop near this size. The rest follows once receipts have come back
        #[arg(long, value_name = "SIZE", default_value = "32GiB")]
        max_size: ByteSize,
    },
    /// Take in a bundle from the other end
    Import {
        /// The bundle
        file: PathBuf,
    },
}

pub async fn execute(Arguments { job, admin }: Arguments) -> anyhow::Result<()> {
    let mut admin = admin.connect()?;
    match job {
        Job::Export { to, out, max_size } => {
            let bytes = download(
                &mut admin,
                &["bundles", to.as_str(), &max_size.as_u64().to_string()],
                &out,
            )
            .await?;
            say!("Exported {bytes} for {to} to {}", out.display());
        }
        Job::Import { file } => {
            let mut bundle =
                File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let pages = std::iter::from_fn(move || {
                let mut page = Vec::new();
                Read::by_ref(&mut bundle)
                    .take(1 << 20)
                    .read_to_end(&mut page)
                    .map(|read| (read > 0).then(|| page.into()))
                    .transpose()
            });
            let body = Body::Streaming(futures_util::stream::iter(pages).boxed(), None);
            let Imported { from, items, declined } =
                admin.send(Method::POST, admin.url(&["bundles"]), body).await?;
            say!("Imported {items} items from {from}");
            anyhow::ensure!(
                declined == 0,
                "this node had no room or no route for {declined} of them; the next bundle brings them again"
            );
        }
    }
    Ok(())
}

/// The file appears only when it is whole and on the disk.
pub async fn download(admin: &mut Admin, path: &[&str], out: &Path) -> anyhow::Result<ByteSize> {
    let unwritable = || format!("cannot write {}", out.display());
    let mut file = tempfile::NamedTempFile::new_in(
        std::path::absolute(out)?.parent().with_context(unwritable)?,
    )
    .with_context(unwritable)?;
    let mut answer = admin.stream(path).await?;
    let mut bytes = 0;
    while let Some(piece) = answer.next_piece().await? {
        file.write_all(&piece).with_context(unwritable)?;
        bytes += piece.len() as u64;
    }
    files::persist(file, out).with_context(unwritable).map(|()| ByteSize(bytes))
}
