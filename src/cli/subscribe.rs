//! `waystation subscribe`: follows a channel, and prints its envelopes.

use std::io::Write;

use anyhow::bail;

use super::connection::Connection;
use crate::envelope::channel::{Frame, Posted, Subscribe};
use crate::model::{Name, Start};

#[derive(clap::Args)]
pub struct Arguments {
    /// A channel on the node at --url
    channel: Name,
    /// now, all (what the buffer holds), or a position
    #[arg(long, default_value = "now")]
    from: Start,
    /// Stop after this many messages
    #[arg(long)]
    count: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(
    Arguments { channel, from, count, connection }: Arguments,
) -> anyhow::Result<()> {
    let mut socket = connection.client()?.channels().await?;
    socket.ask(Frame::Subscribe(Subscribe { channel, from: Some(from) })).await?;
    let mut out = std::io::stdout();
    let mut got = 0;
    while count.is_none_or(|count| got < count) {
        match socket.next().await? {
            Frame::Message(Posted { position, sender, payload, .. }) => {
                eprintln!("{position} from {sender}, {} bytes", payload.body.len());
                out.write_all(&payload.body).and_then(|()| out.flush())?;
                got += 1;
            }
            Frame::Gap(place) => eprintln!("gap: messages before {} were missed", place.position),
            Frame::Ended(ended) => bail!("the subscription has ended: {}", ended.reason),
            _ => {}
        }
    }
    Ok(())
}
