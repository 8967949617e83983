//! `waystation send`: one-way messages from a shell.

use std::path::PathBuf;

use anyhow::Context;

use super::connection::{Connection, Labels};
use super::say;
use crate::model::Address;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to, as name@node
    to: Address,
    /// The envelopes, in order; - is standard input
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(Arguments { to, files, labels, connection }: Arguments) -> anyhow::Result<()> {
    let (mut client, options) = (connection.client()?, labels.options());
    for file in &files {
        let sent = client.send(&to, labels.content.payload(file)?, &options).await;
        say!("{}", sent.with_context(|| format!("cannot send {}", file.display()))?);
    }
    Ok(())
}
