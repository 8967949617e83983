//! `waystation publish`: envelopes into a channel.

use std::path::PathBuf;

use anyhow::{Context, bail};

use super::connection::{Connection, Content};
use crate::envelope::channel::{Frame, Publish};
use crate::model::Target;

#[derive(clap::Args)]
pub struct Arguments {
    /// The channel, as name or name@node
    channel: Target,
    /// The envelopes, in order; - is standard input
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(
    Arguments { channel, files, content, connection }: Arguments,
) -> anyhow::Result<()> {
    let mut socket = connection.client()?.channels().await?;
    for file in &files {
        let key = content.key.clone();
        let properties = content.properties.iter().cloned().collect();
        let request =
            Publish { channel: channel.clone(), payload: content.payload(file)?, key, properties };
        match socket
            .ask(Frame::Publish(request))
            .await
            .with_context(|| format!("cannot publish {}", file.display()))?
        {
            Frame::PublishResponse(published) => {
                super::send::report(file, published.id, published.duplicate == Some(true))?
            }
            _ => bail!("the answer is not a node's"),
        }
    }
    Ok(())
}
