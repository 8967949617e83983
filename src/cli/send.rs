//! `waystation send`: one-way messages from a shell.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::connection::{Connection, Labels};
use super::say;
use crate::model::{Address, MessageId};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to, as name@node
    to: Address,
    /// The envelopes, or with --content-type any files, in order; - is standard input
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(Arguments { to, files, labels, connection }: Arguments) -> anyhow::Result<()> {
    let mut client = connection.client()?;
    let options = labels.options();
    for file in &files {
        let sent = client.send_unless_duplicate(&to, labels.content.payload(file)?, &options).await;
        let (id, is_duplicate) = sent.with_context(|| format!("cannot send {}", file.display()))?;
        report(file, id, is_duplicate)?;
    }
    Ok(())
}

pub(super) fn report(file: &Path, id: MessageId, is_duplicate: bool) -> anyhow::Result<()> {
    if is_duplicate {
        eprintln!(
            "{} is a duplicate of {id}, by its wsa:MessageID and content, and was not stored again.",
            file.display()
        );
    }
    Ok(say!("{id}"))
}
